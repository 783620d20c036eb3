"""Finding features that reveal a noisy group's observed value.

Inverting the noise gives the true groups' rates only if the model cannot read what was observed.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from evenhand.data.columns import Column, Numbers, normalize_text, stack
from evenhand.data.tables import DataTable
from evenhand.rules.groupings.draws import SEED
from evenhand.utils.checks import Array

RANGES, MAX_SPARSE_COLUMNS = 20, 2_000
"""Limits on the cost of the test: the ranges of a numeric feature, and the sparse columns read."""
LEEWAY = 0.25
"""How negative a mean membership may be, as a share of what an exact copy of the observed column
would give. Some is allowed, because transition tables are rounded and approximate."""


class ProxyTest:
    """A test of whether one feature tells more about the observed value than the true group could.

    If it does not, the estimated memberships are unbiased among the rows with any values of the
    feature. A mean membership that is significantly negative among such rows therefore refutes it.
    """

    def __init__(self, observed: list[Array], memberships: Array, labelled: float) -> None:
        """`memberships` is groups x rows. `labelled` is the smallest sample behind the probabilities."""
        self._observed, self._memberships = list(map(_codes, observed)), memberships
        self._first = np.random.default_rng(SEED).random(memberships.shape[1]) < 0.5
        self._table_error = 1.5 / np.sqrt(labelled)

    def reveals(self, column: Column) -> bool:
        codes = _codes(column.values if isinstance(column, Numbers) else column.codes)
        if any(_determines(codes, other) or _determines(other, codes) for other in self._observed):
            return True
        ranges = codes * RANGES // (codes.max() + 1)
        forms = [codes, ranges] if isinstance(column, Numbers) else [codes]
        return any(self._refutes(form, row) for form in forms for row in self._memberships)

    def _refutes(self, codes: Array, members: Array) -> bool:
        """One half of the rows picks the suspect values, and the other half tests them.

        The test is one-sided at four standard errors, plus an allowance for the error of the table.
        """
        if members.min() > -1e-6:
            return False
        first, limit = self._first, LEEWAY * members[members < 0].mean()
        suspect = np.bincount(codes, (members - limit) * first) < 0
        tested = members[suspect[codes] & ~first]
        if len(tested) < 30:
            return False
        error = np.sqrt((tested.var() + np.ptp(members) ** 2 / len(tested)) / len(tested))
        return bool(tested.mean() + 4 * error + self._table_error * np.ptp(members) < limit)


def revealing(features: DataTable, columns: Sequence[str], test: ProxyTest) -> dict[str, str]:
    """The features that are the observed `columns` or that give them away, each with that cause."""
    own = set(map(normalize_text, columns))
    named = {
        name: "it is a feature" for name in features.names or () if normalize_text(name) in own
    }
    return named | {
        name: f"the feature {name!r} tells more about it than the true group could"
        for name, column in readable_columns([features], MAX_SPARSE_COLUMNS)
        if name not in named and test.reveals(column)
    }


def _codes(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1]


def _determines(known: Array, other: Array) -> bool:
    """Whether `other` is a function of `known`.

    The answer is False if `known` hardly repeats or `other` hardly varies, since it is then trivial.
    """
    values, varied = known.max() + 1, len(other) - np.bincount(other).max() > 10
    informative = varied and values <= len(known) / 10
    return bool(informative and len(np.unique(known * len(other) + other)) == values)


def readable_columns(tables: Sequence[DataTable], fullest: int) -> Iterator[tuple[str, Column]]:
    """The features that can be read, for the tables' rows end to end. Of a sparse matrix, only so many."""
    if tables[0].names is None and sparse.issparse(tables[0].native()):
        matrix = sparse.vstack([sparse.csc_array(table.native()) for table in tables], "csc")
        for column in np.argsort(-np.diff(matrix.indptr))[:fullest]:
            yield str(column), Numbers(matrix[:, [column]].toarray().ravel())
        return
    for name in tables[0].readable():
        if all(table.can_read(name) for table in tables):
            yield name, stack([table.lenient(name) for table in tables])
