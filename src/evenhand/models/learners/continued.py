"""Boosting that continues from the scores of a model of any kind."""

from collections.abc import Sequence

from evenhand.models.base import Model
from evenhand.models.composite import CorrectedModel
from evenhand.models.learners.base import Objective, Run
from evenhand.models.learners.monotone import LeafOrder
from evenhand.utils.checks import Array


class ContinuedRun(Run):
    """A run whose trees add to a `base` model's scores of the `train` and `validation` rows."""

    def __init__(self, run: Run, base: Model, train: Array, validation: Array) -> None:
        self._run, self._base, self._train, self._validation = (
            run,
            base,
            train[run.rows],
            validation,
        )
        self.rounds, self.learning_rate, self.stopping = run.rounds, run.learning_rate, run.stopping
        self.weights, self.rows, self.leaves_are_free = run.weights, run.rows, run.leaves_are_free
        self.width = run.width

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

    def leaves(self, trees: int, count: int) -> tuple[Array, Array]:
        return self._run.leaves(trees, count)

    def leaf_orders(self, trees: int, count: int) -> list[LeafOrder]:
        return self._run.leaf_orders(trees, count)

    def model(self, trees: int, changes: Sequence[Array] = ()) -> Model:
        return CorrectedModel(self._base, self._run.model(trees, changes))
