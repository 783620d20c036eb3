"""Inverting the noise of a group is right only if the model cannot read what was observed."""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from evenhand.constraints.groups import required
from evenhand.constraints.noise import SEED, InvertedRates, chances_of
from evenhand.inputs.cells import StrayCellError
from evenhand.inputs.checks import Array
from evenhand.inputs.columns import Column, Numbers, fold
from evenhand.inputs.mass import Mass
from evenhand.inputs.sensitive import Sensitive
from evenhand.inputs.tables import Table
from evenhand.rules.groupings import source_of
from evenhand.rules.metrics import BUILT_IN
from evenhand.rules.noisy import Noisy
from evenhand.rules.rules import Rule, columns_of
from evenhand.solvers import Cutoffs

CHECKED_ROWS, RANGES, MOST_SPARSE_COLUMNS = 50_000, 20, 2_000
LEEWAY = 0.25
"""A feature may look this much like an exact copy, since tables are rounded and rough."""


def inverted(rules: Sequence[Rule]) -> dict[Noisy, Rule]:
    """Each grouping whose noise is inverted, with a rule that has it."""
    sources = ((source_of(rule.by), rule) for rule in rules)
    return {by: rule for by, rule in sources if isinstance(by, Noisy) and by.method == "invert"}


def check_solver(rules: Sequence[Rule], solver: object, in_sample: bool) -> None:
    if isinstance(solver, Cutoffs) and any(isinstance(source_of(r.by), Noisy) for r in rules):
        raise ValueError(
            "The Cutoffs solver decides by each row's group, which under Noisy is not known. "
            "Choose a solver that trains the model."
        )
    if in_sample and inverted(rules):
        warnings.warn(
            "With holdout=0, a flexible learner can memorise the observed groups of the judged "
            "rows. The true groups' gaps are then wider than reported. Hold rows out.",
            stacklevel=3,
        )


def check_features(
    rules: Sequence[Rule], features: Table, groups: Table | None, labels: Array
) -> None:
    for noisy, rule in inverted(rules).items():
        if set(map(fold, features.names or ())) & set(map(fold, noisy.columns)):
            raise _refusal(noisy, "it is a feature")
        rows = np.arange(0, len(labels), 1 + len(labels) // CHECKED_ROWS)
        sensitive = required(
            None if groups is None else Sensitive([groups.take(rows)], columns_of(rules))
        )
        with warnings.catch_warnings(action="ignore"):
            witness = _Witness(noisy, rule, sensitive, labels[rows])
        for name, column in _columns(features.take(rows)):
            if witness.reveals(column):
                raise _refusal(
                    noisy, f"the feature {name!r} tells more about it than the true group could"
                )


def _refusal(noisy: Noisy, cause: str) -> ValueError:
    return ValueError(
        f"The noise in {', '.join(noisy.columns)} cannot be inverted, because {cause}: the model "
        "could meet the rule on paper and break it for the true groups. Take that column out of the "
        "features."
    )


class _Witness:
    """Under the assumption, the true groups' estimated shares are right among the rows with any
    values of a feature. So a share that is plainly negative refutes it."""

    def __init__(self, noisy: Noisy, rule: Rule, sensitive: Sensitive, labels: Array) -> None:
        read = (
            (lambda name: sensitive.categories(name).codes) if noisy.tables else sensitive.numbers
        )
        self._observed = [_codes(read(name)) for name in noisy.columns]
        self._first = np.random.default_rng(SEED).random(len(labels)) < 0.5
        self._counting = 1.5 / np.sqrt(np.min(noisy.labelled)) if noisy.labelled else 0.0
        try:
            chances, mass = chances_of(rule, labels, sensitive), Mass(np.ones(len(labels)))
            self._shares = InvertedRates(
                BUILT_IN["selection_rate"], chances, labels, mass
            ).memberships()
        except ValueError:  # these few rows lack a value; if all rows do, binding them says so
            self._shares = np.empty((0, len(labels)))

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
        for column in np.argsort(-np.diff(matrix.indptr))[:MOST_SPARSE_COLUMNS]:
            yield str(column), Numbers(matrix[:, [column]].toarray().ravel())
        return
    for name in features.headings():
        try:
            yield name, features.typed(name)
        except StrayCellError:
            yield name, features.column(name)
        except TypeError:  # cells that only the user's own pipeline can read
            continue
