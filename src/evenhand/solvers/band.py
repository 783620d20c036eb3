"""The band of `max_share_change`, which keeps a model from meeting its rules by ceasing to decide.

If the plain model gives a decision to the share p of the validation rows' weight, the model under
rules must give it to between p / c and c p, where c is `max_share_change`. Of two classes this holds
for the rarer decision, and of more classes for each.

The solver first runs without the band. Only if its model lies outside does it run again, with the
band as further constraints that rank before the rules.
"""

from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from evenhand.models.learners.folds import Folds
from evenhand.multipliers.models import WithFree
from evenhand.rules.constraints.band_form import BandForm
from evenhand.rules.constraints.classes import ClassConstraints, ClassRule
from evenhand.rules.constraints.system import RuleConstraints, bind_rule
from evenhand.rules.declarations import Bound
from evenhand.solvers.base import Fallback, Fit, Problem, ShareChange, Solution, Solver
from evenhand.solvers.data import ConstrainedData
from evenhand.solvers.floor import solve_with_floor, with_fallback
from evenhand.solvers.unconstrained import plain_fit
from evenhand.utils.checks import Array

FEW_ROWS, FEW_SHARE = 20, 0.01
"""A share below both is too near to nobody for a ratio. It may fall to 0, or rise to c times the lesser."""
INSET, MAX_INSET = 2.0, 0.3
"""Training aims this many standard errors inside each limit, but at most this share of the way to p."""
CLEARLY = 3.0
"""The standard errors by which one fold must lie inside the band, to spare the other folds' plain fits."""
THRESHOLDS = 100
"""The thresholds that are tried on a model which training has left outside the band."""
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

    def added_to(self, data: ConstrainedData) -> ConstrainedData:
        """The rows with the band's constraints after those of the rules."""
        return data.with_limits([self._limits(data, at) for at in self.classes])

    def _limits(self, data: ConstrainedData, at: int) -> RuleConstraints:
        constraints, labels = data.constraints, data.rows.labels
        weights, ends = constraints.row_weights, np.array([self.high[at], self.low[at]])
        errors = np.sqrt(ends * (1 - ends) * weights.squares.sum()) / weights.weights.sum()
        insets = np.minimum(INSET * errors, MAX_INSET * np.abs(ends - self.plain[at]))
        if at == 0 and data.width == 1:  # the rates count the positive decision
            ends, insets = 1 - ends[::-1], insets[::-1]
        rule = Bound("selection_rate", at_most=ends[0], at_least=ends[1])
        bound = bind_rule(rule, labels == (at if data.width > 1 else 1), weights, None, None)
        form = BandForm(bound.form.comparison, insets)
        if isinstance(constraints, ClassConstraints):
            return ClassRule(bound.rates, form, position=int(at), labels=labels)
        return RuleConstraints(bound.rates, form)


def solve_in_band(solver: Solver, problem: Problem) -> Solution:
    """Run a solver. One that is set to return a particular iterate or mixture has no band."""
    solution, change = solve_with_floor(solver, problem), problem.max_share_change
    plain, data = solution.plain or (problem.start and problem.start.fit), problem.validation
    if change is None or not solver.chooses_best or (plain is None and _is_plain(solution)):
        return solution
    if plain is None and problem.wants_plain:
        plain = plain_fit(problem)
        solution = replace(solution, plain=plain, n_fits=solution.n_fits + 1)
    clear = None
    # Under rules on scores, the cutoff may come from a calibration on the rows of all folds.
    if problem.folds and data.has_threshold:
        clear = _clearly_inside(problem, problem.folds, plain, solution.fit.scores, change)
        solution = replace(solution, share_change=clear, n_fits=solution.n_fits + (plain is None))
    if plain is None and clear:
        return solution
    if plain is None:
        plain, solution = plain_fit(problem), replace(solution, n_fits=solution.n_fits + 1)
    before = data.decisions(plain.scores)
    band, shares = (
        Band.around(data, _shares(data, before), change),
        _decided(data, solution.fit.scores),
    )
    if binds := not band.holds(shares):
        solution = _solved_under(band, solver, replace(problem, plain=plain), solution)
    if solution.fold_scores and data.has_threshold and not clear:
        drift, shift = _drift_of_mean(data, solution.fold_scores())
        if binds := binds or not band.holds(shares + drift):
            solution = replace(solution, model=solution.model.shifted(shift), fold_scores=None)
    found = _share_change(data, before, data.decisions(solution.fit.scores))
    return replace(solution, share_change=found._replace(limit=change if binds else None))


def is_in_band(problem: Problem, plain: Array, scores: Array) -> bool:
    """Whether validation scores lie within the problem's band, if any, around the `plain` scores."""
    if problem.max_share_change is None:
        return True
    data = problem.validation
    return Band.around(data, _decided(data, plain), problem.max_share_change).holds(
        _decided(data, scores)
    )


