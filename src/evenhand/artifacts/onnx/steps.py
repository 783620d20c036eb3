"""The fitted transformers of a pipeline as graphs."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import reduce, singledispatch
from operator import add
from typing import Any

import numpy as np
import sklearn
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import (
    Binarizer,
    FunctionTransformer,
    KBinsDiscretizer,
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    PolynomialFeatures,
    RobustScaler,
    StandardScaler,
    TargetEncoder,
)
from sklearn.utils import _safe_indexing

from evenhand.artifacts.onnx.columns import Column, Frame, Source, level_of
from evenhand.artifacts.onnx.encoders import table_encoded
from evenhand.artifacts.onnx.functions import clip, log, log1p, singles
from evenhand.artifacts.onnx.graph import TEXT, UnexportableError, Value, hstack, where
from evenhand.artifacts.onnx.precision import Precision
from evenhand.data.features import TableEncoder

FUNCTIONS: dict[Any, tuple[Callable[[Value], Value], float]] = {
    np.log: (log, 1e-3),
    np.log1p: (log1p, 0.0),
    np.sqrt: (lambda values: values.apply("Sqrt"), 0.0),
    np.abs: (abs, -np.inf),
}
"""The functions that a `FunctionTransformer` may hold, each with its least input in probe rows."""
PASS_COLUMNS_ON = (
    Pipeline,
    FrozenEstimator,
    ColumnTransformer,
    FeatureUnion,
    FunctionTransformer,
    TableEncoder,
)
"""The steps that may be given dates, which only our own encoder reads."""
INVERSES: dict[Any, Any] = {np.log: np.exp, np.log1p: np.expm1}
NEIGHBOURS = 64
"""So many singles on either side of a number span several last bits of its logarithm."""
CASTS_CONSTANTS = tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 8)
"""Whether a `StandardScaler` rounds its mean and its scale to the precision of its input."""


def transformed(step: Any, features: Frame) -> Frame:
    """What the step's `transform` gives, with the names that it has under `set_output`."""
    if step is None or step == "passthrough":
        return features
    if not isinstance(step, PASS_COLUMNS_ON):
        _check_no_dates(step, features)
    found = _transformed(step, features)
    if isinstance(step, Pipeline | FrozenEstimator):
        return found
    found = replace(found, examples=_outputs(step, features))
    if isinstance(step, FunctionTransformer):
        return found
    names = None
    if getattr(step, "_sklearn_output_config", {}).get("transform", "default") != "default":
        with suppress(AttributeError):
            names = list(step.get_feature_names_out())
    return replace(found, names=names)


def _check_no_dates(step: Any, features: Frame) -> None:
    for source in (column.source for column in features.columns if column.values is None):
        if source and source.fitted and source.fitted.is_date:
            raise UnexportableError(
                f"{type(step).__name__} on the dates in column {source.name!r}",
                "Give the column as numbers or as text, and fit again.",
            )


