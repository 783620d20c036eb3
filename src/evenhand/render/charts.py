"""What all charts share: colours, sizes and helpers. matplotlib is imported only to draw."""

from collections.abc import Callable, Sequence
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c564b")
"""For groups. The first six stay apart under the common kinds of colour blindness."""
FAIR, PLAIN, ALLOWED, BROKEN = "#1c1c1c", "#8a8a8a", "#dcefe1", "#b3261e"
WIDTH, HEIGHT = 8.0, 2.7
"""In inches: two panels side by side fit the width of the page."""
COMPACT = {"frameon": False, "fontsize": 8, "borderaxespad": 0, "columnspacing": 1}

Legend = list[tuple[str, str]]
"""Names of groups, with their colours."""


class Chart(NamedTuple):
    """`draw` draws on an empty figure, and returns the legend.

    The page sets the legend as HTML, where the names of groups need no font of matplotlib's.
    """

    title: str
    draw: Callable[[Any], Legend]
    size: tuple[float, float] = (WIDTH, HEIGHT)
    caption: str = ""


def figure_or_new(figure: Any, size: tuple[float, float]) -> Any:
    if figure is not None:
        return figure
    from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout="constrained")


def stacked_charts(charts: Sequence[Chart], figure: Any) -> Any:
    """Draw each chart under its title, on a new figure unless one is given."""
    figure = figure_or_new(figure, (WIDTH + 1, (HEIGHT + 0.4) * len(charts)))
    rows = figure.subfigures(len(charts), squeeze=False)[:, 0]
    for row, chart in zip(rows, charts, strict=True):
        row.suptitle(fill(chart.title, 100), fontsize=10, fontweight="bold", parse_math=False)
        if legend := chart.draw(row):
            _add_legend(row.axes[-1], legend)
    return figure


def _add_legend(axes: Any, legend: Legend) -> None:
    from matplotlib.lines import Line2D

    lines, names = [Line2D([], [], color=c) for _, c in legend], [shortened(n) for n, _ in legend]
    box = axes.legend(lines, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    for text in box.get_texts():
        text.set(parse_math=False, fontsize=8)


def shortened(name: str, length: int = 40) -> str:
    """The name without its middle, if it is too long."""
    return name if len(name) <= length else f"{name[: length // 2 - 1]}…{name[-(length // 2) :]}"


def shade(span: Any, view: Any, limits: tuple[Any, Any]) -> None:
    """Shade what is allowed along one axis, given that axis' `span` and `view` methods."""
    ends = [*view(), *(end for end in limits if end is not None)]
    room = 0.08 * np.ptp(ends)
    shown = min(ends) - room, max(ends) + room
    band = (edge if end is None else end for end, edge in zip(limits, shown, strict=True))
    span(*band, color=ALLOWED, zorder=0)
    view(shown)


def short_ticks(axis: Any) -> None:
    """Write large ticks as 40k or 1.2M, since those of dollars would run into one another."""
    from matplotlib.ticker import EngFormatter

    if np.abs(axis.get_view_interval()).max() >= 10_000:
        axis.set_major_formatter(EngFormatter(sep=""))
