"""The constraints' term of a loss. Surrogates train the model, and true rates train the multipliers.

The term is multipliers(gamma) . violations(theta) in Equation 3 of Narasimhan, Cotter, Zhou, Wang
and Guo, "Approximate Heavily-Constrained Learning with Lagrange Multiplier Models" (2020).
"""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from evenhand.data.labels import find_classes, read_labels, read_weights
from evenhand.data.sensitive import Sensitive
from evenhand.data.tables import check_aligned
from evenhand.data.weights import RowWeights
from evenhand.multipliers.models import Network, as_multipliers
from evenhand.rules.constraints.system import bind
from evenhand.rules.rates.metrics import Metric
from evenhand.rules.rule_sets import as_rules, check_task, columns_of, need_positive
from evenhand.torch.steering import Steering
from evenhand.utils.checks import check_choice, check_number

SURROGATES = {
    "logistic": functional.softplus,
    "hinge": lambda wrong: functional.relu(1 + wrong),
    "sigmoid": torch.sigmoid,
}
"""Differentiable surrogates of the 0/1 loss [wrong > 0]."""


def surrogate_loss(signed: Tensor, scores: Tensor, surrogate: str) -> Tensor:
    """The mean loss of the classification with label [signed < 0] and weight |signed|."""
    return (signed.abs() * SURROGATES[surrogate](signed.sign() * scores)).mean()


