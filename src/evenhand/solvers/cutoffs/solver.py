"""A cutoff for each cell of the groups, on the scores of a model that stays as it is."""

from dataclasses import replace
from typing import Any

import numpy as np

from evenhand.models.cutoffs import CellCutoffs, joint_cell_codes
from evenhand.models.learners.labels import class_weights
from evenhand.models.learners.pipelines import final_estimator, innermost, is_frozen
from evenhand.rules.rates.layouts import joint_codes
from evenhand.solvers.base import Problem, Solution, Solver
from evenhand.solvers.cutoffs.program import CutoffProgram
from evenhand.solvers.data import Evaluation, RowMap
from evenhand.solvers.loop import Candidate, SolverLoop
from evenhand.solvers.selection import history_of
from evenhand.solvers.unconstrained import Unconstrained
from evenhand.solvers.wrappers import trained_once
from evenhand.utils.checks import Array

MAX_ATTEMPTS = 12
"""Tightening need not converge where a group's rate moves in large steps, so the attempts are limited."""
ROUNDING_LOSS = 0.001
"""The error that rounding may add before the slower integer program is tried."""


class Cutoffs(Solver):
    """Set a cutoff for each combination of groups on an unchanged model's scores.

    A linear program chooses the cutoffs on the validation rows. The model needs each row's groups
    in order to decide. Wrap a model that is already trained in `FrozenEstimator`; any other
    estimator is first fitted without the rules. A frozen model that keeps the rules comes back
    unchanged, and one with a threshold of its own stays as near to it as the rules allow.

    Examples
    --------
    >>> import evenhand as eh
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = [[1], [2], [3], [4], [3], [4], [5], [6]], [0, 0, 0, 1, 0, 1, 1, 1]
    >>> groups = {"sex": ["f"] * 4 + ["m"] * 4}
    >>> rule = eh.Parity("selection_rate", "sex", gap=0)
    >>> model = eh.FairClassifier(
    ...     LogisticRegression(), rules=[rule], solver=eh.solvers.Cutoffs(), holdout=0
    ... )
    >>> model.fit(X, y, sensitive_features=groups).result_.met
    True
    """

    needs_groups = cross_fits = True

    def obstacle(self, estimator: Any) -> str | None:
        return Unconstrained().obstacle(estimator)

    def pose(self, problem: Problem) -> Problem:
        """A model with a threshold of its own is changed as little as possible, and not made accurate.

        Its decisions take the place of the labels in the loss. With q = expit(score), each weighs
        |2 q - 1|, which is what reversing it costs if q is the chance that it is right to select.
        """
        start, data, frozen = (
            trained_once(problem),
            problem.validation,
            is_frozen(problem.estimator),
        )
        by_class = class_weights(innermost(final_estimator(problem.estimator)), data.labels)
        if not (start.fit.model().offset or (frozen and np.ptp(by_class))):
            return replace(problem, start=start._replace(may_stand=frozen))
        rows = RowMap(start.fit.scores > 0, data.weights * np.abs(np.tanh(start.fit.scores / 2)))
        return replace(problem, start=start, validation=replace(data, rows=rows))

    def solve(self, problem: Problem) -> Solution:
        assert problem.start is not None
        validation, plain, n_fits = problem.validation, problem.start.fit, problem.start.n_fits
        scores = plain.scores
        fixed = (by for rule in validation.constraints.rules for by, _ in rule.form.coded_groups())
        groupings = list(dict.fromkeys(by for by in fixed if by.source is not None))
        cell, cells = joint_codes(joint_cell_codes(groupings, validation.sensitive, len(scores)))
        loop = _Attempts(problem, scores, cell)
        loop.run()
        chosen = loop.best(loop.kept)
        return Solution(
            plain.model(),
            n_fits,
            history_of(loop.iterates, chosen),
            loop.multipliers,
            validation_scores=scores - loop.kept[chosen][cell],
            plain=plain,
            cutoffs=CellCutoffs(groupings, cells, loop.kept[chosen]),
        )


class _Attempts(SolverLoop):
    """Solve, round and evaluate. Where rounding broke a rule or cost accuracy, solve again in whole
    numbers if the program is small, and then ever further inside the broken bounds."""

    overshoot = 0.0

    def __init__(self, problem: Problem, scores: Array, cell: Array) -> None:
        super().__init__(problem, MAX_ATTEMPTS)
        self._scores, self._cell = scores, cell
        self._program = CutoffProgram(problem.validation, scores, cell)
        self._latest = problem.validation.evaluate(scores)
        self._tightened = np.zeros(len(problem.validation.constraints))
        self.multipliers = np.zeros(len(self._tightened))

    def primal(self) -> Candidate:
        margins = self.margins(self._latest, self.multipliers) + self._tightened
        cutoffs, self.multipliers, self._unrounded = self._program.solve(
            self._latest, margins, bool(self.iterates)
        )
        return Candidate(self._scores - cutoffs[self._cell], lambda: cutoffs)

    def dual(self, constrained: Evaluation) -> None:
        self._latest = constrained
        if self._unrounded < np.inf and len(self.iterates) > 1:
            self._tightened += np.maximum(
                constrained.data.constraints.violations(constrained.point), 0
            )

    def finished(self, validation: Evaluation, constrained: Evaluation) -> bool:
        iterate, attempts = self.iterates[-1], len(self.iterates)
        usable = self.margins(validation, 0 * self.multipliers)
        affordable = self.problem.margin.aim(usable, self.multipliers, self.max_margin_cost) == 1
        if iterate.met and (
            attempts > 1 or (affordable and iterate.error <= self._unrounded + ROUNDING_LOSS)
        ):
            return True
        return self._unrounded == np.inf and attempts > 3
