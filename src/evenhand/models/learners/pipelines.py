"""Pipelines: the steps before the classifier are fitted once, however often the classifier is."""

from collections.abc import Mapping
from typing import Any

from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline

from evenhand.models.learners.boosters import cloneable

GRIDS = ("param_grid", "param_distributions")
"""The parameters in which searches list their candidates."""


def split_pipeline(estimator: Any) -> tuple[Pipeline | None, Any]:
    """The transformers of a Pipeline, if any, and its classifier.

    Subclasses stay whole: imbalanced-learn's, for one, changes the rows on the way.
    """
    steps: list[Any] = []
    while type(estimator) is Pipeline:
        steps += [step for _, step in estimator.steps[:-1] if step not in (None, "passthrough")]
        estimator = estimator.steps[-1][1]
    named = [(f"step{position}", step) for position, step in enumerate(steps)]
    return Pipeline(named) if steps else None, estimator


def is_search(estimator: Any) -> bool:
    return isinstance(estimator, BaseSearchCV)


def grids_of(search: Any) -> list[Mapping[str, Any]]:
    grids = next(getattr(search, name) for name in GRIDS if hasattr(search, name))
    return [grids] if isinstance(grids, Mapping) else list(grids)


def estimators_in(value: Any) -> list[Any]:
    """An estimator and the estimators in its parameters, at any depth. A frozen one counts as one."""
    if isinstance(value, Mapping | list | tuple):
        held = value.values() if isinstance(value, Mapping) else value
        return [part for one in held for part in estimators_in(one)]
    if isinstance(value, type) or not (hasattr(value, "get_params") and hasattr(value, "fit")):
        return []
    frozen = isinstance(value, FrozenEstimator)
    return [value] if frozen else [value, *estimators_in(value.get_params(deep=False))]


def members_of(ensemble: Any) -> list[Any]:
    """The unfitted `estimators` of an ensemble, or its one `estimator`."""
    named = getattr(ensemble, "estimators", [("", getattr(ensemble, "estimator", None))])
    return [member for _, member in named if hasattr(member, "fit")]


def final_estimator(estimator: Any) -> Any:
    """The classifier inside any pipelines and searches."""
    last = split_pipeline(estimator)[1]
    return final_estimator(last.estimator) if is_search(last) else last


def is_frozen(estimator: Any) -> bool:
    return isinstance(final_estimator(estimator), FrozenEstimator)


def innermost(trained: Any) -> Any:
    """The classifier that decides for a trained pipeline, search or `FrozenEstimator`."""
    if isinstance(trained, FrozenEstimator):
        return innermost(trained.estimator)
    if isinstance(trained, Pipeline):
        return innermost(trained.steps[-1][1])
    return innermost(trained.best_estimator_) if hasattr(trained, "best_estimator_") else trained


def with_plain_columns(estimator: Any) -> Any:
    """A copy whose column transformers name their columns in lists: no archive holds a pandas Index.

    A fixed threshold on a frozen model has nothing to learn, and is frozen with it.
    """
    estimator = clone(cloneable(estimator))
    if isinstance(estimator, FixedThresholdClassifier) and isinstance(
        estimator.estimator, FrozenEstimator
    ):
        estimator.estimator_ = estimator.estimator
        return FrozenEstimator(estimator)
    for part in [estimator, *estimator.get_params().values()]:
        if isinstance(part, ColumnTransformer):
            part.transformers = [
                (name, step, columns.tolist() if hasattr(columns, "equals") else columns)
                for name, step, columns in part.transformers
            ]
    return estimator
