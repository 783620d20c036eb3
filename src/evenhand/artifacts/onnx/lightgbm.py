"""LightGBM's trees and objectives."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from evenhand.artifacts.onnx.columns import Frame
from evenhand.artifacts.onnx.encoders import with_codes
from evenhand.artifacts.onnx.functions import Methods, both_classes, exp, expit, softmax
from evenhand.artifacts.onnx.graph import UnexportableError, Value, hstack, where
from evenhand.artifacts.onnx.trees import Tree, summed
from evenhand.models.learners.lightgbm import OBJECTIVES
from evenhand.models.learners.lightgbm_text import fields_of, split_text

ZERO = float(np.float32(1e-35))
"""LightGBM reads any number that is no larger in size as 0."""
CATEGORICAL, DEFAULT_LEFT, ZERO_IS_MISSING, NAN_IS_MISSING = 1, 2, 4, 8
"""The bits of a split's decision type."""


def margins(booster: Any, features: Frame) -> Value:
    """The raw scores, up to the round at which the booster stopped early."""
    blocks, width = split_text(booster.model_to_string())[1], booster.num_model_per_iteration()
    trees, matrix = [_tree(fields_of(block), len(features)) for block in blocks], features.numbers()
    if any((tree.feature >= len(features)).any() for tree in trees):
        matrix = hstack([matrix, where(abs(matrix) <= ZERO, np.nan, matrix)])
        features += features
    return hstack([summed(trees[k::width], features, matrix, [0.0]) for k in range(width)])


def _tree(fields: dict[str, str], width: int) -> Tree:
    """A split that takes 0 for missing reads a second copy of the `width` features."""
    if fields.get("is_linear", "0") != "0":
        raise UnexportableError("LightGBM with linear_tree")
    feature, kind, left, right, starts, words = (
        np.array(fields.get(name, "").split(), np.int64)
        for name in (
            *("split_feature", "decision_type", "left_child", "right_child"),
            *("cat_boundaries", "cat_threshold"),
        )
    )
    threshold, values = (np.array(fields[k].split(), float) for k in ("threshold", "leaf_value"))
    on_sets, sets = kind & CATEGORICAL > 0, {}
    for split in np.flatnonzero(on_sets).tolist():
        bits = words[slice(*starts[int(threshold[split]) :][:2]), None] >> np.arange(32) & 1
        sets[split] = frozenset(np.flatnonzero(bits).tolist())
    has_default = kind & (ZERO_IS_MISSING | NAN_IS_MISSING) > 0
    missing_left = np.where(has_default, kind & DEFAULT_LEFT > 0, threshold >= 0)
    around_zero = np.where(threshold < 0, np.nextafter(-ZERO, -1), ZERO)
    return Tree(
        feature + width * (~on_sets & (kind & ZERO_IS_MISSING > 0)),
        np.where(np.abs(threshold) <= ZERO, around_zero, threshold),
        np.where(on_sets, right, left),
        np.where(on_sets, left, right),
        missing_left | on_sets,
        values[:, None],
        sets,
    )


def methods(estimator: Any, features: Frame) -> Methods:
    """The outputs of a fitted stock learner."""
    booster = estimator.booster_
    header, blocks, _ = split_text(booster.model_to_string())
    scores = raw = margins(booster, _with_own_codes(booster, features))
    if "\naverage_output" in header:
        scores /= len(blocks) // booster.num_model_per_iteration()
    objective, *options = fields_of(header).get("objective", "custom").split()
    slope = float(dict(option.partition(":")[::2] for option in options).get("sigmoid", 1))
    if objective in ("binary", "cross_entropy", "multiclassova"):
        scores = expit(slope * scores)
    elif objective == "multiclass":
        scores = softmax(scores)
    elif objective in ("poisson", "gamma", "tweedie"):
        scores = exp(scores)
    elif "sqrt" in options:
        scores *= abs(scores)
    elif objective not in " ".join([*OBJECTIVES.values(), "fair mape custom"]).split():
        raise UnexportableError(f"LightGBM with the objective {objective!r}")
    if not hasattr(estimator, "classes_"):
        return Methods(scores)
    proba = scores if booster.num_model_per_iteration() > 1 else both_classes(scores)
    return Methods.of_proba(proba)._replace(margins=raw)


def _with_own_codes(booster: Any, features: Frame) -> Frame:
    """A booster that was fitted on pandas keeps the categories, but not which columns had them."""
    if features.names is None or not booster.pandas_categorical:
        return features
    footer = split_text(booster.model_to_string(num_iteration=1))[2]
    listed = re.search(r"\[categorical_feature: (.*)\]", footer)
    types = (column.source and column.source.fitted for column in features.columns)
    positions = [at for at, kind in enumerate(types) if kind and kind.categorical]
    if len(positions) != len(booster.pandas_categorical):
        positions = sorted(map(int, re.findall(r"\d+", listed[1] if listed else "")))
    if len(positions) != len(booster.pandas_categorical):
        raise UnexportableError(
            "a LightGBM learner whose categorical features are not its columns of categorical type",
            "Fit it on unordered categories, and leave categorical_feature unset.",
        )
    coded = with_codes(features, dict(zip(positions, booster.pandas_categorical, strict=True)))
    return replace(coded, names=None)
