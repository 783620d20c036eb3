"""The two kinds of rule."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

from evenhand.inputs.checks import check_choice, check_number, nearest
from evenhand.inputs.columns import spell
from evenhand.rules.groupings import (
    Bins,
    FixedGroups,
    Grouping,
    Thresholds,
    as_grouping,
    axes_of,
    column_of,
    continuous,
    describe_grouping,
    source_of,
)
from evenhand.rules.metrics import (
    Metric,
    PairMetric,
    as_metric,
    conditions_on_label,
    depends_on_positive,
    reads_labels,
    span,
)
from evenhand.rules.noisy import Noisy

Reference = tuple[tuple[str, str], ...]


@dataclass(frozen=True, init=False)
class Parity:
    """The groups' rates must be close: within `gap`, or at least `ratio` of one another.

    `against="each"` bounds the highest rate minus the lowest (or the lowest over the highest).
    `"overall"` compares each group with everyone, and `{"race": "White"}` with that group. With
    those two, `side="above"` forbids only rates above the reference's and `"below"` only lower ones.
    With `per_query`, a ranking metric must be that close within every query, not just on average.
    """

    metric: Metric
    by: Grouping | FixedGroups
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
        metric, by = as_metric(metric), as_grouping(by)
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
        _check_pairing(metric, by)
        if per_query and not isinstance(metric, PairMetric):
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
        text = f"{self.metric.name} by {describe_grouping(self.by)}: {limit}"
        scope = " in each query" * self.per_query
        if self.against == "each":
            return text + scope
        reference = self.against
        if not isinstance(reference, str):
            reference = ", ".join(f"{column}={value}" for column, value in reference)
        return f"{text} {'against' if self.side == 'both' else self.side} {reference}{scope}"


@dataclass(frozen=True, init=False)
class Bound:
    """The rate must lie within limits: in every group or, without `by`, over all rows."""

    metric: Metric
    by: Grouping | FixedGroups
    at_least: float | None
    at_most: float | None

    def __init__(
        self,
        metric: str | Metric | Callable[..., Any],
        by: Any = None,
        *,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> None:
        metric, by = as_metric(metric), as_grouping(by)
        _check_pairing(metric, by)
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
        groups = describe_grouping(self.by)
        return f"{self.metric.name}{f' by {groups}' if groups else ''}: {limits}"


Rule = Parity | Bound


def _check_pairing(metric: Metric, by: Grouping | FixedGroups) -> None:
    noisy = source_of(by)
    if not isinstance(noisy, Noisy):
        return
    if isinstance(metric, PairMetric):
        raise ValueError(f"{metric.name} is a ranking metric, and those take no noisy groups.")
    if noisy.method == "invert" and metric.coefficients is not None:
        raise ValueError(
            f"{metric.name} is a function, which has no counts to correct for Noisy groups. "
            "Declare it by its numerator."
        )
    if noisy.method == "invert" and len(noisy.tables) == 1 and conditions_on_label(metric):
        raise ValueError(
            f"{metric.name} conditions on the label, so noisy groups need a matrix per label: "
            "P(true | observed) differs between them wherever the groups' base rates do. Give "
            "two tables, under the keys positive and negative, or estimate them from labelled rows."
        )


def _reference(against: Any, by: Grouping | FixedGroups) -> str | Reference:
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
    if isinstance(source_of(by), Thresholds):
        raise ValueError("Thresholds have no reference group. Use against='overall' or 'each'.")
    reference = tuple((str(column), spell(value)) for column, value in dict(against).items())
    source = source_of(by)
    unnamed = isinstance(source, Noisy) and not source.tables
    columns = [] if unnamed else [column_of(axis) for axis in axes_of(by)]
    for column, _ in reference:
        if columns and column not in columns:
            raise ValueError(
                f"against names {column!r}, which the rule does not group by. "
                f"{nearest(column, columns)}"
            )
    return reference


def as_rules(rules: Any) -> tuple[Rule, ...]:
    """A rule or several as a tuple."""
    given = tuple(rules) if isinstance(rules, Iterable) and not isinstance(rules, str) else (rules,)
    for rule in given:
        if not isinstance(rule, Parity | Bound):
            raise TypeError(f"rules must hold Parity and Bound objects, got {rule!r}.")
    return given


def amended(rule: Rule, **fields: Any) -> Rule:
    """A copy with some fields replaced by values that need no check."""
    changed = copy(rule)
    vars(changed).update(fields)
    return changed


def columns_of(rules: Iterable[Rule]) -> list[str]:
    return list(dict.fromkeys(column_of(axis) for rule in rules for axis in axes_of(rule.by)))


def _per_label(rule: Rule) -> bool:
    source = source_of(rule.by)
    return isinstance(source, Noisy) and len(source.tables) > 1


def need_labels(rules: Iterable[Rule]) -> bool:
    return any(reads_labels(rule.metric) or _per_label(rule) for rule in rules)


def need_positive(rules: Iterable[Rule]) -> bool:
    """Whether it matters which class is the positive one."""
    return any(depends_on_positive(rule.metric) or _per_label(rule) for rule in rules)


def in_each_query(rule: Rule) -> bool:
    return isinstance(rule, Parity) and rule.per_query


def check_kind(rules: Iterable[Rule], ranking: bool, remedy: str) -> None:
    """Rules about rankings and rules about decisions do not mix."""
    for rule in rules:
        if isinstance(rule.metric, PairMetric) != ranking:
            kind = "a metric of decisions, not of rankings" if ranking else "a ranking metric"
            raise ValueError(f"{rule.metric.name} is {kind}. {remedy}")


def category_columns(rules: Sequence[Rule]) -> set[str]:
    """The columns whose values name groups, and that no rule reads as numbers."""
    axes = [(axis, continuous(rule.by)) for rule in rules for axis in axes_of(rule.by)]
    numeric = {column_of(axis) for axis, is_number in axes if is_number or isinstance(axis, Bins)}
    return set(columns_of(rules)) - numeric
