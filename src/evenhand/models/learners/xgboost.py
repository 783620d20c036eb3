"""XGBoost, a round at a time. Imported only when the user's estimator or archive needs it."""

import json
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np
import xgboost as xgb
from scipy.special import expit

from evenhand.data.features import Encoder
from evenhand.data.tables import DataTable
from evenhand.models.learners.base import (
    BoosterModel,
    BoosterRun,
    Objective,
    TrainingData,
    base_rate,
    in_turns,
)
from evenhand.models.learners.losses import StockObjective
from evenhand.models.learners.monotone import LeafOrder, signs_of
from evenhand.models.learners.stopping import EarlyStopping
from evenhand.models.learners.threads import training_threads
from evenhand.models.learners.xgboost_categories import note_categories, with_categories
from evenhand.utils.checks import Array, nearest

OBJECTIVES = {
    "reg:squarederror": "squared",
    "reg:linear": "squared",
    "reg:absoluteerror": "absolute",
    "reg:pseudohubererror": "pseudo_huber",
    "reg:quantileerror": "quantile",
    "count:poisson": "poisson",
    "reg:gamma": "gamma",
    "reg:tweedie": "tweedie",
}
"""The objectives of regressors."""
PARAMETERS = {
    "pseudo_huber": ("huber_slope", 1.0),
    "quantile": ("quantile_alpha", np.nan),
    "tweedie": ("tweedie_variance_power", 1.5),
}


@dataclass(frozen=True)
class XGBoostModel(BoosterModel):
    missing: float = np.nan

    def margins(self, matrix: Any) -> Any:
        options: dict[str, Any] = {"predict_type": "margin", "validate_features": False}
        return self.booster.inplace_predict(matrix, missing=self.missing, **options)

    def _contributions(self, matrix: Any) -> Array:
        return _shapley_values(self.booster, matrix, self.missing)

    def shifted(self, amount: float | Array) -> "XGBoostModel":
        saved = json.loads(self.booster.save_raw("json"))
        forest = _forest(saved)
        for score, added in enumerate(np.ravel(amount).tolist()):
            _adjust(forest["trees"][forest["tree_info"].index(score)], added)
        return replace(self, booster=_loaded(saved, self.booster))

    def scaled(self, factor: float, centre: float) -> "XGBoostModel":
        """The booster's own start stays, so the first tree makes up for it."""
        model = replace(self, booster=_loaded(_saved(self.booster, factor), self.booster))
        row = np.zeros((1, len(self.encoder.names)))
        return model.shifted(centre + factor * (self.margins(row) - centre) - model.margins(row))

    def blended(self, other: "XGBoostModel", share: float) -> "XGBoostModel":
        saved = [_saved(self.booster, 1 - share), _saved(other.booster, share)]
        booster = _joined(saved, _forest(saved[0])["iteration_indptr"][1], self.booster)
        return replace(self, booster=booster)

    @cached_property
    def _stock_booster(self) -> xgb.Booster:
        return with_categories(self.booster, self.encoder)


def _shapley_values(booster: xgb.Booster, X: Any, missing: float, rounds: int = 0) -> Array:
    """TreeSHAP of the first `rounds`, or of all. A matrix takes the booster's feature types."""
    types = None if DataTable(X, "X").names else booster.feature_types
    data = xgb.DMatrix(X, missing=missing, feature_types=types, enable_categorical=True)
    options: dict[str, Any] = {"validate_features": False, "iteration_range": (0, rounds)}
    found = booster.predict(data, pred_contribs=True, strict_shape=True, **options)
    return found.swapaxes(1, 2).astype(float)


def contributions(estimator: xgb.XGBModel, X: Any) -> Array:
    """The contributions to a fitted stock learner's margins, up to the round of any early stop."""
    last = -1 if estimator.booster == "gblinear" else getattr(estimator, "best_iteration", -1)
    return _shapley_values(estimator.get_booster(), X, estimator.missing, last + 1)


def _saved(booster: xgb.Booster, scale: float, changes: Sequence[Array] = ()) -> Any:
    """The booster as JSON data, with `changes` added to its last trees, and then all leaves scaled."""
    saved = json.loads(booster.save_raw("json"))
    for tree, change in zip_longest(_forest(saved)["trees"][::-1], changes[::-1], fillvalue=0.0):
        _adjust(tree, change, scale)
    return saved


