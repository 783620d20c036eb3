"""The report: the documents of some results, under their verdict and with lines to sign on."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from html import escape
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

from sklearn.utils.validation import check_is_fitted

from evenhand.analyses.compare.result import Comparison
from evenhand.analyses.frontier.result import Frontier
from evenhand.analyses.monitor import wording as monitors
from evenhand.analyses.monitor.result import Monitor
from evenhand.analyses.subgroups.result import Scan
from evenhand.artifacts.report.model import (
    coefficient_sections,
    features_section,
    fingerprint,
    model_notices,
    training_chart,
)
from evenhand.audits.document import overall
from evenhand.audits.result import Audit, Role
from evenhand.audits.wording.rules import caveats
from evenhand.audits.wording.totals import wording
from evenhand.fitting.estimators.base import FairEstimator
from evenhand.fitting.proxies.wording import PROXIES_TITLE
from evenhand.fitting.result import Result
from evenhand.fitting.wording import operating_sentence
from evenhand.render.blocks import (
    BAD,
    NOTICE,
    OPEN,
    Blanks,
    Block,
    Document,
    Section,
    Styled,
    quiet,
)
from evenhand.render.charts import Chart
from evenhand.render.page import as_page
from evenhand.utils.atomic import replacing

ROWS = {
    Role.HELD_OUT: "{}",
    Role.IN_SAMPLE: "{}, to which the model was tuned",
    Role.CERTIFICATION: "{}, set aside for certification",
}
TOP_FACTS = ("label", "exposure")
"""These facts of a fit stand at the top of the page, and the others under its method."""
AUDIT_METHOD = (
    "A rule is confirmed or violated only where the rows show it at the stated confidence, which "
    "allows for all the rules, groups and cutoffs that are tested. That speaks for people drawn like "
    "these rows, and not for a population that has changed."
)
MONITOR_METHOD = (
    "After each period, every rule is tested at its own bound on the last 1, 2, 3, 5, 8 and more "
    "periods. Short runs find a sudden break, and long ones a slight one. The chance of a false alarm "
    "is shared among all periods, rules and groups, so this page may be read after every period. A "
    "figure and its interval are those of one period alone, and the intervals hold together."
)
SCAN_METHOD = (
    "The chance of a false finding is shared among all groups that the search could have tried, and "
    "each finding passes its own test at its share. The rows of a finding are set aside before the "
    "next one is sought. A group that is not listed may still be past the bound."
)
NO_PLAIN = (
    "Fit with baseline=True to see the plain model beside this one, and the features that the change "
    "rests on."
)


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
    model_or_audit: FairEstimator | Audit | Frontier | Comparison | Monitor | Scan,
    path: str | os.PathLike[str],
    *,
    audit: Audit | None = None,
    frontier: Frontier | None = None,
    comparison: Comparison | None = None,
    scan: Scan | None = None,
    title: str = "Fairness report",
    about: Mapping[str, Any] | None = None,
) -> Page:
    """Write one self-contained HTML page for a reviewer to sign.

    Parameters
    ----------
    model_or_audit : a fitted estimator, Audit, Frontier, Comparison, Monitor or Scan
        What to report on. A frontier is shown with its model for the rules as declared.
    path : str or path-like
        The file to write.
    audit : Audit, optional
        The audit of the model's decisions on new rows. The verdicts then rest on those rows.
    frontier : Frontier, optional
        The model's frontier, to be shown as a chart and a table.
    comparison : Comparison, optional
        The model and its alternatives against a champion.
    scan : Scan, optional
        A search for the groups that the model treats worst.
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
    if isinstance(alone := model_or_audit, Monitor | Scan):
        if audit or frontier or comparison or scan:
            kind = type(alone).__name__.lower()
            raise ValueError(f"A {kind} has a page of its own. Give it no audit or alternatives.")
        if isinstance(alone, Scan):
            extent, own = alone.extent, _scan_report(alone)
        else:
            extent, own = monitors.extent(alone), _monitor_report(alone)
        facts = _about(None, None, about or {})
        facts |= {"selected means": alone.selection, "evidence": extent}
        return _written(title, facts, own, Path(path))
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
            f"Give a fitted model, an audit, a frontier, a comparison, a monitor or a scan, got {kind}."
        )
    result: Result | None = model and model.result_
    main = audit or (_own_evidence(result) if result else None)
    document = _report(main, model, comparison, frontier, scan)
    return _written(title, _about(main, result, about or {}), document, Path(path))


def _written(title: str, facts: Mapping[str, Any], document: Document, path: Path) -> Page:
    """The lines to sign on come last, so that a signature covers all of the page."""
    signed = Section("", [Blanks(["Reviewed by", "Date", "Signature"])])
    html = as_page(title, facts, chain(document, [signed]))
    with replacing(path) as draft:
        draft.write_text(html, encoding="utf-8")
    return Page(path, html)


def _own_evidence(result: Result) -> Audit:
    """A certificate speaks only for a model that met its rules in training."""
    return result.certificate if result.certificate and result.met else result.audit


def _about(main: Audit | None, result: Result | None, given: Mapping[str, Any]) -> dict[str, Any]:
    facts = {"date": date.today().isoformat()}
    if result is not None:
        facts["model"] = result.description
        facts["model fingerprint"] = fingerprint(result)
    facts["data"] = f"fingerprint {main.totals.fingerprint[:16]}" if main else ""
    facts |= {key: result.provenance.get(key, "") if result else "" for key in TOP_FACTS}
    facts |= given
    if main is not None:
        if selection := main.selection or (result and result.audit.selection):
            facts["selected means"] = selection
        facts["evidence"] = ROWS[main.role].format(wording(main.totals).extent)
    return facts


