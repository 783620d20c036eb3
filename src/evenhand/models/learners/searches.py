"""A search over a learner's parameters, which runs once and without the rules."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import PredefinedSplit
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags

from evenhand.data.features import Encoder
from evenhand.data.tables import DataTable
from evenhand.models.learners.base import TrainingData
from evenhand.models.learners.boosters import adapter_of, cloneable
from evenhand.models.learners.pipelines import final_estimator, grids_of, is_search, split_pipeline
from evenhand.models.learners.refitting import needs_codes, seeded, weight_parameter


def possible_learners(estimator: Any) -> list[Any]:
    """The final learners that a search may choose by setting one parameter; none without a search."""
    search = split_pipeline(cloneable(estimator))[1]
    found = []
    for grid in grids_of(search) if is_search(search) else ():
        for name, options in grid.items():
            for option in _telling(options):
                learner = clone(search.estimator)
                swaps = {k: v[0] for k, v in grid.items() if name.startswith(f"{k}__")}
                learner.set_params(**clone(swaps | {name: option}, safe=False))
                found.append(final_estimator(learner))
    return found


def _telling(options: Any) -> Any:
    """The options to try. A draw stands for a distribution, and its ends for a range of numbers."""
    if hasattr(options, "rvs"):
        return [options.rvs(random_state=0)]
    of_numbers = isinstance(options, np.ndarray) and options.dtype.kind in "iuf"
    return [*options[:1], *options[-1:]] if isinstance(options, range) or of_numbers else options


def searched(search: Any, train: TrainingData, seed: int) -> Any:
    """The search's learner, not yet fitted, with the best parameters."""
    search = seeded(search, seed)
    learner = search.estimator
    _check_folds(search.cv, len(train.labels))
    if not search.refit and isinstance(search.scoring, Mapping | list | tuple | set):
        raise ValueError("The search has several scores. Name the one that chooses, as its refit.")
    takes_weights = np.ptp(train.weights) and weight_parameter(learner)
    weighted = {"sample_weight": train.weights} if takes_weights else {}
    search.estimator = _reading_raw_tables(clone(learner))
    if weighted and type(learner) is Pipeline:
        search.estimator = _WeightedPipeline(**search.estimator.get_params(deep=False))
    search.set_params(refit=search.refit is not True and search.refit)
    with config_context(enable_metadata_routing=False), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The groups parameter is ignored")
        search.fit(train.features.native(), train.fit_labels, groups=train.person, **weighted)
    if np.isnan(getattr(search, "best_score_", 0)):
        raise ValueError(
            f"The search's scoring={search.scoring!r} failed for every candidate, so none is the best. "
            "Give the search error_score='raise' to see why."
        )
    return clone(learner).set_params(**clone(search.best_params_, safe=False))


def _check_folds(cv: Any, rows: int) -> None:
    """Folds that are given as positions count all rows, and the search sees only the training rows."""
    folds = (
        cv.split() if isinstance(cv, PredefinedSplit) else cv if isinstance(cv, Sequence) else ()
    )
    if any(np.max(part, initial=0) >= rows for fold in folds for part in fold):
        raise ValueError(
            f"The search's cv lists rows by position, but only {rows:,} rows are left for it once "
            "some are held out. Give cv a splitter such as KFold, or give X_val, or set holdout=0."
        )


class _WeightedPipeline(Pipeline):
    """A search weighs its scores only if the weights come as `sample_weight`, which Pipeline refuses."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        parameter = weight_parameter(Pipeline(self.steps))
        return super().fit(X, y, **({parameter: sample_weight} if parameter else {}))


def _reading_raw_tables(learner: Any) -> Any:
    """The learner, changed so that a booster at its end takes text and gaps as it does in training."""
    if type(learner) is Pipeline:
        name, last = learner.steps[-1]
        learner.steps[-1] = name, _reading_raw_tables(last)
    return _EncodingBooster(learner) if adapter_of(learner) else learner


class _EncodingBooster(BaseEstimator):
    """A stock booster behind our encoder, for a search. It takes the booster's own parameters."""

    def __init__(self, booster_to_fit: Any) -> None:
        self.booster_to_fit = booster_to_fit

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return self.booster_to_fit.get_params() if deep else super().get_params(deep=False)

    def set_params(self, **params: Any) -> Self:
        self.booster_to_fit.set_params(**params)
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        booster, options, adapter = clone(self.booster_to_fit), {}, adapter_of(self.booster_to_fit)
        self.encoder_ = (
            Encoder.fit(DataTable(X, "X")) if needs_codes(booster, DataTable(X, "X")) else None
        )
        if adapter and self.encoder_:
            booster, options = adapter.for_codes(booster, self.encoder_)
        self.fitted_ = booster.fit(self._encoded(X), y, sample_weight=sample_weight, **options)
        return self

    def _encoded(self, X: Any) -> Any:
        return self.encoder_.transform(DataTable(X, "X")) if self.encoder_ else X

    @property
    def classes_(self) -> Any:
        return self.fitted_.classes_

    def predict(self, X: Any) -> Any:
        return self.fitted_.predict(self._encoded(X))

    def predict_proba(self, X: Any) -> Any:
        return self.fitted_.predict_proba(self._encoded(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        return self.fitted_.score(self._encoded(X), y, sample_weight=sample_weight)

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.booster_to_fit)
