"""One rule's evidence with its verdicts, as the columns of a frame."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from evenhand.audits.evidence import Evidence
from evenhand.audits.figures import figure_limits
from evenhand.audits.verdicts import INCONCLUSIVE, UNDEFINED, VERDICTS, intervals
from evenhand.data.columns import to_text
from evenhand.data.sensitive import UNKNOWN
from evenhand.utils.checks import Array

COLUMNS = (
    *("rule", "group", "n", "value", "low", "high", "violation", "verdict"),
    *("given", "class", "top", "selected", "ratio"),
)
SUMMARY_COLUMNS = (
    "rule",
    "measure",
    "value",
    "low",
    "high",
    "met",
    "verdict",
    "weighted",
    "reason",
)
LEFT_OUT_COLUMNS = ("rule", "group", "reason", "n", "selected", "value")
CURVE_COLUMNS = (*COLUMNS, "cutoff", "share", "allowed_low", "allowed_high")


@dataclass(frozen=True)
class Finding:
    """One rule's evidence, with a verdict for each group and, where it can have one, an interval.

    `risk` is the chance that each limit of an interval may miss, or None if there are no intervals.
    For a rule with `top`, `by_share` has the verdicts as shares x groups. `rule_risk` is the chance that
    each of the rule's own `limits` may miss.
    """

    evidence: Evidence
    verdicts: Array
    rows_needed: Array
    by_share: Array | None
    risk: float | None
    rule_risk: float | None = None

    @property
    def verdict(self) -> str:
        """The rule's own: `violated` if any group is, `confirmed` if all are, or `inconclusive`."""
        worst = self.verdicts[self.evidence.listed].min()
        return VERDICTS[INCONCLUSIVE if worst == UNDEFINED else worst]

    @cached_property
    def limits(self) -> tuple[float, float]:
        """The interval of the rule's own figure, `evidence.attained`, or NaN if it has none."""
        if self.rule_risk is None:
            return np.nan, np.nan
        return figure_limits(self.evidence, self.rule_risk, self.verdict)

    def summary(self) -> dict[str, Array]:
        """The rule's row of `Audit.summary`."""
        one = self.evidence
        texts = {"rule": str(one.rule), "measure": one.measure}
        figures = dict(zip(("value", "low", "high"), (one.attained, *self.limits), strict=True))
        cells = texts | figures | {"met": one.status.met, "verdict": self.verdict}
        cells["weighted"] = np.nan if one.weighted is None else one.weighted[-1]
        found = {k: np.array([v], object if isinstance(v, str) else None) for k, v in cells.items()}
        return found | {"reason": np.array([one.status.undefined_reason], object)}

    def left_out(self) -> dict[str, Array]:
        """The rule's rows of `Audit.left_out`."""
        entries: list[tuple[Any, ...]] = []
        if out := self.evidence.left_out:
            selected = np.nan * out.rows if out.selected is None else out.selected
            reasons = ["unknown" if name == UNKNOWN else "small" for name in out.names]
            entries += zip(out.names, reasons, out.rows, selected, out.values, strict=True)
        if self.evidence.unlabelled:
            entries.append((None, "no outcome", self.evidence.unlabelled, np.nan, np.nan))
        rows = [(str(self.evidence.rule), *entry) for entry in entries]
        kinds = enumerate(
            zip(LEFT_OUT_COLUMNS, (object, object, object, int, float, float), strict=True)
        )
        return {name: np.array([row[at] for row in rows], kind) for at, (name, kind) in kinds}

    @cached_property
    def interval(self) -> Array | None:
        """The lower and the upper limits: see `intervals`."""
        return None if self.risk is None else intervals(self.evidence, self.risk)

    def columns(self, positions: Array, beside: Evidence | None = None) -> dict[str, Array]:
        """The figures of these groups at their worst cutoffs, or at those of the evidence `beside`.

        A group's name includes its stratum's.
        """
        evidence, curve = self.evidence, (beside or self.evidence).curve
        shares = curve.worst[positions] if curve else 0 * positions
        return self._figures(shares, positions) | {
            "group": np.array(evidence.groups.names(positions), dtype=object),
            "verdict": VERDICTS[self.verdicts[positions]],
            "rows_needed": self.rows_needed[positions],
        }

    def frame(self) -> dict[str, Array]:
        """The columns of `Audit.to_frame`."""
        listed = self.evidence.listed
        found = self.columns(listed)
        weighted = self.evidence.weighted
        found["weighted"] = np.full(len(listed), np.nan) if weighted is None else weighted[listed]
        return found | self._names(listed, found["group"])

    def curve(self, groups: Array | None = None) -> dict[str, Array]:
        """The columns of `Audit.curve` for these groups, by default for all."""
        evidence, curve = self.evidence, self.evidence.curve
        groups = evidence.listed if groups is None else groups
        verdicts = self.verdicts[None] if self.by_share is None else self.by_share
        at, shares = np.divmod(np.arange(len(groups) * len(verdicts)), len(verdicts))
        names = self._names(groups, np.array(evidence.groups.names(groups), dtype=object))
        places, stack = evidence.places[shares], evidence.stack
        low, high = stack.comparison.allowed(np.atleast_2d(stack.rates.values))[
            :, places, groups[at]
        ]
        nothing = np.full(len(at), np.nan)
        return self._figures(shares, groups[at]) | {
            **{name: column[at] for name, column in names.items()},
            "verdict": VERDICTS[verdicts[shares, groups[at]]],
            "cutoff": curve.cuts.cutoffs[places] if curve else nothing,
            "share": curve.cuts.selected[places] if curve else nothing,
            "allowed_low": low,
            "allowed_high": high,
        }

    def _names(self, groups: Array, whole: Array) -> dict[str, Array]:
        """The groups' own names, their strata's and their class, given the `whole` names."""
        strata, rule = self.evidence.strata, self.evidence.rule
        counted = np.full(len(groups), rule.classes and to_text(rule.classes[0]), object)
        if strata is None or rule.given is None:
            return {"group": whole, "given": np.full(len(groups), None, object), "class": counted}
        pairs = zip(strata.levels, strata.codes[groups].T, strict=True)
        given, own = (np.array(names, object)[codes] for names, codes in pairs)
        return {"group": own, "given": given, "class": counted}

    @cached_property
    def _ratios(self) -> Array:
        stack = self.evidence.stack
        return stack.comparison.ratios(stack.rates.values)

    def _figures(self, shares: Array, groups: Array) -> dict[str, Array]:
        """The numbers of each pair of a group and a position among the rule's shares."""
        curve, nothing = self.evidence.curve, np.full(len(groups), np.nan)
        places, stack = self.evidence.places[shares], self.evidence.stack

        def of(part: Array | None, rows: Array = places) -> Array:
            return nothing if part is None else np.atleast_2d(part)[rows, groups]

        low, high = (None, None) if self.interval is None else self.interval
        return {
            "rule": np.full(len(groups), str(stack.rule), dtype=object),
            "n": of(stack.rows),
            "value": of(stack.rates.values),
            "low": of(low, shares),
            "high": of(high, shares),
            "violation": of(stack.status.violation),
            "top": curve.cuts.shares[shares] if curve else nothing,
            "selected": 1.0 * of(stack.selected),
            "ratio": of(self._ratios),
        }
