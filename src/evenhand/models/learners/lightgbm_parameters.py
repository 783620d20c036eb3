"""LightGBM's parameters, read as LightGBM reads them: under any alias, and as text too."""

from contextlib import suppress
from functools import cache
from typing import Any

import lightgbm as lgb
import numpy as np
from numpy.random import Generator, RandomState

from evenhand.data.features import Encoder
from evenhand.data.tables import DataTable
from evenhand.models.learners.base import (
    draw_seed,
)
from evenhand.models.learners.threads import training_threads
from evenhand.utils.checks import Array


def given_name(params: dict[str, Any], main: str) -> str | None:
    """The name under which a parameter is set. Of several, the first wins; for `objective`, the last."""
    names = _aliases()[main]
    ordered = reversed(names) if main == "objective" else names
    return next((name for name in ordered if params.get(name) is not None), None)


@cache
def _aliases() -> dict[str, list[str]]:
    """Each parameter's names, in LightGBM's order of precedence."""
    return lgb.basic._ConfigAliases._get_all_param_aliases()


def parameter_names() -> list[str]:
    """All of LightGBM's own parameters, with their aliases."""
    return [name for names in _aliases().values() for name in names]


def as_read(value: Any) -> Any:
    """A value as LightGBM reads it: it takes any of them as text too, in any letter case."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError):
        return float(value)
    return {"true": True, "+": True, "false": False, "-": False}.get(value.lower(), value.lower())


def take(params: dict[str, Any], main: str, default: Any = None, last: str = "") -> Any:
    """Remove a parameter under all of its names, and return its value.

    `last` is a name that always has a value in the classifier, and so yields to the others.
    """
    names = sorted(_aliases()[main], key=lambda name: name == last)
    values = [params.pop(name, None) for name in names]
    return next((value for value in values if value is not None), default)


def peek(params: dict[str, Any], main: str, default: Any = None) -> Any:
    return take(dict(params), main, default)


def label_weights(params: dict[str, Any], labels: Array) -> Array:
    weights = np.array([1.0, float(take(params, "scale_pos_weight", 1.0))])
    if as_read(take(params, "is_unbalance")):
        counts = np.bincount(labels, minlength=2)
        weights *= counts.max() / np.maximum(counts, 1)
    return weights[labels]


def native_params(params: dict[str, Any], seed: int, features: DataTable) -> dict[str, Any]:
    threads = training_threads(take(params, "num_threads"), features)
    state = take(params, "seed", seed)
    seed = draw_seed(state) if isinstance(state, RandomState | Generator) else int(state)
    verbosity = take(params, "verbosity")
    take(params, "objective")
    del params["importance_type"]
    # Left to itself, LightGBM picks a histogram layout by timing both, and results then vary.
    layout = {} if as_read(params.get("force_col_wise")) else {"force_row_wise": True}
    return {
        "deterministic": True,
        **layout,
        **{name: value for name, value in params.items() if value is not None},
        "objective": "none",
        "metric": "None",
        "num_threads": threads,
        "seed": seed,
        "verbosity": -1 if verbosity is None else verbosity,
    }


def categorical_of(declared: Any, encoder: Encoder) -> list[int]:
    if isinstance(declared, str):
        declared = [] if declared in ("", "auto") else declared.removeprefix("name:").split(",")
    extra = [encoder.names.index(c) if c in encoder.names else int(c) for c in declared]
    return sorted({*encoder.categorical, *extra})
