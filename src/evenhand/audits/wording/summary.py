"""Each rule's outcome in one row, and that of all rules in one line, for a reader who must sign."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from evenhand.audits.findings import Finding
from evenhand.audits.wording.rules import NAME_PERSONS, REPEATED, bound_style, reached
from evenhand.audits.wording.totals import wording

if TYPE_CHECKING:
    from evenhand.audits.result import Audit

GOOD, OPEN, BAD = "good", "open", "bad"


class Verdict(NamedTuple):
    words: str
    tone: str
    meaning: str


def verdict_of(finding: Finding, audit: Audit) -> Verdict:
    """Whether the observed rates meet a rule, and the verdict about new rows, in the JSON's words."""
    status, people = finding.evidence.status, wording(audit.totals).population
    if status.undefined_reason:
        return Verdict("not met, undefined", BAD, "These rows cannot judge the rule.")
    words = (
        f"{'met' if status.met else 'not met'}{' in tuning' * audit.in_sample}, {finding.verdict}"
    )
    if finding.verdict == "violated":
        return Verdict(words, BAD, "The bound is missed by more than chance explains.")
    if finding.verdict == "confirmed":
        return Verdict(words, GOOD, f"The rule is confirmed for new {people} like these.")
    if audit.in_sample:
        tuned = "The model was tuned to these rows"
        if status.met:
            return Verdict(words, OPEN, f"{tuned}, so only other rows can confirm the rule.")
        return Verdict(words, BAD, f"{tuned}, and still misses the bound on them.")
    if status.met:
        return Verdict(words, OPEN, f"These rows cannot rule out a violation for new {people}.")
    return Verdict(words, BAD, "These rows miss the bound, and chance may explain it.")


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


def caveats(audit: Audit) -> list[str]:
    """What the verdicts do not cover."""
    said = []
    if audit.repeated:
        said.append(f"{REPEATED} They are not independent, so they settle nothing. {NAME_PERSONS}")
    if any(evidence.fixed.undersized for evidence in audit.evidence):
        said.append("Groups that were left out as too small are not covered.")
    return said


def summary_table(audit: Audit, plain: Audit | None = None) -> dict[str, list[str]]:
    """A row for each rule. `plain` is an audit of the same rows."""
    table = {"rule": [str(evidence.rule) for evidence in audit.evidence]}
    if plain is not None:
        table["plain model"] = list(map(reached, plain.evidence))
    table["value"] = [one.status.undefined_reason or reached(one) for one in audit.evidence]
    if any(limits := list(map(_limits, audit.findings))):
        table[f"{100 * audit.confidence:g}% interval"] = limits
    return table | {"verdict": [verdict_of(finding, audit).words for finding in audit.findings]}


def _limits(finding: Finding) -> str:
    ends = finding.limits
    return "" if np.isnan(ends).any() else " to ".join(map(bound_style(finding.evidence), ends))
