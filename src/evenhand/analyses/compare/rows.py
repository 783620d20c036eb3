"""Several models on the same rows: how they are made to select alike, and what is measured of each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from evenhand.analyses.compare import paired
from evenhand.audits.predictions import Predictions
from evenhand.data.columns import to_text
from evenhand.rules.declarations import Rule, check_for_numbers
from evenhand.rules.rates.cutoffs import cutoffs_at, selection_at
from evenhand.utils.checks import Array

SAME_SHARE = 0.01
"""Two shares count as one if they differ by less than this part of the rarer decision, or by a row."""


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
        self.measure = "auc" if first.binary else "r2" if first.numeric else "accuracy"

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
        if (share := share_of(champion)) is None:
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
        formula = {"auc": paired.auc, "r2": paired.r2, "accuracy": paired.accuracy}[self.measure]
        return formula(self.labels, output, model.weights)

    def outcomes(self, model: Predictions) -> Iterator[tuple[str | None, Array, Array | None]]:
        """For each class, or once: its name, what each row gets, and whether its label is that class."""
        if model.classes is not None and model.decisions is not None:
            for at, value in enumerate(model.classes.values.tolist()):
                yield to_text(value), model.decisions == at, self.labels == at
        elif model.decisions is not None:
            yield None, model.decisions, self.labels if model.binary else None
        elif model.numeric and model.scores is not None:
            yield None, model.scores, None


def share_of(model: Predictions) -> float | None:
    """The share of the weight that a model selects, where there is one thing to select."""
    if model.decisions is None or model.classes is not None:
        return None
    return float(np.average(model.decisions, weights=model.weights))
