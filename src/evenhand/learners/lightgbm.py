"""LightGBM, a round at a time."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import zip_longest
from numbers import Real
from typing import Any

import lightgbm as lgb
import numpy as np
from numpy.random import Generator, RandomState
from scipy.special import logit
from sklearn.utils.class_weight import compute_sample_weight

from evenhand.inputs.features import Encoder
from evenhand.inputs.tables import Table
from evenhand.learners.base import (
    BoosterModel,
    BoosterRun,
    Objective,
    TrainingData,
    base_rate,
    draw_seed,
    safe_names,
)
from evenhand.learners.monotone import LeafOrder, signs_of
from evenhand.learners.stopping import EarlyStopping
from evenhand.learners.threads import available_threads, training_threads
from evenhand.utils.checks import Array, listing
from evenhand.utils.warnings import ModelWarning, warn

SUPPORTED: dict[str, tuple[Any, ...]] = {
    "boosting": ("gbdt", "gbrt", "goss"),
    "objective": ("binary",),
    "linear_tree": (False,),
    "sigmoid": (1,),
    "pos_bagging_fraction": (1,),
    "neg_bagging_fraction": (1,),
    "pred_early_stop": (False,),
}
"""The values under which a run with our own objective grows and predicts as the stock learner does."""


@dataclass(frozen=True)
class LightGBMModel(BoosterModel):
    """`n_jobs` is as the user set it. The machine that predicts turns it into a number of threads."""

    n_jobs: int | None = None

    def _margins(self, matrix: Any) -> Any:
        return self.booster.predict(
            matrix, raw_score=True, num_threads=available_threads(self.n_jobs)
        )

    def shifted(self, amount: float) -> "LightGBMModel":
        booster = copy(self.booster)
        first = booster.dump_model(num_iteration=1)["tree_info"][0]
        for leaf in range(first["num_leaves"]):
            booster.set_leaf_output(0, leaf, booster.get_leaf_output(0, leaf) + amount)
        return replace(self, booster=booster)

    @cached_property
    def _stock_booster(self) -> lgb.Booster:
        return _reading(self.booster, self.encoder)


def obstacle(estimator: lgb.LGBMModel) -> str | None:
    """The parameter, if any, that rules out training under rules in one run."""
    params = estimator.get_params()
    for main, values in SUPPORTED.items():
        names = _aliases()[main]
        # The classifier lets an alias overrule its `objective`. Otherwise the first name counts.
        for name in reversed(names) if main == "objective" else names:
            if params.get(name) is not None:
                if _plain(params[name]) not in values:
                    return f"{name}={params[name]!r}"
                break
    return None


def without_objective(estimator: lgb.LGBMModel) -> lgb.LGBMModel:
    """A copy whose own objective and metric stand in no task's way."""
    params = estimator.get_params()
    for main in ("objective", "metric"):
        _take(params, main)
    return type(estimator)(**params)


def takes_categories(estimator: lgb.LGBMModel) -> bool:
    return True


def for_codes(estimator: lgb.LGBMModel, encoder: Encoder) -> tuple[Any, dict[str, Any]]:
    """The stock learner and the arguments of its `fit`, for a matrix from `encoder`."""
    params = estimator.get_params()
    categorical = _categorical(_take(params, "categorical_feature"), encoder)
    return type(estimator)(**params), {"categorical_feature": categorical}


def booster_of(estimator: lgb.LGBMModel, encoder: Encoder | None) -> lgb.Booster:
    """The booster inside a stock learner that was fitted on a table, or on `encoder`'s matrix."""
    return estimator.booster_ if encoder is None else _reading(estimator.booster_, encoder)


def note_categories(estimator: lgb.LGBMModel, encoder: Encoder) -> None:
    """Keep in a fitted stock learner what its booster needs to read a frame after loading."""
    _note_categories(estimator.booster_, encoder)


def _note_categories(booster: lgb.Booster, encoder: Encoder) -> None:
    booster.pandas_categorical = [  # LightGBM saves these as JSON
        [value if isinstance(value, Real) else str(value) for value in encoder.values(position)]
        for position in encoder.categorical
    ]


def _reading(booster: lgb.Booster, encoder: Encoder) -> lgb.Booster:
    """A copy that reads the categorical columns of the user's pandas DataFrame."""
    if not encoder.given:  # loaded from an archive
        return booster
    booster = copy(booster)
    booster.pandas_categorical = list(map(encoder.values, encoder.categorical))
    return booster


@cache
def _aliases() -> dict[str, list[str]]:
    """Each parameter's names, in LightGBM's order of precedence."""
    return lgb.basic._ConfigAliases._get_all_param_aliases()


def parameter_names() -> list[str]:
    """All of LightGBM's own parameters, with their aliases."""
    return [name for names in _aliases().values() for name in names]


