"""XGBoost's trees and objectives. It compares and adds in single precision."""

import json
from typing import Any

import numpy as np

from evenhand.artifacts.onnx.columns import Column, Frame
from evenhand.artifacts.onnx.encoders import with_codes
from evenhand.artifacts.onnx.functions import Methods, both_classes, exp, expit, singles, softmax
from evenhand.artifacts.onnx.graph import UnexportableError, Value, hstack, where
from evenhand.artifacts.onnx.trees import Tree, summed
from evenhand.data.arrow import is_text

LINKS = {
    **dict.fromkeys(("binary:logistic", "reg:logistic"), expit),
    **dict.fromkeys(("multi:softprob", "multi:softmax"), softmax),
    **dict.fromkeys(("count:poisson", "reg:gamma", "reg:tweedie"), exp),
}


def margins(booster: Any, features: Frame, missing: float, rounds: int | None = None) -> Value:
    """The margins of the first `rounds` or of all, as singles."""
    features.graph.need_exact("XGBoost")
    saved = json.loads(booster.save_raw("json"))
    grower = saved["learner"]["gradient_booster"]
    forest = grower.get("gbtree", grower)["model"]
    if "trees" not in forest:
        raise UnexportableError("XGBoost with booster='gblinear'")
    count = forest["iteration_indptr"][-1 if rounds is None else rounds]
    weights = grower.get("weight_drop") or forest.get("weight_drop") or [1.0] * count
    trees = list(map(_tree, forest["trees"][:count], weights))
    numbers = features.numbers()
    if features.sparse:  # what a sparse matrix leaves out is missing
        numbers = where(numbers.equals(0), np.nan, numbers)
    matrix = singles(numbers)
    if not np.isnan(missing):
        matrix = where(matrix.equals(np.float32(missing)), np.nan, matrix)
        for column in features.columns:
            column.note_points([missing])
    kinds = saved["learner"]["feature_types"]
    if "c" in kinds:  # a negative fraction is no category, although its whole part is
        matrix = where((matrix < 0) & (np.array(kinds) == "c"), -1.0, matrix)
    for tree in forest["trees"]:
        tree["split_conditions"] = [0.0] * len(tree["split_conditions"])
    bare = type(booster)(model_file=bytearray(json.dumps(saved).encode()))
    row = np.zeros((1, len(features)))
    starts = bare.inplace_predict(row, predict_type="margin", validate_features=False).ravel()
    owners = forest["tree_info"]
    forests = [[t for at, t in enumerate(trees) if owners[at] == k] for k in range(len(starts))]
    return hstack([summed(own, features, matrix, starts[[k]]) for k, own in enumerate(forests)])


def _tree(saved: Any, weight: float) -> Tree:
    """A row goes left below a split's condition. A leaf keeps its value as its "condition"."""
    if int(saved["tree_param"]["size_leaf_vector"]) > 1:
        raise UnexportableError("XGBoost with multi_strategy='multi_output_tree'")
    feature, left, right, missing_left = (
        np.array(saved[name])
        for name in ("split_indices", "left_children", "right_children", "default_left")
    )
    conditions = np.array(saved["split_conditions"], np.float32).astype(float)
    listed = (saved[f"categories_{part}"] for part in ("nodes", "segments", "sizes"))
    sets = {
        node: frozenset(saved["categories"][start : start + size])
        for node, start, size in zip(*listed, strict=True)
    }
    below, values = np.nextafter(conditions, -np.inf), weight * conditions[:, None]
    return Tree.of_nodes(Tree(feature, below, left, right, missing_left, values, sets), left < 0)


def _levels(kept: Any, column: Column) -> list[Any]:
    """XGBoost cuts the names of pandas' categories at the wrong places unless they are ASCII."""
    if not is_text(kept.type) or all(name.isascii() for name in kept.cast("binary").to_pylist()):
        return list(np.asarray(kept))
    levels = column.source and column.source.fitted and column.source.fitted.levels
    if not levels or len(levels) != len(kept):
        raise UnexportableError(
            "an XGBoost learner whose categories are not ASCII, since it has not kept them whole",
            "Fit it again, on features that have the learner's own categorical types.",
        )
    return levels


def methods(estimator: Any, features: Frame) -> Methods:
    """The outputs of a fitted stock learner."""
    booster = estimator.get_booster()
    if features.names is not None and "c" in (booster.feature_types or ()):
        kept = enumerate(booster.get_categories(export_to_arrow=True).to_arrow() or ())
        categories = {
            at: _levels(values, features.columns[at])
            for at, (_, values) in kept
            if values is not None
        }
        features = with_codes(features, categories, "XGBoost")
    best = booster.attr("best_iteration")
    scores = margins(booster, features, estimator.missing, best and int(best) + 1)
    objective = json.loads(booster.save_config())["learner"]["objective"]["name"]
    if objective in LINKS:
        scores = LINKS[objective](scores)
    elif not objective.startswith("reg:"):
        raise UnexportableError(f"XGBoost with the objective {objective!r}")
    scores = scores.astype(np.float64)
    if not hasattr(estimator, "classes_"):
        return Methods(scores)
    return Methods.of_proba(scores if objective.startswith("multi:") else both_classes(scores))
