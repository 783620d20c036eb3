"""Rules over time in words: the alarm, each rule's periods, and what the verdicts do not cover."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from evenhand.analyses.monitor.record import NO_ALARM, WAITING, Reading, Track
from evenhand.audits.evidence import NOT_JUDGED
from evenhand.audits.wording.rules import bound_style, reached, some_names, style_of
from evenhand.data.sensitive import UNKNOWN
from evenhand.render.blocks import BAD, GOOD, Styled, TableBlock
from evenhand.render.numbers import percent
from evenhand.utils.checks import Array, listing

if TYPE_CHECKING:
    from evenhand.analyses.monitor.result import Monitor

MAX_NAMED = 5
"""The most groups, or runs of periods, that one sentence names."""


def outcome(monitor: Monitor) -> tuple[str, str]:
    """The outcome of all rules, and its tone."""
    if (first := monitor.first_alarm) is not None:
        return f"Alarm in {monitor.timeline[first].name}", BAD
    blind, count = [one for one in monitor.tracks if one.blindness], len(monitor.tracks)
    if len(blind) == count:
        return (
            f"The rule {_state(blind[0], monitor)}" if count == 1 else "No rule can be judged",
            BAD,
        )
    if blind:
        return f"{len(blind)} of {count} rules {NOT_JUDGED}, and the others have no alarm", BAD
    ends = [end for one in monitor.tracks if (end := one.judged_until) is not None]
    return "No alarm" + (f" up to {monitor.timeline[min(ends)].name}" if ends else ""), GOOD


def blind_sentences(monitor: Monitor) -> list[str]:
    """Each rule that cannot be judged, and why."""
    blind = (one for one in monitor.tracks if one.blindness)
    return [f"The rule '{one.layout.rule}' {_not_judged(one, monitor)}." for one in blind]


def _state(track: Track, monitor: Monitor) -> str:
    assert track.blindness is not None
    since = track.blindness.since
    return f"{NOT_JUDGED} from {monitor.timeline[since].name} on" if since else NOT_JUDGED


def _not_judged(track: Track, monitor: Monitor) -> str:
    assert track.blindness is not None
    return f"{_state(track, monitor)}: {track.blindness.reason}"


def extent(monitor: Monitor) -> str:
    timeline = monitor.timeline
    periods = f"{len(timeline):,} period{'s' * (len(timeline) > 1)}"
    rows = sum(period.rows for period in timeline)
    return f"{rows:,} rows in {periods}, {_span(monitor, 0, len(timeline) - 1)}"


def monitor_sentences(monitor: Monitor) -> list[str]:
    """The outcome in words, the alarm first."""
    said = [f"{outcome(monitor)[0]}. Watched {extent(monitor)}."]
    said += [*blind_sentences(monitor), _meaning(monitor)]
    said += [f"Selected means {monitor.selection}."] if monitor.selection else []
    return [*said, *filter(None, [monitor.source]), *timeline_notes(monitor)]


def _meaning(monitor: Monitor) -> str:
    level = percent(1 - monitor.confidence)
    text = f"While the rules hold, the chance of ever getting an alarm is at most {level}."
    if monitor.first_alarm is None:
        return f"{text} No alarm does not confirm the rules: an audit can."
    return text


def timeline_notes(monitor: Monitor) -> list[str]:
    notes, last = [], monitor.timeline[-1]
    if empty := [at for at, period in enumerate(monitor.timeline) if not period.rows]:
        notes.append(f"There are no rows in {_spans(monitor, empty)}.")
    if last.elapsed < 1:
        notes.append(f"The rows cover only {last.elapsed:.0%} of {last.name} so far.")
    return notes


def status(track: Track, monitor: Monitor) -> str:
    if track.alarm is not None:
        return f"ALARM in {monitor.timeline[track.alarm].name}"
    if track.blindness:
        return _not_judged(track, monitor)
    end = track.judged_until
    return NO_ALARM if end is None else f"{NO_ALARM} up to {monitor.timeline[end].name}"


def state_table(monitor: Monitor) -> TableBlock:
    """A row for each rule, for the top of the page."""
    table: dict[str, list[str]] = {"rule": [], "state": []}
    for track in monitor.tracks:
        tone = GOOD if track.alarm is None and not track.blindness else BAD
        table["rule"].append(str(track.layout.rule))
        table["state"].append(Styled(status(track, monitor), tone))
    return TableBlock(table, style="summary", column_styles={"state": "wraps"})


def _shown(track: Track, limit: int) -> list[int]:
    """The last periods, and the first alarm's."""
    last = range(len(track.readings))[-limit:]
    return [*last] if track.alarm is None or track.alarm in last else [track.alarm, *last]


