"""Plain data in the place of the parts of a search that skops cannot store.

None of them has a say in a decision. A range is stored as a list. A SciPy distribution is stored
by its name and arguments, and is built again on loading. A user's scoring function is stored by
its name alone, so it has to be given again before the model is refitted.
"""

from collections.abc import Callable, Collection
from copy import deepcopy
from types import FunctionType
from typing import Any, TypeGuard

from scipy import stats

from evenhand.files.migrations import parts_of
from evenhand.rules.metrics import LostFunction, function_name

TAG = "evenhand stand-in"
SCORING = ("scoring", "refit", "scorer_", "_score_func")
"""The attributes in which scikit-learn keeps functions that only fitting calls."""


def with_stand_ins(value: Any, allowed: Collection[str]) -> Any:
    """The object itself, or a copy with stand-ins. `allowed` functions stay as they are."""
    replacements: dict[int, Any] = {}
    for part in parts_of(value):
        if isinstance(part, range):
            replacements[id(part)] = list(part)
        elif isinstance(part, stats.distributions.rv_frozen) and _is_scipy(part.dist.name):
            stand_in = {TAG: "distribution", "name": part.dist.name}
            replacements[id(part)] = stand_in | {"args": list(part.args), "kwds": part.kwds}
        elif type(part).__module__.startswith("sklearn."):
            state = getattr(part, "__dict__", {})
            for held in (state.get(name) for name in SCORING):
                for function in held.values() if isinstance(held, dict) else [held]:
                    if _is_foreign(function, allowed):
                        replacements[id(function)] = {
                            TAG: "function",
                            "name": function_name(function),
                        }
    return deepcopy(value, replacements) if replacements else value


def without_stand_ins(value: Any) -> Any:
    found = [part for part in parts_of(value) if isinstance(part, dict) and TAG in part]
    return deepcopy(value, {id(part): _original(part) for part in found}) if found else value


def _original(stand_in: dict[str, Any]) -> Any:
    name = stand_in["name"]
    if stand_in[TAG] == "distribution" and _is_scipy(name):
        return getattr(stats, name)(*stand_in["args"], **stand_in["kwds"])
    return LostFunction(name)


def _is_scipy(name: str) -> bool:
    return isinstance(getattr(stats, name, None), stats.rv_continuous | stats.rv_discrete)


def _is_foreign(function: Any, allowed: Collection[str]) -> TypeGuard[Callable[..., Any]]:
    if isinstance(function, FunctionType):
        return f"{function.__module__}.{function.__name__}" not in allowed
    return isinstance(function, LostFunction)
