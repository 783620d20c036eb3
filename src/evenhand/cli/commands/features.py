"""Checks of a file's features: that they have the types and spellings that a model has learnt."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenhand.data.arrow import is_moment, is_text
from evenhand.data.columns import MISSING_WORDS, Column, Numbers, Text, normalize_text
from evenhand.data.files.reading import Batch
from evenhand.utils.warnings import warn


def holds_dates(batch: Batch, name: str) -> bool:
    """Whether a column has a date type, or holds text that starts with an ISO date."""
    cells = batch.table[name]
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if is_text(cells.type):
        return bool(pc.any(pc.match_substring_regex(cells, r"^\d{4}-\d\d-\d\d")).as_py())
    return is_moment(cells.type)


def dates_among(batch: Batch, columns: Mapping[str, Column]) -> list[str]:
    """The names of the numeric features that were dates in the file."""
    return [n for n, c in columns.items() if isinstance(c, Numbers) and holds_dates(batch, n)]


def note_full_stops(columns: Mapping[str, Column]) -> None:
    """Warn of categories that differ only by a final full stop, which is likely a typing error."""
    for name, column in columns.items():
        levels = set(column.levels) if isinstance(column, Text) else set()
        if twins := sorted(level for level in levels if level and f"{level}." in levels):
            warn(
                f"In column {name!r}, {twins[0]!r} and {twins[0] + '.'!r} are two categories. If "
                "they are one, spell them alike."
            )


class FeatureCheck:
    """Checks the batches of one file against a model, with at most one note for each column."""

    def __init__(self, model: Any) -> None:
        self._dates = model.fitted_.dates
        encoder = model.fitted_.predictor.model.input_encoder
        features = zip(encoder.names, encoder.categories, strict=True) if encoder else ()
        known = {name: levels for name, levels in features if levels is not None}
        numbers = encoder.names if encoder and model.fitted_.reading else []
        self._amounts = [name for name in numbers if name not in (*known, *self._dates)]
        """Only a model that was trained from a file knows which of its numbers were no dates."""
        self._known = {name: {*map(normalize_text, known[name]), *MISSING_WORDS} for name in known}

    def check(self, batch: Batch) -> None:
        """Refuse numbers where training had dates and the reverse, and warn of unknown categories."""
        for name in (name for name in self._amounts if holds_dates(batch, name)):
            raise ValueError(
                f"Column {name!r} held plain numbers in training, but holds dates in this file. Save "
                "the column as it was in training, or train on dates."
            )
        for name in (name for name in self._dates if not holds_dates(batch, name)):
            if (rows := np.flatnonzero(~np.isnan(batch.numbers(name)))).size:
                raise ValueError(
                    f"Column {name!r} held dates in training, but row {batch.rows[rows[0]]} holds "
                    f"the number {batch.table[name][rows[0]]}. Save the column as dates, such as "
                    "2024-01-31."
                )
        first = {}
        for name, known in self._known.items():
            text = batch.column(name).as_text()
            is_new = [normalize_text(level) not in known for level in text.levels]
            if (new := np.flatnonzero(text.map(is_new, False))).size:
                first[name] = f"{text.levels[text.codes[new[0]]]!r} in row {batch.rows[new[0]]}"
        if first:
            self._known = {name: known for name, known in self._known.items() if name not in first}
            examples = "; ".join(f"column {name!r}, first {cell}" for name, cell in first.items())
            warn(f"Categories that were rare or absent in training count as missing: {examples}.")
