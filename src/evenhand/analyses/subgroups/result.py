"""The result of a scan: its findings as a frame, as a grouping, in words and as a chart."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from textwrap import fill
from typing import Any

import numpy as np

from evenhand.analyses.subgroups.screening import limits
from evenhand.analyses.subgroups.search import MAX_FINDINGS, Outcome
from evenhand.analyses.subgroups.testing import POWER
from evenhand.render import charts
from evenhand.render.blocks import Block, Document, Section, TableBlock, quiet
from evenhand.render.document import Documented
from evenhand.render.frames import as_frame, as_records
from evenhand.render.numbers import Style, number
from evenhand.rules.groupings.subgroups import Subgroups
from evenhand.utils.checks import Array, listing


@dataclass(frozen=True, eq=False, repr=False)
class Scan(Documented):
    """The groups that are shown to lie past a bound. `evenhand.scan` returns one.

    Print it for a summary, or call `to_frame` for the figures.

    Attributes
    ----------
    grouping : Subgroups
        The findings under their names, for use as a rule's `by`. Without findings it is empty, and
        false in an `if`.
    columns : list of str
        The columns that were searched.
    notes : list of str
        What was passed over, and why.
    confidence : float
        The least chance that no finding is false.

    Examples
    --------
    >>> import evenhand as eh
    >>> people = {"sex": ["f"] * 100 + ["m"] * 300}
    >>> found = eh.scan("selection_rate", None, [0] * 90 + [1] * 310, features=people, gap=0.1)
    >>> found.to_frame()[["group", "n", "value", "overall"]].to_numpy().tolist()
    [['sex=f', 100, 0.1, 0.775]]
    """

    outcomes: Sequence[Outcome]
    columns: list[str]
    rows: int
    persons: int | None
    min_size: int
    confidence: float
    notes: list[str]
    selection: str = ""
    source: str = ""
    """Both are as in `Audit`."""

    @property
    def grouping(self) -> Subgroups:
        """The findings as groups for a rule."""
        return Subgroups({one.name: one.conditions for each in self.outcomes for one in each.found})

    def to_frame(self, *, backend: str | None = None) -> Any:
        """Return a row for each finding, strongest first.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, optional
            The library of the frame. The default is the first of these that is installed.

        Returns
        -------
        data frame
            The `group`, its `n` rows in the metric's denominator, its `value` and the `overall` one.
            `low` and `high` are limits of the value that allow for the group having been picked. A
            scan of several classes has their findings in turn, and a last column `rule`.
        """
        columns = self._columns()
        if len(self.outcomes) == 1:
            del columns["rule"]
        return as_frame(columns, backend)

    def _columns(self) -> dict[str, Array]:
        rows = [
            (one.name, one.n, one.value, each.overall, one.low, one.high, str(each.rule))
            for each in self.outcomes
            for one in each.found
        ]
        kinds = {
            "group": object,
            "n": int,
            **dict.fromkeys(("value", "overall", "low", "high"), float),
        }
        kinds["rule"] = object
        return {k: np.array([row[at] for row in rows], kinds[k]) for at, k in enumerate(kinds)}

    def plot(self, figure: Any = None) -> Any:
        """Draw each finding with its interval or, without findings, the gaps that could be missed.

        Parameters
        ----------
        figure : matplotlib.figure.Figure, optional
            An empty figure to draw on. The default is a new one.

        Returns
        -------
        matplotlib.figure.Figure
        """
        drawn = [_chart(one, str(one.rule)) for one in self.outcomes]
        height = len(drawn) * (max(chart.size[1] for chart in drawn) + 0.4)
        return charts.stacked_charts(
            drawn, charts.figure_or_new(figure, (charts.WIDTH + 1, height))
        )

    def as_dict(self) -> dict[str, Any]:
        """Return the object that `evenhand scan --json` prints.

        Returns
        -------
        dict
            `met` (whether nothing was found), `summary`, `confidence`, `selection`, `columns`, `notes`,
            the findings under `rows`, and their conditions under `groups`. For each rule, `rules` has
            its `n`, its `overall` rate and, by the size of a group, the gaps that are `detectable`.
        """
        rules = [
            {"rule": str(one.rule), "n": one.n, "overall": one.overall}
            | {"detectable": as_records(_detectable(one))}
            for one in self.outcomes
        ]
        return {
            "met": not self.grouping,
            "summary": self._sentences(),
            "confidence": self.confidence,
            "selection": self.selection or None,
            "columns": self.columns,
            "notes": self.notes,
            "rules": rules,
            "rows": as_records(self._columns()),
            "groups": self.grouping.groups,
        }

    @property
    def extent(self) -> str:
        return f"{self.rows:,} rows" + (f" of {self.persons:,} persons" if self.persons else "")

    @property
    def headline(self) -> str:
        count = len(self.grouping)
        groups = {0: "No group is", 1: "1 group is"}.get(count, f"{count} groups are")
        return f"{groups} shown to be past the bound"

    def _sentences(self) -> list[str]:
        depth = max(one.depth for one in self.outcomes)
        conditions = f"up to {depth} conditions" if depth > 1 else "one condition"
        return [
            f"{self.headline} on these {self.extent}, at {100 * self.confidence:g}% confidence for "
            "the whole search.",
            f"Searched groups of {self.min_size:,} or more rows, with {conditions} on "
            f"{listing(self.columns, 30)}.",
            *filter(None, [self.source, self.selection and f"Selected means {self.selection}."]),
        ]

    def document(self, page: bool = False) -> Document:
        yield Section("", [*self._sentences(), *self.notes])
        for one in self.outcomes:
            values = [one.overall, *(found.value for found in one.found)]
            style = (
                Style.of([*values, *_detectable(one)["simple"]])
                if one.rule.metric.of_scores
                else number
            )
            blocks = _findings(one, style) if one.found else _missed(one, style)
            status = f"{len(one.found) or 'none'} found (overall {style(one.overall)})"
            yield Section(str(one.rule), [*blocks, *[_chart(one, "")] * page], status)


def _findings(outcome: Outcome, style: Style) -> list[Block]:
    found = outcome.found
    table = {
        "group": [one.name for one in found],
        "n": [f"{one.n:,}" for one in found],
        "value": [style(one.value) for one in found],
        "interval": [style.interval(one.low, one.high) for one in found],
    }
    notes = [
        "The intervals allow for the search. A picked group's value tends to overstate its gap."
    ]
    missed = [(n, gap) for n, (_, gap) in outcome.detectable.items() if np.isfinite(gap)]
    if sizes := [
        f"{style(gap, fewer=1)} in {n:,} rows" for n, gap in missed[:-1][-3::2] + missed[-1:]
    ]:
        notes.append(f"Other groups' gaps could have been missed, up to about {', '.join(sizes)}.")
    if len(found) == MAX_FINDINGS:
        notes.append(f"The search stops at {MAX_FINDINGS} findings, so there may be more.")
    return [TableBlock(table, ("n", "value"), style="groups"), *quiet(notes)]


def _detectable(outcome: Outcome) -> dict[str, Array]:
    simple, deepest = np.reshape(list(outcome.detectable.values()), (-1, 2)).T
    return {"n": np.array(list(outcome.detectable), int), "simple": simple, "deepest": deepest}


def _curves(outcome: Outcome) -> dict[str, Array]:
    """The gaps that could be missed, under the number of a group's conditions in words."""
    gaps = _detectable(outcome)
    deepest = {f"{outcome.depth} conditions": gaps["deepest"]} if outcome.depth > 1 else {}
    return {"1 condition": gaps["simple"]} | deepest


