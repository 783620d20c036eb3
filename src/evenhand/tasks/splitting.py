"""Holdouts, folds and the certification rows, with each person on one side of every split."""

import warnings
from collections.abc import Sequence
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from evenhand.data.dataset import Dataset, Part, persons_of
from evenhand.data.persons import person_codes
from evenhand.data.repeats import columns_of_table, has_copies, sample_size
from evenhand.data.sensitive import Sensitive
from evenhand.rules.constraints.system import Constraints
from evenhand.rules.declarations import Rule
from evenhand.rules.groupings.axes import Axis, categories_of
from evenhand.rules.rates.layouts import joint_codes
from evenhand.rules.rates.metrics import denominator_moves
from evenhand.rules.rule_sets import any_noisy, columns_of, groupings_of
from evenhand.tasks.base import Job
from evenhand.utils.checks import Array
from evenhand.utils.warnings import DataWarning, warn

Splits = list[tuple[Array, Array]]
"""For each fold, the sorted positions of its training rows and of its test rows."""

CERTIFICATION_SHARE = 0.25
TWO_FOLDS_FROM = 4_000
"""From this many rows, decisions between two classes are cross-fitted in two folds, and not in three.

The model has a booster's trees for each fold. Two folds cost accuracy on fewer rows, and are too unlike
their mean for multipliers that move within a run, as those of other objectives do."""
MAX_AUTO_ROWS = 200_000
"""From this many rows, `holdout="auto"` holds out a quarter, at about the cost of a plain fit."""
AMPLE_ROWS = 10_000
"""It does so too if every rate has this many rows, of which a quarter give an error of at most 0.01."""


def hold_out(strata: Array, share: float, seed: int) -> Array:
    """The mask of a random share of every stratum, as near as whole rows allow."""
    generator = np.random.default_rng(seed)
    order = generator.permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    taken = np.floor(generator.random() + share * np.arange(len(strata) + 1))
    held = np.empty(len(strata), bool)
    held[order] = np.diff(taken) > 0
    return held


def strata_of(
    rules: Sequence[Rule], weights: Array, labels: Array, sensitive: Sensitive | None
) -> Array:
    """A number for each combination of label, groups and strata, which a split shares out evenly."""
    return combined([weights > 0, labels, *_group_codes(rules, sensitive).values()], len(labels))


def combined(codes: list[Array], rows: int) -> Array:
    """A number for each row's combination of codes."""
    return joint_codes(np.array(codes, np.int32).reshape(-1, rows).T)[0]


def _group_codes(rules: Sequence[Rule], sensitive: Sensitive | None) -> dict[Axis, Array]:
    axes = dict.fromkeys(axis for by in groupings_of(rules) for axis in by.discrete_axes)
    return (
        {} if sensitive is None else {axis: categories_of(axis, sensitive).codes for axis in axes}
    )


def strata_of_persons(strata: Array, person: Array) -> Array:
    """For each person, the rarest stratum of their rows, which is the hardest to share out evenly."""
    count, keys = strata.max() + 1, np.full(person.max() + 1, np.iinfo(np.int64).max)
    np.minimum.at(keys, person, np.bincount(strata)[strata] * count + strata)
    return keys % count


def counted(person: Array) -> str:
    """The number of persons in words, or of rows if that is the same."""
    count = person.max() + 1
    return (
        "1 sample"
        if len(person) == 1
        else f"{count:,} {'rows' if count == len(person) else 'persons'}"
    )


def set_aside(data: Dataset, seed: int) -> tuple[Array, Array]:
    """The positions of the rows for training, and of a random share of persons for certification."""
    person = persons_of([data])
    order = np.random.default_rng([seed, 1]).permutation(person.max() + 1)
    aside = np.isin(person, order[: int(CERTIFICATION_SHARE * len(order))])
    if not data.weights[aside].any():
        raise ValueError(f"{counted(person)} are too few to set a share aside for confidence.")
    return np.flatnonzero(~aside), np.flatnonzero(aside)


def holds_copies(rules: Sequence[Rule], data: Dataset) -> bool:
    """Whether rows without a person repeat well beyond chance, so that no split keeps them apart."""
    if not rules or data.person is not None or not data.features.width:
        return False
    total, size = len(data.labels), sample_size(data.features.width)
    features, labels, table = data.features, data.labels == data.labels[0], data.sensitive
    if total > size:
        rows = np.sort(np.random.default_rng(0).choice(total, size, replace=False))
        features, labels, table = features.take(rows), labels[rows], table and table.take(rows)
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # binding gives them
        sensitive = None if table is None else Sensitive([table], columns_of(rules))
        by_axis = _group_codes(rules, sensitive)
    codes = [labels, *by_axis.values()]
    group = combined([by_axis[axis] for axis in by_axis if isinstance(axis, str)], len(labels))
    columns = chain(columns_of_table(features), codes)
    return has_copies(columns, group, combined(codes, len(labels)), len(labels) / total)


