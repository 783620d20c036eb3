"""Estimators that were set up, or trained, with the user's own labels.

A learner is fitted on codes: each label's position among the sorted classes, whichever class is the
positive one. A parameter that depends on the order of the classes, such as `priors` or a monotone
constraint, thus means what it means in the stock learner. One that names a label is translated.
"""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import update_wrapper
from inspect import signature
from typing import Any

import numpy as np
from sklearn.ensemble import (
    BaggingClassifier,
    HistGradientBoostingClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier

from evenhand.data.labels import Classes
from evenhand.models.learners.pipelines import GRIDS, estimators_in, final_estimator, members_of
from evenhand.utils.checks import Array

RECODING = (
    BaggingClassifier
    | StackingClassifier
    | VotingClassifier
    | OneVsOneClassifier
    | OneVsRestClassifier
)
"""Ensembles that give their members codes, whatever the labels."""
CLASS_WEIGHTS = ("class_weight", "class_weights")
"""The second is CatBoost's name."""


def adapt_to_labels(estimator: Any, classes: Classes) -> None:
    """Translate to codes, in place, every parameter that names a label, in a search's grid too."""
    parts = estimators_in(estimator)
    members = [p for part in parts if isinstance(part, RECODING) for p in estimators_in(part)[1:]]
    for part in parts:
        if isinstance(part, FrozenEstimator):
            if part is not final_estimator(estimator):
                _check_frozen_member(part, classes)
            continue
        recoded = any(part is member for member in members)
        own = _Translator(classes, recoded or isinstance(part, HistGradientBoostingClassifier))
        for name, value in part.get_params(deep=False).items():
            if (translated := own.parameter(name, value)) is not value:
                part.set_params(**{name: translated})


def _check_frozen_member(frozen: FrozenEstimator, classes: Classes) -> None:
    known = np.asarray(getattr(frozen, "classes_", [])).tolist()
    if known and known != list(range(len(classes.values))) and hasattr(frozen, "predict"):
        raise ValueError(
            f"The learner holds a frozen {type(frozen.estimator).__name__} with the classes {known}, and "
            "is itself fitted on the codes 0, 1, ... Fit the learner first, and freeze it as a whole."
        )


class _Translator:
    """From labels to codes. Where y has no label 0 or 1, those name the negative and the positive class.

    With `recoded`, the stock estimator reads its parameters as codes, so a valid code is left alone.
    """

    def __init__(self, classes: Classes, recoded: bool = False) -> None:
        self._labels, self._positive = classes.values, classes.positive
        own = {label: code for code, label in enumerate(classes.values.tolist())}
        roles = {0: 1 - classes.positive, 1: classes.positive} if len(own) == 2 else {}
        self._codes, self._stay = roles | own, set(own.values()) if recoded else set()
        self._unchanged = all(label == code for label, code in own.items())

    def code(self, label: Any) -> Any:
        return self._codes.get(label, label)

    def parameter(self, name: str, value: Any) -> Any:
        if value is None or self._unchanged:
            return value
        if name == "class_names":
            return list(map(self.code, value))
        if name in CLASS_WEIGHTS and isinstance(value, Mapping) and not value.keys() <= self._stay:
            return {self.code(label): weight for label, weight in value.items()}
        if name in ("pos_label", "constant") and np.isscalar(value) and value not in self._stay:
            return self.code(value)
        if name == "scoring":
            return self._scoring(value)
        return self._grid(value) if name in GRIDS else value

    def _grid(self, grid: Any) -> Any:
        if not isinstance(grid, Mapping):
            return list(map(self._grid, grid))
        return {
            name: [self.parameter(name.split("__")[-1], option) for option in options]
            if isinstance(options, list | tuple)
            else options
            for name, options in grid.items()
        }

    def _scoring(self, scoring: Any) -> Any:
        if isinstance(scoring, Mapping):
            return {name: self._scoring(one) for name, one in scoring.items()}
        if isinstance(scoring, list | tuple | set):
            return {name: self._scoring(name) for name in scoring}
        if isinstance(scoring, str) and scoring not in get_scorer_names():
            return scoring
        scorer = get_scorer(scoring)
        if not hasattr(scorer, "_score_func"):
            return _ScorerOfLabels(scorer, self._labels)
        scorer, function, options = copy(scorer), scorer._score_func, dict(scorer._kwargs)
        if "pos_label" in (options | signature(function).parameters) and self._positive >= 0:
            label = scorer._get_pos_label()
            if label is not None and options.get("average", "binary") == "binary":
                options["pos_label"] = self.code(label)
        if not getattr(function, "__module__", "").startswith("sklearn."):
            decides = scorer._response_method == "predict"
            scorer._score_func = _MetricOfLabels(function, self._labels, decides)
        elif options.get("labels") is not None:
            options["labels"] = list(map(self.code, options["labels"]))
        scorer._kwargs = options
        return scorer


class _MetricOfLabels:
    """A user's metric, which is called with the user's labels. With `decides`, it scores decisions."""

    def __init__(self, function: Callable[..., Any], labels: Array, decides: bool) -> None:
        update_wrapper(self, function)  # scikit-learn reads the signature
        self._function, self._labels, self._decides = function, labels, decides

    def __call__(self, y_true: Array, y_pred: Array, **options: Any) -> Any:
        if options.get("pos_label") is not None:
            options["pos_label"] = self._labels[options["pos_label"]]
        y_pred = self._labels[y_pred] if self._decides else y_pred
        return self._function(self._labels[y_true], y_pred, **options)


class _ScorerOfLabels:
    """A user's function of an estimator, X and y, which is called with the user's labels."""

    def __init__(self, scorer: Callable[..., Any], labels: Array) -> None:
        update_wrapper(self, scorer)
        self._scorer, self._labels = scorer, labels

    def __call__(self, estimator: Any, X: Any, y: Array, **options: Any) -> Any:
        return self._scorer(_Decoding(estimator, self._labels), X, self._labels[y], **options)


class _Decoding:
    """A classifier that was fitted on codes, and answers in labels."""

    def __init__(self, estimator: Any, labels: Array) -> None:
        self._estimator, self.classes_ = estimator, labels

    def predict(self, X: Any) -> Array:
        return self.classes_[self._estimator.predict(X)]

    def score(self, X: Any, y: Array, **options: Any) -> float:
        return self._estimator.score(X, np.searchsorted(self.classes_, y), **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._estimator, name)


def class_weights(estimator: Any, codes: Array, width: int = 2) -> Array:
    """The weight that the learner's own parameters give to each code, up to a common factor.

    A prior counts as the weight that gives its class that share of the rows. An ensemble that
    averages its members has the geometric mean of their weights.
    """
    last = final_estimator(estimator)
    params = last.get_params(deep=False)
    if isinstance(last, VotingClassifier | BaggingClassifier | OneVsRestClassifier):
        found = [class_weights(member, codes, width) for member in members_of(last)]
        return np.prod(found, axis=0) ** (1 / len(found)) if found else np.ones(width)
    counts, weights = np.maximum(np.bincount(codes, minlength=width), 1), np.ones(width)
    declared = next((params[name] for name in CLASS_WEIGHTS if name in params), None)
    if isinstance(declared, list | tuple | np.ndarray):
        declared = dict(zip(params.get("class_names") or range(width), declared, strict=False))
    weights /= counts ** {"Balanced": 1, "SqrtBalanced": 0.5}.get(
        params.get("auto_class_weights"), 0
    )
    if isinstance(declared, Mapping):
        weights *= [declared.get(code, 1) for code in range(width)]
    prior = next((params[n] for n in ("priors", "class_prior") if params.get(n) is not None), None)
    if isinstance(prior, Sequence | np.ndarray) and len(prior) == width:
        weights *= np.asarray(prior, float) / counts
    elif isinstance(declared, str) or params.get("fit_prior") is False:
        weights /= counts
    if width == 2:
        unbalanced = (params.get(name) for name in ("is_unbalance", "unbalance", "unbalanced_sets"))
        weights /= counts if any(str(v).lower() in ("true", "+") for v in unbalanced) else 1
        weights[1] *= float(params.get("scale_pos_weight") or 1)
    return weights


def positive_comes_first(estimator: Any, classes: Classes) -> bool:
    """For a model that is already trained: whether its first class is our positive one."""
    frozen = final_estimator(estimator)
    if not isinstance(frozen, FrozenEstimator):
        return False
    if not hasattr(frozen, "classes_"):
        raise TypeError(
            f"The frozen {type(frozen.estimator).__name__} is no trained classifier, so its scores "
            "make no decision. Freeze a fitted scikit-learn classifier, such as an LGBMClassifier; "
            "or give these scores as the only feature of a LogisticRegression, with solver=Cutoffs()."
        )
    known, labels = np.asarray(frozen.classes_).tolist(), classes.values.tolist()
    if set(known) not in (set(labels), set(range(len(labels)))):
        raise ValueError(
            f"The frozen model has the classes {known}, and y has {labels}. "
            "Give y in the labels that it was trained on."
        )
    positive = labels[classes.positive] if set(known) == set(labels) else 1
    return len(known) == 2 and known[0] == positive
