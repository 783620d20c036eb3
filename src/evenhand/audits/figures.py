"""The confidence interval of a rule's own figure: its gap, its ratio, or its worst group's rate.

The interval holds the bounds that the rows can neither confirm nor refute (Lehmann and Romano 2005,
Section 3.5). Its worse end is where every comparison passes, which costs the risk of one test. Its
better end is where one comparison fails, so they share that end's risk.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import brentq

from evenhand.audits.evidence import Evidence
from evenhand.audits.verdicts import count_tests, deviations, limits_of
from evenhand.rules.declarations import Bound, Parity
from evenhand.rules.rates.metrics import span
from evenhand.rules.rates.selections import BRACKET_RISK

LOWEST_RATIO = 1e-9
"""Where the search for a ratio's limit starts, since a ratio of 0 bounds nothing. It is reported as 0."""


def figure_limits(evidence: Evidence, alpha: float, verdict: str) -> tuple[float, float]:
    """The limits of `evidence.attained`, each of which misses with at most `alpha`.

    The `verdict` comes of a one-sided test with more power, and may rule out the values on one side of
    the bound. The interval then ends at the bound.
    """
    rule, value = evidence.rule, evidence.attained
    if evidence.status.undefined_reason or np.isnan(value):
        return np.nan, np.nan
    lowest, highest = span(rule.metric)
    if isinstance(rule, Parity) and rule.ratio is not None:
        bound, sign = rule.ratio, -1
        low, high = _of_ratio(evidence, alpha)
    elif isinstance(rule, Parity):
        bound, sign = rule.gap or 0.0, 1
        low, high = _of_difference(evidence, alpha, gap=0.0)
        # A gap to one side of the overall rate is negative if every group is on the other.
        low, high = max(low, 0 if value >= 0 else lowest - highest), min(high, highest - lowest)
    else:
        assert isinstance(rule, Bound)
        bound, sign = _nearest_end(rule, value)
        ends = {"at_most": None, "at_least": None, ("at_most" if sign > 0 else "at_least"): 0.0}
        low, high = sorted(sign * end for end in _of_difference(evidence, alpha, **ends))
        low, high = max(low, lowest), min(high, highest)
    # Under two limits, it may be the other one that is shown to be broken.
    refuted = verdict == "violated" and (
        isinstance(rule, Parity) or len(evidence.comparison.sides) == 1
    )
    if (refuted or verdict == "confirmed") and low < bound < high:
        low, high = (bound, high) if refuted == (sign > 0) else (low, bound)
    return float(min(low, value)), float(max(high, value))


def _nearest_end(rule: Bound, value: float) -> tuple[float, int]:
    """The limit that the worst rate is nearest to or past: with 1 for the upper, and -1 for the lower."""
    low = -np.inf if rule.at_least is None else rule.at_least
    high = np.inf if rule.at_most is None else rule.at_most
    return (high, 1) if value - high >= low - value else (low, -1)


def _of_difference(evidence: Evidence, alpha: float, **zero: Any) -> tuple[float, float]:
    """With a bound of `zero`, a constraint's left side is the figure itself."""
    ends = np.array([_limit(evidence, alpha, upper, **zero) for upper in (False, True)])
    with np.errstate(divide="ignore", invalid="ignore"):
        scaled = ends[:, None] / deviations(evidence.stack, alpha)
    return np.fmin(*scaled[0]), np.fmax(*scaled[1])


def _of_ratio(evidence: Evidence, alpha: float) -> tuple[float, float]:
    """Fieller's interval: the limits of r * higher rate - lower rate rise with r, and cross 0."""

    def crossing(upper: bool, start: float, end: float) -> float:
        def limit(ratio: float) -> float:
            return _limit(evidence, alpha, upper, ratio=ratio)

        if start >= end or limit(start) > 0:
            return start if start > LOWEST_RATIO else 0.0
        return end if limit(end) <= 0 else brentq(limit, start, end, xtol=1e-7)

    value = max(evidence.attained, LOWEST_RATIO)
    return crossing(True, LOWEST_RATIO, value), crossing(False, value, 1.0)


def _limit(evidence: Evidence, alpha: float, upper: bool, **bound: Any) -> float:
    """A confidence limit of the highest of the constraints, if the rule had this `bound`."""
    curve, rule = evidence.curve, evidence.rule.amended(**bound)
    stack = replace(evidence.stack, rule=rule)
    if not upper:
        alpha /= max(count_tests(replace(evidence, rule=rule)), 1)
    if curve is None:
        limits, counted = limits_of(stack, alpha), ~np.isnan(stack.status.violation)
        found = limits.highest if upper else limits.lowest
    else:
        places, undefined = curve.cuts.places, np.isnan(stack.status.violation)
        alpha *= (1 - BRACKET_RISK) / (1 if upper else curve.distinct)
        limits, counted = limits_of(stack, alpha), ~undefined[places[0]]
        ends = np.where(undefined, np.inf, limits.highest)
        found = ends[places].max(axis=0) if upper else limits.lowest[places].min(axis=0)
    listed = evidence.listed
    return float(found[..., listed].max(where=counted[..., listed], initial=-np.inf))
