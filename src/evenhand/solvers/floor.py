"""The floor under every solver: no model is returned that is plainly worse than a simple feasible one.

The simple models are a single threshold on the solver's own model or on the plain model. The two
outermost thresholds give the constants. With several classes, a threshold is on one class's lead.
A regressor's simple models are its own predictions, shrunk toward the best constant.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evenhand.solvers.base import Fallback, Fit, Problem, Solution, Solver
from evenhand.solvers.selection import Iterate, history_of
from evenhand.solvers.unconstrained import plain_fit
from evenhand.utils.checks import Array

PLAINLY = 0.005
"""The loss by which a simple model must be better to replace the solver's, which is the model asked for."""
MAX_LUCK = 0.01
"""A threshold must also lead by the standard error of a loss. The cap keeps the floor on few rows."""
TINY_GROUPS_COST = 0.01
"""The loss that everyone may bear for rules in groups so small that their rates are mostly noise."""
SHRINK_SHARES = np.r_[np.arange(19, 0, -1) / 20, 0.02, 0.01, 0.001]
"""The factors by which scores are shrunk. None is 0, which would tie all rows."""


def solve_with_floor(solver: Solver, problem: Problem) -> Solution:
    """Run a solver. One that is set to return a particular iterate or mixture is left to do so.

    Groups of a handful of rows are left out at first. If the model then breaks a rule in one of
    them, it is trained again with them, and that model is taken if it costs little more.
    """
    if not solver.chooses_best or not problem.validation.pointwise:
        return _scored(solver, problem)
    relaxed = problem.without_tiny_groups()
    first, record = _above_floor(solver, relaxed)
    if relaxed is problem or not record.met or problem.record_of(first.fit.scores).met:
        return first
    second, full = _above_floor(solver, problem)
    cheap = full.met and not full.constant and full.loss <= record.loss + TINY_GROUPS_COST
    return replace(second if cheap else first, n_fits=first.n_fits + second.n_fits)


def _scored(solver: Solver, problem: Problem) -> Solution:
    """The solver's solution, with validation scores even if the solver gave none."""
    solution, data = solver.solve(problem), problem.validation
    if solution.validation_scores is not None:
        return solution
    scores = solution.predictor.scores(data.features, data.sensitive)
    return replace(solution, validation_scores=scores)


def _above_floor(solver: Solver, problem: Problem) -> tuple[Solution, Iterate]:
    solution, validation = _scored(solver, problem), problem.validation
    own = problem.record_of(solution.fit.scores)
    solution = replace(solution, margin_missed=own.missed)
    if own.met and not solution.multipliers.any():
        return solution, own  # the rules do not bind, so the learner's own decisions stand
    if (centre := validation.shrink_centre) is not None:
        return _shrunk(problem, solution, own, centre)
    if not validation.has_threshold:
        return solution, own
    if own.met and solution.model.offset and solution.cutoffs is None:
        return solution, own  # a learner's own threshold is not replaced by the most accurate one

    scans, plain = {}, solution.plain or problem.plain
    if solution.cutoffs is None and solution.row_hash is None:
        scans[Fallback.OWN] = _Scan(problem, solution.fit)
    if plain is None and _plain_may_win(problem, solution, own):
        plain = plain_fit(problem)
        solution = replace(solution, plain=plain, n_fits=solution.n_fits + 1)
    if plain is not None:
        scans[Fallback.PLAIN] = _Scan(problem, plain)

    max_cost = problem.max_margin_cost(
        min([own.loss, *(scan.losses.min() for scan in scans.values())])
    )
    bar, best = own.cost(max_cost) - PLAINLY if own.met else np.inf, None
    for kind, scan in scans.items():
        found = scan.best(max_cost, bar)
        if found and (own.met or _may_stand_in(found.record, own, solver)):
            bar, best = found.cost, (kind, scan.fit, found)
    if best is None:
        return solution, own
    kind, fit, (cut, record, _) = best
    return with_fallback(solution, fit.shifted(-cut), record, kind), record


