"""Rankers as the learners that solvers know: all that a solver uses of them is how they grow."""

import sys
from importlib import import_module
from typing import Any

from lightgbm import LGBMClassifier, LGBMModel
from sklearn.pipeline import Pipeline

from evenhand.learners.pipelines import peel, with_plain_columns


def as_scorer(estimator: Any) -> Any:
    torch, xgboost = sys.modules.get("torch"), sys.modules.get("xgboost")
    if estimator is None:
        return LGBMClassifier()
    if torch and isinstance(estimator, torch.nn.Module):
        return import_module("evenhand.torch").Classifier(module=estimator)
    if isinstance(estimator, LGBMModel):
        return LGBMClassifier().set_params(
            **estimator.get_params() | {"objective": None, "metric": None}
        )
    if xgboost and isinstance(estimator, xgboost.XGBModel):
        params = estimator.get_params() | {"objective": "binary:logistic", "eval_metric": None}
        return xgboost.XGBClassifier(
            **{k: v for k, v in params.items() if not k.startswith(("lambdarank", "ndcg"))}
        )
    if type(estimator).__module__.startswith("evenhand.torch"):
        return estimator
    if type(estimator) is Pipeline:
        steps, last = peel(with_plain_columns(estimator))
        return Pipeline([*(steps.steps if steps else []), ("rank", as_scorer(last))])
    raise TypeError(
        f"A ranker is LightGBM, XGBoost or a network, and Evenhand cannot train "
        f"{type(estimator).__name__} as one."
    )
