"""Recognising the rows that a model was trained on, and those of any frozen model that it is built on."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from evenhand.data.tables import DataTable
from evenhand.fitting.provenance import label_fingerprint
from evenhand.fitting.sketch import MAX_UNNAMED, Overlap, Sketch
from evenhand.models.base import Model
from evenhand.models.composite import PipedModel
from evenhand.utils.checks import Array
from evenhand.utils.parts import is_sklearn

MIN_CHANGES = 40
"""The least number of changes between neighbouring labels. With fewer, other tables share the pattern."""

Route = tuple[Callable[[DataTable], DataTable], ...]
"""What is done to the outermost model's features before an inner one reads them."""


class TrainingRows:
    """Compares the batches of a table with the sketch of each Evenhand model within an estimator."""

    def __init__(self, estimator: Any) -> None:
        self._fits = list(_fits_within(estimator, (), ()))
        self._overlaps = [
            (fitted, route, Overlap(Sketch(*fitted.result.sketch), _sketched(fitted)))
            for fitted, route in self._fits
            if fitted.result.sketch
        ]
        self.compared = False
        """Whether any rows could be compared with a sketch."""

    def add(self, table: DataTable) -> "TrainingRows":
        """Take in a batch. A model that cannot read these rows was not trained on them."""
        for fitted, route, overlap in self._overlaps:
            with (
                suppress(TypeError, ValueError, LookupError),
                warnings.catch_warnings(action="ignore"),
            ):
                rows = table
                for step in route:
                    rows = step(rows)
                overlap.add(_as_named(rows.without(fitted.missing), fitted))
                self.compared = True
        return self

    def is_whole(self) -> bool:
        """Whether the table is one that a model was fitted on."""
        return any(overlap.is_whole() for _, _, overlap in self._overlaps)

    def is_large(self) -> bool:
        """Whether the table shares many rows with one that a model was fitted on."""
        return any(overlap.is_large() for _, _, overlap in self._overlaps)

    def seen(self, labels: Array) -> bool | None:
        """Whether the rows or their `labels` match those of a fit, or None if nothing can be compared."""
        if self._fits and np.count_nonzero(np.diff(labels == labels[0])) >= MIN_CHANGES:
            known = (fitted.result.label_fingerprint for fitted, _ in self._fits)
            if label_fingerprint(labels) in known:
                return True
        return self.is_whole() or self.is_large() if self.compared else None


def _fits_within(part: Any, route: Route, around: tuple[int, ...]) -> Iterator[tuple[Any, Route]]:
    """The `Fitted` of each of our models, with its route. `around` has the ids of what holds this part."""
    held: list[Any] = []
    if id(part) in around:
        return
    if isinstance(part, FrozenEstimator):
        held = [part.estimator]
    elif isinstance(part, Pipeline):
        held, route = [part.steps[-1][1]], (*route, *[_through(part[:-1])] * (len(part) > 1))
    elif isinstance(part, PipedModel):
        held, route = [part.last], (*route, _through(part.steps))
    elif isinstance(part, list | tuple):
        held = list(part)
    elif hasattr(getattr(part, "__dict__", {}).get("fitted_"), "predictor"):
        yield (fitted := part.fitted_), route
        schema, held = fitted.predictor.schema, [fitted.predictor.model]
        route = *route, lambda table: _as_named(table.without(fitted.missing), fitted)
        route += (schema.restored,) if schema else ()
    elif isinstance(part, Model) or is_sklearn(part) or hasattr(type(part), "predict"):
        held = list(getattr(part, "__dict__", {}).values())
    for inner in held:
        yield from _fits_within(inner, route, (*around, id(part)))


def _through(steps: Pipeline) -> Callable[[DataTable], DataTable]:
    """Steps that a fit has yet to train are trained on the table itself."""

    def transformed(table: DataTable) -> DataTable:
        try:
            return DataTable(steps.transform(table.native()), "X")
        except NotFittedError:
            return DataTable(clone(steps).fit_transform(table.native()), "X")

    return transformed


def _sketched(fitted: Any) -> list[str]:
    """The columns that a fit has hashed. Unnamed ones are known by their positions."""
    return list(fitted.names or map(str, range(0, fitted.width, 1 + fitted.width // MAX_UNNAMED)))


def _as_named(table: DataTable, fitted: Any) -> DataTable:
    """The columns as a fit knew them: by name if both have names, and else by position."""
    if fitted.names and table.names:
        return table.in_order(fitted.names)
    if not (fitted.names or table.names):
        return table
    names = fitted.names or map(str, range(fitted.width))
    return DataTable(dict(zip(names, map(table.cells, table.headings()), strict=True)), "X")
