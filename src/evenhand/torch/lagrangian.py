"""The constraints' part of a loss: surrogates train the model, true rates train the multipliers."""

import zlib
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn import functional

from evenhand.constraints.system import Constraints, bind
from evenhand.inputs.labels import find_classes, read_labels, read_weights
from evenhand.inputs.sensitive import Sensitive
from evenhand.inputs.tables import check_aligned
from evenhand.inputs.weights import RowWeights
from evenhand.multipliers.models import Multipliers, Network, as_multipliers
from evenhand.rates.metrics import Metric
from evenhand.rules import as_rules, check_task, columns_of, need_positive
from evenhand.utils.checks import Array, check_choice, check_number

SURROGATES = {
    "logistic": functional.softplus,
    "hinge": lambda wrong: functional.relu(1 + wrong),
    "sigmoid": torch.sigmoid,
}
"""Smooth stand-ins for [wrong > 0]."""


def surrogate_loss(signed: Tensor, scores: Tensor, surrogate: str) -> Tensor:
    """The mean loss of the classification with label [signed < 0] and weight |signed|."""
    return (signed.abs() * SURROGATES[surrogate](signed.sign() * scores)).mean()


class DualStep(nn.Module):
    """The multipliers of a fixed set of constraints, and the loss whose descent is their ascent."""

    def __init__(self, multipliers: Multipliers, constraints: Constraints) -> None:
        super().__init__()
        self._multipliers, self._constraints = multipliers, constraints
        self.pricer = multipliers.build_module(constraints)
        self._units = self.pricer.units.double().numpy()

    def forward(self, violations: Array, sample: Array | None = None) -> tuple[Array, Tensor]:
        """With `sample`, only those constraints are priced, scaled up to stand for all."""
        device = self.pricer.units.device
        raw = self.pricer(slice(None) if sample is None else torch.as_tensor(sample, device=device))
        priced = self._multipliers.active(self._constraints, violations)
        if priced is not None and not priced.all():
            raw = raw * raw.new_tensor(priced if sample is None else priced[sample])
        values = raw.detach().double().cpu().numpy()
        if sample is None:
            valid = self._multipliers.within_radius(self._constraints.project(values, self._units))
            if not np.array_equal(valid, values) and (priced is None or priced.all()):
                self.pricer.correct(raw.new_tensor(valid))
            return valid, -(raw @ raw.new_tensor(violations))
        scale = len(violations) / len(sample)
        valid = self._multipliers.within_radius(
            np.bincount(sample, scale * values, len(violations))
        )
        return valid, -scale * (raw @ raw.new_tensor(violations[sample]))


class Lagrangian(nn.Module):
    """A term to add to your loss. Give its parameters to your optimiser: descent then lowers the
    violations in your model, and raises the multipliers of the constraints that are still broken.

    With `rules`, bound to all training rows, call it as `lagrangian(scores, rows)`: the logits of a
    batch, and the positions of its rows (omitted for all rows, in order). Under
    DistributedDataParallel, every rank builds it on all rows and calls it at every step.

    Without rules, call it as `lagrangian(violations=h, features=x)`: one differentiable constraint
    h <= 0 for each example, priced by a model of its `n_features` features. `true_violations`, if
    given, move the multipliers in the place of h.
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
        self._constraints: Constraints | None = None
        if not rules:
            self._multipliers = as_multipliers(Network() if multipliers is None else multipliers)
            self.pricer = self._multipliers.build_module(None, n_features)
            return
        y, sensitive_features, sample_weight = map(_on_host, (y, sensitive_features, sample_weight))
        check_aligned(y=y, sensitive_features=sensitive_features, sample_weight=sample_weight)
        labels = read_labels(y, "y")
        matters = need_positive(rules)
        labels = find_classes(labels, "y", pos_label, matters).encode(labels, "y")
        sensitive = Sensitive.of(sensitive_features, columns_of(rules))
        self._constraints = bind(
            rules, labels, RowWeights(read_weights(sample_weight, len(labels))), sensitive
        )
        self.prices = DualStep(as_multipliers(multipliers), self._constraints)
        self._decisions, self._joined = labels.copy(), False
        self._mark = zlib.crc32(labels.tobytes())
        self._errors = self._constraints.standard_errors(labels)

    def forward(
        self,
        scores: Tensor | None = None,
        rows: Any = None,
        *,
        violations: Tensor | None = None,
        features: Tensor | None = None,
        true_violations: Tensor | None = None,
    ) -> Tensor:
        if self._constraints is not None and scores is not None and violations is None:
            return self._of_rules(self._constraints, scores.reshape(-1), rows)
        if self._constraints is None and violations is not None and scores is None:
            return self._of_stream(violations.reshape(-1), features, true_violations)
        raise ValueError(
            "Pass scores to a Lagrangian that has rules, and violations to one that has none."
        )

    def _of_stream(
        self, violations: Tensor, features: Tensor | None, true: Tensor | None
    ) -> Tensor:
        multipliers = self.pricer(features=features)
        priced = multipliers.detach()
        if self._multipliers.radius is not None:  # a stream has no norm, so each is held to it
            priced = priced.clamp(max=self._multipliers.radius)
        moving = (violations if true is None else true.reshape(-1)).detach()
        moving = torch.where(priced < multipliers, -moving.abs(), moving)
        return (priced * violations).mean() + _without_value(-(multipliers * moving).mean())

    def _of_rules(self, constraints: Constraints, scores: Tensor, rows: Any) -> Tensor:
        """A batch alone would miss small groups, so every row's last decision is remembered.

        The batch's changes to those, scaled up to all rows, give rates without bias or lag.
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
        at = constraints.linearize(self._decisions)
        linear = all(rule.rates.linear for rule in constraints.rules)
        current = constraints.linearize(estimate) if linear and len(seen) < constraints.rows else at
        multipliers, ascent = self.prices(
            constraints.violations(current, self._margin * self._errors)
        )
        costs = scores.new_tensor(constraints.rows * constraints.costs(multipliers, at)[rows])
        return surrogate_loss(costs, scores, self._surrogate) + _without_value(ascent)

    def _of_all_ranks(self, rows: Array, decisions: Tensor) -> tuple[Array, Array]:
        """The rows in every rank's batch, and their decisions: all ranks then set the same prices."""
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
        """Start from the first rank's multipliers, once it is plain that all have the same rows."""
        ends = torch.tensor([self._mark, -self._mark], device=device)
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
        return None if self._constraints is None else torch.as_tensor(self._decisions.copy())

    def set_extra_state(self, state: Any) -> None:
        if state is not None:
            self._decisions = state.cpu().numpy().copy()


def _without_value(loss: Tensor) -> Tensor:
    return loss - loss.detach()


def _on_host(values: Any) -> Any:
    return values.detach().cpu().numpy() if isinstance(values, Tensor) else values
