"""The test of one group at its own part of the risk. It is the audit's, with one more demand.

An audit takes a group's weights and persons as they are in the sample. Among millions of groups,
some have by chance none of a few heavy rows or persons, and then look both unusual and certain. So
with weights or persons, the group must also stand out against the variance of all rows.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri

from evenhand.analyses.subgroups.conditions import name_of
from evenhand.analyses.subgroups.screening import Terms, limits
from evenhand.audits.evidence import Evidence
from evenhand.audits.forecast import is_unlimited
from evenhand.audits.measuring import measure
from evenhand.audits.partly_labelled import measure_partly
from evenhand.audits.predictions import Predictions
from evenhand.audits.verdicts import VIOLATED, intervals, judge
from evenhand.data.sensitive import required
from evenhand.rules.declarations import Bound, Rule
from evenhand.rules.groupings.subgroups import Subgroups, meets_all
from evenhand.rules.rates.metrics import span
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide

POWER = 0.8
"""The chance of being found that the gaps of `Tester.detectable` have."""


@dataclass(frozen=True)
class Found:
    """A group that is shown to lie past the bound. `low` and `high` are the limits of its `value`."""

    conditions: dict[str, Any]
    n: int
    value: float
    low: float
    high: float

    @property
    def name(self) -> str:
        return name_of(self.conditions)


class Tester:
    """Tests groups of some rows, which are the `Predictions.view` of the rule."""

    def __init__(self, rule: Rule, rows: Predictions, confidence: float) -> None:
        self.rule, self._rows, self._confidence = rule, rows, confidence
        everyone = Bound(rule.metric, at_least=max(span(rule.metric)[0], 0), top=rule.top)
        self._whole = self._evidence(everyone)
        self.overall, self.n = float(self._whole.rates.values[-1]), int(self._whole.rows[0])
        if not self._whole.judged or np.isnan(self._whole.status.violation).all():
            reason = self._whole.status.undefined_reason
            name = rule.metric.name + (f" of the class {rule.classes[0]!r}" if rule.classes else "")
            raise ValueError(f"{name} cannot be scanned on these rows ({reason}).")
        if getattr(rule, "ratio", None) and self.overall <= 0:
            raise ValueError(
                f"The overall {rule.metric.name} is {self.overall:g}, so it has no ratios. Use gap."
            )
        self.terms = Terms.of(rule, rows)

    def _evidence(self, rule: Rule) -> Evidence:
        if (rows := self._rows).known is not None:
            return measure_partly(rule, rows, self._confidence)
        return measure(rows.bind([rule.amended(classes=None)]).rules[0], rows, self._confidence)

    def members(self, conditions: dict[str, Any]) -> Array:
        """For every row, whether it meets the conditions."""
        return meets_all(conditions, required(self._rows.sensitive))

    def test(self, conditions: dict[str, Any], sign: int, risk: float) -> Found | None:
        """The group, if a one-sided test at this `risk` shows it to be past the limit on that side."""
        everywhere = self.members(conditions)
        if everywhere.all() or not (inside := everywhere[self.terms.rows]).any():
            return None
        evidence = self._evidence(self.rule.amended(by=Subgroups({"group": conditions})))
        value, margin = float(evidence.rates.values[0]), -ndtri(risk) * self._pooled_error(inside)
        past = sign * (value - limits(self.rule, self.overall)[sign])
        # The overall rate moves with the group's own, which takes that part of the error away.
        shared = 0 if isinstance(self.rule, Bound) else inside.mean()
        if not past > margin * np.sqrt(1 - shared) or judge(evidence, risk).verdicts[0] != VIOLATED:
            return None
        low, high = intervals(evidence, risk).ravel()
        low, high = np.clip(
            [min(low, value - margin), max(high, value + margin)], *span(self.rule.metric)
        )
        return Found(conditions, int(evidence.rows[0]), value, float(low), float(high))

    def _pooled_error(self, inside: Array) -> float:
        """The standard error of the rate of as many persons, drawn from all rows. It is 0 if not needed.

        That is s * sqrt(persons) / size, where s^2 is the mean square of a person's residual total.
        The size is that of all their rows, each at the usual size of rows with its outcome. A group is
        so neither blamed for light weights, nor credited with heavy rows that it lacks.
        """
        terms, metric = self.terms, self.rule.metric
        exact = metric.of_scores or (
            metric.coefficients is None and np.isfinite(span(metric)).all()
        )
        if exact and terms.person is None and not np.ptp(self._rows.weights[terms.rows]):
            return 0.0
        person, deviation, usual = self._pooled
        present = np.bincount(person, inside) > 0
        return float(deviation * np.sqrt(present.sum()) / usual[present].sum())

    @cached_property
    def _pooled(self) -> tuple[Array, float, Array]:
        """Each row's person, the deviation of a person's residual total, and each one's usual size."""
        terms = self.terms
        ids = terms.rows if terms.person is None else terms.person
        person, values = (
            np.unique(ids, return_inverse=True)[1],
            np.round(terms.total / terms.size, 9),
        )
        outcome = np.searchsorted(np.unique(np.quantile(values, np.linspace(0, 1, 33))), values)
        usual = divide(np.bincount(outcome, terms.size), np.bincount(outcome))[outcome]
        squares = np.bincount(person, terms.residuals) ** 2
        return person, float(np.sqrt(squares.mean())), np.bincount(person, usual)

    def detectable(self, rows: int, risk: float) -> float:
        """About how far from the overall rate a group of so many `rows` must lie to be found.

        The group is taken to vary as all rows do. Its rate must clear the limit by the test's margin,
        and by enough of its own standard errors to do so with the chance `POWER`. Of two sides, this
        gives the harder one that the metric has room for, and infinity if there is none.
        """
        if is_unlimited(self._whole):
            return np.inf
        whole, fewer, z = self._whole.rates, self.n / rows, -ndtri(risk)
        if not isinstance(self.rule, Bound):  # the overall rate moves with the group's own
            fewer = max(fewer - 1, 1)
        down, up = (float(width[-1]) for width in whole.grown(1 / fewer).widths(risk))
        residuals, (least, most) = self.terms.residuals, span(self.rule.metric)
        variance, found = float(whole.variance[-1]) * fewer, []
        slope = (
            variance
            and np.mean(residuals**3) / np.mean(residuals**2) / self.terms.size.mean() / rows
        )
        for sign, limit in limits(self.rule, self.overall).items():
            growth = max(sign * slope, 0)  # of the variance, as the rate moves to this side
            at_limit = variance + growth * abs(limit - self.overall)
            skewed = growth * z**2 / 6 + np.hypot(growth * z**2 / 6, z * np.sqrt(at_limit))
            margin = max(skewed, down if sign > 0 else up) if variance else max(down, up)
            rate = limit + sign * (margin + ndtri(POWER) * np.sqrt(at_limit + growth * margin))
            rate = self._beyond_unknowns(rate, sign)
            found += [abs(rate - self.overall)] * bool(least <= rate <= most)
        return float(max(found, default=np.inf))

    def _beyond_unknowns(self, rate: float, sign: int) -> float:
        """The rate that the known outcomes must show, for the worst unknown ones to leave this `rate`.

        The unknown outcomes pull the group toward its limit, and push the overall rate the other way.
        They are taken to be as common in the group as in all rows.
        """
        whole, overall = self._whole, self.overall
        if whole.least is None or whole.most is None:
            return rate
        pulled, pushed = (float(one.values[-1]) for one in (whole.least, whole.most)[::sign])
        rate += limits(self.rule, pushed)[sign] - limits(self.rule, overall)[sign]
        return overall + (rate - pulled) * (1 + whole.unlabelled / self.n)