class Lagrangian(nn.Module):
    """A term to add to the loss of your own training loop, so that the model keeps constraints.

    With `rules`, call it as `lagrangian(scores, rows)`, and add the term to a loss that is a mean
    over the batch. The calls themselves move the Lagrange multipliers, except in evaluation mode
    and under `no_grad`. Its parameters get no gradient, so an optimiser that holds them leaves them
    alone. Under DistributedDataParallel, every rank builds the Lagrangian on all rows and calls it
    at every step.

    Without rules, call it as `lagrangian(violations=h, features=x)`, for one differentiable
    constraint h <= 0 per example. Your optimiser must then train its parameters.

    Parameters
    ----------
    rules : Parity, Bound or a list of them, default=()
        Rules on decisions, without `top`. They are bound to all training rows.
    y : array-like or Tensor of shape (n_samples,), optional
        The labels of all training rows. Rules need them.
    sensitive_features : table, array-like or Tensor, optional
        The columns that the rules group by.
    sample_weight : array-like or Tensor of shape (n_samples,), optional
        The weight of each row in the rates.
    pos_label : label, optional
        The positive class, needed unless the labels are 0/1, -1/1 or booleans.
    multipliers : multiplier model or torch module, optional
        One of `evenhand.multipliers`. The default is `Table()` with rules and `Network()` without.
    margin : float, default=0.5
        How many standard errors inside each rule's bound training aims. It aims further inside
        while a high learning rate shakes the rates, so that the last step keeps the bound too.
    surrogate : {"sigmoid", "logistic", "hinge"}, default="sigmoid"
        The differentiable stand-in for a decision, through which the rules reach the model.
    n_features : int, optional
        Without rules, the width of the features that the multiplier model reads.

    Examples
    --------
    >>> import torch
    >>> import evenhand as eh
    >>> X, sex = torch.randn(200, 3), ["f", "m"] * 100
    >>> y, net = (X[:, 0] > 0).float(), torch.nn.Linear(3, 1)
    >>> rule = eh.Parity("selection_rate", by="sex", gap=0.05)
    >>> lagrangian = eh.torch.Lagrangian([rule], y, sensitive_features=sex)
    >>> scores = net(X)[:, 0]
    >>> loss = torch.nn.functional.binary_cross_entropy_with_logits(scores, y) + lagrangian(scores)
    >>> loss.backward()
    >>> lagrangian.standing().columns.tolist()
    ['rule', 'estimated_violation']
    """

    def __init__(
        self,
        rules: Any = (),
        y: Any = None,
        *,
        sensitive_features: Any = None,
        sample_weight: Any = None,
        pos_label: Any = None,
        multipliers: Any = None,
        margin: float = 0.5,
        surrogate: str = "sigmoid",
        n_features: int | None = None,
    ) -> None:
        super().__init__()
        check_choice("surrogate", surrogate, list(SURROGATES))
        self._surrogate, margin = surrogate, check_number("margin", margin, 0)
        rules = as_rules(rules)
        check_task(rules, Metric.task, "Train rankings with FairRanker.")
        if refused := [rule for rule in rules if rule.reads_scores]:
            raise ValueError(
                f"Lagrangian keeps rules on decisions, and this one is on scores: {refused[0]}. Train "
                "your module with FairClassifier(eh.torch.Classifier(module=...)), which keeps both."
            )
        self._steering: Steering | None = None
        default = None if rules else Network()
        self._multipliers = as_multipliers(default if multipliers is None else multipliers)
        if not rules:
            self.pricer = self._multipliers.build_module(None, n_features)
            return
        y, sensitive_features, sample_weight = map(_on_host, (y, sensitive_features, sample_weight))
        check_aligned(y=y, sensitive_features=sensitive_features, sample_weight=sample_weight)
        labels = read_labels(y, "y")
        labels = find_classes(labels, "y", pos_label, need_positive(rules)).encode(labels, "y")
        sensitive = Sensitive.of(sensitive_features, columns_of(rules))
        row_weights = RowWeights(read_weights(sample_weight, len(labels)))
        constraints = bind(rules, labels, row_weights, sensitive)
        self._steering = Steering(constraints, labels, self._multipliers, margin)
        self.multipliers = nn.Parameter(torch.zeros(len(constraints)), requires_grad=False)

    def forward(
        self,
        scores: Tensor | None = None,
        rows: Any = None,
        *,
        violations: Tensor | None = None,
        features: Tensor | None = None,
        true_violations: Tensor | None = None,
    ) -> Tensor:
        """Compute the term for one batch.

        Parameters
        ----------
        scores : Tensor of shape (batch,), optional
            With rules, the logits of the batch.
        rows : array-like or Tensor of shape (batch,), optional
            The positions of the batch's rows in `y`. By default, all rows in order.
        violations : Tensor of shape (batch,), optional
            Without rules, the differentiable constraint h <= 0 of each example.
        features : Tensor of shape (batch, n_features), optional
            What the multiplier model reads of each example.
        true_violations : Tensor of shape (batch,), optional
            Values that move the multipliers in the place of `violations`.

        Returns
        -------
        term : Tensor
            A scalar to add to the loss.
        """
        if self._steering is not None and scores is not None and violations is None:
            return self._of_rules(self._steering, scores, rows)
        if self._steering is None and violations is not None and scores is None:
            return self._of_stream(violations.reshape(-1), features, true_violations)
        raise ValueError(
            "Pass scores to a Lagrangian that has rules, and violations to one that has none."
        )

    def _of_stream(self, violations: Tensor, features: Any, true: Tensor | None) -> Tensor:
        """mean(multipliers * violations), with the sign of the multipliers' gradient reversed."""
        multipliers = self.pricer(features=features)
        capped = multipliers.detach()
        if self._multipliers.radius is not None:  # a stream has no norm, so each one is capped
            capped = capped.clamp(max=self._multipliers.radius)
        moving = (violations if true is None else true.reshape(-1)).detach()
        moving = torch.where(capped < multipliers, -moving.abs(), moving)
        return (capped * violations).mean() + _without_value(-(multipliers * moving).mean())

    def _of_rules(self, steering: Steering, scores: Tensor, rows: Any) -> Tensor:
        """The surrogate of mean(costs * decisions), at multipliers that have answered this batch."""
        scores = scores if scores.ndim == 1 else scores.reshape(-1)
        rows = np.arange(steering.rows) if rows is None else np.asarray(_on_host(rows))
        if rows.shape != scores.shape:
            raise ValueError(
                f"Got {len(scores):,} scores for {rows.size:,} rows. Pass the batch's positions as rows."
            )
        if not (usual := scores.is_cpu and scores.dtype == torch.float32):  # half would underflow
            scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
        proba, before = scores.sigmoid(), steering.multipliers
        learning = self.training and torch.is_grad_enabled()
        costs = torch.from_numpy(steering.costs(rows, proba if learning else None))
        costs = costs if usual else costs.to(scores)
        if steering.multipliers is not before:
            self.multipliers.copy_(torch.from_numpy(steering.multipliers))
        if self._surrogate == "sigmoid":  # by symmetry, the same gradient in fewer operations
            return proba.dot(costs)
        return surrogate_loss(len(rows) * costs, scores, self._surrogate)

    def standing(self) -> pd.DataFrame:
        """Estimate where the rules stand on the training rows, from the latest batches.

        This is a running average over up to a hundred calls or so, and no audit. The model as it is
        now may differ, above all at a high learning rate or with dropout. Use `audit` for a verdict.

        Returns
        -------
        DataFrame
            A row for each `rule`. Its `estimated_violation` is how far the worst group lies past the
            bound, in the bound's unit. It is negative inside the bound, and NaN before the first
            batch or while the rule is undefined.
        """
        if self._steering is None:
            raise ValueError("This Lagrangian has no rules. Read your own violations instead.")
        return pd.DataFrame(self._steering.standing(), columns=["rule", "estimated_violation"])

    def get_extra_state(self) -> Any:
        """Return the running estimates and the controller's state, which `state_dict` stores."""
        return None if self._steering is None else self._steering.state()

    def set_extra_state(self, state: Any) -> None:
        """Restore what `get_extra_state` returned, as `load_state_dict` passes it."""
        if self._steering is not None:
            self._steering.restore(state)

    def _load_from_state_dict(self, *arguments: Any, **named: Any) -> None:
        """Convert a state dict of earlier releases, which holds a multiplier module's parameters."""
        state, prefix = arguments[:2]
        start = f"{prefix}prices.pricer."
        saved = {key[len(start) :]: state.pop(key) for key in list(state) if key.startswith(start)}
        if saved and self._steering is not None:
            module = self._multipliers.build_module(self._steering.constraints)
            module.load_state_dict(saved)
            state[f"{prefix}multipliers"] = multipliers = module().detach()
            self._steering.start_from(multipliers.double().numpy())
            state[f"{prefix}_extra_state"] = self.get_extra_state()
        super()._load_from_state_dict(*arguments, **named)


def _without_value(loss: Tensor) -> Tensor:
    """A term of value 0 that has the gradient of `loss`."""
    return loss - loss.detach()


def _on_host(values: Any) -> Any:
    return values.numpy(force=True) if isinstance(values, Tensor) else values
