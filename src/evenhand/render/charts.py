"""Charts as inline SVG, with a picture for each panel, so that a narrow screen can stack them."""

import io
import re
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.figure import Figure

from evenhand.audits.plots import BROKEN, COLOURS, HEIGHT, WIDTH, Legend

STYLE: Any = {
    "svg.hashsalt": "evenhand",
    "font.size": 9,
    "svg.fonttype": "none",
    "text.parse_math": False,
}
STYLE |= {"axes.spines.top": False, "axes.spines.right": False}


class Chart(NamedTuple):
    title: str
    panels: list[Markup]
    legend: Legend


@rc_context(STYLE)
def chart(
    title: str,
    draw: Callable[..., Any],
    *subjects: Any,
    size: tuple[float, float] = (WIDTH, HEIGHT),
) -> Chart:
    """`draw` takes the subjects and then a figure. If it returns a list, that is the legend."""
    figure = Figure(figsize=size, layout="constrained")
    legend = draw(*subjects, figure)
    panels = [axes for axes in figure.axes if axes.get_visible() and axes.axison]
    figure.legends.clear()
    for axes in panels:
        axes.tick_params(labelleft=True, labelbottom=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser sets the text
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
        pictures = [_inline(figure, axes) for axes in panels]
    return Chart(title, pictures, legend if isinstance(legend, list) else [])


def training_curves(history: list[dict[str, Any]], figure: Figure) -> None:
    """The error and the worst violation at each step, with a dot on the chosen step."""
    steps, chosen = (np.array([entry[key] for entry in history]) for key in ("step", "chosen"))
    titles = {"error": "error", "violation": "worst violation (met at 0 and below)"}
    for axes, (key, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        values = np.array([entry[key] for entry in history], dtype=float)
        axes.plot(steps, values, color=COLOURS[0], linewidth=1.2)
        axes.plot(steps[chosen], values[chosen], "o", color=BROKEN, markersize=4)
        axes.set(xlabel="step", ylabel=title)
        axes.xaxis.get_major_locator().set_params(integer=True)
    axes.axhline(0, color="black", linewidth=0.8, linestyle="--")


def _inline(figure: Figure, panel: Any) -> Markup:
    """Matplotlib escapes the text of its labels."""
    for axes in figure.axes:
        axes.set_visible(axes is panel)
    text, no_metadata = io.StringIO(), dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(text, format="svg", metadata=no_metadata, bbox_inches="tight", pad_inches=0.05)
    svg = text.getvalue()
    # HTML needs no namespaces, and without them the page holds no URL at all.
    return Markup(re.sub(r' xmlns(:\w+)?="[^"]*"', "", svg[svg.index("<svg") :]))
