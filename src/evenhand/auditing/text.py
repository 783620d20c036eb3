"""One rule's findings, as columns and in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evenhand.auditing.evidence import Evidence
from evenhand.auditing.verdicts import VERDICTS
from evenhand.inputs.checks import Array, listing
from evenhand.rules.rules import Parity

MOST_SHOWN = 12


@dataclass(frozen=True)
class Finding:
    evidence: Evidence
    verdicts: Array
    rows_needed: Array
    interval: tuple[Array, Array] | None

    def columns(self, groups: Array | slice = slice(None)) -> dict[str, Array]:
        evidence = self.evidence
        names = evidence.groups.names(groups)
        low, high = self.interval or np.full((2, len(evidence.groups)), np.nan)
        return {
            "rule": np.full(len(names), str(evidence.rule), dtype=object),
            "group": np.array(names, dtype=object),
            "n": evidence.rows[groups],
            "value": evidence.rates.values[:-1][groups],
            "low": low[groups],
            "high": high[groups],
            "violation": evidence.standing.excess[groups],
            "verdict": VERDICTS[self.verdicts[groups]],
            "rows_needed": self.rows_needed[groups],
        }

    def shown(self, groups: Array) -> dict[str, Any]:
        """The columns of a few groups, with what would settle each in words."""
        needed, rows, rule = self.rows_needed, self.evidence.rows, self.evidence.rule
        smallest = rows[~np.isnan(needed)].min(initial=rows.max())
        paired = isinstance(rule, Parity) and rule.against != "overall"
        waits = paired & (rows > 5 * smallest) & (needed > 10 * rows)
        words = [
            "more rows in smaller groups" if waits[g] else _rows_wanted(needed[g]) for g in groups
        ]
        return self.columns(groups) | {"to_settle": words}


def worst_groups(evidence: Evidence, most: int = MOST_SHOWN) -> Array:
    """All groups in their own order if they are few, otherwise the worst ones first."""
    if len(evidence.groups) <= most:
        return np.arange(len(evidence.groups))
    return np.argsort(-evidence.standing.excess, kind="stable")[:most]


def attained(evidence: Evidence) -> float:
    """The figure that the rule bounds, as observed: a gap, a ratio, or the worst group's value."""
    rule, excess = evidence.rule, evidence.standing.excess
    if np.isnan(excess).all():
        return np.nan
    worst = int(np.nanargmax(excess))
    if not isinstance(rule, Parity):
        return float(evidence.rates.values[worst])
    return float(excess[worst] + rule.gap if rule.ratio is None else rule.ratio - excess[worst])


def reached(evidence: Evidence) -> str:
    rule, figure = evidence.rule, attained(evidence)
    if isinstance(rule, Parity):
        kind = "gap" if rule.ratio is None else "ratio"
    else:
        kind = "value" if len(evidence.groups) == 1 else "worst"
    return "undefined" if np.isnan(figure) else f"{kind} {figure:.4f}"


def status(evidence: Evidence) -> str:
    standing = evidence.standing
    return f"{'met' if standing.met else 'NOT met'} ({standing.flaw or reached(evidence)})"


def remarks(evidence: Evidence) -> list[str]:
    """The groups that the rule says nothing about."""
    groups, notes = evidence.groups, []
    undefined = np.flatnonzero(np.isnan(evidence.rates.values[:-1]))
    if undefined.size:
        more = f" and {len(undefined) - 8:,} more" if len(undefined) > 8 else ""
        names = listing(groups.names(undefined[:8]))
        notes.append(f"Undefined, having no rows in the denominator: {names}{more}.")
    if groups.undersized or groups.duplicates:
        notes.append(
            f"Left out when the groups were fixed: {groups.undersized:,} groups too small, "
            f"{groups.duplicates:,} duplicates."
        )
    if absent := groups.values_left_out():
        notes.append(f"Not checked by themselves: {listing(absent)}.")
    return notes


def number(value: float) -> str:
    return "-" if np.isnan(value) else f"{value:.4f}"


def _rows_wanted(needed: float) -> str:
    """A rough count of rows, to two figures."""
    if np.isnan(needed):
        return ""
    return "too close to call" if needed > 1e8 else f"about {float(f'{needed:.2g}'):,.0f} rows"


def describe(finding: Finding) -> str:
    evidence = finding.evidence
    shown = finding.shown(worst_groups(evidence))
    table = {
        "group": shown["group"].tolist(),
        "n": [f"{count:,}" for count in shown["n"]],
        "value": [number(value) for value in shown["value"]],
    }
    if finding.interval is not None:
        limits = zip(shown["low"], shown["high"], strict=True)
        table["interval"] = [f"{number(low)} to {number(high)}" for low, high in limits]
        table["verdict"] = shown["verdict"].tolist()
        if not np.isnan(shown["rows_needed"]).all():
            table["to settle"] = shown["to_settle"]
    lines = aligned(table, right=("n", "value"))
    if len(evidence.groups) > MOST_SHOWN:
        broken = int((evidence.standing.excess > 0).sum())
        middle, high = np.nanpercentile(np.append(evidence.standing.excess, np.nan), [50, 95])
        lines.append(
            f"The worst {MOST_SHOWN} of {len(evidence.groups):,} groups; {broken:,} are past the bound. "
            f"Violations: median {number(middle)}, 95th percentile {number(high)}."
        )
    body = "".join(f"\n  {line}" for line in [*lines, *remarks(evidence)])
    return f"\n{evidence.rule}  ->  {status(evidence)}{body}"


def aligned(table: dict[str, list[str]], right: Sequence[str] = ()) -> list[str]:
    """The lines of a plain-text table."""
    columns = []
    for title, cells in table.items():
        texts = [title, *("".join(c if c.isprintable() else " " for c in cell) for cell in cells)]
        width = max(map(len, texts))
        columns.append([t.rjust(width) if title in right else t.ljust(width) for t in texts])
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
