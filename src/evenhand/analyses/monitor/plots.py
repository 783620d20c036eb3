"""The charts of rules over time, which `Monitor.plot` and the report share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from evenhand.analyses.monitor.record import Track
from evenhand.audits.plots import allowed_range
from evenhand.render.charts import BROKEN, COLOURS, COMPACT, FAIR, PLAIN, Legend, shade, short_ticks
from evenhand.render.numbers import percent
from evenhand.utils.checks import Array

if TYPE_CHECKING:
    from evenhand.analyses.monitor.result import Monitor


def time_chart(track: Track, monitor: Monitor, figure: Any) -> Legend:
    """In each period, the rule's figure in its allowed band, and the rates of the worst groups."""
    left, right = figure.subplots(1, 2, sharex=True)
    size = 3 if len(track.readings) <= 60 else 1.5
    _draw_figure(left, track, size)
    legend = _draw_rates(right, track, size)
    for axes in left, right:
        _name_periods(axes, monitor)
        short_ticks(axes.yaxis)
        if track.alarm is not None:
            axes.axvline(track.alarm, color=BROKEN, ls=":", lw=1, label="first alarm")
    if track.alarm is not None:
        left.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, **COMPACT)
    return legend


def _draw_figure(axes: Any, track: Track, size: float) -> None:
    times, layout = np.arange(len(track.readings)), track.layout
    value, low, high = np.array([one.figures for one in track.readings]).T
    alarms = np.array([one.breach is not None for one in track.readings])
    axes.vlines(times, low, high, np.where(alarms, BROKEN, PLAIN), lw=size / 2, alpha=0.6)
    axes.plot(times, value, "o-", color=FAIR, ms=size, lw=1.2)
    axes.plot(times[alarms], value[alarms], "o", color=BROKEN, ms=size + 2, label="violated")
    name, limits = allowed_range(layout.rule)
    shade(axes.axhspan, axes.set_ylim, limits)
    several = len(layout.listed) > 2 - (name == "value") or len(layout.all_values) > 1
    axes.set_ylabel(f"{'worst ' * several}{name}\n(allowed where shaded)")


def _draw_rates(axes: Any, track: Track, size: float) -> Legend:
    """A rule over a range is drawn at one cutoff: the worst at its first alarm, or on all rows."""
    shown, layout, share = _worst_groups(track), track.layout, 0
    label = layout.rule.metric.name
    first = next((one.breach.evidence for one in track.readings if one.breach), layout)
    if first.curve:
        share = first.curve.worst[np.fmax(first.status.violation, -np.inf).argmax()]
        label += f" in the top {percent(first.curve.cuts.shares[share])}"
    blank = np.full(len(shown), np.nan)
    rates = [r.evidence.all_values[share, shown] if r.evidence else blank for r in track.readings]
    for line, colour in zip(np.transpose(rates), COLOURS, strict=False):
        axes.plot(line, "o-", color=colour, ms=size, lw=1.2)
    if len(shown) < (count := len(layout.listed)):
        label += f"\n(worst {len(shown)} of {count:,} groups)"
    axes.set_ylabel(label, parse_math=False)
    return list(zip(layout.groups.names(shown), COLOURS, strict=False))


def _worst_groups(track: Track) -> Array:
    """All groups if they are few. Otherwise those most often violated, then those most past the bound."""
    listed = track.layout.listed
    if len(listed) <= len(COLOURS):
        return listed
    alarms, excess = np.zeros((2, len(track.layout.groups)))
    for one in track.readings:
        alarms += one.breach.starts >= 0 if one.breach else 0
        if one.compared:
            excess += np.fmax(one.compared.status.violation, 0) * np.sqrt(one.compared.rows)
    return listed[np.lexsort([-excess[listed], -alarms[listed]])[: len(COLOURS)]]


def _name_periods(axes: Any, monitor: Monitor) -> None:
    """As many names as fit, evenly spaced."""
    names = [period.name[:24] for period in monitor.timeline]
    step = -(-len(names) // max(40 // (max(map(len, names)) + 3), 2))
    axes.set_xticks(range(0, len(names), step), names[::step], parse_math=False, fontsize=8)
    axes.set_xlim(-0.5 - len(names) / 60, len(names) * 61 / 60 - 0.5)
