"""The evidence of rows whose outcomes are known only in part, as a lender knows those it approved.

A rule reads the rows for which it has all that it needs. If those are no fair sample of the rows that
its rates are about, it cannot be judged: on approved loans alone, every group has a recall of 1.
Otherwise its figures are those of the known outcomes, and its verdicts hold whatever the others are.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.stats import hypergeom

from evenhand.audits.evidence import NOT_JUDGED, Evidence
from evenhand.audits.outputs import Outputs
from evenhand.data.labels import Classes
from evenhand.data.sensitive import Sensitive
from evenhand.data.weights import RowWeights
from evenhand.rules.constraints.classes import by_class
from evenhand.rules.constraints.comparison import RuleStatus
from evenhand.rules.constraints.system import Constraints, RuleConstraints, bind_rule
from evenhand.rules.declarations import Rule, need_labels
from evenhand.rules.rates.cutoffs import cutoffs_at
from evenhand.rules.rates.layouts import Groups, Matrix
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide

EVEN, CHANCE = 0.9, 0.001
"""Two kinds of rows are covered unevenly if one's share of known outcomes is under `EVEN` times the
other's, and luck would leave so few with a probability under `CHANCE`."""


@dataclass(frozen=True)
class PartlyLabelled:
    """Rows as `Outputs` has them, but with `labels` only for those that are `known`.

    With several classes, labels and decisions are positions among them, and scores have a column each.
    """

    known: Array
    labels: Array
    decisions: Array | None
    scores: Array | None
    row_weights: RowWeights
    sensitive: Sensitive | None
    decided: Array | None = None
    """The decisions among several classes, where `decisions` only says whether they are right."""

    def evidence(
        self, rules: Sequence[Rule], classes: Classes | None, confidence: float
    ) -> list[Evidence]:
        return [rows.about(rule, confidence) for rule, rows in self.by_rule(rules, classes)]

    def by_rule(
        self, rules: Sequence[Rule], classes: Classes | None
    ) -> Iterator[tuple[Rule, "PartlyLabelled"]]:
        """Each rule with the rows as it reads them. Of several `classes`, it is each against the rest.

        Under an overall rule, a row's own class is its positive one.
        """
        if classes is None:
            yield from ((rule, self) for rule in rules)
            return
        assert self.decisions is not None
        for rule in by_class(rules, classes):
            if rule.classes is None:
                if rule.top is not None:
                    raise ValueError(
                        f"The rule '{rule}' has top, and so needs one class under classes."
                    )
                positive, scores = self.filled(0), None
            else:
                at = classes.values.tolist().index(rule.classes[0])
                positive = np.full(len(self.known), at)
                scores = None if self.scores is None else self.scores[:, at]
            labels, decisions = self.labels == positive[self.known], self.decisions == positive
            two = replace(self, labels=labels, decisions=decisions, scores=scores)
            yield rule, two if rule.classes else replace(two, decided=self.decisions)

    def filled(self, filler: float) -> Array:
        """A label for every row."""
        labels = np.full(len(self.known), filler, self.labels.dtype)
        labels[self.known] = self.labels
        return labels

    def bound(self, rule: Rule) -> tuple[RuleConstraints, Array]:
        """The rule bound to all rows, and a label for each.

        Unknown labels count as in the denominator, so that a group without outcomes is still found.
        """
        labels = self.filled(any(rule.metric.denominator[2:]))
        classes = labels if labels.dtype == bool else np.zeros(len(labels), bool)
        return bind_rule(rule, classes, self.row_weights, self.sensitive, None), labels

    def coverage(self, bound: RuleConstraints) -> tuple[Array, Array, str]:
        """The rows that a rule is about, those that it can use, and why they do not suffice, if so."""
        decided = self.decisions if self.decided is None else self.decided
        counted, usable = self._needs(bound.rule, decided)
        obstacle = self._obstacle(bound, counted, usable, decided)
        return counted, usable, obstacle and f"{NOT_JUDGED}: {obstacle}"

    def evidence_of(
        self, bound: RuleConstraints, labels: Array, usable: Array, confidence: float
    ) -> tuple[Evidence, Array]:
        """The evidence of the `usable` rows, and the sizes of their groups."""
        unknown = None if usable.all() else ~usable
        if unknown is not None:
            rates = bound.rates.reweighted(np.arange(len(usable)), self.row_weights.only(usable))
            bound = RuleConstraints(rates, bound.form)
        rules = Constraints([bound], self.row_weights)
        outputs = Outputs(rules, labels, self.decisions, self.scores, unknown=unknown)
        return outputs.evidence(confidence)[0], bound.size

    def about(self, rule: Rule, confidence: float) -> Evidence:
        bound, labels = self.bound(rule)
        counted, usable, obstacle = self.coverage(bound)
        found, _ = self.evidence_of(bound, labels, usable | bool(obstacle), confidence)
        if obstacle:
            return _blank(found, obstacle)
        return replace(found, unlabelled=int(self.row_weights.row_counts[counted & ~usable].sum()))

    def _needs(self, rule: Rule, decided: Array | None) -> tuple[Array, Array]:
        """The rows that the rule's rates are about, and those for which it has all that it reads."""
        metric, everyone = rule.metric, np.ones(len(self.known), bool)
        if not need_labels([rule]):
            return everyone, everyone
        chosen = decided
        if rule.top is not None and self.scores is not None:
            widest = np.max(rule.top, keepdims=True).reshape(1)
            chosen = self.scores > cutoffs_at(widest, self.scores, self.row_weights.weights)
        plain = not (metric.of_scores or metric.coefficients or rule.grouping.needs_labels)
        if not plain or chosen is None or chosen.dtype != bool:
            return everyone, self.known
        # The axes are the part of the fraction, the label and the decision.
        weights: Any = np.reshape([metric.numerator, metric.denominator], (2, 2, 2))
        counts, reads = weights.any(axis=(0, 1)), (weights[:, 0] != weights[:, 1]).any(axis=0)
        if rule.top is not None:  # a row changes sides from cutoff to cutoff
            return everyone if counts[0] else chosen, self.known
        return counts[1 * chosen], self.known | ~reads[1 * chosen]

    def _obstacle(
        self, bound: RuleConstraints, counted: Array, usable: Array, decided: Array | None
    ) -> str:
        """Why the usable rows do not stand for all that are counted, overall or in some group."""
        rows, groups = self.row_weights.row_counts * counted, bound.rates.groups
        if not rows[~usable].any():
            return "" if self.row_weights.row_counts[usable].any() else "no outcome is known"
        if not rows[usable].any():
            return "no outcome is known" + " for the rows that it counts" * bool(self.known.any())
        if not bound.rule.grouping.observed:
            groups = Groups(Matrix(np.ones((0, 1))), np.zeros(len(rows), np.intp), 0)
        # Per rate, the chance below which a difference is no luck. The groups share theirs.
        chance = CHANCE / np.append(np.full(len(groups), len(groups)), 1)
        total, covered = groups.sum(1.0 * rows), groups.sum(1.0 * rows * usable)

        def where(found: Array) -> tuple[int, str]:
            at = -1 if found[-1] else int(found.argmax())
            return at, f" in {bound.form.comparison.groups.names(np.array([at]))[0]!r}" * (at >= 0)

        for name, side in self._sides(bound.rule, rows, usable, decided):
            sizes, used, known = (
                np.array([groups.sum(1.0 * rows * part * kind) for kind in (~side, side)])
                for part in (1, usable, self.known)
            )
            shares = divide(used, sizes)
            uneven = shares.min(axis=0) < EVEN * shares.max(axis=0)
            uneven[uneven] = _fisher_test(used[:, uneven], sizes[:, uneven]) < chance[uneven]
            uneven[-1] |= name == "those selected" and not shares[:, -1].min()
            if (uneven := uneven & sizes.all(axis=0)).any():
                at, group = where(uneven)
                others, own = known[:, at] / sizes[:, at]
                return f"the outcome is known for {own:.0%} of {name}{group} and {others:.0%} of the others"
        if (unseen := (covered == 0) & ((1 - covered[-1] / total[-1]) ** total < chance)).any():
            return f"no outcome is known{where(unseen)[1]}"
        return ""

    def _sides(
        self, rule: Rule, rows: Array, usable: Array, decided: Array | None
    ) -> Iterator[tuple[str, Array]]:
        """The kinds of rows that may have outcomes more often than the rest, as names and masks."""
        if decided is not None and decided.dtype == bool:
            yield "those selected", decided
        elif decided is not None:
            yield from (("those in one class", decided == one) for one in np.unique(decided))
        if rule.reads_scores and self.scores is not None:
            share = np.array([rows[usable].sum() / rows.sum()])
            for name, scores in (("highest", self.scores), ("lowest", -self.scores)):
                for part in (share, np.array([0.5])):
                    yield f"the {name} scores", scores > cutoffs_at(part, scores, 1.0 * rows)


def _fisher_test(used: Array, sizes: Array) -> Array:
    """The one-sided p-value of Fisher's exact test. Both arrays are 2 kinds of rows x groups."""
    used, sizes = np.rint(used), np.rint(sizes)
    return hypergeom.cdf(used, sizes.sum(axis=0), used.sum(axis=0), sizes).min(axis=0)


def _blank(evidence: Evidence, reason: str) -> Evidence:
    """The same groups without any figure."""
    curve = evidence.curve and replace(evidence.curve, stack=_blank(evidence.curve.stack, reason))
    rates = evidence.rates.mapped(lambda part: np.nan * part)
    status = RuleStatus(np.nan * evidence.status.violation, reason)
    return Evidence(
        evidence.rule, 0 * evidence.rows, rates, status, strata=evidence.strata, curve=curve
    )
