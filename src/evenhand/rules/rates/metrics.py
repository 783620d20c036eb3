"""Metrics: ratios of two weighted sums of a group's confusion counts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import inf
from typing import Any, ClassVar

import numpy as np

from evenhand.utils.checks import Array, check_choice, check_number, nearest

OUTCOMES = ("tn", "fp", "fn", "tp")
"""The confusion counts, in the order 2 * label + decision."""

EVERYONE = dict.fromkeys(OUTCOMES, 1)


@dataclass(frozen=True)
class LostFunction:
    """Stands for a function of which a model archive kept only the name."""

    name: str

    @property
    def __name__(self) -> str:
        return self.name

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        raise ValueError(
            f"A model archive keeps only the name of the function {self.name!r}. To audit, score "
            "or refit, declare the rule or the estimator again with the function itself."
        )


def function_name(function: Callable[..., Any]) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


@dataclass(frozen=True, init=False, repr=False)
class Metric:
    """A rate of a group, declared by weights on its confusion counts or by a function.

    By weights, the rate is `sum(numerator[k] * count[k]) / sum(denominator[k] * count[k])` over the
    counts k in "tp", "fp", "tn" and "fn".

    Parameters
    ----------
    name : str
        What audits and reports call the metric.
    numerator : mapping, optional
        The weight of each count. A count that is left out weighs 0.
    denominator : mapping, optional
        Weights that are not negative. The default counts all of the group's rows.
    coefficients : callable, optional
        In the place of weights, the declarative metric function of OmniFair (Zhang, Chu, Asudeh and
        Navathe 2021). `coefficients(y_true, y_pred)` takes one group's 0/1 labels and decisions and
        returns `(c, c0)`, for the rate `sum(c * (y_pred == y_true)) + c0`. With weighted rows it
        must also take `sample_weight`. A function is much slower than weights.

    Attributes
    ----------
    numerator, denominator : tuple of float
        The weights in the order tn, fp, fn, tp. They are empty for a function.

    Examples
    --------
    >>> import evenhand as eh
    >>> cost = eh.Metric("error_cost", numerator={"fp": 1, "fn": 5})
    >>> cost.numerator
    (0.0, 1.0, 5.0, 0.0)
    >>> print(eh.Parity(cost, by="sex", gap=0.1))
    error_cost by sex: gap <= 0.1
    """

    name: str
    numerator: tuple[float, ...]
    denominator: tuple[float, ...]
    coefficients: Callable[..., Any] | None

    task: ClassVar = "classification"
    """The name of the task whose outcomes the metric counts."""
    kind: ClassVar = "a metric of decisions"
    unit: ClassVar = "rows"
    """What the size of a group is counted in."""
    counted: ClassVar = "rows in the denominator"
    """What a group needs in order to have a rate."""
    has_queries: ClassVar = False
    """Whether the rows come in queries, within each of which a rule can hold."""
    of_scores: ClassVar = False
    """Whether the metric is a mean of the scores or of their errors, and so counts no decisions."""

    def __init__(
        self,
        name: str,
        numerator: Mapping[str, float] | None = None,
        denominator: Mapping[str, float] | None = None,
        *,
        coefficients: Callable[..., Any] | None = None,
    ) -> None:
        if not isinstance(name, str) or not name:
            raise TypeError(f"A metric's name must be a text, got {name!r}.")
        if coefficients is None:
            top = _weights("numerator", numerator, -inf)
            bottom = _weights("denominator", EVERYONE if denominator is None else denominator, 0)
        elif callable(coefficients) and numerator is None and denominator is None:
            top = bottom = ()
        else:
            raise TypeError("Give a metric either a numerator or a function as coefficients.")
        vars(self).update(name=name, numerator=top, denominator=bottom, coefficients=coefficients)

    def __repr__(self) -> str:
        if BUILT_IN.get(self.name) == self:
            return repr(self.name)
        if self.coefficients is not None:
            return f"Metric({self.name!r}, coefficients={function_name(self.coefficients)})"
        numerator, denominator = by_outcome(self.numerator), by_outcome(self.denominator)
        return f"Metric({self.name!r}, {numerator}, {denominator})"


@dataclass(frozen=True, init=False, repr=False)
class PairMetric(Metric):
    """The share of a group's pairs that a ranking puts in the wrong order.

    A pair is two documents of one query with different labels, and belongs to the groups of the
    better one. Seen as a row with label 1 that is decided 1 when in order, this is its false
    negative rate. With `cross`, only pairs whose worse document is outside the group count.
    """

    cross: bool

    task, kind, unit, counted, has_queries = "ranking", "a ranking metric", "queries", "pairs", True

    def __init__(self, name: str, cross: bool) -> None:
        super().__init__(name, {"fn": 1}, {"tp": 1, "fn": 1})
        vars(self).update(cross=cross)


@dataclass(frozen=True, init=False, repr=False)
class ExposureMetric(Metric):
    """A group's mean of 1 / log2(1 + position), each divided by the mean of its query.

    Its weights are those of the selection rate, with that value in the place of the decision.
    """

    task, kind, has_queries = PairMetric.task, PairMetric.kind, True
    unit = counted = "documents"

    def __init__(self) -> None:
        super().__init__("exposure", {"tp": 1, "fp": 1})


@dataclass(frozen=True, init=False, repr=False)
class ScoreMetric(Metric):
    """A group's weighted mean of a value that each row's label and score give.

    Its weights are those of the selection rate, with that value in the place of the decision.
    Archives store the name alone, so a metric of scores is declared by one entry in `BUILT_IN`.
    """

    values: Callable[[Array, Array], Array] = field(compare=False)
    """Each row's value from its label and score, before any standardization."""
    of_errors: bool = field(compare=False)
    """Whether the value depends on the label."""
    signed: bool = field(compare=False)
    """Whether the value can be negative. Training shifts the scores for a signed value, which must
    be linear in the score, and reweights the loss for an unsigned one."""
    unit_power: int = field(compare=False)
    """The power of the label's unit in which the mean is measured. With 0, the mean is divided by
    the weighted standard deviation of all scores."""

    kind, of_scores = "a metric of scores", True

    def __init__(
        self,
        name: str,
        values: Callable[[Array, Array], Array],
        *,
        of_errors: bool = True,
        signed: bool = True,
        unit_power: int = 1,
    ) -> None:
        super().__init__(name, {"tp": 1, "fp": 1})
        vars(self).update(values=values, of_errors=of_errors, signed=signed, unit_power=unit_power)

    def __reduce__(self) -> tuple[Any, ...]:
        return as_metric, (self.name,)

    @property
    def standardized(self) -> bool:
        return self.unit_power == 0


