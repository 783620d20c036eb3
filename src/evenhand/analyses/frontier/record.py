"""The points of a frontier, measured against the rules as they were declared."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from evenhand.audits.evidence import Evidence
from evenhand.audits.result import Audit
from evenhand.rules.constraints.comparison import RateComparison
from evenhand.rules.declarations import Parity, Rule


@dataclass(frozen=True)
class Point:
    """`violation` is the worst of the declared rules, and `worst` has each rule's worst evidence.

    `attained` has the figure that each declared rule bounds. `figures` are the audit's own: a regressor
    has `r2` where a classifier has `accuracy`. `selected` is the share of the rows, for two classes.
    """

    strictness: float
    violation: float
    constant: bool
    worst: list[Evidence]
    attained: list[float]
    figures: dict[str, float | None]
    selected: float | None

    @classmethod
    def of(
        cls, strictness: float, rules: Sequence[Rule], counts: Sequence[int], audit: Audit
    ) -> "Point":
        """From the audit of a model that was trained under other bounds. See `by_rule` for `counts`."""
        pairs = zip(rules, by_rule(audit, counts), strict=True)
        worst = [max(parts, key=partial(_violation, rule)) for rule, parts in pairs]
        violation, totals = max(map(_violation, rules, worst)), audit.totals
        attained, selected = list(map(reached, rules, worst)), getattr(totals, "selected", None)
        return cls(
            strictness, violation, totals.constant, worst, attained, totals.figures(), selected
        )

    @property
    def measure(self) -> str:
        """The name of the figure that the rules are traded against."""
        return "accuracy" if "accuracy" in self.figures else "r2"

    @property
    def quality(self) -> float:
        return self.figures[self.measure] or 0.0

    @property
    def met(self) -> bool:
        return self.violation <= 0


def by_rule(audit: Audit, counts: Sequence[int]) -> list[Sequence[Evidence]]:
    """The evidence about each declared rule, of which there are `counts` pieces: one for each class."""
    ends = np.cumsum(counts)
    return [audit.evidence[end - count : end] for end, count in zip(ends, counts, strict=True)]


def reached(rule: Rule, evidence: Evidence) -> float:
    """The gap, ratio or value that a rule bounds, from evidence about it under any other bound."""
    if not isinstance(rule, Parity):
        return evidence.attained
    past = _past(rule, evidence)
    return past + (rule.gap or 0.0) if rule.ratio is None else rule.ratio - past


def _violation(rule: Rule, evidence: Evidence) -> float:
    return np.inf if evidence.status.undefined_reason else _past(rule, evidence)


def _past(rule: Rule, evidence: Evidence) -> float:
    comparison = RateComparison(rule.amended(by=evidence.fixed), evidence.strata)
    return float(np.fmax.reduce(comparison.violation(evidence.all_values), None))
