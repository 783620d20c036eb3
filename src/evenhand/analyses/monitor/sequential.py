"""Tests of a rule after every period, whose false alarms add up to at most the stated risk.

After period t, the rule is audited on windows of the last 1, 2, 3, 5, 8, ... periods. Short ones find
a sudden break, whatever came before it, and long ones find a slight one. The risk is spent over time
(Lan and DeMets 1983): period t gets

    alpha * H / ((t + H - 1) * (t + H)),

which sums to alpha over all t, and its windows share that equally. By the union bound this holds
however the windows depend on each other, as they do when they overlap or when persons return.

Periods can each keep a rule that their rows together break, if the mix of groups and the general rate
move together (Simpson's paradox). So an alarm also needs the breach to show within the periods: see
`_within_periods`. It must also show in the last period's own rows, so that the alarm ends when the
rule is mended. Both conditions can only take alarms away.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from evenhand.audits.evidence import Evidence
from evenhand.audits.verdicts import VIOLATED, count_tests, judge, limits_of
from evenhand.rules.constraints.comparison import RateComparison
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide

HALF_LIFE = 24
"""H: half of the risk is spent in this many periods."""
ON_COMPLETE = 0.7
"""The part of a window's risk that is kept for when all its rows and outcomes are there."""
LOOKS_A_LENGTH = 12
"""A long window is tested about so many times as it moves by its own length."""
LENIENCE = 0.7
"""A window is audited if it would fail with normal limits that are narrower by this factor."""


def risk_at(count: int) -> float:
    """The share of all risk that goes to the `count`-th period."""
    return HALF_LIFE / ((count + HALF_LIFE - 1) * (count + HALF_LIFE))


