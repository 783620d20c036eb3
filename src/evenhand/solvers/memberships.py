"""The estimates of noisy groups' memberships that training steers by.

A group's are the share a of its inverted memberships, and 1 - a of those that the features suggest. With
n / (n + `MODEL_ROWS`) for a, where n is the effective number of rows behind the inverted rate, each of the
two is weighed by its precision. So the model's bias vanishes as the rows grow.
"""

from dataclasses import dataclass

import numpy as np

from evenhand.data.columns import Numbers, Text
from evenhand.data.sensitive import Sensitive
from evenhand.rules.constraints.range_form import RangeForm
from evenhand.rules.constraints.system import RuleConstraints
from evenhand.rules.groupings.draws import DRAWS, DrawnRates
from evenhand.rules.groupings.leaks import readable_columns
from evenhand.rules.groupings.noisy import Noisy
from evenhand.rules.groupings.posterior import MAX_WIDTH, MembershipModel, design_of
from evenhand.rules.rates.base import eligible
from evenhand.rules.rates.inverted import EstimatedRates
from evenhand.rules.rule_sets import checked_rows, columns_of
from evenhand.solvers.base import Problem
from evenhand.solvers.data import ConstrainedData
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide

MODEL_ROWS = 400
"""The model's rate is taken to be as good as one from this many rows whose group is known. That is an
error of about 0.025, which is about its bias on census tables."""


@dataclass(frozen=True)
class Blend:
    """A rule on some rows, with the `modelled` memberships of those rows, which are groups x rows.

    They take the place of the inverted ones. A rule with draws keeps those, and gives up its last draw.
    A multiplier model would outvote that one stratum, so for such a model it `redraws` them all.
    """

    rule: RuleConstraints
    modelled: Array
    redraws: bool

    @property
    def starts(self) -> Array:
        """For each stratum that is modelled, the position of its first rate."""
        if not isinstance(rates := self.rule.rates, DrawnRates):
            return np.zeros(1, int)
        return rates.width * np.arange(0 if self.redraws else DRAWS - 1, DRAWS)

    def at(self, trust: Array) -> RuleConstraints:
        """The rule whose groups each take this share of their inverted memberships."""
        rates = _estimated(self.rule)
        if self.redraws and isinstance(rates, DrawnRates):
            return self.rule.with_rates(rates.redrawn(self.modelled))
        members = self.modelled + trust[:, None] * (rates.inversion.memberships() - self.modelled)
        return self.rule.with_rates(rates.with_memberships(members, self.starts[0]))


@dataclass(frozen=True)
class Blends:
    """A rule's blends, each group's `trust` in the inversion, and the share `left` of variances."""

    train: Blend
    validation: Blend
    trust: Array
    left: Array


def revealing_features(problem: Problem, at: int) -> set[str]:
    """The features that give away what a rule has observed. Other groupings have refused such features."""
    train = problem.train
    bound = train.constraints.rules[at]
    rule, rows = bound.rule, checked_rows(len(train.labels), len(train.labels))
    if not isinstance(grouping := rule.grouping, Noisy) or grouping.needs_unrevealing_features:
        return set()
    assert train.sensitive is not None
    sensitive = Sensitive([train.sensitive.take(rows)], columns_of([rule]))
    features, labels = train.raw.take(rows), bound.rates.labels[rows]
    return set(grouping.revealing(rule.fixed, features, sensitive, labels))


def blends_of(problem: Problem, at: int, hidden: set[str], redraws: bool) -> Blends:
    """The blends of the rule at this position, from all features but the `hidden` ones.

    If the learner can read the observed groups in those, the inversion is wrong and gets no trust.
    """
    rules = [part.constraints.rules[at] for part in (problem.train, problem.validation)]
    usable = _usable_rows(problem.train, rules[0])
    found = _memberships(problem, _model(problem, at, hidden), usable)
    train, validation = (Blend(*pair, redraws) for pair in zip(rules, found, strict=True))

    trained, judged = map(_estimated, rules)
    weights = judged.weights * eligible(judged.metric, judged.labels)
    measured = judged.inversion.effective_rows(weights)[:-1]
    learnt = trained.inversion.effective_rows(np.bincount(usable, minlength=len(trained.labels)))
    changed = validation.starts[:, None] + np.arange(len(measured))
    before, after = (
        judged.effective_rows(weights),
        learnt[:-1].clip(measured, measured + MODEL_ROWS),
    )
    left = np.ones(len(before))
    left[changed] = divide(before[changed], after, 1.0)
    if isinstance(form := rules[1].form, RangeForm):
        left = form.flat(left)
    return Blends(train, validation, measured / (measured + MODEL_ROWS) * (not hidden), left)


def _model(problem: Problem, at: int, hidden: set[str]) -> MembershipModel:
    """The model of the training rows, followed by the validation rows if those are others."""
    parts = [problem.train, problem.validation][: 1 + (problem.train is not problem.validation)]
    chances = [_estimated(part.constraints.rules[at]).inversion.chances() for part in parts]
    table, shares = map(np.concatenate, zip(*chances, strict=True))
    columns = readable_columns([part.raw for part in parts], MAX_WIDTH)
    features = design_of((column for name, column in columns if name not in hidden), len(table))
    return MembershipModel(features, design_of([_labels(parts)], len(table)), table, shares)


def _usable_rows(train: ConstrainedData, rule: RuleConstraints) -> Array:
    """The rows that have a weight and probabilities. A person's group is observed only once."""
    placed = _estimated(rule).inversion.chances()[0].any(axis=1)
    rows = np.flatnonzero((train.weights > 0) & placed)
    return (
        rows if train.person is None else rows[np.unique(train.person[rows], return_index=True)[1]]
    )


def _memberships(problem: Problem, model: MembershipModel, usable: Array) -> tuple[Array, Array]:
    """Those of the training rows and of the validation rows, each as groups x rows.

    The former leave out what was observed of each row, which a learner would overfit or could read.
    Nor may a learner learn from the observed groups of the rows that validate it, since that would bias
    the audit. Under cross-fitting, each fold's rows are thus trained on under a model of their own.
    """
    before, after = model.chances(usable)
    own = before[:, : len(problem.train.labels)].copy()
    if folds := problem.folds:
        for rows in [*(test for _, test in folds.splits), np.setdiff1d(usable, folds.validation)]:
            if len(rows):
                own[:, rows] = model.chances(np.intersect1d(rows, usable))[0][:, rows]
    return own, after[:, -len(problem.validation.labels) :]


def _estimated(rule: RuleConstraints) -> EstimatedRates:
    assert isinstance(rule.rates, EstimatedRates)
    return rule.rates


def _labels(parts: list[ConstrainedData]) -> Numbers | Text:
    labels = np.concatenate([part.labels for part in parts])
    if parts[0].width == 1:
        return Numbers(labels.astype(float))
    return Text(labels, list(map(str, range(parts[0].width))))
