"""Moving the multipliers of a user's own loop, from the batches that it shows."""

import math
import zlib
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed

from evenhand.multipliers.controller import ROUNDS_PER_GAIN
from evenhand.multipliers.models import Multipliers
from evenhand.multipliers.modules import NetworkProjection
from evenhand.multipliers.running import SMOOTHING, WELL_SAMPLED, RunningRates, Slopes
from evenhand.rules.constraints.system import Constraints, Linearizations
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide, dot, inverse

PENALTY = 50.0
"""The cost on each row of a group, for a unit of its violation. A cost of 1 moves a rate by about a
quarter, so the penalty is about twelve times as stiff as the log loss."""
RELAXATION = 0.3
"""The share of the way to the present multipliers that their lasting part goes in one update."""
MIN_CALLS, MAX_CALLS, HORIZON = 8, 64, 24
"""Within these limits, the next update is due after 1 / HORIZON of the calls so far. A network can
only have lagged for as long as it has trained, so the lasting part never runs far ahead of it."""
MAX_HELD = 250_000
"""Updates are not put off beyond `MIN_CALLS` for more rows and violations than this in memory."""
MAX_COST = 5.0
"""The limit on the root mean square of the rows' costs. More would drown the loss in the noise of the
batches, and Adam remembers that for long."""
JITTER_MARGIN = 1.5
"""Training aims inside each bound by this many standard deviations of the network's jitter."""


