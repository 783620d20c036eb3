"""A model for bounds that lie between those of two boosters, with no further training.

The best score under a set of multipliers is close to linear in them. So a weighted mean of the scores of
two models is close to the model that the same mean of their multipliers would train.
"""

from bisect import bisect_left
from dataclasses import replace
from functools import cache

import numpy as np

from evenhand.models.base import Model
from evenhand.models.composite import PipedModel
from evenhand.models.learners.base import BoosterModel
from evenhand.solvers.base import Problem, Solution
from evenhand.solvers.selection import Iterate, history_of

STEPS = 32
"""The steps in which a weight may be raised."""


def between(problem: Problem, loose: Solution, strict: Solution, share: float) -> Solution | None:
    """A weighted mean of two solutions of the same rows, or None if none meets the rules.

    `strict` has the weight `share`, or as much more as it takes to meet the problem's rules.
    """
    first, last = loose.validation_scores, strict.validation_scores
    if first is None or last is None:
        return None

    @cache
    def record(weight: float) -> Iterate:
        return problem.record(problem.validation.evaluate(first + weight * (last - first)))

    if not record(share).met:
        weights = np.linspace(share, 1, STEPS, endpoint=False).tolist()
        step = bisect_left(weights, True, key=lambda weight: record(weight).met)
        share = weights[min(step, STEPS - 1)]
    if not (found := record(share)).met or found.constant:
        return None
    return Solution(
        _blended(loose.model, strict.model, share),
        0,
        history_of([found], 0),
        (1 - share) * loose.multipliers + share * strict.multipliers,
        first + share * (last - first),
        margin_missed=found.missed,
    )


def _blended(loose: Model, strict: Model, share: float) -> Model:
    """A pipeline's steps were fitted on the same rows with the same seed, so either's will do."""
    if isinstance(loose, PipedModel) and isinstance(strict, PipedModel):
        return replace(strict, last=_blended(loose.last, strict.last, share))
    assert isinstance(loose, BoosterModel) and isinstance(strict, BoosterModel)
    return loose.blended(strict, share)