def period_table(track: Track, monitor: Monitor, limit: int) -> TableBlock:
    """A row for each of a rule's last `limit` periods."""
    shown, style = _shown(track, limit), bound_style(track.layout)
    periods, readings = [monitor.timeline[at] for at in shown], [track.readings[at] for at in shown]
    table = {"period": [one.name for one in periods], "rows": [f"{p.rows:,}" for p in periods]}
    if any(one.known < 1 for one in readings):
        pairs = zip(periods, readings, strict=True)
        table["known"] = [f"{int(100 * one.known)}%" if p.rows else "-" for p, one in pairs]
    if track.layout.rule.against == "overall":
        rates = (one.compared.overall if one.compared else np.nan for one in readings)
        table["overall"] = list(map(style_of(track.layout), rates))
    figures = [one.figures for one in readings]
    table[track.layout.measure] = [style(value) for value, *_ in figures]
    table["interval"] = [style.interval(*limits) for _, *limits in figures]
    table["verdict"] = [_verdict(track.readings[at], at, monitor) for at in shown]
    for at in np.flatnonzero([one.breach is not None for one in readings]):
        for cells in table.values():
            cells[at] = Styled(cells[at], BAD)
    return TableBlock(table, right=("rows", "known", "overall", track.layout.measure))


def _verdict(reading: Reading, at: int, monitor: Monitor) -> str:
    if reading.reason == WAITING:
        return "waiting"
    if reading.breach is None or reading.breach.since == at:
        return reading.verdict
    return f"{reading.verdict} since {monitor.timeline[reading.breach.since].name}"


def track_notes(track: Track, monitor: Monitor, limit: int) -> list[str]:
    """The evidence for the alarm, and the periods and groups that need a reader's eye."""
    notes = [*_alarm_sentences(track, monitor), *_group_notes(track, monitor)]
    if (end := track.judged_until) is not None:
        notes.append(
            f"The rule is judged up to {monitor.timeline[end].name}. The outcomes of later periods are "
            "still arriving."
        )
    if track.blindness and not track.has_figures:
        return notes
    if track.alarm is None and track.missed_overall:
        notes.append(
            f"All periods together miss the bound ({reached(track.layout)}). Chance or a changing mix "
            "of groups may still explain that."
        )
    if len(track.readings) > limit:
        notes.append(f"The last {limit} of {len(track.readings):,} periods are shown.")
    reasons: dict[str, list[int]] = {}
    for at, one in enumerate(track.readings):
        if one.reason and one.reason != WAITING and monitor.timeline[at].rows:
            reasons.setdefault(one.reason.removeprefix(f"{NOT_JUDGED}: "), []).append(at)
    for reason, periods in list(reasons.items())[-MAX_NAMED:]:
        notes.append(f"There is no figure for {_spans(monitor, periods)}: {reason}.")
    if alike := [at for at, one in enumerate(track.readings) if one.constant]:
        notes.append(f"In {_spans(monitor, alike)}, everyone is selected or no one is.")
    if track.obstacle:
        notes.append(f"Some periods together {track.obstacle}.")
    if any(one.evidence and one.known < 1 for one in track.readings):
        notes.append(
            "Rows without an outcome are left out of the values. The intervals and any alarm hold "
            "whatever those outcomes are."
        )
    return [*notes, *track.layout.rule.grouping.assumptions(track.layout.rule.metric)]


