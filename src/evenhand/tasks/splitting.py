"""Setting rows aside for validation and for certification."""

from functools import partial

import numpy as np
from lightgbm import LGBMClassifier

from evenhand.groupings.axes import categories_of
from evenhand.inputs.dataset import Dataset, Part
from evenhand.inputs.sensitive import Sensitive
from evenhand.learners.base import TrainingData, grow_all, log_loss
from evenhand.learners.boosters import boosting_obstacle, start_run
from evenhand.learners.refitting import signed_labels
from evenhand.rates.layouts import joint_codes
from evenhand.tasks.base import Job
from evenhand.utils.checks import Array

CERTIFICATION_SHARE = 0.25
SMALL_GROUP = 1000
"""Validation rows. In larger groups the luck of the split moves a rate by less than about 0.01."""


def hold_out(strata: Array, scores: Array | None, share: float, seed: int) -> Array:
    """A share of every stratum, as near as whole rows allow: evenly along `scores`, or at random."""
    generator = np.random.default_rng(seed)
    order = generator.permutation(len(strata))
    for key in [strata] if scores is None else [scores, strata]:
        order = order[np.argsort(key[order], kind="stable")]
    taken = np.floor(generator.random() + share * np.arange(len(strata) + 1))
    held = np.empty(len(strata), bool)
    held[order] = np.diff(taken) > 0
    return held


def validation_mask(job: Job, data: Dataset, labels: Array, sensitive: Sensitive | None) -> Array:
    """The rows to hold out: a share of each combination of label and groups.

    For a bare booster under `margin="auto"`, a split with small groups is also stratified by a pilot
    model's scores. A small group's validation rows are then more typical of all its rows, and
    training has less luck of the split to chase.
    """
    axes = dict.fromkeys(axis for rule in job.rules for axis in rule.grouping.discrete_axes)
    codes = [] if sensitive is None else [categories_of(axis, sensitive).codes for axis in axes]
    small = any(
        np.unique_counts(column).counts.min() * job.holdout < SMALL_GROUP for column in codes
    )
    scores = None
    if small and job.margin == "auto" and boosting_obstacle(job.estimator) is None:
        pilot = LGBMClassifier(n_estimators=10, learning_rate=0.4, n_jobs=job.estimator.n_jobs)
        run = start_run(
            pilot, TrainingData(data.features, labels, data.weights), data.features, job.seed
        )
        grow_all(run, partial(log_loss, signed_labels(labels, run.weights)))
        scores = run.train_scores()
    strata = joint_codes(np.column_stack([data.weights > 0, labels, *codes]).astype(np.int32))[0]
    return hold_out(strata, scores, job.holdout, job.seed)


def set_aside(data: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    """The rows for training, and a plain random share that is kept for certification."""
    order = np.random.default_rng([seed, 1]).permutation(len(data.labels))
    count = int(CERTIFICATION_SHARE * len(order))
    if not data.weights[order[:count]].any():
        raise ValueError(f"{len(order):,} rows are too few to set a share aside for confidence.")
    return data.take(np.sort(order[count:])), data.take(np.sort(order[:count]))


def assign_queries(job: Job, counts: list[int]) -> Array:
    """The `Part` of each query. `counts` are the queries given to train and, if any, to validate."""
    parts = np.repeat([Part.TRAIN, Part.VALIDATION][: len(counts)], counts)
    shares = {
        Part.CERTIFICATION: CERTIFICATION_SHARE if job.certifies else 0,
        Part.VALIDATION: job.holdout if job.rules and len(counts) == 1 else 0,
    }
    for part, share in shares.items():
        free = np.flatnonzero(parts == Part.TRAIN)
        taken = free[hold_out(0 * free, None, share, job.seed + part)]
        if share and not 0 < len(taken) < len(free):
            raise ValueError(
                f"{counts[0]:,} queries are too few to set a share of {share:g} aside. Give more, "
                "or set holdout=0 and no confidence."
            )
        parts[taken] = part
    return parts