def by_outcome(weights: tuple[float, ...]) -> dict[str, float]:
    return {outcome: weight for outcome, weight in zip(OUTCOMES, weights, strict=True) if weight}


def _weights(argument: str, given: Any, lower: float) -> tuple[float, ...]:
    if not isinstance(given, Mapping):
        raise TypeError(f"{argument} must be a dict such as {{'fp': 1, 'fn': 5}}, got {given!r}.")
    for key in given:
        check_choice(f"{argument} key", key, OUTCOMES)
    weights = tuple(check_number(f"{argument}[{k!r}]", given.get(k, 0), lower) for k in OUTCOMES)
    if not any(weights):
        raise ValueError(f"{argument} needs at least one weight that is not 0, got {given!r}.")
    return weights


def span(metric: Metric) -> tuple[float, float]:
    """The lowest and highest value that the metric can take."""
    if metric.coefficients is not None:
        return -inf, inf
    if isinstance(metric, ScoreMetric):
        return -inf if metric.signed else 0, inf
    if isinstance(metric, ExposureMetric):
        return 0, inf
    pairs = zip(metric.numerator, metric.denominator, strict=True)
    ends = [top / bottom if bottom else top * inf for top, bottom in pairs if top or bottom]
    return min(ends), max(ends)


def is_error(metric: Metric) -> bool:
    """Whether the metric is the mean size of the scores' errors, which more weight in a loss can lower."""
    return metric.of_scores and span(metric)[0] == 0


def is_residual(metric: Metric) -> bool:
    """Whether the metric is the mean of the scores' signed errors, which is 0 for a calibrated model."""
    return isinstance(metric, ScoreMetric) and metric.of_errors and metric.signed


