"""Which estimators can be trained under rules in one boosting run."""

import sys
from copy import deepcopy
from types import ModuleType
from typing import Any

from lightgbm import LGBMModel
from sklearn.base import RegressorMixin
from sklearn.frozen import FrozenEstimator

from evenhand.data.tables import DataTable
from evenhand.models.learners import lightgbm
from evenhand.models.learners.base import BoosterRun, TrainingData
from evenhand.models.learners.losses import StockObjective
from evenhand.utils.parts import parts_of


def adapter_of(estimator: Any) -> ModuleType | None:
    """The module that knows this booster; None for any other estimator."""
    if isinstance(estimator, LGBMModel):
        return lightgbm
    library = sys.modules.get("xgboost")  # whoever holds one of its estimators has imported it
    if library and isinstance(estimator, library.XGBModel):
        from evenhand.models.learners import xgboost

        return xgboost
    if is_catboost(estimator):
        from evenhand.models.learners import catboost

        return catboost
    return None


def is_catboost(estimator: Any) -> bool:
    library = sys.modules.get("catboost")
    return bool(
        library and isinstance(estimator, library.CatBoostClassifier | library.CatBoostRegressor)
    )


def cloneable(estimator: Any) -> Any:
    """The estimator or, if it holds CatBoost's stock classes, a copy that holds our subclasses."""
    copies = {}
    for part in parts_of(estimator) if "catboost" in sys.modules else ():
        inner = part.estimator if isinstance(part, FrozenEstimator) else part
        if is_catboost(inner) and (adapter := adapter_of(inner)):
            own = adapter.adapted(inner)
            copies[id(part)] = own if inner is part else FrozenEstimator(own)
    return deepcopy(estimator, copies) if copies else estimator


def boosting_obstacle(estimator: Any) -> str | None:
    """What keeps this estimator from being trained round by round, or None."""
    adapter = adapter_of(estimator)
    if adapter is None:
        kind = "Regressor" if isinstance(estimator, RegressorMixin) else "Classifier"
        return f"{type(estimator).__name__}, which is neither LGBM{kind} nor XGB{kind}"
    obstacle = adapter.obstacle(estimator)
    return obstacle and f"{type(estimator).__name__} with {obstacle}"


def objective_of(estimator: Any) -> StockObjective | None:
    """The objective of a booster that is a regressor, if it is one that a run can stand in for."""
    adapter = adapter_of(estimator)
    return None if adapter is None else adapter.objective_of(estimator)


def start_run(estimator: Any, train: TrainingData, validation: DataTable, seed: int) -> BoosterRun:
    adapter = adapter_of(estimator)
    assert adapter is not None
    run: BoosterRun = adapter.Run(estimator, train, validation, seed)
    run.check_parameters()
    return run
