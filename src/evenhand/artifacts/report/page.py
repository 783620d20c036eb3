"""One self-contained page: what it is about, the verdicts, and then the evidence for them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import escape
from sklearn.utils.validation import check_is_fitted

from evenhand.analyses.compare.result import Comparison
from evenhand.analyses.frontier.result import Frontier
from evenhand.analyses.frontier.wording import point_sentence
from evenhand.analyses.monitor.result import Monitor
from evenhand.artifacts.report.audits import audit_parts
from evenhand.artifacts.report.model import fingerprint, model_parts, use_of_groups, use_of_proxies
from evenhand.artifacts.report.monitors import monitor_facts, monitor_method, monitor_parts
from evenhand.artifacts.report.sections import alternatives, proxies
from evenhand.audits.result import Audit, Role
from evenhand.audits.wording.summary import BAD, caveats, overall
from evenhand.audits.wording.totals import wording
from evenhand.fitting.estimators.base import FairEstimator
from evenhand.fitting.result import Result
from evenhand.fitting.wording import operating_sentence, weakness
from evenhand.render.tables import number
from evenhand.utils.atomic import replacing

ROWS = {
    Role.HELD_OUT: "{}",
    Role.IN_SAMPLE: "{}, to which the model was tuned",
    Role.CERTIFICATION: "{}, set aside for certification",
}


def _place(value: float, axis: tuple[float, float]) -> float:
    """Where a value lies along a table's drawing, in percent of its width."""
    return round(float(np.clip(4 + 92 * (value - axis[0]) / (axis[1] - axis[0] or 1), 0, 100)), 1)


