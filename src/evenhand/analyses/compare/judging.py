"""From the models' predictions to their standings against the champion, once all select alike."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from evenhand.analyses.compare import paired
from evenhand.analyses.compare.fairer import BLOCKS, Rated, blocks_of, comparisons, is_shown_fairer
from evenhand.analyses.compare.record import (
    Doubt,
    Fairer,
    Standing,
    count_swaps,
    deciding_rules,
    lacks_subgroup,
)
from evenhand.analyses.compare.result import Comparison
from evenhand.analyses.compare.wording import doubt_sentence
from evenhand.audits.evidence import Evidence
from evenhand.audits.predictions import Predictions
from evenhand.audits.quality import groupings_in, has_deviance, power_for
from evenhand.audits.wording.quality import BACKWARDS
from evenhand.data.columns import to_text
from evenhand.rules.declarations import Rule
from evenhand.rules.rates.cutoffs import cutoffs_at, selection_at
from evenhand.rules.rule_sets import check_for_numbers
from evenhand.utils.checks import Array
from evenhand.utils.warnings import warn

SAME_SHARE = 0.01
"""Two shares count as one if they differ by less than this part of the rarer decision, or by a row."""
ByRule = list[list[Rated]]
"""One model under each part of each declared rule."""


class ComparedRows:
    """The `models`' predictions by name, the champion's first, with the `rules` bound once for all.

    The models have the same rows and labels. `top` is the share that all of them select, if it is given.
    """

    def __init__(
        self, rules: Sequence[Rule], models: Mapping[str, Predictions], top: float | None
    ) -> None:
        self.rules, self.models, self.top = rules, models, top
        self.champion, first = next(iter(models.items()))
        assert first.labels is not None
        self.labels = first.labels
        if not np.ptp(1.0 * self.labels[first.weights > 0]):
            raise ValueError(
                "All rows have the same label, so no model predicts it better than another."
            )
        scored = [rule for rule in rules if rule.reads_scores]
        if scored and (bare := [name for name, model in models.items() if model.scores is None]):
            raise ValueError(
                f"The rule '{scored[0]}' reads scores, and {bare[0]!r} has only decisions."
            )
        if first.numeric:
            check_for_numbers([one if one.reads_scores else one.amended(top=top) for one in rules])
        self.constraints = replace(first, decisions=None).bind(rules)
        self.power = self._deviance_power(first) if first.numeric else None
        of_numbers = "deviance_explained" if self.power else "r2"
        self.measure = "auc" if first.binary else of_numbers if first.numeric else "accuracy"

    def _deviance_power(self, first: Predictions) -> float | None:
        """The variance power by which an audit would judge the models, if all have a deviance under it."""
        models, used = self.models.values(), first.weights > 0
        known = next((model.power for model in models if model.power), None)
        if not (power := known or power_for(self.labels, first.weights)):
            return None
        scores = np.concatenate(
            [model.scores[used] for model in models if model.scores is not None]
        )
        return power if has_deviance(self.labels[used], scores, power) else None

    def aligned(self) -> list[list[Predictions]]:
        """For each model, the decisions that are compared, and then any others that must also be fairer.

        Every model selects the champion's share, and a challenger breaks ties at random to reach it. Such
        a challenger is also judged without and with all its tied rows, since a draw among them is fairer
        than most ways in which a tie is broken. With several classes, each model keeps its own decisions.
        """
        top, (champion, *challengers) = self.top, self.models.values()
        if champion.classes is not None:
            if top is not None:
                raise ValueError(
                    "top is the share of the rows to select, and y has more than two classes. Leave it "
                    "out, or give a rule its own top and classes."
                )
            return [[model] for model in self.models.values()]
        if champion.binary:
            self._check_one_scale()
        weights = champion.weights
        if top is not None:
            assert champion.scores is not None
            cutoff = cutoffs_at(np.array([top]), champion.scores, weights)[0]
            champion = replace(champion, decisions=champion.scores > cutoff)
        if (share := _share(champion)) is None:
            self._check_no_rule_counts()
            return [[replace(model, decisions=None)] for model in self.models.values()]
        if not 0 < share < 1:
            remedy = "Give top, the share to select."
            remedy = remedy if top is None else "Give another top, since its scores are tied."
            raise ValueError(
                f"The champion {self.champion!r} selects {'all' if share else 'no'} rows, so there is "
                f"no share at which to compare. {remedy}"
            )
        near = max(SAME_SHARE * min(share, 1 - share), weights.max() / weights.sum())
        wanted, found = top if top and top - share <= near else share, [[champion]]
        for model in challengers:
            assert model.scores is not None
            chances = selection_at(wanted, model.scores, model.row_weights, near)
            ends = [] if chances.dtype == bool else [chances == 1, chances > 0]
            found.append([replace(model, decisions=one) for one in (chances, *ends)])
        return found

    def _check_no_rule_counts(self) -> None:
        if counting := [rule for rule in self.rules if not rule.reads_scores]:
            raise ValueError(
                f"The rule '{counting[0]}' counts decisions, and the champion {self.champion!r} has "
                "only scores. Give top, the share of the rows that every model is to select."
            )

    def _check_one_scale(self) -> None:
        scales = {model.has_probabilities: name for name, model in self.models.items()}
        for rule in self.rules:
            in_units = rule.metric.of_scores and not getattr(rule.metric, "standardized", False)
            if in_units and len(scales) > 1:
                raise ValueError(
                    f"The rule '{rule}' is in the scores' own unit, and {scales[True]!r} gives "
                    f"probabilities where {scales[False]!r} does not. Give probabilities of both, or "
                    "use standardized_mean_score or top."
                )

    def measured(self, model: Predictions) -> paired.Measured:
        """The model's value of `measure`."""
        output = model.scores if model.classes is None else model.decisions
        assert output is not None
        if model.numeric:
            return paired.explained(self.labels, output, model.weights, self.power)
        return (paired.auc if model.binary else paired.accuracy)(self.labels, output, model.weights)

    def of_constant(self, weights: Array) -> float:
        """The value of `measure` for the best constant."""
        if self.measure == "accuracy":
            return float(np.bincount(self.labels, weights).max() / weights.sum())
        return 0.5 if self.measure == "auc" else 0.0

    def outcomes(self, model: Predictions) -> Iterator[tuple[str | None, Array, Array | None]]:
        """For each class, or once: its name, what each row gets, and whether its label is that class."""
        if model.classes is not None and model.decisions is not None:
            for at, value in enumerate(model.classes.values.tolist()):
                yield to_text(value), model.decisions == at, self.labels == at
        elif model.decisions is not None:
            yield None, model.decisions, self.labels if model.binary else None
        elif model.numeric and model.scores is not None:
            yield None, model.scores, None


