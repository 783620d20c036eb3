"""The result of a comparison: its verdicts as frames, in words and as a chart."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from evenhand.analyses.compare import wording
from evenhand.analyses.compare.record import Doubt, Fairer, Standing, Swaps, deciding_rules
from evenhand.audits.plots import allowed_range
from evenhand.audits.wording.quality import title_of
from evenhand.render.blocks import Document, Section
from evenhand.render.charts import (
    COLOURS,
    FAIR,
    HEIGHT,
    PLAIN,
    WIDTH,
    Chart,
    Legend,
    figure_or_new,
    shade,
    shortened,
)
from evenhand.render.document import Documented
from evenhand.render.frames import as_frame, as_records, joined
from evenhand.rules.declarations import Rule

MAX_PANELS = 3
"""The most rules that a chart shows. More panels side by side would be too narrow to read."""


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Documented):
    """Challengers against a champion, from `evenhand.compare`. Print it for a summary.

    Attributes
    ----------
    viable : list of str
        The names of the challengers that are shown to be fairer and to lose no more than the
        tolerance, and that break no rule which the champion keeps.
    measure : {"auc", "accuracy", "r2", "deviance_explained"}
        What is compared: for two classes, for more classes, for numbers, and for tariffs.
    tolerance : float or None
        The loss of that measure which was declared acceptable.
    confidence : float
        The level of each challenger's interval, and of its test of being fairer.

    Examples
    --------
    >>> import evenhand as eh
    >>> scores = {"old": [4, 3, 2, 1], "new": [4, 2, 3, 1]}
    >>> rule = eh.Parity("selection_rate", by="sex", gap=0.1)
    >>> people = {"sex": ["m", "m", "f", "f"]}
    >>> found = eh.compare(scores, rule, None, [1, 0, 1, 0], sensitive_features=people, top=0.5)
    >>> found.to_frame(backend="pyarrow").select(["met", "auc"]).to_pydict()
    {'met': [False, True], 'auc': [0.75, 1.0]}
    >>> found.swaps(backend="pyarrow").select(["group", "gained", "lost"]).to_pydict()
    {'group': ['f', 'm'], 'gained': [1, 0], 'lost': [0, 1]}
    """

    rules: Sequence[Rule]
    standings: Sequence[Standing]
    """The champion's comes first."""
    measure: str
    tolerance: float | None
    lead: float
    """How much better the champion is than the best constant."""
    confidence: float
    rows: int
    persons: int | None
    top: float | None
    """The share of the rows that the user asked each model to select."""
    selects: str | None
    """The selected class, quoted."""
    of_decisions: bool
    """Whether the measure is of the models' decisions, because the champion has no scores."""
    doubt: Doubt | None
    swapped: Sequence[Swaps]

    @property
    def champion(self) -> Standing:
        return self.standings[0]

    @property
    def viable(self) -> list[str]:
        """The names of the viable challengers, in the order in which they were given."""
        return [one.name for one in self.standings if self.is_viable(one)]

    def is_viable(self, one: Standing) -> bool:
        fairer = one.fairer == Fairer.SHOWN and not self.newly_broken(one)
        return fairer and self.is_within_tolerance(one) and self.doubt is None

    @property
    def accepted_loss(self) -> float:
        """A constant keeps most rules, so no tolerance accepts more loss than a constant has."""
        return min(self.tolerance or 0, self.lead)

    def is_within_tolerance(self, one: Standing) -> bool:
        return bool(one.low >= -self.accepted_loss)

    def newly_broken(self, one: Standing) -> list[int]:
        """The positions of the rules that the champion keeps and this model does not."""
        pairs = enumerate(zip(self.champion.worst, one.worst, strict=True))
        return [at for at, (old, new) in pairs if old.status.met and not new.status.met]

    def to_frame(self, *, backend: str | None = None) -> Any:
        """Return a row for each model, the champion first.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, optional
            The library of the frame. The default is the first of these that is installed.

        Returns
        -------
        data frame
            The columns `model`, `met`, the `measure` under its own name, and its `change` from
            the champion's with the paired interval from `change_low` to `change_high`. Then for each
            rule the gap, ratio or value of its worst group. Last come `selected` (the share of the
            rows, if models select), `fairer` (whether that is shown) and `viable`.
        """
        return as_frame(self.columns(), backend)

    def columns(self) -> dict[str, list[Any]]:
        """Return the columns of `to_frame()` without building a frame.

        Returns
        -------
        dict of str to list
        """
        models, fields = self.standings, {"model": "name", "met": "met", self.measure: "quality"}
        fields |= {"change": "change", "change_low": "low", "change_high": "high"}
        found = {title: [getattr(one, field) for one in models] for title, field in fields.items()}
        for at, rule in enumerate(self.rules):
            found[str(rule)] = [one.worst[at].attained for one in models]
        found["selected"] = [np.nan if one.selected is None else one.selected for one in models]
        found["fairer"] = [one.fairer == Fairer.SHOWN for one in models]
        return found | {"viable": list(map(self.is_viable, models))}

    def swaps(self, *, backend: str | None = None) -> Any:
        """Return who gains and who loses if a challenger replaces the champion, group by group.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, optional
            As in `to_frame`.

        Returns
        -------
        data frame
            A row for each challenger (`model`), grouping of the rules (`by`), `group` and, of three or
            more, `class`. Of the `n` rows, `gained` are selected by the challenger alone and `lost` by
            the champion alone. `gained_positive` and `lost_positive` count those of them whose label
            is the selected class. `before` and `after` are the weighted shares selected. For
            regressors without `top`, a gain is a higher prediction, and those two are the mean ones.
        """
        if not self.swapped:
            raise ValueError(
                "The models have only scores, so no one is selected. Give compare a top."
            )
        return as_frame(joined([part.columns() for part in self.swapped]), backend)

    def as_dict(self) -> dict[str, Any]:
        """Return the comparison as the object that `evenhand compare --json` prints.

        Returns
        -------
        dict
            `met` (by any model), `viable`, `measure`, `tolerance` and `confidence`, with the rows of
            `to_frame()` under `rows` and those of `swaps()` under `swaps`. Undefined figures are None.
        """
        found = {
            key: getattr(self, key) for key in ("viable", "measure", "tolerance", "confidence")
        }
        swaps = (
            as_records(joined([part.columns() for part in self.swapped])) if self.swapped else []
        )
        met = any(one.met for one in self.standings)
        return {"met": met} | found | {"rows": as_records(self.columns()), "swaps": swaps}

    def plot(self, figure: Any = None) -> Any:
        """Draw a row for each model: its change with the interval, and its value under each rule.

        What the tolerance and the rules allow is shaded. Of more than three rules, those that decide
        what is fairer come first.

        Parameters
        ----------
        figure : matplotlib.figure.Figure, optional
            An empty figure to draw on. The default is a new one.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from matplotlib.lines import Line2D

        figure = figure_or_new(figure, (WIDTH, _height(self)))
        names, colours = zip(*_draw(self, figure), strict=True)
        dots = [Line2D([], [], color=colour, marker="o", ls="") for colour in colours]
        figure.legend(dots, names, loc="outside upper right", ncols=3, frameon=False, fontsize=8)
        return figure

    def document(self, page: bool = False) -> Document:
        yield Section("", wording.comparison_sentences(self))
        yield Section("", [wording.comparison_table(self)])
        yield Section("", wording.rule_legend(self.rules))
        yield Section("", wording.comparison_notes(self))
        if page:
            size = WIDTH / 2 * (1 + min(len(self.rules), MAX_PANELS)), _height(self)
            yield Section("", [Chart("Against the champion", partial(_draw, self), size)])
        yield from wording.swap_sections(self)


def _height(record: Comparison) -> float:
    return max(HEIGHT, 1.1 + 0.22 * len(record.standings))


def _draw(record: Comparison, figure: Any) -> Legend:
    """A panel for the changes, and one for each of a few rules."""
    models, rows = record.standings, np.arange(len(record.standings))
    first = [*deciding_rules(record.champion.worst), *range(len(record.rules))]
    shown = sorted(list(dict.fromkeys(first))[:MAX_PANELS])
    left, *others = figure.subplots(1, 1 + len(shown), sharey=True)
    kinds = {"champion": FAIR, "viable": COLOURS[0], "not viable": PLAIN}
    colours = [FAIR, *(COLOURS[0] if record.is_viable(one) else PLAIN for one in models[1:])]
    left.hlines(rows, [one.low for one in models], [one.high for one in models], colours)
    title = f"change in {title_of(record.measure)}\n(tolerated where shaded)"
    _panel(left, [one.change for one in models], colours, (-record.accepted_loss, None), title)
    names = [shortened(one.name, 28) for one in models]
    left.set_yticks(rows, names, parse_math=False, fontsize=8)
    left.set_ylim(len(rows) - 0.5, -0.5)
    for axes, at in zip(others, shown, strict=True):
        name, limits = allowed_range(record.rules[at])
        title = f"rule {at + 1}: worst {name}\n(allowed where shaded)"
        _panel(axes, [one.worst[at].attained for one in models], colours, limits, title)
    return [(name, colour) for name, colour in kinds.items() if colour in colours]


def _panel(axes: Any, values: list[float], colours: list[str], limits: Any, title: str) -> None:
    """Each model's dot, a line through the champion's, and a band between the `limits`."""
    axes.scatter(values, np.arange(len(values)), 22, colours, zorder=3)
    axes.axvline(np.nan_to_num(values[0]), color=FAIR, lw=0.6, ls=":")
    shade(axes.axvspan, axes.set_xlim, limits)
    axes.set_xlabel(title)
    axes.locator_params("x", nbins=3)
