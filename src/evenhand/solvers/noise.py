"""What to train for, when a rule's groups are seen with noise.

The inverted rate of a small noisy group can lie far from the truth. A model that is tuned to such an
estimate loses accuracy, and moves the true rate the wrong way about as often as the right way. So training
steers by the steadier estimates of `evenhand.solvers.memberships`, and only where those say enough.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from evenhand.rules.constraints.comparison import RateComparison
from evenhand.rules.constraints.group_form import GroupForm
from evenhand.rules.constraints.system import Constraints, Outcomes, RuleConstraints
from evenhand.rules.rates.inverted import EstimatedRates, InvertedRates
from evenhand.rules.rule_sets import any_noisy
from evenhand.solvers.base import Fit, Problem, Solution
from evenhand.solvers.data import ConstrainedData, RowMap
from evenhand.solvers.margins import Margin
from evenhand.solvers.memberships import Blends, blends_of, revealing_features
from evenhand.utils.checks import Array

SHARP, BLURRED, HOPELESS = 0.75, 3.0, 5.0
"""Limits on a group's standard error, as multiples of the slack of its bound. Below the first, the margin
covers the inversion's error, and no other estimate is needed. A group past the second is no reason to leave
the plain model. If other groups are a reason, it is trained for too, since they would gain at its expense.
A group past the third limit is not."""
CLEAR = 1.28
"""Any group counts if it misses by this many standard errors, as chance does at most 1 time in 10."""
AUDIT_MARGIN, AUDIT_COST = 0.3, 0.01
"""The share of the margin, and the most loss, with which a miss of the inverted rates alone is closed."""

Solve = Callable[[Problem, bool], Solution]
"""Solves a problem, and is told whether the plain model will do."""


def has_noise(data: ConstrainedData) -> bool:
    return any_noisy(bound.rule for bound in data.constraints.rules)


def under_noise(solve: Solve, problem: Problem, plain: Fit, free: bool) -> Solution:
    """The solution under the best estimates of the rates, as far as those can be measured.

    `free` says whether each constraint has a multiplier of its own.
    """
    if not has_noise(data := problem.validation):
        return solve(problem, False)
    outcomes, margin, rules = data.outcomes(plain.scores), problem.margin, data.constraints.rules
    noisy = {at: rule for at, rule in enumerate(rules) if not rule.rule.grouping.observed}
    blends = {at: found for at in noisy if (found := _blends(problem, at, outcomes, free))}
    measurable = partial(_measurable, data.constraints, outcomes, margin)
    inverted = {at: measurable(rule, rule.variance(outcomes)) for at, rule in noisy.items()}
    best = inverted.copy()
    for at, one in blends.items():
        variance = one.left * rules[at].variance(outcomes)
        errors = np.nan_to_num(rules[at].form.standard_errors(variance))
        best[at] = measurable(replace(one.validation.at(one.trust), min_error=errors), variance)
    steered = problem.with_validation(_replaced(data, best))
    if blends:
        trained = {at: one.train.at(one.trust) for at, one in blends.items()}
        steered = replace(steered, train=_replaced(problem.train, trained))
    solution = solve(steered, _kept(steered.validation.constraints, outcomes, margin))
    replacing = {at: inverted[at] for at in blends if isinstance(rules[at].rates, InvertedRates)}
    return _met_in_audit(solve, steered, solution, replacing, blends)


def _met_in_audit(
    solve: Solve,
    problem: Problem,
    first: Solution,
    inverted: dict[int, RuleConstraints],
    blends: dict[int, Blends],
) -> Solution:
    """The audit reads the `inverted` rates, which can miss a bound that the blends keep.

    The solver then runs again with those groups inverted, and its model is taken if it keeps both
    estimates at little cost. The multipliers times the misses foretell the least that it would cost.
    """
    data = problem.validation
    now, rules = data.evaluate(first.fit.scores), data.constraints.rules
    missed = {
        at: _inverted_where_missed(point.values, blends[at], rules[at])
        for at, rule in inverted.items()
        if rule.worst(point := rule.linearize(now.outcomes)) > 0
    }
    if not missed or not (own := problem.record(now)).met:
        return first
    stricter = _replaced(data, missed)
    misses = stricter.constraints.violations(stricter.constraints.linearize(now.outcomes))
    if data.objective.prices(first.multipliers, now) @ misses.clip(0) > AUDIT_COST:
        return first
    second = solve(problem.with_validation(stricter), False)
    then, max_cost = data.evaluate(second.fit.scores), problem.max_margin_cost(own.loss)
    other = problem.record(then)
    met = other.met and all(r.worst(r.linearize(then.outcomes)) <= 0 for r in inverted.values())
    other = replace(other, loss=max(other.loss, own.loss))  # less loss makes up for no margin
    cheap = other.cost(max_cost) <= own.cost(max_cost) + AUDIT_COST
    if first.multipliers.any():  # the rules' price is that of the better estimates
        second = replace(second, multipliers=first.multipliers)
    shared = problem.start.n_fits if problem.start else bool(second.plain)
    return replace(second if met and cheap else first, n_fits=first.n_fits + second.n_fits - shared)


def error_to_slack(comparison: RateComparison, values: Array, variance: Array) -> Array:
    """For each group, its constraints' largest standard error divided by the slack of their bound."""
    form = GroupForm(comparison)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.fmax.reduce(form.standard_errors(variance) / form.slack(values))


