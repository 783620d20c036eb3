"""LightGBM, a round at a time."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import lightgbm as lgb
import numpy as np
from joblib import cpu_count, effective_n_jobs
from scipy.special import logit
from sklearn.utils import check_random_state
from sklearn.utils.class_weight import compute_sample_weight

from evenhand.inputs.checks import Array
from evenhand.inputs.features import Encoder
from evenhand.inputs.tables import Table
from evenhand.learners.base import Objective, Rows, base_rate, safe_names

ROUNDS = (
    *("num_iterations", "num_iteration", "n_iter", "num_tree", "num_trees", "num_round"),
    *("num_rounds", "nrounds", "num_boost_round", "max_iter", "n_estimators"),
)
PATIENCE = ("early_stopping_round", "early_stopping_rounds", "early_stopping", "n_iter_no_change")
MONOTONE = ("monotone_constraints", "mc", "monotone_constraint", "monotonic_cst")
CATEGORICAL = ("categorical_feature", "cat_feature", "categorical_column", "cat_column")
BOOSTING = ("boosting", "boost", "boosting_type")
UNBALANCED = ("is_unbalance", "unbalance", "unbalanced_sets")
THREADS = ("num_threads", "num_thread", "nthread", "nthreads", "n_jobs")


@dataclass(frozen=True)
class LightGBMModel:
    booster: lgb.Booster
    encoder: Encoder
    threads: int = 0

    def scores(self, features: Table) -> Array:
        matrix = self.encoder.transform(features)
        if not matrix.shape[0]:
            return np.empty(0)
        return np.asarray(self.booster.predict(matrix, raw_score=True, num_threads=self.threads))


def obstacle(estimator: lgb.LGBMClassifier) -> str | None:
    """The parameter, if any, that rules out steering inside one run."""
    params = estimator.get_params()
    if (kind := _take(params, BOOSTING)) not in ("gbdt", "gbrt", "goss"):
        return f"boosting_type={kind!r}"
    if params.get("objective") not in (None, "binary"):
        return f"objective={params['objective']!r}"
    return "linear_tree=True" if _take(params, ("linear_tree", "linear_trees")) else None


def parameter_names() -> list[str]:
    """All of LightGBM's own parameters, with their aliases."""
    aliases = lgb.basic._ConfigAliases._get_all_param_aliases()
    return [name for names in aliases.values() for name in names]


@contextmanager
def _as_value_errors() -> Iterator[None]:
    try:
        yield
    except lgb.basic.LightGBMError as error:
        raise ValueError(f"LightGBM refuses its parameters or the data: {error}") from error


def _take(params: dict[str, Any], aliases: tuple[str, ...]) -> Any:
    """Remove a parameter under all of its names, and return the first that is set."""
    values = [params.pop(name, None) for name in aliases]
    return next((value for value in values if value is not None), None)


