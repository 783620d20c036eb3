"""The constraints' term of a loss. Surrogates train the model, and true rates train the multipliers.

The term is multipliers(gamma) . violations(theta) in Equation 3 of Narasimhan, Cotter, Zhou, Wang
and Guo, "Approximate Heavily-Constrained Learning with Lagrange Multiplier Models" (2020).
"""

import zlib
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn import functional

from evenhand.data.labels import find_classes, read_labels, read_weights
from evenhand.data.sensitive import Sensitive
from evenhand.data.tables import check_aligned
from evenhand.data.weights import RowWeights
from evenhand.multipliers.models import Multipliers, Network, as_multipliers
from evenhand.rules.constraints.system import Constraints, bind
from evenhand.rules.declarations import as_rules, check_task, columns_of, need_positive
from evenhand.rules.rates.metrics import Metric
from evenhand.utils.checks import Array, check_choice, check_number
from evenhand.utils.numeric import inverse

SURROGATES = {
    "logistic": functional.softplus,
    "hinge": lambda wrong: functional.relu(1 + wrong),
    "sigmoid": torch.sigmoid,
}
"""Differentiable surrogates of the 0/1 loss [wrong > 0]."""


def surrogate_loss(signed: Tensor, scores: Tensor, surrogate: str) -> Tensor:
    """The mean loss of the classification with label [signed < 0] and weight |signed|."""
    return (signed.abs() * SURROGATES[surrogate](signed.sign() * scores)).mean()


class DualStep(nn.Module):
    """The multipliers of a fixed set of constraints, and a loss whose descent is their ascent.

    The multiplier module is named `pricer` here and in `Lagrangian`, and this one `prices`, because
    those names are keys in the state dicts that users have saved.
    """

    def __init__(self, multipliers: Multipliers, constraints: Constraints) -> None:
        super().__init__()
        self._multipliers, self._constraints = multipliers, constraints
        self.pricer = multipliers.build_module(constraints)
        self._units = self.pricer.units.double().numpy()

    def forward(
        self, violations: Array, sample: Array | None = None, eased: bool = False
    ) -> tuple[Array, Tensor]:
        """The valid multipliers, of shape (constraints,), and the loss -multipliers . violations.

        With `sample`, only those constraints get a multiplier, scaled up to stand for all. With
        `eased`, the loss has the module's `pull` in the place of the violations.
        """
        model, device = self._multipliers, self.pricer.units.device
        raw = self.pricer(slice(None) if sample is None else torch.as_tensor(sample, device=device))
        active = model.active(self._constraints, violations)
        if active is not None and not active.all():
            raw = raw * raw.new_tensor(active if sample is None else active[sample])
        values = raw.detach().double().cpu().numpy()
        pull, units = (
            part if sample is None else part[sample] for part in (violations, self._units)
        )
        if eased:
            pull = self.pricer.pull(pull, values * inverse(units))
        loss = -(raw @ raw.new_tensor(pull))
        if sample is None:
            valid = self.valid(values, None)
            if not np.array_equal(valid, values) and (active is None or active.all()):
                self.pricer.correct(raw.new_tensor(valid))
            return valid, loss
        scale = len(violations) / len(sample)
        return self.valid(
            np.bincount(sample, scale * values, len(violations)), sample
        ), scale * loss

    def valid(self, wanted: Array, sample: Array | None) -> Array:
        """The valid multipliers nearest to these. Those of a sample need not balance."""
        if sample is None:
            wanted = self._constraints.project(wanted, self._units)
        return self._multipliers.within_radius(np.maximum(wanted, 0))


