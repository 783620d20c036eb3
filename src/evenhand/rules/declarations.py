"""The two kinds of rule.

A rule is the fairness specification (grouping function, metric function, tolerance) of Zhang, Chu,
Asudeh and Navathe, "OmniFair: A Declarative System for Model-Agnostic Group Fairness in Machine
Learning" (2021), Definition 1, with ratios, reference groups and absolute bounds added.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from evenhand.data.columns import to_text
from evenhand.rules.groupings.axes import Bins, as_axes, column_of
from evenhand.rules.groupings.base import FixedGroups, Grouping, Reference
from evenhand.rules.groupings.plain import as_grouping
from evenhand.rules.rates.cutoffs import Top
from evenhand.rules.rates.metrics import (
    ExposureMetric,
    Metric,
    PairMetric,
    as_metric,
    has_ratio,
    span,
)
from evenhand.utils.checks import check_choice, check_count, check_number, nearest


class Rule:
    """What both kinds of rule have: a metric, and groups."""

    metric: Metric
    by: Any
    """The grouping as it was declared or, once its groups are settled, a `FixedGroups`."""
    against: Any
    per_query: bool
    given: Any
    top: Top | None
    classes: tuple[Any, ...] | None
    first: int | None

    @property
    def grouping(self) -> Grouping:
        """The `Grouping` that `by` stands for."""
        return as_grouping(self.by)

    @property
    def groupings(self) -> list[Grouping]:
        """The grouping of `by` and, if the rule has strata, the grouping of `given`."""
        return [self.grouping, *([] if self.given is None else [as_grouping(self.given)])]

    @property
    def reads_scores(self) -> bool:
        """Whether the decisions alone cannot tell if the rule is kept."""
        return self.top is not None or self.metric.of_scores

    @property
    def task(self) -> str:
        """The name of the task whose outcomes the rule counts."""
        return self.metric.task if self.first is None else PairMetric.task

    @property
    def reads_positions(self) -> bool:
        """Whether the rule counts the positions of documents in their queries."""
        return self.first is not None or isinstance(self.metric, ExposureMetric)

    def _scope(self) -> str:
        """The words that say where the rule holds."""
        words = "" if self.first is None else f" in the first {self.first}"
        words += f" {'of' if words else 'in'} each query" if self.per_query else ""
        if self.classes is not None:
            names = ", ".join(map(to_text, self.classes))
            words += f" for class{'es' if len(self.classes) > 1 else ''} {names}"
        if self.given is not None:
            words += f" within each {self.groupings[1].describe()}"
        if self.top is not None:
            shares = self.top if isinstance(self.top, tuple) else (self.top,)
            words += f" in the top {' to '.join(f'{100 * share:g}%' for share in shares)}"
        return words

    @property
    def fixed(self) -> FixedGroups | None:
        """The rule's groups, if they are settled."""
        return self.by if isinstance(self.by, FixedGroups) else None

    def amended(self, **fields: Any) -> Self:
        """A copy with some fields replaced. The new values are not checked."""
        changed = copy(self)
        vars(changed).update(fields)
        return changed


def _limit(bound: float) -> str:
    """A bound as text. One in dollars, or in their squares, is written out."""
    return f"{bound:,.15g}" if 1e5 <= abs(bound) < 1e15 else f"{bound:g}"


def _checked(metric: Any, by: Any) -> tuple[Metric, Any]:
    metric, grouping = as_metric(metric), as_grouping(by)
    grouping.check_metric(metric)
    return metric, by if isinstance(by, FixedGroups) else grouping.declared


def _checked_top(top: Any, metric: Metric) -> Top | None:
    if top is None:
        return None
    if metric.has_queries or metric.of_scores:
        raise ValueError(f"top sets cutoffs for decisions, and {metric.name} is {metric.kind}.")
    if not isinstance(top, list | tuple | np.ndarray):
        return check_number("top", top, 0, 1)
    if len(top) != 2:
        raise ValueError(f"top must be one share or a pair such as (0.1, 0.5), got {top!r}.")
    low, high = (check_number("Each end of top", end, 0, 1) for end in top)
    if low > high:
        raise ValueError(f"top must have the smaller share first, as in ({high:g}, {low:g}).")
    if low < high and metric.coefficients is not None:
        raise ValueError(
            f"{metric.name} is a function, which has no counts to sum over a range of cutoffs. "
            "Declare it by its numerator, or give top one share."
        )
    return (low, high) if low < high else low


