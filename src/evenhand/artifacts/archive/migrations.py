"""Estimators that an older scikit-learn wrote, brought up to the one that is installed."""

import inspect
import io
import json
import re
import warnings
import zipfile
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
from scipy.interpolate import BSpline
from sklearn.base import BaseEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.preprocessing import KBinsDiscretizer
from sklearn.tree._tree import NODE_DTYPE

from evenhand.utils.parts import is_sklearn, parts_of

NEWEST_CHECKED = (1, 9)
"""The newest scikit-learn under which the archives of all older ones are known to open."""
CATEGORICAL_TREES = "split_kind" in NODE_DTYPE.names
"""Since scikit-learn 1.10. Older trees have only numeric splits."""
TREE_ATTRIBUTES = "is_categorical_ _categorical_encoder _preprocessor _categorical_counts"


def minor(version: str) -> tuple[int, ...]:
    """The major and minor numbers of a version."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def upgraded(archive: zipfile.ZipFile) -> bytes | None:
    """A skops file with today's module names and layout of trees; None if it has them already."""
    written = archive.read("schema.json")
    # Up to scikit-learn 1.8, the compiled losses gave their module's name without its package.
    renamed = re.sub(rb'(?<!\\)("__module__": ")_loss"', rb'\1sklearn._loss._loss"', written)
    schema, changed = json.loads(renamed), {}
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
    if not changed and renamed == written:
        return None
    with zipfile.ZipFile(content := io.BytesIO(), "w") as copy:
        copy.writestr("schema.json", json.dumps(schema))
        for name in set(archive.namelist()) - {"schema.json", *changed}:
            copy.writestr(name, archive.read(name))
        for name, array in changed.items():
            with copy.open(name, "w", force_zip64=True) as member:
                np.save(member, array)
    return content.getvalue()


def _trees(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict) and node.get("__loader__") == "TreeNode":
        yield node
    elif isinstance(node, dict | list):
        for part in node.values() if isinstance(node, dict) else node:
            yield from _trees(part)


def complete(value: Any) -> None:
    """Give every estimator inside the parameters and attributes that have been added since."""
    for part in parts_of(value):
        if isinstance(part, BSpline) and "c" in vars(part):  # newer SciPy keeps these privately
            fields = (vars(part)[name] for name in ("t", "c", "k", "extrapolate", "axis"))
            part.__dict__ = vars(BSpline.construct_fast(*fields))
        if not isinstance(part, BaseEstimator) or not is_sklearn(part):
            continue
        state, parameters = vars(part), inspect.signature(type(part)).parameters
        for name, parameter in parameters.items():
            if parameter.default is not parameter.empty:
                state.setdefault(name, parameter.default)
        trees = type(part).__module__ in ("sklearn.tree._classes", "sklearn.ensemble._forest")
        if CATEGORICAL_TREES and trees and "n_outputs_" in state:
            state.update({name: state.get(name) for name in TREE_ATTRIBUTES.split()})
        if isinstance(part, SimpleImputer) and "statistics_" in state:  # since 1.8
            state.setdefault("_fill_dtype", part.statistics_.dtype)
        if isinstance(part, SGDClassifier) and part.eta0 == 0:  # 1.7's default, which it never used
            part.eta0 = parameters["eta0"].default
        if type(part) is LogisticRegression and _is_retired(part, "l1_ratio", None):  # 1.7
            part.l1_ratio = float(state.get("penalty") == "l1")
        if type(part) is KBinsDiscretizer and _is_retired(part, "quantile_method", "warn"):  # 1.8
            part.quantile_method = "linear"


def _is_retired(estimator: Any, name: str, default: Any) -> bool:
    """Whether a parameter has an old default that the installed scikit-learn has given up."""
    today = inspect.signature(type(estimator)).parameters[name].default
    return getattr(estimator, name) == default != today


def probe(estimator: Any) -> list[float] | None:
    """A weighted sum of the estimator's outputs on each of 8 synthetic rows, if it takes numbers.

    An archive keeps these, because a newer scikit-learn may read the same state differently.
    """
    names = ("predict_proba", "decision_function", "transform", "predict")
    method = next((getattr(estimator, name) for name in names if hasattr(estimator, name)), None)
    width = getattr(estimator, "n_features_in_", 0)
    if method is None or not width:
        return None
    rows = np.sin(np.arange(1, 8 * width + 1) ** 2.0).reshape(8, -1)
    try:
        with warnings.catch_warnings(action="ignore"):
            outputs = method(rows * 2.0 ** np.arange(-2, 6)[:, None]).reshape((8, -1))
        return np.nan_to_num(outputs @ np.arange(1, outputs.shape[1] + 1)).tolist()
    except Exception:  # it needs named columns or text, and each estimator says so differently
        return None


def check_probe(estimator: Any, expected: list[float] | None) -> None:
    """Refuse an estimator whose `probe` is no longer the one that was stored."""
    found = None if expected is None else probe(estimator)
    if expected is not None and (found is None or not np.allclose(found, expected, 1e-4, 1e-6)):
        raise ValueError(f"its {type(estimator).__name__} no longer gives the scores that it gave")
