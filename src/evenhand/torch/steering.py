"""Moving the multipliers of a user's own loop, from the batches that it shows."""

import zlib
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed

from evenhand.multipliers.controller import (
    MIN_DENSITY,
    ROUNDS_PER_GAIN,
    USUAL_LEARNING_RATE,
    Controller,
    ThresholdDensity,
)
from evenhand.multipliers.models import Multipliers
from evenhand.multipliers.modules import NetworkProjection
from evenhand.multipliers.running import RunningRates, Variability
from evenhand.rules.constraints.system import Constraints
from evenhand.utils.checks import Array
from evenhand.utils.numeric import dot

HORIZON = 8
"""An update is due, and has its full pace, after 1 / HORIZON of the calls so far."""
MIN_CALLS, MAX_CALLS = 16, 48
"""The calls between updates while a rule is broken, and at most. A network with momentum swings if
updates come sooner, and an update costs as much as a few steps of a small network."""
MAX_ROWS = 250_000
"""Updates are not put off beyond `MIN_CALLS` for more rows than this, which are held in memory."""
MAX_LAG = 3000
"""The integral part slows for this many calls. It never stops, since the network may yet change."""
MAX_COST, PATIENCE = 2.5, 1000
"""The limit on the rows' mean absolute cost, which rises by as much again in every PATIENCE calls. A
slow network would otherwise wind up costs that drown its loss, and that Adam remembers for long."""
FIRST_GAIN, LAST_GAIN = 1.3, 2.2
"""A cost moves a score half as far through the sigmoid as the `Controller` assumes. The factor that makes
up for this rises over PATIENCE calls, since a network's small first scores are easily swung."""
JITTER_MARGIN = 2.2
"""Training aims inside each bound by this many standard deviations of the network's jitter."""
PASSED_ON = 0.15
"""The share of the estimates' noise that the multipliers pass on to the network, as slow jitter."""
NEGLIGIBLE = 0.3
"""Movements under this many standard errors count as noise, and not as swings that shorten the steps."""
MEMORY = 0.33
"""The weight of the latest update in the variances of jitter and noise, at full pace."""


