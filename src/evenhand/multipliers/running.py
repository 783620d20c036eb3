"""Running estimates of the rules' rates from batches, in time that does not grow with the rows."""

import numpy as np

from evenhand.data.weights import RowWeights
from evenhand.rules.constraints.system import Constraints, Linearizations, RuleConstraints
from evenhand.rules.rates.layouts import joint_codes
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide

SMOOTHING = 0.55
"""The weight of the latest sample in the running estimate."""
WELL_SAMPLED = 8
"""From this many expected rows in a sample, a stratum is estimated by the mean of those that came."""


class RunningRates:
    """The share selected in each stratum: the rows with one label and the same groups under every rule.

    Rates and costs depend on the rows only through these shares, so `constraints` has one weighted
    row for each stratum. A metric that is a function must be called on the rows themselves, and then
    `constraints` keeps them.

    A sample alone says little of a small group. Each row's decision b_i at the end of the last epoch
    is therefore a control variate. With weights w and the sample's decisions d, a stratum's share is

        sum_stratum(w b) / sum_stratum(w) + sum_sample(w (d - b)) / sum_sample(w).

    In a small stratum, which many samples miss, the last denominator is its expected value. The b_i
    stay fixed for an epoch, since a shuffled epoch draws the very rows whose decisions are the oldest.

    `shares` is 2 x strata: one estimate from each of two random halves of the rows. Their errors are
    independent, so whatever they have in common is the model's own movement.
    """

    SAVED = ("shares", "samples", "_latest", "_baseline", "_expected", "_drawn")

    def __init__(self, constraints: Constraints, labels: Array) -> None:
        self.weights = weights = constraints.row_weights.weights
        keys = np.column_stack([labels, weights > 0, *(rule.cell for rule in constraints.rules)])
        self.stratum = stratum = joint_codes(keys)[0]
        self._sizes, self.totals = np.bincount(stratum), np.bincount(stratum, weights)
        self._example = np.empty(len(self._sizes), np.intp)
        self._example[stratum] = np.arange(len(stratum))
        self._position: Array | None = None
        if any(rule.rule.metric.coefficients for rule in constraints.rules):
            self.constraints, self._position = constraints, self._positions()
        else:
            self.constraints = self._merged(constraints)
        self._expected = labels[self._example].astype(np.float64)
        self.shares, self.samples = np.tile(self._expected, (2, 1)), 0
        self._latest = np.full(len(labels), -1, np.int8)  # -1 until a row is seen
        self._baseline, self._drawn = labels.astype(np.float32), 0
        half = np.random.default_rng(0).integers(2, size=len(labels))
        self._slot = stratum + len(self._sizes) * half

    def _merged(self, constraints: Constraints) -> Constraints:
        sums = [np.bincount(self.stratum, part) for part in (self.weights**2, self.weights > 0)]
        weights = RowWeights(self.totals, np.array(sums))
        rules = [
            RuleConstraints(rule.rates.reweighted(self._example, weights), rule.form)
            for rule in constraints.rules
        ]
        return Constraints(rules, weights)

    def _positions(self) -> Array:
        """Per row, the share of its stratum's weight that comes before the middle of its own."""
        order = np.argsort(self.stratum, kind="stable")
        before = np.empty(len(order))
        before[order] = self.weights[order].cumsum() - self.weights[order] / 2
        starts = self.totals.cumsum() - self.totals
        return divide(before - starts[self.stratum], self.totals[self.stratum])

    def add(self, rows: Array, decisions: Array) -> None:
        """Move the estimate towards a sample of rows and their decisions."""
        slot, weights, slots = self._slot.take(rows), self.weights.take(rows), self.shares.size
        changes, present = (
            np.bincount(slot, part, slots).reshape(2, -1)
            for part in (weights * (decisions - self._baseline.take(rows)), weights)
        )
        fraction = len(rows) / len(self.stratum) / 2
        sampled = np.where(fraction * self._sizes >= WELL_SAMPLED, present, fraction * self.totals)
        self.samples += 1
        step = max(SMOOTHING, 1 / self.samples)
        self.shares = self.shares + step * (self._expected + divide(changes, sampled) - self.shares)
        self._latest[rows] = 0
        self._latest[rows[decisions]] = 1  # for a row that came twice, the order must not matter
        self._drawn += len(rows)
        if self._drawn >= len(self.stratum):
            self._renew_baseline()

    def _renew_baseline(self) -> None:
        """Take each row's latest decision or, if it has none, the mean of its stratum's."""
        slots, count = 3 * self.stratum + (self._latest + 1), 3 * len(self._sizes)
        _, rejected, selected = np.bincount(slots, self.weights, count).reshape(-1, 3).T
        known = rejected + selected
        self._expected = mean = np.where(known > 0, divide(selected, known), self._expected)
        by_slot = np.column_stack([mean, np.zeros_like(mean), np.ones_like(mean)])
        self._baseline = by_slot.astype(np.float32).take(slots)
        self._drawn %= len(self.stratum)

    def linearize(self, half: int | None = None) -> Linearizations:
        """The rates as one half of the samples estimates them, or as both do."""
        shares = self.shares.mean(axis=0) if half is None else self.shares[half]
        return self.constraints.linearize(self._decisions(shares))

    def standard_errors(self) -> Array:
        """Per constraint, the standard error that an audit of all rows would find."""
        return self.constraints.standard_errors(
            self._decisions(self.shares.mean(axis=0).clip(0, 1))
        )

    def _decisions(self, shares: Array) -> Array:
        """Decisions of the rows of `constraints` that select these shares of the strata."""
        return shares if self._position is None else self._position < shares[self.stratum]

    def unit_costs(self, multipliers: Array, point: Linearizations) -> Array:
        """Per stratum, n times what deciding 1 for a unit of weight adds to multipliers . violations."""
        weights = self.constraints.row_weights.weights
        costs = len(self.stratum) * divide(self.constraints.costs(multipliers, point), weights)
        return (costs if self._position is None else costs[self._example]).astype(np.float32)


class Variability:
    """Per constraint, how much of its estimate's movement is the network's, and how much is sampling.

    The two halves of the samples give estimates a and b with independent errors. The `noise`, the
    variance of their mean, is thus E[(a - b)^2] / 4. The `jitter` is the variance with which random
    batches shake the true violation. It is proportional to the covariance of the second differences
    of a and b, in which a steady trend cancels.
    """

    SAVED = ("jitter", "noise", "_halves", "_moves")
    SCALE = (1.65 * SMOOTHING) ** 2
    """The covariance that stands for a jitter of 1. The factor was chosen on small networks."""
    CLIP = 0.005
    """The most variance that one sample may add, so that early swings are soon forgotten."""

    def __init__(self, count: int) -> None:
        self.jitter, self.noise = np.zeros((2, count))
        self._halves, self._moves = np.zeros((2, 2, count))

    def add(self, halves: Array, samples: int, weight: float) -> None:
        """Take in the two estimates after this many samples, as 2 x constraints."""
        moves = halves - self._halves
        first, second = moves - self._moves
        self._halves, self._moves = halves, moves
        if samples > 1 / SMOOTHING + 1:  # the first estimates are of an untrained network
            latest = np.clip(first * second / self.SCALE, -self.CLIP, self.CLIP)
            self.jitter += weight * (latest - self.jitter)
        self.noise += max(weight, 1 / samples) * ((halves[0] - halves[1]) ** 2 / 4 - self.noise)
