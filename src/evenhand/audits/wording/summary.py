"""Each rule's outcome in one row, and that of all rules in one line, for a reader who must sign."""

from typing import NamedTuple

import numpy as np

from evenhand.audits.findings import Finding
from evenhand.audits.records import AuditRecord, Role
from evenhand.audits.wording.rules import NAME_PERSONS, REPEATED, bound_style, reached
from evenhand.audits.wording.totals import wording

GOOD, OPEN, BAD = "good", "open", "bad"


class Verdict(NamedTuple):
    words: str
    tone: str
    meaning: str


def verdict_of(finding: Finding, audit: AuditRecord) -> Verdict:
    """What these rows show of one rule. It joins `met` and the verdict about new rows."""
    status, people = finding.evidence.status, wording(audit.totals).population
    if status.undefined_reason:
        return Verdict("Cannot be judged", BAD, "It counts as not met.")
    if finding.verdict == "violated":
        return Verdict("Broken", BAD, "It is missed by more than chance explains.")
    if finding.verdict == "confirmed":
        return Verdict("Holds", GOOD, f"It is confirmed for new {people} like these.")
    if audit.role == Role.IN_SAMPLE:
        tuned = "The model was tuned to these rows"
        if status.met:
            return Verdict("Met in tuning", OPEN, f"{tuned}, so only other rows can confirm it.")
        return Verdict("Missed in tuning", BAD, f"{tuned}, and still misses the bound on them.")
    if status.met:
        return Verdict(
            "Met, not proven", OPEN, f"These rows cannot rule out a breach for new {people}."
        )
    return Verdict(
        "Missed, not proven", BAD, "These rows miss the bound, and chance may explain it."
    )


def overall(audit: AuditRecord) -> tuple[str, str]:
    """The outcome of all rules, and its tone."""
    words = wording(audit.totals)
    if not audit.evidence:
        return "No rules were declared", OPEN
    if audit.verdict == "violated" and audit.role != Role.IN_SAMPLE:
        return "Rules violated", BAD
    if not audit.met:
        return "Rules not met", BAD
    if audit.totals.constant:
        return f"Rules met only by giving {words.constant}", OPEN
    if audit.verdict != "confirmed":
        return f"Rules met, but not confirmed for new {words.population}", OPEN
    return f"Rules met and {'certified' if audit.role == Role.CERTIFICATION else 'confirmed'}", GOOD


def caveats(audit: AuditRecord) -> list[str]:
    """What the verdicts do not cover."""
    said = []
    if audit.repeated:
        said.append(f"{REPEATED} They are not independent, so they settle nothing. {NAME_PERSONS}")
    if any(evidence.fixed.undersized for evidence in audit.evidence):
        said.append("Groups that were left out as too small are not covered.")
    return said


def summary_table(audit: AuditRecord, plain: AuditRecord | None = None) -> dict[str, list[str]]:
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
