"""Inverting the noise of a group is right only if the model cannot read what was observed."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from evenhand.groupings.draws import SEED
from evenhand.inputs.columns import Column, Numbers, normalize_text
from evenhand.inputs.parsing import UnparseableCellError
from evenhand.inputs.tables import Table
from evenhand.utils.checks import Array

RANGES, MAX_SPARSE_COLUMNS = 20, 2_000
LEEWAY = 0.25
"""A feature may look this much like an exact copy, since tables are rounded and rough."""


class ProxyTest:
    """Under the assumption, the true groups' estimated shares are right among the rows with any
    values of a feature. So a share that is plainly negative refutes it."""

    def __init__(self, observed: list[Array], memberships: Array, labelled: float) -> None:
        """`memberships` is groups x rows. `labelled` is the smallest sample behind the probabilities."""
        self._observed, self._shares = list(map(_codes, observed)), memberships
        self._first = np.random.default_rng(SEED).random(memberships.shape[1]) < 0.5
        self._counting = 1.5 / np.sqrt(labelled)

    def reveals(self, column: Column) -> bool:
        ordered = isinstance(column, Numbers)
        codes = _codes(column.values if isinstance(column, Numbers) else column.codes)
        if any(_settles(codes, other) or _settles(other, codes) for other in self._observed):
            return True
        forms = [codes, codes * RANGES // (codes.max() + 1)][: 1 + ordered]
        return any(self._refutes(form, shares) for form in forms for shares in self._shares)

    def _refutes(self, codes: Array, shares: Array) -> bool:
        """One half of the rows picks the suspect values, and the other half tests them."""
        if shares.min() > -1e-6:
            return False
        first, enough = self._first, LEEWAY * shares[shares < 0].mean()
        suspect = np.bincount(codes, (shares - enough) * first) < 0
        tested = shares[suspect[codes] & ~first]
        if len(tested) < 30:
            return False
        error = np.sqrt((tested.var() + np.ptp(shares) ** 2 / len(tested)) / len(tested))
        return bool(tested.mean() + 4 * error + self._counting * np.ptp(shares) < enough)


def check_no_proxy(features: Table, columns: Sequence[str], test: ProxyTest) -> None:
    """Refuse features that are the observed `columns`, or that give them away."""
    cause = None
    if set(map(normalize_text, features.names or ())) & set(map(normalize_text, columns)):
        cause = "it is a feature"
    elif proxies := [name for name, column in _columns(features) if test.reveals(column)]:
        cause = f"the feature {proxies[0]!r} tells more about it than the true group could"
    if cause:
        raise ValueError(
            f"The noise in {', '.join(columns)} cannot be inverted, because {cause}: the model could "
            "meet the rule on paper and break it for the true groups. Take that column out of the "
            "features."
        )


def _codes(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1]


def _settles(known: Array, other: Array) -> bool:
    """Whether one column's value fixes another's. Values that hardly repeat would fix anything."""
    values, varied = known.max() + 1, len(other) - np.bincount(other).max() > 10
    return bool(
        varied
        and values <= len(known) / 10
        and len(np.unique(known * len(other) + other)) == values
    )


def _columns(features: Table) -> Iterator[tuple[str, Column]]:
    if features.names is None and sparse.issparse(matrix := features.native()):
        matrix = sparse.csc_array(matrix)
        for column in np.argsort(-np.diff(matrix.indptr))[:MAX_SPARSE_COLUMNS]:
            yield str(column), Numbers(matrix[:, [column]].toarray().ravel())
        return
    for name in features.headings():
        try:
            yield name, features.typed(name)
        except UnparseableCellError:
            yield name, features.column(name)
        except TypeError:  # cells that only the user's own pipeline can read
            continue
