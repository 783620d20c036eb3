"""What is left to train for, when a rule's groups are seen with noise.

The estimated rate of a small noisy group can lie far from the truth. A model that is tuned to such an
estimate loses accuracy, and moves the true rate the wrong way about as often as the right way.
"""

from dataclasses import replace

import numpy as np

from evenhand.rules.constraints.comparison import RateComparison
from evenhand.rules.constraints.group_form import GroupForm
from evenhand.rules.constraints.system import Constraints, Outcomes, RuleConstraints
from evenhand.solvers.base import Fit, Problem
from evenhand.solvers.margins import Margin
from evenhand.utils.checks import Array

BLURRED, HOPELESS = 3.0, 5.0
"""Limits on a group's standard error, as multiples of the slack of its bound. A group past the first is
no reason to leave the plain model. If other groups are a reason, it is trained for too, since they would
gain at its expense. A group past the second limit is not."""
CLEAR = 1.28
"""Any group counts if it misses by this many standard errors, as chance does at most 1 time in 10."""


def under_noise(problem: Problem, plain: Fit) -> tuple[Problem, bool]:
    """The problem as far as its rates can be measured, and whether the plain model solves that."""
    data, margin = problem.validation, problem.margin
    if all(rule.rule.grouping.observed for rule in data.constraints.rules):
        return problem, False
    outcomes, rules = data.outcomes(plain.scores), list(data.constraints.rules)
    for at, rule in enumerate(rules):
        if not rule.rule.grouping.observed:
            rules[at] = _measurable(rule, outcomes, margin, BLURRED)
            if not _kept(data.constraints.with_rules([rules[at]]), outcomes, margin):
                rules[at] = _measurable(rule, outcomes, margin, HOPELESS)
    constraints = data.constraints.with_rules(rules)
    problem = problem.with_validation(replace(data, constraints=constraints))
    return problem, _kept(constraints, outcomes, margin)


def error_to_slack(comparison: RateComparison, values: Array, variance: Array) -> Array:
    """For each group, its constraints' largest standard error divided by the slack of their bound."""
    form = GroupForm(comparison)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.fmax.reduce(form.standard_errors(variance) / form.slack(values))


def _measurable(
    rule: RuleConstraints, outcomes: Outcomes, margin: Margin, limit: float
) -> RuleConstraints:
    """The rule without the groups past the `limit`, and with standard errors whose margin fits the slack.

    Solvers stop within a share of a standard error of their aim. With the true standard errors of noisy
    groups, they would stop at the bound itself.
    """
    comparison, values = rule.form.comparison, rule.linearize(outcomes).values
    form, variance = GroupForm(comparison), rule.variance(outcomes)
    clear = (form.violations(values, -CLEAR * form.standard_errors(variance)) > 0).any(axis=0)
    ignored = np.append((error_to_slack(comparison, values, variance) > limit) & ~clear, False)
    if rule.rule.against not in (None, "each"):  # every other group needs its reference
        ignored[comparison.references] = False
    room = rule.form.margins(values, np.inf)
    max_error = np.where(room > 0, room, np.inf) / margin.size if margin.size else np.inf
    return replace(rule, ignored=ignored if ignored.any() else None, max_error=max_error)


def _kept(constraints: Constraints, outcomes: Outcomes, margin: Margin) -> bool:
    """Whether the outcomes meet the constraints with nearly all of the margin."""
    point, errors = constraints.linearize(outcomes), constraints.standard_errors(outcomes)
    short = constraints.violations(point, margin.size * errors)
    return constraints.worst(point) <= 0 and margin.is_near(short, errors)
