"""What callers need to know about a set of rules, and the checks that a set must pass."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from evenhand.data.sensitive import Sensitive, required
from evenhand.data.tables import DataTable
from evenhand.rules.declarations import Rule
from evenhand.rules.groupings.axes import Bins, column_of
from evenhand.rules.groupings.base import Grouping
from evenhand.rules.rates.metrics import (
    Metric,
    PairMetric,
    depends_on_positive,
    reads_labels,
)
from evenhand.utils.checks import Array

CHECKED_ROWS = 50_000
"""About how many evenly spaced rows `check_features` reads."""


def as_rules(rules: Any) -> tuple[Rule, ...]:
    """A rule or several as a tuple."""
    given = tuple(rules) if isinstance(rules, Iterable) and not isinstance(rules, str) else (rules,)
    for rule in given:
        if not isinstance(rule, Rule):
            raise TypeError(f"rules must hold Parity and Bound objects, got {rule!r}.")
    return given


def columns_of(rules: Iterable[Rule]) -> list[str]:
    """The names of the sensitive columns that the rules read, each once."""
    return list(dict.fromkeys(name for by in groupings_of(rules) for name in by.column_names))


def groupings_of(rules: Iterable[Rule]) -> list[Grouping]:
    """The groupings of the rules' groups and strata."""
    return [part for rule in rules for grouping in rule.groupings for part in grouping.parts]


def category_columns(rules: Sequence[Rule]) -> set[str]:
    """The columns whose values name groups, and that no rule reads as numbers."""
    axes = [(axis, by.continuous) for by in groupings_of(rules) for axis in by.columns]
    numeric = {column_of(axis) for axis, continuous in axes if continuous or isinstance(axis, Bins)}
    return set(columns_of(rules)) - numeric


def any_noisy(rules: Iterable[Rule]) -> bool:
    """Whether any rule's true groups are not observed."""
    return not all(rule.grouping.observed for rule in rules)


def need_labels(rules: Iterable[Rule]) -> bool:
    """Whether any rule's rates depend on the true labels."""
    return any(reads_labels(rule.metric) or rule.grouping.needs_labels for rule in rules)


def need_positive(rules: Iterable[Rule]) -> bool:
    """Whether swapping the two classes would change any rule."""
    return any(depends_on_positive(rule.metric) or rule.grouping.needs_labels for rule in rules)


def need_unrevealing_features(rules: Iterable[Rule]) -> bool:
    """Whether `check_features` has anything to check."""
    return any(rule.grouping.needs_unrevealing_features for rule in rules)


def check_task(rules: Iterable[Rule], task: str, remedy: str) -> None:
    """Refuse rules on the outcomes of another task."""
    for rule in (rule for rule in rules if rule.task != task):
        what = f"{rule.metric.name} is {rule.metric.kind}"
        if rule.first is not None:
            what = f"With first, {rule.metric.name} is {PairMetric.kind}"
        raise ValueError(f"{what}, not one for {task}. {remedy}")


def check_for_numbers(rules: Sequence[Rule]) -> None:
    """Refuse rules that have no meaning where the labels and the predictions are numbers."""
    check_task(rules, Metric.task, "Train rankings with FairRanker.")
    for rule in rules:
        name = rule.metric.name
        if not rule.metric.of_scores and reads_labels(rule.metric):
            raise ValueError(
                f"{name} compares decisions with classes, and these labels are numbers. Use "
                "mean_residual, mean_absolute_error or mean_squared_error, or selection_rate with top."
            )
        if not rule.reads_scores:
            raise ValueError(
                f"{name} counts decisions, and a regressor makes none. Give the rule top, such as "
                "top=[0.05, 0.95] for the whole distribution of the predictions, or use mean_score."
            )
        if rule.classes is not None or rule.grouping.needs_labels:
            raise ValueError(f"The rule '{rule}' depends on classes, and these labels are numbers.")


def checked_rows(count: int, total: int) -> Array:
    """Which of `count` rows `check_features` reads, when they are part of `total` rows."""
    return np.arange(0, count, 1 + total // CHECKED_ROWS)


def check_features(
    rules: Sequence[Rule], features: DataTable, groups: DataTable | None, labels: Array
) -> None:
    """Refuse features that give away what some grouping assumes the model cannot read."""
    rows = checked_rows(len(labels), len(labels))
    checked = {r.grouping: r.fixed for r in rules if r.grouping.needs_unrevealing_features}
    for grouping, known in checked.items():
        sensitive = None if groups is None else Sensitive([groups.take(rows)], columns_of(rules))
        grouping.check_features(known, features.take(rows), required(sensitive), labels[rows])
