"""Models from no rules to stricter ones than declared."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from evenhand.analyses.compare.wording import rule_columns, rule_legend
from evenhand.analyses.frontier.record import Point
from evenhand.audits.wording.quality import title_of
from evenhand.render.blocks import Document, Section, TableBlock
from evenhand.render.charts import HEIGHT, Chart, Legend
from evenhand.render.document import Documented
from evenhand.render.frames import as_frame
from evenhand.render.numbers import Style, number
from evenhand.rules.declarations import Rule


class Frontier(Documented):
    """Models that range from no rules to stricter ones than declared, from `evenhand.frontier`.

    `evenhand.compare` takes it in the place of its models.

    Attributes
    ----------
    models : list of FairClassifier or FairRegressor
        The fitted model of each row of `to_frame()`. Any of them can be saved and used. Each has
        the bounds that it was trained under, and its own `result_` is about those.
    declared : int
        The position of the model that was trained under the rules as declared.
    rules : sequence of Parity and Bound
        The declared rules.

    Examples
    --------
    >>> import evenhand as eh
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y, people = [[0], [1]] * 40, [0, 1] * 40, {"sex": list("ffmm" * 20)}
    >>> rule = eh.Parity("selection_rate", by="sex", gap=0.5)
    >>> model = eh.FairClassifier(LogisticRegression(), rules=[rule], holdout=0, margin=0)
    >>> found = eh.frontier(model, X, y, sensitive_features=people, points=2)
    >>> found.to_frame(backend="pyarrow")["strictness"].to_pylist()
    [0.0, 1.0]
    >>> found.models[found.declared].result_.met
    True
    """

    def __init__(
        self, rules: Sequence[Rule], counts: list[int], strictness: list[float], models: list[Any]
    ) -> None:
        self.rules, self.models, self.declared = rules, models, strictness.index(1.0)
        pairs = zip(strictness, models, strict=True)
        self.points = [Point.of(level, rules, counts, one.result_.audit) for level, one in pairs]

    def to_frame(self, *, backend: str | None = None) -> Any:
        """Return a row for each model, measured on the validation rows.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, optional
            The library of the frame. The default is the first of these that is installed.

        Returns
        -------
        data frame
            The columns `strictness` (0 for no parity rules, 1 as declared), `accuracy` or a regressor's
            `r2`, `violation` and `met` (both of the rules as declared), `constant`, for two
            classes `auc` and `selected` (the share of the rows), and for each rule the gap, ratio or
            value that the model reached, in its worst class if it has several.
        """
        return as_frame(self.columns(), backend)

    def columns(self) -> dict[str, list[Any]]:
        """Return the columns of `to_frame()` without building a frame.

        Returns
        -------
        dict of str to list
        """
        names = ("strictness", "quality", "violation", "met", "constant")
        titles = {"quality": self.points[0].measure}
        columns = {titles.get(k, k): [getattr(point, k) for point in self.points] for k in names}
        if "auc" in self.points[0].figures:
            columns["auc"] = [point.figures["auc"] for point in self.points]
            columns["selected"] = [point.selected for point in self.points]
        attained = zip(*(point.attained for point in self.points), strict=True)
        return columns | dict(zip(map(str, self.rules), map(list, attained), strict=True))

    def plot(self, ax: Any = None) -> Any:
        """Draw accuracy and AUC, or R2, against the worst violation of the declared rules.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. The default is a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots()[1]
        points = [(point.violation, point.quality) for point in self.points]
        titles = [title_of(self.points[0].measure)]
        ax.plot(*zip(*points, strict=True), marker="o", color="#1f5fa8", label=titles[0])
        if "auc" in self.points[0].figures:
            aucs = np.array([point.figures["auc"] for point in self.points], float)
            ax.plot([x for x, _ in points], aucs, marker="s", ms=4, color="#d55e00", label="AUC")
            ax.legend(frameon=False)
            titles.append("AUC")
        style = {"textcoords": "offset points", "ha": "center", "fontsize": 8}
        for position, point in enumerate(points):
            if np.isfinite(point[0]):
                ax.annotate(str(position), point, (0, 6), **style)
        ax.axvline(0, color="black", linewidth=0.8, linestyle="--")
        ax.margins(0.06, 0.12)
        ax.set_xlabel("worst violation of the declared rules (met at 0 and below)")
        ax.set_ylabel(" and ".join(titles))
        return ax

    def document(self, page: bool = False) -> Document:
        first = self.models[0].result_
        start = "is the plain model" if first.plain is None else "has no parity rules"
        rows = f"On the {first.audit.totals.rows:,} validation rows."
        yield Section("", [f"{rows} Strictness 0 {start}, 1 the declared rules."])
        if page:
            caption = (
                "These models were trained under looser and stricter bounds. Strictness 2 is perfect "
                "parity."
            )
            yield Section("", [Chart("What strictness costs", self._draw, (5, HEIGHT), caption)])
        yield Section("", [self._table()])
        yield Section("", rule_legend(self.rules))

    def _draw(self, figure: Any) -> Legend:
        self.plot(figure.subplots())
        return []

    def _table(self) -> TableBlock:
        points = self.points
        table = {
            "point": [str(position) for position in range(len(points))],
            "strictness": [f"{point.strictness:.2f}" for point in points],
        }
        for name in filter(points[0].figures.__contains__, ("accuracy", "auc", "r2", "rmse")):
            figures = np.array([point.figures.get(name) for point in points], float)
            style = Style.of(figures) if name == "rmse" else number
            table[title_of(name)] = list(map(style, figures))
        if points[0].selected is not None:
            table["selected"] = [f"{point.selected:.1%}" for point in points]
        table["declared rules"] = [
            ("met" if p.met else "not met") + (", constant" if p.constant else "") for p in points
        ]
        return TableBlock(table | rule_columns(self.rules, [point.attained for point in points]))