class Lagrangian(nn.Module):
    """A term to add to the loss of your own training loop, so that the model keeps constraints.

    Give its parameters to your optimiser. Descent then lowers the model's violations, and raises
    the Lagrange multipliers of the constraints that are still broken.

    With `rules`, call it as `lagrangian(scores, rows)`. Under DistributedDataParallel, every rank
    builds it on all rows and calls it at every step. Without rules, call it as
    `lagrangian(violations=h, features=x)`, for one differentiable constraint h <= 0 per example.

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
        How many standard errors inside each rule's bound training aims.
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
    >>> parameters = [*net.parameters(), *lagrangian.parameters()]  # for the optimiser
    >>> scores = net(X)[:, 0]
    >>> loss = torch.nn.functional.binary_cross_entropy_with_logits(scores, y) + lagrangian(scores)
    >>> loss.backward()
    >>> all(parameter.grad is not None for parameter in parameters)
    True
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
        self._surrogate, self._margin = surrogate, check_number("margin", margin, 0)
        rules = as_rules(rules)
        check_task(rules, Metric.task, "Train rankings with FairRanker.")
        if refused := [rule for rule in rules if rule.reads_scores]:
            raise ValueError(
                f"Lagrangian keeps rules on decisions, and this one is on scores: {refused[0]}. Train "
                "your module with FairClassifier(eh.torch.Classifier(module=...)), which keeps both."
            )
        self._constraints: Constraints | None = None
        if not rules:
            self._multipliers = as_multipliers(Network() if multipliers is None else multipliers)
            self.pricer = self._multipliers.build_module(None, n_features)
            return
        y, sensitive_features, sample_weight = map(_on_host, (y, sensitive_features, sample_weight))
        check_aligned(y=y, sensitive_features=sensitive_features, sample_weight=sample_weight)
        labels = read_labels(y, "y")
        labels = find_classes(labels, "y", pos_label, need_positive(rules)).encode(labels, "y")
        sensitive = Sensitive.of(sensitive_features, columns_of(rules))
        row_weights = RowWeights(read_weights(sample_weight, len(labels)))
        self._constraints = bind(rules, labels, row_weights, sensitive)
        self.prices = DualStep(as_multipliers(multipliers), self._constraints)
        self._decisions, self._joined = labels.copy(), False
        self._checksum = zlib.crc32(labels.tobytes())
        self._standard_errors = self._constraints.standard_errors(labels)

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
        if self._constraints is not None and scores is not None and violations is None:
            return self._of_rules(self._constraints, scores.reshape(-1), rows)
        if self._constraints is None and violations is not None and scores is None:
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

    def _of_rules(self, constraints: Constraints, scores: Tensor, rows: Any) -> Tensor:
        """The surrogate loss of the batch's costs, plus the term that moves the multipliers.

        A batch alone would miss small groups, so every row's last decision is remembered. The
        batch's changes to those decisions, scaled up to all rows, give rates without bias or lag.
        """
        rows = np.arange(constraints.rows) if rows is None else np.asarray(_on_host(rows))
        if rows.shape != scores.shape:
            raise ValueError(
                f"Got {len(scores):,} scores for {rows.size:,} rows. Pass the batch's positions as rows."
            )
        if len(rows) and not 0 <= rows.min() <= rows.max() < constraints.rows:
            raise ValueError(f"rows must be positions from 0 to {constraints.rows - 1:,}.")
        seen, decisions = self._of_all_ranks(rows, scores.detach() > 0)
        estimate = self._decisions.astype(np.float64)
        estimate[seen] += (decisions - estimate[seen]) * (constraints.rows / len(seen))
        self._decisions[seen] = decisions
        current = point = constraints.linearize(self._decisions)
        if len(seen) < constraints.rows and all(rule.rates.linear for rule in constraints.rules):
            current = constraints.linearize(estimate)
        violations = constraints.violations(current, self._margin * self._standard_errors)
        multipliers, ascent = self.prices(violations)
        costs = scores.new_tensor(constraints.rows * constraints.costs(multipliers, point)[rows])
        return surrogate_loss(costs, scores, self._surrogate) + _without_value(ascent)

    def _of_all_ranks(self, rows: Array, decisions: Tensor) -> tuple[Array, Array]:
        """The rows in every rank's batch and their decisions, so that all ranks get equal multipliers."""
        if not (self.training and distributed.is_available() and distributed.is_initialized()):
            return rows, decisions.cpu().numpy()
        if not self._joined:
            self._join(decisions.device)
        votes = torch.zeros(len(self._decisions), dtype=torch.uint8, device=decisions.device)
        votes[torch.as_tensor(rows, device=votes.device)] = 1 + decisions.to(torch.uint8)
        distributed.all_reduce(votes, distributed.ReduceOp.MAX)
        seen = votes.nonzero()[:, 0]
        return seen.cpu().numpy(), (votes[seen] > 1).cpu().numpy()

    def _join(self, device: torch.device) -> None:
        """Check that all ranks hold the same labels, and copy the first rank's multipliers to all."""
        ends = torch.tensor([self._checksum, -self._checksum], device=device)
        distributed.all_reduce(ends, distributed.ReduceOp.MAX)
        if ends.sum():
            raise ValueError(
                "The ranks' Lagrangians hold different rows. Give each the y and sensitive_features "
                "of all rows, and its batch's positions among those."
            )
        for parameter in self.parameters():
            distributed.broadcast(parameter.data, 0)
        self._joined = True

    def get_extra_state(self) -> Any:
        """Return every row's last decision, which `state_dict` stores with the multipliers."""
        return None if self._constraints is None else torch.as_tensor(self._decisions.copy())

    def set_extra_state(self, state: Any) -> None:
        """Restore the decisions from `state`, as `load_state_dict` passes it."""
        if state is not None:
            self._decisions = state.cpu().numpy().copy()


def _without_value(loss: Tensor) -> Tensor:
    """A term of value 0 that has the gradient of `loss`."""
    return loss - loss.detach()


def _on_host(values: Any) -> Any:
    return values.detach().cpu().numpy() if isinstance(values, Tensor) else values
