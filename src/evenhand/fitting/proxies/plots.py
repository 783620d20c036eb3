"""The chart of how the rules changed each leading feature's effect."""

from __future__ import annotations

from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np

from evenhand.audits.plots import BROKEN, FAIR, PLAIN, WIDTH
from evenhand.fitting.proxies.record import NAMED, Effect

if TYPE_CHECKING:
    from evenhand.fitting.result import Result

MAX_PANELS = 4


def shown_effects(result: Result) -> list[Effect]:
    """The effects that the chart has a panel for. With none, there is no chart."""
    if (found := result.proxy_record) is None:
        return []
    shares = dict(zip(found.features, found.shares, strict=True))
    return [e for e in found.effects if e.values and shares[e.feature] >= NAMED][:MAX_PANELS]


def chart_size(result: Result) -> tuple[float, float]:
    """The width and the height that suit the chart, in inches."""
    return WIDTH, 0.3 + 2.6 * ceil(len(shown_effects(result)) / 2)


def proxies_chart(result: Result, figure: Any = None) -> Any:
    """Draw a panel for each of `shown_effects` on a figure, by default a new one, and return it.

    A line runs from a value's effect in the plain model to its effect in the fair one.
    """
    from matplotlib.figure import Figure

    found, effects = result.proxy_record, shown_effects(result)
    assert found is not None
    if figure is None:
        figure = Figure(chart_size(result), layout="constrained")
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
    return figure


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
