"""The sections of a page that are only sentences, tables and charts."""

from typing import Any, NamedTuple

from evenhand.analyses.compare.result import MAX_PANELS, Comparison, chart_height, comparison_chart
from evenhand.analyses.compare.wording import (
    comparison_notes,
    comparison_sentences,
    comparison_table,
    rule_legend,
    swaps_table,
    swaps_title,
)
from evenhand.analyses.frontier.result import Frontier
from evenhand.analyses.frontier.wording import frontier_table
from evenhand.artifacts.report.model import use_of_groups
from evenhand.audits.plots import HEIGHT, WIDTH
from evenhand.fitting.estimators.base import FairEstimator
from evenhand.fitting.proxies.plots import chart_size, proxies_chart, shown_effects
from evenhand.fitting.proxies.wording import proxy_sentences, proxy_table
from evenhand.render.charts import Chart, chart

Block = str | dict[str, list[str]] | Chart


class Section(NamedTuple):
    title: str
    blocks: list[Block]


def proxies(model: FairEstimator | None) -> Section | None:
    """The features through which the rules changed the model."""
    if model is None:
        return None
    result = model.result_
    blocks: list[Block] = [*use_of_groups(model), *proxy_sentences(result)]
    if (table := proxy_table(result))["feature"]:
        blocks.append(table)
    if shown_effects(result):
        title = (
            "Each value's effect on the score, from the plain model (hollow) to this one (solid)"
        )
        blocks.append(chart(title, proxies_chart, result, size=chart_size(result)))
    return Section("Proxies", blocks) if blocks else None


def alternatives(comparison: Comparison | None, frontier: Frontier | None) -> Section | None:
    """The search for a less discriminatory model."""
    blocks: list[Block] = []
    if comparison is not None:
        size = WIDTH / 2 * (1 + min(len(comparison.rules), MAX_PANELS)), chart_height(comparison)
        blocks += [*comparison_sentences(comparison), comparison_table(comparison)]
        blocks += [*rule_legend(comparison), *comparison_notes(comparison)]
        blocks.append(chart("Against the champion", comparison_chart, comparison, size=size))
        if swaps := swaps_table(comparison):
            blocks += [swaps_title(comparison), swaps]
    if frontier is not None:
        blocks += [
            "These models were trained under looser and stricter bounds, and are measured on the "
            "validation rows. Strictness 0 is the plain model, 1 the rules as declared, and 2 perfect "
            "parity.",
            chart("What strictness costs", _frontier, frontier, size=(5, HEIGHT)),
            frontier_table(frontier.points),
            *(f"Rule {position}: {rule}" for position, rule in enumerate(frontier.rules, 1)),
        ]
    return Section("Alternatives", blocks) if blocks else None


def _frontier(frontier: Frontier, figure: Any) -> None:
    frontier.plot(figure.subplots())
