"""Finding persons' names and ids inside a user's own fitted estimators.

Our encoder keeps no value that only one person has. A `OneHotEncoder` keeps them all, and cannot be
changed without changing the model. Such a model is therefore neither saved nor exported.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from evenhand.data.columns import MISSING_WORDS, Text, normalize_text
from evenhand.data.features import persons_by_level
from evenhand.data.tables import DataTable
from evenhand.models.base import Model
from evenhand.utils.checks import Array, listing

MIN_VALUES = 10
"""The fewest one-person values that mark a column as ids. A small table has a few by chance."""


def kept_identifiers(model: Model, features: DataTable, person: Array | None) -> tuple[str, ...]:
    """The columns in which most persons have a text of their own, and whose texts the model holds."""
    held = {text for part in model.contents() for text in _texts(part)}
    if len(held) < MIN_VALUES:
        return ()
    found = []
    for name in features.readable():
        if isinstance(column := features.column(name), Text):
            persons = persons_by_level(column, person)
            kept = sum(column.levels[at] in held for at in np.flatnonzero(persons == 1))
            filled = [normalize_text(level) not in MISSING_WORDS for level in column.levels]
            if kept >= max(MIN_VALUES, persons[filled].sum() / 2):
                found.append(name)
    return tuple(found)


def _texts(part: Any) -> list[str]:
    """Stock boosters inside an ensemble keep the categories of a frame."""
    if isinstance(part, str):
        return [part]
    if isinstance(part, np.ndarray) and part.dtype.kind == "U":
        return part.ravel().tolist()
    if categories := getattr(getattr(part, "booster_", None), "pandas_categorical", None):
        return [str(text) for known in categories for text in known]
    if hasattr(part, "get_booster") and part.__sklearn_is_fitted__():
        with suppress(ValueError):  # it has no categories
            pairs = part.get_booster().get_categories(export_to_arrow=True).to_arrow()
            return [str(text) for _, known in pairs if known for text in known.to_pylist()]
    return []


def check_no_identifiers(columns: tuple[str, ...]) -> None:
    if columns:
        raise TypeError(
            f"The learner holds the values of {listing(columns)}, which belong to one person each, so "
            "it cannot be stored. Leave such columns out of the features, and fit again."
        )