def _forest(saved: Any) -> Any:
    return saved["learner"]["gradient_booster"]["model"]


def _adjust(tree: Any, change: Any, scale: float = 1.0) -> None:
    """Add to the leaves of a saved tree, then scale them. A leaf keeps its value as its "condition"."""
    values, leaves = np.array(tree["split_conditions"]), np.array(tree["left_children"]) < 0
    added = np.append(change, 0 * values)[: len(values)] if np.ndim(change) else change
    tree["split_conditions"] = np.where(leaves, scale * (values + added), values).tolist()


def _order(tree: Any, signs: Array) -> LeafOrder:
    """XGBoost numbers splits and leaves together. Pruning can put a child before its parent."""
    children = np.array([tree["left_children"], tree["right_children"]])
    inner = children[0] >= 0
    splits = [0] if inner[0] else []
    for node in splits:  # breadth first
        splits.extend(child for child in children[:, node] if inner[child])
    number = ~np.arange(len(inner))
    number[splits] = np.arange(len(splits))
    values, features = np.array(tree["split_conditions"]), np.array(tree["split_indices"])
    return LeafOrder.of_tree(values, number[children[:, splits]], features[splits], signs)


def _loaded(saved: Any, like: xgb.Booster) -> xgb.Booster:
    """A booster with the saved trees and the settings of another."""
    booster = like[:1]
    booster.load_model(bytearray(json.dumps(saved).encode()))
    return booster


def _joined(saved: Sequence[Any], width: int, like: xgb.Booster) -> xgb.Booster:
    """One booster in which saved forests take turns to give `width` trees, from the first's start."""
    forest = _forest(saved[0])
    trees = in_turns([_forest(one)["trees"] for one in saved], width)
    forest["trees"] = [tree | {"id": number} for number, tree in enumerate(trees)]
    forest["tree_info"] = in_turns([_forest(one)["tree_info"] for one in saved], width)
    forest["gbtree_model_param"]["num_trees"] = str(len(trees))
    forest["iteration_indptr"] = list(range(0, len(trees) + 1, forest["iteration_indptr"][1]))
    return _loaded(saved[0], like)


def obstacle(estimator: xgb.XGBModel) -> str | None:
    """The parameter, if any, that rules out training under rules in one run."""
    if isinstance(estimator, xgb.XGBRFClassifier | xgb.XGBRFRegressor):
        return "a forest of one round"
    params, regresses = estimator.get_params(), isinstance(estimator, xgb.XGBRegressor)
    if params.get("objective") == "reg:quantileerror" and not objective_of(estimator):
        return f"quantile_alpha={params.get('quantile_alpha')!r}"
    supported: dict[str, tuple[Any, ...]] = {
        "booster": (None, "gbtree"),
        "objective": (None, *OBJECTIVES) if regresses else (None, "binary:logistic"),
        "rate_drop": (None, 0),
        "one_drop": (None, 0),
        "callbacks": (None, []),
        "multi_strategy": (None, "one_output_per_tree"),
        **({"scale_pos_weight": (None, 1)} if regresses else {}),
    }
    odd = [name for name, values in supported.items() if params.get(name) not in values]
    return f"{odd[0]}={params[odd[0]]!r}" if odd else None


def objective_of(estimator: xgb.XGBModel) -> StockObjective | None:
    """The objective of a regressor, if it is one of `OBJECTIVES` and has one output."""
    params = {name: value for name, value in estimator.get_params().items() if value is not None}
    found = OBJECTIVES.get(params.get("objective", "reg:squarederror"))
    if found is None or not isinstance(estimator, xgb.XGBRegressor):
        return None
    if found not in PARAMETERS:
        return StockObjective(found)
    values = np.ravel(params.get(*PARAMETERS[found])).astype(float)
    return StockObjective(found, values.item()) if np.isfinite(values).tolist() == [True] else None


def without_softmax(estimator: xgb.XGBModel) -> None:
    """Unset an objective that only says what several classes get by default."""
    if estimator.objective in ("multi:softprob", "multi:softmax"):
        estimator.set_params(objective="binary:logistic")


def without_objective(estimator: xgb.XGBModel) -> xgb.XGBModel:
    """A copy whose own objective and metric stand in no task's way."""
    params = estimator.get_params() | {"objective": None, "eval_metric": None}
    return xgb.XGBModel(
        **{k: v for k, v in params.items() if not k.startswith(("lambdarank", "ndcg"))}
    )


