"""XGBoost, a round at a time. Imported only when the user's estimator or archive needs it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xgboost as xgb
from scipy.special import expit

from evenhand.inputs.features import Encoder
from evenhand.inputs.tables import Table
from evenhand.learners.base import BoosterModel, Objective, TrainingData, base_rate, safe_names
from evenhand.learners.stopping import EarlyStopping
from evenhand.learners.xgboost_categories import note_types, with_categories
from evenhand.utils.checks import Array, nearest


@dataclass(frozen=True)
class XGBoostModel(BoosterModel):
    missing: float = np.nan

    def _margins(self, matrix: Any) -> Any:
        options: dict[str, Any] = {"predict_type": "margin", "validate_features": False}
        return self.booster.inplace_predict(matrix, missing=self.missing, **options)

    @cached_property
    def _stock_booster(self) -> xgb.Booster:
        return with_categories(self.booster, self.encoder)


def obstacle(estimator: xgb.XGBModel) -> str | None:
    """The parameter, if any, that rules out training under rules in one run."""
    if isinstance(estimator, xgb.XGBRFClassifier):
        return "a forest of one round"
    params = estimator.get_params()
    supported = {
        "booster": (None, "gbtree"),
        "objective": (None, "binary:logistic"),
        "rate_drop": (None, 0),
        "one_drop": (None, 0),
        "callbacks": (None, []),
    }
    odd = [name for name, values in supported.items() if params.get(name) not in values]
    return f"{odd[0]}={params[odd[0]]!r}" if odd else None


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


def note_categories(estimator: xgb.XGBModel, encoder: Encoder) -> None:
    """Keep in a fitted stock learner what its booster needs to read a frame after loading."""
    note_types(estimator.get_booster(), encoder)


def start_score(estimator: xgb.XGBModel, labels: Array, weights: Array) -> float:
    """XGBoost's own `base_score`: the weighted share p of positives or, under `scale_pos_weight`,
    one Newton step from even odds, which is expit(4 p - 2)."""
    if estimator.base_score is not None:
        return estimator.base_score  # type: ignore[return-value]
    share = base_rate(labels, _scaled(estimator, labels, weights))
    return share if estimator.scale_pos_weight in (None, 1) else float(expit(4 * share - 2))


def _scaled(estimator: xgb.XGBModel, labels: Array, weights: Array) -> Array:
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


class Run:
    def __init__(self, estimator: xgb.XGBModel, train: TrainingData, validation: Table, seed: int):
        self._encoder = train.encoder or Encoder.fit(train.features)
        params = {name: v for name, v in estimator.get_xgb_params().items() if v is not None}
        params = _by_position(params, self._encoder.names)
        self.rounds = estimator.get_num_boosting_rounds()
        self.learning_rate = params.get("learning_rate", params.get("eta", 0.3))
        metric = params.pop("eval_metric", None)
        self.stopping = EarlyStopping.of(estimator.early_stopping_rounds, "eval_metric", metric)
        forest = params.get("num_parallel_tree", 1) > 1
        self.leaves_are_free = not forest and "1" not in str(params.get("monotone_constraints"))
        # XGBoost applies neither sample weights nor `scale_pos_weight` to a custom objective.
        self.weights = _scaled(estimator, train.class_labels, train.weights)
        params.pop("scale_pos_weight", None)
        self._missing = estimator.missing
        options: dict[str, Any] = {
            "feature_names": safe_names(self._encoder.names),
            "feature_types": _types(estimator, self._encoder),
            "enable_categorical": True,
            "missing": self._missing,
            "nthread": params.get("n_jobs"),
        }
        first = {"weight": train.weights, "feature_weights": estimator.feature_weights}
        matrix = self._encoder.transform(train.features)
        self._data = [xgb.DMatrix(matrix, train.class_labels, **first, **options)]
        if validation is not train.features:
            self._data.append(xgb.DMatrix(self._encoder.transform(validation), **options))
        start = {"base_score": start_score(estimator, train.class_labels, train.weights)}
        if "seed" not in params:
            start["random_state"] = seed
        self._params = start | params | {"objective": "binary:logistic"}
        self.restart()

    def restart(self) -> None:
        self._booster = xgb.Booster(self._params, self._data)

    @property
    def trees(self) -> int:
        return self._booster.num_boosted_rounds()

    def grow(self, objective: Objective) -> None:
        self._booster.update(self._data[0], self.trees, lambda scores, _: objective(scores))

    def train_scores(self) -> Array:
        return self._booster.predict(self._data[0], output_margin=True).ravel()

    def validation_scores(self) -> Array:
        return self._booster.predict(self._data[-1], output_margin=True).ravel()

    def leaves(self, first: int, last: int) -> tuple[Array, Array]:
        trees = self._booster[first:last]
        found = [
            trees.predict(data, pred_leaf=True).astype(np.int32).reshape(-1, last - first)
            for data in self._data
        ]
        return found[0], found[-1]

    def model(self, trees: int, changes: Mapping[int, Array]) -> XGBoostModel:
        booster = self._booster[:trees]
        if changes:
            saved = json.loads(booster.save_raw("json"))
            for tree, change in changes.items():
                nodes = saved["learner"]["gradient_booster"]["model"]["trees"][tree]
                for leaf in np.flatnonzero(change):  # a leaf keeps its value as its "condition"
                    nodes["split_conditions"][leaf] += float(change[leaf])
            booster.load_model(bytearray(json.dumps(saved).encode()))
        note_types(booster, self._encoder)
        return XGBoostModel(booster, self._encoder, self._missing)
