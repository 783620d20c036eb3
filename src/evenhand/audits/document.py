"""The sections that show an audit's evidence, in its own document and in that of a fit."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from evenhand.audits.plots import cutoffs_chart, has_range, reliability_charts
from evenhand.audits.wording.groups import group_blocks
from evenhand.audits.wording.quality import quality_notes, quality_table
from evenhand.audits.wording.rules import interval_text, reached, rule_notes, status_text
from evenhand.audits.wording.totals import wording
from evenhand.render.blocks import Block, Document, Section, quiet
from evenhand.render.charts import Chart

if TYPE_CHECKING:
    from evenhand.audits.result import Audit


def evidence_sections(
    audit: Audit, page: bool, plain: Audit | None = None, costs: Sequence[list[str]] | None = None
) -> Document:
    """A section for each rule, then the ranges of cutoffs and the quality of the scores.

    A fit gives the `plain` model's audit of the same rows, if it has one, and the sentences on what
    each rule `costs`.
    """
    if page and audit.evidence:
        yield Section("Groups", quiet([_strip_legend(audit, plain)]))
    for at, evidence in enumerate(audit.evidence):
        blocks: list[Block] = []
        if evidence.judged or page:
            blocks += group_blocks(audit, at, plain, page, of_fit=costs is not None)
        said = interval_text(audit.findings[at]) if costs is None else costs[at]
        blocks += quiet([*said, *rule_notes(evidence, audit, plain)])
        before = f"; plain model: {reached(plain.evidence[at])}" if plain else ""
        yield Section(str(evidence.rule), blocks, status_text(evidence) + before, level=3)
    if page and (charts := _cutoff_charts(audit, plain)):
        yield Section("Cutoffs", charts)
    if audit.totals.quality is not None:
        yield _quality(audit, plain, page)


def _strip_legend(audit: Audit, plain: Audit | None) -> str:
    legend = "The green band is where a group keeps the rule, given the other groups' figures."
    if plain is not None:
        legend += " The hollow mark is the plain model, on the same rows."
    if not audit.in_sample:
        legend += f" The intervals hold together at {100 * audit.confidence:g}% confidence."
    return legend


def _cutoff_charts(audit: Audit, plain: Audit | None) -> list[Chart]:
    return [
        Chart(str(one.evidence.rule), partial(cutoffs_chart, audit, plain, at))
        for at, one in enumerate(audit.findings)
        if has_range(one)
    ]


def _quality(audit: Audit, plain: Audit | None, page: bool) -> Section:
    words, arrow = wording(audit.totals), " → " if page else " -> "
    title = f"Quality of the {words.measured}"
    blocks: list[Block] = [quality_table(audit, plain, arrow), *quiet(quality_notes(audit))]
    if plain and plain.totals.quality:
        title += f" (plain model{arrow}fair model)"
        legend = "An arrow leads from the plain model, trained without the rules, to this one."
        blocks = [*quiet([legend] if page else []), *blocks]
    if page:
        blocks += reliability_charts(audit, plain)
    return Section(title, blocks)