def _blends(problem: Problem, at: int, outcomes: Outcomes, free: bool) -> Blends | None:
    """None if the inversion is good enough or is lacking, or if the rows lie on several workers.

    Without a margin, the aim is the audit's own bound, which only the inversion can hit.
    """
    rule = problem.validation.constraints.rules[at]
    if type(problem.train.rows) is not RowMap or not isinstance(rule.rates, EstimatedRates):
        return None
    values, hidden = rule.linearize(outcomes).values, revealing_features(problem, at)
    blurred = error_to_slack(rule.form.comparison, values, rule.variance(outcomes)) > SHARP
    wanted = hidden or (blurred.any() and problem.margin.size)
    return blends_of(problem, at, hidden, not free) if wanted else None


def _measurable(
    among: Constraints, outcomes: Outcomes, margin: Margin, rule: RuleConstraints, variance: Array
) -> RuleConstraints:
    """The rule without the groups past a limit, and with standard errors whose margin fits the slack.

    Solvers stop within a share of a standard error of their aim. With the true standard errors of noisy
    groups, they would stop at the bound itself.
    """
    comparison, values = rule.form.comparison, rule.linearize(outcomes).values
    form, room = GroupForm(comparison), rule.form.margins(values, np.inf)
    max_error = np.where(room > 0, room, np.inf) / margin.size if margin.size else np.inf
    clear = (form.violations(values, -CLEAR * form.standard_errors(variance)) > 0).any(axis=0)

    def within(limit: float) -> RuleConstraints:
        ignored = np.append((error_to_slack(comparison, values, variance) > limit) & ~clear, False)
        if rule.rule.against not in (None, "each"):  # every other group needs its reference
            ignored[comparison.references] = False
        return replace(rule, ignored=ignored if ignored.any() else None, max_error=max_error)

    sharper = within(BLURRED)
    return sharper if _kept(among.with_rules([sharper]), outcomes, margin) else within(HOPELESS)


def _inverted_where_missed(
    values: Array, blends: Blends, steered: RuleConstraints
) -> RuleConstraints:
    """The `steered` rule, with inverted rates and a small margin where their `values` miss a bound."""
    comparison = steered.form.comparison
    missed = np.fmax.reduce(comparison.violation(values).reshape(comparison.shape)) > 0
    if steered.rule.against not in (None, "each", "overall"):
        missed[comparison.reference] = True
    rule = blends.validation.at(np.where(missed[: len(blends.trust)], 1, blends.trust))
    most = np.where(steered.form.violations(values) > 0, AUDIT_MARGIN, 1) * steered.max_error
    return replace(rule, ignored=steered.ignored, min_error=steered.min_error, max_error=most)


def _replaced(data: ConstrainedData, rules: dict[int, RuleConstraints]) -> ConstrainedData:
    """The rows with other rules at these positions."""
    found = [rules.get(*pair) for pair in enumerate(data.constraints.rules)]
    return replace(data, constraints=data.constraints.with_rules(found))


def _kept(constraints: Constraints, outcomes: Outcomes, margin: Margin) -> bool:
    """Whether the outcomes meet the constraints with nearly all of the margin."""
    point, errors = constraints.linearize(outcomes), constraints.standard_errors(outcomes)
    short = constraints.violations(point, margin.size * errors)
    return constraints.worst(point) <= 0 and margin.is_near(short, errors)
