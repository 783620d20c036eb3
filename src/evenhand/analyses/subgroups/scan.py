"""From predictions and raw features to the groups that lie past a bound."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from evenhand.analyses.subgroups.conditions import read_columns
from evenhand.analyses.subgroups.result import Scan
from evenhand.analyses.subgroups.search import Search, check_size
from evenhand.analyses.subgroups.testing import Tester
from evenhand.audits.predictions import Predictions
from evenhand.audits.reading import read_predictions
from evenhand.data.sensitive import Sensitive
from evenhand.data.tables import DataTable, check_aligned
from evenhand.rules.declarations import Parity, Rule
from evenhand.rules.rates.metrics import Metric
from evenhand.rules.rule_sets import check_task, need_labels
from evenhand.utils.checks import check_count, check_number
from evenhand.utils.warnings import DataWarning

ANY_GROUP = "any subgroup"
"""The `by` of a rule that is being scanned, as messages show it."""


def scan(
    metric: str | Metric | Callable[..., Any],
    y_true: Any,
    y_pred: Any,
    *,
    features: Any,
    gap: float | None = None,
    ratio: float | None = None,
    side: str = "both",
    depth: int = 3,
    min_size: int = 30,
    y_score: Any = None,
    sample_weight: Any = None,
    person: Any = None,
    pos_label: Any = None,
    confidence: float = 0.95,
) -> Scan:
    """Search raw columns for the groups whose rate is shown to lie past a bound on the overall rate.

    If no such group exists, the chance of reporting one is at most 1 - `confidence`, however many
    groups are searched.

    Parameters
    ----------
    metric : str, Metric or callable
        A metric of decisions or of scores, as for `Parity`. With three or more classes, each class
        is scanned in turn, except under "accuracy" and "error_rate".
    y_true : array-like of shape (n_rows,) or None
        The true classes or numbers, as for `audit`. Use rows that the model was not fitted on.
    y_pred : array-like of shape (n_rows,) or None
        The decisions or a regressor's predictions, as for `audit`.
    features : data frame, dict of columns or array-like
        The columns to search: numbers, dates and categories, which may have missing values. Ids and
        free text are passed over. Leave out the label, and anything that follows from the decision.
    gap : float, optional
        The difference from the overall rate that is tolerated.
    ratio : float, optional
        The lowest tolerated ratio between a group's rate and the overall rate, up to 1. With
        neither `gap` nor `ratio`, any difference counts.
    side : {"both", "above", "below"}, default="both"
        Whether to look for rates above the overall rate, below it, or both.
    depth : int, default=3
        The most conditions that a group may combine, each on another column.
    min_size : int, default=30
        The fewest rows that a group needs in the metric's denominator.
    y_score : array-like of shape (n_rows,) or (n_rows, n_classes), optional
        The scores, for metrics of scores, as for `audit`.
    sample_weight : array-like of shape (n_rows,), optional
        Importance or survey weights. They are not taken as counts of rows.
    person : array-like of shape (n_rows,), optional
        The id of the person whom each row is about. Give it if anyone may have several rows.
    pos_label : class label, optional
        The positive one of two classes, as for `audit`.
    confidence : float, default=0.95
        The level, above 0.5 and below 1, at which all findings hold together.

    Returns
    -------
    Scan
        The findings, strongest first, and a grouping of them for use in a rule.

    Examples
    --------
    >>> import evenhand as eh
    >>> people = {"age": [20 + k % 50 for k in range(2000)], "sex": ["f"] * 1000 + ["m"] * 1000}
    >>> decisions = [not (sex == "f" and age >= 60) for age, sex in zip(*people.values())]
    >>> found = eh.scan("selection_rate", None, decisions, features=people, ratio=0.8)
    >>> found.grouping.groups
    {'age>=60, sex=f': {'age': {'at_least': 60}, 'sex': 'f'}}
    """
    if gap is not None and ratio is not None:
        raise ValueError("Give at most one of gap and ratio, got both.")
    gap = 0 if gap is None and ratio is None else gap
    rules = [Parity(metric, ANY_GROUP, gap=gap, ratio=ratio, against="overall", side=side)]
    check_task(rules, Metric.task, "Rankings cannot be scanned.")
    check_number("confidence", confidence, 0.5, 1, strict=True)
    table = DataTable(features, "features")
    columns = {"features": features, "sample_weight": sample_weight, "person": person}
    check_aligned(y_true=y_true, y_pred=y_pred, y_score=y_score, **columns)
    outputs = y_true, y_pred, y_score
    rows = read_predictions(rules, *outputs, None, sample_weight, person, pos_label, None)
    return scan_predictions(rules, rows, table, depth, min_size, confidence)


def scan_predictions(
    rules: Sequence[Rule],
    rows: Predictions,
    table: DataTable,
    depth: int,
    min_size: int,
    confidence: float,
) -> Scan:
    """Search the `table` under each rule's metric and bound. The rules and classes share the risk."""
    depth, min_size = check_count("depth", depth), check_count("min_size", min_size)
    sensitive = Sensitive([table], [])
    columns, notes = read_columns(table, sensitive, rows.row_weights.person, min_size)
    check_size(columns, depth := min(depth, len(columns)), len(table))
    views = list(replace(rows, sensitive=sensitive).by_rule(rules))
    risk = (1 - confidence) / len(views)
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        testers = (Tester(rule, view, confidence) for rule, view in views)
        outcomes = [Search(one, columns, depth, min_size, risk).run() for one in testers]
    if rows.known is not None and need_labels(rules):
        notes.append(
            f"{(~rows.known).sum():,} rows have no outcome. A finding must hold whatever those outcomes "
            "are, so small gaps go unfound. If they are missing at random, leave those rows out."
        )
    names = [column.name for column in columns]
    persons = rows.row_weights.persons
    return Scan(outcomes, names, len(table), persons, min_size, confidence, notes, rows.selection)
