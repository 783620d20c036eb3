"""A trained LightGBM booster as a model."""

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import lightgbm as lgb
import numpy as np
from scipy import sparse

from evenhand.data.features import Encoder
from evenhand.models.learners.base import (
    BoosterModel,
    in_turns,
)
from evenhand.models.learners.lightgbm_text import TextTree, booster_from, split_text
from evenhand.models.learners.threads import available_threads
from evenhand.utils.checks import Array


@dataclass(frozen=True)
class LightGBMModel(BoosterModel):
    """`n_jobs` is as the user set it. The machine that predicts turns it into a number of threads."""

    n_jobs: int | None = None

    def margins(self, matrix: Any) -> Any:
        threads = available_threads(self.n_jobs) if matrix.shape[0] > 1 else 1
        return self.booster.predict(matrix, raw_score=True, num_threads=threads)

    def _contributions(self, matrix: Any) -> Array:
        threads = available_threads(self.n_jobs)
        found = self.booster.predict(matrix, pred_contrib=True, num_threads=threads)
        return by_score(found, self.booster)

    def shifted(self, amount: float | Array) -> "LightGBMModel":
        booster = copy(self.booster)
        first = booster.dump_model(num_iteration=1)["tree_info"]
        for tree, added in enumerate(np.ravel(amount).tolist()):
            for leaf in range(first[tree]["num_leaves"]):
                booster.set_leaf_output(tree, leaf, booster.get_leaf_output(tree, leaf) + added)
        return replace(self, booster=booster)

    def scaled(self, factor: float, centre: float) -> "LightGBMModel":
        booster = copy(self.booster)
        for tree, saved in enumerate(booster.dump_model()["tree_info"]):
            for leaf in range(saved["num_leaves"]):
                booster.set_leaf_output(tree, leaf, factor * booster.get_leaf_output(tree, leaf))
        return replace(self, booster=booster).shifted((1 - factor) * centre)

    def blended(self, other: "LightGBMModel", share: float) -> "LightGBMModel":
        header, own, footer = split_text(self.booster.model_to_string())
        theirs = split_text(other.booster.model_to_string())[1]
        forests = [
            [TextTree(block, 0.0, np.zeros(0)).text(weight) for block in blocks]
            for blocks, weight in ((own, 1 - share), (theirs, share))
        ]
        trees = in_turns(forests, self.booster.num_model_per_iteration())
        return replace(self, booster=booster_from(header, trees, footer))

    @cached_property
    def _stock_booster(self) -> lgb.Booster:
        return reading_frames(self.booster, self.encoder)


def by_score(found: Any, booster: lgb.Booster) -> Array:
    """LightGBM gives each score's contributions in turn, and sparse ones for a sparse matrix."""
    found = sparse.hstack(found) if isinstance(found, list) else found
    found = found.toarray() if sparse.issparse(found) else np.asarray(found)
    return found.reshape(len(found), -1, booster.num_feature() + 1).swapaxes(1, 2).astype(float)


def reading_frames(booster: lgb.Booster, encoder: Encoder) -> lgb.Booster:
    """A copy that reads the categorical columns of the user's pandas DataFrame."""
    if not encoder.given:  # loaded from an archive
        return booster
    booster = copy(booster)
    booster.pandas_categorical = list(map(encoder.values, encoder.categorical))
    return booster
