"""Fitting any learner again and again under signed weights."""

from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, SGDClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from evenhand.data.arrow import decoded, is_text
from evenhand.data.columns import to_arrow
from evenhand.data.features import Encoder, pandas_dtypes
from evenhand.data.tables import DataTable
from evenhand.models.base import Model
from evenhand.models.composite import ConstantModel
from evenhand.models.learners.base import NetworkLearner, TrainingData
from evenhand.models.learners.boosters import adapter_of, is_catboost
from evenhand.models.learners.estimators import (
    ClassesModel,
    EncodedModel,
    RegressorModel,
    SklearnModel,
    with_own_threshold,
)
from evenhand.models.learners.losses import rewards_of
from evenhand.utils.checks import Array, listing
from evenhand.utils.sampling import some_rows

THRESHOLD_ROWS = 1000
"""On so many training rows, a classifier's decisions are compared with its scores."""


def refitting_obstacle(estimator: Any) -> str | None:
    if isinstance(estimator, FrozenEstimator):
        return "a FrozenEstimator, which cannot be refitted (Correction and Cutoffs take one)"
    # Some ensembles hide their `predict` until they are fitted, so the class is asked.
    if not all(hasattr(type(estimator), name) for name in ("fit", "predict")):
        return f"{type(estimator).__name__}, which is not a scikit-learn classifier or regressor"
    return None


def refitter(estimator: Any, train: TrainingData, seed: int, logs: bool = False) -> "Refitter":
    """With `logs`, a regressor's scores are the logs of its predictions."""
    adapter = adapter_of(estimator)
    if adapter and (
        needs_codes(estimator, train.features) or _mishandles_categories(estimator, train)
    ):
        encoder = train.fit_encoder()
        codes = DataTable(encoder.transform(train.features), train.features.argument)
        stock, options = adapter.for_codes(estimator, encoder)
        return Refitter(stock, replace(train, features=codes), seed, logs, encoder, **options)
    return Refitter(estimator, train, seed, logs)


def needs_codes(estimator: Any, features: DataTable) -> bool:
    """Whether this is a stock booster, and the table is one that it may not be able to read."""
    if (adapter := adapter_of(estimator)) is None:
        return False
    if (dtypes := pandas_dtypes(features)) is None:
        return features.names is not None or bool(Encoder.fit(features).categorical)
    if is_catboost(estimator):  # it reads text, and no dates
        return any(dtype.kind == "M" for dtype in dtypes)
    return not all(
        dtype.kind in "biuf" or (dtype.name == "category" and adapter.takes_categories(estimator))
        for dtype in dtypes
    )


def _mishandles_categories(estimator: Any, train: TrainingData) -> bool:
    """A stock booster keeps even a category that only one person has, and XGBoost garbles accents."""
    if pandas_dtypes(train.features) is None or is_catboost(estimator):  # which keeps only hashes
        return False
    encoder = train.fit_encoder()
    given = encoder.given or {}
    garbles = hasattr(estimator, "get_booster")
    return any(
        len(encoder.categories[at] or ()) < len(levels)
        or (garbles and not "".join(levels).isascii())
        for at, levels in given.items()
    )


def signed_labels(labels: Array, weights: Array) -> Array:
    return np.where(labels, -weights, weights)


def _examples(signed: Array) -> tuple[Array, Array, Array]:
    """The row, the label and the weight of each example of the classification that `signed` stands for."""
    if signed.ndim == 1:
        return np.arange(len(signed)), (signed < 0).astype(int), np.abs(signed)
    rewards = rewards_of(signed)
    rows, labels = np.nonzero(rewards)
    return rows, labels, rewards[rows, labels]


