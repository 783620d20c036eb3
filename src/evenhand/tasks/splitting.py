"""Setting rows aside for validation and for certification."""

import numpy as np

from evenhand.groupings.axes import categories_of
from evenhand.inputs.dataset import Dataset, Part
from evenhand.inputs.sensitive import Sensitive
from evenhand.rates.layouts import joint_codes
from evenhand.tasks.base import Job
from evenhand.utils.checks import Array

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


def strata_of(job: Job, weights: Array, labels: Array, sensitive: Sensitive | None) -> Array:
    """A number for each combination of label and groups, which a split shares out evenly."""
    axes = dict.fromkeys(axis for rule in job.rules for axis in rule.grouping.discrete_axes)
    codes = [] if sensitive is None else [categories_of(axis, sensitive).codes for axis in axes]
    return joint_codes(np.column_stack([weights > 0, labels, *codes]).astype(np.int32))[0]


def set_aside(data: Dataset, seed: int) -> tuple[Array, Array]:
    """The positions of the rows for training, and of a plain random share for certification."""
    order = np.random.default_rng([seed, 1]).permutation(len(data.labels))
    count = int(CERTIFICATION_SHARE * len(order))
    if not data.weights[order[:count]].any():
        raise ValueError(f"{len(order):,} rows are too few to set a share aside for confidence.")
    return np.sort(order[count:]), np.sort(order[:count])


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
