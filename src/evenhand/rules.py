"""The two kinds of rule, and what callers need to know about a set of rules.

A rule is the fairness specification (grouping function, metric function, tolerance) of Zhang, Chu,
Asudeh and Navathe, "OmniFair: A Declarative System for Model-Agnostic Group Fairness in Machine
Learning" (2021), Definition 1, with ratios, reference groups and absolute bounds added.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from evenhand.groupings.axes import Bins, column_of
from evenhand.groupings.base import FixedGroups, Grouping, Reference
from evenhand.groupings.plain import as_grouping
from evenhand.inputs.columns import to_text
from evenhand.inputs.sensitive import Sensitive, required
from evenhand.inputs.tables import Table
from evenhand.rates.metrics import Metric, as_metric, depends_on_positive, reads_labels, span
from evenhand.utils.checks import Array, check_choice, check_number, nearest

CHECKED_ROWS = 50_000
"""About how many evenly spaced rows `check_features` reads."""


class Rule:
    """What both kinds of rule have: a metric, and groups."""

    metric: Metric
    by: Any
    """The grouping as it was declared or, once its groups are settled, a `FixedGroups`."""
    against: Any
    per_query: bool

    @property
    def grouping(self) -> Grouping:
        """The `Grouping` that `by` stands for."""
        return as_grouping(self.by)

    @property
    def fixed(self) -> FixedGroups | None:
        """The rule's groups, if they are settled."""
        return self.by if isinstance(self.by, FixedGroups) else None

    def amended(self, **fields: Any) -> Self:
        """A copy with some fields replaced. The new values are not checked."""
        changed = copy(self)
        vars(changed).update(fields)
        return changed


def _checked(metric: Any, by: Any) -> tuple[Metric, Any]:
    metric, grouping = as_metric(metric), as_grouping(by)
    grouping.check_metric(metric)
    return metric, by if isinstance(by, FixedGroups) else grouping.declared


@dataclass(frozen=True, init=False)
class Parity(Rule):
    """A rule that the groups' rates of a metric are close to one another.

    Parameters
    ----------
    metric : str, Metric or callable
        The name of a built-in metric such as "selection_rate", a `Metric`, or a function as
        `Metric` takes for `coefficients`.
    by : str, list, Bins, Intersections, Thresholds, Noisy or callable
        The groups: the values of a sensitive column, the combinations of a list of columns, a
        grouping, or a function from the sensitive table to `{name: mask or row positions}`.
    gap : float, optional
        The largest allowed difference between two rates. Give exactly one of `gap` and `ratio`.
    ratio : float, optional
        The smallest allowed ratio of the lower rate to the higher one, up to 1.
    against : "each", "overall" or mapping, default="each"
        What each group is compared with: every other group, all rows, or a reference group such
        as `{"race": "White"}`.
    side : {"both", "above", "below"}, default="both"
        Whether to limit rates above the reference, below it, or both. One side needs a reference.
    per_query : bool, default=False
        Whether a ranking metric must keep the rule within every query, and not just on average.

    Attributes
    ----------
    metric : Metric
        The metric as an object. The other parameters are attributes too, and none can be changed.

    Examples
    --------
    >>> import evenhand as eh
    >>> print(eh.Parity("selection_rate", by="sex", ratio=0.8))
    selection_rate by sex: ratio >= 0.8
    >>> print(eh.Parity("recall", by="race", gap=0.05, against={"race": "White"}, side="below"))
    recall by race: gap <= 0.05 below race=White
    """

    metric: Metric
    by: Any
    gap: float | None
    ratio: float | None
    against: str | Reference
    side: str
    per_query: bool

    def __init__(
        self,
        metric: str | Metric | Callable[..., Any],
        by: Any,
        *,
        gap: float | None = None,
        ratio: float | None = None,
        against: str | Mapping[str, Any] | Reference = "each",
        side: str = "both",
        per_query: bool = False,
    ) -> None:
        metric, by = _checked(metric, by)
        if by is None:
            raise ValueError(
                "A gap or ratio compares groups: give by, or bound everyone at once with at_least "
                "or at_most."
            )
        if (gap is None) == (ratio is None):
            got = "neither" if gap is None else "both"
            raise ValueError(f"Give exactly one of gap and ratio, got {got}.")
        low, high = span(metric)
        if ratio is not None and low < 0 and metric.coefficients is None:
            raise ValueError(f"{metric.name} can be negative, so it has no ratio. Use gap.")
        if ratio == 0:
            raise ValueError("ratio=0 rules nothing out. Give a share up to 1, such as 0.8.")
        check_choice("side", side, ("both", "above", "below"))
        reference = _reference(against, by)
        if reference == "each" and side != "both":
            raise ValueError(f"{side=} needs a reference: set against to 'overall' or to a group.")
        if per_query and not metric.has_queries:
            raise ValueError(f"per_query is for ranking metrics, and {metric.name} is not one.")
        vars(self).update(
            metric=metric,
            by=by,
            gap=None if gap is None else check_number("gap", gap, 0, high - low),
            ratio=None if ratio is None else check_number("ratio", ratio, 0, 1),
            against=reference,
            side=side,
            per_query=bool(per_query),
        )

    def __str__(self) -> str:
        limit = f"gap <= {self.gap:g}" if self.ratio is None else f"ratio >= {self.ratio:g}"
        text = f"{self.metric.name} by {self.grouping.describe()}: {limit}"
        scope = " in each query" if self.per_query else ""
        if self.against == "each":
            return text + scope
        reference = self.against
        if not isinstance(reference, str):
            reference = ", ".join(f"{column}={value}" for column, value in reference)
        return f"{text} {'against' if self.side == 'both' else self.side} {reference}{scope}"


