"""A cutoff for each cell of the groups, on the scores of a model that stays as it is."""

from typing import Any

import numpy as np

from evenhand.constraints.cells import CellCutoffs, joint_cell_codes
from evenhand.constraints.layouts import joint_codes
from evenhand.inputs.checks import Array
from evenhand.solvers.cutoff_program import CutoffProgram
from evenhand.solvers.plain import Plain
from evenhand.solvers.problem import Problem, Solution, Solver, progress
from evenhand.solvers.selection import Iterate, best, history_of

MOST_ATTEMPTS = 12
ROUNDING_LOSS = 0.001


class Cutoffs(Solver):
    """Sets a cutoff per cell on the judged rows, by a linear program. Needs the groups to decide.

    Wrap a model that is already trained in `FrozenEstimator`; any other is first fitted as it is.
    """

    def _obstacle(self, estimator: Any) -> str | None:
        return Plain()._obstacle(estimator)

    def _solve(self, problem: Problem) -> Solution:
        judged, plain = problem.judged, Plain()._solve(problem)
        model = plain.model
        scores = model.scores(judged.features)
        fixed = (rule.rates.groups.fixed for rule in judged.constraints.rules)
        groupings = list(dict.fromkeys(by for by in fixed if by.source is not None))
        cell, cells = joint_codes(joint_cell_codes(groupings, judged.sensitive, len(scores)))
        attempts, iterates, prices = _attempts(problem, scores, cell)
        chosen = best(iterates)
        cutoffs = CellCutoffs(groupings, cells, attempts[chosen])
        return Solution(
            model, plain.n_fits, history_of(iterates, chosen), prices, None, scores, cutoffs
        )


def _attempts(
    problem: Problem, scores: Array, cell: Array
) -> tuple[list[Array], list[Iterate], Array]:
    """Solve, round and judge. Where rounding broke a rule or cost accuracy, solve again in whole
    numbers if the program is small, and then ever further inside the broken bounds."""
    judged, constraints = problem.judged, problem.judged.constraints
    program = CutoffProgram(judged, scores, cell)
    decisions = scores > 0
    attempts, iterates = [], []
    tightened = prices = np.zeros(len(constraints))
    for attempt in range(MOST_ATTEMPTS):
        margins = problem.margin * constraints.standard_errors(decisions) + tightened
        cutoffs, prices, unrounded = program.solve(decisions, margins, whole=attempt > 0)
        decisions = scores - cutoffs[cell] > 0
        at = constraints.read(decisions)
        attempts.append(cutoffs)
        iterates.append(Iterate.of(judged, decisions, at))
        progress.get()(attempt + 1, MOST_ATTEMPTS)
        if iterates[-1].met and (attempt > 0 or iterates[-1].error <= unrounded + ROUNDING_LOSS):
            break
        if unrounded == np.inf and attempt >= 3:
            break
        if unrounded < np.inf and attempt > 0:
            tightened = tightened + np.maximum(constraints.violations(at), 0)
    return attempts, iterates, prices
