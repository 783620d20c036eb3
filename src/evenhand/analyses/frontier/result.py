"""A frontier's models, each measured against the rules as they were declared."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from evenhand.analyses.compare.wording import rule_columns, rule_legend
from evenhand.audits.evidence import Evidence
from evenhand.audits.result import Audit
from evenhand.audits.wording.quality import title_of
from evenhand.render.blocks import Document, Section, TableBlock
from evenhand.render.charts import HEIGHT, Chart, Legend
from evenhand.render.document import Documented
from evenhand.render.frames import as_frame
from evenhand.render.numbers import Style, number
from evenhand.rules.constraints.comparison import RateComparison
from evenhand.rules.declarations import Parity, Rule


@dataclass(frozen=True)
class Point:
    """One model of a frontier.

    `violation` is the largest among the declared rules. For each rule, `worst` has the evidence of its
    worst class, and `attained` its gap, ratio or value. `figures` are the audit's overall figures, and
    `selected` is the share of the rows that a classifier of two classes selects.
    """

    strictness: float
    violation: float
    constant: bool
    worst: list[Evidence]
    attained: list[float]
    figures: dict[str, float | None]
    selected: float | None

    @classmethod
    def of(
        cls, strictness: float, rules: Sequence[Rule], counts: Sequence[int], audit: Audit
    ) -> "Point":
        """Measure a model's audit against the declared `rules`. See `by_rule` for `counts`."""
        pairs = zip(rules, by_rule(audit, counts), strict=True)
        worst = [max(parts, key=partial(_violation, rule)) for rule, parts in pairs]
        violation, totals = max(map(_violation, rules, worst)), audit.totals
        attained, selected = list(map(reached, rules, worst)), getattr(totals, "selected", None)
        return cls(
            strictness, violation, totals.constant, worst, attained, totals.figures(), selected
        )

    @property
    def measure(self) -> str:
        """The name of the figure that the rules are traded against."""
        if self.figures.get("deviance_explained") is not None:
            return "deviance_explained"
        return "accuracy" if "accuracy" in self.figures else "r2"

    @property
    def quality(self) -> float:
        return self.figures[self.measure] or 0.0

    @property
    def met(self) -> bool:
        return self.violation <= 0


def by_rule(audit: Audit, counts: Sequence[int]) -> list[Sequence[Evidence]]:
    """Group the evidence by declared rule. `counts` has the number of classes that each rule covers."""
    ends = np.cumsum(counts)
    return [audit.evidence[end - count : end] for end, count in zip(ends, counts, strict=True)]


def reached(rule: Rule, evidence: Evidence) -> float:
    """The gap, ratio or value that a rule bounds, from evidence about it under any other bound."""
    if not isinstance(rule, Parity):
        return evidence.attained
    past = _past(rule, evidence)
    return past + (rule.gap or 0.0) if rule.ratio is None else rule.ratio - past


def _violation(rule: Rule, evidence: Evidence) -> float:
    return np.inf if evidence.status.undefined_reason else _past(rule, evidence)


def _past(rule: Rule, evidence: Evidence) -> float:
    comparison = RateComparison(rule.amended(by=evidence.fixed), evidence.strata)
    return float(np.fmax.reduce(comparison.violation(evidence.all_values), None))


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
            classes `auc` and `selected` (the share of the rows), for a tariff `deviance_explained` and
            `gini`, and for each rule the gap, ratio or value that the model reached, in its worst
            class if it has several.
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
        if "gini" in self.points[0].figures:
            for name in ("r2", "deviance_explained", "gini"):
                columns[name] = [point.figures[name] for point in self.points]
        if "auc" in self.points[0].figures:
            columns["auc"] = [point.figures["auc"] for point in self.points]
            columns["selected"] = [point.selected for point in self.points]
        attained = zip(*(point.attained for point in self.points), strict=True)
        return columns | dict(zip(map(str, self.rules), map(list, attained), strict=True))

    def plot(self, ax: Any = None) -> Any:
        """Draw the models' quality against the worst violation of the declared rules.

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
        measure = self.points[0].measure
        points = [(point.violation, point.figures[measure] or 0.0) for point in self.points]
        titles = [title_of(measure)]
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
        numeric = ("deviance_explained", "gini") if "gini" in points[0].figures else ("r2", "rmse")
        for name in filter(points[0].figures.__contains__, ("accuracy", "auc", *numeric)):
            figures = np.array([point.figures.get(name) for point in points], float)
            style = Style.of(figures) if name == "rmse" else number
            table[title_of(name)] = list(map(style, figures))
        if points[0].selected is not None:
            table["selected"] = [f"{point.selected:.1%}" for point in points]
        table["declared rules"] = [
            ("met" if p.met else "not met") + (", constant" if p.constant else "") for p in points
        ]
        worst, attained = [p.worst for p in points], [p.attained for p in points]
        return TableBlock(table | rule_columns(self.rules, worst, attained))
