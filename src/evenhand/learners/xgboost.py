"""XGBoost, a round at a time. Imported only when the user's estimator or archive needs it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xgboost as xgb

from evenhand.inputs.checks import Array
from evenhand.inputs.features import Encoder
from evenhand.inputs.tables import Table
from evenhand.learners.base import Objective, Rows, base_rate, safe_names


@dataclass(frozen=True)
class XGBoostModel:
    booster: xgb.Booster
    encoder: Encoder
    missing: float = np.nan

    def scores(self, features: Table) -> Array:
        matrix = self.encoder.transform(features)
        if not matrix.shape[0]:
            return np.empty(0)
        margins = self.booster.inplace_predict(
            matrix, predict_type="margin", missing=self.missing, validate_features=False
        )
        return np.asarray(margins, dtype=np.float64)


def obstacle(estimator: xgb.XGBClassifier) -> str | None:
    """The parameter, if any, that rules out steering inside one run."""
    if isinstance(estimator, xgb.XGBRFClassifier):
        return "a forest of one round"
    params = estimator.get_params()
    supported = {
        "booster": (None, "gbtree"),
        "objective": (None, "binary:logistic"),
        "rate_drop": (None, 0),
        "callbacks": (None, []),
    }
    odd = [name for name, values in supported.items() if params.get(name) not in values]
    return f"{odd[0]}={params[odd[0]]!r}" if odd else None


class Run:
    def __init__(self, estimator: xgb.XGBClassifier, train: Rows, judged: Table, seed: int):
        params = {name: v for name, v in estimator.get_xgb_params().items() if v is not None}
        self.rounds = estimator.get_num_boosting_rounds()
        self.pace = params.get("learning_rate", params.get("eta", 0.3))
        self.patience = estimator.early_stopping_rounds
        forest = params.get("num_parallel_tree", 1) > 1
        self.leaves_are_free = not forest and not params.get("monotone_constraints")
        # XGBoost applies neither sample weights nor this one to a custom objective.
        self.weights = train.weights * np.where(train.labels, params.pop("scale_pos_weight", 1), 1)
        self._encoder = train.encoder or Encoder.fit(train.features)
        self._missing = estimator.missing
        names = safe_names(self._encoder.names)
        if isinstance(monotone := params.get("monotone_constraints"), Mapping):
            renamed = dict(zip(self._encoder.names, names, strict=True))
            params["monotone_constraints"] = {renamed.get(k, k): v for k, v in monotone.items()}
        types = ["q" if known is None else "c" for known in self._encoder.categories]
        options: dict[str, Any] = {
            "feature_names": names,
            "feature_types": estimator.feature_types or types,
            "enable_categorical": True,
            "missing": self._missing,
            "nthread": params.get("n_jobs"),
        }
        first = {"weight": train.weights, "feature_weights": estimator.feature_weights}
        matrix = self._encoder.transform(train.features)
        self._data = [xgb.DMatrix(matrix, train.labels, **first, **options)]
        if judged is not train.features:
            self._data.append(xgb.DMatrix(self._encoder.transform(judged), **options))
        start = {"base_score": base_rate(train.labels, self.weights), "random_state": seed}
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

    def judged_scores(self) -> Array:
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
        return XGBoostModel(booster, self._encoder, self._missing)
