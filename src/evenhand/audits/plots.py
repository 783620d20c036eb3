"""The charts of an audit, which `Audit.plot` and the report share. Each has two panels."""

from __future__ import annotations

from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from evenhand.audits.evidence import Evidence
from evenhand.audits.findings import Finding
from evenhand.audits.quality import QualityTable
from evenhand.audits.wording.quality import of_numbers, paired, shown_groups
from evenhand.audits.wording.rules import status_text, worst_groups
from evenhand.audits.wording.totals import wording
from evenhand.render.charts import (
    BROKEN,
    COLOURS,
    COMPACT,
    FAIR,
    PLAIN,
    Chart,
    Legend,
    shade,
    short_ticks,
    shortened,
    stacked_charts,
)
from evenhand.rules.declarations import Parity
from evenhand.utils.checks import Array

if TYPE_CHECKING:
    from evenhand.audits.result import Audit

LIFT_CAPTION = (
    "Each group is cut into tenths of its weight, from the lowest predictions to the highest. The dots "
    "are the actual means and the line the expected ones. A steeper line separates the risks better."
)


def plot_audit(audit: Audit, figure: Any) -> Any:
    """A row of panels for each rule, and then for each grouping's calibration."""
    charts = []
    for at, finding in enumerate(audit.findings):
        title = f"{finding.evidence.rule}: {status_text(finding.evidence)}"
        across = partial(cutoffs_chart, audit, None, at)
        charts.append(
            Chart(title, across if has_range(finding) else partial(groups_chart, finding))
        )
    return stacked_charts([*charts, *reliability_charts(audit, None)], figure)


def allowed_range(rule: Any) -> tuple[str, tuple[Any, Any]]:
    """What the rule bounds: its name, and its limits, if it has them."""
    if not isinstance(rule, Parity):
        return "value", (rule.at_least, rule.at_most)
    if rule.ratio is None:
        return "gap", (0 if rule.side == "both" else None, rule.gap)
    return "ratio", (rule.ratio, 1)


def _bounded(rule: Any, columns: dict[str, Array]) -> tuple[str, Array, tuple[Any, Any]]:
    """The name of what the rule bounds, its value in each row, and its limits."""
    (name, limits), violation = allowed_range(rule), columns["violation"]
    if name == "value":
        return name, columns["value"], limits
    return name, violation + rule.gap if name == "gap" else rule.ratio - violation, limits


def groups_chart(finding: Finding, figure: Any) -> Legend:
    """For the worst groups, what the rule bounds in its allowed band, and the rates' intervals."""
    rule, columns = finding.evidence.rule, finding.columns(worst_groups(finding.evidence))
    left, right = figure.subplots(1, 2, sharey=True)
    name, values, limits = _bounded(rule, columns)
    rows, colours = np.arange(len(values)), np.where(columns["violation"] > 0, BROKEN, FAIR)
    left.scatter(values, rows, 20, colours)
    shade(left.axvspan, left.set_xlim, limits)
    left.set_yticks(rows, map(shortened, columns["group"]), parse_math=False, fontsize=8)
    left.set(xlabel=f"{name} (allowed where shaded)", ylim=(len(rows) - 0.5, -0.5))
    right.hlines(rows, columns["low"], columns["high"], colours)
    right.scatter(columns["value"], rows, 20, colours)
    right.set_xlabel(rule.metric.name, parse_math=False)
    for axes in left, right:
        axes.locator_params("x", nbins=5)
        short_ticks(axes.xaxis)
    return []


def has_range(finding: Finding) -> bool:
    return isinstance(finding.evidence.rule.top, tuple)


def cutoffs_chart(audit: Audit, plain: Audit | None, at: int, figure: Any) -> Legend:
    """For the rule at position `at`, its worst figure at each cutoff, and the groups' rates.

    The first panel covers all groups, beside the `plain` model. The second has the worst ones.
    """
    finding = audit.findings[at]
    evidence, (left, right) = finding.evidence, figure.subplots(1, 2, sharex=True)
    name, limits = _draw_worst(left, evidence, color=FAIR, label="fair model" if plain else None)
    if plain is not None:
        _draw_worst(left, plain.evidence[at], color=PLAIN, ls="--", label="plain model")
    shade(left.axhspan, left.set_ylim, limits)
    low, high = 100 * np.array(evidence.rule.top)
    if low <= (now := 100 * (getattr(audit.totals, "selected", None) or np.nan)) <= high:
        left.axvline(now, color=PLAIN, ls=":", lw=1, label="operating point")
    if left.get_legend_handles_labels()[0]:
        left.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, **COMPACT)
    shown = worst_groups(evidence, len(COLOURS))
    legend = list(zip(evidence.groups.names(shown), COLOURS, strict=False))
    found = finding.curve(shown)
    lines = (found[key].reshape(len(shown), -1) for key in ("top", "value", "low", "high"))
    for (_, colour), top, value, *interval in zip(legend, *lines, strict=True):
        right.plot(100 * top, value, color=colour, lw=1.2)
        right.fill_between(100 * top, *interval, color=colour, alpha=0.3 / (1 + len(shown)), lw=0)
    count = len(evidence.listed)
    rates = (
        f"rate in the worst {len(shown)} of {count:,}" if len(shown) < count else "rate by group"
    )
    for axes, label in (left, f"worst {name}\n(allowed where shaded)"), (right, rates):
        axes.set(xlabel="top share of the rows (%)", ylabel=label, xlim=(low, high))
    return legend


