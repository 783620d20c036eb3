"""What `init` recognises in a file of policies: the exposure, the claims, and columns that leak a label."""

import re
from collections.abc import Mapping

import numpy as np

from evenhand.data.columns import Column, Numbers
from evenhand.data.files.source import header_key
from evenhand.data.likeness import comparable, copies_among
from evenhand.utils.checks import Array

EXPOSURE = re.compile(
    r"(earned )?expo(s|sure|sures|sition)?( (in )?(years|yrs|months|days))?"
    r"|(earned )?(policy|car|vehicle|risk|person) years|(years|time) (at risk|insured|in force)"
)
PERIOD = re.compile(r"years|duration|period|term")
"""A column with such a name is an exposure only if it mostly holds parts of a year."""
CLAIMS = re.compile(r"claim|clm|loss|accident|count|events|deaths")
RATE = re.compile(r"\b(per|rate|ratio|freq\w*|annual\w*)\b|pure ?premium|loss ?cost")
MIN_ZEROS = 0.2
"""A label is taken for a total of rare events if it is 0 in this share of the rows."""


def exposure_among(numbers: Mapping[str, Array]) -> str | None:
    """The first column that is named like an exposure, and whose numbers could be one."""
    for name, values in numbers.items():
        key, known = header_key(name), values[np.isfinite(values)]
        partial = (known % 1).any() and np.median(known) <= 1
        if (EXPOSURE.fullmatch(key) or (PERIOD.fullmatch(key) and partial)) and (known > 0).any():
            return name
    return None


def is_count(values: Array) -> bool:
    """Whether these are whole numbers that thin out from 0, as counts of claims do."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    return (
        np.array_equal(distinct[:3], [0, 1, 2]) and not (distinct % 1).any() and not counts.argmax()
    )


def counts_among(numbers: Mapping[str, Array]) -> list[str]:
    """The columns that count claims, going by their names and their values."""
    return [n for n, values in numbers.items() if CLAIMS.search(header_key(n)) and is_count(values)]


def are_claims(name: str, labels: Array) -> bool:
    """Whether a label is a count, an amount or a rate of claims."""
    named = CLAIMS.search(header_key(name))
    return bool(np.nanmin(labels) >= 0 and (named or np.mean(labels == 0) >= MIN_ZEROS))


def is_rate(name: str, labels: Array, exposure: Array) -> bool:
    """Whether claims are already divided by the exposure: by their name, or as its multiples are whole."""
    counts = np.nan_to_num(labels * exposure)
    divided = (np.nan_to_num(labels) % 1).any() and np.allclose(counts, counts.round(), 0, 0.02)
    return bool(divided or RATE.search(header_key(name)))


def leaks_among(columns: Mapping[str, Column], label: Column) -> list[str]:
    """The columns that recode the label, or that are 0 or empty just where the label is 0."""

    def filled(column: Numbers) -> Column:
        return Numbers(1.0 * (np.nan_to_num(column.values) != 0))

    found = copies_among(columns, {"": label})
    if isinstance(label := comparable(label), Numbers):
        read = {name: comparable(column) for name, column in columns.items()}
        flags = {name: filled(one) for name, one in read.items() if isinstance(one, Numbers)}
        found |= copies_among(flags, {"": filled(label)})
    return [name for name in columns if name in found]