def window_lengths(count: int) -> list[int]:
    """The windows that end at the `count`-th period. The longest stops at the first period."""
    lengths, length, following = [], 1, 2
    while True:
        if count % max(length // LOOKS_A_LENGTH, 1) == 0:
            lengths.append(min(length, count))
        if length >= count:
            return lengths
        length, following = following, length + following


def risk_when(risk: float, known: float) -> float:
    """The part of a window's risk for a test on the share `known` of its rows.

    A window that is still filling up is read again and again. While the logarithm of its rows grows by
    1, a z-statistic crosses a high level z about z^2 / 2 times as often as it is past it at one moment
    (Siegmund 1985, Section 4.2), and c = 2 - log(a) is more than that. Tests at the levels
    a * known / c thus add up to at most a, and so do those at a * known^c, which serve a window that
    lacks only a few rows.
    """
    if known >= 1:
        return ON_COMPLETE * risk
    spare = (1 - ON_COMPLETE) * risk / 2
    crossings = 2 - np.log(spare)
    return float(spare * (known / crossings + known**crossings))


class ByPeriod(NamedTuple):
    """A rule's rates in some periods. Each array is periods x shares x rates.

    `rows` are those in the denominators.
    """

    values: Array
    variance: Array
    rows: Array

    @classmethod
    def of(cls, evidence: Evidence) -> "ByPeriod":
        """One period, without the first axis."""
        stack, own = evidence.stack, evidence.places
        values, variance, rows = (
            np.atleast_2d(part)[own]
            for part in (stack.rates.values, stack.rates.variance, stack.rows)
        )
        rows = np.where(np.isnan(values[:, :-1]), 0, np.maximum(rows, 1))
        # Overlapping groups do not add up to all rows, whose number is taken from a group's share.
        shares = 1 if stack.share is None else np.atleast_2d(stack.share)[own]
        everyone = divide(rows, np.nan_to_num(shares)).max(axis=1)
        return cls(values, np.nan_to_num(variance), np.c_[rows, everyone])

    def take(self, periods: Sequence[int]) -> "ByPeriod":
        return ByPeriod(*(part[periods] for part in self))


def suspects(comparison: RateComparison, periods: ByPeriod, small: Array, risk: float) -> Array:
    """Per group, whether it makes a window worth an audit, judging by the periods' rates alone.

    `small` marks the groups that are not compared.
    """
    values, variance, rows = periods
    total, values, z = rows.sum(axis=0), np.nan_to_num(values), -LENIENCE * ndtri(risk / 2)
    mean = divide((rows * values).sum(axis=0), total, np.nan)
    squares = (rows**2 * variance + rows * (values - mean) ** 2).sum(axis=0)
    typical = divide(np.nansum(squares, axis=1), total.sum(axis=1))[:, None]
    width = z * divide(np.sqrt(squares + z**2 * typical / 4), total, np.nan)
    mean[:, :-1][:, small] = np.nan
    wholes = total[:, comparison.references].repeat(comparison.shape[1], axis=1)
    shares = np.minimum(divide(total[:, :-1], wholes), 1)
    alone = [np.abs(coef + other * shares) * width[:, :-1] for coef, other, _ in comparison.sides]
    return _within_periods(comparison, periods, mean, (width, width), alone).sum(axis=0) > 0


def broken_groups(together: Evidence, periods: ByPeriod, risk: float) -> Array:
    """The groups that break the rule both on a window's rows `together` and within its `periods`."""
    risk /= max(count_tests(together), 1)
    judgement, stack, own = judge(together, risk), together.stack, together.places
    verdicts = judgement.verdicts[None] if judgement.by_share is None else judgement.by_share
    if not (verdicts == VIOLATED).any():
        return np.zeros(0, int)
    risk /= len(np.unique(own))
    limits, comparison = limits_of(stack, risk), together.comparison
    with np.errstate(invalid="ignore"):
        parts = stack.rates.values, *stack.rates.widths(risk), limits.value - limits.lowest
    values, down, up, alone = (np.atleast_2d(part)[own] for part in parts)
    within = _within_periods(
        comparison, periods, values, (down, up), [alone] * len(comparison.sides)
    )
    return np.intersect1d(
        np.flatnonzero((within & (verdicts == VIOLATED)).any(axis=0)), together.listed
    )


def _within_periods(
    comparison: RateComparison,
    periods: ByPeriod,
    pooled: Array,
    widths: tuple[Array, Array],
    alone: Sequence[Array],
) -> Array:
    """Shares x groups: whether a constraint is broken on average within the periods, and in the last.

    A constraint is h = coef * rate + reference_coef * reference + offset <= 0. If each period keeps it,
    so does any weighted mean of the periods' h. For two groups of n and m rows the weights are those of
    Mantel and Haenszel (1959), w = n m / (n + m). That mean's error is the one of the `pooled` rates,
    whose `widths` are given below and above, times sqrt(w of all rows / sum of the periods' w). A group
    that is compared with no other has its rows as weights, and the width `alone` on each side.
    """
    found = np.zeros(pooled[:, :-1].shape, bool)
    paired = comparison.rule.against not in (None, "overall")
    for side, width in zip(comparison.sides, alone, strict=True):
        coef, reference_coef, offset = side
        own_width, other_width = widths if coef > 0 else widths[::-1]
        hardest = reference_coef * pooled - abs(reference_coef) * other_width
        for other in _references(comparison, hardest):
            excess = coef * periods.values[..., :-1] + offset
            if reference_coef:
                excess += reference_coef * np.take_along_axis(periods.values, other[None], 2)
            weights = own = periods.rows[..., :-1]
            if paired:
                theirs = np.take_along_axis(periods.rows, other[None], 2)
                weights, whole = _harmonic(own, theirs), _harmonic(own.sum(0), theirs.sum(0))
                theirs_width = reference_coef * np.take_along_axis(other_width, other, 1)
                width = np.hypot(coef * own_width[:, :-1], theirs_width)
                width *= np.sqrt(divide(whole, weights.sum(axis=0)))
            mean = divide(np.nansum(weights * excess, axis=0), weights.sum(axis=0), np.nan)
            compared = ~np.isnan(pooled[:, :-1])
            if paired:
                compared &= ~np.isnan(np.take_along_axis(pooled, other, 1))
            found |= compared & (mean > width) & (excess[-1] > 0)
    return found


def _harmonic(first: Array, second: Array) -> Array:
    return divide(first * second, first + second)


def _references(comparison: RateComparison, hardness: Array) -> Iterator[Array]:
    """Shares x groups: the position among the rates of what each group is compared with.

    Where that is every other group, they are the three of its stratum with the highest `hardness`, one
    after the other. A group may meet itself, which breaks no rule.
    """
    strata, width = comparison.shape
    if not comparison.pairwise:
        yield np.broadcast_to(comparison.references.repeat(width), hardness[:, :-1].shape)
        return
    by_stratum = np.fmax(hardness[:, :-1], -np.inf).reshape(-1, strata, width)
    ranked = np.argsort(-by_stratum, axis=2) + width * np.arange(strata)[:, None]
    for rank in range(min(3, width - 1) or 1):
        yield ranked[:, :, rank].repeat(width, axis=1)
