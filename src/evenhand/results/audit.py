"""The result of an audit: its verdicts, as a frame and in words."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from evenhand.evidence.records import AuditRecord
from evenhand.prose.audits import audit_text
from evenhand.results.frames import as_frame, as_records
from evenhand.utils.checks import Array


class Audit(AuditRecord):
    """Whether decisions keep rules, group by group. Print it, or call `to_frame`."""

    def to_frame(self, *, rows_needed: bool = False) -> Any:
        """A row per rule and group: a pandas frame, or Polars or Arrow where pandas is absent.

        `rows_needed` adds, for inconclusive groups, about how many rows would settle them.
        """
        return as_frame(self.columns(rows_needed))

    def measures(
        self, percentiles: Sequence[float] = (50, 90, 95), *, features: Any = None, p: float = 2
    ) -> dict[str, float]:
        """Summaries of the violations z of all defined groups, as in the multiplier paper's Table 1.

        `max`, each percentile as `p95`, `mean` = mean(z)+, `l1` = |z+|_1 and `l2_squared`. With
        `features` M, a row for each row of `to_frame()`, also `transformed` = |(M'z)+|_p. Of a
        ranking, also `pairwise_error` and `ndcg`.
        """
        every = np.concatenate([np.zeros(0), *(e.status.violation for e in self.evidence)])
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
        found |= {k: np.nan if v is None else v for k, v in self.totals.measures().items()}
        return {name: float(value) for name, value in found.items()}

    def __repr__(self) -> str:
        return audit_text(self)

    def as_dict(self) -> dict[str, Any]:
        """For JSON, which has no NaN."""
        totals = self.totals
        return {
            "met": self.met,
            "verdict": self.verdict,
            "constant": totals.constant,
            **totals.figures(),
            "rows": as_records(self.columns()),
        }

    def columns(self, rows_needed: bool = False) -> dict[str, Array]:
        parts = [finding.columns() for finding in self.findings]
        names = ["rule", "group", "n", "value", "low", "high", "violation", "verdict"]
        return {
            name: np.concatenate([part[name] for part in parts] or [np.empty(0)])
            for name in ([*names, "rows_needed"] if rows_needed else names)
        }