@dataclass(frozen=True, init=False)
class Bound(Rule):
    """A rule that the rate of a metric lies within limits, in every group or over all rows.

    Parameters
    ----------
    metric : str, Metric or callable
        The metric, as for `Parity`.
    by : str, list, Bins, Intersections, Thresholds, Noisy or callable, optional
        The groups, as for `Parity`. By default the rule is about all rows together.
    at_least : float, optional
        The lowest allowed rate. Give this limit, `at_most` or both.
    at_most : float, optional
        The highest allowed rate.

    Attributes
    ----------
    metric : Metric
        The metric as an object. The other parameters are attributes too, and none can be changed.

    Examples
    --------
    >>> import evenhand as eh
    >>> print(eh.Bound("precision", at_least=0.7))
    precision: at least 0.7
    >>> print(eh.Bound("error_rate", by=["sex", "race"], at_most=0.25))
    error_rate by sex x race: at most 0.25
    """

    metric: Metric
    by: Any
    at_least: float | None
    at_most: float | None

    against, per_query = None, False

    def __init__(
        self,
        metric: str | Metric | Callable[..., Any],
        by: Any = None,
        *,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> None:
        metric, by = _checked(metric, by)
        if at_least is None and at_most is None:
            raise ValueError("A bound needs at_least, at_most or both.")
        low, high = span(metric)
        if at_least is not None:
            low = at_least = check_number("at_least", at_least, low, high)
        if at_most is not None:
            at_most = check_number("at_most", at_most, low, high)
        vars(self).update(metric=metric, by=by, at_least=at_least, at_most=at_most)

    def __str__(self) -> str:
        ends = (("at least", self.at_least), ("at most", self.at_most))
        limits = " and ".join(f"{word} {end:g}" for word, end in ends if end is not None)
        groups = self.grouping.describe()
        return f"{self.metric.name}{f' by {groups}' if groups else ''}: {limits}"


def _reference(against: Any, by: Any) -> str | Reference:
    if isinstance(against, str):
        if against not in ("each", "overall"):
            raise ValueError(
                f"{against=} is unknown. {nearest(against, ('each', 'overall'))} "
                "For a reference group, give a mapping from its column to its value."
            )
        return against
    if not isinstance(against, Mapping | tuple) or not against:
        raise TypeError(
            f"against must be 'each', 'overall' or a mapping from column to value, got {against!r}."
        )
    reference = tuple((str(column), to_text(value)) for column, value in dict(against).items())
    as_grouping(by).check_reference(reference)
    return reference


def as_rules(rules: Any) -> tuple[Rule, ...]:
    """A rule or several as a tuple."""
    given = tuple(rules) if isinstance(rules, Iterable) and not isinstance(rules, str) else (rules,)
    for rule in given:
        if not isinstance(rule, Rule):
            raise TypeError(f"rules must hold Parity and Bound objects, got {rule!r}.")
    return given


def columns_of(rules: Iterable[Rule]) -> list[str]:
    """The names of the sensitive columns that the rules read, each once."""
    return list(dict.fromkeys(name for rule in rules for name in rule.grouping.column_names))


def category_columns(rules: Sequence[Rule]) -> set[str]:
    """The columns whose values name groups, and that no rule reads as numbers."""
    axes = [(axis, rule.grouping.continuous) for rule in rules for axis in rule.grouping.columns]
    numeric = {column_of(axis) for axis, continuous in axes if continuous or isinstance(axis, Bins)}
    return set(columns_of(rules)) - numeric


def need_labels(rules: Iterable[Rule]) -> bool:
    """Whether any rule's rates depend on the true labels."""
    return any(reads_labels(rule.metric) or rule.grouping.needs_labels for rule in rules)


def need_positive(rules: Iterable[Rule]) -> bool:
    """Whether it matters which class is the positive one."""
    return any(depends_on_positive(rule.metric) or rule.grouping.needs_labels for rule in rules)


def need_unrevealing_features(rules: Iterable[Rule]) -> bool:
    """Whether `check_features` has anything to check."""
    return any(rule.grouping.needs_unrevealing_features for rule in rules)


def check_task(rules: Iterable[Rule], task: str, remedy: str) -> None:
    """Refuse rules on the outcomes of another task."""
    for metric in (rule.metric for rule in rules):
        if metric.task != task:
            raise ValueError(f"{metric.name} is {metric.kind}, not one for {task}. {remedy}")


def checked_rows(count: int, total: int) -> Array:
    """Which of `count` rows `check_features` reads, when they are part of `total` rows."""
    return np.arange(0, count, 1 + total // CHECKED_ROWS)


def check_features(
    rules: Sequence[Rule], features: Table, groups: Table | None, labels: Array
) -> None:
    """Refuse features that give away what some grouping assumes the model cannot read."""
    rows = checked_rows(len(labels), len(labels))
    checked = {r.grouping: r.fixed for r in rules if r.grouping.needs_unrevealing_features}
    for grouping, known in checked.items():
        sensitive = None if groups is None else Sensitive([groups.take(rows)], columns_of(rules))
        grouping.check_features(known, features.take(rows), required(sensitive), labels[rows])
