"""Scores, and labels that are numbers and not classes."""

from typing import Any

import numpy as np

from evenhand.data.columns import Numbers
from evenhand.data.labels import check_complete
from evenhand.data.tables import DataTable
from evenhand.utils.checks import Array, listing


def read_scores(values: Any, argument: str, advice: str = "") -> Array:
    """A finite number for each row."""
    if values is None:
        raise ValueError(f"y_pred and y_score are both None. {advice}".strip())
    table = DataTable(values, argument)
    if not len(table) or table.width != 1:
        raise ValueError(
            f"{argument} must hold one number per row, got shape {len(table), table.width}. Of "
            "predict_proba, pass the positive class's column, as in predict_proba(X)[:, 1]."
        )
    if not isinstance(column := table.typed(table.headings()[0]), Numbers):
        found = f"higher for better, but holds {listing(column.levels)}"
        raise ValueError(f"{argument} must hold numbers, {found}. {advice}".strip())
    check_complete(~np.isfinite(column.values), argument)
    return column.values


def read_quantities(values: Any, argument: str, amounts: bool = False) -> Array | None:
    """The labels as numbers, or None if they are classes: text, 0s and 1s, or two whole numbers.

    If the predictions are `amounts`, and no probabilities, only 0s and 1s together are classes. A
    small book of policies may have one claim, or none.
    """
    table = DataTable(values, argument)
    if table.width != 1 or (given := np.asarray(values).ravel()).dtype == bool:
        return None
    if given.dtype.kind not in "iuf":
        if not isinstance(column := table.column(table.headings()[0]), Numbers):
            return None
        given = column.values
    check_complete(~np.isfinite(given), argument)
    low, high = given.min(), given.max()
    whole = (low < high or low in (0, 1)) and not (low % 1 or high % 1)
    may_be_classes = (low, high) == (0, 1) if amounts else whole
    two_values = ((given == low) | (given == high)).all()
    return None if may_be_classes and two_values else given.astype(np.float64)


def are_probabilities(scores: Array) -> bool:
    return bool(scores.min() >= 0 and scores.max() <= 1)
