"""Fitting any classifier again and again under signed weights."""

from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
from scipy.special import logit
from sklearn import config_context
from sklearn.base import clone, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from evenhand.inputs.checks import Array
from evenhand.inputs.features import Encoder, column_types
from evenhand.inputs.tables import Table
from evenhand.learners.base import Model, Rows, log_loss
from evenhand.learners.boosters import adapter_of, boosting_obstacle, start_run

SURE = 1e-6
"""How near to 0 and 1 a probability may come before it is turned into log-odds."""


@dataclass(frozen=True)
class ConstantModel:
    decision: bool

    def scores(self, features: Table) -> Array:
        return np.full(len(features), logit(1 - SURE if self.decision else SURE))


@dataclass(frozen=True)
class SklearnModel:
    """A classifier whose second class is the positive one, unless `positive_first`."""

    estimator: Any
    positive_first: bool = False

    def scores(self, features: Table) -> Array:
        scores = self._of_second_class(features)
        return -scores if self.positive_first else scores

    @property
    def stock_booster(self) -> Any:
        return _stock_booster(self.estimator, None)

    def _of_second_class(self, features: Table) -> Array:
        estimator, X = self.estimator, features.native()
        thresholded = hasattr(estimator, "best_threshold_") or hasattr(estimator, "threshold")
        by_votes = not hasattr(estimator, "decision_function") or not hasattr(estimator, "coef_")
        if hasattr(estimator, "predict_proba") and by_votes:
            scores = logit(
                np.clip(np.asarray(estimator.predict_proba(X), float)[:, 1], SURE, 1 - SURE)
            )
        elif hasattr(estimator, "decision_function"):
            scores = np.asarray(estimator.decision_function(X), float).ravel()
        else:
            scores, thresholded = np.ones(len(features)), True
        if not thresholded:
            return scores
        chosen = np.asarray(estimator.predict(X)) == getattr(estimator, "classes_", (0, 1))[1]
        return np.where(chosen, np.maximum(scores, SURE), np.minimum(scores, -SURE))


@dataclass(frozen=True)
class EncodedModel:
    """A stock booster that was fitted on the codes of a table that it could not read itself."""

    encoder: Encoder
    last: SklearnModel

    def scores(self, features: Table) -> Array:
        return self.last.scores(Table(self.encoder.transform(features), features.argument))

    @cached_property
    def stock_booster(self) -> Any:
        return _stock_booster(self.last.estimator, self.encoder)


def _stock_booster(estimator: Any, encoder: Encoder | None) -> Any:
    if (adapter := adapter_of(estimator)) is None:
        raise AttributeError(f"{type(estimator).__name__} has no booster.")
    return adapter.trained(estimator, encoder)


@dataclass(frozen=True)
class BlendedModel:
    """A weighted mean of several models' scores."""

    models: list[Model]
    weights: Array

    def scores(self, features: Table) -> Array:
        parts = zip(self.weights, self.models, strict=True)
        return np.sum([weight * model.scores(features) for weight, model in parts], axis=0)


class Refitter(Protocol):
    weights: Array
    """The training rows' weights in the plain loss."""

    def fit(self, signed: Array) -> Model:
        """Fit the labels [signed < 0] with the weights |signed|."""


def refitting_obstacle(estimator: Any) -> str | None:
    if isinstance(estimator, FrozenEstimator):
        return "a FrozenEstimator, which cannot be refitted (the Cutoffs solver takes one)"
    # Some ensembles hide their `predict` until they are fitted, so the class is asked.
    if not all(hasattr(type(estimator), name) for name in ("fit", "predict")) or is_regressor(
        estimator
    ):
        return f"{type(estimator).__name__}, which is not a scikit-learn classifier"
    return None


def refitter(estimator: Any, train: Rows, seed: int) -> Refitter:
    if boosting_obstacle(estimator) is None:
        return _BoosterRefitter(estimator, train, seed)
    if _needs_codes(estimator, train.features):
        return _EncodingRefitter(estimator, train, seed)
    return _SklearnRefitter(estimator, train, seed)


def _needs_codes(estimator: Any, features: Table) -> bool:
    """Whether this is a stock booster, and the table is one that it may not be able to read."""
    if (adapter := adapter_of(estimator)) is None:
        return False
    if (dtypes := column_types(features)) is None:
        return features.names is not None or bool(Encoder.fit(features).categorical)
    return not all(
        dtype.kind in "biuf" or (dtype.name == "category" and adapter.takes_categories(estimator))
        for dtype in dtypes
    )


def plain_signs(labels: Array, weights: Array) -> Array:
    return np.where(labels, -weights, weights)