def is_selection_rate(metric: Metric) -> bool:
    """Whether the metric has the weights of the selection rate, under whatever name."""
    weights = metric.numerator, metric.denominator
    return type(metric) is Metric and weights == ((0, 1, 0, 1), (1, 1, 1, 1))


def has_ratio(metric: Metric) -> bool:
    """Whether a ratio of two groups' values can be meant, which a change of sign rules out."""
    if isinstance(metric, ScoreMetric):
        return not (is_residual(metric) or metric.standardized)
    return metric.coefficients is not None or span(metric)[0] >= 0


def denominator_moves(metric: Metric) -> bool:
    """Whether the denominator depends on the decisions, as that of precision does."""
    return metric.denominator[0::2] != metric.denominator[1::2]


def conditions_on_label(metric: Metric) -> bool:
    """Whether the denominator depends on the label alone or with the decision, as recall's does."""
    return metric.denominator[:2] != metric.denominator[2:]


def reads_labels(metric: Metric) -> bool:
    """Whether the metric depends on the true labels."""
    if isinstance(metric, ScoreMetric):
        return metric.of_errors
    parts = (metric.numerator, metric.denominator)
    return metric.coefficients is not None or any(part[:2] != part[2:] for part in parts)


def depends_on_positive(metric: Metric) -> bool:
    """Whether swapping the two classes would change the metric."""
    parts = (metric.numerator, metric.denominator)
    return metric.coefficients is not None or any(part != part[::-1] for part in parts)


BUILT_IN = {
    metric.name: metric
    for metric in (
        Metric("selection_rate", {"tp": 1, "fp": 1}),
        Metric("error_rate", {"fp": 1, "fn": 1}),
        Metric("accuracy", {"tp": 1, "tn": 1}),
        Metric("true_positive_rate", {"tp": 1}, {"tp": 1, "fn": 1}),
        Metric("recall", {"tp": 1}, {"tp": 1, "fn": 1}),
        Metric("sensitivity", {"tp": 1}, {"tp": 1, "fn": 1}),
        Metric("false_positive_rate", {"fp": 1}, {"fp": 1, "tn": 1}),
        Metric("true_negative_rate", {"tn": 1}, {"fp": 1, "tn": 1}),
        Metric("specificity", {"tn": 1}, {"fp": 1, "tn": 1}),
        Metric("false_negative_rate", {"fn": 1}, {"tp": 1, "fn": 1}),
        Metric("precision", {"tp": 1}, {"tp": 1, "fp": 1}),
        Metric("negative_predictive_value", {"tn": 1}, {"tn": 1, "fn": 1}),
        Metric("false_discovery_rate", {"fp": 1}, {"tp": 1, "fp": 1}),
        Metric("false_omission_rate", {"fn": 1}, {"tn": 1, "fn": 1}),
        Metric("f1", {"tp": 2}, {"tp": 2, "fp": 1, "fn": 1}),
        ScoreMetric("mean_score", lambda y, score: score, of_errors=False),
        ScoreMetric(
            "standardized_mean_score", lambda y, score: score, of_errors=False, unit_power=0
        ),
        ScoreMetric("mean_residual", lambda y, score: y - score),
        ScoreMetric(
            "mean_squared_error", lambda y, score: (y - score) ** 2, signed=False, unit_power=2
        ),
        ScoreMetric("mean_absolute_error", lambda y, score: np.abs(y - score), signed=False),
        PairMetric("pairwise_error", cross=True),
        PairMetric("marginal_pairwise_error", cross=False),
        ExposureMetric(),
    )
}


def as_metric(metric: Any) -> Metric:
    """The metric that a name, a function or a `Metric` stands for."""
    if isinstance(metric, Metric):
        return metric
    if callable(metric):
        return Metric(function_name(metric), coefficients=metric)
    if not isinstance(metric, str):
        raise TypeError(f"metric must be a name, a Metric or a function, got {metric!r}.")
    if metric not in BUILT_IN:
        raise ValueError(f"metric={metric!r} is unknown. {nearest(metric, BUILT_IN)}")
    return BUILT_IN[metric]