def takes_categories(estimator: xgb.XGBModel) -> bool:
    return bool(estimator.enable_categorical)


def for_codes(estimator: xgb.XGBModel, encoder: Encoder) -> tuple[Any, dict[str, Any]]:
    """The stock learner and the arguments of its `fit`, for a matrix from `encoder`."""
    params = _by_position(estimator.get_params(), encoder.names)
    params |= {"feature_types": _types(estimator, encoder), "enable_categorical": True}
    return type(estimator)(**params), {}


def booster_of(estimator: xgb.XGBModel, encoder: Encoder | None) -> xgb.Booster:
    """The booster inside a stock learner that was fitted on a table, or on `encoder`'s matrix."""
    booster = estimator.get_booster()
    return booster if encoder is None else with_categories(booster, encoder)


def start_score(estimator: xgb.XGBModel, labels: Array, weights: Array) -> float:
    """XGBoost's own `base_score`: the weighted share p of the second class or, under `scale_pos_weight`,
    one Newton step from even odds, which is expit(4 p - 2)."""
    if estimator.base_score is not None:
        return estimator.base_score  # type: ignore[return-value]
    share = base_rate(labels, _class_weighted(estimator, labels, weights))
    return share if estimator.scale_pos_weight in (None, 1) else float(expit(4 * share - 2))


def _class_weighted(estimator: xgb.XGBModel, labels: Array, weights: Array) -> Array:
    scale = estimator.scale_pos_weight
    return weights * np.where(labels, 1 if scale is None else scale, 1)


def _types(estimator: xgb.XGBModel, encoder: Encoder) -> list[str]:
    if estimator.feature_types is not None:
        return list(estimator.feature_types)
    return ["q" if known is None else "c" for known in encoder.categories]