class Refitter:
    """Fits a learner to the labels [signed < 0] with the weights |signed|. A regressor keeps its labels.

    Where `signed` is rows x classes, a row stands once for each class that has a reward. If the
    features are the codes of an `encoder`, the fitted models apply that encoder first.
    """

    def __init__(
        self,
        estimator: Any,
        train: TrainingData,
        seed: int,
        logs: bool,
        encoder: Encoder | None = None,
        **options: Any,
    ) -> None:
        self._options, self._logs, self._person = options, logs, train.person
        self._numbers = train.labels if train.of_numbers else None
        self._positive_first = train.positive_first and not isinstance(estimator, NetworkLearner)
        self._estimator = seeded(estimator, seed)
        self._features, self._whole = train.features, train.features.native()
        self._draws = np.random.default_rng(seed).random(len(train.labels))
        self._encoder = encoder
        self._first: Any = None

    def fit(self, signed: Array) -> Model:
        source, labels, weights = _examples(signed)
        self._width = signed.size // len(signed)
        weights = weights / (weights[weights > 0].mean() if weights.any() else 1)
        parameter = weight_parameter(self._estimator)
        # Each row keeps its one draw, so that a small change of weights changes few rows.
        row_counts = (weights > 0) if parameter else np.floor(weights + self._draws[source])
        rows = np.repeat(np.arange(len(labels)), row_counts.astype(int))
        if self._numbers is not None:
            labels = self._numbers
        elif len(np.unique(labels[rows])) < 2:  # learners fail on one class
            return self._constant(labels[rows].max(initial=0))
        else:
            labels = labels ^ self._positive_first
        whole = np.array_equal(source[rows], np.arange(len(signed)))
        X = self._whole if whole else self._features.take(source[rows]).native()
        weighted = {parameter: weights[rows]} if parameter and (weights != 1).any() else {}
        estimator = self._starting_point()
        fit = estimator.fit
        if isinstance(estimator, NetworkLearner) and self._person is not None:
            fit = partial(estimator._fit_persons, person=self._person[source[rows]])
        with config_context(enable_metadata_routing=False):
            try:
                fit(X, labels[rows], **weighted, **self._options)
            except ValueError as error:
                # A subclass, such as InvalidParameterError, has a cause of its own.
                if type(error) is not ValueError or not (text := self._text_columns()):
                    raise
                raise ValueError(
                    f"The features hold text in {listing(text)}, and {type(estimator).__name__} failed "
                    f"on them ({error}). If it takes only numbers, put it in a Pipeline behind an "
                    "encoder, or use the default LightGBM."
                ) from error
        if getattr(estimator, "_sample_weight", None) is not None:
            estimator._sample_weight = None  # forests keep them, and they tell each row's group
        if getattr(estimator, "warm_start", None) is True:
            estimator.warm_start = self._estimator.warm_start
        self._first = estimator if self._first is None else self._first
        model = self._model(estimator)
        if self._encoder and (adapter := adapter_of(estimator)):
            assert isinstance(model, SklearnModel)
            adapter.note_categories(adapter.booster_of(estimator, None), self._encoder)
            return EncodedModel(self._encoder, model)
        return model

    def _text_columns(self) -> list[str]:
        """The features that reach the learner as text. A network encodes text itself."""
        names = [] if isinstance(self._estimator, NetworkLearner) else self._features.readable()
        return [n for n in names if is_text(decoded(to_arrow(self._features.cells(n))).type)]

    def _constant(self, label: int) -> Model:
        if self._width == 1:
            return ConstantModel(bool(label))
        return ClassesModel(DummyClassifier().fit([[0]], [label]), width=self._width)

    def _model(self, estimator: Any) -> Model:
        if self._numbers is not None:
            return RegressorModel(estimator, logarithmic=self._logs)
        if isinstance(estimator, NetworkLearner):
            return estimator.model_
        if self._width > 1:
            return ClassesModel(estimator, width=self._width)
        rows = self._features.take(some_rows(len(self._features), THRESHOLD_ROWS))
        unsorted = bool(getattr(estimator, "classes_", [0])[0])  # as CatBoost's classes may be
        return with_own_threshold(estimator, rows, self._positive_first ^ unsorted)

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
    if isinstance(estimator, TransformedTargetRegressor):  # it hands on all arguments
        return weight_parameter(
            LinearRegression() if estimator.regressor is None else estimator.regressor
        )
    if isinstance(estimator, VotingClassifier | StackingClassifier):
        parts = [part for _, part in estimator.estimators if part != "drop"]
        if (final := getattr(estimator, "final_estimator", None)) is not None:
            parts.append(final)
    elif isinstance(estimator, CalibratedClassifierCV) and estimator.estimator is not None:
        parts = [estimator.estimator]  # it takes weights, but drops them if this one takes none
    takes = all(has_fit_parameter(part, "sample_weight") for part in parts)
    return "sample_weight" if takes else None
