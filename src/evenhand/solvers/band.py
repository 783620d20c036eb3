"""The band of `max_share_change`, which keeps a model from meeting its rules by ceasing to decide.

If the plain model gives a decision to the share p of the validation rows' weight, the model under
rules must give it to between p / c and c p, where c is `max_share_change`. Of two classes this holds
for the rarer decision, and of more classes for each.

So a classifier's plain model is trained first, which also lets every result show what the rules changed.
If the solver's model lies outside the band, the solver runs again, with the band's limits as further
constraints that rank before the rules.
"""

from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from evenhand.multipliers.models import WithFree
from evenhand.rules.constraints.band_form import BandForm
from evenhand.rules.constraints.classes import ClassConstraints, ClassRule
from evenhand.rules.constraints.system import RuleConstraints, bind_rule
from evenhand.rules.declarations import Bound
from evenhand.solvers.base import Fit, Problem, Solution, Solver
from evenhand.solvers.data import ConstrainedData
from evenhand.solvers.noise import has_noise, under_noise
from evenhand.solvers.repair import solve_and_repair
from evenhand.solvers.unconstrained import plain_fit
from evenhand.utils.checks import Array

FEW_ROWS, FEW_SHARE = 20, 0.01
"""A share below both is too near to nobody for a ratio. It may fall to 0, or rise to c times the lesser."""
INSETS, MAX_INSET = (0.3, 2.0), 0.3
"""The standard errors inside each limit at which training aims, without a margin and with one. The aim is
at most this share of the way to p."""
NO_BAND = 1e12
"""A factor that limits no share."""
MIN_MARGIN_COST = 0.01
"""The band keeps even a weak model deciding, so its margin may always cost this much."""
MAX_DRIFT = 0.1
"""The part of itself by which the finished model's share may differ from the one that a result states."""
PASSES = 3
"""Moving one class's intercept changes the others' shares, so each is set this many times."""


@dataclass(frozen=True)
class Band:
    """For each class, the plain model's share of the decisions and the limits around that share.

    `classes` has the positions of the classes that are limited.
    """

    plain: Array
    low: Array
    high: Array
    classes: Array

    @classmethod
    def around(cls, data: ConstrainedData, plain: Array, change: float) -> Self:
        """The band around the plain model's shares of these rows."""
        few = min(FEW_ROWS / data.constraints.row_weights.rows, FEW_SHARE)
        low, high = plain / change * (plain >= few), np.maximum(plain, few) * change
        classes = np.arange(len(plain)) if data.width > 1 else plain.argmin(0, keepdims=True)
        return cls(plain, low, np.minimum(high, 1), classes)

    def holds(self, shares: Array, room: Array | float = 0.0) -> bool:
        """Whether the shares lie inside, with this much `room` to each limit above 0."""
        above = (shares - room >= self.low - 1e-12) | (self.low == 0)
        return bool((above & (shares + room <= self.high + 1e-12))[self.classes].all())

    def added_to(self, data: ConstrainedData, inset: float) -> ConstrainedData:
        """The rows with the band's constraints, drawn in by `inset` standard errors, after the rules'."""
        return data.with_limits([self._limits(data, at, inset) for at in self.classes])

    def _limits(self, data: ConstrainedData, at: int, inset: float) -> RuleConstraints:
        constraints, labels = data.constraints, data.rows.labels
        weights, ends = constraints.row_weights, np.array([self.high[at], self.low[at]])
        errors = np.sqrt(ends * (1 - ends) * weights.squares.sum()) / weights.weights.sum()
        insets = np.minimum(inset * errors, MAX_INSET * np.abs(ends - self.plain[at]))
        if at == 0 and data.width == 1:  # the rates count the positive decision
            ends, insets = 1 - ends[::-1], insets[::-1]
        rule = Bound("selection_rate", at_most=ends[0], at_least=ends[1])
        bound = bind_rule(rule, labels == (at if data.width > 1 else 1), weights, None, None)
        form = BandForm(bound.form.comparison, insets)
        if isinstance(constraints, ClassConstraints):
            return ClassRule(bound.rates, form, position=int(at), labels=labels)
        return RuleConstraints(bound.rates, form)


def solve_in_band(solver: Solver, problem: Problem) -> Solution:
    """Run a solver. One that is set to return a particular iterate or mixture has no band.

    A regressor has none either, but under noisy groups it starts from its plain model too.
    """
    data, start = problem.validation, problem.start
    if not ((data.classifies or has_noise(data)) and len(data.constraints) and solver.chooses_best):
        return solve_and_repair(solver, problem)
    problem = replace(problem, prepared=[] if problem.prepared is None else problem.prepared)
    plain = start.fit if start else solver.plain(problem) or plain_fit(problem)
    solve, free = partial(_from_plain, solver, plain), solver.multiplier_model.free
    solution = under_noise(solve, replace(problem, plain=plain), plain, free)
    counted = start or solution.plain or plain.branch or solution.fit.scores is plain.scores
    kept, n_fits = solution.plain or (plain if problem.wants_plain else None), solution.n_fits
    scores = plain.scores if data.classifies else None
    return replace(solution, plain=kept, plain_scores=scores, n_fits=n_fits + (not counted))