def _outputs(step: Any, features: Frame) -> list[Any]:
    """What the step gives for the example rows."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return [step.transform(deepcopy(rows)) for rows in features.examples]
    except (ValueError, TypeError) as error:
        name = type(step).__name__
        raise UnexportableError(
            f"the step {name}, which refuses the probe rows ({error})"
        ) from error


def _precision(step: Any, features: Frame) -> Precision:
    features.graph.computes = True
    return Precision.of(features.graph, _outputs(step, features))


@singledispatch
def _transformed(step: Any, features: Frame) -> Frame:
    raise UnexportableError(f"the pipeline step {type(step).__name__}")


_transformed.register(TableEncoder, table_encoded)


@_transformed.register(FrozenEstimator)
def _frozen(step: Any, features: Frame) -> Frame:
    return transformed(step.estimator, features)


@_transformed.register(Pipeline)
def _pipeline(step: Any, features: Frame) -> Frame:
    for _, part in step.steps:
        features = transformed(part, features)
    return features


def _joined(step: Any, parts: Sequence[tuple[str, Any, Frame]]) -> Frame:
    """The outputs of named transformers side by side, each from its own features."""
    found, weights = [], step.transformer_weights or {}
    for name, part, features in parts:
        if part != "drop" and len(features):
            own = transformed(part, features)
            found.append(_weighted(own, weights[name]) if name in weights else own)
    return reduce(add, found)


def _weighted(features: Frame, weight: Any) -> Frame:
    features.graph.computes = True
    rounded = Precision.of(features.graph, [rows * weight for rows in features.examples]).rounded
    values = rounded(features.numbers() * rounded(weight))
    return features.holding(values, 1 / weight) if weight else Frame.of(values, len(features))


@_transformed.register(ColumnTransformer)
def _by_columns(step: Any, features: Frame) -> Frame:
    parts = []
    for name, part, _ in step.transformers_:
        positions = list(step._transformer_to_input_indices[name])
        examples = [
            _safe_indexing(rows, positions, axis=1) for rows in features.examples if positions
        ]
        parts.append((name, part, replace(features.take(positions), examples=examples)))
    return replace(_joined(step, parts), sparse=step.sparse_output_)


@_transformed.register(FeatureUnion)
def _union(step: Any, features: Frame) -> Frame:
    return _joined(step, [(name, part, features) for name, part in step.transformer_list])


@_transformed.register(FunctionTransformer)
def _function(step: Any, features: Frame) -> Frame:
    if step.func is None:
        return features
    if step.func not in list(FUNCTIONS) or step.kw_args:
        name = getattr(step.func, "__name__", type(step.func).__name__)
        raise UnexportableError(f"a FunctionTransformer of the function {name!r}")
    function, least = FUNCTIONS[step.func]
    for column in features.columns:
        if column.source:
            column.source.least = column.scale * least + column.shift
    precision, values = _precision(step, features), function(features.numbers())
    if step.func not in INVERSES or (features.examples and not precision.is_narrow()):
        return replace(Frame.of(precision.rounded(values), len(features)), names=features.names)
    graph, columns, pieces = features.graph, [], []
    for at, column in enumerate(features.columns):
        result = graph.results.setdefault((id(step), at), Source(graph, step.func.__name__, ()))
        columns.append(Column(result if not features.examples or precision.is_narrow(at) else None))
        points = np.concatenate([[], *result.points])
        pieces.append(_as_numpy(step.func, column, singles(values.take([at])), points))
    found = replace(features, columns=columns)
    return found.holding(precision.rounded(values, hstack(pieces)))


def _as_numpy(function: Any, column: Column, results: Value, points: Any) -> Value:
    """Logarithms of singles that are NumPy's own wherever they are near one of the `points`.

    NumPy's last bit is often not that of the rounded double. The points, at which the score jumps,
    are known from the first of the two conversions.
    """
    with np.errstate(all="ignore"):
        centres = np.unique(INVERSES[function](points).astype(np.float32))
        centres = centres[np.isfinite(centres)]
        steps = np.arange(-NEIGHBOURS, NEIGHBOURS + 1, dtype=np.int32)
        near = np.unique(centres.view(np.int32)[:, None] + steps).view(np.float32)
        own, wide = function(near), near.astype(float)
        odd = np.isfinite(own) & (own != function(wide).astype(np.float32))
    column.note_points(centres)
    if not odd.any():
        return results
    found = column.numbers().mapped({cell: at for at, cell in enumerate(wide[odd].tolist())})
    return where(found < 0, results, found.entries_of(own[odd].astype(float)))


@_transformed.register(SelectorMixin)
def _selector(step: Any, features: Frame) -> Frame:
    checked = features.holding(features.checked(step, step.__sklearn_tags__().input_tags.allow_nan))
    return checked.take(step.get_support(indices=True))


@_transformed.register(StandardScaler | RobustScaler | MaxAbsScaler)
def _scaler(step: Any, features: Frame) -> Frame:
    centre = step.mean_ if getattr(step, "with_mean", False) else getattr(step, "center_", None)
    centre, scale = 0.0 if centre is None else centre, 1.0 if step.scale_ is None else step.scale_
    features.note_usual(centre, scale)
    rounded = _precision(step, features).rounded
    values = features.checked(step, allow_nan=True)
    if any(map(sparse.issparse, features.examples)):
        values = rounded(values * (1 / scale))
    else:
        constant = rounded if isinstance(step, StandardScaler) and CASTS_CONSTANTS else np.asarray
        values = rounded(rounded(values - constant(centre)) / constant(scale))
    return features.holding(_clipped(step, values, (-1, 1)), scale, centre)


@_transformed.register(MinMaxScaler)
def _range_scaler(step: Any, features: Frame) -> Frame:
    features.note_usual((step.data_min_ + step.data_max_) / 2, step.data_range_ / 4)
    rounded = _precision(step, features).rounded
    values = rounded(rounded(features.checked(step, allow_nan=True) * step.scale_) + step.min_)
    values = rounded(_clipped(step, values, step.feature_range))
    return features.holding(values, 1 / step.scale_, -step.min_ / step.scale_)


def _clipped(step: Any, values: Value, ends: Sequence[float]) -> Value:
    clips = getattr(step, "clip", False)
    return where(values.isnan(), values, clip(values, *ends)) if clips else values


def _gaps(step: Any, column: Column, text: bool = False) -> Value:
    """Where the column has what an imputer takes for a missing value."""
    marker = step.missing_values
    cells = column.cells(text or isinstance(marker, str))
    if marker is None:
        column.note_objects([None])
    if not isinstance(marker, str | int | float | np.number | None):  # pandas' NA matches any form
        return column.is_missing()
    if not level_of(marker):
        return column.is_missing() & column.is_gap(marker)
    if cells.dtype != TEXT:
        cells.graph.refuse(cells.isnan(), f"{type(step).__name__} takes no NaN")
        column.note_points([marker])
    return cells.equals(marker)


@_transformed.register(SimpleImputer)
def _imputer(step: Any, features: Frame) -> Frame:
    columns, rounded = [], _precision(step, features).rounded
    fills = step.statistics_
    if fills.dtype.kind == "f" and getattr(step, "_fill_dtype", fills.dtype).kind == "f":
        fills = fills.astype(getattr(step, "_fill_dtype", fills.dtype))
    for column, fill in zip(features.columns, fills, strict=True):
        gaps = _gaps(step, column, isinstance(fill, str))
        if isinstance(fill, str) or level_of(fill):  # a feature that had no values is dropped
            cells = column.cells(text=False)
            if isinstance(fill, str) and cells.dtype != TEXT:
                raise UnexportableError(
                    f"a SimpleImputer that puts the text {fill!r} among numbers"
                )
            filled = where(gaps, level_of(fill) if cells.dtype == TEXT else rounded(fill), cells)
            columns.append(replace(column, values=filled, position=0, width=1))
    found = replace(features, columns=columns)
    return found + _indicator(step.indicator_, features) if step.add_indicator else found


@_transformed.register(MissingIndicator)
def _indicator(step: Any, features: Frame) -> Frame:
    flags = (_gaps(step, features.columns[at]).astype(np.float64) for at in step.features_)
    return Frame(features.graph, [Column(None, flag) for flag in flags])


def _looked_up(step: Any, column: Column, categories: Any, table: Any) -> Value:
    """Each cell's row of a table that has one for each category, and a last for unknown ones."""
    known = (pair for pair in enumerate(categories) if level_of(pair[1]) or column.is_gap(pair[1]))
    codes = {level_of(value): code for code, value in known}
    text = not all(
        v is None or isinstance(v, int | float | np.number | np.bool_) for v in categories
    )
    if text:
        column.note_objects(categories)
    found = column.codes(codes, text)
    if getattr(step, "handle_unknown", None) == "error":
        column.only(codes, found, f"a category that {type(step).__name__} has not seen")
    return found.reshape(-1).entries_of(table)


