"""Models from no rules to stricter ones than declared."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from evenhand.evidence.frontier import Point
from evenhand.prose.frontiers import frontier_text
from evenhand.results.frames import as_frame
from evenhand.rules import Rule


class Frontier:
    """`models[k]` is the fitted model of row k of `to_frame()`; any of them can be saved and used.

    Each carries the bounds that it was trained under, and its own `result_` is about those.
    """

    def __init__(self, rules: Sequence[Rule], strictness: list[float], models: list[Any]) -> None:
        self.rules, self.models, self.declared = rules, models, strictness.index(1.0)
        pairs = zip(strictness, models, strict=True)
        self.points = [Point.of(level, rules, model.result_.audit) for level, model in pairs]

    def to_frame(self) -> Any:
        """A row per point, on the validation rows. `violation` and `met` are of the rules as declared,
        and a column for each rule holds the gap, ratio or value reached."""
        return as_frame(self.columns())

    def columns(self) -> dict[str, list[Any]]:
        names = ("strictness", "accuracy", "violation", "met", "constant")
        columns = {name: [getattr(point, name) for point in self.points] for name in names}
        return columns | {
            str(rule): [p.attained[k] for p in self.points] for k, rule in enumerate(self.rules)
        }

    def plot(self, ax: Any = None) -> Any:
        """Draw accuracy against the violation of the declared rules. Returns the matplotlib axes."""
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots()[1]
        points = [(point.violation, point.accuracy) for point in self.points]
        ax.plot(*zip(*points, strict=True), marker="o", color="#1f5fa8")
        style = {"textcoords": "offset points", "ha": "center", "fontsize": 8}
        for position, point in enumerate(points):
            if np.isfinite(point[0]):
                ax.annotate(position or "plain", point, (0, 6), **style)
        ax.axvline(0, color="black", linewidth=0.8, linestyle="--")
        ax.margins(0.06, 0.12)
        ax.set(
            xlabel="worst violation of the declared rules (met at 0 and below)", ylabel="accuracy"
        )
        return ax

    def __repr__(self) -> str:
        return frontier_text(self.points, self.rules, self.models[0].result_.audit.totals.rows)
