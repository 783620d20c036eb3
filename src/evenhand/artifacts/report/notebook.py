"""Results as a notebook shows them: the same sentences as in print, and real tables."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape
from typing import TYPE_CHECKING

from evenhand.analyses.compare.wording import (
    comparison_notes,
    comparison_sentences,
    comparison_table,
    rule_legend,
    swaps_table,
    swaps_title,
)
from evenhand.audits.evidence import Evidence
from evenhand.audits.wording.quality import quality_notes, quality_table
from evenhand.audits.wording.rules import MAX_SHOWN, audit_sentences, group_table, remarks
from evenhand.audits.wording.summary import summary_table
from evenhand.fitting.proxies.wording import proxy_sentences, proxy_table
from evenhand.fitting.wording import change_table, notes, result_sentences

if TYPE_CHECKING:
    from evenhand.analyses.compare.result import Comparison
    from evenhand.audits.result import Audit
    from evenhand.fitting.result import Result

Table = dict[str, list[str]]


def audit_html(audit: Audit) -> str:
    blocks: list[str | Table] = [" ".join(audit_sentences(audit)), summary_table(audit)]
    for finding in audit.findings:
        blocks += [_title(finding.evidence), group_table(finding), *remarks(finding.evidence)]
    return as_html([*blocks, *_quality(audit, None)])


def result_html(result: Result) -> str:
    audit, plain = result.audit, result.plain
    blocks: list[str | Table] = [" ".join(result_sentences(result)), summary_table(audit, plain)]
    for at, after in enumerate(audit.evidence):
        before = plain.evidence[at] if plain else None
        blocks += [_title(after), change_table(before, after), *notes(before, result, at)]
    return as_html(
        [*blocks, *_quality(audit, plain), *proxy_sentences(result), proxy_table(result)]
    )


def comparison_html(record: Comparison) -> str:
    blocks: list[str | Table] = [" ".join(comparison_sentences(record)), comparison_table(record)]
    blocks += [*rule_legend(record), *comparison_notes(record)]
    if swaps := swaps_table(record):
        blocks += [swaps_title(record), swaps]
    return as_html(blocks)


def _title(evidence: Evidence) -> str:
    count = len(evidence.listed)
    return f"{evidence.rule}" + f" (the worst {MAX_SHOWN} of {count:,} groups)" * (
        count > MAX_SHOWN
    )


def _quality(audit: Audit, plain: Audit | None) -> list[str | Table]:
    if audit.totals.quality is None:
        return []
    title = "Quality (plain model → fair model)" if plain else "Quality"
    return [title, quality_table(audit, plain, " → ")[0], *quality_notes(audit)]


def as_html(blocks: Iterable[str | Table]) -> str:
    """Paragraphs and tables, with all text escaped. The classes keep MathJax off dollar signs."""
    parts = (f"<p>{escape(one)}</p>" if isinstance(one, str) else _table(one) for one in blocks)
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _table(columns: Table) -> str:
    def row(cells: Iterable[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(row(cells, "td") for cells in zip(*columns.values(), strict=True))
    return body and f"<table><thead>{row(columns, 'th')}</thead><tbody>{body}</tbody></table>"
