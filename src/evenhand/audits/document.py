"""The verdicts and the evidence of an audit, as parts of its own document and of a fit's."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from evenhand.audits.findings import Finding
from evenhand.audits.plots import cutoffs_chart, has_range, reliability_charts
from evenhand.audits.wording.groups import group_blocks
from evenhand.audits.wording.quality import quality_notes, quality_table
from evenhand.audits.wording.rules import (
    bound_style,
    interval_text,
    reached,
    rule_notes,
    status_text,
)
from evenhand.audits.wording.totals import wording
from evenhand.render.blocks import (
    BAD,
    GOOD,
    OPEN,
    Block,
    Document,
    Section,
    Styled,
    TableBlock,
    quiet,
)
from evenhand.render.charts import Chart

if TYPE_CHECKING:
    from evenhand.audits.result import Audit


def _verdict(finding: Finding, audit: Audit) -> tuple[str, str, str]:
    """A rule's `met` and `verdict` in the words of the JSON, with their tone and their meaning."""
    status, people = finding.evidence.status, wording(audit.totals).population
    if status.undefined_reason:
        return f"not met, {finding.verdict}", BAD, "These rows cannot judge the rule."
    words = (
        f"{'met' if status.met else 'not met'}{' in tuning' * audit.in_sample}, {finding.verdict}"
    )
    if finding.verdict == "violated":
        return words, BAD, "The bound is missed by more than chance explains."
    if finding.verdict == "confirmed":
        return words, GOOD, f"The rule is confirmed for new {people} like these."
    if audit.in_sample:
        tuned = "The model was tuned to these rows"
        if status.met:
            return words, OPEN, f"{tuned}, so only other rows can confirm the rule."
        return words, BAD, f"{tuned}, and still misses the bound on them."
    if status.met:
        return words, OPEN, f"These rows cannot rule out a violation for new {people}."
    return words, BAD, "These rows miss the bound, and chance may explain it."


def overall(audit: Audit) -> tuple[str, str]:
    """The outcome of all rules, and its tone."""
    words = wording(audit.totals)
    if not audit.evidence:
        return "No rules were declared", OPEN
    if audit.verdict == "violated" and not audit.in_sample:
        return "Rules violated", BAD
    if not audit.met:
        return "Rules not met", BAD
    if audit.totals.constant:
        return f"Rules met only by giving {words.constant}", OPEN
    if audit.verdict != "confirmed":
        return f"Rules met, but not confirmed for new {words.population}", OPEN
    return f"Rules met and {'certified' if audit.certifying else 'confirmed'}", GOOD


def summary_blocks(audit: Audit, plain: Audit | None = None) -> list[Block]:
    """A table with a row for each rule, and what its verdicts mean. `plain` audits the same rows."""
    table = {"rule": [str(evidence.rule) for evidence in audit.evidence]}
    if plain is not None:
        table["plain model"] = list(map(reached, plain.evidence))
    table["value"] = [one.status.undefined_reason or reached(one) for one in audit.evidence]
    if any(limits := list(map(_limits, audit.findings))):
        table[f"{100 * audit.confidence:g}% interval"] = limits
    verdicts = [_verdict(finding, audit) for finding in audit.findings]
    table["verdict"] = [Styled(words, tone) for words, tone, _ in verdicts]
    wrapping = dict.fromkeys(("plain model", "value"), "wraps")
    meanings = {words: meaning for words, _, meaning in verdicts}
    return (
        [TableBlock(table, style="summary", column_styles=wrapping), meanings] if verdicts else []
    )


def _limits(finding: Finding) -> str:
    ends = finding.limits
    return "" if np.isnan(ends).any() else bound_style(finding.evidence).interval(*ends)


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
