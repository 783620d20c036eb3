"""Inverting the noise of a group is right only if the model cannot read what was observed."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from evenhand.constraints.groups import required
from evenhand.constraints.noise import from_tables
from evenhand.estimators.samples import Given, sensitive_of
from evenhand.inputs.checks import Array
from evenhand.inputs.columns import Numbers, fold
from evenhand.inputs.sensitive import Sensitive
from evenhand.inputs.tables import Table
from evenhand.rules.groupings import source_of
from evenhand.rules.noisy import Noisy
from evenhand.rules.rules import Rule
from evenhand.solvers import Cutoffs

CHECKED_ROWS, RANGES = 20_000, 50
MOST_SPARSE_COLUMNS = 2_000


def _noisy(rules: Sequence[Rule], method: str | None = None) -> list[Noisy]:
    sources = (source_of(rule.by) for rule in rules)
    return list({by: by for by in sources if isinstance(by, Noisy) and method in (None, by.method)})


def check_solver(rules: Sequence[Rule], solver: object, in_sample: bool) -> None:
    if isinstance(solver, Cutoffs) and _noisy(rules):
        raise ValueError(
            "The Cutoffs solver decides by each row's group, which under Noisy is not known. "
            "Choose a solver that trains the model."
        )
    if in_sample and _noisy(rules, "invert"):
        warnings.warn(
            "With holdout=0, a flexible learner can memorise the observed groups of the judged "
            "rows. The true groups' gaps are then wider than reported. Hold rows out.",
            stacklevel=3,
        )


def check_features(rules: Sequence[Rule], given: Given) -> None:
    check_names(rules, given.features.names or [])
    for noisy in _noisy(rules, "invert"):
        rows = np.arange(0, len(given.labels), 1 + len(given.labels) // CHECKED_ROWS)
        sensitive = required(
            sensitive_of(
                [replace(given, sensitive=given.sensitive and given.sensitive.take(rows))], rules
            )
        )
        for feature in _revealing(noisy, sensitive, given.features.take(rows)):
            raise _refusal(noisy, f"the feature {feature!r} gives it away")


def check_names(rules: Sequence[Rule], features: Iterable[str]) -> None:
    for noisy in _noisy(rules, "invert"):
        if set(map(fold, features)) & set(map(fold, noisy.columns)):
            raise _refusal(noisy, "it is a feature")


def _refusal(noisy: Noisy, cause: str) -> ValueError:
    return ValueError(
        f"The noise in {', '.join(noisy.columns)} cannot be inverted, because {cause}: the model "
        "could meet the rule on paper and break it for the true groups. Take that column out of the "
        "features."
    )


def _revealing(noisy: Noisy, sensitive: Sensitive, features: Table) -> Iterator[str]:
    """Copies, recodings, one-hot columns and refinements of what was observed, and near copies."""
    with warnings.catch_warnings(action="ignore"):
        read = (
            (lambda name: sensitive.categories(name).codes) if noisy.tables else sensitive.numbers
        )
        observed, floor = (
            [_codes(read(name)) for name in noisy.columns],
            _least_misses(noisy, sensitive),
        )
    for name, values in _columns(features):
        codes = _codes(values)
        ranges = codes * min(codes.max() + 1, RANGES) // (codes.max() + 1)
        for other in observed:
            copied = _settles(other, codes) or _settles(codes, other) or _same_order(codes, other)
            if copied or (floor > 30 and _misses(ranges, other) < floor / 3):
                yield name


def _least_misses(noisy: Noisy, sensitive: Sensitive) -> float:
    """How often even the true group guesses the observed one wrongly. No honest feature does better."""
    if not noisy.tables:
        return 0.0
    try:
        cell = from_tables(noisy, (), np.zeros(len(sensitive), bool), sensitive).cell
    except ValueError:  # these few rows lack a value; if all rows do, binding them says so
        return 0.0
    sizes = np.bincount(cell, minlength=len(noisy.tables[0]))[:, None]
    return float(min(len(cell) - (sizes * table).max(axis=0).sum() for table in noisy.tables))


def _codes(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1]


def _misses(known: Array, other: Array) -> int:
    """In how many rows the commonest value of `other`, given `known`, is wrong."""
    return int(
        len(known) - sparse.csr_array((np.ones(len(known)), (known, other))).max(axis=1).sum()
    )


def _settles(known: Array, other: Array) -> bool:
    """Whether one column's value fixes another's. Values that hardly repeat would fix anything."""
    return bool(known.max() < len(known) / 10 and other.max() > 0 and not _misses(known, other))


def _same_order(first: Array, second: Array) -> bool:
    return bool(first.max() and second.max() and abs(np.corrcoef(first, second)[0, 1]) > 0.9999)


def _columns(features: Table) -> Iterator[tuple[str, Array]]:
    if features.names is None and sparse.issparse(matrix := features.native()):
        matrix = sparse.csc_array(matrix)
        for column in np.argsort(-np.diff(matrix.indptr))[:MOST_SPARSE_COLUMNS]:
            yield str(column), matrix[:, [column]].toarray().ravel()
        return
    for name in features.headings():
        try:
            column = features.column(name)
        except TypeError:  # cells that only the user's own pipeline can read
            continue
        yield name, column.values if isinstance(column, Numbers) else column.codes