class Steering:
    """Collects batches, and now and then lets a `Controller` answer their violations.

    The network may take ten steps to follow its multipliers, or ten thousand, and nothing here knows
    its optimiser. Smoothing the violations keeps a fast network from swinging. A network can only
    have lagged for as long as it has trained, so slowing the integral with the number of calls
    keeps the multipliers from running far ahead of a slow one. Any step may be the last, so the
    margin covers the jitter of a network whose learning rate is high.
    """

    SAVED = ("multipliers", "_unit_costs", "_standard_errors", "_calls", "_calls_per_update")

    def __init__(
        self, constraints: Constraints, labels: Array, model: Multipliers, margin: float
    ) -> None:
        self._arguments = constraints, labels, model, margin
        self.constraints, self.rows = constraints, constraints.rows
        self._rates = rates = RunningRates(constraints, labels)
        self._controller = Controller(rates.constraints, model, USUAL_LEARNING_RATE)
        self._response = ThresholdDensity(MIN_DENSITY, lambda: np.zeros(rates.constraints.rows))
        self._margin, self._standard_errors = margin, np.zeros(len(constraints))
        self._checksum = zlib.crc32(labels.tobytes())
        self._batches: list[tuple[Array, Tensor]] = []
        self._calls, self._calls_per_update = 0, 1
        self._weighted = bool((rates.weights != 1).any())
        # A multiplier that switches sides at full size must do so at once, so every call updates it.
        self._switches = model.active(constraints, self._standard_errors) is not None
        self._variability = Variability(len(constraints))
        self.start_from(np.zeros(len(constraints)))

    def start_from(self, multipliers: Array) -> None:
        self.multipliers = self._controller.integral = multipliers
        self._unit_costs = self._rates.unit_costs(multipliers, self._rates.linearize())

    def costs(self, rows: Array) -> Array:
        """What deciding 1 adds to multipliers . violations, if these rows stand for all."""
        if not len(rows):
            return np.zeros(0, np.float32)
        kind, stratum = rows.dtype.kind, self._rates.stratum
        if kind not in "iu" or rows[rows.argmin()] < 0 or rows[rows.argmax()] >= self.rows:
            raise ValueError(f"rows must be positions from 0 to {self.rows - 1:,}.")
        costs = self._unit_costs.take(stratum.take(rows))
        costs *= self._rates.weights.take(rows) / len(rows) if self._weighted else 1 / len(rows)
        return costs

    def observe(self, rows: Array, proba: Tensor) -> bool:
        """Keep a batch, on its device. Returns whether the multipliers have been updated."""
        self._batches.append((rows, proba))
        if len(self._batches) < self._calls_per_update:
            return False
        calls, (rows, decisions) = len(self._batches), self._sample()
        if not len(rows):
            return False
        self._calls += calls
        self._rates.add(rows, decisions)
        kept = self._update(pace=min(HORIZON * calls / min(self._calls, MAX_LAG), 1))
        due = min(self._calls // HORIZON, MAX_ROWS * calls // len(rows), MAX_CALLS)
        if not self._switches:
            self._calls_per_update = max(due, MIN_CALLS) if kept else MIN_CALLS
        return True

    def _update(self, pace: float) -> bool:
        """Move the multipliers. Returns whether all rules seem to be kept."""
        rates, constraints, varying = self._rates, self._rates.constraints, self._variability
        point, other = rates.linearize(0), rates.linearize(1)
        halves = np.array([constraints.violations(point), constraints.violations(other)])
        if rates.samples % ROUNDS_PER_GAIN == 1:  # like the gains, these change slowly
            self._standard_errors = rates.standard_errors()
        varying.add(halves, rates.samples, MEMORY * pace)
        shaken = np.maximum(varying.jitter, 0) + PASSED_ON * varying.noise
        margins = np.maximum(self._margin * self._standard_errors, JITTER_MARGIN * np.sqrt(shaken))
        violations = (halves[0] + halves[1]) / 2 + constraints.capped(point, margins)
        errors = np.sqrt(varying.noise + (NEGLIGIBLE * self._standard_errors) ** 2)
        gain = FIRST_GAIN + (LAST_GAIN - FIRST_GAIN) * min(self._calls / PATIENCE, 1)
        self.multipliers = self._controller.update(
            gain * violations, gain * errors, self._response, point, pace
        )
        self._unit_costs = rates.unit_costs(self.multipliers, point)
        self._limit_costs()
        return bool((halves[0] + halves[1]).max() <= 0)

    def _limit_costs(self) -> None:
        limit = MAX_COST * (1 + self._calls / PATIENCE)
        if (mean := dot(np.abs(self._unit_costs), self._rates.totals) / self.rows) > limit:
            self._unit_costs *= limit / mean
            self.multipliers = self.multipliers * (limit / mean)
            if not self._switches:  # that projection keeps its own record of the integral
                self._controller.integral = self._controller.integral * (limit / mean)

    def _sample(self) -> tuple[Array, Array]:
        """Empty the batches of all ranks into rows and their decisions, so that the ranks stay equal.

        Scores that are NaN are left out, as a gradient scaler leaves out their step.
        """
        positions, parts = zip(*self._batches, strict=True)
        self._batches, device = [], parts[-1].device
        if parts[0].device != device:  # restored from a checkpoint
            parts = tuple(part.to(device) for part in parts)
        proba = torch.cat(parts).numpy(force=True)
        rows, decisions = np.concatenate(positions, dtype=np.intp), proba > 0.5
        if (missing := np.isnan(proba)).any():
            rows, decisions = rows[~missing], decisions[~missing]
        if not (distributed.is_available() and distributed.is_initialized()):
            return rows, decisions
        return self._of_all_ranks(rows, decisions, device)

    def _of_all_ranks(
        self, rows: Array, decisions: Array, device: torch.device
    ) -> tuple[Array, Array]:
        ends = torch.tensor([self._checksum, -self._checksum, len(rows)], device=device)
        distributed.all_reduce(ends, distributed.ReduceOp.MAX)
        if ends[:2].sum():
            raise ValueError(
                "The ranks' Lagrangians hold different rows. Give each the y and sensitive_features "
                "of all rows, and its batch's positions among those."
            )
        own = ends.new_full((int(ends[2]) + 1,), -1)
        own[: len(rows)] = torch.from_numpy(2 * rows + decisions)
        parts = [torch.empty_like(own) for _ in range(distributed.get_world_size())]
        distributed.all_gather(parts, own)
        codes = torch.cat(parts).cpu().numpy()
        codes = codes[codes >= 0]
        return codes // 2, codes % 2 > 0

    def standing(self) -> list[tuple[str, float]]:
        """Each rule's name and estimated violation."""
        pairs = zip(self._rates.constraints.rules, self._rates.linearize(), strict=True)
        found = ((str(rule.rule), rule.worst(point)) for rule, point in pairs)
        return [(name, v if self._rates.samples and v < np.inf else np.nan) for name, v in found]

    def _parts(self) -> list[Any]:
        return [self, self._rates, self._variability, self._controller]

    def state(self) -> dict[str, Any]:
        """A copy of all that training has changed, in the types that `torch.load` allows by default."""
        values = {name: getattr(part, name) for part in self._parts() for name in part.SAVED}
        state = {k: torch.tensor(v) if isinstance(v, np.ndarray) else v for k, v in values.items()}
        state["batches"] = [(torch.tensor(rows), proba.cpu()) for rows, proba in self._batches]
        if isinstance(projection := self._controller.projection, NetworkProjection):
            state["network"] = projection.state_dict()
        return state | {"checksum": self._checksum}

    def restore(self, state: dict[str, Any]) -> None:
        shapes = state["multipliers"].shape, state["shares"].shape
        own = self.multipliers.shape, self._rates.shares.shape
        if state["checksum"] != self._checksum or shapes != own:
            raise ValueError(
                "This state is of a Lagrangian with other rows or rules. Build the Lagrangian as it "
                "was when the state was saved, or start afresh."
            )
        for part in self._parts():
            for name in part.SAVED:
                value = state[name]
                setattr(part, name, value.cpu().numpy().copy() if torch.is_tensor(value) else value)
        self._batches = [(rows.cpu().numpy(), proba) for rows, proba in state["batches"]]
        if isinstance(projection := self._controller.projection, NetworkProjection):
            projection.load_state_dict(state["network"])

    __setstate__ = restore

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles are built anew, because projections and responses hold closures."""
        return Steering, self._arguments, self.state()
