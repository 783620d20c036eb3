"""What solvers ask of a trained model and of a boosting run."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
from sklearn.utils import check_random_state

from evenhand.data.features import Encoder
from evenhand.data.tables import DataTable
from evenhand.models.base import Model
from evenhand.models.composite import CorrectedModel
from evenhand.models.learners.losses import BY_QUANTILES, StockObjective
from evenhand.models.learners.monotone import LeafOrder
from evenhand.models.learners.stopping import EarlyStopping
from evenhand.utils.checks import Array, check_count, check_number

T = TypeVar("T")


@dataclass(frozen=True)
class TrainingData:
    """What a learner is fitted on."""

    features: DataTable
    labels: Array
    weights: Array
    encoder: Encoder | None = field(default=None, kw_only=True)
    """An encoder to use in the place of one that is fitted on these rows, such as that of all shards."""
    positive_first: bool = field(default=False, kw_only=True)
    """Whether the positive one of two classes is the first in sorted order. `labels` are true for it."""
    person: Array | None = field(default=None, kw_only=True)
    """A number for each row's person, if anyone has several rows."""

    def fit_encoder(self) -> Encoder:
        return self.encoder or Encoder.fit(self.features, person=self.person)

    def only(self, rows: Array) -> "TrainingData":
        """Some of the rows."""
        parts = self.features.take(rows), self.labels[rows], self.weights[rows]
        person = None if self.person is None else self.person[rows]
        return TrainingData(*parts, positive_first=self.positive_first, person=person)

    @property
    def class_labels(self) -> Array:
        """Binary labels for class weights, a booster's start and supervised transformers."""
        return self.labels

    @property
    def fit_labels(self) -> Array:
        """The labels as a stock estimator gets them: numbers, or each class's sorted position."""
        return self.labels if self.of_numbers else self.labels.astype(int) ^ self.positive_first

    @property
    def of_numbers(self) -> bool:
        """Whether the labels are numbers to predict, and no classes."""
        return bool(self.labels.dtype.kind == "f")

    @property
    def logarithmic(self) -> bool:
        """Whether a regressor's scores are the logs of its predictions."""
        return False

    @property
    def width(self) -> int:
        """How many scores a row has. With several, arrays of scores are rows x width."""
        return 1

    def start(self, weights: Array) -> Array | None:
        """The `width` scores from which a booster starts, given the rows' weights in the loss.

        None stands for two classes, whose start follows the booster's own settings.
        """
        return None


class NetworkLearner:
    """Marks `evenhand.torch.Classifier`, so that it is recognised without importing torch."""

    model_: Model

    def _fit_persons(self, X: Any, y: Any, sample_weight: Any = None, person: Any = None) -> Self:
        """As `fit`, with a number for each row's person, so that no one person's text is kept."""
        raise NotImplementedError


@dataclass(frozen=True)
class BoosterModel(Model):
    """A trained booster, behind the encoder that makes its matrix."""

    booster: Any
    encoder: Encoder

    @property
    def input_encoder(self) -> Encoder:
        return self.encoder

    def scores(self, features: DataTable) -> Array:
        matrix = self.encoder.transform(features)
        return np.asarray(self.margins(matrix) if matrix.shape[0] else (), dtype=np.float64)

    def contributions(self, features: DataTable) -> Array:
        return self._contributions(self.encoder.transform(features))

    def trained(self, kind: str) -> Any:
        return self._stock_booster if kind == "booster" else super().trained(kind)

    @abstractmethod
    def blended(self, other: Self, share: float) -> Self:
        """One booster whose scores lie this `share` of the way to those of another from the same run."""

    @abstractmethod
    def margins(self, matrix: Any) -> Any:
        """The scores of a matrix from the encoder."""

    @abstractmethod
    def _contributions(self, matrix: Any) -> Array:
        """The library's own Shapley values (TreeSHAP)."""

    @cached_property
    @abstractmethod
    def _stock_booster(self) -> Any:
        """The booster in a form that reads the user's own table."""


Objective = Callable[[Array], tuple[Array, Array]]
"""From the training rows' scores to their gradients and hessians.

Under the absolute and the quantile loss, they are instead each score less its target, and the row's
weight. The booster's own objective then grows the tree, and sets each leaf to a quantile.
"""


class Run(ABC):
    """One boosting run, a round at a time. Scores include the starting offset."""

    rounds: int
    learning_rate: float
    stopping: EarlyStopping | None
    """The user's early stopping."""
    weights: Array
    """The training rows' weights in the loss: sample weights times the user's class weights."""
    leaves_are_free = True
    """Whether leaf values can be changed, which takes one tree for each score in a round."""
    is_monotone = False
    """Whether any feature has a monotone constraint."""
    rows: Array | slice = slice(None)
    """The training row of each training score."""
    width = 1
    """How many scores a row has. Each round grows a tree for each, in their order."""
    inherited = 0
    """The rounds that a `branch` has from the run that it left."""

    def _take_settings(self, run: "Run") -> None:
        self.rounds, self.learning_rate, self.stopping = run.rounds, run.learning_rate, run.stopping
        self.weights, self.rows, self.width = run.weights, run.rows, run.width
        self.leaves_are_free, self.is_monotone = run.leaves_are_free, run.is_monotone

    @property
    @abstractmethod
    def trees(self) -> int:
        """How many rounds have added to the model."""

    def finish_branch(self) -> int:
        """End a branch, and return how many rounds it has added. Only their leaves can be changed."""
        return self.trees - self.inherited

    @abstractmethod
    def restart(self) -> None:
        """Begin with no trees but the inherited ones, on the rows that are already prepared."""

    def branch(self) -> "Run":
        """A run that starts from the trees so far, whatever this one grows next."""
        raise NotImplementedError

    @abstractmethod
    def grow(self, objective: Objective) -> None: ...

    @abstractmethod
    def train_scores(self) -> Array: ...

    @abstractmethod
    def validation_scores(self) -> Array: ...

    @abstractmethod
    def leaves(self, trees: int, count: int, with_train: bool = True) -> tuple[Array, Array]:
        """The leaf of each training and validation row in the last `count` of the first `trees`.

        Both numbers count rounds, and both arrays are rows x (count * width). Without `with_train`,
        the first array is not needed, and a run may skip the work.
        """

    @abstractmethod
    def leaf_orders(self, trees: int, count: int) -> list[LeafOrder]:
        """For each of the same trees, the order that monotone constraints set among its leaves."""

    @abstractmethod
    def model(self, trees: int, changes: Sequence[Array] = ()) -> Model:
        """The first `trees`, with an array of `changes` added to the leaves of each of the last few."""


