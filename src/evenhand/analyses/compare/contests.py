"""Several models on the same rows: what each task measures, and how models are made to select alike."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from evenhand.analyses.compare import paired
from evenhand.audits.outputs import Outputs
from evenhand.data.columns import to_text
from evenhand.data.scores import are_probabilities
from evenhand.rules.constraints.classes import ClassConstraints, by_class
from evenhand.rules.constraints.system import Constraints
from evenhand.rules.declarations import Rule
from evenhand.rules.rates.cutoffs import cutoffs_at, selection_at
from evenhand.utils.checks import Array

SAME_SHARE = 0.01
"""Two shares count as one if they differ by less than this part of the rarer decision, or by a row."""


@dataclass(frozen=True)
class Contender:
    """What one model makes of the compared rows. `decisions` are as encoded labels are or, where
    ties are broken at random, each row's chance of being selected.

    `seen` says whether it was fitted on those rows, and is None where that cannot be told.
    """

    name: str
    scores: Array | None
    decisions: Array | None = None
    seen: bool | None = None


@dataclass(frozen=True)
class Contest(ABC):
    """The compared rows, with the `rules` bound to them."""

    rules: Sequence[Rule]
    constraints: Constraints
    labels: Array

    measure = ""

    @property
    def weights(self) -> Array:
        return self.constraints.row_weights.weights

    @property
    def kinds(self) -> Array:
        """What `rules.check_features` takes for the labels."""
        return self.labels if self.labels.dtype == bool else np.zeros(len(self.labels), bool)

    @abstractmethod
    def aligned(self, models: Sequence[Contender], top: float | None) -> list[list[Contender]]:
        """Each model with the decisions that are compared, and then with any others that it must pass."""

    @abstractmethod
    def by_rule(self, model: Contender) -> list[list[Outputs]]:
        """For each declared rule, what is audited under each of its parts."""

    @abstractmethod
    def measured(self, model: Contender) -> paired.Measured: ...

    @abstractmethod
    def outcomes(self, model: Contender) -> Iterator[tuple[str | None, Array, Array | None]]:
        """For each class, or once: its name, what each row gets, and whether its label is that class."""

    def share(self, model: Contender) -> float | None:
        """The share of the weight that the model selects, where there is one thing to select."""
        return None


class Selections(Contest):
    """Rows are selected by one score."""

    def share(self, model: Contender) -> float | None:
        decisions = model.decisions
        return None if decisions is None else float(np.average(decisions, weights=self.weights))

    def aligned(self, models: Sequence[Contender], top: float | None) -> list[list[Contender]]:
        """Every model selects the champion's share, and a challenger breaks ties at random to reach it.

        Such a challenger also comes without and with all its tied rows, since a draw among them is
        fairer than most ways in which a tie is broken.
        """
        champion = models[0] if top is None else self._cut(models[0], top)
        if (share := self.share(champion)) is None:
            self._check_no_rule_counts(champion)
            return [[replace(model, decisions=None)] for model in models]
        if not 0 < share < 1:
            remedy = (
                "Give top, the share to select."
                if top is None
                else "Give another top, since its scores are tied."
            )
            raise ValueError(
                f"The champion {champion.name!r} selects {'all' if share else 'no'} rows, so there is "
                f"no share at which to compare. {remedy}"
            )
        near = max(SAME_SHARE * min(share, 1 - share), self.weights.max() / self.weights.sum())
        wanted, found = top if top and top - share <= near else share, [[champion]]
        for model in models[1:]:
            assert model.scores is not None
            chances = selection_at(wanted, model.scores, self.constraints.row_weights, near)
            ends = [] if chances.dtype == bool else [chances == 1, chances > 0]
            found.append([replace(model, decisions=one) for one in (chances, *ends)])
        return found

    def _cut(self, model: Contender, share: float) -> Contender:
        assert model.scores is not None
        cutoff = cutoffs_at(np.array([share]), model.scores, self.weights)[0]
        return replace(model, decisions=model.scores > cutoff)

    def _check_no_rule_counts(self, champion: Contender) -> None:
        if counting := [rule for rule in self.rules if not rule.reads_scores]:
            raise ValueError(
                f"The rule '{counting[0]}' counts decisions, and the champion {champion.name!r} has "
                "only scores. Give top, the share of the rows that every model is to select."
            )

    def by_rule(self, model: Contender) -> list[list[Outputs]]:
        of_rows, given = self.constraints.row_weights, (self.labels, model.decisions, model.scores)
        return [[Outputs(Constraints([one], of_rows), *given)] for one in self.constraints.rules]


class TwoClasses(Selections):
    measure = "auc"

    def aligned(self, models: Sequence[Contender], top: float | None) -> list[list[Contender]]:
        scales = {m.scores is not None and are_probabilities(m.scores): m.name for m in models}
        for rule in self.rules:
            in_units = rule.metric.of_scores and not getattr(rule.metric, "standardized", False)
            if in_units and len(scales) > 1:
                raise ValueError(
                    f"The rule '{rule}' is in the scores' own unit, and {scales[True]!r} gives "
                    f"probabilities where {scales[False]!r} does not. Give probabilities of both, or "
                    "use standardized_mean_score or top."
                )
        return super().aligned(models, top)

    def measured(self, model: Contender) -> paired.Measured:
        assert model.scores is not None
        return paired.auc(self.labels, model.scores, self.weights)

    def outcomes(self, model: Contender) -> Iterator[tuple[str | None, Array, Array | None]]:
        if model.decisions is not None:
            yield None, model.decisions, self.labels


class Quantities(Selections):
    measure = "r2"

    def measured(self, model: Contender) -> paired.Measured:
        assert model.scores is not None
        return paired.r2(self.labels, model.scores, self.weights)

    def outcomes(self, model: Contender) -> Iterator[tuple[str | None, Array, Array | None]]:
        assert model.scores is not None
        yield None, model.scores if model.decisions is None else model.decisions, None


class ManyClasses(Contest):
    """Each model keeps its own decisions, since no one share says what it selects."""

    constraints: ClassConstraints
    measure = "accuracy"

    def aligned(self, models: Sequence[Contender], top: float | None) -> list[list[Contender]]:
        if top is not None:
            raise ValueError(
                "top is the share of the rows to select, and y has more than two classes. Leave it "
                "out, or give a rule its own top and classes."
            )
        for bound in self.constraints.rules:
            if bound.position is None and bound.rule.top is not None:
                raise ValueError(
                    f"The rule '{bound.rule}' selects by the score of one class. Name it under classes."
                )
        return [[model] for model in models]

    def by_rule(self, model: Contender) -> list[list[Outputs]]:
        assert model.decisions is not None
        scores, of_rows = model.scores, self.constraints.row_weights
        parts = (
            Outputs(
                Constraints([bound], of_rows),
                bound.rates.labels,
                bound.decided(model.decisions),
                None if scores is None else bound.picked(scores),
            )
            for bound in self.constraints.rules
        )
        classes = self.constraints.classes
        return [[next(parts) for _ in by_class([rule], classes)] for rule in self.rules]

    def measured(self, model: Contender) -> paired.Measured:
        assert model.decisions is not None
        return paired.accuracy(self.labels, model.decisions, self.weights)

    def outcomes(self, model: Contender) -> Iterator[tuple[str | None, Array, Array | None]]:
        assert model.decisions is not None
        for at, value in enumerate(self.constraints.classes.values.tolist()):
            yield to_text(value), model.decisions == at, self.labels == at
