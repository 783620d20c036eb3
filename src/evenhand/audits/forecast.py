"""The chances that rules hold in the population, and that a future audit finds them met or confirms them.

Each chance is the share of the draws of `audits/simulation.py` that pass. The tests are those of
`audits/verdicts.py`, in a form that is quick enough for thousands of draws. No verdict reads a forecast.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np

from evenhand.audits.evidence import Evidence
from evenhand.audits.simulation import MAX_DRAWS, MIN_GROUPS, Simulation
from evenhand.rules.rates.estimates import BoundedEstimate
from evenhand.rules.rates.selections import BRACKET_RISK
from evenhand.utils.checks import Array, check_count

ALL_RULES = "all rules"
POWER, MAX_ROWS = 0.8, 1e12
"""`rows_to_confirm` is where the chance of confirming reaches `POWER`. The search ends at `MAX_ROWS`."""
MAX_DOUBT = 0.1
"""If what is unknown could change the chance that a rule holds by more than this, none is given."""
MAX_DRAWN = 1 << 14
"""A rule that has more rates than this even when thinned, as in thousands of strata, gets no forecast."""
UNKNOWN, NEVER = np.full(MAX_DRAWS, np.nan), np.zeros(MAX_DRAWS)


class Forecast:
    """The forecast from the `evidence` of some `rows`, for audits at this `confidence`.

    `tuned` says of each rule whether the model was tuned to meet it on these rows. Rows that the model has
    `seen` in training show nothing about new ones. Nor do `repeated` rows, whose audits never confirm.
    With `of_fit`, the model is known to have been trained under the rules.
    """

    def __init__(
        self,
        evidence: Sequence[Evidence],
        rows: int,
        confidence: float,
        *,
        tuned: Sequence[bool] = (),
        seen: bool = False,
        repeated: bool = False,
        of_fit: bool = False,
    ) -> None:
        self._rows, self._alpha = rows, 1 - confidence
        pairs = zip_longest(evidence, tuned)
        self._rules = [
            _RuleForecast(one, bool(binds), seen, repeated, of_fit) for one, binds in pairs
        ]
        self._sampled = [rule for rule in self._rules if rule.evidence.sampled]
        self._families: dict[float, Array] = {}

    @property
    def holds(self) -> float:
        """The chance that all rules hold."""
        return float(_together(rule.holds for rule in self._rules).mean())

    def columns(self, rows: int | None = None) -> dict[str, Any]:
        """The columns of `Audit.forecast`."""
        rows = self._rows if rows is None else check_count("rows", rows)
        met, each = [rule.met(rows / self._rows) for rule in self._rules], range(len(self._rules))
        return {
            "rule": [*(str(rule.evidence.rule) for rule in self._rules), ALL_RULES],
            "holds": [*(rule.holds.mean() for rule in self._rules), self.holds],
            "met": [one.mean() for one in (*met, _together(met))],
            "confirmed": [self._confirmed(rows, at) for at in (*each, None)],
            "rows_to_confirm": [self.rows_to_confirm(at) for at in (*each, None)],
        }

    def rows_to_confirm(self, at: int | None = None) -> float:
        """The rows that the rule at this position needs, or else all rules, to within 1%."""
        few, enough = 1.0, MAX_ROWS
        if not self._confirmed(enough, at) >= POWER:
            return np.nan
        while enough > 1.01 * few:
            middle = (few * enough) ** 0.5
            few, enough = (
                (few, middle) if self._confirmed(middle, at) >= POWER else (middle, enough)
            )
        return float(np.ceil(enough))

    def _confirmed(self, rows: float, at: int | None) -> float:
        """A rule is confirmed if it passes at its part of the risk, or if all pass at the whole risk."""
        growth = rows / self._rows
        if growth not in self._families:
            passed = (rule.confirmed(growth, self._alpha) for rule in self._sampled)
            self._families[growth] = _together(passed)
        family = self._families[growth]
        if at is None:
            return float(family.mean()) if 0 < len(self._sampled) == len(self._rules) else 0.0
        if (rule := self._rules[at]) not in self._sampled:
            return 0.0
        if len(self._sampled) > 1:
            alone = rule.confirmed(growth, self._alpha / len(self._sampled))
            return float(np.maximum(alone, family == 1).mean())
        return float(family.mean())


def _together(outcomes: Iterable[Array]) -> Array:
    """For each draw: 0 if any outcome is, otherwise NaN if any is unknown, and otherwise 1."""
    found = np.ones(MAX_DRAWS)
    for outcome in outcomes:
        found = np.where((found == 0) | (outcome == 0), 0, found * outcome)
        if not found.any():
            break
    return found


class _RuleForecast:
    """One rule's outcomes in each of `MAX_DRAWS` draws: 1, 0, or NaN where the rows cannot tell."""

    def __init__(
        self, evidence: Evidence, tuned: bool, seen: bool, repeated: bool, of_fit: bool
    ) -> None:
        self.evidence, self._tuned = evidence, tuned
        self._comparison, status = evidence.comparison, evidence.status
        measured = evidence.sampled and not (
            repeated or status.undefined_reason or is_unlimited(evidence)
        )
        self._identified = measured and evidence.rule.grouping.can_confirm(certifying=of_fit)
        self._confirmable = (
            self._identified and not np.isnan(status.violation[evidence.listed]).any()
        )
        strata, groups = self._comparison.shape
        drawn = len(evidence.places) * strata * min(groups, MIN_GROUPS)
        self._drawn = measured and not seen and drawn <= MAX_DRAWN

    @cached_property
    def _simulation(self) -> Simulation:
        return Simulation(self.evidence, self._tuned)

    @cached_property
    def holds(self) -> Array:
        """Whether the true rates keep the rule, whatever any unknown outcomes and rates are.

        A stratum need not have every group, so only without strata is an undefined group unknown.
        """
        if self.evidence.rule.per_query and (self.evidence.status.violation > 0).any():
            return NEVER
        if not (self._drawn and self._identified):
            return UNKNOWN
        values, (less, more) = self._simulation.values(np.inf), self._simulation.unknown()
        surely = self._kept(values + less, values + more)
        if not self._confirmable and self.evidence.strata is None and surely.mean() > MAX_DOUBT:
            return UNKNOWN
        if self.evidence.least is None:
            return surely
        doubt = self._kept(values + more, values + less).mean() - surely.mean()
        return surely if doubt <= MAX_DOUBT else UNKNOWN

    def met(self, growth: float) -> Array:
        if not self._drawn:
            return UNKNOWN
        values = self._simulation.values(growth)
        return self._kept(values, values)

    def confirmed(self, growth: float, alpha: float) -> Array:
        if not (self._drawn and self._confirmable):
            return UNKNOWN if self._confirmable else NEVER
        simulation, spread = self._simulation, self.evidence.spread
        alpha *= 1 - BRACKET_RISK * (self.evidence.curve is not None)
        values, (less, more) = simulation.values(growth), simulation.unknown()
        down, up = simulation.widths(values, growth, alpha)
        values = values + simulation.bracket() / np.sqrt(growth)
        scale = 1.0
        if spread is not None:  # a standardised bound is a multiple of an uncertain deviation
            scale = np.sqrt(max(1 - spread.grown(growth).widths(alpha)[0].item(), 0))
        return self._kept(values + less, values + more, down, up, scale)

    def _kept(self, low: Array, high: Array, down: Any = 0, up: Any = 0, scale: float = 1) -> Array:
        """Whether the upper limits of all constraints are at most 0, for rates from `low` to `high`.

        `down` and `up` are the widths of the rates' limits. Of all pairs of groups, each group is tested
        against the other one whose limit reaches lowest, and the other one whose limit reaches highest.
        """
        comparison, share = self._comparison, self._simulation.share
        down, up = (np.broadcast_to(width, low.shape) for width in (down, up))
        kept = np.ones(len(low), bool)
        for coef, reference_coef, offset in comparison.sides:
            ends = ((high, up), (low, down)) if coef > 0 else ((low, down), (high, up))
            own, width = (part[..., :-1] for part in ends[0])
            other, reach = (part[..., -1:] for part in ends[1])
            if comparison.pairwise:
                other, reach = _worst_partners(*ends[1], np.sign(reference_coef))
            inside = (coef + reference_coef * share) * width
            worst = coef * own + offset * (scale if offset < 0 else 2 - scale)
            if reference_coef:
                outside = reference_coef**2 * (1 - share) * reach**2
                worst += reference_coef * other + np.sqrt(inside**2 + outside)
            else:
                worst += np.abs(inside)
            broken = worst >= 0 if comparison.ratio else worst > 0  # 0/0 keeps no ratio
            kept &= ~broken.reshape(len(kept), -1).any(axis=1)
        return np.resize(1.0 * kept, MAX_DRAWS)


def _worst_partners(values: Array, widths: Array, sign: float) -> tuple[Array, Array]:
    """For each group, the rate and the width of the other group with the highest sign * rate + width."""
    values, widths = values[..., :-1], widths[..., :-1]
    reach = np.fmax(sign * values + widths, -np.inf)
    first = reach.argmax(axis=-1, keepdims=True)
    np.put_along_axis(reach, first, -np.inf, -1)
    is_first, second = np.arange(reach.shape[-1]) == first, reach.argmax(axis=-1, keepdims=True)
    rate, width = (
        np.where(is_first, *(np.take_along_axis(part, at, -1) for at in (second, first)))
        for part in (values, widths)
    )
    return np.where(is_first & (first == second), np.nan, rate), width


def is_unlimited(evidence: Evidence) -> bool:
    """Whether a rate has no confidence limit, as the mean claim has none in a sample without claims."""
    estimates = (one for one in (evidence.rates, evidence.most) if one is not None)
    return any(
        not isinstance(one, BoundedEstimate) and np.isinf(one.widths(0.05)).any()
        for one in estimates
    )
