"""The parts of a page that come from one audit. A plain model is shown only if it is on the same rows."""

from typing import Any

import numpy as np

from evenhand.audits.findings import Finding
from evenhand.audits.plots import (
    calibrated,
    calibration_title,
    cutoffs_chart,
    has_range,
    reliability_chart,
)
from evenhand.audits.result import Audit, Role
from evenhand.audits.wording import rules as audits
from evenhand.audits.wording.quality import quality_notes, quality_table
from evenhand.audits.wording.scores import calibration_notes, top_column
from evenhand.audits.wording.summary import summary_table, verdict_of
from evenhand.audits.wording.totals import wording
from evenhand.fitting.result import Result
from evenhand.fitting.wording import notes
from evenhand.render.charts import chart
from evenhand.rules.rates.metrics import is_selection_rate, span
from evenhand.utils.checks import Array

MAX_GROUPS_SHOWN = 20


def audit_parts(audit: Audit, result: Result | None, charts: bool = True) -> dict[str, Any]:
    """The template's variables for the verdicts, the quality, the groups and the cutoffs."""
    own = result if result and audit is result.audit else None
    plain = own.plain if own else None
    before: list[Any] = plain.findings if plain else [None] * len(audit.findings)
    pairs = list(zip(audit.findings, before, strict=True))
    rules = []
    for position, (finding, earlier) in enumerate(pairs):
        evidence = finding.evidence
        said = (
            notes(earlier and earlier.evidence, own, position) if own else audits.remarks(evidence)
        )
        said += [*audits.outlook(evidence, audit), *calibration_notes(evidence, audit, plain)]
        rules.append(_groups(finding, earlier) | {"notes": said})
    ranges = [pair for pair in pairs if charts and has_range(pair[0])]
    return {
        "words": wording(audit.totals),
        "in_sample": audit.role == Role.IN_SAMPLE,
        "level": f"{100 * audit.confidence:g}%",
        "compared": plain is not None,
        "summary": summary_table(audit, plain),
        "verdicts": [verdict_of(finding, audit) for finding in audit.findings],
        "quality": audit.totals.quality and _quality(audit, plain, charts),
        "rules": rules,
        "cutoffs": [chart(str(two[0].evidence.rule), cutoffs_chart, *two, audit) for two in ranges],
    }


def _quality(audit: Audit, plain: Audit | None, drawn: bool) -> dict[str, Any]:
    tables = calibrated(audit, plain) if drawn else []
    charts = [chart(calibration_title(pair[0]), reliability_chart, *pair) for pair in tables]
    table, headings = quality_table(audit, plain, " → ")
    return {"table": table, "headings": headings, "notes": quality_notes(audit), "charts": charts}


def _groups(finding: Finding, before: Finding | None) -> dict[str, Any]:
    """One rule's worst groups, with the band that each is allowed and the axis that they are drawn on."""
    evidence = finding.evidence
    shown = audits.worst_groups(evidence, MAX_GROUPS_SHOWN)
    fair, band = audits.shown_columns(finding, shown), _allowed(finding, shown)
    plain = before.columns(shown, evidence) if before else None
    parts = [part[key] for part in (fair, plain) if part for key in ("value", "low", "high")]
    drawn = np.concatenate([*parts, band[~np.isin(band, span(evidence.rule.metric))]])
    drawn = drawn[np.isfinite(drawn)]
    selects = is_selection_rate(evidence.rule.metric) and np.isfinite(fair["selected"]).all()
    return {
        "evidence": evidence,
        "style": audits.style_of(evidence),
        "fair": fair,
        "plain": plain,
        "band": band,
        "weighted": None if evidence.weighted is None else evidence.weighted[shown],
        "left_out": audits.left_out_rows(finding),
        "tops": top_column(evidence, fair["top"]).get("top"),
        "selects": selects,
        "ratios": selects or getattr(evidence.rule, "ratio", None),
        "violations": evidence.status.violation[evidence.listed],
        "axis": (drawn.min(), drawn.max()) if drawn.size else (0.0, 1.0),
    }


def _allowed(finding: Finding, groups: Array) -> Array:
    """Groups x 2: the lowest and the highest rate that keep the rule, at each group's worst cutoff."""
    curve, found = finding.evidence.curve, finding.curve(groups)
    ends = np.column_stack([found["allowed_low"], found["allowed_high"]])
    worst = curve.worst[groups] if curve else 0
    return ends.reshape(len(groups), -1, 2)[np.arange(len(groups)), worst]
