"""One self-contained page: the verdict first, then the evidence for it."""

import os
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import escape
from sklearn.utils.validation import check_is_fitted

from evenhand.estimators.base import FairEstimator
from evenhand.evidence.records import Finding, Role
from evenhand.prose.audits import (
    headline,
    outlook,
    reached,
    remarks,
    shown_columns,
    status_text,
    worst_groups,
)
from evenhand.prose.frontiers import frontier_table, point_sentence
from evenhand.prose.results import notes, result_sentences
from evenhand.prose.tables import number
from evenhand.prose.totals import wording
from evenhand.report.charts import frontier_chart, training_curves
from evenhand.results.audit import Audit
from evenhand.results.frontier import Frontier
from evenhand.results.result import Result
from evenhand.utils.atomic import replacing

MAX_GROUPS = 20


@dataclass(frozen=True, repr=False)
class Page:
    """A notebook shows it in a frame of its own, so that its styles stay inside."""

    path: Path
    html: str

    def __repr__(self) -> str:
        return f"<report at {self.path}>"

    def _repr_html_(self) -> str:
        style = "width:100%;height:48rem;border:0"
        return f'<iframe sandbox srcdoc="{escape(self.html)}" style="{style}"></iframe>'


def write_report(
    model_or_audit: FairEstimator | Audit | Frontier,
    path: str | os.PathLike[str],
    *,
    audit: Audit | None = None,
    frontier: Frontier | None = None,
) -> Page:
    """Write the page of a fitted model, an audit or a frontier.

    With a model, give the `audit` of its decisions on new rows: the verdict then rests on those.
    """
    subject, result, aside = model_or_audit, None, None
    if isinstance(subject, Frontier):
        frontier, subject = subject, subject.models[subject.declared]
    if isinstance(subject, FairEstimator):
        check_is_fitted(subject)
        result = subject.result_
        if (
            frontier
            and subject in frontier.models
            and subject is not frontier.models[frontier.declared]
        ):
            aside = frontier.models.index(subject)
    elif isinstance(subject, Audit):
        audit = subject
    else:
        raise TypeError(
            f"Give a fitted model, an audit or a frontier, got {type(subject).__name__}."
        )
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    content = _content(result, audit, frontier)
    if frontier and aside is not None:
        content["sentences"].insert(0, point_sentence(aside, frontier.points[aside]))
        content |= (
            {} if frontier.points[aside].met else {"title": "Declared rules not met", "tone": "bad"}
        )
    html = environment.get_template("page.html").render(content)
    with replacing(Path(path)) as draft:
        draft.write_text(html, encoding="utf-8")
    return Page(Path(path), html)


def _content(
    result: Result | None, fresh: Audit | None, frontier: Frontier | None
) -> dict[str, Any]:
    sections, sentences, facts = [], [], {"written by": f"Evenhand {version('evenhand')}"}
    if fresh is not None:
        sentences += [headline(fresh), wording(fresh.totals).sentence]
        facts["fingerprint of the audited rows"] = fresh.totals.fingerprint
        sections.append(_section(f"The {wording(fresh.totals).extent} audited", fresh, result))
    if result is not None:
        sentences += result_sentences(result)[: 1 if fresh else None]
        facts |= result.provenance
        if result.certificate is not None:
            title = f"The {wording(result.certificate.totals).extent} of the certificate"
            sections.append(_section(title, result.certificate, result))
        words = wording(result.audit.totals)
        title = f"The {words.count:,} validation {words.unit}"
        sections.append(_section(title, result.audit, result))
    title, tone = _verdict(result, fresh)
    return {
        "title": title,
        "tone": tone,
        "sentences": sentences,
        "sections": sections,
        "lacks_plain": result is not None and result.plain is None,
        "frontier": frontier
        and {
            "chart": frontier_chart(frontier),
            "table": frontier_table(frontier.points),
            "rules": frontier.rules,
        },
        "curves": training_curves(result.history) if result and len(result.history) > 1 else None,
        "facts": facts,
    }


def _verdict(result: Result | None, fresh: Audit | None) -> tuple[str, str]:
    audit = fresh or (result.audit if result else None)
    assert audit is not None
    if audit.verdict == "violated" and fresh:
        return "Rules violated", "bad"
    if not audit.met:
        return "Rules not met", "bad"
    if audit.totals.constant:
        return f"Rules met only by giving {wording(audit.totals).constant}", "open"
    if fresh and fresh.verdict == "confirmed":
        return "Rules met and confirmed", "good"
    if not fresh and result and result.certified:
        return "Rules met and certified", "good"
    return f"Rules met, but not confirmed for new {wording(audit.totals).population}", "open"


def _section(title: str, audit: Audit, result: Result | None) -> dict[str, Any]:
    plain = (
        {}
        if result is None or result.plain is None
        else {f.evidence.rule: f for f in result.plain.findings}
    )
    rules = []
    for position, finding in enumerate(audit.findings):
        before = plain.get(finding.evidence.rule)
        before = before if before and before.evidence.groups == finding.evidence.groups else None
        lines = remarks(finding.evidence)
        if result is not None and audit is result.audit:
            lines = notes(
                before.evidence if before else None, finding.evidence, result.prices[position]
            )
        rules.append(_rule(finding, before) | {"notes": lines + outlook(finding.evidence, audit)})
    return {
        "title": title,
        "rules": rules,
        "in_sample": audit.role == Role.IN_SAMPLE,
        "level": f"{audit.confidence * 100:g}%",
    }


def _rule(finding: Finding, before: Finding | None) -> dict[str, Any]:
    evidence = finding.evidence
    shown = worst_groups(evidence, MAX_GROUPS)
    after, earlier = shown_columns(finding, shown), before.columns(shown) if before else None
    drawn = np.concatenate(
        [part[key] for part in filter(None, (after, earlier)) for key in ("value", "low", "high")]
    )
    drawn = drawn[np.isfinite(drawn)]
    low, high = (drawn.min(), drawn.max()) if drawn.size else (0.0, 1.0)

    def mark(columns: dict[str, Any], at: int) -> dict[str, Any]:
        value, start, end = (columns[key][at] for key in ("value", "low", "high"))
        x = 3 + 94 * (np.array([value, start, end]) - low) / (high - low or 1)
        return {
            "value": number(value),
            "interval": "" if np.isnan(start) else f"{start:.3f} to {end:.3f}",
            "x": [None if np.isnan(position) else f"{position:.1f}%" for position in x],
        }

    rows = [
        {
            "group": after["group"][at],
            "n": f"{after['n'][at]:,}",
            "before": earlier and mark(earlier, at),
            "after": mark(after, at),
            "change": earlier
            and f"{after['value'][at] - earlier['value'][at]:+.4f}".replace("+nan", "-"),
            "verdict": after["verdict"][at],
            "past": after["violation"][at] > 0,
            "needed": after["to_settle"][at],
        }
        for at in range(len(shown))
    ]
    return {
        "name": str(evidence.rule),
        "met": evidence.status.met,
        "status": status_text(evidence),
        "plain": before and reached(before.evidence),
        "rows": rows,
        "groups": len(evidence.groups),
        "broken": int((evidence.status.violation > 0).sum()),
        "axis": (f"{low:.2f}", f"{high:.2f}"),
    }
