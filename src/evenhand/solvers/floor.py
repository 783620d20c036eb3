"""The floor under every solver: no model is returned that is plainly worse than a simple feasible one.

The simple models are a single threshold on the solver's own model or on the plain model. The two
outermost thresholds give the constants. With several classes, a threshold is on one class's lead.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evenhand.solvers.base import Fallback, Fit, Problem, Solution, Solver
from evenhand.solvers.selection import Iterate, history_of
from evenhand.solvers.unconstrained import plain_fit
from evenhand.tasks.scores.shrinking import shrunk
from evenhand.utils.checks import Array

PLAINLY = 0.005
"""The loss by which a simple model must be better in order to replace the solver's."""

MAX_LUCK = 0.01
"""A threshold must also lead by the standard error of a loss, up to this much."""

TINY_GROUPS_WORTH = 0.01
"""The loss that everyone may bear so that the rules hold in groups too small to measure."""


def solve_with_floor(solver: Solver, problem: Problem) -> Solution:
    """Run a solver. One that is set to return a particular iterate or mixture is left to do so.

    Groups of a handful of rows are left out at first. If the model then breaks a rule in one of
    them, it is trained again with them, and that model is taken if it costs little more.
    """
    if not solver.chooses_best or not problem.validation.pointwise:
        return solver.solve(problem)
    relaxed = problem.without_tiny_groups()
    first, record = _above_floor(solver, relaxed)
    if relaxed is problem or not record.met or _record(problem, first).met:
        return first
    second, full = _above_floor(solver, problem)
    cheap = full.met and not full.constant and full.loss <= record.loss + TINY_GROUPS_WORTH
    return replace(second if cheap else first, n_fits=first.n_fits + second.n_fits)


def _record(problem: Problem, solution: Solution) -> Iterate:
    assert solution.validation_scores is not None
    return problem.record(problem.validation.evaluate(solution.validation_scores))


def _above_floor(solver: Solver, problem: Problem) -> tuple[Solution, Iterate]:
    solution, validation = solver.solve(problem), problem.validation
    if (scores := solution.validation_scores) is None:
        scores = solution.predictor.scores(validation.features, validation.sensitive)
    own = _record(problem, solution := replace(solution, validation_scores=scores))
    solution = replace(solution, margin_missed=own.missed)
    if own.met and not solution.multipliers.any():
        return solution, own  # the rules do not bind, so the learner's own decisions stand
    if validation.shrinks:
        return shrunk(problem, solution, own, PLAINLY)
    if not validation.has_threshold:
        return solution, own
    if own.met and solution.model.offset and solution.cutoffs is None:
        return solution, own  # a learner's own threshold is not replaced by the most accurate one

    scans, plain = {}, solution.plain
    if solution.cutoffs is None and solution.row_hash is None:
        scans[Fallback.OWN] = _Scan(problem, Fit(scores, lambda: solution.model))
    if plain is None and _plain_may_win(problem, solution, own):
        plain = plain_fit(problem)
        solution = replace(solution, plain=plain, n_fits=solution.n_fits + 1)
    if plain is not None:
        scans[Fallback.PLAIN] = _Scan(problem, plain)

    worth = problem.margin_worth(min([own.loss, *(scan.losses.min() for scan in scans.values())]))
    bar, best = own.key(worth)[1] - PLAINLY if own.met else np.inf, None
    for kind, scan in scans.items():
        found = scan.best(worth, bar)
        if found and (own.met or _may_stand_in(found.record, own, solver)):
            bar, best = found.cost, (kind, scan.fit, found)
    if best is None:
        return solution, own
    kind, fit, (cut, record, _) = best
    history = [step | {"chosen": False} for step in solution.history]
    history.append(history_of([record], 0)[0] | {"step": len(history) + 1})
    parts = fit.model().shifted(-cut), solution.n_fits, history, solution.multipliers
    return Solution(*parts, fit.scores - cut, plain, None, None, None, record.missed, kind), record


def _may_stand_in(simple: Iterate, unmet: Iterate, solver: Solver) -> bool:
    """Whether a simple model that meets the rules replaces one that misses them.

    A worse one does not if it is useless, being nearly constant or worse than the toss of a coin, or
    if a multiplier model keeps the rules only approximately by design.
    """
    useless = simple.constant or (simple.loss > 0.5 > unmet.loss)
    return simple.loss <= unmet.loss + PLAINLY or (solver.multiplier_model.free and not useless)


def _plain_may_win(problem: Problem, solution: Solution, own: Iterate) -> bool:
    """Whether it is worth fitting the plain model to try its thresholds.

    A solver's `preview` of that model shows what the rules cost a threshold on it, which is added
    to the least loss seen. Without one, the plain model is tried if the solution is of little use.
    """
    if not own.met:
        return True
    if solution.preview is None:
        return own.constant or own.loss > problem.constant_loss - 2 * PLAINLY
    scan = _Scan(problem, Fit(solution.preview, lambda: solution.model), 25)
    least = min(own.loss, *(step["error"] for step in solution.history))
    lag, worth = max(scan.losses.min() - least, 0), problem.margin_worth(least)
    found = scan.best(worth, own.key(worth)[1] - 2 * PLAINLY + lag)
    return found is not None and not found.record.constant


class _Cut(NamedTuple):
    cut: float | Array
    record: Iterate
    cost: float


class _Scan:
    """Thresholds at evenly spaced quantiles of some validation scores, and the loss at each."""

    def __init__(self, problem: Problem, fit: Fit, count: int = 100) -> None:
        self._problem, self.fit = problem, fit
        self.cuts, self.losses, self._constant = problem.validation.cuts(fit.scores, count)

    def best(self, worth: float, bar: float) -> _Cut | None:
        """The best threshold that meets the rules at a cost below `bar`."""
        problem, found = self._problem, None
        # The best of many thresholds owes part of its lead to chance. The constants do not.
        rows = problem.validation.constraints.row_weights.rows
        luck = np.where(self._constant, 0, min(0.5 / np.sqrt(rows), MAX_LUCK))
        for at in np.argsort(self.losses + luck, kind="stable"):
            if self.losses[at] + luck[at] >= bar:
                break
            record = problem.record(problem.validation.evaluate(self.fit.scores - self.cuts[at]))
            cost = record.key(worth)[1] + luck[at]
            # Among the few rows that a far threshold selects, a rule is too easily met by chance.
            if record.met and cost < bar and not (record.constant and luck[at]):
                bar, found = cost, _Cut(self.cuts[at], record, cost)
        return found
