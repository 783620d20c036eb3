"""The parts of a page about rules over time."""

from typing import Any

from evenhand.analyses.monitor import wording as monitors
from evenhand.analyses.monitor.plots import time_chart
from evenhand.analyses.monitor.record import VIOLATED, Track
from evenhand.analyses.monitor.result import Monitor
from evenhand.audits.wording.summary import BAD, GOOD
from evenhand.render.charts import chart

MAX_PERIODS_SHOWN = 36


def monitor_facts(monitor: Monitor) -> dict[str, str]:
    return {"selected means": monitor.selection, "evidence": monitors.extent(monitor)}


def monitor_method(monitor: Monitor) -> dict[str, str]:
    return {"confidence": f"{100 * monitor.confidence:g}%", "watched": monitor.source}


def monitor_parts(monitor: Monitor) -> dict[str, Any]:
    """The template's variables for the outcome and for each rule."""
    verdict, tone = monitors.outcome(monitor)
    return {
        "verdict": verdict,
        "tone": tone,
        "meaning": monitors.meaning(monitor),
        "notices": [*monitors.blind_sentences(monitor), *monitors.timeline_notes(monitor)],
        "rules": [_rule(track, monitor) for track in monitor.tracks],
    }


def _rule(track: Track, monitor: Monitor) -> dict[str, Any]:
    alarm, status = monitors.alarm_sentences(track, monitor), monitors.status(track, monitor)
    table = monitors.period_table(track, monitor, MAX_PERIODS_SHOWN)
    return {
        "name": str(track.layout.rule),
        "status": status.replace("ALARM", "alarm"),
        "tone": BAD if alarm or track.blindness else GOOD,
        "alarm": alarm,
        "chart": track.has_figures and chart("", time_chart, track, monitor),
        "table": table,
        "violated": [at for at, cell in enumerate(table["verdict"]) if cell.startswith(VIOLATED)],
        "notes": monitors.track_notes(track, monitor, MAX_PERIODS_SHOWN)[len(alarm) :],
    }