def _by_position(params: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """The parameters, with constraints on named features given by position."""

    def position(parameter: str, name: Any) -> int:
        if isinstance(name, str) and name not in names:
            raise ValueError(f"{parameter} names no feature {name!r}. {nearest(name, names)}")
        return names.index(name) if isinstance(name, str) else int(name)

    monotone, sets = params.get("monotone_constraints"), params.get("interaction_constraints")
    if isinstance(monotone, Mapping):
        signs = {position("monotone_constraints", name): sign for name, sign in monotone.items()}
        monotone = [signs.get(at, 0) for at in range(len(names))]
    if monotone is not None and not isinstance(monotone, str):
        params = params | {"monotone_constraints": tuple(map(int, monotone))}
    if sets is not None and not isinstance(sets, str):
        sets = [[position("interaction_constraints", name) for name in one] for one in sets]
        params = params | {"interaction_constraints": json.dumps(sets)}
    return params


class Run(BoosterRun):
    _trunk: xgb.Booster
    """The booster that a branch has its first trees from."""

    def __init__(
        self, estimator: xgb.XGBModel, train: TrainingData, validation: DataTable, seed: int
    ):
        super().__init__(train)
        params = {name: v for name, v in estimator.get_xgb_params().items() if v is not None}
        params = _by_position(params, self._encoder.names)
        self.rounds = estimator.get_num_boosting_rounds()
        self.learning_rate = params.get("learning_rate", params.get("eta", 0.3))
        metric = params.pop("eval_metric", None)
        self.leaves_are_free = params.get("num_parallel_tree", 1) == 1
        self._signs = signs_of(params.get("monotone_constraints"), train.positive_first)
        if self._signs.size:
            params["monotone_constraints"] = tuple(self._signs.tolist())
        params.pop("scale_pos_weight", None)
        labels = self._set_objective(estimator, train, params)
        patience = estimator.early_stopping_rounds
        self.stopping = EarlyStopping.of(patience, "eval_metric", metric, 0, self._objective)
        self._missing, self._n_jobs = estimator.missing, params.get("nthread", estimator.n_jobs)
        self.threads = params["n_jobs"] = training_threads(self._n_jobs, train.features)
        options: dict[str, Any] = {
            "feature_names": self._feature_names(),
            "feature_types": _types(estimator, self._encoder),
            "enable_categorical": True,
            "missing": self._missing,
            "nthread": params["n_jobs"],
        }
        weights = None if (train.weights == 1).all() else train.weights
        first = {"weight": weights, "feature_weights": estimator.feature_weights}
        matrix = self._encoder.transform(train.features)
        self._data = [xgb.DMatrix(matrix, labels, **first, **options)]
        if validation is not train.features:
            self._data.append(xgb.DMatrix(self._encoder.transform(validation), **options))
        self._params = ({} if "seed" in params else {"random_state": seed}) | params
        if self._objective and "base_score" not in params:  # XGBoost finds it in a first round
            config = json.loads(xgb.train(self._params, self._data[0], 1).save_config())
            self._params["base_score"] = json.loads(
                config["learner"]["learner_model_param"]["base_score"]
            )

    def _set_objective(
        self, estimator: xgb.XGBModel, train: TrainingData, params: dict[str, Any]
    ) -> Array:
        """Set the weights, the start and the stock objective. Returns the labels of the data set."""
        start, labels = train.start(self.weights), np.zeros(len(train.labels))
        if start is None:
            labels, params["objective"] = train.class_labels, "binary:logistic"
            # XGBoost applies neither sample weights nor `scale_pos_weight` to a custom objective.
            self.weights = _class_weighted(estimator, train.fit_labels, train.weights)
            share = start_score(estimator, train.fit_labels, train.weights)
            params["base_score"] = 1 - share if train.positive_first else share
        elif self.width > 1:
            params |= {"objective": "multi:softprob", "num_class": self.width}
            self._damping = 2.0
            params.setdefault("base_score", start.tolist())
        else:
            self._objective, labels = objective_of(estimator), train.labels
            assert self._objective is not None
            if self._objective.name == "poisson":
                self._damping = np.exp(float(params.get("max_delta_step", 0.7)))
        return labels

    def fold(self, train: Array, test: Array, threads: int) -> "Run":
        run = copy(self)
        run._params = self._params | {"n_jobs": threads}
        run._data = [self._data[0].slice(rows) for rows in (train, test)]
        for data in run._data:
            data.feature_names = self._data[0].feature_names
            data.feature_types = self._data[0].feature_types
        return run

    def branch(self) -> "Run":
        run = copy(self)
        run._trunk, run.inherited = self._booster, self.trees
        return run

    def restart(self) -> None:
        start = self._trunk[: self.inherited] if self.inherited else None
        self._booster = xgb.Booster(self._params, self._data, start)

    @property
    def trees(self) -> int:
        return self._booster.num_boosted_rounds()

    def grow(self, objective: Objective) -> None:
        data = self._data[0]
        if not self._by_quantiles:
            return self._booster.update(data, self.trees, lambda s, _: self._damped(*objective(s)))
        labels, weights = self._quantile_targets(objective)
        data.set_label(labels)
        data.set_weight(weights[:0] if (weights == 1).all() else weights)
        return self._booster.update(data, self.trees)

    def train_scores(self) -> Array:
        return self._scores(self._data[0])

    def validation_scores(self) -> Array:
        return self._scores(self._data[-1])

    def _scores(self, data: xgb.DMatrix) -> Array:
        scores = self._booster.predict(data, output_margin=True)
        return scores.reshape(-1, self.width) if self.width > 1 else scores.ravel()

    def leaves(self, trees: int, count: int, with_train: bool = True) -> tuple[Array, Array]:
        last = self._booster[trees - count : trees]
        found = [
            last.predict(data, pred_leaf=True).astype(np.int32).reshape(-1, count * self.width)
            for data in (self._data if with_train else self._data[-1:])
        ]
        return found[0], found[-1]

    def leaf_orders(self, trees: int, count: int) -> list[LeafOrder]:
        saved = json.loads(self._booster[trees - count : trees].save_raw("json"))
        return [_order(tree, self._signs) for tree in _forest(saved)["trees"]]

    def export(self, trees: int, changes: Sequence[Array]) -> tuple[xgb.Booster, Sequence[Array]]:
        return self._booster[:trees], changes

    def assemble(self, exported: Sequence[Any]) -> XGBoostModel:
        """The folds' trees take turns, so that the first rounds of the mean are still a model."""
        booster, changes = exported[0]
        if len(changes) or len(exported) > 1:
            saved = [_saved(part, 1 / len(exported), changes) for part, changes in exported]
            booster = _joined(saved, self.width, booster)
        booster.set_param({"n_jobs": self._n_jobs or 0})
        note_categories(booster, self._encoder)
        return XGBoostModel(booster, self._encoder, self._missing)
