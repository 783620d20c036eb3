"""A whole fitted estimator as a graph, from its raw columns to `decision` and `score`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from evenhand.artifacts.onnx import probes
from evenhand.artifacts.onnx.columns import Column, Frame, Source, input_name
from evenhand.artifacts.onnx.functions import (
    Methods,
    beyond,
    both_classes,
    broken_line,
    expit,
    first_highest,
    is_finite,
    maximum,
    minimum,
    singles,
    softmax,
)
from evenhand.artifacts.onnx.graph import Graph, UnexportableError, Value, where
from evenhand.artifacts.onnx.groups import cutoffs_of
from evenhand.artifacts.onnx.learners import methods
from evenhand.artifacts.onnx.models import scores
from evenhand.data.labels import SeveralClasses
from evenhand.data.tables import DataTable
from evenhand.fitting.estimators.base import FairEstimator
from evenhand.fitting.workflow import Fitted
from evenhand.models.calibration import OperatingPoint
from evenhand.utils.checks import Array


def feature_names(fitted: Fitted) -> list[str]:
    """Features without names are known by their positions."""
    return fitted.names or [str(position) for position in range(fitted.width)]


def converted(fitted: Fitted) -> tuple[onnx.ModelProto, list[Source]]:
    """The model, and its inputs with what is known of them.

    A pipeline that computes is converted twice. The first pass gives rows that the model takes, and
    the second runs its steps on those to learn their precision.
    """
    graph, sources, model = _converted(fitted)
    if graph.computes:
        _, sources, model = _converted(fitted, graph, sources)
    return model, sources


def _converted(
    fitted: Fitted, first: Graph | None = None, known: Sequence[Source] = ()
) -> tuple[Graph, list[Source], onnx.ModelProto]:
    features, cutoffs = feature_names(fitted), fitted.predictor.cutoffs
    names = list(dict.fromkeys([*features, *(cutoffs.columns if cutoffs else [])]))
    graph = Graph(list(map(input_name, names)))
    schema, restored = fitted.predictor.schema, fitted.predictor.model.input_encoder is None
    types = {name: schema.type_of(name) for name in features if schema and not schema.guessed}
    sources = [Source(graph, name, fitted.missing, types.get(name), restored) for name in names]
    columns = {source.name: Column(source) for source in sources}
    frame = Frame(graph, [columns[name] for name in features], fitted.names)
    if first is not None:
        narrow = [own for own, was in zip(sources, known, strict=True) if probes.is_narrow(was)]
        graph.results, graph.wide = first.results, _wide(narrow)
        frame = replace(frame, examples=_examples(fitted, known))
    raw = _scores(fitted, frame, columns)
    graph.refuse(~is_finite(raw), "The model has no score for a missing or infinite value")
    decision, score = _outputs(fitted, graph.guarded(raw))
    several = fitted.classes.values if isinstance(fitted.classes, SeveralClasses) else None
    if fitted.classes is not None:
        decision = decision.entries_of(labels_of(fitted.classes.values))
    outputs = {
        "decision": (decision.reshape(-1), []),
        "score": (score.reshape(-1), []) if several is None else (score, [len(several)]),
    }
    for source in sources:  # one that nothing reads takes text, as which anything can be written
        source.unread = source.given is None
        source.read(text=fitted.names is not None)
    model = graph.finished([source.given for source in sources if source.given], outputs)
    facts = {name: json.dumps(fact) for name, fact in _facts(fitted).items()}
    onnx.helper.set_model_props(model, facts)
    return graph, sources, model


def _wide(sources: Sequence[Source]) -> Value | None:
    """The rows with a value that some of these columns' types cannot hold. See `ColumnType.misfits`."""
    found = None
    for source in sources:
        assert source.fitted and source.fitted.limits
        cells, (low, high) = source.read(text=False), source.fitted.limits
        fits = cells.equals(cells.apply("Floor")) & (cells >= low) & (cells <= high)
        found = ~fits if found is None else found | ~fits
    return found


