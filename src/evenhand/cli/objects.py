"""What --json prints for a fit, a frontier and a comparison: their figures, and all that the text says."""

from typing import Any

from evenhand.analyses.compare.result import Comparison
from evenhand.analyses.compare.wording import comparison_notes, comparison_sentences
from evenhand.analyses.frontier.result import Frontier
from evenhand.audits.result import as_notes
from evenhand.audits.wording.rules import rule_notes
from evenhand.cli.commands.fit import summary
from evenhand.fitting.proxies.wording import proxy_sentences
from evenhand.fitting.result import Result
from evenhand.fitting.wording import cost_notes
from evenhand.models.terms import linear_form
from evenhand.render.frames import as_records


def of_fit(model: Any) -> dict[str, Any]:
    result: Result = model.result_
    found, plain = result.audit.as_dict(), result.plain
    found["certified"] = result.certified
    if hasattr(model, "threshold_"):
        found["threshold"] = model.threshold_
    for at, evidence in enumerate(result.audit.evidence):
        sentences = [*cost_notes(result, at), *rule_notes(evidence, result.audit, plain)]
        said = as_notes(sentences, evidence.rule)
        found["notes"] += [note for note in said if note not in found["notes"]]
    found["prices"] = as_records(result.to_frame(backend="pyarrow").to_pydict())
    found["summary"] = [*result.sentences(), *summary(model).splitlines()]
    found["forecast"] = as_records(result.forecaster().columns())
    found["notes"] += as_notes(proxy_sentences(result))
    found["certificate"] = result.certificate and result.certificate.as_dict()
    found["model"] = result.description
    if linear_form(model.fitted_.predictor.model):
        found["coefficients"] = as_records(model.coefficients(backend="pyarrow").to_pydict())
    if plain is not None:
        found["plain"] = {k: v for k, v in plain.as_dict().items() if k not in ("rows", "curve")}
        found["changes"] = as_records(result.changes(backend="pyarrow").to_pydict())
    if result.proxy_record is not None:
        found["proxies"] = as_records(result.proxies(backend="pyarrow").to_pydict())
    return found


def of_frontier(frontier: Frontier, taken: int) -> dict[str, Any]:
    """Each row also has all the overall figures of its point."""
    pairs = zip(frontier.points, as_records(frontier.columns()), strict=True)
    return {
        "met": frontier.points[taken].met,
        "point": taken,
        "summary": str(frontier).splitlines()[:1],
        "rows": [row | point.figures | {"selected": point.selected} for point, row in pairs],
    }


def of_comparison(comparison: Comparison) -> dict[str, Any]:
    said = {"summary": comparison_sentences(comparison)}
    return comparison.as_dict() | said | {"notes": as_notes(comparison_notes(comparison))}
