"""Pipelines: the steps before the classifier are fitted once, however often it is."""

from typing import Any

from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline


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


def final_estimator(estimator: Any) -> Any:
    """The classifier inside any pipelines and searches."""
    last = split_pipeline(estimator)[1]
    return final_estimator(last.estimator) if is_search(last) else last


def with_plain_columns(estimator: Any) -> Any:
    """A copy whose column transformers name their columns in lists: no archive holds a pandas Index."""
    estimator = clone(estimator)
    for part in [estimator, *estimator.get_params().values()]:
        if isinstance(part, ColumnTransformer):
            part.transformers = [
                (name, step, columns.tolist() if hasattr(columns, "equals") else columns)
                for name, step, columns in part.transformers
            ]
    return estimator