def _is_plain(solution: Solution) -> bool:
    """Whether the rules left the model alone: none has a price, or was broken in the later steps."""
    late = [step["violation"] for step in solution.history[len(solution.history) // 2 :]]
    kept = bool(late) and all(violation is not None and violation <= 0 for violation in late)
    return kept and solution.fallback is None and not solution.multipliers.any()


def _shares(data: ConstrainedData, decisions: Array, weights: Array | None = None) -> Array:
    """For each class, its share of the weight of all workers' rows."""
    weights = data.weights if weights is None else weights
    totals = data.rows.allreduce(np.bincount(decisions, weights, max(data.width, 2)))
    return totals / (totals.sum() or 1)


def _decided(data: ConstrainedData, scores: Array) -> Array:
    return _shares(data, data.decisions(scores))


def _share_change(
    data: ConstrainedData, before: Array, after: Array, rows: Array | slice = slice(None)
) -> ShareChange:
    """From the plain and the fair model's decisions of these validation `rows`."""
    weights, both = data.weights[rows], (before, after)
    shares = [_shares(data, one, weights).tolist() for one in both]
    if data.width > 1:
        return ShareChange(shares, None)
    positives = weights * data.labels[rows]
    return ShareChange(shares, [float(_shares(data, one, positives)[1]) for one in both])


def _clearly_inside(
    problem: Problem, folds: Folds, plain: Fit | None, scores: Array, change: float
) -> ShareChange | None:
    """The change on the first fold's test rows, if it leaves no doubt that the band holds.

    One fold takes less than a plain fit, and all folds take several. With f and p marking the rows to
    which the two models give a class, the means of f - p / c and of c p - f must be positive. The
    test takes the standard error of the second, which is the larger.
    """
    data, first = problem.validation, Folds(folds.splits[:1])
    rows = np.searchsorted(folds.validation, first.validation)
    of_fold = plain.scores[rows] if plain else plain_fit(replace(problem, folds=first)).scores
    before, after = data.decisions(of_fold), data.decisions(scores[rows])
    found = _share_change(data, before, after, rows)
    weights, (plain, fair) = data.weights[rows] / data.weights[rows].sum(), np.array(found.shares)
    person = np.arange(len(rows)) if data.person is None else data.person[rows]
    errors = np.zeros(len(plain))
    for at in range(len(plain)):
        slack = change * (before == at) - (after == at)
        errors[at] = np.linalg.norm(np.bincount(person, weights * (slack - weights @ slack)))
    room = CLEARLY * np.maximum(errors, weights.max())
    return (
        found._replace(one_fold=True)
        if Band.around(data, plain, change).holds(fair, room)
        else None
    )


def _drift_of_mean(data: ConstrainedData, fold_scores: Array) -> tuple[Array, Array | float]:
    """Each class's share under the folds' mean less that under single folds, and the shift to undo it.

    The band is measured out of fold. The mean of the folds' boosters has less noise, so it gives a
    rare decision to fewer rows, most of all where the rules have crowded the scores at the threshold.
    `fold_scores` is folds x rows, or folds x rows x classes.
    """
    both = np.concatenate(fold_scores), fold_scores.mean(axis=0)
    count, mean = max(data.width, 2), both[1]
    single, of_mean = (np.bincount(data.decisions(s), minlength=count) / len(s) for s in both)
    if data.width == 1:
        return of_mean - single, -_cut(mean, single[1])
    shift = np.zeros(count)
    for at in np.tile(np.arange(count), PASSES):
        moved = mean + shift
        shift[at] -= _cut(moved[:, at] - np.delete(moved, at, axis=1).max(axis=1), single[at])
    return of_mean - single, shift


def _cut(scores: Array, share: float) -> float:
    """Of the cuts between two distinct scores, and 0, the one above which lies most nearly this share."""
    distinct = np.unique(scores)
    cuts = np.r_[0.0, (distinct[1:] + distinct[:-1]) / 2]
    above = 1 - np.searchsorted(np.sort(scores), cuts, "right") / len(scores)
    return float(cuts[np.abs(above - share).argmin()])


def _solved_under(band: Band, solver: Any, problem: Problem, first: Solution) -> Solution:
    """The solution inside the band, with the multipliers and the margin of the rules alone."""
    own, banded = problem.validation.constraints, problem.with_each(band.added_to)
    if getattr(solver, "multipliers", None) is not None:
        solver = copy(solver)
        solver.multipliers = WithFree(solver.multiplier_model, problem.constrained.constraints)
    solution = solve_with_floor(solver, banded)
    if banded.record_of(solution.fit.scores).outside:
        solution = _moved_inside(banded, solution)
    return replace(
        solution,
        n_fits=first.n_fits + solution.n_fits - (problem.start.n_fits if problem.start else 0),
        multipliers=solution.multipliers[: len(own)],
        margin_missed=problem.without_tiny_groups().record_of(solution.fit.scores).missed,
        plain=problem.plain,
    )


def _moved_inside(problem: Problem, solution: Solution) -> Solution:
    """The better of the plain model, which is always inside, and the solver's at another threshold."""
    data, plain, own = problem.validation, problem.plain, solution.fit
    assert plain is not None
    cuts: Any = []
    if data.has_threshold and solution.cutoffs is None:
        cuts = data.shifts(own.scores, THRESHOLDS).amounts
    records = [problem.record_of(plain.scores), *(problem.record_of(own.scores - c) for c in cuts)]
    best = min(range(len(records)), key=lambda at: records[at].key(0))
    if best == 0:
        return with_fallback(solution, plain, records[0], Fallback.UNCHANGED)
    return with_fallback(solution, own.shifted(-cuts[best - 1]), records[best], Fallback.BAND)
