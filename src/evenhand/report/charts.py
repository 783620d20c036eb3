"""Charts as inline SVG. No text of the user's goes into them."""

import io
import re
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.figure import Figure

from evenhand.results.frontier import Frontier

STYLE: Any = {
    "svg.hashsalt": "evenhand",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def training_curves(history: list[dict[str, Any]]) -> Markup:
    with rc_context(STYLE):
        figure = Figure(figsize=(8, 2.4), layout="constrained")
        steps, chosen = [entry["step"] for entry in history], [entry["chosen"] for entry in history]
        titles = {"error": "error", "violation": "worst violation (met at 0 and below)"}
        for axes, (key, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
            values = np.array([entry[key] for entry in history], dtype=float)
            axes.plot(steps, values, color="#1f5fa8", linewidth=1.2)
            axes.plot(
                np.compress(chosen, steps), values[chosen], "o", color="#b3261e", markersize=4
            )
            axes.set(xlabel="step", title=title)
            axes.xaxis.get_major_locator().set_params(integer=True)
        axes.axhline(0, color="black", linewidth=0.8, linestyle="--")
        return _inline(figure)


def frontier_chart(frontier: Frontier) -> Markup:
    with rc_context(STYLE):
        figure = Figure(figsize=(8, 2.8), layout="constrained")
        frontier.plot(figure.subplots())
        return _inline(figure)


def _inline(figure: Figure) -> Markup:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    svg = text.getvalue()
    # In HTML the namespaces go without saying, and the page then names no address at all.
    return Markup(re.sub(r' xmlns(:\w+)?="[^"]*"', "", svg[svg.index("<svg") :]))