class Run:
    def __init__(self, estimator: lgb.LGBMClassifier, train: Rows, judged: Table, seed: int):
        params = estimator.get_params()
        self.rounds = _take(params, ROUNDS)
        self.pace = params["learning_rate"] = _take(
            params, ("shrinkage_rate", "eta", "learning_rate")
        )
        self.patience = _take(params, PATIENCE) or None
        self.leaves_are_free = not any(np.any(params.get(name) or 0) for name in MONOTONE)
        self.weights = train.weights * _class_weights(params, train.labels)
        from_average = params.get("boost_from_average", True)
        self._offset = float(logit(base_rate(train.labels, self.weights))) if from_average else 0.0
        self._encoder = Encoder.fit(train.features)
        categorical = _categorical(_take(params, CATEGORICAL), self._encoder)
        self._params = _native_params(params, seed)
        self._matrices = [self._encoder.transform(train.features)]
        with _as_value_errors():
            data = self._data = lgb.Dataset(
                self._matrices[0],
                train.labels,
                params=self._params,
                feature_name=safe_names(self._encoder.names),
                categorical_feature=categorical,
            ).construct()
        # With no feature to split on, LightGBM fails under a custom objective. Its own objective
        # then gives the one constant tree that we need.
        self._stuck = not any(map(data.feature_num_bin, range(data.num_feature())))
        if judged is not train.features:
            self._matrices.append(self._encoder.transform(judged))
        self.restart()

    def restart(self) -> None:
        own = {"objective": "binary", "boost_from_average": False} if self._stuck else {}
        with _as_value_errors():
            self._booster = lgb.Booster(self._params | own, self._data)
        for matrix in self._matrices[1:]:
            judged = self._data.create_valid(matrix, np.zeros(matrix.shape[0]), params=self._params)
            self._booster.add_valid(judged, "judged")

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

    def judged_scores(self) -> Array:
        held_out = len(self._matrices) > 1
        return self._kept_scores(self._booster.eval_valid if held_out else self._booster.eval_train)

    def _kept_scores(self, evaluate: Callable[..., Any]) -> Array:
        """LightGBM keeps every data set's scores up to date, but shows them only to a metric."""
        seen = []

        def metric(scores: Array, _: Any) -> tuple[str, float, bool]:
            seen.append((0 * scores if self._stuck else scores) + self._offset)
            return "", 0.0, False

        evaluate(metric)
        return seen[0]

    def leaves(self, first: int, last: int) -> tuple[Array, Array]:
        options = {"pred_leaf": True, "num_threads": self._params["num_threads"]}
        found = [
            np.asarray(self._booster.predict(rows, first, last - first, **options))
            for rows in self._matrices
        ]
        return found[0].reshape(len(found[0]), -1), found[-1].reshape(len(found[-1]), -1)

    def model(self, trees: int, changes: Mapping[int, Array]) -> LightGBMModel:
        """A stock binary model. LightGBM saves no offset, so it goes into the first tree."""
        text = self._booster.model_to_string(num_iteration=max(trees, 1))
        header, _, rest = text.partition("\nfeature_names=")
        header = re.sub(r"\nobjective=.*", "", header) + "\nobjective=binary sigmoid:1"
        rest = rest.replace("\n[objective: custom]", "\n[objective: binary]")
        booster = lgb.Booster(model_str=f"{header}\nfeature_names={rest}")
        first_leaves = int(rest.split("\nnum_leaves=", 1)[1].split("\n", 1)[0])
        for tree, change in [(0, np.full(first_leaves, self._offset)), *changes.items()]:
            for leaf, amount in enumerate(change):
                booster.set_leaf_output(tree, leaf, booster.get_leaf_output(tree, leaf) + amount)
        # With this, the stock booster reads a pandas frame whose text columns are categorical.
        booster.pandas_categorical = [
            known for known in self._encoder.categories if known is not None
        ]
        return LightGBMModel(booster, self._encoder, self._params["num_threads"])


def _class_weights(params: dict[str, Any], labels: Array) -> Array:
    """LightGBM applies none of these to a custom objective."""
    weights = compute_sample_weight(params.pop("class_weight"), labels.astype(int))
    if _take(params, UNBALANCED):
        counts = np.bincount(labels, minlength=2)
        weights = weights * (counts.max() / np.maximum(counts, 1))[labels.astype(int)]
    return np.asarray(weights * np.where(labels, params.pop("scale_pos_weight", 1.0), 1.0))


def _native_params(params: dict[str, Any], seed: int) -> dict[str, Any]:
    jobs = _take(params, THREADS)
    # 0 is OpenMP's own choice. Parallel workers limit it, and threads beyond that limit crawl.
    usual = 0 if "OMP_NUM_THREADS" in os.environ else cpu_count(only_physical_cores=True)
    threads = effective_n_jobs(jobs) if jobs else usual
    state = _take(params, ("seed", "random_seed", "random_state"))
    if state is not None:
        seed = state if isinstance(state, int) else int(check_random_state(state).randint(2**31))
    verbosity = _take(params, ("verbosity", "verbose"))
    _take(params, ("importance_type", "objective", "metric", "metrics", "metric_types"))
    # Left to itself, LightGBM picks a histogram layout by timing both, and results then vary.
    layout = {} if params.get("force_col_wise") else {"force_row_wise": True}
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
    if isinstance(declared, str):
        declared = [] if declared == "auto" else declared.removeprefix("name:").split(",")
    extra = [encoder.names.index(c) if c in encoder.names else int(c) for c in declared or []]
    return sorted({*encoder.categorical, *extra})