TEMPLATES = Environment(
    loader=PackageLoader(__package__, "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
)
TEMPLATES.globals.update(isnan=np.isnan, zip=zip, number=number, place=_place)


@dataclass(frozen=True, repr=False)
class Page:
    """A written report. A notebook shows it in an iframe, so that its styles stay inside."""

    path: Path
    html: str

    def __repr__(self) -> str:
        return f"<report at {self.path}>"

    def _repr_html_(self) -> str:
        style = "width:100%;height:48rem;border:0"
        return f'<iframe sandbox srcdoc="{escape(self.html)}" style="{style}"></iframe>'


def write_report(
    model_or_audit: FairEstimator | Audit | Frontier | Comparison | Monitor,
    path: str | os.PathLike[str],
    *,
    audit: Audit | None = None,
    frontier: Frontier | None = None,
    comparison: Comparison | None = None,
    title: str = "Fairness report",
    about: Mapping[str, Any] | None = None,
) -> Page:
    """Write one self-contained HTML page for a validator.

    Parameters
    ----------
    model_or_audit : a fitted estimator, Audit, Frontier, Comparison or Monitor
        What to report on. A frontier is shown with its model for the rules as declared.
    path : str or path-like
        The file to write.
    audit : Audit, optional
        The audit of the model's decisions on new rows. The verdicts then rest on those rows.
    frontier : Frontier, optional
        The model's frontier, to be shown as a chart and a table.
    comparison : Comparison, optional
        The model and its alternatives against a champion.
    title : str, default="Fairness report"
        The page's heading.
    about : mapping of str to str, optional
        More facts for the top of the page, such as `{"data": "Applications of 2025"}`.

    Returns
    -------
    page
        An object with the attributes `path` and `html`. A notebook displays it as the page.

    Examples
    --------
    >>> import tempfile
    >>> import evenhand as eh
    >>> rule = eh.Parity("selection_rate", by="sex", gap=0.1)
    >>> report = eh.audit(rule, None, [0, 0, 1, 1], sensitive_features={"sex": list("ffmm")})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     page = eh.write_report(report, f"{folder}/audit.html", title="Hiring in 2025")
    >>> "Rules not met" in page.html
    True
    """
    if isinstance(watched := model_or_audit, Monitor):
        if audit or frontier or comparison:
            raise ValueError("A monitor has a page of its own. Give it no audit or alternatives.")
        facts = _about(None, None, about or {}) | monitor_facts(watched)
        heading = {"title": title, "about": facts, "method": monitor_method(watched) | _method()}
        return _written("monitor.html", heading | monitor_parts(watched), Path(path))
    subject, model = model_or_audit, None
    if isinstance(subject, Frontier):
        frontier, subject = subject, subject.models[subject.declared]
    if isinstance(subject, FairEstimator):
        check_is_fitted(model := subject)
    elif isinstance(subject, Audit):
        audit = subject
    elif isinstance(subject, Comparison):
        comparison = subject
    else:
        kind = type(subject).__name__
        raise TypeError(
            f"Give a fitted model, an audit, a frontier, a comparison or a monitor, got {kind}."
        )
    result: Result | None = model and model.result_
    main = audit or (_own_evidence(result) if result else None)
    content = {
        "title": title,
        "about": _about(main, result, about or {}),
        "main": main and audit_parts(main, result) | _verdict(main, model, frontier),
        "sections": list(filter(None, [proxies(model), alternatives(comparison, frontier)])),
        "model": model and model_parts(model),
        "method": _method(main, result),
        "tuning": _tuning(main, result),
    }
    return _written("page.html", content, Path(path))


def _written(template: str, content: dict[str, Any], path: Path) -> Page:
    html = TEMPLATES.get_template(template).render(content)
    with replacing(path) as draft:
        draft.write_text(html, encoding="utf-8")
    return Page(path, html)


def _own_evidence(result: Result) -> Audit:
    """A certificate speaks only for a model that met its rules in training."""
    return result.certificate if result.certificate and result.met else result.audit


def _about(main: Audit | None, result: Result | None, given: Mapping[str, Any]) -> dict[str, Any]:
    facts = {"date": date.today().isoformat()}
    if result is not None:
        facts["model fingerprint"] = fingerprint(result)
    facts["data"] = f"fingerprint {main.totals.fingerprint[:16]}" if main else ""
    facts["label"] = result.provenance.get("label", "") if result else ""
    facts |= given
    if main is not None:
        if selection := main.selection or (result and result.audit.selection):
            facts["selected means"] = selection
        facts["evidence"] = ROWS[main.role].format(wording(main.totals).extent)
    return facts


def _verdict(main: Audit, model: Any, frontier: Frontier | None) -> dict[str, Any]:
    """The outcome of all rules, and what a reader must know beside it."""
    (verdict, tone), notices = overall(main), caveats(main)
    if model is not None:
        notices += [*filter(None, [weakness(model.result_)]), *use_of_groups(model)]
        notices += use_of_proxies(model.result_)
    if frontier and model in frontier.models and model is not frontier.models[frontier.declared]:
        position = frontier.models.index(model)
        notices.insert(0, point_sentence(position, frontier.points[position]))
        if not frontier.points[position].met:
            verdict, tone = "Declared rules not met", BAD
    return {"verdict": verdict, "tone": tone, "notices": notices}


def _method(main: Audit | None = None, result: Result | None = None) -> dict[str, str]:
    facts = {}
    if main is not None:
        facts = {"confidence": f"{100 * main.confidence:g}%", "audited": main.source}
        facts["fingerprint of the evidence"] = main.totals.fingerprint
    if result is not None:
        facts |= dict(zip(["operating point"], operating_sentence(result), strict=False))
        facts |= result.provenance | {"label": ""}
    return facts | {"written by": f"Evenhand {version('evenhand')}"}


def _tuning(main: Audit | None, result: Result | None) -> dict[str, Any]:
    """The fit's own audits, but for the one that the page rests on."""
    own = {"certification": result.certificate, "validation": result.audit} if result else {}
    return {
        f"On the {kind} {wording(audit.totals).unit}": audit_parts(audit, result, charts=False)
        for kind, audit in own.items()
        if audit is not None and audit is not main and audit.evidence
    }