class Steering:
    """The method of multipliers on an augmented Lagrangian, with violations h estimated from batches.

        multipliers = project(lasting + gain * h)          at every call
        lasting += RELAXATION * (multipliers - lasting)    at every update

    Nothing here knows the optimiser, and the network may take five steps to follow its multipliers or
    five thousand. The first line suits both because h includes the present batch, which makes it a
    penalty in the loss, with no lag. Held for even a few calls, the same gain swings a fast network.

    An update estimates h from all batches since the last, and projects exactly. In between, a call adds
    only its own batch's `_deviation` from that estimate, and cuts the multipliers off at 0.
    """

    SAVED = (
        *("multipliers", "_lasting", "_uncut", "_gain", "_violations", "_deviation", "_trust"),
        *("_jitter", "_standard_errors", "_calls", "_due"),
    )

    def __init__(
        self, constraints: Constraints, labels: Array, model: Multipliers, margin: float
    ) -> None:
        self._arguments = constraints, labels, model, margin
        self.constraints, self.rows = constraints, constraints.rows
        self._model, self._margin, self._checksum = model, margin, zlib.crc32(labels.tobytes())
        self._rates = rates = RunningRates(constraints, labels)
        self._slopes, self._projection = Slopes(rates), model.projection(rates.constraints, 0)
        self._batches: list[tuple[Array, ...]] = []
        self._calls, self._due = 0, 1
        zeros = np.zeros(len(constraints))
        self._gain = self._violations = self._deviation = self._trust = zeros
        self._jitter = self._standard_errors = zeros
        self._switches = model.active(constraints, zeros) is not None
        self.start_from(zeros)

    def start_from(self, multipliers: Array) -> None:
        self.multipliers = self._lasting = self._uncut = multipliers

    def costs(self, rows: Array, proba: Tensor | None = None) -> Array:
        """What deciding 1 adds to multipliers . violations, if these rows stand for all.

        With the rows' `proba`, the batch first moves the multipliers.
        """
        rates, multipliers = self._rates, self.multipliers
        rows, strata = self._located(rows)
        if proba is not None:
            decisions = np.rint(proba.detach().cpu().numpy())
            if distributed.is_available() and distributed.is_initialized():
                self._observe(*self._of_all_ranks(rows, decisions, proba.device))
            else:
                self._observe(rows, strata, decisions)
            multipliers = self._present()
        unit_costs = self._slopes.unit_costs(multipliers)
        unit_costs *= self._affordable(unit_costs) / max(len(rows), 1)
        return rates.weighted(rows, unit_costs[strata]).astype(np.float32)

    def _located(self, rows: Array) -> tuple[Array, Array]:
        """A copy of the positions, and their strata."""
        if not len(rows) or (rows.dtype.kind in "iu" and rows[rows.argmin()] >= 0):
            rows = rows.astype(np.intp)
            try:
                return rows, self._rates.stratum[rows]
            except IndexError:
                pass
        raise ValueError(f"rows must be positions from 0 to {self.rows - 1:,}.")

    def _present(self) -> Array:
        """The multipliers of the latest update, moved by what the batches have shown since."""
        multipliers = np.maximum(self._uncut + self._gain * self._deviation, 0)
        if self._switches:
            multipliers *= self._model.active(self.constraints, self._violations + self._deviation)
        return self._model.within_radius(multipliers)

    def _affordable(self, unit_costs: Array) -> float:
        """The factor that brings these costs within `MAX_COST`."""
        return MAX_COST / max(math.sqrt(self._mean_square(unit_costs)), MAX_COST)

    def _mean_square(self, unit_costs: Array) -> float:
        return dot(unit_costs**2, self._rates.squares) / self.rows

    def _observe(self, rows: Array, strata: Array, decisions: Array) -> None:
        """A batch with a score of NaN is left out, as a gradient scaler leaves out its step."""
        if not len(rows) or math.isnan(decisions[decisions.argmin()]):
            return
        moves = self._slopes.moves(self._rates.surprises(rows, strata, decisions))
        self._deviation = self._deviation + self._trust * (moves - self._deviation)
        self._batches.append((rows, decisions, moves))
        if len(self._batches) >= self._due:
            self._update()

    def _update(self) -> None:
        positions, decisions, each = zip(*self._batches, strict=True)
        rates, rows, calls = self._rates, np.concatenate(positions), len(positions)
        self._batches, self._calls, batch = [], self._calls + calls, len(rows) / calls
        rates.add(rows, np.concatenate(decisions))
        point = rates.linearize()
        self._slopes.move_to(point)
        mean = (moves := np.array(each)).sum(axis=0) / calls
        # A group with few rows in a batch is judged by the latest few batches.
        self._trust = batch / (batch + WELL_SAMPLED * self._slopes.responses)
        margins = self._margins(point, moves - mean)
        self._violations = rates.constraints.violations(point) + margins
        self._step(margins)
        if rates.samples > 1:  # the estimate has taken this much of the deviation over
            self._deviation = self._deviation - SMOOTHING * mean
        held = int(MAX_HELD / (batch + len(margins)))
        self._due = max(min(self._calls // HORIZON, held, MAX_CALLS), MIN_CALLS)

    def _margins(self, point: Linearizations, moves: Array) -> Array:
        """Any step may be the last, so the margins cover the network's jitter.

        The noise of two batches is independent, so the covariance of successive `moves` is the
        network's own, once the noise of the mean that they were centred on is put back. The noise of
        the running estimate is added too, since the network follows it.
        """
        rates, calls = self._rates, len(moves)
        if rates.samples % ROUNDS_PER_GAIN == 1:  # these change slowly
            self._standard_errors = rates.standard_errors()
        noise = (moves**2).sum(axis=0) / calls**2 * (1 + SMOOTHING / (2 - SMOOTHING))
        latest = (moves[1:] * moves[:-1]).sum(axis=0) / max(calls - 1, 1) + noise
        most = rates.constraints.capped(point, np.full(len(noise), np.inf))
        jitter = self._jitter + RELAXATION * (latest - self._jitter)
        self._jitter = np.minimum(jitter, (most / JITTER_MARGIN) ** 2)  # to forget early swings
        shaken = JITTER_MARGIN * np.sqrt(np.maximum(self._jitter, 0))
        return np.minimum(np.maximum(self._margin * self._standard_errors, shaken), most)

    def _step(self, margins: Array) -> None:
        """Project the multipliers onto their model, and move the lasting part towards them."""
        gain = PENALTY * inverse(self._slopes.responses)
        if self.constraints.overlap:  # of the constraints that the next batches may break
            near = self._lasting + gain * (self._violations + margins)
            gain /= self._overlap(np.maximum(near, 0))
        wanted = self._lasting + gain * self._violations
        if isinstance(self._projection, NetworkProjection):  # or slack would drown out the rest
            wanted = self.constraints.project(wanted, gain)
        sides = self._model.active(self.constraints, self._violations)
        if sides is None:
            counted = multipliers = self._projection(wanted, gain)
        else:  # one level for all, of which each call takes its more violated sides
            level = divide(dot(sides * inverse(gain), wanted), np.sum(sides * inverse(gain)))
            multipliers = np.full(len(wanted), np.maximum(level, 0))
            counted = sides * multipliers
        within = self._model.within_radius(counted)
        self.multipliers = within * self._affordable(self._slopes.unit_costs(within))
        kept = self.multipliers.sum() / total if (total := counted.sum()) > 0 else 1.0
        self._gain, multipliers = kept * gain, kept * multipliers
        self._uncut = np.where(multipliers > 0, multipliers, np.minimum(kept * wanted, 0))
        self._lasting = self._lasting + RELAXATION * (multipliers - self._lasting)

    def _overlap(self, multipliers: Array) -> float:
        """How many times as strongly these multipliers act together as they would on separate rows."""
        together = self._mean_square(self._slopes.unit_costs(multipliers))
        apart = dot(multipliers**2, self._slopes.responses)
        return together / apart if together > apart > 0 else 1.0

    def _of_all_ranks(
        self, rows: Array, decisions: Array, device: torch.device
    ) -> tuple[Array, Array, Array]:
        """The rows of all ranks' batches, with their strata and decisions, so that the ranks stay equal."""
        rows, decisions = rows[~np.isnan(decisions)], decisions[~np.isnan(decisions)] > 0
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
        return codes // 2, self._rates.stratum[codes // 2], (codes % 2).astype(np.float32)

    def standing(self) -> list[tuple[str, float]]:
        """Each rule's name and estimated violation."""
        pairs = zip(self._rates.constraints.rules, self._rates.linearize(), strict=True)
        found = ((str(rule.rule), rule.worst(point)) for rule, point in pairs)
        return [(name, v if self._rates.samples and v < np.inf else np.nan) for name, v in found]

    def _parts(self) -> list[Any]:
        return [self, self._rates]

    def state(self) -> dict[str, Any]:
        """A copy of all that training has changed, in the types that `torch.load` allows by default."""
        values = {name: getattr(part, name) for part in self._parts() for name in part.SAVED}
        state = {k: torch.tensor(v) if isinstance(v, np.ndarray) else v for k, v in values.items()}
        state["batches"] = [[torch.tensor(part) for part in batch] for batch in self._batches]
        if isinstance(self._projection, NetworkProjection):
            state["network"] = self._projection.state_dict()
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
        self._batches = [tuple(part.cpu().numpy() for part in batch) for batch in state["batches"]]
        self._slopes.move_to(self._rates.linearize())
        if isinstance(self._projection, NetworkProjection):
            self._projection.load_state_dict(state["network"])

    __setstate__ = restore

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles are built anew, because projections hold closures."""
        return Steering, self._arguments, self.state()
