"""The folds of a fit: whether to cross-fit, and which rows go where."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from evenhand.data.persons import person_codes
from evenhand.rules.constraints.system import Constraints
from evenhand.rules.rates.metrics import denominator_moves
from evenhand.utils.checks import Array
from evenhand.utils.warnings import warn

Splits = list[tuple[Array, Array]]
"""For each fold, the sorted positions of its training rows and of its test rows."""


AUTO_FOLDS = 4
MAX_AUTO_ROWS = 200_000
"""From this many rows, `holdout="auto"` holds out a quarter, at about the cost of a plain fit."""
AMPLE_ROWS = 10_000
"""It does so too if every rate has this many rows, of which a quarter give an error of at most 0.01."""


def is_scarce(constraints: Constraints) -> bool:
    """Whether a quarter of these rows would measure some group's rate poorly.

    A denominator that moves with the decisions may come to hold only as many rows as the rarer class.
    A group that has no rows, as in some stratum, has no rate to measure. Without rules, all rows
    are one group, whose calibration is measured.
    """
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
