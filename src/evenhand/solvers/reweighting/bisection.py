"""Algorithm 1 (one multiplier) and Algorithm 2 (hill climbing) of OmniFair (Zhang et al. 2021).

They differ from the published versions in four ways. The bracket keeps both of its models. Every
search has a cap. The constraint to tune is the most violated one, not the one furthest from its
bound. The result is the most accurate model seen that meets the rules, not the last midpoint.
"""

from dataclasses import dataclass

import numpy as np

from evenhand.rules.constraints.system import Constraints
from evenhand.rules.rates.metrics import denominator_moves
from evenhand.solvers.reweighting.trials import Trial, Trials
from evenhand.utils.checks import Array

TOLERANCE = 1e-4
"""Bisection stops at a bracket this narrow, since each halving takes another fit."""
LINEAR_STEP, RELATIVE_STEP = 1e-3, 0.03
"""Weights that depend on the model hold only near the last fit, so the multiplier then grows in small
steps: by `LINEAR_STEP`, or by the share `RELATIVE_STEP` of itself once that is more."""
MAX_DOUBLINGS, MAX_LINEAR_STEPS, ROUNDS_PER_CONSTRAINT = 10, 200, 5
"""Caps that end the bracketing and the hill climbing if the rules cannot be met."""


@dataclass(frozen=True)
class Line:
    """One of OmniFair's constraints, in one of its two directions: a ray of multipliers.

    `key` is the same for both directions. `moves` marks weights that depend on the model.
    """

    key: tuple[int, ...]
    direction: Array
    moves: bool

    def violation(self, trial: Trial) -> float:
        return float(self.direction @ trial.violations)


def climb(trials: Trials) -> Array:
    """Algorithm 2: tune the most violated constraint with the others held, until none is left."""
    constraints = trials.problem.validation.constraints
    current = trials.made[0]
    tuned: dict[tuple[int, ...], Array] = {}
    for _ in range(ROUNDS_PER_CONSTRAINT * _count_pairs(constraints)):
        line = _most_violated(constraints, current)
        if line.violation(current) <= 0 or trials.spent:
            break
        start = current
        if tuned.pop(line.key, None) is not None:  # its multiplier starts from 0, on either side
            start = trials.fit(sum(tuned.values(), np.zeros(len(constraints))), current.point)
            line = max(_both_ways(constraints, line.key), key=lambda way: way.violation(start))
        found = start if line.violation(start) <= 0 else _tune(trials, line, start)
        if found is None:
            break
        tuned[line.key], current = found.multipliers - start.multipliers, found
    return current.multipliers


def _tune(trials: Trials, line: Line, start: Trial) -> Trial | None:
    """Algorithm 1: the model at the least multiplier that keeps this constraint, if one is found."""

    def fit(amount: float, near: Trial) -> Trial:
        return trials.fit(start.multipliers + amount * line.direction, near.point)

    low, lower, high = 0.0, start, LINEAR_STEP if line.moves else 1.0
    for _ in range(MAX_LINEAR_STEPS if line.moves else MAX_DOUBLINGS):
        if trials.spent:
            return None
        upper = fit(high, lower)
        if line.violation(upper) <= 0:
            break
        low, lower = high, upper
        high = high + max(LINEAR_STEP, RELATIVE_STEP * high) if line.moves else 2 * high
    else:
        return None
    while high - low >= TOLERANCE and not trials.spent:
        middle = (low + high) / 2
        trial = fit(middle, lower)
        if line.violation(trial) > 0:
            low, lower = middle, trial
        else:
            high, upper = middle, trial
    return upper


def _count_pairs(constraints: Constraints) -> int:
    return sum(
        form.shape[1] * (form.comparison.shape[1] - 1) // 2 if form.has_centre else form.shape[1]
        for form in (rule.form for rule in constraints.rules)
    )


def _most_violated(constraints: Constraints, trial: Trial) -> Line:
    lines = []
    for index, part in enumerate(constraints.split(trial.violations)):
        form, groups = constraints.rules[index].form, [part.max(axis=0).argmax()]
        if form.has_centre:  # the highest and the lowest group of that group's stratum
            width = form.comparison.shape[1]
            first = groups[0] // width * width
            groups = sorted(first + part[:, first : first + width].argmax(axis=1))
        lines += _both_ways(constraints, (index, *map(int, groups)))
    return max(lines, key=lambda line: line.violation(trial))


def _both_ways(constraints: Constraints, key: tuple[int, ...]) -> list[Line]:
    """The lines of a rule's pair of groups, or of its one group against the reference."""
    index, *groups = key
    rule = constraints.rules[index]
    form, metric = rule.form, rule.rule.metric
    lines = []
    for way in range(form.shape[0]):
        direction = np.zeros(len(constraints))
        part = constraints.split(direction)[index]
        if form.has_centre:  # in these proportions the centre cancels
            part[:, [groups[way], groups[1 - way]]] = np.diag(
                [form.centre_coefficients()[-1, -1], 1]
            )
        else:
            part[way, groups[0]] = 1
        lines.append(Line(key, direction, denominator_moves(metric)))
    return lines