def _monitor_report(monitor: Monitor) -> Document:
    opening, *sections = monitor.document(page=True)
    verdict, tone = monitors.outcome(monitor)
    notices = [*monitors.blind_sentences(monitor), *monitors.timeline_notes(monitor)]
    yield Section(verdict, _with_notices(opening.blocks, notices), tone=tone)
    yield from sections
    yield _method(MONITOR_METHOD, {"confidence": f"{100 * monitor.confidence:g}%"})


def _scan_report(scan: Scan) -> Document:
    opening, *sections = scan.document(page=True)
    yield Section(scan.headline, opening.blocks, tone=BAD if scan.grouping else OPEN)
    yield from sections
    yield _method(SCAN_METHOD, {"confidence": f"{100 * scan.confidence:g}%"})


def _report(
    main: Audit | None,
    model: Any,
    comparison: Comparison | None,
    frontier: Frontier | None,
    scan: Scan | None,
) -> Document:
    """The verdicts rest on `main`. Unless that is the fit's own audit, the fit's document comes last."""
    result = model and model.result_
    fit = list(result.document(page=True)) if result else []
    proxies = [one for one in fit if one.title == PROXIES_TITLE]
    fit = [one for one in fit if one.title != PROXIES_TITLE]
    if main is not None:
        opening, *sections = fit if result and main is result.audit else main.document(page=True)
        yield _verdict(opening, main, model, frontier, scan)
        yield from sections
    if scan is not None:
        opening, *sections = scan.document(page=True)
        yield Section("Search for other groups", [*opening.blocks, *quiet([SCAN_METHOD])])
        yield from (replace(one, level=3) for one in sections)
    yield from (replace(one, title=f"Proxies: {one.title.lower()}") for one in proxies)
    if alternatives := list(filter(None, [comparison, frontier])):
        yield Section("Alternatives")
        for alternative in alternatives:
            yield from alternative.document(page=True)
    if model is not None:
        yield features_section(model)
        yield from coefficient_sections(model)
    yield _method(AUDIT_METHOD, _method_facts(main, result))
    if result and (tuning := list(_tuning(result, fit, main))):
        yield from [Section("Tuning evidence"), *tuning]


def _verdict(
    opening: Section, main: Audit, model: Any, frontier: Frontier | None, scan: Scan | None
) -> Section:
    """The opening section under the outcome of all rules, with what a reader must know beside it."""
    verdict, tone = overall(main)
    notices = [*caveats(main), *(model_notices(model) if model is not None else [])]
    notices += [f"{scan.headline} by a search of other groups."] if scan and scan.grouping else []
    blocks = _with_notices(opening.blocks, notices)
    if frontier and model in frontier.models and model is not frontier.models[frontier.declared]:
        position = frontier.models.index(model)
        met = frontier.points[position].met
        notice = (
            f"This is point {position} of the frontier. It {'meets' if met else 'does NOT meet'} the "
            "declared rules. What follows is about the bounds that it was trained under."
        )
        blocks.insert(0, Styled(notice, NOTICE))
        if not met:
            verdict, tone = "Declared rules not met", BAD
    return Section(verdict, blocks, tone=tone)


def _with_notices(blocks: Sequence[Block], notices: list[str]) -> list[Block]:
    """Highlight the paragraph that states each notice, or else add the notice as a paragraph."""
    found = list(blocks)
    for notice in notices:
        stating = (at for at, one in enumerate(found) if isinstance(one, str) and notice in one)
        if (at := next(stating, None)) is None:
            found.append(Styled(notice, NOTICE))
        else:
            found[at] = Styled(str(found[at]), NOTICE)
    return found


def _method(text: str, facts: dict[str, str]) -> Section:
    text += " Keeping a statistical rule is not the same as being fair or lawful."
    facts = facts | {"written by": f"Evenhand {version('evenhand')}"}
    return Section("Method", [text, facts])


def _method_facts(main: Audit | None, result: Result | None) -> dict[str, str]:
    facts = {}
    if main is not None:
        facts["confidence"] = f"{100 * main.confidence:g}%"
        facts["fingerprint of the evidence"] = main.totals.fingerprint
    if result is not None:
        facts["operating point"] = "".join(operating_sentence(result))
        facts |= result.provenance | dict.fromkeys(TOP_FACTS, "")
    return facts


def _tuning(result: Result, fit: list[Section], main: Audit | None) -> Document:
    """The fit's own audits, but for the one that the verdicts rest on, and the steps of training."""
    unit = wording(result.audit.totals).unit
    if result.plain is None:
        yield Section("", quiet([NO_PLAIN]))
    if main is not result.audit:
        yield from _as_appendix(f"On the validation {unit}", fit)
    if result.certificate is not None and result.certificate is not main:
        yield from _as_appendix(
            f"On the certification {unit}", result.certificate.document(page=True)
        )
    if len(result.history) > 1:
        yield Section("", [training_chart(result)])


def _as_appendix(title: str, document: Iterable[Section]) -> Document:
    """A document under a title of its own, with smaller headings and without its charts."""
    yield Section(title, level=3)
    for section in document:
        if blocks := [block for block in section.blocks if not isinstance(block, Chart)]:
            yield replace(section, blocks=blocks, level=4)
