"""Fitted scikit-learn estimators as graphs. Those that are made of trees are in `forests`."""

from functools import reduce
from itertools import combinations
from operator import add
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import (
    GammaRegressor,
    LogisticRegression,
    PoissonRegressor,
    SGDClassifier,
    SGDRegressor,
    TweedieRegressor,
)
from sklearn.linear_model._base import LinearClassifierMixin, LinearModel
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.model_selection._search import BaseSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC, SVR, NuSVC, NuSVR

from evenhand.artifacts.onnx.columns import Frame
from evenhand.artifacts.onnx.forests import linked
from evenhand.artifacts.onnx.forests import methods as methods
from evenhand.artifacts.onnx.functions import (
    ACTIVATIONS,
    Methods,
    argmax,
    both_classes,
    broken_line,
    clip,
    exp,
    expit,
    maximum,
    normalized,
    softmax,
)
from evenhand.artifacts.onnx.graph import UnexportableError, Value, hstack, where
from evenhand.artifacts.onnx.steps import transformed
from evenhand.models.learners.estimators import declared_threshold


@methods.register(FrozenEstimator)
def _frozen(estimator: Any, features: Frame) -> Methods:
    return methods(estimator.estimator, features)


@methods.register(BaseSearchCV)
def _search(estimator: Any, features: Frame) -> Methods:
    return methods(estimator.best_estimator_, features)


@methods.register(Pipeline)
def _pipeline(estimator: Any, features: Frame) -> Methods:
    return methods(estimator[-1], transformed(estimator[:-1], features))


@methods.register(FixedThresholdClassifier | TunedThresholdClassifierCV)
def _thresholded(estimator: Any, features: Frame) -> Methods:
    inner = getattr(estimator, "estimator_", estimator.estimator)
    found, threshold = methods(inner, features), declared_threshold(estimator)
    scorer = getattr(estimator, "_curve_scorer", None)
    label = scorer._get_pos_label() if scorer else estimator.pos_label
    positive = 1 if label is None else list(inner.classes_).index(label)
    by_proba = estimator.response_method != "decision_function" and hasattr(inner, "predict_proba")
    if by_proba and found.proba:
        chosen = found.proba.take([positive]) >= (0.5 if threshold is None else threshold)
    elif found.margins:
        chosen = (found.margins if positive else -found.margins) >= (threshold or 0.0)
    else:
        raise UnexportableError(f"{type(estimator).__name__} around {type(inner).__name__}")
    return found._replace(predicted=(chosen if positive else ~chosen).astype(np.int64))


@methods.register(VotingClassifier | VotingRegressor)
def _voting(estimator: Any, features: Frame) -> Methods:
    members = [methods(member, features) for member in estimator.estimators_]
    weights = estimator._weights_not_none or [1] * len(members)
    if isinstance(estimator, VotingRegressor):
        votes = [member.predicted for member in members]
    elif estimator.voting == "soft":
        votes = [member.proba for member in members if member.proba]
    else:
        classes = np.arange(len(estimator.classes_))
        votes = [member.predicted.equals(classes).astype(np.float64) for member in members]
    mean = reduce(add, (v * w for v, w in zip(votes, weights, strict=True))) / sum(weights)
    return Methods(mean) if isinstance(estimator, VotingRegressor) else Methods.of_proba(mean)


@methods.register(CalibratedClassifierCV)
def _calibrated(estimator: Any, features: Frame) -> Methods:
    if estimator.method not in ("sigmoid", "isotonic"):
        raise UnexportableError(f"CalibratedClassifierCV with method={estimator.method!r}")
    folds = [_calibrated_fold(fold, features) for fold in estimator.calibrated_classifiers_]
    return Methods.of_proba(reduce(add, folds) / len(folds))


def _calibrated_fold(fold: Any, features: Frame) -> Value:
    found, classes = methods(fold.estimator, features), len(fold.classes)
    scores = found.proba.take([1]) if found.proba and classes == 2 else found.proba
    scores = found.margins if hasattr(fold.estimator, "decision_function") else scores
    if scores is None or len(fold.estimator.classes_) != classes:
        raise UnexportableError(f"CalibratedClassifierCV around {type(fold.estimator).__name__}")
    proba = hstack([_along(line, scores.take([k])) for k, line in enumerate(fold.calibrators)])
    if classes == 2:
        return both_classes(proba)
    return where(proba.sum() > 0, normalized(proba), 1 / classes)


def _along(calibrator: Any, scores: Value) -> Value:
    if not isinstance(calibrator, IsotonicRegression):
        return expit(-(scores * calibrator.a_ + calibrator.b_))
    x, y = calibrator.X_thresholds_.astype(float), calibrator.y_thresholds_.astype(float)
    return broken_line(clip(scores, x[0], x[-1]), x, y) if len(x) > 1 else scores.graph.filled(y)


def _dense(matrix: Any) -> Any:
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix, float)


def _linear(estimator: Any, features: Frame) -> Value:
    weights = np.atleast_2d(_dense(estimator.coef_)).T
    sizes = np.abs(weights).max(axis=1) * len(weights) ** 0.5
    features.note_usual(0.0, 1 / np.where(sizes > 1e-9, sizes, 1))
    return features.checked(estimator) @ weights + estimator.intercept_


@methods.register(LinearModel | SGDRegressor)
def _linear_regressor(estimator: Any, features: Frame) -> Methods:
    return Methods(_linear(estimator, features))