def _missed(outcome: Outcome, style: Style) -> list[Block]:
    table = {"rows in the group": [f"{n:,}" for n in outcome.detectable]}
    for name, gaps in _curves(outcome).items():
        table[name] = [style(gap, fewer=1) if np.isfinite(gap) else "any" for gap in gaps]
    said = (
        "That does not confirm the rule. The scan could have missed gaps from the overall rate up to "
        f"about these sizes, at which it has {POWER:.0%} power:"
    )
    return [said, TableBlock(table, list(table), style="groups")]


def _chart(outcome: Outcome, heading: str) -> charts.Chart:
    if not outcome.found:
        return charts.Chart(heading, partial(_draw_missed, outcome))
    size = charts.WIDTH, 1.2 + 0.42 * len(outcome.found)
    return charts.Chart(heading, partial(_draw_findings, outcome), size)


def _draw_findings(outcome: Outcome, figure: Any) -> charts.Legend:
    axes, found = figure.subplots(), outcome.found
    places = np.arange(len(found))
    axes.hlines(places, [one.low for one in found], [one.high for one in found], charts.BROKEN)
    axes.plot([one.value for one in found], places, "o", color=charts.BROKEN)
    axes.axvline(outcome.overall, color=charts.FAIR, linewidth=1)
    ends = limits(outcome.rule, outcome.overall)
    charts.shade(axes.axvspan, axes.set_xlim, (ends.get(-1), ends.get(1)))
    names = [fill(charts.shortened(one.name, 90), 48) for one in found]
    axes.set_yticks(places, names, parse_math=False, fontsize=8)
    axes.set_ylim(len(found) - 0.5, -0.5)
    axes.set_xlabel(outcome.rule.metric.name, parse_math=False)
    charts.short_ticks(axes.xaxis)
    return [("finding", charts.BROKEN), ("overall", charts.FAIR), ("allowed", charts.ALLOWED)]


def _draw_missed(outcome: Outcome, figure: Any) -> charts.Legend:
    axes, curves, sizes = figure.subplots(), _curves(outcome), list(outcome.detectable)
    for gaps, colour in zip(curves.values(), charts.COLOURS, strict=False):
        axes.plot(np.where(np.isfinite(gaps), gaps, np.nan), "o-", color=colour)
    axes.set_xticks(range(len(sizes)), [f"{n:,}" for n in sizes])
    axes.set(xlabel="rows in the group", ylabel="gap that could be missed", ylim=(0, None))
    charts.short_ticks(axes.yaxis)
    return list(zip(curves, charts.COLOURS, strict=False))
