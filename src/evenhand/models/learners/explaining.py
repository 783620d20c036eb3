"""The contributions to the scores of trained stock boosters and linear estimators."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline

from evenhand.data.tables import DataTable
from evenhand.models.contributions import (
    UnexplainedError,
    by_name,
    column_means,
    from_means,
    linear,
    summed_back,
)
from evenhand.models.learners.boosters import adapter_of
from evenhand.models.lineage import sources
from evenhand.utils.checks import Array

Link = Callable[[Array], Array]
"""Turns the contributions to a learner's margins into contributions to its scores."""


def unwrapped(trained: Any) -> tuple[list[Pipeline], Any]:
    """The transformers on the way to the learner inside any trained wrappers, and that learner."""
    if isinstance(trained, Pipeline):
        steps, last = unwrapped(trained.steps[-1][1])
        return [trained[:-1], *steps] if len(trained) > 1 else steps, last
    if isinstance(trained, FrozenEstimator):
        return unwrapped(trained.estimator)
    if isinstance(trained, FixedThresholdClassifier | TunedThresholdClassifierCV):
        return unwrapped(getattr(trained, "estimator_", trained.estimator))
    best = getattr(trained, "best_estimator_", None)
    return ([], trained) if best is None else unwrapped(best)


def input_means(trained: Any, rows: Callable[[], DataTable]) -> Array | None:
    """The means of what a linear learner reads of these rows; None for any other learner."""
    steps, last = unwrapped(trained)
    if not hasattr(last, "coef_"):
        return None
    try:
        return column_means(_transformed(steps, rows()))
    except (TypeError, ValueError):  # it reads more than numbers, and so is not simply linear
        return None


def margin_contributions(trained: Any, features: DataTable, means: Array | None) -> Array:
    """The contributions of the raw columns to the margins: a booster's raw scores, or X b + c."""
    steps, last = unwrapped(trained)
    X, adapter = _transformed(steps, features), adapter_of(last)
    if adapter:
        parts = adapter.contributions(last, X)
    elif hasattr(last, "fitted_"):  # a frozen model of ours
        parts = last.fitted_.reported_contributions(X)
    elif hasattr(last, "coef_") and _coefficients(last).shape[1] == DataTable(X, "X").width:
        parts = linear(X, _coefficients(last), getattr(last, "intercept_", 0.0))
    else:
        raise UnexplainedError(type(last).__name__)
    if means is not None:
        parts = from_means(parts, _coefficients(last), means)
    if steps:
        chain = Pipeline([(str(at), step) for at, step in enumerate(steps)])
        parts = summed_back(parts, sources(chain, features.width))
    if adapter and not steps:  # boosters go by position
        return parts
    reader = steps[0] if steps else last
    return by_name(parts, getattr(reader, "feature_names_in_", None), features.names)


def by_link(
    trained: Any, parts: Array, links: Sequence[Link], matches: Callable[[Array], bool]
) -> Array:
    """The contributions through the first link under which their sums match the learner's own scores."""
    with np.errstate(all="ignore"):
        for link in links:
            if matches((found := link(parts)).sum(axis=1)):
                return found
    name = type(unwrapped(trained)[1]).__name__
    raise UnexplainedError(f"this {name}, whose scores are not the sum of its terms")


def _transformed(steps: list[Pipeline], features: DataTable) -> Any:
    X = features.native()
    for step in steps:
        X = step.transform(X)
    return X


def _coefficients(learner: Any) -> Array:
    found = learner.coef_
    return np.atleast_2d(found.toarray() if sparse.issparse(found) else found).astype(float)