@contextmanager
def _as_value_errors() -> Iterator[None]:
    try:
        yield
    except lgb.basic.LightGBMError as error:
        raise ValueError(f"LightGBM refuses its parameters or the data: {error}") from error


def _plain(value: Any) -> Any:
    """A value as LightGBM reads it: it takes any of them as text too, in any letter case."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError):
        return float(value)
    return {"true": True, "+": True, "false": False, "-": False}.get(value.lower(), value.lower())


def _take(params: dict[str, Any], main: str, default: Any = None, last: str = "") -> Any:
    """Remove a parameter under all of its names, and return its value.

    `last` is a name that always has a value in the classifier, and so yields to the others.
    """
    names = sorted(_aliases()[main], key=lambda name: name == last)
    values = [params.pop(name, None) for name in names]
    return next((value for value in values if value is not None), default)


def _peek(params: dict[str, Any], main: str, default: Any = None) -> Any:
    return _take(dict(params), main, default)


class Run(BoosterRun):
    def __init__(self, estimator: lgb.LGBMModel, train: TrainingData, validation: Table, seed: int):
        params = estimator.get_params()
        if unknown := sorted(
            params.keys() - {"class_weight", "importance_type", *parameter_names()}
        ):
            warn(f"LightGBM has no parameter {listing(unknown)}, and ignores it.", ModelWarning)
        self.rounds = _take(params, "num_iterations", last="n_estimators")
        self.learning_rate = _plain(_take(params, "learning_rate", last="learning_rate"))
        params["learning_rate"] = self.learning_rate
        patience, metric = _take(params, "early_stopping_round"), _take(params, "metric")
        min_delta = _take(params, "early_stopping_min_delta")
        self.stopping = EarlyStopping.of(patience, "metric", metric, min_delta)
        self._signs = signs_of(_peek(params, "monotone_constraints"))
        # LightGBM applies no weights to a custom objective. Its start ignores the last factor.
        by_class = compute_sample_weight(params.pop("class_weight"), train.class_labels.astype(int))
        start = logit(base_rate(train.class_labels, train.weights * by_class))
        self._offset = float(start) if _plain(_peek(params, "boost_from_average", True)) else 0.0
        self.weights = train.weights * (by_class * _label_weights(params, train.class_labels))
        self._encoder = Encoder.fit(train.features)
        categorical = _categorical(_take(params, "categorical_feature"), self._encoder)
        self._n_jobs = _peek(params, "num_threads")
        self._params = _native_params(params, seed, train.features)
        self._matrices = [self._encoder.transform(train.features)]
        with _as_value_errors():
            data = self._data = lgb.Dataset(
                self._matrices[0],
                train.class_labels,
                params=self._params,
                feature_name=safe_names(self._encoder.names),
                categorical_feature=categorical,
            ).construct()
        # With no feature to split on, LightGBM fails under a custom objective. Its own objective
        # then gives the one constant tree that we need.
        self._stuck = not any(map(data.feature_num_bin, range(data.num_feature())))
        if validation is not train.features:
            self._matrices.append(self._encoder.transform(validation))
        self._valid = [
            data.create_valid(matrix, np.zeros(matrix.shape[0]), params=self._params)
            for matrix in self._matrices[1:]
        ]
        self._subsets: list[Array] = []

    def fold(self, train: Array, test: Array) -> "Run":
        run = copy(self)
        run._subsets = [train, test]
        run._data, *run._valid = (self._data.subset(rows.tolist()) for rows in run._subsets)
        return run

    def restart(self) -> None:
        own = {"objective": "binary", "boost_from_average": False} if self._stuck else {}
        with _as_value_errors():
            self._booster = lgb.Booster(self._params | own, self._data)
        # The objective is "none" already. Setting it again would shift the draws of features.
        vars(self._booster)["_Booster__set_objective_to_none"] = not self._stuck
        for validation in self._valid:
            self._booster.add_valid(validation, "validation")

    @property
    def trees(self) -> int:
        return self._booster.current_iteration()

    def grow(self, objective: Objective) -> None:
        if self._stuck:
            self._booster.update()
        else:
            self._booster.update(fobj=lambda scores, _: objective(scores + self._offset))

    def train_scores(self) -> Array:
        return self._kept_scores(self._booster.eval_train)

    def validation_scores(self) -> Array:
        return self._kept_scores(
            self._booster.eval_valid if self._valid else self._booster.eval_train
        )

    def _kept_scores(self, evaluate: Callable[..., Any]) -> Array:
        """LightGBM keeps every data set's scores up to date, but shows them only to a metric."""
        seen = []

        def metric(scores: Array, _: Any) -> tuple[str, float, bool]:
            seen.append((0 * scores if self._stuck else scores) + self._offset)
            return "", 0.0, False

        evaluate(metric)
        return seen[0]

    def leaves(self, trees: int, count: int) -> tuple[Array, Array]:
        options = {"pred_leaf": True, "num_threads": self._params["num_threads"]}
        leaves = [
            self._booster.predict(rows, trees - count, max(count, 1), **options)
            for rows in self._matrices
        ]
        found = [np.reshape(part, (np.shape(part)[0], -1))[:, :count] for part in leaves]
        found = [found[0][rows] for rows in self._subsets] or found
        return found[0], found[-1]

    def leaf_orders(self, trees: int, count: int) -> list[LeafOrder]:
        return [
            tree.order(self._signs) for tree in self.export(trees, ())[1][trees - count : trees]
        ]

    def export(self, trees: int, changes: Sequence[Array]) -> tuple[str, list["_Tree"], str]:
        """The text before the trees, the trees, and the text after them.

        LightGBM saves no offset, so it goes into the first tree.
        """
        text = self._booster.model_to_string(num_iteration=max(trees, 1))
        text, footer = text.split("\nend of trees\n")
        header, *blocks = re.split(r"\nTree=\d+\n", text)
        added = [*[np.zeros(0)] * (len(blocks) - len(changes)), *changes]
        offsets = [self._offset] + [0.0] * (len(blocks) - 1)
        return header, list(map(_Tree, blocks, offsets, added)), footer

    def assemble(self, exported: Sequence[Any]) -> LightGBMModel:
        """The folds' trees take turns, so that the first rounds of the mean are still a model."""
        header, _, footer = exported[0]
        rounds = zip_longest(*(trees for _, trees, _ in exported))
        trees = [tree.text(1 / len(exported)) for each in rounds for tree in each if tree]
        blocks = [f"Tree={number}\n{tree}\n" for number, tree in enumerate(trees)]
        sizes = " ".join(str(len(block)) for block in blocks)
        header = re.sub(r"\nobjective=.*|\ntree_sizes=.*", "", header.rstrip())
        header = header.replace(
            "\nfeature_names=", "\nobjective=binary sigmoid:1\nfeature_names=", 1
        )
        footer = footer.replace("\n[objective: custom]", "\n[objective: binary]")
        text = f"{header}\ntree_sizes={sizes}\n\n{''.join(blocks)}end of trees\n{footer}"
        booster = lgb.Booster(model_str=text)
        _note_categories(booster, self._encoder)
        return LightGBMModel(booster, self._encoder, self._n_jobs)