def _draw_worst(axes: Any, evidence: Evidence, **style: Any) -> tuple[str, tuple[Any, Any]]:
    """A line through the groups' worst figure at each cutoff, or two for a bound with two limits."""
    assert evidence.curve is not None
    rule, cuts, stack = evidence.rule, evidence.curve.cuts, evidence.curve.stack
    cells = np.ix_(cuts.places[0], evidence.listed)
    columns = {"value": stack.rates.values[cells], "violation": stack.status.violation[cells]}
    name, values, limits = _bounded(rule, columns)
    sides = [name == "ratio", name == "gap"] if name != "value" else [x is not None for x in limits]
    for worst in compress((np.fmin, np.fmax), sides):
        axes.plot(100 * cuts.shares, worst.reduce(values, axis=1), lw=1.4, **style)
        style["label"] = None
    return name, limits


def reliability_charts(audit: Audit, plain: Audit | None) -> list[Chart]:
    """A chart for each grouping that has bins to draw, or else one for all rows."""
    pairs = [pair for pair in paired(audit, plain) if _binned(pair[0]).size]
    lifts = any(table.power for table, _ in pairs)
    draw = _lift_chart if lifts else _reliability_chart
    charts = [Chart(_title(two[0]), partial(draw, *two)) for two in pairs[1:] or pairs]
    caption = (
        f"Each point is a tenth of a group's rows. On the dashed line, a {wording(audit.totals).score} "
        "means what it says. Where the groups' outcomes differ, parity tends to move them off that "
        "line in opposite directions."
    )
    caption = LIFT_CAPTION if lifts else caption
    return [*charts[:-1], *(last._replace(caption=caption) for last in charts[-1:])]


def _binned(table: QualityTable) -> Array:
    if table.bins is None:
        return np.zeros(0, int)
    return shown_groups(table, len(COLOURS), np.isfinite(table.bins[:, 0, 0]))


def _title(table: QualityTable) -> str:
    shown = len(_binned(table))
    part = f" ({shown} of {table.count:,} groups)" if shown < table.count else ""
    kind = "Lift" if table.power else "Calibration"
    return f"{kind} by {table.by}{part}" if table.by else kind


def _lift_chart(table: QualityTable, plain: QualityTable | None, figure: Any) -> Legend:
    """Each group's actual and expected labels, by tenths of its weight in the order of the predictions.

    The other panel has the same for the `plain` model or, without one, the ratio of the two.
    """
    legend = list(zip((table.names[at] for at in _binned(table)), COLOURS, strict=False))
    left, right = figure.subplots(1, 2, sharex=True, sharey=plain is not None)
    for axes, one in (left, plain or table), (right, table):
        as_ratio = plain is None and axes is right
        for name, colour in legend:
            if one.bins is not None and name in one.names:
                bins = one.bins[one.names.index(name)]
                share, expected, actual = bins[:, bins[0] > 0]
                rank = 100 * (np.cumsum(share) - share / 2)
                unit = np.where(expected > 0, expected, np.nan) if as_ratio else 1
                axes.plot(rank, expected / unit, color=PLAIN if as_ratio else colour, lw=1.2)
                axes.plot(rank, actual / unit, "o", color=colour, ms=3)
        axes.set_xlabel("percentile of the prediction")
        axes.set_ylabel("actual to expected" if as_ratio else "actual and expected")
        axes.set_title(
            "" if plain is None else "plain model" if axes is left else "fair model",
            fontsize="medium",
        )
        short_ticks(axes.yaxis)
    return legend


def _reliability_chart(table: QualityTable, plain: QualityTable | None, figure: Any) -> Legend:
    """Each group's mean label against its mean score, by tenths of its scores.

    The other panel has the same for the `plain` model or, without one, the distance between the two.
    """
    legend = list(zip((table.names[at] for at in _binned(table)), COLOURS, strict=False))
    left, right = figure.subplots(1, 2, sharex=True, sharey=plain is not None)
    if plain is None:
        _reliability(left, table, legend)
        _reliability(right, table, legend, residual=True)
    else:
        for axes, one, title in (left, plain, "plain model"), (right, table, "fair model"):
            _reliability(axes, one, legend)
            axes.set_title(title, fontsize="medium")
    return legend


def _reliability(axes: Any, table: QualityTable, legend: Legend, residual: bool = False) -> None:
    for name, colour in legend:
        if table.bins is not None and name in table.names:
            bins = table.bins[table.names.index(name)]
            score, observed = bins[1:, bins[0] > 0]
            axes.plot(score, observed - residual * score, "o-", color=colour, ms=3, lw=1.2)
    start = axes.dataLim.x0
    axes.axline((start, start * (not residual)), slope=1 - residual, color=PLAIN, ls="--", lw=0.8)
    mean = "mean prediction" if of_numbers(table) else "mean score"
    axes.set(xlabel=mean, ylabel=f"observed less {mean}" if residual else "observed")
    for axis in axes.xaxis, axes.yaxis:
        short_ticks(axis)