def _examples(fitted: Fitted, sources: Sequence[Source]) -> list[Any]:
    """Rows as the learner gets them: usual ones and, if it has small integers, `Graph.wide` ones."""
    rows = probes.ordinary_rows(sources, 2, np.random.default_rng(0), fractions=False)
    X = probes.as_table(rows, feature_names(fitted), fitted.names is not None)
    schema, table = fitted.predictor.schema, DataTable(X, "X")
    if schema is None or fitted.predictor.model.input_encoder:
        return [X]
    widths = (False, True) if any(map(probes.is_narrow, sources)) else (False,)
    return [schema.restored(table, wide).native() for wide in widths]


def _scores(fitted: Fitted, features: Frame, columns: Mapping[str, Column]) -> Value:
    """See `Predictor.scores`."""
    predictor = fitted.predictor
    found = scores(predictor.model, features)
    if predictor.cutoffs is not None:
        found = beyond(found, cutoffs_of(predictor.cutoffs, columns, features.graph))
    point = predictor.operating_point
    return found if point is None else beyond(found, point.cut)


def _outputs(fitted: Fitted, raw: Value) -> tuple[Value, Value]:
    """The position of the class or else the number that is predicted, and the score."""
    if fitted.classes is None:
        return raw, raw
    if isinstance(fitted.classes, SeveralClasses):
        return first_highest(raw), softmax(raw)
    positive = fitted.classes.positive
    proba = _probabilities(raw, fitted.predictor.operating_point)
    return where(raw > 0, np.int64(positive), 1 - positive), proba


def _probabilities(raw: Value, point: OperatingPoint | None) -> Value:
    """See `probabilities`."""
    logits, threshold = raw, 0.5
    if point is not None:
        line, threshold = point.calibration, point.threshold
        logits = broken_line(raw + point.cut, line.knots, line.logits)
    proba = expit(logits)
    return where(raw > 0, maximum(proba, np.nextafter(threshold, 1)), minimum(proba, threshold))


def labels_of(classes: Array) -> Array:
    """The classes as booleans, 64-bit integers, doubles or else text."""
    values = np.array(classes.tolist())
    return values if values.dtype.kind in "bif" else np.array(list(map(str, classes)), object)


def _facts(fitted: Fitted) -> dict[str, Any]:
    """What a reader of the file needs in order to understand its inputs and outputs."""
    facts: dict[str, Any] = {"dates": fitted.dates} if fitted.dates else {}
    if fitted.classes is None:
        return facts
    facts["classes"] = labels_of(fitted.classes.values).tolist()
    if not isinstance(fitted.classes, SeveralClasses):
        point = fitted.predictor.operating_point
        facts["positive"] = facts["classes"][fitted.classes.positive]
        facts["threshold"] = 0.5 if point is None else point.threshold
    return facts


def _as_fitted(fitted: Fitted, features: Frame) -> Frame:
    """An outer model's features, as an inner one selects and rounds them."""
    schema, examples = fitted.predictor.schema, features.examples
    if fitted.names and features.names:
        features = features.take(map(list(features.names).index, fitted.names))
    if schema is None:
        return replace(features, examples=examples)
    columns = list(features.columns)
    for at, kind in enumerate(map(schema.type_of, feature_names(fitted))):
        if kind and kind.is_single and not kind.categorical:
            columns[at] = replace(
                columns[at], values=singles(columns[at].numbers()), width=1, position=0
            )
    tables = (DataTable(rows, "X").in_order(fitted.names or []) for rows in examples)
    return replace(
        features, columns=columns, examples=[schema.restored(t).native() for t in tables]
    )


@methods.register
def _frozen(estimator: FairEstimator, features: Frame) -> Methods:
    """One of our own models, on which another is built."""
    fitted = estimator.fitted_
    if fitted.missing:
        raise UnexportableError("a model on top of one that has its own words for a missing value")
    raw = _scores(fitted, _as_fitted(fitted, features), {})
    predicted, score = _outputs(fitted, raw)
    if fitted.classes is None:
        return Methods(predicted)
    if isinstance(fitted.classes, SeveralClasses):
        return Methods(predicted, score, raw)
    positive = fitted.classes.positive
    return Methods(
        predicted, both_classes(score if positive else 1 - score), raw if positive else -raw
    )