def _checked_first(first: Any, metric: Metric, by: Any, **others: Any) -> int | None:
    if first is None:
        return None
    if metric.has_queries or metric.of_scores or metric.coefficients is not None:
        kind = metric.kind if metric.coefficients is None else "a function"
        raise ValueError(
            f"first is for metrics of counts, such as selection_rate, and {metric.name} is {kind}."
        )
    for name in (name for name, value in others.items() if value is not None):
        raise ValueError(f"first makes a rule on rankings, and those take no {name}.")
    if any(part.omits or not part.observed for part in as_grouping(by).parts):
        raise ValueError(
            "first makes a rule on rankings, and those take no noisy groups and cannot omit any."
        )
    return check_count("first", first)


def _checked_classes(classes: Any, metric: Metric) -> tuple[Any, ...] | None:
    if classes is None:
        return None
    if metric.has_queries:
        raise ValueError(f"{metric.name} is {metric.kind}, which has no classes.")
    several = isinstance(classes, Iterable) and not isinstance(classes, str | Mapping)
    given = list(classes) if several else [classes]
    given = [one.item() if isinstance(one, np.generic) else one for one in given]
    if not given or not all(isinstance(one, str | int | float) for one in given):
        raise ValueError(f"classes must be one or more of the labels, got {classes!r}.")
    return tuple(dict.fromkeys(sorted(given, key=to_text) if isinstance(classes, Set) else given))


def _checked_given(given: Any, metric: Metric, by: Any) -> Any:
    if given is None:
        return None
    axes, grouping = as_axes(given if isinstance(given, list | tuple) else [given]), as_grouping(by)
    if metric.has_queries:
        raise ValueError(f"{metric.name} is {metric.kind}, which takes per_query and not given.")
    if not grouping.observed:
        raise ValueError(
            "Noisy groups cannot be compared within strata, since their probabilities differ from "
            "stratum to stratum. Audit the rows of each stratum with a table of its own."
        )
    for axis in axes:
        if not isinstance(axis, Bins) and column_of(axis) in grouping.column_names:
            raise ValueError(
                f"{column_of(axis)!r} is in both by and given, so a stratum would hold one value of it and "
                "leave nothing to compare. Take it out of one."
            )
    return axes if isinstance(given, list | tuple) else axes[0]


