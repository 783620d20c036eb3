"""The correction of a trained model of several classes.

At given multipliers, the best decision is the class of highest p_c(x) - E[n cost_c | x], as in Xian
and Zhao, "A Unified Post-Processing Framework for Group Fairness in Classification" (2024). The
learner gives p, and trees regress the costs on the features while the multipliers move. They never
read the learner's scores of its own training rows, of which a forest is far too sure.
"""

from dataclasses import dataclass, fields, replace

import numpy as np

from evenhand.models.composite import NudgedModel, as_scores
from evenhand.models.learners.base import Objective
from evenhand.models.learners.losses import softmax
from evenhand.solvers.base import Problem, Solution, Solver
from evenhand.solvers.data import ConstrainedData, Evaluation
from evenhand.solvers.smoothing import Smoother
from evenhand.tasks.choices import MulticlassData
from evenhand.utils.checks import Array


def nudged(problem: Problem, boosting: Solver) -> Solution:
    """Correct the problem's `start`. Its estimator is that of the correction."""
    start = problem.start
    assert start is not None
    train = validation = _Nudges.of(problem.train)
    if problem.validation is not problem.train:
        validation = _Nudges.of(problem.validation)
    fit = start.fit._replace(scores=softmax(start.fit.scores))
    zeros = start._replace(fit=fit, train_scores=np.zeros((len(train.labels), train.width)))
    found = boosting.solve(replace(problem, train=train, validation=validation, start=zeros))
    assert found.validation_scores is not None
    model, scores = NudgedModel(*found.model.parts), as_scores(found.validation_scores)
    return Solution(model, start.n_fits + 1, found.history, found.multipliers, scores, start.fit)


@dataclass(frozen=True)
class _Nudges(MulticlassData):
    """Validation scores are corrected probabilities. Training scores are the corrections alone."""

    @classmethod
    def of(cls, data: ConstrainedData) -> "_Nudges":
        return cls(**{part.name: getattr(data, part.name) for part in fields(data)})

    def proba(self, scores: Array) -> Array:
        return scores

    def unit(self, scores: Array) -> float:
        return 1 / self.width

    def lagrangian(
        self,
        plain: Array,
        rows: Array | slice,
        multipliers: Array,
        latest: Evaluation | None,
        smoother: Smoother | None = None,
    ) -> Objective:
        """The squared distance of the corrections from minus the costs of a unit of weight."""
        costs = np.zeros_like(plain)
        if latest is not None:
            costs = self.signed_weights(costs, multipliers, latest.point)
            costs = _centred(smoother.costs(costs) if smoother else costs)
        costs, weights = costs[rows], np.outer(np.ones(self.width), self.weights[rows]).T
        return lambda scores: (weights * scores + costs, weights)

    def leaf_targets(
        self, weights: Array, now: Evaluation, scores: Array, rows: Array | slice, band: float
    ) -> tuple[Array, Array]:
        costs = _centred(self._costs(weights, now))[rows]
        return np.broadcast_to(self.weights[rows, None], costs.shape), -costs


def _centred(costs: Array) -> Array:
    return costs - costs.mean(axis=1, keepdims=True)
