"""Plain data in the place of the parts of an estimator that skops cannot store.

A range and a SciPy distribution are stored by their arguments, and are built again on loading.
A user's scoring function has no say in a decision. It is stored by its name alone, so it has to
be given again before the model is refitted. Columns that pandas names are stored as a list, and
CatBoost as its parameters and its own file.
"""

from collections.abc import Collection, Iterator
from copy import deepcopy
from types import FunctionType
from typing import Any

from scipy import stats
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier

from evenhand.models.learners.boosters import adapter_of, is_catboost
from evenhand.rules.rates.metrics import LostFunction, function_name
from evenhand.utils.checks import import_extra
from evenhand.utils.parts import is_sklearn, parts_of

TAG = "evenhand stand-in"
SCORING = ("scoring", "refit", "scorer_", "score_func", "_score_func")
"""The attributes in which scikit-learn keeps functions that no decision calls."""


def with_stand_ins(value: Any, allowed: Collection[str]) -> Any:
    """The object itself, or a copy with stand-ins. `allowed` functions stay as they are."""
    pairs = (pair for part in parts_of(value) for pair in _stand_ins(part, allowed))
    replacements = {id(original): stand_in for original, stand_in in pairs}
    if not replacements and not _patched(value):
        return value
    copy = deepcopy(value, replacements)
    for part in _patched(copy):
        del part._raw_predict
    return copy


def without_stand_ins(value: Any) -> Any:
    """The inverse of `with_stand_ins`, except that a function comes back as a `LostFunction`."""
    found = [part for part in parts_of(value) if isinstance(part, dict) and TAG in part]
    return deepcopy(value, {id(part): _original(part) for part in found}) if found else value


def _patched(value: Any) -> list[Any]:
    """The boosters in whose state early stopping by a named score has left a bound method."""
    boosters = (p for p in parts_of(value) if isinstance(p, HistGradientBoostingClassifier))
    return [booster for booster in boosters if "_raw_predict" in vars(booster)]


def _stand_ins(part: Any, allowed: Collection[str]) -> Iterator[tuple[Any, Any]]:
    """The part, or what it holds directly, each with what is stored in its place."""
    if isinstance(part, range):
        yield part, {TAG: "range", "args": [part.start, part.stop, part.step]}
    elif is_catboost(part) and (adapter := adapter_of(part)):
        classifies, params, content = adapter.stored(part)
        pairs = {name: list(v.items()) for name, v in params.items() if isinstance(v, dict)}
        plain = {name: value for name, value in params.items() if name not in pairs}
        yield part, {TAG: "catboost", "args": [classifies, plain, pairs, content]}
    elif _is_scipy(part):
        yield part, {TAG: "distribution", "name": part.name}
    elif isinstance(part, stats.distributions.rv_frozen) and _is_scipy(part.dist):
        arguments = {"args": list(part.args), "kwds": part.kwds}
        yield part, {TAG: "distribution", "name": part.dist.name, **arguments}
    elif isinstance(part, ColumnTransformer):
        for _, _, columns in part.transformers:
            if hasattr(columns, "equals"):
                yield columns, columns.tolist()
    elif is_sklearn(part):
        for held in map(getattr(part, "__dict__", {}).get, SCORING):
            for function in held.values() if isinstance(held, dict) else [held]:
                if callable(function) and _is_foreign(function, allowed):
                    yield function, {TAG: "function", "name": function_name(function)}


def _original(stand_in: dict[str, Any]) -> Any:
    if stand_in[TAG] == "range":
        return range(*stand_in["args"])
    if stand_in[TAG] == "catboost":
        classifies, plain, pairs, content = stand_in["args"]
        return restored_catboost(
            classifies, plain | {k: dict(v) for k, v in pairs.items()}, content
        )
    name = stand_in["name"]
    if stand_in[TAG] == "function":
        return LostFunction(name)
    family: Any = getattr(stats, name, None)
    if stand_in[TAG] != "distribution" or not _is_scipy(family):
        raise ValueError(f"it holds an unknown {stand_in[TAG]}, {name!r}")
    return family(*stand_in["args"], **stand_in["kwds"]) if "args" in stand_in else family


def restored_catboost(classifies: bool, params: dict[str, Any], content: bytes | None) -> Any:
    import_extra("catboost")
    from evenhand.models.learners.catboost import restored

    return restored(classifies, params, content)


def _is_scipy(family: Any) -> bool:
    """Whether this is a family of distributions that scipy.stats has under the same name."""
    is_family = isinstance(family, stats.rv_continuous | stats.rv_discrete)
    return is_family and type(getattr(stats, family.name, None)) is type(family)


def _is_foreign(function: Any, allowed: Collection[str]) -> bool:
    if isinstance(function, FunctionType):
        return f"{function.__module__}.{function.__name__}" not in allowed
    return not is_sklearn(function)
