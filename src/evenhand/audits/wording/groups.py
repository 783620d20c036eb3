"""The table of a rule's groups. The page has the columns of the text, and more."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from evenhand.audits.evidence import Evidence
from evenhand.audits.findings import Finding
from evenhand.audits.wording.rules import (
    MAX_SHOWN,
    bound_style,
    style_of,
    worst_groups,
)
from evenhand.render.blocks import BAD, QUIET, Block, Strip, Styled, TableBlock
from evenhand.render.numbers import number, percent
from evenhand.rules.rates.metrics import is_selection_rate, span
from evenhand.utils.checks import Array

if TYPE_CHECKING:
    from evenhand.audits.result import Audit

MAX_ON_PAGE, MAX_IN_FULL = 20, 100
"""A page has room for more groups than a screen of text. `Categories` are meant to be listed whole."""
FIGURES = ("top", "n", "selected", "plain", "value", "fair", "weighted", "change", "ratio")
ORDER = ("group", *FIGURES, "interval", "verdict")
WIDE = dict.fromkeys(("top", "n", "selected", "change", "ratio"), "wide")
"""The columns that the page hides on a phone."""

Cells = dict[str, list[Any]]


def group_blocks(
    audit: Audit, at: int, plain: Audit | None, page: bool, of_fit: bool
) -> list[Block]:
    """The table of the rule at position `at`, and a sentence if the table lacks some groups.

    A printed fit has the rates alone, and so needs no verdicts, which are slow among many groups.
    """
    evidence, brief = audit.evidence[at], of_fit and not page
    limit = MAX_ON_PAGE if page else MAX_SHOWN
    if evidence.rule.grouping.listed_in_full and not brief:
        limit = MAX_IN_FULL
    groups, title = worst_groups(evidence, limit), "fair" if of_fit else "value"
    table, styles = _rates(evidence, groups, plain.evidence[at] if plain else None, title), WIDE
    if not brief:
        finding = audit.findings[at]
        table |= _details(finding, groups, page)
        table = {name: table[name] for name in ORDER if name in table}
        if page:
            before = plain.findings[at] if plain else None
            styles = WIDE | _lay_out(table, title, finding, before, groups, audit.in_sample)
        _add_left_out(table, title, finding)
    block = TableBlock(table, FIGURES, style="groups", column_styles=styles)
    return [block, *_omitted(evidence, limit, brief)]


def _rates(evidence: Evidence, groups: Array, plain: Evidence | None, title: str) -> Cells:
    """Each group's size and rate, under this `title`, beside the plain model's rate."""
    style, rates = style_of(evidence), evidence.rates.values[groups]
    table: Cells = {"group": evidence.groups.names(groups)}
    if isinstance(evidence.rule.top, tuple):
        table["top"] = list(map(percent, evidence.tops[groups]))
    table["n"] = [f"{count:,}" for count in evidence.rows[groups]]
    if plain is None:
        return table | {title: list(map(style, rates))}
    before = plain.values_beside(evidence)[groups]
    table |= {"plain": list(map(style, before)), title: list(map(style, rates))}
    return table | {"change": [style(change, "+") for change in rates - before]}


def _details(finding: Finding, groups: Array, page: bool) -> Cells:
    """The further columns of an audit. Text has counts and ratios only for an impact ratio."""
    evidence, shown = finding.evidence, finding.columns(groups)
    style, of_ratio = style_of(evidence), evidence.measure == "ratio"
    selects = is_selection_rate(evidence.rule.metric) and np.isfinite(shown["selected"]).all()
    table: Cells = {}
    if selects and (page or (of_ratio and evidence.rule.grouping.observed)):
        table["selected"] = [f"{count:,.0f}" for count in shown["selected"]]
    if "selected" in table or (page and of_ratio):
        table["ratio"] = list(map(number, shown["ratio"]))
    if evidence.weighted is not None:
        table["weighted"] = list(map(style, evidence.weighted[groups]))
    if finding.interval is not None or page:
        table["interval"] = list(map(style.interval, shown["low"], shown["high"]))
        table["verdict"] = shown["verdict"].tolist()
    return table


def _lay_out(
    table: Cells, title: str, finding: Finding, plain: Finding | None, groups: Array, tuned: bool
) -> dict[str, str]:
    """Fold the page's minor columns under the others, add the strips, and return their column's style.

    Rows that a model was `tuned` to can confirm nothing, so they only say whether the bound is met.
    """
    style, shown = style_of(finding.evidence), finding.columns(groups)
    before = plain.columns(groups, finding.evidence) if plain else None
    intervals, verdicts = table.pop("interval"), table.pop("verdict")
    weighted = [cell and f"weighted: {cell}" for cell in table.pop("weighted", [""] * len(groups))]
    table[title] = list(map(_above, table[title], intervals, weighted))
    if before:
        intervals = list(map(style.interval, before["low"], before["high"]))
        table["plain"] = list(map(_above, table["plain"], intervals))
    strips = _strips(finding, groups, shown, before)
    axis = " ".join(style(end, fewer=2) for end in strips[0].axis)
    table[axis] = strips
    if tuned:
        table["bound"] = list(map(_bound, verdicts, shown["violation"]))
    else:
        table["verdict"] = [Styled(verdict, verdict) for verdict in verdicts]
    return {axis: "plot"}


def _above(cell: str, *below: str) -> str:
    return Styled(cell, below=[line for line in below if line != "-"])


def _bound(verdict: str, violation: float) -> str:
    if verdict == "undefined":
        return Styled(verdict, QUIET)
    return Styled("not met", BAD) if violation > 0 else Styled("met", QUIET)


def _strips(
    finding: Finding, groups: Array, shown: dict[str, Array], before: dict[str, Array] | None
) -> list[Strip]:
    """Each group's rate and interval, in the band that the rule allows at its worst cutoff."""
    curve, found = finding.evidence.curve, finding.curve(groups)
    ends = np.column_stack([found["allowed_low"], found["allowed_high"]]).reshape(
        len(groups), -1, 2
    )
    bands = ends[np.arange(len(groups)), curve.worst[groups] if curve else 0]
    models = filter(None, [shown, before])
    marks = [np.column_stack([one["value"], one["low"], one["high"]]).tolist() for one in models]
    drawn = np.append(marks, bands[~np.isin(bands, span(finding.evidence.rule.metric))])
    drawn = drawn[np.isfinite(drawn)]
    axis = (drawn.min(), drawn.max()) if drawn.size else (0.0, 1.0)
    return [Strip(axis, *row) for row in zip(bands.tolist(), *marks, strict=True)]


def _add_left_out(table: Cells, title: str, finding: Finding) -> None:
    """Add rows for the unknown and the small groups, which are counted but not compared."""
    out, style = finding.left_out(), style_of(finding.evidence)
    for at in np.flatnonzero(out["reason"] != "no outcome")[-MAX_IN_FULL:]:
        cells = {"group": out["group"][at], "n": f"{out['n'][at]:,}"}
        cells |= {"selected": f"{out['selected'][at]:,.0f}", title: style(out["value"][at])}
        cells |= {"verdict": "left out", "bound": "left out"}
        for name, column in table.items():
            column.append(Styled(cells.get(name, ""), QUIET))


def _omitted(evidence: Evidence, limit: int, brief: bool) -> list[str]:
    violation = evidence.status.violation[evidence.listed]
    if len(violation) <= limit:
        return []
    shown = f"The worst {limit} of {len(violation):,} groups"
    if brief or np.isnan(violation).all():
        return [f"{shown}."]
    middle, high = map(bound_style(evidence), np.nanpercentile(violation, [50, 95]))
    return [
        f"{shown}; {(violation > 0).sum():,} are past the bound. "
        f"Violations: median {middle}, 95th percentile {high}."
    ]
