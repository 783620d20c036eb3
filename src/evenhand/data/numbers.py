"""Labels that are numbers, such as prices or wages."""

from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

from evenhand.data.columns import Numbers, read_column
from evenhand.data.labels import check_complete
from evenhand.utils.checks import Array
from evenhand.utils.warnings import warn


def read_numbers(values: Any, argument: str) -> Array:
    """One finite number per row, as floats."""
    if values is None:
        raise ValueError(f"This requires {argument} to be passed, but the target y is None.")
    labels = np.asarray(values)
    if labels.ndim == 2 and labels.shape[1] == 1:
        message = "A column-vector y was passed when a 1d array was expected. It is read as one."
        warn(message, DataConversionWarning)
        labels = labels[:, 0]
    if labels.ndim != 1 or not labels.size:
        raise ValueError(f"{argument} must hold one number per row, got shape {labels.shape}.")
    if labels.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {argument}.")
    column = Numbers(labels.astype(float)) if labels.dtype.kind in "biuf" else read_column(labels)
    if not isinstance(column, Numbers):
        raise ValueError(
            f"{argument} must hold numbers, and holds text such as {column.levels[-1]!r}. Mend those "
            "rows or, if they name classes, use FairClassifier."
        )
    check_complete(~np.isfinite(column.values), argument)
    return np.asarray(column.values, float)