@methods.register(PoissonRegressor | GammaRegressor | TweedieRegressor)
def _generalized_linear(estimator: Any, features: Frame) -> Methods:
    return Methods(linked(estimator._base_loss, _linear(estimator, features)))


@methods.register(LinearClassifierMixin)
def _linear_classifier(estimator: Any, features: Frame) -> Methods:
    margins, classes = _linear(estimator, features), len(estimator.classes_)
    found = Methods.of_margins(margins, classes)
    if isinstance(estimator, SGDClassifier) and estimator.loss == "modified_huber":
        proba = (clip(margins, -1, 1) + 1) / 2
        several = where(proba.sum() > 0, normalized(proba), 1 / classes)
        return found._replace(proba=several if classes > 2 else both_classes(proba))
    by_softmax = isinstance(estimator, LogisticRegression | LinearDiscriminantAnalysis)
    against_rest = getattr(estimator, "solver", None) == "liblinear" or not by_softmax
    if classes > 2 and (against_rest or getattr(estimator, "multi_class", None) == "ovr"):
        return found._replace(proba=normalized(expit(margins)))
    return found


@methods.register(MLPClassifier | MLPRegressor)
def _perceptron(estimator: Any, features: Frame) -> Methods:
    values = features.checked(estimator)
    names = [estimator.activation] * (len(estimator.coefs_) - 1) + [estimator.out_activation_]
    for weights, bias, name in zip(estimator.coefs_, estimator.intercepts_, names, strict=True):
        values = ACTIVATIONS[name](values @ weights + bias)
    if isinstance(estimator, MLPRegressor):
        return Methods(values)
    return Methods.of_proba(values if estimator.n_outputs_ > 1 else both_classes(values))


@methods.register(GaussianNB)
def _naive_bayes(estimator: Any, features: Frame) -> Methods:
    features.note_usual(estimator.theta_.mean(axis=0), np.sqrt(estimator.var_.mean(axis=0)))
    values, logs = features.checked(estimator), []
    with np.errstate(divide="ignore"):
        priors = np.log(estimator.class_prior_)
    for prior, means, variances in zip(priors, estimator.theta_, estimator.var_, strict=True):
        away = values - means
        distances = (away * away / variances).sum()
        logs.append(prior + (-0.5 * np.log(2 * np.pi * variances).sum() - 0.5 * distances))
    return Methods(argmax(joint := hstack(logs)), softmax(joint))


@methods.register(DummyClassifier | DummyRegressor)
def _dummy(estimator: Any, features: Frame) -> Methods:
    if estimator.strategy in ("stratified", "uniform"):
        raise UnexportableError(f"DummyClassifier with strategy={estimator.strategy!r}")
    if isinstance(estimator, DummyRegressor):
        return Methods(features.graph.filled(estimator.constant_))
    return Methods.of_proba(features.graph.filled(estimator.predict_proba([[0]])))


@methods.register(KNeighborsClassifier | KNeighborsRegressor)
def _neighbours(estimator: Any, features: Frame) -> Methods:
    raise UnexportableError(f"{type(estimator).__name__}: the file would hold every training row")


def _kernel(estimator: Any, features: Frame) -> Value:
    """Rows x support vectors."""
    vectors, gamma = _dense(estimator.support_vectors_), estimator._gamma
    if estimator.kernel not in ("linear", "poly", "sigmoid", "rbf"):
        raise UnexportableError(f"{type(estimator).__name__} with a kernel of your own")
    features.note_usual(centre := vectors.mean(axis=0), vectors.std(axis=0))
    values = features.checked(estimator)
    if estimator.kernel == "rbf":  # centred, so that little cancels in |x|^2 + |v|^2 - 2 x.v
        values, vectors = values - centre, vectors - centre
        squares = (values * values).sum() + (vectors**2).sum(axis=1)
        return exp(-gamma * maximum(squares - 2 * (values @ vectors.T), 0))
    products = values @ vectors.T
    if estimator.kernel == "linear":
        return products
    inner = gamma * products + estimator.coef0
    if estimator.kernel == "poly":
        return inner.apply("Pow", estimator.degree)
    return ACTIVATIONS["tanh"](inner)


@methods.register(SVR | NuSVR)
def _support_vector_regressor(estimator: Any, features: Frame) -> Methods:
    weights = _dense(estimator.dual_coef_).T
    return Methods(_kernel(estimator, features) @ weights + estimator.intercept_)


@methods.register(SVC | NuSVC)
def _support_vector_classifier(estimator: Any, features: Frame) -> Methods:
    """Several classes vote in pairs. A margin is a class's votes plus a fraction for their strength."""
    if hasattr(estimator, "predict_proba"):
        raise UnexportableError(f"{type(estimator).__name__} with probability=True")
    duals, classes = _dense(estimator.dual_coef_), np.arange(len(estimator.classes_))
    owner = np.repeat(classes, estimator.n_support_)
    pairs = np.array(list(combinations(classes, 2)))
    weights = [duals[j - 1] * (owner == i) + duals[i] * (owner == j) for i, j in pairs]
    margins = _kernel(estimator, features) @ np.transpose(weights) + estimator.intercept_
    if len(classes) == 2:
        return Methods((margins >= 0).astype(np.int64), None, margins)
    first, second = (1.0 * (side[:, None] == classes) for side in pairs.T)
    votes = (margins >= 0).astype(np.float64) @ (first - second) + second.sum(axis=0)
    strength = margins @ (first - second)
    margins = votes + strength / (3 * (abs(strength) + 1))
    return Methods(argmax(margins if estimator.break_ties else votes), None, margins)
