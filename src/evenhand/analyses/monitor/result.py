"""The result of monitoring: its alarm, and its readings as frames, in words and as charts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from evenhand.analyses.monitor import wording as monitors
from evenhand.analyses.monitor.plots import time_chart
from evenhand.analyses.monitor.record import Period, Track
from evenhand.audits.findings import COLUMNS
from evenhand.render.blocks import Block, Document, Section
from evenhand.render.charts import Chart, stacked_charts
from evenhand.render.document import Documented
from evenhand.render.frames import as_frame, as_records, joined
from evenhand.utils.checks import Array

FRAME_COLUMNS = ("period", *COLUMNS[:8], "since", *COLUMNS[8:])
MAX_PERIODS, MAX_PERIODS_ON_PAGE = 12, 36
"""Of monthly periods, a year and three years."""


@dataclass(frozen=True, eq=False, repr=False)
class Monitor(Documented):
    """Rules over time. `evenhand.monitor` returns one.

    Print it for a summary, or call `to_frame` for the figures.

    Attributes
    ----------
    alarm : label or None
        The first period in which a rule is shown to be broken. A label may be 0, so test it with
        `is not None`. No alarm does not confirm the rules: `evenhand.audit` can.
    unjudged : dict of str to str
        The rules that cannot be judged now, each by its name with the reason. They can raise no alarm,
        so a scheduled job should check that this is empty. Outcomes that are still arriving, or one
        thin period, put no rule here.
    periods : list
        The labels of the periods in the order of time, those of empty ones included.
    confidence : float
        The least chance that no false alarm is ever raised.

    Examples
    --------
    >>> import evenhand as eh
    >>> rule = eh.Bound("selection_rate", at_least=0.5)
    >>> watched = eh.monitor(rule, None, [1, 0] * 50 + [0] * 50, period=[1] * 50 + [2] * 50 + [4] * 50)
    >>> watched.alarm, watched.periods
    (4, [1, 2, 3, 4])
    >>> list(watched.summary()["verdict"])
    ['no alarm', 'no alarm', 'undefined', 'violated']
    """

    timeline: Sequence[Period]
    tracks: Sequence[Track]
    confidence: float
    selection: str = ""
    source: str = ""
    """Both are as in `Audit`."""

    @property
    def periods(self) -> list[Any]:
        """The labels of the periods in the order of time, those of empty ones included."""
        return [period.label for period in self.timeline]

    @property
    def first_alarm(self) -> int | None:
        """The position of `alarm` among the periods."""
        return min((one.alarm for one in self.tracks if one.alarm is not None), default=None)

    @property
    def alarm(self) -> Any:
        """The first period in which a rule is shown to be broken, or None."""
        return None if (at := self.first_alarm) is None else self.timeline[at].label

    @property
    def unjudged(self) -> dict[str, str]:
        """The rules that cannot be judged now, each by its name with the reason."""
        return {str(t.layout.rule): t.blindness.reason for t in self.tracks if t.blindness}

    def to_frame(self, *, backend: str | None = None) -> Any:
        """Return a row for each period, rule and group, whether or not the group has rows then.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, optional
            The library of the frame. The default is the first of these that is installed.

        Returns
        -------
        data frame
            The column `period`, and those of `Audit.to_frame` for that period's own rows. The
            intervals hold together over all periods. The `verdict` is "violated", "no alarm",
            "undefined" or, for a group that is too small, "left out". A group is violated on the
            evidence of the periods from `since` to this one.
        """
        return self._frame(self._columns(), backend)

    def summary(self, *, backend: str | None = None) -> Any:
        """Return a row for each period and rule, with the rule's own figure.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, optional
            As in `to_frame`.

        Returns
        -------
        data frame
            The columns `period`, `rule`, `measure`, `value`, `low`, `high`, `verdict` and `since`.
            `known` is the share of the rows that have the outcome which the rule needs, and `reason`
            says why a figure is undefined.
        """
        return self._frame(self._summary(), backend)

    def plot(self, figure: Any = None) -> Any:
        """Draw each rule over time with its allowed band and its alarms, beside the groups' rates.

        Parameters
        ----------
        figure : matplotlib.figure.Figure, optional
            An empty figure to draw on. The default is a new one.

        Returns
        -------
        matplotlib.figure.Figure
        """
        titles = (f"{one.layout.rule}: {monitors.status(one, self)}" for one in self.tracks)
        drawings = (partial(time_chart, one, self) for one in self.tracks)
        return stacked_charts(list(map(Chart, titles, drawings)), figure)

    def as_dict(self) -> dict[str, Any]:
        """Return the object that `evenhand monitor --json` prints.

        Returns
        -------
        dict
            `alarm`, `unjudged`, `met` (whether there is neither), `confidence`, `selection`, `periods`,
            the rows of `summary()` under `rules`, and those of `to_frame()` under `rows`. `states` has
            each rule's `alarm`, `unjudged_since`, `reason`, `judged_until` and `notes`, and `summary`
            the opening sentences. Periods are given by their names, and undefined figures are None.
        """
        names, first = [period.name for period in self.timeline], self.first_alarm
        return {
            "alarm": None if first is None else names[first],
            "unjudged": self.unjudged,
            "met": first is None and not self.unjudged,
            "summary": monitors.monitor_sentences(self),
            "confidence": self.confidence,
            "selection": self.selection or None,
            "periods": names,
            "period_rows": [period.rows for period in self.timeline],
            "states": list(map(self._state, self.tracks)),
            "rules": as_records(_labelled(self._summary(), names)),
            "rows": as_records(_labelled(self._columns(), names)),
        }

    def _state(self, track: Track) -> dict[str, Any]:
        blind = track.blindness
        places = {"alarm": track.alarm, "unjudged_since": blind.since if blind else None}
        places["judged_until"] = track.judged_until
        return {
            "rule": str(track.layout.rule),
            **{key: None if at is None else self.timeline[at].name for key, at in places.items()},
            "reason": blind and blind.reason,
            "notes": monitors.track_notes(track, self, len(self.timeline)),
        }

    def _columns(self) -> dict[str, Array]:
        parts = [track.frame(at) for at in range(len(self.timeline)) for track in self.tracks]
        return joined(parts, FRAME_COLUMNS)

    def _summary(self) -> dict[str, Array]:
        parts = [track.summary() for track in self.tracks]
        return {name: np.column_stack([one[name] for one in parts]).ravel() for name in parts[0]}

    def _frame(self, columns: dict[str, Array], backend: str | None) -> Any:
        """Only pandas has a type for its own periods, which other libraries get as text."""
        if not hasattr(self.periods[0], "ordinal"):
            return as_frame(_labelled(columns, self.periods), backend)
        frame = as_frame(_labelled(columns, [period.name for period in self.timeline]), backend)
        if not hasattr(frame, "assign"):
            return frame
        kind = f"period[{self.periods[0].freqstr}]"
        labels = np.array([*self.periods, None], object)
        own = frame.assign(period=labels[columns["period"]], since=labels[columns["since"]])
        return own.astype({"period": kind, "since": kind})

    def document(self, page: bool = False) -> Document:
        summary = [monitors.state_table(self)] if page else []
        yield Section("", [*summary, *monitors.monitor_sentences(self)])
        limit = MAX_PERIODS_ON_PAGE if page else MAX_PERIODS
        for track in self.tracks:
            blocks: list[Block] = []
            if page:
                chart = Chart("", partial(time_chart, track, self))
                blocks.append(chart if track.has_figures else "No period has a figure.")
            if track.has_figures:
                blocks.append(monitors.period_table(track, self, limit))
            blocks += monitors.track_notes(track, self, limit)
            yield Section(str(track.layout.rule), blocks, monitors.status(track, self))


def _labelled(columns: dict[str, Array], labels: Sequence[Any]) -> dict[str, Any]:
    """The columns, with the periods' labels in the place of their positions."""
    own = pa.array(labels)
    named = ("period", "since")
    return columns | {k: own.take(pa.array(columns[k], mask=columns[k] < 0)) for k in named}
