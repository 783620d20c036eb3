"""A document as one self-contained HTML page. The template escapes all text."""

import io
import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.figure import Figure

from evenhand.render import blocks
from evenhand.render.charts import Chart, Legend

STYLE: Any = {
    "svg.hashsalt": "evenhand",
    "font.size": 9,
    "svg.fonttype": "none",
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def as_page(title: str, about: Mapping[str, Any], document: blocks.Document) -> str:
    """`about` has the facts that stand under the title."""
    return TEMPLATES.get_template("page.html").render(title=title, about=about, document=document)


@rc_context(STYLE)
def _drawn(chart: Chart) -> tuple[list[Markup], Legend]:
    """An SVG picture for each panel, so that a narrow screen can stack them, and the legend."""
    figure = Figure(figsize=chart.size, layout="constrained")
    legend = chart.draw(figure)
    panels = [axes for axes in figure.axes if axes.get_visible() and axes.axison]
    figure.legends.clear()
    for axes in panels:
        axes.tick_params(labelleft=True, labelbottom=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser sets the text
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
        return [_inline(figure, axes) for axes in panels], legend


def _inline(figure: Figure, panel: Any) -> Markup:
    """One panel as SVG. That is safe as markup, since matplotlib escapes the text of its labels."""
    for axes in figure.axes:
        axes.set_visible(axes is panel)
    text, no_metadata = io.StringIO(), dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(text, format="svg", metadata=no_metadata, bbox_inches="tight", pad_inches=0.05)
    svg = text.getvalue()
    # HTML needs no namespaces, and without them the page holds no URL at all.
    return Markup(re.sub(r' xmlns(:\w+)?="[^"]*"', "", svg[svg.index("<svg") :]))


def _place(value: float, axis: tuple[float, float]) -> float:
    """Where a value lies along a strip, in percent of its width. 4% at each end is room for a mark."""
    return round(float(np.clip(4 + 92 * (value - axis[0]) / (axis[1] - axis[0] or 1), 0, 100)), 1)


TEMPLATES = Environment(
    loader=PackageLoader(__package__, "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
)
TEMPLATES.globals.update(
    blocks=blocks, drawn=_drawn, isinstance=isinstance, isnan=np.isnan, zip=zip
)
TEMPLATES.filters["place"] = _place
