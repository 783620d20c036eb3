"""Fitted estimators that are made of trees: forests, and the boosters of each library."""

from dataclasses import replace
from functools import singledispatch
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.ensemble._forest import ForestClassifier, ForestRegressor
from sklearn.tree import BaseDecisionTree
from sklearn.utils import get_tags

from evenhand.artifacts.onnx import lightgbm, xgboost
from evenhand.artifacts.onnx.columns import Frame
from evenhand.artifacts.onnx.functions import Methods, both_classes, exp, expit, singles
from evenhand.artifacts.onnx.graph import UnexportableError, Value, hstack
from evenhand.artifacts.onnx.steps import transformed
from evenhand.artifacts.onnx.trees import Tree, summed
from evenhand.models.learners import lightgbm as lightgbm_adapter
from evenhand.models.learners.boosters import adapter_of, is_catboost

SLACK = 1e-13
"""A histogram's threshold may be a value of the data, which the runtime's arithmetic must not pass."""


@singledispatch
def methods(estimator: Any, features: Frame) -> Methods:
    """What the estimator's methods give for these features. `learners` registers further classes."""
    if is_catboost(estimator):
        raise UnexportableError(
            "a CatBoost model",
            "Serve its archive with evenhand.load or evenhand predict, or train LightGBM or XGBoost.",
        )
    if adapter := adapter_of(estimator):
        return (lightgbm if adapter is lightgbm_adapter else xgboost).methods(estimator, features)
    raise UnexportableError(f"the learner {type(estimator).__name__}")


def linked(loss: Any, margins: Value) -> Value:
    """A regressor's predictions, by the link of its loss."""
    return exp(margins) if type(loss.link).__name__ == "LogLink" else margins


def _tree(estimator: Any, scale: float = 1.0) -> Tree:
    own = estimator.tree_
    left, right, values = own.children_left, own.children_right, scale * own.value[:, 0]
    nodes = Tree(own.feature, own.threshold, left, right, own.missing_go_to_left, values)
    return Tree.of_nodes(nodes, left < 0)


def _matrix(estimator: Any, features: Frame) -> Value:
    return singles(features.checked(estimator, get_tags(estimator).input_tags.allow_nan))


@methods.register(BaseDecisionTree | ForestClassifier | ForestRegressor)
def _forest(estimator: Any, features: Frame) -> Methods:
    trees = list(map(_tree, getattr(estimator, "estimators_", [estimator])))
    start = np.zeros(trees[0].values.shape[1])
    mean = summed(trees, features, _matrix(estimator, features), start) / len(trees)
    return Methods.of_proba(mean) if hasattr(estimator, "classes_") else Methods(mean)


def _boosted(estimator: Any, rounds: Any, features: Frame, matrix: Value, starts: Any) -> Methods:
    """`rounds` has a tree for each round and score."""
    forests = zip(zip(*rounds, strict=True), np.ravel(starts), strict=True)
    margins = hstack([summed(trees, features, matrix, [start]) for trees, start in forests])
    if not hasattr(estimator, "classes_"):
        return Methods(linked(estimator._loss, margins))
    found = Methods.of_margins(margins, len(estimator.classes_))
    if estimator.loss == "exponential":
        return found._replace(proba=both_classes(expit(2 * margins)))
    return found


@methods.register(GradientBoostingClassifier | GradientBoostingRegressor)
def _gradient_boosting(estimator: Any, features: Frame) -> Methods:
    if not isinstance(estimator.init_, DummyClassifier | DummyRegressor | str):
        raise UnexportableError(f"{type(estimator).__name__} with an estimator as its init")
    rounds = [[_tree(one, estimator.learning_rate) for one in row] for row in estimator.estimators_]
    starts = estimator._raw_predict_init(np.zeros((1, len(features))))
    return _boosted(estimator, rounds, features, _matrix(estimator, features), starts)


@methods.register(HistGradientBoostingClassifier | HistGradientBoostingRegressor)
def _histogram_boosting(estimator: Any, features: Frame) -> Methods:
    features.graph.need_exact(type(estimator).__name__)
    if estimator._preprocessor is not None:  # it puts the categorical features first, as codes
        encoder, kinds = estimator._preprocessor["encoder"], estimator.is_categorical_
        codes = transformed(encoder, features.take(np.flatnonzero(kinds)))
        features = codes + features.take(np.flatnonzero(~kinds))
    computed = np.array([column.source is None for column in features.columns])
    rounds = [[_histogram_tree(one, computed) for one in row] for row in estimator._predictors]
    return _boosted(estimator, rounds, features, features.numbers(), estimator._baseline_prediction)


def _histogram_tree(predictor: Any, computed: Any) -> Tree:
    """Its sets are of the categories that go left. `computed` marks the features that are not raw."""
    nodes, sets = predictor.nodes, {}
    feature, threshold = nodes["feature_idx"], nodes["num_threshold"]
    on_sets = nodes["is_categorical"] > 0
    for node in np.flatnonzero(on_sets).tolist():
        words = predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]]
        sets[node] = frozenset(np.flatnonzero(words[:, None] >> np.arange(32) & 1).tolist())
    tree = Tree(
        feature,
        threshold * (1 + SLACK * np.sign(threshold) * computed[feature]),
        np.where(on_sets, nodes["right"], nodes["left"]),
        np.where(on_sets, nodes["left"], nodes["right"]),
        (nodes["missing_go_to_left"] > 0) ^ on_sets,
        nodes["value"][:, None],
    )
    return Tree.of_nodes(replace(tree, sets=sets), nodes["is_leaf"] > 0)