def _groups_of(step: Any, at: int) -> Any:
    """Each category's position once the infrequent ones are merged into a last one."""
    merged = step._default_to_infrequent_mappings[at] if step._infrequent_enabled else None
    return np.arange(len(step.categories_[at])) if merged is None else merged


@_transformed.register(OneHotEncoder)
def _one_hot(step: Any, features: Frame) -> Frame:
    parts = []
    for at, (column, categories) in enumerate(zip(features.columns, step.categories_, strict=True)):
        groups, dropped = _groups_of(step, at), step._drop_idx_after_grouping
        pooled = step._infrequent_enabled and step._infrequent_indices[at] is not None
        joins = pooled and step.handle_unknown in ("infrequent_if_exist", "warn")
        table = np.append(groups, groups.max() if joins else -1)[:, None].astype(np.int64)
        kept = [k for k in range(groups.max() + 1) if dropped is None or k != dropped[at]]
        flags = _looked_up(step, column, categories, table).equals(kept)
        parts.append(Frame.of(flags.astype(np.float64), len(kept)))
    return replace(reduce(add, parts), sparse=step.sparse_output)


@_transformed.register(OrdinalEncoder)
def _ordinal(step: Any, features: Frame) -> Frame:
    columns = []
    for at, (column, categories) in enumerate(zip(features.columns, step.categories_, strict=True)):
        table = np.full((len(categories) + 1, 1), step.unknown_value, float)
        groups = _groups_of(step, at)
        table[: len(groups), 0] = groups
        if at in step._missing_indices:
            table[step._missing_indices[at]] = step.encoded_missing_value
        columns.append(Column(None, _looked_up(step, column, categories, table)))
    return Frame(features.graph, columns)


