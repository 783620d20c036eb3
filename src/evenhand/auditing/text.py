"""One rule's findings, as columns and in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaincinv

from evenhand.auditing.evidence import Evidence
from evenhand.auditing.verdicts import VERDICTS
from evenhand.inputs.checks import Array, listing
from evenhand.rules.groupings import source_of
from evenhand.rules.metrics import PairMetric, reads_labels
from evenhand.rules.noisy import Noisy
from evenhand.rules.rules import Parity, Rule, in_each_query

MOST_SHOWN = 12


@dataclass(frozen=True)
class Finding:
    evidence: Evidence
    verdicts: Array
    rows_needed: Array
    interval: tuple[Array, Array] | None
    outlook: list[str]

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
        if isinstance(rule.metric, PairMetric):
            words = [text.replace("rows", "queries") for text in words]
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
    """What the rule assumes, and the groups that it says nothing about."""
    groups, notes = evidence.groups, _assumption(evidence.rule)
    if in_each_query(evidence.rule) and (past := evidence.past_by_block()).size:
        notes.append(
            f"{(past > 0).sum():,} of the {len(past):,} queries that can be judged are past the "
            f"bound. The 90th percentile of their violations is {np.percentile(past, 90):.4f}."
        )
    undefined = np.flatnonzero(np.isnan(evidence.rates.values[:-1]))
    if undefined.size:
        more = f" and {len(undefined) - 8:,} more" if len(undefined) > 8 else ""
        names = listing(groups.names(undefined[:8]))
        lack = (
            "no pairs"
            if isinstance(evidence.rule.metric, PairMetric)
            else "no rows in the denominator"
        )
        notes.append(f"Undefined, having {lack}: {names}{more}.")
    groups = evidence.fixed
    if groups.undersized or groups.duplicates:
        notes.append(
            f"Left out when the groups were fixed: {groups.undersized:,} groups too small, "
            f"{groups.duplicates:,} duplicates."
        )
    if absent := groups.values_left_out():
        notes.append(f"Not checked by themselves: {listing(absent)}.")
    return notes


def _assumption(rule: Rule) -> list[str]:
    noisy = source_of(rule.by)
    if not isinstance(noisy, Noisy):
        return []
    observed = listing(noisy.columns)
    outcome = "decision" + " or the label" * (reads_labels(rule.metric) and len(noisy.tables) < 2)
    if noisy.method == "invert":
        return [
            f"The true groups' rates are estimates. They assume that {observed} tells nothing more "
            f"about the {outcome} once the true group is known, and are wrong if the model reads it."
        ]
    return [
        f"The groups are drawn at random. That assumes that the true group tells nothing more about "
        f"the {outcome} once {observed} is known. Where it does, the true gaps are wider than these."
    ]


def outlook(evidence: Evidence, confidence: float) -> list[str]:
    """For a rule in each query, the share of new queries that would break it (Clopper-Pearson)."""
    if not in_each_query(evidence.rule) or not (past := evidence.past_by_block()).size:
        return []
    broken = int((past > 0).sum())
    most = betaincinv(broken + 1, len(past) - broken, confidence) if broken < len(past) else 1.0
    return [f"At {confidence * 100:g}% confidence, at most {most:.1%} of new queries are past it."]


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
    if len(evidence.groups) > MOST_SHOWN and not np.isnan(evidence.standing.excess).all():
        broken = int((evidence.standing.excess > 0).sum())
        middle, high = np.nanpercentile(evidence.standing.excess, [50, 95])
        lines.append(
            f"The worst {MOST_SHOWN} of {len(evidence.groups):,} groups; {broken:,} are past the bound. "
            f"Violations: median {number(middle)}, 95th percentile {number(high)}."
        )
    body = "".join(f"\n  {line}" for line in [*lines, *remarks(evidence), *finding.outlook])
    return f"\n{evidence.rule}  ->  {status(evidence)}{body}"


def aligned(table: dict[str, list[str]], right: Sequence[str] = ()) -> list[str]:
    """The lines of a plain-text table."""
    columns = []
    for title, cells in table.items():
        texts = [title, *("".join(c if c.isprintable() else " " for c in cell) for cell in cells)]
        width = max(map(len, texts))
        columns.append([t.rjust(width) if title in right else t.ljust(width) for t in texts])
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