def _shrunk(
    problem: Problem, solution: Solution, own: Iterate, centre: float
) -> tuple[Solution, Iterate]:
    """The best shrunk model that meets the rules, if the solver's misses them or is plainly worse.

    Shrinking narrows every gap between means, and keeps all ranks. So a rule on mean scores can
    always be met, and a model under rules on ranks is never much worse than a constant.
    """
    data, max_cost, best = problem.validation, problem.max_margin_cost(own.loss), None
    bar = own.cost(max_cost) - PLAINLY if own.met else np.inf
    for share in SHRINK_SHARES:
        moved = centre + share * (solution.fit.scores - centre)
        if data.loss(data.outcomes(moved)) >= max(bar, own.loss):
            break  # the loss is convex in the share
        record = problem.record_of(moved)
        if record.met and record.cost(max_cost) < bar:
            bar, best = record.cost(max_cost), (share, moved, record)
    if best is None:
        return solution, own
    share, moved, record = best
    model = solution.model.scaled(float(share), centre)
    return with_fallback(solution, Fit(moved, lambda: model), record, Fallback.SHRUNK), record


def with_fallback(solution: Solution, fit: Fit, record: Iterate, kind: Fallback) -> Solution:
    """The solution with a fallback as its model, and as the last step of its history."""
    history = [step | {"chosen": False} for step in solution.history]
    history.append(history_of([record], 0)[0] | {"step": len(history) + 1})
    return Solution(
        fit.model(),
        solution.n_fits,
        history,
        solution.multipliers,
        validation_scores=fit.scores,
        fold_scores=fit.fold_scores,
        plain=solution.plain,
        margin_missed=record.missed,
        fallback=kind,
    )


def _may_stand_in(simple: Iterate, unmet: Iterate, solver: Solver) -> bool:
    """Whether a simple model that meets the rules replaces one that misses them.

    A simple model with more loss does not if it is nearly constant or worse than a coin toss, or
    if a multiplier model keeps the rules only approximately by design.
    """
    useless = simple.constant or (simple.loss > 0.5 > unmet.loss)
    return simple.loss <= unmet.loss + PLAINLY or (solver.multiplier_model.free and not useless)


def _plain_may_win(problem: Problem, solution: Solution, own: Iterate) -> bool:
    """Whether it is worth fitting the plain model to try its thresholds.

    The plain model's loss under the rules is estimated as the least loss seen, plus what the rules
    cost on the solver's `preview`. Without a preview, it is fitted if the solution is of little use.
    """
    if not own.met:
        return True
    if solution.preview is None:
        return own.constant or own.loss > problem.constant_loss - 2 * PLAINLY
    scan = _Scan(problem, Fit(solution.preview, lambda: solution.model), 25)
    least = min(own.loss, *(step["error"] for step in solution.history))
    lag, max_cost = max(scan.losses.min() - least, 0), problem.max_margin_cost(least)
    found = scan.best(max_cost, own.cost(max_cost) - 2 * PLAINLY + lag)
    return found is not None and not found.record.constant


class _Cut(NamedTuple):
    cut: float | Array
    record: Iterate
    cost: float


class _Scan:
    """Thresholds at evenly spaced quantiles of some validation scores, and the loss at each."""

    def __init__(self, problem: Problem, fit: Fit, count: int = 100) -> None:
        self._problem, self.fit = problem, fit
        self.cuts, self.losses, self._constant = problem.validation.shifts(fit.scores, count)

    def best(self, max_cost: float, bar: float) -> _Cut | None:
        """The best threshold that meets the rules at a cost below `bar`."""
        problem, found = self._problem, None
        # The best of many thresholds owes part of its lead to chance. The constants do not.
        rows = problem.validation.constraints.row_weights.rows
        luck = np.where(self._constant, 0, min(0.5 / np.sqrt(rows), MAX_LUCK))
        for at in np.argsort(self.losses + luck, kind="stable"):
            if self.losses[at] + luck[at] >= bar:
                break
            record = problem.record_of(self.fit.scores - self.cuts[at])
            cost = record.cost(max_cost) + luck[at]
            # Among the few rows that a far threshold selects, a rule is too easily met by chance.
            if record.met and cost < bar and not (record.constant and luck[at]):
                bar, found = cost, _Cut(self.cuts[at], record, cost)
        return found
