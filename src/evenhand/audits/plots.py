"""The charts of an audit, which `Audit.plot` and the report share.

Each chart draws two panels on a figure, and returns its legend. The report sets the legend as HTML,
where group names need no font of matplotlib's.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np

from evenhand.audits.evidence import Evidence
from evenhand.audits.findings import Finding
from evenhand.audits.quality import QualityTable
from evenhand.audits.wording.quality import of_numbers, paired, shown_groups
from evenhand.audits.wording.rules import status_text, worst_groups
from evenhand.rules.declarations import Parity
from evenhand.utils.checks import Array

if TYPE_CHECKING:
    from evenhand.audits.result import Audit

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c564b")
"""For groups. The first six stay apart under the common kinds of colour blindness."""
FAIR, PLAIN, ALLOWED, BROKEN = "#1c1c1c", "#8a8a8a", "#dcefe1", "#b3261e"
WIDTH, HEIGHT = 8.0, 2.7
COMPACT = {"frameon": False, "fontsize": 8, "borderaxespad": 0, "columnspacing": 1}

Legend = list[tuple[str, str]]
"""Names of groups, with their colours."""


def plot_audit(audit: Audit, figure: Any) -> Any:
    """A row of panels for each rule, and then for each grouping's calibration."""
    charts: list[tuple[str, Callable[[Any], Legend]]] = []
    for finding in audit.findings:
        title = f"{finding.evidence.rule}: {status_text(finding.evidence)}"
        across = partial(cutoffs_chart, finding, None, audit)
        charts.append((title, across if has_range(finding) else partial(groups_chart, finding)))
    for table, _ in calibrated(audit, None):
        charts.append((calibration_title(table), partial(reliability_chart, table, None)))
    return stacked_charts(charts, figure)


def stacked_charts(charts: Sequence[tuple[str, Callable[[Any], Legend]]], figure: Any) -> Any:
    """Draw each chart under its title, on a new figure unless one is given."""
    if figure is None:
        from matplotlib import pyplot

        size = WIDTH + 1, (HEIGHT + 0.4) * len(charts)
        figure = pyplot.figure(figsize=size, layout="constrained")
    rows = figure.subfigures(len(charts), squeeze=False)[:, 0]
    for row, (title, draw) in zip(rows, charts, strict=True):
        row.suptitle(fill(title, 100), fontsize=10, fontweight="bold", parse_math=False)
        if legend := draw(row):
            _add_legend(row.axes[-1], legend)
    return figure


def _add_legend(axes: Any, legend: Legend) -> None:
    from matplotlib.lines import Line2D

    lines, names = [Line2D([], [], color=c) for _, c in legend], [_short(n) for n, _ in legend]
    box = axes.legend(lines, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    for text in box.get_texts():
        text.set(parse_math=False, fontsize=8)


def _short(name: str) -> str:
    return name if len(name) <= 40 else f"{name[:19]}…{name[-20:]}"


def allowed_range(rule: Any) -> tuple[str, tuple[Any, Any]]:
    """What the rule bounds: its name, and its limits, if it has them."""
    if not isinstance(rule, Parity):
        return "value", (rule.at_least, rule.at_most)
    if rule.ratio is None:
        return "gap", (0 if rule.side == "both" else None, rule.gap)
    return "ratio", (rule.ratio, 1)


def _bounded(rule: Any, columns: dict[str, Array]) -> tuple[str, Array, tuple[Any, Any]]:
    """What `allowed_range` gives, with the value in each row between."""
    (name, limits), violation = allowed_range(rule), columns["violation"]
    if name == "value":
        return name, columns["value"], limits
    return name, violation + rule.gap if name == "gap" else rule.ratio - violation, limits


def shade(span: Any, view: Any, limits: tuple[Any, Any]) -> None:
    """Shade what is allowed along one axis, given that axis' `span` and `view` methods."""
    ends = [*view(), *(end for end in limits if end is not None)]
    room = 0.08 * np.ptp(ends)
    shown = min(ends) - room, max(ends) + room
    band = (edge if end is None else end for end, edge in zip(limits, shown, strict=True))
    span(*band, color=ALLOWED, zorder=0)
    view(shown)


def groups_chart(finding: Finding, figure: Any) -> Legend:
    """For the worst groups, what the rule bounds in its allowed band, and the rates' intervals."""
    rule, columns = finding.evidence.rule, finding.columns(worst_groups(finding.evidence))
    left, right = figure.subplots(1, 2, sharey=True)
    name, values, limits = _bounded(rule, columns)
    rows, colours = np.arange(len(values)), np.where(columns["violation"] > 0, BROKEN, FAIR)
    left.scatter(values, rows, 20, colours)
    shade(left.axvspan, left.set_xlim, limits)
    left.set_yticks(rows, map(_short, columns["group"]), parse_math=False, fontsize=8)
    left.set(xlabel=f"{name} (allowed where shaded)", ylim=(len(rows) - 0.5, -0.5))
    right.hlines(rows, columns["low"], columns["high"], colours)
    right.scatter(columns["value"], rows, 20, colours)
    right.set_xlabel(rule.metric.name, parse_math=False)
    for axes in left, right:
        axes.locator_params("x", nbins=5)
        short_ticks(axes.xaxis)
    return []


def short_ticks(axis: Any) -> None:
    """Write large ticks as 40k or 1.2M, since those of dollars would run into one another."""
    from matplotlib.ticker import EngFormatter

    if np.abs(axis.get_view_interval()).max() >= 10_000:
        axis.set_major_formatter(EngFormatter(sep=""))


def has_range(finding: Finding) -> bool:
    return isinstance(finding.evidence.rule.top, tuple)


def cutoffs_chart(finding: Finding, plain: Finding | None, audit: Audit, figure: Any) -> Legend:
    """At each cutoff, the worst of what the rule bounds in its allowed band, and the groups' rates.

    The first panel covers all groups, beside the `plain` model. The second has the worst ones.
    """
    evidence, (left, right) = finding.evidence, figure.subplots(1, 2, sharex=True)
    name, limits = _draw_worst(left, evidence, color=FAIR, label="fair model" if plain else None)
    if plain is not None:
        _draw_worst(left, plain.evidence, color=PLAIN, ls="--", label="plain model")
    shade(left.axhspan, left.set_ylim, limits)
    low, high = 100 * np.array(evidence.rule.top)
    if low <= (now := 100 * (getattr(audit.totals, "selected", None) or np.nan)) <= high:
        left.axvline(now, color=PLAIN, ls=":", lw=1, label="operating point")
    if left.get_legend_handles_labels()[0]:
        left.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, **COMPACT)
    shown = worst_groups(evidence, len(COLOURS))
    legend, found = (
        list(zip(evidence.groups.names(shown), COLOURS, strict=False)),
        finding.curve(shown),
    )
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


def calibrated(audit: Audit, plain: Audit | None) -> list[tuple[QualityTable, QualityTable | None]]:
    """The tables that have bins to draw: those of the groupings, or else that of all rows."""
    found = [pair for pair in paired(audit, plain) if _binned(pair[0]).size]
    return found[1:] or found


def _binned(table: QualityTable) -> Array:
    if table.bins is None:
        return np.zeros(0, int)
    return shown_groups(table, len(COLOURS), np.isfinite(table.bins[:, 0, 0]))


def calibration_title(table: QualityTable) -> str:
    shown = len(_binned(table))
    part = f" ({shown} of {table.count:,} groups)" if shown < table.count else ""
    return f"Calibration by {table.by}{part}" if table.by else "Calibration"


def reliability_chart(table: QualityTable, plain: QualityTable | None, figure: Any) -> Legend:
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