@dataclass(frozen=True, init=False)
class Parity(Rule):
    """A rule that the groups' rates of a metric are close to one another.

    Parameters
    ----------
    metric : str, Metric or callable
        The name of a built-in metric such as "selection_rate", a `Metric`, or a function as
        `Metric` takes for `coefficients`.
    by : str, list, Bins, Merged, Categories, Intersections, Subgroups, Thresholds, Noisy or callable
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
        Whether a rule on rankings must be kept within every query, and not just on average.
    given : str, Bins, Merged or list of them, optional
        Columns of `sensitive_features` that form strata, such as products. The rule is kept within
        each stratum, against that stratum's own groups, overall rate or reference group.
    top : float or pair of float, optional
        The rule is about selecting this share of all rows, highest scores first, and not about the
        model's own decisions. A pair means both ends and every whole percent between. Scores that
        are tied at a cutoff count as if the tie were broken at random.
    classes : label or list of labels, optional
        With three or more classes, those that the rule counts as positive, each in turn against
        the rest. By default it holds for every class, and "accuracy" and "error_rate" are overall.
    first : int, optional
        The rule is about rankings, and the first so many documents of each query count as selected.
        A tie across that cut counts as if it were broken at random. A label above 0 is positive.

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
    >>> print(eh.Parity("selection_rate", by="sex", gap=0.05, given="product", top=(0.3, 0.7)))
    selection_rate by sex: gap <= 0.05 within each product in the top 30% to 70%
    >>> print(eh.Parity("selection_rate", by="sex", gap=0.05, classes=["approve", "decline"]))
    selection_rate by sex: gap <= 0.05 for classes approve, decline
    >>> print(eh.Parity("selection_rate", by="sex", ratio=0.8, first=10))
    selection_rate by sex: ratio >= 0.8 in the first 10
    """

    metric: Metric
    by: Any
    gap: float | None
    ratio: float | None
    against: str | Reference
    side: str
    per_query: bool
    given: Any
    top: Top | None
    classes: tuple[Any, ...] | None
    first: int | None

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
        given: Any = None,
        top: float | Sequence[float] | None = None,
        classes: Any = None,
        first: int | None = None,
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
        if ratio is not None and not has_ratio(metric):
            raise ValueError(f"{metric.name} can be negative, so it has no ratio. Use gap.")
        if ratio == 0:
            raise ValueError("ratio=0 rules nothing out. Give a share up to 1, such as 0.8.")
        check_choice("side", side, ("both", "above", "below"))
        reference = _reference(against, by)
        if reference == "each" and side != "both":
            raise ValueError(f"{side=} needs a reference: set against to 'overall' or to a group.")
        if per_query and not metric.has_queries and first is None:
            raise ValueError(
                f"per_query is for ranking metrics and rules with first, and {metric.name} is neither."
            )
        vars(self).update(
            metric=metric,
            by=by,
            gap=None if gap is None else check_number("gap", gap, 0, high - low),
            ratio=None if ratio is None else check_number("ratio", ratio, 0, 1),
            against=reference,
            side=side,
            per_query=bool(per_query),
            first=_checked_first(first, metric, by, given=given, top=top, classes=classes),
            given=_checked_given(given, metric, by),
            top=_checked_top(top, metric),
            classes=_checked_classes(classes, metric),
        )

    def __str__(self) -> str:
        limit = (
            f"gap <= {_limit(self.gap or 0)}" if self.ratio is None else f"ratio >= {self.ratio:g}"
        )
        text = f"{self.metric.name} by {self.grouping.describe()}: {limit}"
        scope = self._scope()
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
    by : str, list, grouping or callable, optional
        The groups, as for `Parity`. By default the rule is about all rows together.
    at_least : float, optional
        The lowest allowed rate. Give this limit, `at_most` or both.
    at_most : float, optional
        The highest allowed rate.
    top : float or pair of float, optional
        The share or range of shares selected, as for `Parity`.
    classes : label or list of labels, optional
        The classes that count as positive, as for `Parity`.
    first : int, optional
        How many documents of each query count as selected, as for `Parity`.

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
    top: Top | None
    classes: tuple[Any, ...] | None
    first: int | None

    against, per_query, given = None, False, None

    def __init__(
        self,
        metric: str | Metric | Callable[..., Any],
        by: Any = None,
        *,
        at_least: float | None = None,
        at_most: float | None = None,
        top: float | Sequence[float] | None = None,
        classes: Any = None,
        first: int | None = None,
    ) -> None:
        metric, by = _checked(metric, by)
        if at_least is None and at_most is None:
            raise ValueError("A bound needs at_least, at_most or both.")
        low, high = span(metric)
        if at_least is not None:
            low = at_least = check_number("at_least", at_least, low, high)
        if at_most is not None:
            at_most = check_number("at_most", at_most, low, high)
        first = _checked_first(first, metric, by, top=top, classes=classes)
        vars(self).update(metric=metric, by=by, at_least=at_least, at_most=at_most, first=first)
        vars(self).update(top=_checked_top(top, metric), classes=_checked_classes(classes, metric))

    def __str__(self) -> str:
        ends = (("at least", self.at_least), ("at most", self.at_most))
        limits = " and ".join(f"{word} {_limit(end)}" for word, end in ends if end is not None)
        groups = self.grouping.describe()
        return f"{self.metric.name}{f' by {groups}' if groups else ''}: {limits}{self._scope()}"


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
