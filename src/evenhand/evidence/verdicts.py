"""From rates and their errors to a verdict per group, in time linear in the groups.

Every constraint is h = coef * rate + reference_coef * reference + offset, with two independent rates.
The distance from h to each of its confidence limits is the hypotenuse of the two terms' coef distances
(Zou and Donner's method of variance estimates recovery). Rates of overlapping groups are positively
correlated, so taking them as independent only widens the limits.

A group is violated if the lower limit of any of its constraints is above 0, and confirmed if the
upper limits of all of them are at most 0.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from evenhand.constraints.comparison import NOTHING_TO_COMPARE, Comparison
from evenhand.evidence.rule import Evidence
from evenhand.utils.checks import Array

VERDICTS = np.array(["violated", "undefined", "inconclusive", "confirmed"], dtype=object)
VIOLATED, UNDEFINED, INCONCLUSIVE, CONFIRMED = range(4)

BANDS = 32
"""Up to this many groups every pair is tested; past it, partners are pooled by interval width."""


class Judgement(NamedTuple):
    """Per group, a position in `VERDICTS` and, if inconclusive, how many rows would settle it."""

    verdicts: Array
    rows_needed: Array


def judge_all(rules: Sequence[Evidence], alpha: float, jointly: bool) -> list[Judgement]:
    """Test every rule. If the verdicts must hold `jointly`, all tests share `alpha` (Bonferroni)."""
    tests = sum(count_tests(one) for one in rules if one.strata is None) if jointly else 1
    return [judge(evidence, alpha / max(tests, 1)) for evidence in rules]


def count_tests(evidence: Evidence) -> int:
    """The number of one-sided tests that a rule takes."""
    comparison = Comparison(evidence.rule)
    groups = int(np.count_nonzero(~np.isnan(evidence.rates.values[:-1])))
    return groups * (groups - 1) if comparison.pairwise else groups * len(comparison.sides)


def judge(evidence: Evidence, alpha: float) -> Judgement:
    """Test each constraint of a rule, one-sided, at the level `alpha`."""
    groups = len(evidence.groups)
    if evidence.strata is not None:
        return Judgement(_in_strata(evidence), np.full(groups, np.nan))
    lowest, highest = np.full(groups, -np.inf), np.full(groups, -np.inf)
    to_confirm, to_refute = np.zeros(groups), np.full(groups, np.inf)
    for value, down, up in _tests(evidence, alpha):
        lowest, highest = np.fmax(lowest, value - down), np.fmax(highest, value + up)
        with np.errstate(divide="ignore", invalid="ignore"):  # widths shrink with sqrt(rows)
            to_confirm = np.fmax(to_confirm, (up / np.maximum(-value, 0)) ** 2)
            to_refute = np.fmin(to_refute, (down / np.maximum(value, 0)) ** 2)
    status = evidence.status
    undefined = np.isnan(status.violation) | (status.undefined_reason == NOTHING_TO_COMPARE)
    cases = [undefined, lowest > 0, (highest <= 0) & (status.violation <= 0)]
    verdicts = np.select(cases, [UNDEFINED, VIOLATED, CONFIRMED], INCONCLUSIVE)
    with np.errstate(invalid="ignore"):
        needed = np.ceil(evidence.rows * np.fmin(to_confirm, to_refute))
    return Judgement(verdicts, np.where(verdicts == INCONCLUSIVE, needed, np.nan))


def _in_strata(evidence: Evidence) -> Array:
    """Verdicts without intervals, for a rule with strata.

    One query past the bound refutes a rule for each query, and no number of others confirms it.
    Drawn memberships are guesses, so they neither refute nor confirm.
    """
    violation = evidence.status.violation
    refuted = (violation > 0) & evidence.rule.per_query
    return np.select([np.isnan(violation), refuted], [UNDEFINED, VIOLATED], INCONCLUSIVE)


Term = tuple[Array, Array, Array]
"""A value, and how far below and above it the truth may lie."""


def _scaled(factor: Array | float, term: Term) -> Term:
    value, down, up = term
    size, flip = np.abs(factor), np.less(factor, 0)
    return factor * value, size * np.where(flip, up, down), size * np.where(flip, down, up)


def _added(offset: float, first: Term, second: Term) -> Term:
    """The sum of a constant and two independent terms."""
    down, up = np.hypot(first[1], second[1]), np.hypot(first[2], second[2])
    return offset + first[0] + second[0], down, up


def _tests(evidence: Evidence, alpha: float) -> Iterator[Term]:
    """Per group, the left side of a constraint with its limits; NaN where there is none."""
    comparison = Comparison(evidence.rule)
    values, (down, up) = evidence.rates.values, evidence.rates.widths(alpha)
    rates = values[:-1], down[:-1], up[:-1]
    reference = values[comparison.reference], down[comparison.reference], up[comparison.reference]
    rest = None if evidence.rest is None else (evidence.rest.values, *evidence.rest.widths(alpha))
    for side in comparison.sides:
        coef, reference_coef, offset = side
        own = _scaled(coef, rates)
        if comparison.pairwise:
            for partner in _partners(_scaled(reference_coef, rates)):
                yield _added(offset, own, partner)
        elif reference_coef == 0:
            yield own[0] + offset, own[1], own[2]
        elif rest is not None:
            yield _against_overall(evidence, side, rates, rest, alpha)
        else:
            value, below, above = _added(offset, own, _scaled(reference_coef, reference))
            others = np.arange(len(value)) != comparison.reference  # no rate differs from itself
            yield value, below * others, above * others


def _against_overall(evidence: Evidence, side: Array, own: Term, rest: Term, alpha: float) -> Term:
    """One side against the overall rate, which is not independent of the group's `own`.

    It is share * own + (1 - share) * rest, and those two are. The share's own sampling error is a
    third term.
    """
    (coef, reference_coef, offset), share = side, evidence.share
    assert share is not None
    rest = np.nan_to_num(rest[0]), np.nan_to_num(rest[1]), np.nan_to_num(rest[2])
    parts = _scaled(coef + reference_coef * share, own), _scaled(reference_coef * (1 - share), rest)
    value, below, above = _added(offset, *parts)
    if (variance := evidence.share_variance) is None:
        variance = share**2 * np.maximum(1 - share, 0) / np.maximum(evidence.rows, 1)
    extra = ndtri(alpha) * reference_coef * (own[0] - rest[0]) * np.sqrt(variance)
    return value, np.hypot(below, extra), np.hypot(above, extra)


def _partners(terms: Term) -> Iterator[Term]:
    """For each group, its worst partner in each band of groups, with the band's widest limits."""
    value, down, up = terms
    defined = np.flatnonzero(~np.isnan(value))
    if not defined.size:
        return
    by_width = defined[np.argsort(up[defined], kind="stable")]
    for band in np.array_split(by_width, min(BANDS, len(defined))):
        worst = band[np.argsort(-value[band], kind="stable")[:2]]
        partner = np.full(len(value), worst[0])
        partner[worst[0]] = worst[-1]
        alone = partner == np.arange(len(value))
        yield np.where(alone, np.nan, value[partner]), down[partner], up[band].max()
