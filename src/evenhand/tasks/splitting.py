"""Setting rows aside for validation and for certification, each person on one side."""

import warnings
from collections.abc import Sequence
from itertools import chain

import numpy as np

from evenhand.data.dataset import Dataset, Part, persons_of
from evenhand.data.repeats import columns_of_table, has_copies, sample_size
from evenhand.data.sensitive import Sensitive
from evenhand.rules.declarations import Rule, columns_of, groupings_of
from evenhand.rules.groupings.axes import Axis, categories_of
from evenhand.rules.rates.layouts import joint_codes
from evenhand.tasks.base import Job
from evenhand.utils.checks import Array
from evenhand.utils.warnings import DataWarning

CERTIFICATION_SHARE = 0.25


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