def assign_queries(job: Job, counts: list[int]) -> Array:
    """The `Part` of each query. `counts` are the queries given to train and, if any, to validate."""
    parts = np.repeat([Part.TRAIN, Part.VALIDATION][: len(counts)], counts)
    shares = {
        Part.CERTIFICATION: CERTIFICATION_SHARE if job.certifies else 0,
        Part.VALIDATION: job.holdout if job.rules and len(counts) == 1 else 0,
    }
    for part, share in shares.items():
        free = np.flatnonzero(parts == Part.TRAIN)
        taken = free[hold_out(0 * free, share, job.seed + part)]
        if share and not 0 < len(taken) < len(free):
            raise ValueError(
                f"{counts[0]:,} queries are too few to set a share of {share:g} aside. Give more, "
                "or set holdout=0 and no confidence."
            )
        parts[taken] = part
    return parts


def is_scarce(constraints: Constraints) -> bool:
    """Whether a quarter of these rows would measure some group's rate poorly.

    A denominator that moves with the decisions may come to hold only as many rows as the rarer class.
    A group that has no rows, as in some stratum, has no rate to measure. Without rules, all rows
    are one group, whose calibration is measured. A noisy group's rate is far less certain than its
    size suggests.
    """
    if any_noisy(bound.rule for bound in constraints.rules):
        return True
    rows_each = constraints.rows / (constraints.row_weights.persons or constraints.rows)
    for rates in (rule.rates for rule in constraints.rules):
        positives = rates.labels.mean()
        share = min(positives, 1 - positives) if denominator_moves(rates.metric) else 1
        if share * rates.size[rates.size > 0].min(initial=np.inf) < AMPLE_ROWS * rows_each:
            return True
    return not constraints.rules and constraints.rows < AMPLE_ROWS * rows_each


def dealt(strata: Array, person: Array, count: int, seed: int) -> Splits:
    """Folds of the rows that share out every stratum of persons as evenly as whole persons allow."""
    if len(strata) < count:
        few = (
            f"n_samples={len(person)} is"
            if len(strata) == len(person)
            else f"{len(strata)} persons are"
        )
        raise ValueError(f"{few} too few for {count} folds. Give more, or set holdout=0.")
    order = np.random.default_rng(seed).permutation(len(strata))
    fold = np.empty(len(strata), np.intp)
    fold[order[np.argsort(strata[order], kind="stable")]] = np.arange(len(strata)) % count
    fold = fold[person]
    return [(np.flatnonzero(fold != one), np.flatnonzero(fold == one)) for one in range(count)]


def check_cv(cv: Any) -> None:
    if isinstance(cv, Integral) and not isinstance(cv, bool):
        if cv < 2:
            raise ValueError(f"cv must be at least 2 folds, got {cv}. For one split, use holdout.")
    elif isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, list | tuple)):
        raise TypeError(
            "cv must be a number of folds, a scikit-learn splitter, or a list of pairs of training "
            f"and test positions, got {cv!r}."
        )


def from_splitter(cv: Any, labels: Array, ids: pa.Array | None, kept: Array) -> Splits:
    """The user's own folds of all rows, as positions among the sorted rows `kept`."""
    given, groups = cv, [] if ids is None else [ids.to_numpy(zero_copy_only=False)]
    if hasattr(cv, "split"):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            given = list(cv.split(np.zeros((len(labels), 1)), labels, *groups))
    position = np.full(len(labels), -1)
    position[kept] = np.arange(len(kept))
    try:
        found = [[np.unique(position[np.asarray(rows)]) for rows in pair] for pair in given]
    except IndexError as error:
        raise ValueError(f"cv does not fit the {len(labels):,} rows of X: {error}") from error
    splits = [(train[train >= 0], test[test >= 0]) for train, test in found]
    if not splits or not all(len(train) and len(test) for train, test in splits):
        raise ValueError("Every split of cv needs both training rows and test rows.")
    tests = np.concatenate([test for _, test in splits])
    if len(np.unique(tests)) < len(tests) or any(np.intersect1d(*pair).size for pair in splits):
        raise ValueError(
            "cv puts a row in two test folds, or on both sides of one split. Use a splitter such as "
            "KFold, TimeSeriesSplit or PredefinedSplit, or ShuffleSplit with n_splits=1."
        )
    return splits if ids is None else _persons_apart(splits, person_codes(ids)[kept])


def _persons_apart(splits: Splits, person: Array) -> Splits:
    """The splits, without the training rows of anyone who has a test row in the same split."""
    apart = [(train[~np.isin(person[train], person[test])], test) for train, test in splits]
    left = min(len(new[0]) / len(old[0]) for new, old in zip(apart, splits, strict=True))
    problem = (
        f"cv puts persons on both sides of a split, and leaving their rows out of training loses "
        f"{1 - left:.0%} of that split's. Use a splitter that keeps groups together, such as GroupKFold."
    )
    if not left:
        raise ValueError(problem)
    if left < 0.5:
        warn(problem)
    return apart