def _share(model: Predictions) -> float | None:
    """The share of the weight that a model selects, where there is one thing to select."""
    if model.decisions is None or model.classes is not None:
        return None
    return float(np.average(model.decisions, weights=model.weights))


def judge(
    rows: ComparedRows,
    tolerance: float | None,
    confidence: float,
    selects: str | None,
    repeated: bool,
) -> Comparison:
    """Compare every model with the first. `repeated` says that the rows are not independent."""
    [champion], *challengers = rows.aligned()
    (name, as_given), *others = rows.models.items()
    of_rows = champion.row_weights
    blocks = blocks_of(of_rows)
    # Any score has a higher AUC than its own decisions, so it would beat a champion that has only those.
    of_decisions = champion.binary and _only_decides(champion)

    def rated(model: Predictions) -> ByRule:
        bound = iter(rows.constraints.rules)
        return [
            [Rated(next(bound), view, blocks, confidence) for _, view in model.by_rule([rule])]
            for rule in rows.rules
        ]

    def measured(model: Predictions) -> paired.Measured:
        if of_decisions and model.decisions is not None:
            return paired.auc_of_decisions(rows.labels, model.decisions, of_rows.weights)
        return rows.measured(model)

    old, before, groupings = rated(champion), measured(champion), groupings_in(rows.constraints)
    first = _worst(old), before.value, 0.0, 0.0, 0.0, Fairer.NO
    shares = _share(champion), _share(as_given)
    standings, swapped = [Standing(name, *first, *shares, champion.seen)], []
    for (name, as_given), (model, *tie_ends) in zip(others, challengers, strict=True):
        new, after = rated(model), measured(model)
        change = paired.change(before, after, of_rows, confidence)
        fairer = _fairer(old, new)
        if fairer == Fairer.SHOWN and any(_fairer(old, rated(m)) != fairer for m in tie_ends):
            fairer = Fairer.UNSHOWN
        figures = after.value, *change, fairer, _share(model), _share(as_given)
        standings.append(Standing(name, _worst(new), *figures, model.seen, bool(tie_ends)))
        pairs = zip(rows.outcomes(champion), rows.outcomes(model), strict=True)
        for (label, had, positive), (_, has, _) in pairs:
            swapped += count_swaps(name, label, had, has, positive, of_rows.weights, groupings)

    doubts = {
        Doubt.SEEN: any(model.seen for model in rows.models.values()),
        Doubt.REPEATED: repeated,
        Doubt.BACKWARDS: champion.binary and before.value < BACKWARDS,
    }
    found = Comparison(
        rows.rules,
        standings,
        rows.measure,
        tolerance,
        max(before.value - rows.of_constant(of_rows.weights), 0),
        confidence,
        int(of_rows.row_counts.sum()),
        of_rows.persons,
        rows.top,
        selects,
        of_decisions,
        next(filter(doubts.get, doubts), None),
        swapped,
    )
    if found.doubt:
        warn(doubt_sentence(found))
    return found


def _only_decides(model: Predictions) -> bool:
    scores = model.scores
    if scores is None or model.decisions is None:
        return False
    return bool(((scores == scores.min()) | (scores == scores.max())).all())


def _worst(model: ByRule) -> list[Evidence]:
    return [max((one.evidence for one in rule), key=lambda e: e.status.worst) for rule in model]


def _fairer(champion: ByRule, challenger: ByRule) -> Fairer:
    """Fairer is to do better under one of the `deciding_rules`, and worse under none."""
    deciding = deciding_rules(_worst(champion))
    old, new = (np.array([e.status.worst for e in _worst(m)]) for m in (champion, challenger))
    better = [at for at in deciding if new[at] < old[at]]
    if not better or (new > old)[deciding].any():
        return Fairer.NO
    of_rows = champion[0][0].rows.row_weights
    if (of_rows.persons or of_rows.row_counts.sum()) < 2 * BLOCKS:
        return Fairer.UNSHOWN
    if any(lacks_subgroup(part.evidence) for at in deciding for part in champion[at]):
        return Fairer.UNSHOWN
    choices = sum(comparisons(part) for at in deciding for part in champion[at])
    shown = (
        is_shown_fairer(part, challenger[at], choices)
        for at in better
        for part in champion[at]
        if new[at] < part.evidence.status.worst < np.inf
    )
    return Fairer.SHOWN if any(shown) else Fairer.UNSHOWN
