"""Early stopping, as the boosters' own parameters ask for it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import log_softmax
from sklearn.metrics import roc_auc_score

from evenhand.models.learners.losses import StockObjective
from evenhand.utils.checks import Array
from evenhand.utils.warnings import ModelWarning, warn

METRICS = {
    **dict.fromkeys(("logloss", "binary_logloss", "binary"), "logloss"),
    **dict.fromkeys(("mlogloss", "multi_logloss", "multiclass", "softmax"), "logloss"),
    **dict.fromkeys(("error", "binary_error", "merror", "multi_error"), "error"),
    "auc": "auc",
}
OWN_METRICS = {
    "squared": "l2 mse rmse l2_root mean_squared_error root_mean_squared_error regression "
    "regression_l2",
    "absolute": "l1 mae mean_absolute_error regression_l1",
    "huber": "huber",
    "pseudo_huber": "mphe",
    "quantile": "quantile",
    "poisson": "poisson poisson-nloglik",
    "gamma": "gamma gamma_deviance gamma-nloglik gamma-deviance",
    "tweedie": "tweedie tweedie-nloglik",
}
"""For each objective of a regressor, the metrics that rank models as its loss does."""


@dataclass
class EarlyStopping:
    """Stops when `patience` rounds have not lowered the validation loss by more than `min_delta`."""

    patience: int
    metric: str = "logloss"
    min_delta: float = 0.0
    best_loss: float = np.inf
    best_round: int | None = None

    @classmethod
    def of(
        cls,
        patience: Any,
        name: str,
        metric: Any,
        min_delta: Any = 0,
        objective: StockObjective | None = None,
    ) -> "EarlyStopping | None":
        """None if `patience` turns it off. `name` is the parameter that gave `metric`.

        A regressor follows the loss of its `objective`.
        """
        if int(patience or 0) <= 0:
            return None
        only = metric[0] if isinstance(metric, list | tuple) and len(metric) == 1 else metric
        if objective is not None:
            if only and str(only).split("@")[0] not in OWN_METRICS[objective.name].split():
                warn(
                    f"Early stopping cannot follow {name}={metric!r}, and follows the loss of the "
                    "regressor's objective.",
                    ModelWarning,
                )
            return cls(int(patience), objective.name, float(min_delta or 0))
        known = METRICS.get(str(only or "logloss"))
        if known is None:
            warn(
                f"Early stopping cannot follow {name}={metric!r}, and follows the log loss. "
                "It can follow one of the log loss, the error and the AUC.",
                ModelWarning,
            )
        return cls(int(patience), known or "logloss", float(min_delta or 0))

    def total_loss(self, labels: Array, weights: Array, scores: Array) -> float:
        """The metric as a loss, times the sum of the weights."""
        if self.metric == "error":
            return float(weights @ ((scores > 0) != labels))
        if self.metric == "logloss":
            return float(weights @ np.logaddexp(0, np.where(labels, -scores, scores)))
        if labels.all() or not labels.any():
            return 0.0
        return float(weights.sum() * (1 - roc_auc_score(labels, scores, sample_weight=weights)))

    def total_class_loss(self, labels: Array, weights: Array, scores: Array) -> float:
        """The same for scores of rows x classes. The AUC is each class's, weighted by its share."""
        if self.metric == "error":
            return float(weights @ (scores.argmax(axis=1) != labels))
        logs = log_softmax(scores, axis=1)
        if self.metric == "logloss":
            return -float(weights @ logs[np.arange(len(labels)), labels])
        losses = [self.total_loss(labels == at, weights, own) for at, own in enumerate(logs.T)]
        return float(np.bincount(labels, weights, len(losses)) @ losses / (weights.sum() or 1))

    def should_stop(self, current_round: int, loss: float) -> bool:
        """Record a round. One that may not be chosen has an infinite loss."""
        if loss < self.best_loss - self.min_delta:
            self.best_loss, self.best_round = loss, current_round
        return self.best_round is not None and current_round - self.best_round >= self.patience
