"""Whether one column holds ids, or is a copy or a recoding of another."""

import re
from collections.abc import Mapping

import numpy as np
from scipy.stats import rankdata

from evenhand.data.columns import Column, Numbers, Text
from evenhand.data.parsing import MAJORITY, coerced
from evenhand.utils.checks import Array
from evenhand.utils.sampling import some_rows

ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|index|key|no|nr|number|unnamed)([\W_]|$))|[a-z]I[dD]$")
LONG = 10_000_000
"""Integers of eight digits or more may be account or telephone numbers."""
MAX_MIXED, MAX_MISCODED = 0.1, 0.02
"""Among rows with one value, the disagreement that is allowed, as a share of that by chance: in an
attribute that the value implies, and in a column that is computed from the value."""
MIN_EXPECTED = 15
"""Where chance would make fewer pairs differ than this, their agreement shows nothing."""
MAX_CODES = 50
"""A column of more values may tell the groups apart, as a postcode can, but is no coding of them."""
SAME_ORDER = 0.995
"""The rank correlation from which two columns of numbers are one, as age and year of birth are."""
MAX_ROWS = 5_000
"""A copy shows in a sample, so longer columns are not compared whole."""


def comparable(column: Column) -> Column:
    """Numbers if most cells hold numbers or dates, and else text with one spelling for each value."""
    if isinstance(column, Numbers):
        return column
    values = coerced(column)
    if np.isfinite(values).sum() > MAJORITY * np.count_nonzero(~column.blank):
        return Numbers(values)
    return column.merged()[0]


def codes_of(column: Column) -> Array:
    """A code for each row's value, in the order of the values, and -1 where it is missing."""
    if isinstance(column, Text):
        return column.codes
    return np.where(np.isnan(column.values), -1, np.unique(column.values, return_inverse=True)[1])


def keeps(codes: Array, trait: Array, mixed: float = MAX_MIXED) -> bool | None:
    """Whether rows with equal `codes` nearly always agree in `trait`; None if too few rows can show it.

    Each row is paired with the next one of its code, in a random order. Two rows of any codes differ
    with the chance 1 - sum(p^2), where p holds the shares of the trait's values.
    """
    rows = np.random.default_rng(0).permutation(np.flatnonzero((codes >= 0) & (trait >= 0)))
    short = codes[rows].astype(np.min_scalar_type(codes.max(initial=0)))  # these sort far faster
    rows = rows[np.argsort(short, kind="stable")]
    paired = np.diff(codes[rows]) == 0
    shares = np.bincount(trait[rows]) / max(len(rows), 1)
    if (expected := paired.sum() * (1 - shares @ shares)) < MIN_EXPECTED:
        return None
    return bool(np.count_nonzero(np.diff(trait[rows])[paired]) <= mixed * expected)


def is_copy(codes: Array, original: Array, numeric: bool) -> bool:
    """Whether a column is a copy or a recoding of another. Both are given by their `codes_of`.

    Either the original determines the column, as age does an age band; or the column has few values,
    which determine the original, as titles do sex; or both are `numeric`, and rank the rows alike or in
    reverse.
    """
    codes = codes + (codes.max() == 0)  # a tick or a blank
    if keeps(original, codes, MAX_MISCODED) or (codes.max() < MAX_CODES and keeps(codes, original)):
        return True
    both = (codes >= 0) & (original >= 0)
    if not numeric or min(len(np.unique(one[both])) for one in (codes, original)) < MIN_EXPECTED:
        return False
    return bool(
        abs(np.corrcoef(rankdata([codes[both], original[both]], axis=1))[0, 1]) > SAME_ORDER
    )


def copies_among(columns: Mapping[str, Column], originals: Mapping[str, Column]) -> dict[str, str]:
    """The names of those `columns` that copy one of the `originals`, each with that one's name."""

    def coded(named: Mapping[str, Column]) -> dict[str, tuple[Array, bool]]:
        read = {n: comparable(c.take(some_rows(_length(c), MAX_ROWS))) for n, c in named.items()}
        return {name: (codes_of(one), isinstance(one, Numbers)) for name, one in read.items()}

    known, found = coded(originals), {}
    for name, (codes, numeric) in coded(columns if originals else {}).items():
        for original, (theirs, also_numeric) in known.items():
            if name not in found and is_copy(codes, theirs, numeric and also_numeric):
                found[name] = original
    return found


def _length(column: Column) -> int:
    return len(column.values if isinstance(column, Numbers) else column.codes)


def is_id(name: str, column: Column, person: Array | None = None) -> bool:
    """Whether a column is mostly unique text, a counter, or unique integers named like an id.

    A value counts once for each `person` who has it, however many rows that person has. Long integers that
    each repeat within one person, as account and telephone numbers do, are ids whatever their name.
    """
    repeats = False
    if person is not None:
        pairs = person.astype(np.int64) << 32 | (codes_of(column) + 1)
        firsts = np.sort(np.unique(pairs, return_index=True)[1])
        column, repeats = column.take(firsts), len(firsts) < len(person)
    if isinstance(column, Text):
        return bool((column.counts() == 1).sum() > MAJORITY * len(column.codes))
    values = column.values
    if not (np.floor(values) == values).all() or len(np.unique(values)) < len(values):
        return False
    return bool(
        ID_NAME.search(name) or (np.diff(values) == 1).all() or (repeats and values.min() >= LONG)
    )
