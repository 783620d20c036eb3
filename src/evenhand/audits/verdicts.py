"""From rates and their errors to a verdict per group, in time linear in the groups.

Every constraint is h = coef * rate + reference_coef * reference + offset, with two independent rates.
The distance from h to each of its confidence limits is the hypotenuse of the two terms' coef distances
(Zou and Donner's method of variance estimates recovery). Rates of overlapping groups are positively
correlated, so taking them as independent only widens the limits.

A group is violated if the lower limit of any of its constraints is above 0, and confirmed if the
upper limits of all of them are at most 0.

Over a range of cutoffs, "confirmed" needs every cutoff to pass, so its risk is that of one test
(the intersection-union principle). "Violated" needs only one to fail, so the cutoffs share its risk.
Either must hold across a cutoff's bracket: see `rules/rates/selections.py`.

Where outcomes are unknown, a verdict must hold whatever they are: see `audits/unknowns.py`.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple, cast

import numpy as np
from scipy.special import ndtri

from evenhand.audits.evidence import Curve, Evidence
from evenhand.rules.constraints.comparison import NOTHING_TO_COMPARE
from evenhand.rules.rates.metrics import span
from evenhand.rules.rates.selections import BRACKET_RISK
from evenhand.utils.checks import Array

VERDICTS = np.array(["violated", "undefined", "inconclusive", "confirmed"], dtype=object)
VIOLATED, UNDEFINED, INCONCLUSIVE, CONFIRMED = range(4)

BANDS = 32
"""Up to this many groups every pair is tested; past it, partners are pooled by interval width."""


class Judgement(NamedTuple):
    """Per group, a position in `VERDICTS` and, if inconclusive, how many rows would settle it.

    For a rule with `top`, `by_share` has the verdicts as shares x groups.
    """

    verdicts: Array
    rows_needed: Array
    by_share: Array | None = None

    def without(self, withheld: list[int]) -> "Judgement":
        """With "inconclusive" in the place of these verdicts, which more rows would not change."""

        def rest(verdicts: Array) -> Array:
            return np.where(np.isin(verdicts, withheld), INCONCLUSIVE, verdicts)

        by_share = None if self.by_share is None else rest(self.by_share)
        return Judgement(rest(self.verdicts), np.nan * self.rows_needed, by_share)


class _Limits(NamedTuple):
    """Per group, the highest of its constraints' values, and of their lower and upper limits.

    Then the factors by which the rows would have to grow to confirm them all, or to refute one.
    """

    value: Array
    lowest: Array
    highest: Array
    to_confirm: Array
    to_refute: Array


def judge_all(rules: Sequence[Evidence], alpha: float, jointly: bool) -> list[Judgement]:
    """Test every rule. If the verdicts must hold `jointly`, the tests step up as Hochberg's (1988) do.

    The rules share `alpha`, and a rule's tests share its part (Bonferroni). A claim that all of some
    constraints are kept is wrong only if the worst of them passes, so it needs no sharing (Berger 1982).
    So a rule is confirmed if each of its tests passes at the rule's whole part, and all rules are if
    each test passes at `alpha` itself.
    """
    if not jointly:
        return [judge(evidence, alpha) for evidence in rules]
    sampled = [at for at, evidence in enumerate(rules) if evidence.sampled]
    part = alpha / max(len(sampled), 1)
    found = [judge(one, part / max(count_tests(one), 1)) for one in rules]
    families = [([at], part) for at in sampled] + [(sampled, alpha)] * (len(sampled) > 1)
    for family, risk in families:
        undecided = [at for at in family if (found[at].verdicts == INCONCLUSIVE).any()]
        if undecided and not any((rules[at].status.violation > 0).any() for at in family):
            loose = [(rules[at], found[at], judge(rules[at], risk)) for at in undecided]
            for at, judgement in zip(undecided, _stepped_up(loose), strict=True):
                found[at] = judgement
    return found


def _stepped_up(family: list[tuple[Evidence, Judgement, Judgement]]) -> list[Judgement]:
    """Each rule's loose judgement, if the loose judgements leave no group inconclusive.

    Otherwise the strict judgements stand, and no group needs more rows than would confirm all loosely.
    """
    growths = [
        loose.rows_needed[one.listed] / np.maximum(one.rows[one.listed], 1)
        for one, _, loose in family
    ]
    if not any((loose.verdicts[one.listed] == INCONCLUSIVE).any() for one, _, loose in family):
        return [loose for *_, loose in family]
    growth = np.fmax.reduce(np.concatenate(growths))
    return [
        strict._replace(rows_needed=np.minimum(strict.rows_needed, _grown(one.rows, growth)))
        for one, strict, _ in family
    ]


def _grown(rows: Array, growth: float) -> Array:
    return np.ceil(rows * growth) if np.isfinite(growth) else np.full(len(rows), np.inf)


def count_tests(evidence: Evidence) -> int:
    """The number of one-sided tests that a rule takes, at one cutoff."""
    comparison = evidence.comparison
    defined = ~np.isnan(np.atleast_2d(evidence.stack.rates.values)).all(axis=0)
    groups = comparison.by_stratum(defined)[0][:, : len(evidence.fixed)].sum(axis=1)
    return int((groups * (groups - 1 if comparison.pairwise else len(comparison.sides))).sum())


def judge(evidence: Evidence, alpha: float) -> Judgement:
    """Test each constraint of a rule, one-sided, at the level `alpha`."""
    if not evidence.sampled:
        by_share = None if evidence.curve is None else _in_strata(evidence.stack)[evidence.places]
        return Judgement(_in_strata(evidence), np.full(len(evidence.groups), np.nan), by_share)
    if evidence.curve is None:
        limits, by_share = limits_of(evidence, alpha), None
        verdicts = _verdicts(evidence, evidence.status.violation, limits)
        growth = np.fmin(limits.to_confirm, limits.to_refute)
    else:
        verdicts, growth, by_share = _over_cutoffs(evidence.curve, alpha * (1 - BRACKET_RISK))
    with np.errstate(invalid="ignore"):
        needed = np.ceil(evidence.rows * growth)
    return Judgement(verdicts, np.where(verdicts == INCONCLUSIVE, needed, np.nan), by_share)


def limits_of(evidence: Evidence, alpha: float) -> _Limits:
    shape = evidence.rows.shape
    observed, lowest, highest = np.full((3, *shape), -np.inf)
    to_confirm, to_refute = np.zeros(shape), np.full(shape, np.inf)
    for leaning in (0,) if evidence.least is None else (-1, 0, 1):
        for term in _tests(evidence, alpha, leaning):
            value, down, up = (part.reshape(shape) for part in term)
            if leaning == 0:
                observed = np.fmax(observed, value)
            if leaning > 0 or evidence.least is None:
                highest = np.fmax(highest, value + up)
                to_confirm = np.fmax(to_confirm, _growth(up, -value))
            if leaning < 0 or evidence.least is None:
                lowest = np.fmax(lowest, value - down)
                to_refute = np.fmin(to_refute, _growth(down, value))
    return _Limits(observed, lowest, highest, to_confirm, to_refute)


def _growth(width: Array, room: Array) -> Array:
    """The factor on the rows at which a width fits its room, since widths shrink with sqrt(rows)."""
    with np.errstate(all="ignore"):
        return (width / np.maximum(room, 0)) ** 2


def _verdicts(evidence: Evidence, violation: Array, limits: _Limits) -> Array:
    undefined = np.isnan(violation) | (evidence.status.undefined_reason == NOTHING_TO_COMPARE)
    cases = [undefined, limits.lowest > 0, (limits.highest <= 0) & (violation <= 0)]
    return np.select(cases, [UNDEFINED, VIOLATED, CONFIRMED], INCONCLUSIVE)


def _over_cutoffs(curve: Curve, alpha: float) -> tuple[Array, Array, Array]:
    """Per group, its verdict and the growth that would settle it; then its verdict at each share."""
    stack, cuts, places = curve.stack, curve.cuts, curve.cuts.places
    own, distinct = places[0], curve.distinct
    passing = limits_of(stack, alpha)
    value, violation = passing.value[own], stack.status.violation[own]
    failing = limits_of(stack, alpha / distinct) if distinct > 1 and (value > 0).any() else passing
    ends = np.where(np.isnan(stack.status.violation), np.inf, passing.highest)
    lowest, highest = failing.lowest[places].min(axis=0), ends[places].max(axis=0)
    with np.errstate(invalid="ignore"):
        to_confirm = np.fmax(passing.to_confirm[own], _growth(highest - value, -value))
        to_refute = np.fmax(failing.to_refute[own], _growth(value - lowest, value))
    by_share = _verdicts(stack, violation, _Limits(value, lowest, highest, to_confirm, to_refute))
    counts = ~np.isnan(violation) | (cuts.shares % 1 > 0)[:, None]
    verdicts = np.where(
        counts.any(axis=0), by_share.min(0, where=counts, initial=CONFIRMED), UNDEFINED
    )
    growth = np.fmin(np.fmax.reduce(to_confirm, where=counts, initial=0), np.fmin.reduce(to_refute))
    return verdicts, growth, np.where(cuts.trivial[:, None] & ~(violation > 0), UNDEFINED, by_share)


def intervals(evidence: Evidence, alpha: float) -> Array:
    """The lower and the upper limits of the groups' rates. Each group's misses with at most `alpha`.

    For a rule with `top` they are shares x groups, and hold together at the population's cutoffs.
    """
    if (curve := evidence.curve) is not None:
        risk = alpha * (1 - BRACKET_RISK) / curve.distinct
        low, high = intervals(curve.stack, risk)[:, curve.cuts.places]
        return np.array([low.min(axis=0), high.max(axis=0)])
    low = _term(evidence, alpha, -1)
    high = low if evidence.least is None else _term(evidence, alpha, 1)
    ends = np.array([low[0] - low[1], high[0] + high[2]])[..., :-1]
    if evidence.spread is not None:
        with np.errstate(divide="ignore", invalid="ignore"):
            scaled = ends / deviations(evidence, alpha)[:, None, None]
        ends = np.array([np.fmin(*scaled[:, 0]), np.fmax(*scaled[:, 1])])
    return np.clip(ends, *span(evidence.rule.metric)) + 0.0


def deviations(evidence: Evidence, alpha: float) -> Array:
    """The limits of the true standard deviation of all scores, over the one that the rows show."""
    if evidence.spread is None:
        return np.ones(2)
    down, up = evidence.spread.widths(alpha)
    return np.sqrt(np.maximum(1 + np.r_[-down, up], 0))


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
    down, up = (np.where(size == 0, 0, np.where(flip, *ends)) for ends in ((up, down), (down, up)))
    return factor * value, size * down, size * up


def _added(offset: float, first: Term, second: Term) -> Term:
    """The sum of a constant and two independent terms."""
    down, up = np.hypot(first[1], second[1]), np.hypot(first[2], second[2])
    return offset + first[0] + second[0], down, up


def _term(evidence: Evidence, alpha: float, leaning: float) -> Term:
    """The rates, under the unknown outcomes that make them lowest or highest if `leaning` is not 0."""
    extreme = evidence.most if leaning > 0 else evidence.least if leaning < 0 else None
    if extreme is None:
        return evidence.rates.values, *evidence.rates.widths(alpha)
    return extreme.values + 0 * evidence.rates.values, *extreme.widths(alpha)


def _tests(evidence: Evidence, alpha: float, leaning: int = 0) -> Iterator[Term]:
    """Strata x groups: the left side of a constraint with its limits; NaN where there is none.

    With a `leaning` of 1 or -1, the unknown outcomes are those that make it highest or lowest. The
    overall rate then counts as independent of a group's, which only widens the limits.

    A standardised mean's bound is a multiple of the standard deviation. That is correlated with the
    means, so its error is added in full.
    """
    comparison = evidence.comparison

    @cache
    def by_stratum(sign: float) -> list[Term]:
        parts = map(comparison.by_stratum, _term(evidence, alpha, sign))
        return cast("list[Term]", list(zip(*parts, strict=True)))

    rest = evidence.rest and not leaning and (evidence.rest.values, *evidence.rest.widths(alpha))
    scale_error = deviations(evidence, alpha) - 1
    for side in comparison.sides:
        coef, reference_coef, offset = side
        rates = by_stratum(np.sign(leaning * coef))[0]
        partners, reference = by_stratum(np.sign(leaning * reference_coef))
        own = _scaled(coef, rates)
        terms: Iterable[Term]
        if comparison.pairwise:
            terms = (
                _added(offset, own, one) for one in _partners(_scaled(reference_coef, partners))
            )
        elif reference_coef == 0:
            terms = [(own[0] + offset, own[1], own[2])]
        elif rest:
            terms = [_against_overall(evidence, side, rates, rest, alpha)]
        else:
            term = _added(offset, own, _scaled(reference_coef, reference))
            itself = (
                np.arange(own[0].shape[1]) == comparison.reference
            )  # no rate differs from itself
            exact = offset + (coef + reference_coef) * rates[0], 0, 0
            terms = [cast("Term", tuple(map(np.where, [itself] * 3, exact, term)))]
        less, more = np.sort(offset * scale_error) if offset else (0, 0)
        yield from ((value, down - less, up + more) for value, down, up in terms)


def _against_overall(evidence: Evidence, side: Array, own: Term, rest: Term, alpha: float) -> Term:
    """One side against the overall rate, which is not independent of the group's `own`.

    It is share * own + (1 - share) * rest, and those two are. The share's own sampling error is a
    third term.
    """
    (coef, reference_coef, offset), share = side, evidence.share
    assert share is not None
    if (variance := evidence.share_variance) is None:
        variance = share**2 * np.maximum(1 - share, 0) / np.maximum(evidence.rows, 1)
    share, variance, value, down, up = (
        np.nan_to_num(part).reshape(own[0].shape) for part in (share, variance, *rest)
    )
    inside = _scaled(coef + reference_coef * share, own)
    found, below, above = _added(
        offset, inside, _scaled(reference_coef * (1 - share), (value, down, up))
    )
    extra = ndtri(alpha) * reference_coef * (own[0] - value) * np.sqrt(variance)
    return found, np.hypot(below, extra), np.hypot(above, extra)


def _partners(terms: Term) -> Iterator[Term]:
    """For each group, its worst partner in each band of its stratum, with the band's widest limits."""
    value, down, up = terms
    undefined, stratum = np.isnan(value), np.arange(len(value))[:, None]
    if not (defined := int((~undefined).sum(axis=1).max())):
        return
    by_width = np.argsort(np.where(undefined, np.nan, up), axis=1, kind="stable")[:, :defined]
    groups = np.arange(value.shape[1])
    for band in np.array_split(by_width, min(BANDS, defined), axis=1):
        worst = band[stratum, np.argsort(-value[stratum, band], axis=1, kind="stable")[:, :2]]
        partner = np.where(groups == worst[:, :1], worst[:, -1:], worst[:, :1])
        widest = np.fmax.reduce(up[stratum, band], axis=1, keepdims=True)
        yield (
            np.where(partner == groups, np.nan, value[stratum, partner]),
            down[stratum, partner],
            widest,
        )
