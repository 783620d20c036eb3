"""The last stage of every solver: one search along a path of models that are made from the solver's own.

A classifier's path moves its intercept, or with several classes one class's intercept. The two ends are
the constants. A regressor's path draws its predictions toward the best constant.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from evenhand.rules.rates.metrics import is_error
from evenhand.solvers.base import Fallback, Fit, Problem, Solution, Solver
from evenhand.solvers.margins import LIFT_SHARE
from evenhand.solvers.selection import PAST_CONSTANT, Iterate, history_of
from evenhand.utils.checks import Array

PLAINLY = 0.005
"""The loss by which a model on the path must be better to replace the solver's, which was asked for."""
MAX_LUCK = 0.01
"""The best of many thresholds must also lead by the standard error of a loss, up to this much."""
TINY_GROUPS_COST = 0.01
"""The loss that everyone may bear for rules in groups so small that their rates are mostly noise."""
THRESHOLDS = 100
"""The intercepts that are tried, at evenly spaced quantiles of the scores."""
SHRINK_SHARES = np.r_[np.arange(19, 0, -1) / 20, 0.02, 0.01, 0.001]
"""The factors by which scores are shrunk. None is 0, which would tie all rows."""


class Point(NamedTuple):
    """A model on a path. `fit` is called only if the validation `loss` is low enough."""

    loss: float
    fit: Callable[[], Fit]
    kind: Fallback


def solve_and_repair(solver: Solver, problem: Problem) -> Solution:
    """Run a solver. One that is set to return a particular iterate or mixture is left to do so.

    Groups of a handful of rows are left out at first. If the model then breaks a rule in one of
    them, the solver runs again with them, and that model is taken if it costs little more.
    """
    if not solver.chooses_best or not problem.validation.pointwise:
        return _scored(solver, problem)
    relaxed = problem.without_tiny_groups()
    first = _repaired(solver, relaxed)
    if relaxed is problem or problem.record_of(first.fit.scores).met:
        return first
    if not (record := relaxed.record_of(first.fit.scores)).met:
        return first
    full = problem.record_of((second := _repaired(solver, problem)).fit.scores)
    cheap = full.met and not full.constant and full.loss <= record.loss + TINY_GROUPS_COST
    return replace(second if cheap else first, n_fits=first.n_fits + second.n_fits)


def _scored(solver: Solver, problem: Problem) -> Solution:
    """The solver's solution, with validation scores even if the solver gave none."""
    solution, data = solver.solve(problem), problem.validation
    if solution.validation_scores is not None:
        return solution
    scores = solution.predictor.scores(data.features, data.sensitive)
    return replace(solution, validation_scores=scores)


def _repaired(solver: Solver, problem: Problem) -> Solution:
    solution = _scored(solver, problem)
    own = problem.record_of(solution.fit.scores)
    solution = replace(solution, margin_missed=own.missed)
    # A learner's own decisions stand if no rule binds, and so does a threshold of its own.
    if own.met and (not solution.multipliers.any() or solution.model.offset):
        return solution
    return _best_on(
        _path(problem, solution, own), problem, solution, own, solver.multiplier_model.free
    )


def _path(problem: Problem, solution: Solution, own: Iterate) -> Iterator[Point]:
    """The other models. Shrinking narrows every gap between means, and keeps all ranks."""
    data, fit = problem.validation, solution.fit
    if (plain := problem.plain) is not None:  # the one model that is sure to lie inside the band
        yield Point(data.loss(data.outcomes(plain.scores)), lambda: plain, Fallback.UNCHANGED)
    if (centre := data.shrink_centre) is not None:
        for share in SHRINK_SHARES.tolist():
            scaled = partial(fit.scaled, share, centre)
            yield Point(data.loss(data.outcomes(scaled().scores)), scaled, Fallback.SHRUNK)
    elif data.has_threshold:
        moved = (
            {Fallback.OWN: fit} if solution.cutoffs is None and solution.row_hash is None else {}
        )
        moved |= {Fallback.PLAIN: plain} if plain and (own.constant or not own.met) else {}
        for kind, one in moved.items():
            for cut, loss in zip(*data.shifts(one.scores, THRESHOLDS), strict=True):
                yield Point(loss, partial(one.shifted, -cut), kind)


def _best_on(
    path: Iterator[Point], problem: Problem, solution: Solution, own: Iterate, exact: bool
) -> Solution:
    """The model of least cost that meets the rules or, failing that, the nearest one inside the band.

    Without `exact`, a multiplier model keeps the rules only approximately by design, so no loss is
    spent to meet them.
    """
    points, data = sorted(path, key=lambda point: point.loss), problem.validation
    max_cost = problem.max_margin_cost(min([own.loss, *(point.loss for point in points)]))
    luck = min(0.5 / np.sqrt(data.constraints.row_weights.rows), MAX_LUCK) * data.has_threshold
    as_good = own.loss + PLAINLY
    bar = np.inf if exact or own.outside or not data.has_threshold else as_good
    bar = own.cost(max_cost) - PLAINLY - luck if own.met else bar
    best, found, max_loss = own, None, max(_max_loss(problem, own), as_good)
    for point in points:
        if point.loss >= bar:
            break
        if point.loss > max_loss and point.kind is not Fallback.UNCHANGED:
            continue
        record = problem.record_of((fit := point.fit()).scores)
        useless = data.has_threshold and record.constant and record.loss > as_good
        if record.met and record.cost(max_cost) < bar and not useless:
            bar, best, found = record.cost(max_cost), record, (fit, point.kind)
        elif own.outside and not best.met and record.key(0) < best.key(0):
            best, found = record, (fit, point.kind)
    return solution if found is None else with_fallback(solution, found[0], best, found[1])


def _max_loss(problem: Problem, own: Iterate) -> float:
    """No rule is met by decisions worse than a coin's or, under the band, far worse than a constant's.

    Shrinking evens out a regressor's errors only by raising the lower ones, so there it may cost no more
    of the lead over a constant than a margin may.
    """
    data = problem.validation
    constant = data.constant_loss(feasible=False)
    if not data.has_threshold:
        on_errors = all(is_error(bound.rule.metric) for bound in data.constraints.rules)
        return own.loss + LIFT_SHARE * abs(constant - own.loss) if on_errors else np.inf
    past = constant + PAST_CONSTANT if problem.max_share_change else np.inf
    return min(past, 0.5) if own.loss < 0.5 else past


def first_met(problem: Problem, start: Array, end: Array, shares: Array) -> float:
    """By bisection, the first of these `shares` of the way between two models' scores that meets the rules.

    If none is found, it is the last.
    """
    data = problem.validation

    def met(share: float) -> bool:
        return data.constraints.worst(data.evaluate(start + share * (end - start)).point) <= 0

    return float(shares[min(bisect_left(shares, True, key=met), len(shares) - 1)])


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
