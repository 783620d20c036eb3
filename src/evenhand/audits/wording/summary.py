"""Each rule's outcome in one row, and that of all rules in one line, for a reader who must sign."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from evenhand.audits.findings import Finding
from evenhand.audits.wording.rules import bound_style, reached
from evenhand.audits.wording.totals import wording
from evenhand.render.blocks import BAD, GOOD, OPEN, Block, Styled, TableBlock

if TYPE_CHECKING:
    from evenhand.audits.result import Audit


def _verdict(finding: Finding, audit: Audit) -> tuple[str, str, str]:
    """A rule's `met` and `verdict` in the words of the JSON, with their tone and their meaning."""
    status, people = finding.evidence.status, wording(audit.totals).population
    if status.undefined_reason:
        return "not met, undefined", BAD, "These rows cannot judge the rule."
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
