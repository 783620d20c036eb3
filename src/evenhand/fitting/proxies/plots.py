"""The chart of how the rules changed each leading feature's effect."""

from functools import partial
from math import ceil
from typing import Any

import numpy as np

from evenhand.fitting.proxies.record import NAMED, Effect, Proxies
from evenhand.render.charts import BROKEN, FAIR, PLAIN, WIDTH, Chart, Legend

MAX_PANELS = 4
"""Two rows of two panels fill half of a printed page."""


def effects_chart(found: Proxies) -> Chart | None:
    """A panel for each leading feature, or None if no feature's effect changed enough."""
    shares = dict(zip(found.features, found.shares, strict=True))
    effects = [e for e in found.effects if e.values and shares[e.feature] >= NAMED][:MAX_PANELS]
    title = "Each value's effect on the score, from the plain model (hollow) to this one (solid)"
    size = WIDTH, 0.3 + 2.6 * ceil(len(effects) / 2)
    return Chart(title, partial(_draw_effects, found, effects), size) if effects else None


def _draw_effects(found: Proxies, effects: list[Effect], figure: Any) -> Legend:
    """A line runs from a value's effect in the plain model to its effect in the fair one."""
    across = min(len(effects), 2)
    panels = figure.subplots(ceil(len(effects) / 2), across, sharex=True, squeeze=False).ravel()
    for axes in panels[len(effects) :]:
        axes.remove()
    for position, (axes, effect) in enumerate(zip(panels, effects, strict=False)):
        at = found.features.index(effect.feature)
        facts = f"{found.shares[at]:.0%} of the change, group signal {found.signals[at]:.2f}"
        axes.set_title(f"{_cut(effect.feature, 36)}\n{facts}", fontsize=9, parse_math=False)
        _draw(axes, effect)
        if position >= len(effects) - across:
            axes.set_xlabel(f"effect on the {_cut(found.unit, 36)}", parse_math=False)
            axes.tick_params(labelbottom=True)
    handles = panels[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper center", ncols=2, frameon=False, fontsize=9)
    return []


def _draw(axes: Any, effect: Effect) -> None:
    rows = np.arange(len(effect.values))
    axes.axvline(0, color=PLAIN, lw=0.6, ls=":")
    axes.hlines(rows, effect.plain, effect.fair, PLAIN, lw=1)
    axes.plot(effect.plain, rows, "o", color=PLAIN, mfc="white", ms=5, label="plain model")
    axes.plot(effect.fair, rows, "o", color=FAIR, ms=5, label="fair model")
    labels = [
        f"{_cut(value, 22)} ({_cut(group, 18)})" if group else _cut(value, 22)
        for value, group in zip(effect.values, effect.groups, strict=True)
    ]
    axes.set_yticks(rows, labels, parse_math=False, fontsize=8)
    for label, group in zip(axes.get_yticklabels(), effect.groups, strict=True):
        label.set_color(BROKEN if group else FAIR)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.locator_params("x", nbins=5)


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"
