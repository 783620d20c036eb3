"""Which estimators can be steered inside one boosting run."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from lightgbm import LGBMClassifier

from evenhand.inputs.checks import check_count, check_number
from evenhand.inputs.tables import Table
from evenhand.learners import lightgbm
from evenhand.learners.base import Rows, Run


def adapter_of(estimator: Any) -> ModuleType | None:
    """The module that knows this booster; None for any other estimator."""
    if isinstance(estimator, LGBMClassifier):
        return lightgbm
    xgboost = sys.modules.get("xgboost")  # whoever holds an XGBClassifier has imported it
    if xgboost and isinstance(estimator, xgboost.XGBClassifier):
        return import_module("evenhand.learners.xgboost")
    return None


def boosting_obstacle(estimator: Any) -> str | None:
    """What keeps this estimator from being steered round by round, or None."""
    adapter = adapter_of(estimator)
    if adapter is None:
        return f"{type(estimator).__name__}, which is neither LGBMClassifier nor XGBClassifier"
    obstacle = adapter.obstacle(estimator)
    return obstacle and f"{type(estimator).__name__} with {obstacle}"


def start_run(estimator: Any, train: Rows, judged: Table, seed: int) -> Run:
    adapter = adapter_of(estimator)
    assert adapter is not None
    run: Run = adapter.Run(estimator, train, judged, seed)
    check_count("n_estimators", run.rounds)
    check_number("learning_rate", run.pace, 0, strict=True)
    return run