def _from_plain(solver: Solver, plain: Fit, problem: Problem, will_do: bool) -> Solution:
    """The solution inside the band around the `plain` model, or that model itself if it `will_do`."""
    data, start, change = problem.validation, problem.start, problem.max_share_change
    stands = problem.unchanged(plain) if will_do else None
    if not data.classifies:
        return stands or solve_and_repair(solver, problem)
    band = Band.around(data, _decided(data, plain.scores), change or NO_BAND)
    if stands:
        solution = stands
    elif change and plain.branch:  # a booster's branch takes the band's constraints at no cost
        solution = _solved_under(band, solver, problem)
    else:
        solution = solve_and_repair(solver, problem)
        if change and not band.holds(_decided(data, solution.fit.scores)):
            first, solution = solution, _solved_under(band, solver, problem)
            shared = start.n_fits if start else bool(first.plain)
            solution = replace(solution, n_fits=first.n_fits + solution.n_fits - shared)
    if solution.fold_scores and data.has_threshold:
        # Without a band, a binding rule may be a `Bound` on the share or on a rate that follows it.
        exact = not change and solution.multipliers.any()
        solution = _as_measured(band, 0 if exact else MAX_DRIFT, data, solution)
    return solution


def is_in_band(problem: Problem, plain: Array, scores: Array) -> bool:
    """Whether validation scores lie within the problem's band, if any, around the `plain` scores."""
    if problem.max_share_change is None:
        return True
    data = problem.validation
    return Band.around(data, _decided(data, plain), problem.max_share_change).holds(
        _decided(data, scores)
    )


def _decided(data: ConstrainedData, scores: Array) -> Array:
    """For each class, the share of the weight of all workers' rows that gets it."""
    totals = data.rows.allreduce(
        np.bincount(data.decisions(scores), data.weights, max(data.width, 2))
    )
    return totals / (totals.sum() or 1)


def _as_measured(band: Band, leeway: float, data: ConstrainedData, solution: Solution) -> Solution:
    """The mean of the folds, shifted to decide in the band, and within `leeway` of the measured shares.

    Shares are measured out of fold. The mean of the folds' boosters has less noise, so it gives a rare
    decision to fewer rows, most of all where the rules have crowded the scores at the threshold.
    """
    assert solution.fold_scores is not None
    folds, measured = solution.fold_scores(), _decided(data, solution.fit.scores)
    count, mean = len(measured), folds.mean(axis=0)
    single, of_mean = (
        np.bincount(data.decisions(s), minlength=count) / len(s)
        for s in (np.concatenate(folds), mean)
    )
    drift, room = of_mean - single, leeway * np.minimum(measured, 1 - measured)
    allowed = drift.clip(-room, room).clip(
        np.minimum(band.low - measured, 0), np.maximum(band.high - measured, 0)
    )
    if (allowed == drift)[band.classes].all():
        return solution
    if data.width == 1:
        rarer = band.classes[0]
        shift: Any = -_cut(mean, single[1] + allowed[rarer] * (2 * rarer - 1))
    else:
        shift = np.zeros(count)
        for at in np.tile(np.arange(count), PASSES):
            leads = (mean + shift)[:, at] - np.delete(mean + shift, at, axis=1).max(axis=1)
            shift[at] -= _cut(leads, single[at])
    return replace(solution, model=solution.model.shifted(shift), fold_scores=None)


def _cut(scores: Array, share: float) -> float:
    """Of the cuts between two distinct scores, and 0, the one above which lies most nearly this share."""
    distinct = np.unique(scores)
    cuts = np.r_[0.0, (distinct[1:] + distinct[:-1]) / 2]
    above = 1 - np.searchsorted(np.sort(scores), cuts, "right") / len(scores)
    return float(cuts[np.abs(above - share).argmin()])


def _solved_under(band: Band, solver: Any, problem: Problem) -> Solution:
    """The solution inside the band, with the multipliers and the margin of the rules alone."""
    if getattr(solver, "multipliers", None) is not None:
        solver = copy(solver)
        solver.multipliers = WithFree(solver.multiplier_model, problem.constrained.constraints)
    margin = replace(problem.margin, min_cost=MIN_MARGIN_COST)
    added = partial(band.added_to, inset=INSETS[margin.size > 0])
    solution = solve_and_repair(solver, replace(problem, margin=margin).with_each(added))
    own, limits = np.split(solution.multipliers, [len(problem.validation.constraints)])
    missed = problem.without_tiny_groups().record_of(solution.fit.scores).missed
    limit = problem.max_share_change if limits.any() else None
    return replace(solution, multipliers=own, margin_missed=missed, binding_band=limit)