class BoosterRun(Run):
    """The run of one library's booster, which takes the place of the learner's stock objective."""

    _objective: StockObjective | None = None
    """The stock objective, if the learner is a regressor."""
    threads: int
    _signs: Array
    """The monotone constraint of each feature."""
    _damping = 1.0
    """The factor on the hessians, by which the stock objective shortens its steps."""

    def __init__(self, train: TrainingData) -> None:
        self._encoder, self.width, self.weights = train.fit_encoder(), train.width, train.weights

    def check_parameters(self) -> None:
        self.is_monotone = bool(self._signs.any())
        if self._objective and self._by_quantiles and self.is_monotone:
            raise ValueError(
                f"Under the {self._objective.name} loss each leaf is set to a quantile, which breaks "
                "monotone_constraints. Leave them out, or choose a loss such as Huber's."
            )
        check_count("n_estimators", self.rounds)
        check_number("learning_rate", self.learning_rate, 0, strict=True)

    @property
    def _by_quantiles(self) -> bool:
        return self._objective is not None and self._objective.name in BY_QUANTILES

    def _feature_names(self) -> list[str]:
        """Names that both boosters accept: no brackets or quotes, and no two alike."""
        safe = [re.sub(r"[^\w.-]", "_", name) or "_" for name in self._encoder.names]
        distinct = len(set(safe)) == len(safe)
        return safe if distinct else [f"{name}_{position}" for position, name in enumerate(safe)]

    def _damped(self, gradient: Array, hessian: Array) -> tuple[Array, Array]:
        return gradient, hessian if self._damping == 1 else hessian * np.float32(self._damping)

    def _quantile_targets(self, objective: Objective) -> tuple[Array, Array]:
        """The labels and weights for the stock quantile objective, in the precision that it keeps."""
        residuals, weights = objective(scores := self.train_scores())
        return (scores - residuals).astype(np.float32), weights.astype(np.float32)

    @abstractmethod
    def branch(self) -> "BoosterRun": ...

    @abstractmethod
    def fold(self, train: Array, test: Array, threads: int) -> "BoosterRun":
        """A run that trains on some of the training rows with so many `threads`, and scores others."""

    @abstractmethod
    def export(self, trees: int, changes: Sequence[Array]) -> Any:
        """The trees of `model`, in the form that `assemble` takes."""

    @abstractmethod
    def assemble(self, exported: Sequence[Any]) -> BoosterModel:
        """One stock booster whose scores are the mean of those of the exported trees."""

    def model(self, trees: int, changes: Sequence[Array] = ()) -> Model:
        return self.assemble([self.export(trees, changes)])

    def again(self) -> Self:
        """Another run on the same encoded and binned rows. This one must not have begun."""
        run = copy(self)
        run.stopping = copy(self.stopping)
        return run


def base_rate(labels: Array, weights: Array) -> float:
    """The share of positives, kept off 0 and 1: where a booster starts."""
    return float(np.clip(np.sum(weights * labels) / (weights.sum() or 1), 1e-6, 1 - 1e-6))


def in_turns(forests: Sequence[Sequence[T]], width: int) -> list[T]:
    """The trees of several forests, which take turns to give the `width` trees of a round."""
    starts = range(0, max(map(len, forests)), width)
    return [
        tree for start in starts for forest in forests for tree in forest[start : start + width]
    ]


def draw_seed(state: Any) -> int:
    """A seed from what `random_state` may be: None, a number, a RandomState or a Generator."""
    if isinstance(state, np.random.Generator):
        return int(state.integers(2**31 - 1))
    return int(check_random_state(state).randint(2**31 - 1))


class ContinuedRun(Run):
    """A run whose trees add to a `base` model's scores of the `train` and `validation` rows."""

    def __init__(self, run: Run, base: Model, train: Array, validation: Array) -> None:
        self._run, self._base = run, base
        self._train, self._validation = train[run.rows], validation
        self._take_settings(run)

    @property
    def trees(self) -> int:
        return self._run.trees

    def restart(self) -> None:
        self._run.restart()

    def grow(self, objective: Objective) -> None:
        self._run.grow(lambda scores: objective(scores + self._train))

    def train_scores(self) -> Array:
        return self._run.train_scores() + self._train

    def validation_scores(self) -> Array:
        return self._run.validation_scores() + self._validation

    def leaves(self, trees: int, count: int, with_train: bool = True) -> tuple[Array, Array]:
        return self._run.leaves(trees, count, with_train)

    def leaf_orders(self, trees: int, count: int) -> list[LeafOrder]:
        return self._run.leaf_orders(trees, count)

    def model(self, trees: int, changes: Sequence[Array] = ()) -> Model:
        return CorrectedModel(self._base, self._run.model(trees, changes))