@_transformed.register(TargetEncoder)
def _target(step: Any, features: Frame) -> Frame:
    parts, width = [], np.size(step.target_mean_)
    for at, (column, categories) in enumerate(zip(features.columns, step.categories_, strict=True)):
        means = np.transpose(step.encodings_[at * width : (at + 1) * width])
        table = np.vstack([means, step.target_mean_])
        parts.append(Frame.of(_looked_up(step, column, categories, table), width))
    return reduce(add, parts)


@_transformed.register(KBinsDiscretizer)
def _bins(step: Any, features: Frame) -> Frame:
    features.graph.need_exact("KBinsDiscretizer")
    values, parts = _precision(step, features).rounded(features.checked(step)), []
    for at, edges in enumerate(step.bin_edges_):
        features.columns[at].note_points(edges)
        inner = np.r_[edges[1:-1], np.inf]
        codes, count = (values.take([at]) >= inner).astype(np.float64).sum(), len(inner)
        flags = Frame.of(codes.equals(np.arange(count)).astype(np.float64), count)
        parts.append(Frame.of(codes, 1) if step.encode == "ordinal" else flags)
    return replace(reduce(add, parts), sparse=step.encode == "onehot")


@_transformed.register(Binarizer)
def _binarizer(step: Any, features: Frame) -> Frame:
    for column in features.columns:
        column.note_points([step.threshold])
    threshold = step.threshold
    if not isinstance(threshold, np.generic):
        threshold = _precision(step, features).rounded(threshold)
    return Frame.of((features.checked(step) > threshold).astype(np.float64), len(features))


@_transformed.register(PolynomialFeatures)
def _polynomial(step: Any, features: Frame) -> Frame:
    """Each term is a product of equally many factors, of which some are a last column of ones."""
    values = hstack([features.checked(step), features.graph.filled([1.0])])
    terms = [np.repeat(np.arange(len(features)), powers)[::-1] for powers in step.powers_]
    degree = max(1, *map(len, terms))
    factors = np.transpose([np.r_[term, [-1] * (degree - len(term))] for term in terms])
    precision, results = _precision(step, features), features.graph.results.values()
    if precision.is_narrow() and any(column.source in results for column in features.columns):
        features.graph.inexact = "products of logarithms"
    products = reduce(lambda a, b: precision.rounded(a * b), map(values.take, factors))
    return Frame.of(products, len(terms))


@_transformed.register(PCA | TruncatedSVD)
def _projection(step: Any, features: Frame) -> Frame:
    values = (features.checked(step) - getattr(step, "mean_", 0.0)) @ step.components_.T
    if getattr(step, "whiten", False):
        values /= np.maximum(np.sqrt(step.explained_variance_), np.finfo(float).eps)
    if _precision(step, features).is_narrow():
        features.graph.inexact = type(step).__name__
    return Frame.of(values, len(step.components_))