def _alarm_sentences(track: Track, monitor: Monitor) -> list[str]:
    """What raised the first alarm, and whether it still stands."""
    if (first := track.alarm) is None:
        return []
    breach = track.readings[first].breach
    assert breach is not None
    evidence, style = breach.evidence, style_of(breach.evidence)
    shown = np.array(list(dict.fromkeys([*evidence.setters, *np.flatnonzero(breach.starts >= 0)])))
    named = zip(
        evidence.groups.names(shown[:MAX_NAMED]), evidence.rates.values[shown], strict=False
    )
    rates = _joined([f"{name!r} {style(value)}" for name, value in named], len(shown))
    said = [f"The alarm rests on {_span(monitor, breach.since, first)}: {reached(evidence)}"]
    said[0] += f", with {rates}." if len(evidence.groups) > 1 else "."
    if breach.provisional:
        said.append("Some of those rows or outcomes are missing, and it may change as they come.")
    last = max(at for at, one in enumerate(track.readings) if one.breach)
    if any(one.verdict == NO_ALARM for one in track.readings[last:]):
        said.append(f"The rule was last violated in {monitor.timeline[last].name}.")
    return said


def _group_notes(track: Track, monitor: Monitor) -> Iterator[str]:
    layout, times = track.layout, np.flatnonzero(track.present.any(axis=1))
    present, listed = track.present[:, layout.listed], layout.listed
    if track.trained is not None:
        known = set(track.trained)
        if new := [name for name in layout.fixed.names() if name not in known]:
            yield f"Not among the groups in training, and watched all the same: {listing(new)}."
    if not times.size:
        return
    seen, first = present.any(axis=0), present.argmax(axis=0)
    if (late := seen & (first > times[0])).any():
        yield f"New groups: {_dated(track, monitor, listed[late], first[late], 'from')}."
    last = len(present) - 1 - present[::-1].argmax(axis=0)
    if (gone := seen & (last < times[-1])).any():
        named = _dated(track, monitor, listed[gone], last[gone], "last seen in")
        yield f"Groups without recent rows: {named}."
    if not seen.all():
        yield f"Without any rows: {some_names(layout.groups, listed[~seen], MAX_NAMED)}."
    small = [
        one.small[listed] & there
        for one, there in zip(track.readings, present, strict=True)
        if one.small is not None
    ]
    if (rare := np.any(small, axis=0)).any():
        named = some_names(layout.groups, listed[rare], MAX_NAMED)
        yield f"Too small to compare in some periods: {named}."
    if layout.fixed.undersized:
        yield "Groups that were left out as too small are not covered."
    if layout.left_out and UNKNOWN in layout.left_out.names:
        yield "Rows whose group is unknown are left out."


def _dated(track: Track, monitor: Monitor, groups: Array, times: Array, word: str) -> str:
    """Groups, each with a period, the latest first."""
    order = np.argsort(-times, kind="stable")[:MAX_NAMED]
    pairs = zip(track.layout.groups.names(groups[order]), times[order], strict=True)
    return _joined([f"{n!r} {word} {monitor.timeline[at].name}" for n, at in pairs], len(groups))


def _joined(texts: Sequence[str], count: int) -> str:
    return ", ".join(texts) + f" and {count - len(texts):,} more" * (count > len(texts))


def _span(monitor: Monitor, first: int, last: int) -> str:
    return " to ".join(monitor.timeline[at].name for at in dict.fromkeys([first, last]))


def _spans(monitor: Monitor, periods: Sequence[int]) -> str:
    """Rising positions, as runs of periods."""
    runs = [list(run) for _, run in groupby(enumerate(periods), lambda pair: pair[1] - pair[0])]
    return _joined([_span(monitor, run[0][1], run[-1][1]) for run in runs[:MAX_NAMED]], len(runs))
