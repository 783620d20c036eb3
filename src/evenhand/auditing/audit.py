"""The result of an audit: its verdicts, as a frame and in words."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from evenhand.auditing.evidence import Evidence
from evenhand.auditing.frames import as_frame, as_records
from evenhand.auditing.text import Finding, describe, outlook
from evenhand.auditing.totals import RankingTotals, Totals
from evenhand.auditing.verdicts import (
    CONFIRMED,
    INCONCLUSIVE,
    UNDEFINED,
    VERDICTS,
    count_tests,
    judge,
)
from evenhand.inputs.checks import Array
from evenhand.rules.metrics import span


class Audit:
    """Whether decisions keep rules, group by group. Print it, or call `to_frame`."""

    # The role is "fresh", "steered" (training was tuned to these rows) or "certificate".

    def __init__(
        self,
        evidence: Sequence[Evidence],
        totals: Totals | RankingTotals,
        confidence: float,
        role: str,
    ) -> None:
        self._evidence, self._totals = evidence, totals
        self._confidence, self._role = confidence, role

    @property
    def met(self) -> bool:
        """Whether the observed rates keep every rule."""
        return all(evidence.standing.met for evidence in self._evidence)

    @property
    def verdict(self) -> str:
        """`violated` if any group is, `confirmed` if all are, and otherwise `inconclusive`."""
        worst = min((finding.verdicts.min() for finding in self._findings), default=INCONCLUSIVE)
        return VERDICTS[INCONCLUSIVE if worst == UNDEFINED else worst]

    def to_frame(self, *, rows_needed: bool = False) -> Any:
        """A row per rule and group: a pandas frame, or Polars or Arrow where pandas is absent.

        `rows_needed` adds, for inconclusive groups, about how many rows would settle them.
        """
        return as_frame(self._columns(rows_needed))

    def measures(
        self, percentiles: Sequence[float] = (50, 90, 95), *, features: Any = None, p: float = 2
    ) -> dict[str, float]:
        """Summaries of the violations z of all defined groups, as in the multiplier paper's Table 1.

        `max`, each percentile as `p95`, `mean` = mean(z)+, `l1` = |z+|_1 and `l2_squared`. With
        `features` M, a row for each row of `to_frame()`, also `transformed` = |(M'z)+|_p. Of a
        ranking, also `pairwise_error` and `ndcg`.
        """
        every = np.concatenate([np.zeros(0), *(e.standing.excess for e in self._evidence)])
        z = every[~np.isnan(every)] if not np.isnan(every).all() else np.full(1, np.nan)
        past = np.maximum(z, 0)
        found = {
            "max": z.max(),
            "mean": np.maximum(z.mean(), 0),
            "l1": past.sum(),
            "l2_squared": past @ past,
        }
        found |= {f"p{q:g}": np.percentile(z, q) for q in percentiles}
        if features is not None:
            found["transformed"] = np.linalg.norm(np.maximum(np.nan_to_num(every) @ features, 0), p)
        if isinstance(self._totals, RankingTotals):
            found |= {k: np.nan if v is None else v for k, v in self._totals.figures().items()}
        return {name: float(value) for name, value in found.items()}

    def __repr__(self) -> str:
        return "\n".join(
            [self._headline(), self._totals.sentence(), *map(describe, self._findings)]
        )

    def _as(self, role: str) -> "Audit":
        return Audit(self._evidence, self._totals, self._confidence, role)

    def _headline(self) -> str:
        state = "Rules met" if self.met else "Rules NOT met"
        left_out = any(evidence.fixed.undersized for evidence in self._evidence)
        if self._role == "steered":
            return (
                f"{state} on the {self._totals.extent} that steered the fit. This is tuning "
                "evidence: only an audit of other rows can confirm it."
            )
        return (
            f"{state} on these {self._totals.extent}. For new {self._totals.whom} like them, at "
            f"{self._confidence * 100:g}% confidence: {self.verdict}."
            + " Groups that were left out as too small are not covered."
            * left_out
        )

    def _as_dict(self) -> dict[str, Any]:
        """For JSON, which has no NaN."""
        totals = self._totals
        return {
            "met": self.met,
            "verdict": self.verdict,
            "constant": totals.constant,
            **totals.figures(),
            "rows": as_records(self._columns()),
        }

    def _columns(self, rows_needed: bool = False) -> dict[str, Array]:
        parts = [finding.columns() for finding in self._findings]
        names = ["rule", "group", "n", "value", "low", "high", "violation", "verdict"]
        return {
            name: np.concatenate([part[name] for part in parts] or [np.empty(0)])
            for name in names + ["rows_needed"] * rows_needed
        }

    @cached_property
    def _findings(self) -> list[Finding]:
        """Intervals and verdicts, each holding jointly over all rules and groups (Bonferroni)."""
        alpha = 1 - self._confidence
        tested = [evidence for evidence in self._evidence if evidence.blocks is None]
        tests = max(sum(map(count_tests, tested)), 1)
        limits = 2 * sum(len(evidence.groups) for evidence in tested)
        findings = []
        for evidence in self._evidence:
            judgement = judge(evidence, alpha if self._role == "certificate" else alpha / tests)
            verdicts, needed, interval, prospect = (
                judgement.verdicts,
                judgement.rows_needed,
                None,
                [],
            )
            if self._role == "steered":  # steering flatters these rows: they only refute
                verdicts = np.where(verdicts == CONFIRMED, INCONCLUSIVE, verdicts)
                needed = np.full(len(needed), np.nan)
            elif evidence.blocks is None:
                values, (down, up) = evidence.rates.values, evidence.rates.widths(alpha / limits)
                ends = np.clip([values - down, values + up], *span(evidence.rule.metric))
                interval = ends[0, :-1], ends[1, :-1]
            else:
                prospect = outlook(evidence, self._confidence)
            findings.append(Finding(evidence, verdicts, needed, interval, prospect))
        return findings
