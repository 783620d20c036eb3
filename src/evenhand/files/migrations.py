"""Estimators that an older scikit-learn wrote, brought up to the one that is installed."""

import inspect
import io
import json
import warnings
import zipfile
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.tree._tree import NODE_DTYPE

CATEGORICAL_TREES = "split_kind" in NODE_DTYPE.names
"""Since scikit-learn 1.10. Older trees have only numeric splits."""
TREE_ATTRIBUTES = (
    "is_categorical_",
    "_categorical_encoder",
    "_preprocessor",
    "_categorical_counts",
)


def with_current_trees(archive: zipfile.ZipFile) -> bytes | None:
    """A skops file whose trees have today's node layout; None if they have it already."""
    schema, changed = json.loads(archive.read("schema.json")), {}
    unused = count(-1, -1)  # skops tells objects apart by positive ids
    for tree in _trees(schema):
        entry = tree["content"]["content"]["nodes"]
        old = np.load(io.BytesIO(archive.read(entry["file"])), allow_pickle=False)
        if not set(old.dtype.names) < set(NODE_DTYPE.names):
            continue
        nodes = np.zeros(len(old), NODE_DTYPE)
        nodes[list(old.dtype.names)] = old
        if CATEGORICAL_TREES and "split_kind" not in old.dtype.names:
            nodes["split_kind"] = np.where(old["left_child"] < 0, -1, 0)
            arguments, number = tree["__reduce__"]["args"]["content"], next(unused)
            arguments.append(entry | {"file": f"{number}.npy", "__id__": number})
            changed[f"{number}.npy"] = np.full(int(arguments[0]["content"]), -1, np.intp)
        changed[entry["file"]] = nodes
    if not changed:
        return None
    with zipfile.ZipFile(content := io.BytesIO(), "w") as upgraded:
        upgraded.writestr("schema.json", json.dumps(schema))
        for name in set(archive.namelist()) - {"schema.json", *changed}:
            upgraded.writestr(name, archive.read(name))
        for name, array in changed.items():
            with upgraded.open(name, "w", force_zip64=True) as member:
                np.save(member, array)
    return content.getvalue()


def _trees(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict) and node.get("__loader__") == "TreeNode":
        yield node
    elif isinstance(node, dict | list):
        for part in node.values() if isinstance(node, dict) else node:
            yield from _trees(part)


def complete(value: Any) -> None:
    """Give every estimator inside the parameters that have been added since, at their defaults."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    if isinstance(value, BaseEstimator) and type(value).__module__.startswith("sklearn."):
        state = vars(value)
        for name, parameter in inspect.signature(type(value)).parameters.items():
            if parameter.default is not parameter.empty:
                state.setdefault(name, parameter.default)
        trees = type(value).__module__ in ("sklearn.tree._classes", "sklearn.ensemble._forest")
        if CATEGORICAL_TREES and trees and "n_outputs_" in state:
            state.update({name: state.get(name) for name in TREE_ATTRIBUTES})
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
    else:
        parts = (
            vars(value).values()
            if type(value).__module__.startswith("sklearn.") and hasattr(value, "__dict__")
            else ()
        )
    for part in parts:
        complete(part)


def answers(estimator: Any) -> list[float] | None:
    """What a trained estimator makes of some made-up rows, if it takes rows of numbers.

    An archive keeps these, because a newer scikit-learn may read the same state otherwise.
    """
    methods = (
        getattr(estimator, name, None)
        for name in ("predict_proba", "decision_function", "transform")
    )
    method, width = next(filter(None, methods), None), getattr(estimator, "n_features_in_", 0)
    if method is None or not width:
        return None
    rows = (
        np.sin(np.arange(1, 8 * width + 1) ** 2.0).reshape(8, -1) * 2.0 ** np.arange(-2, 6)[:, None]
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            found = method(rows)
        return np.nan_to_num(
            found.reshape((8, -1)) @ np.arange(1, np.prod(found.shape) // 8 + 1)
        ).tolist()
    except Exception:  # it wants named columns, or text, and says so in its own way
        return None


def check_answers(estimator: Any, expected: list[float] | None) -> None:
    found = None if expected is None else answers(estimator)
    if expected is not None and (found is None or not np.allclose(found, expected, 1e-4, 1e-6)):
        raise ValueError(f"its {type(estimator).__name__} no longer gives the scores that it gave")