@dataclass(frozen=True)
class _Tree:
    """A tree in LightGBM's text format, with an `offset` to add to all leaves and a `change` for each."""

    saved: str
    offset: float
    change: Array

    def order(self, signs: Array) -> LeafOrder:
        lines = dict(re.findall(r"(\w+)=(.*)", self.saved))
        names = "left_child", "right_child", "split_feature"
        splits = np.array([lines[name].split() for name in names], int)
        values = np.array(lines["leaf_value"].split(), float)
        return LeafOrder.of_tree(values, splits[:2], splits[2], signs)

    def text(self, scale: float) -> str:
        if scale == 1 and not self.offset and not self.change.size:
            return self.saved
        before, _, rest = self.saved.partition("\nleaf_value=")
        line, _, after = rest.partition("\n")
        values = np.array(line.split(), float) + self.offset
        values[: len(self.change)] += self.change[: len(values)]
        return f"{before}\nleaf_value={' '.join(map(repr, (scale * values).tolist()))}\n{after}"


def _label_weights(params: dict[str, Any], labels: Array) -> Array:
    weights = np.array([1.0, float(_take(params, "scale_pos_weight", 1.0))])
    if _plain(_take(params, "is_unbalance")):
        counts = np.bincount(labels, minlength=2)
        weights *= counts.max() / np.maximum(counts, 1)
    return weights[labels.astype(int)]


def _native_params(params: dict[str, Any], seed: int, features: Table) -> dict[str, Any]:
    threads = training_threads(_take(params, "num_threads"), features)
    state = _take(params, "seed", seed)
    seed = draw_seed(state) if isinstance(state, RandomState | Generator) else int(state)
    verbosity = _take(params, "verbosity")
    _take(params, "objective")
    del params["importance_type"]
    # Left to itself, LightGBM picks a histogram layout by timing both, and results then vary.
    layout = {} if _plain(params.get("force_col_wise")) else {"force_row_wise": True}
    return {
        "feature_pre_filter": False,
        "deterministic": True,
        **layout,
        **{name: value for name, value in params.items() if value is not None},
        "objective": "none",
        "metric": "None",
        "num_threads": threads,
        "seed": seed,
        "verbosity": -1 if verbosity is None else verbosity,
    }


def _categorical(declared: Any, encoder: Encoder) -> list[int]:
    if declared is None or isinstance(declared, str):
        declared = (
            [] if declared in (None, "", "auto") else declared.removeprefix("name:").split(",")
        )
    extra = [encoder.names.index(c) if c in encoder.names else int(c) for c in declared]
    return sorted({*encoder.categorical, *extra})
