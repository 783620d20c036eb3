"""What a learner's own state says about the types of its columns."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from evenhand.data.column_types import GAP_WORDS, PERHAPS_NUMBERS, UNKNOWN, ColumnType
from evenhand.data.dataset import Dataset
from evenhand.data.schema import Schema
from evenhand.models.base import Model
from evenhand.models.composite import PipedModel
from evenhand.models.learners.boosters import adapter_of
from evenhand.utils.parts import parts_of


def known_gaps(estimator: Any) -> Callable[[str], list[Any]]:
    """By a column's name, the forms of a missing value that an imputer names or an encoder has learnt.

    NaN is left out. A step that does not know its columns' names speaks for all other columns.
    """
    found: dict[str | None, list[Any]] = {}
    for part in parts_of(estimator):
        state = getattr(part, "__dict__", {})
        names = list(state.get("feature_names_in_", ()))
        learnt = list(state.get("categories_", ()))
        if "missing_values" in state:
            learnt = [[state["missing_values"]]] * max(len(names), 1)
        for name, levels in zip(names or [None] * len(learnt), learnt, strict=False):
            found.setdefault(name, []).extend(filter(_is_gap, levels))
    return lambda name: found.get(name, found.get(None, []))


def _is_gap(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and cell in GAP_WORDS)


def in_one_form(datasets: list[Dataset], schema: Schema | None, estimator: Any) -> list[Dataset]:
    """The training and any validation rows, with their features as `predict` will restore them.

    The training rows have that form, except for missing categories in Arrow: see `for_arrow`.
    """
    if schema is None:
        return datasets
    names = datasets[0].features.names or []
    kept = 0 if schema.container == "pyarrow" and not adapter_of(estimator) else 1
    restored = (
        replace(d, features=schema.restored(d.features.in_order(names))) for d in datasets[kept:]
    )
    return [*datasets[:kept], *restored]


def without_dropped(schema: Schema | None, model: Model) -> Schema | None:
    """Columns that a pipeline's first step drops may hold anything, and so get no type."""
    while model.parts and not isinstance(model, PipedModel):
        model = model.parts[0]
    first = model.steps if isinstance(model, PipedModel) else getattr(model, "estimator", None)
    while isinstance(first, Pipeline | FrozenEstimator):
        first = first[0] if isinstance(first, Pipeline) else first.estimator
    if schema is None or not isinstance(first, ColumnTransformer):
        return schema
    if list(getattr(first, "feature_names_in_", ())) != schema.labels:
        return schema
    used = (name for name, step, _ in first.transformers_ if step != "drop")
    read = {at for name in used for at in first._transformer_to_input_indices[name]}
    types = [t if at in read else ColumnType(UNKNOWN, t.dtype) for at, t in enumerate(schema.types)]
    return replace(schema, types=types if schema.labels else schema.types)


def xgboost_categories(model: Model, schema: Schema) -> list[str]:
    """The columns that a stock XGBoost reads as categories, perhaps under a step's prefix.

    XGBoost keeps their levels, but cuts those that are not ASCII at the wrong places. It then finds
    a level only if it is given the whole list again.
    """
    read = [name for part in model.contents() for name in _xgboost_columns(part)]
    return [n for n in schema.by_name if any(own == n or own.endswith(f"__{n}") for own in read)]


def guessed_schema(model: Model, names: list[str] | None) -> Schema | None:
    """For an archive that has no types: text where the learner shows text, and otherwise numbers."""
    if names is None or model.input_encoder is not None:
        return None
    types = dict.fromkeys(names, ColumnType(PERHAPS_NUMBERS, ""))
    learners = list(model.contents())
    gaps = known_gaps(learners)
    for part in learners:
        state = getattr(part, "__dict__", {})
        learnt = state.get("categories_", [[fill] for fill in state.get("statistics_", ())])
        for name, levels in zip(state.get("feature_names_in_", ()), learnt, strict=False):
            if name in types and any(isinstance(level, str) for level in levels):
                types[name] = ColumnType.of(np.array(["text"], object), "object", gaps(name))
    for name, levels in (pair for part in learners for pair in _booster_categories(part, names)):
        values = "string" if any(isinstance(level, str) for level in levels) else PERHAPS_NUMBERS
        types[name] = ColumnType(values, "category", categorical=True)
    return Schema("pandas", list(names), list(types.values()), guessed=True)


def _xgboost_columns(part: Any) -> list[str]:
    if not hasattr(part, "get_booster") or not part.__sklearn_is_fitted__():
        return []
    booster = part.get_booster()
    pairs = zip(booster.feature_names or (), booster.feature_types or (), strict=False)
    return [name for name, kind in pairs if kind == "c"]


def _booster_categories(part: Any, names: list[str]) -> list[tuple[str, Any]]:
    """The columns that a stock booster was given as pandas' categories, each with some levels."""
    if columns := _xgboost_columns(part):
        kept = dict(part.get_booster().get_categories(export_to_arrow=True).to_arrow())
        textual = {name: "string" in str(kept[name].type) for name in columns}
        return [(name, [""] * textual[name]) for name in columns if name in names]
    booster: Any = getattr(part, "__dict__", {}).get("_Booster")
    if not getattr(booster, "pandas_categorical", None) or booster.num_feature() != len(names):
        return []
    columns = [names[at] for at in booster.params.get("categorical_column", ())]
    return list(zip(columns, booster.pandas_categorical, strict=False))
