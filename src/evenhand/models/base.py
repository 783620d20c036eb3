"""The interface of a fitted model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, is_dataclass, replace
from typing import Any

import numpy as np

from evenhand.data.features import Encoder
from evenhand.data.tables import DataTable
from evenhand.models.calibration import Calibration
from evenhand.models.contributions import UnexplainedError, through, with_base
from evenhand.utils.checks import Array
from evenhand.utils.parts import parts_of

Rows = Callable[[], DataTable]
"""Some training rows, which are made only if they are asked for."""


class Model(ABC):
    """A fitted model. The other models that it holds, in the order of its fields, are its `parts`."""

    @abstractmethod
    def scores(self, features: DataTable) -> Array:
        """A score for each row. A classifier's is on the scale of log-odds, and selects above 0.

        With three or more classes there are rows x classes, whose softmax gives the probabilities.
        """

    def contributions(self, features: DataTable) -> Array:
        """Rows x (features + 1) x scores: what each feature, and then the base, adds to each score."""
        raise UnexplainedError("a network")

    def centred(self, rows: Rows) -> "Model":
        """The same model, whose linear parts measure contributions from the means of these rows."""
        own: Any = self
        parts = {name: v.centred(rows) for name, v in vars(self).items() if isinstance(v, Model)}
        return replace(own, **parts) if parts and is_dataclass(type(self)) else self

    @property
    def parts(self) -> Sequence["Model"]:
        return [value for value in vars(self).values() if isinstance(value, Model)]

    def contents(self) -> Iterator[Any]:
        """All that is inside the estimators and pipeline steps that the model holds, at any depth."""
        for part in parts_of(list(vars(self).values())):
            yield from part.contents() if isinstance(part, Model) else [part]

    @property
    def input_encoder(self) -> Encoder | None:
        """The encoder of ours, if there is one, that reads the user's features."""
        return self.parts[0].input_encoder if self.parts else None

    @property
    def offset(self) -> float:
        """The learner's own decision threshold, as the log-odds that a score of 0 stands for."""
        return self.parts[0].offset if self.parts else 0.0

    def shifted(self, amount: float | Array) -> "Model":
        """The model whose scores are higher by `amount`."""
        return ShiftedModel(self, amount)

    def scaled(self, factor: float, centre: float) -> "Model":
        """The model whose scores lie a positive `factor` times as far from the `centre`."""
        ends = np.array([0.0, 1.0])
        return MappedModel(self, Calibration(ends, centre + factor * (ends - centre)))

    def trained(self, kind: str) -> Any:
        """The "booster", "estimator" or "module" of the learner's own library that gives these scores."""
        if len(self.parts) != 1:
            raise AttributeError(f"This model is a {type(self).__name__}, which has no {kind}.")
        return self.parts[0].trained(kind)


@dataclass(frozen=True)
class ShiftedModel(Model):
    """A model with another threshold, where its learner has no place for one."""

    model: Model
    amount: float | Array

    def scores(self, features: DataTable) -> Array:
        return self.model.scores(features) + self.amount

    def contributions(self, features: DataTable) -> Array:
        return with_base(self.model.contributions(features), self.amount)


@dataclass(frozen=True)
class MappedModel(Model):
    """A model whose scores pass through a strictly increasing `line`."""

    model: Model
    line: Calibration

    def scores(self, features: DataTable) -> Array:
        return self.line.logit(self.model.scores(features))

    def contributions(self, features: DataTable) -> Array:
        return through(self.model.contributions(features), self.line.logit)