class _BoosterRefitter:
    """Encodes and bins the rows once."""

    def __init__(self, estimator: Any, train: Rows, seed: int) -> None:
        self._run = start_run(estimator, train, train.features, seed)
        self.weights = self._run.weights

    def fit(self, signed: Array) -> Model:
        run = self._run
        run.restart()
        objective = partial(log_loss, signed * (self.weights.sum() / np.abs(signed).sum()))
        for _ in range(run.rounds):
            run.grow(objective)
        return run.model(run.trees, {})


class _EncodingRefitter:
    """Lets a booster that is fitted as a whole take the same raw tables as one that is steered."""

    def __init__(self, estimator: Any, train: Rows, seed: int) -> None:
        adapter = adapter_of(estimator)
        assert adapter is not None
        self._adapter = adapter
        self._encoder, self.weights = Encoder.fit(train.features), train.weights
        codes = Table(self._encoder.transform(train.features), train.features.argument)
        stock, options = adapter.for_codes(estimator, self._encoder)
        self._inner = _SklearnRefitter(
            stock, Rows(codes, train.labels, train.weights), seed, **options
        )

    def fit(self, signed: Array) -> Model:
        model = self._inner.fit(signed)
        if not isinstance(model, SklearnModel):
            return model
        self._adapter.note_categories(model.estimator, self._encoder)
        return EncodedModel(self._encoder, model)


class _SklearnRefitter:
    def __init__(self, estimator: Any, train: Rows, seed: int, **options: Any) -> None:
        self._options = options
        self._estimator, self.weights = seeded(estimator, seed), train.weights
        self._features, self._whole = train.features, train.features.native()
        self._draws = np.random.default_rng(seed).random(len(train.labels))
        self._first: Any = None

    def fit(self, signed: Array) -> Model:
        labels, weights = (signed < 0).astype(int), np.abs(signed)
        weights = weights / (weights[weights > 0].mean() if weights.any() else 1)
        parameter = weight_parameter(self._estimator)
        # Each row keeps its one draw, so that a small change of weights changes few rows.
        copies = (weights > 0) if parameter else np.floor(weights + self._draws)
        rows = np.repeat(np.arange(len(labels)), copies.astype(int))
        if not labels[rows].any() or labels[rows].all():  # learners raise or misreport on one class
            return ConstantModel(bool(labels[rows].any()))
        X = self._whole if (copies == 1).all() else self._features.take(rows).native()
        weighted = {parameter: weights[rows]} if parameter and (weights != 1).any() else {}
        estimator = self._starting_point()
        with config_context(enable_metadata_routing=False):
            try:
                estimator.fit(X, labels[rows], **weighted, **self._options)
            except ValueError as error:
                if "could not convert string" not in str(error):
                    raise
                raise ValueError(
                    f"The features hold text, which {type(estimator).__name__} cannot take ({error}). "
                    "Put it in a Pipeline behind an encoder, or use the default LightGBM."
                ) from error
        if getattr(estimator, "_sample_weight", None) is not None:
            estimator._sample_weight = None  # forests keep them, and they tell each row's group
        self._first = estimator if self._first is None else self._first
        ours = type(estimator).__module__.startswith("evenhand.torch")  # has a form without torch
        return estimator.model_ if ours else SklearnModel(estimator)

    def _starting_point(self) -> Any:
        """The first model, for learners that can resume from it. In ensembles, warm_start adds trees."""
        first = self._first
        resumes = isinstance(first, LogisticRegression | SGDClassifier | MLPClassifier)
        if not resumes or "warm_start" not in first.get_params():
            return clone(self._estimator)
        estimator = deepcopy(first).set_params(warm_start=True)
        if isinstance(estimator, MLPClassifier):  # the old loss's records would stop or restore it
            vars(estimator).update(_no_improvement_count=0, best_loss_=np.inf)
            if estimator.early_stopping:
                estimator.best_validation_score_ = -np.inf
        return estimator


def seeded(estimator: Any, seed: int) -> Any:
    """A copy in which every part that has no seed has this one."""
    unset = [
        name
        for name, value in estimator.get_params().items()
        if name.split("__")[-1] == "random_state" and value is None
    ]
    return clone(estimator).set_params(**dict.fromkeys(unset, seed))


def weight_parameter(estimator: Any) -> str | None:
    """The argument of `fit` through which weights reach the classifier, if there is one."""
    if type(estimator) is Pipeline:
        name, last = estimator.steps[-1]
        inner = weight_parameter(last)
        return inner and f"{name}__{inner}"
    parts = [estimator]
    if isinstance(estimator, VotingClassifier | StackingClassifier):
        parts = [part for _, part in estimator.estimators if part != "drop"]
        parts += filter(
            lambda part: part is not None, [getattr(estimator, "final_estimator", None)]
        )
    elif isinstance(estimator, CalibratedClassifierCV) and estimator.estimator is not None:
        parts = [estimator.estimator]  # it takes weights, but drops them if this one takes none
    takes = all(has_fit_parameter(part, "sample_weight") for part in parts)
    return "sample_weight" if takes else None
