"""Running estimates of the rules' rates from batches, in time that does not grow with the rows."""

import math
from dataclasses import replace

import numpy as np
from scipy import sparse

from evenhand.data.weights import RowWeights
from evenhand.rules.constraints.form import Form
from evenhand.rules.constraints.system import Constraints, Linearizations, RuleConstraints
from evenhand.rules.rates.layouts import joint_codes
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide, inverse

SMOOTHING = 0.5
"""The weight of the latest sample in the running estimate."""
WELL_SAMPLED = 8
"""From this many expected rows in a sample, a stratum is estimated by the mean of those that came."""
MAX_ENTRIES = 200_000
"""The largest matrix of slopes that is stored. Past it, the rules' own operations are as quick."""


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
    """

    SAVED = ("shares", "samples", "_latest", "_baseline", "_expected", "_drawn")

    def __init__(self, constraints: Constraints, labels: Array) -> None:
        self.weights = weights = constraints.row_weights.weights
        keys = np.column_stack([labels, weights > 0, *(rule.cell for rule in constraints.rules)])
        self.stratum = stratum = joint_codes(keys)[0]
        self._sizes, self.totals = np.bincount(stratum), np.bincount(stratum, weights)
        self.squares = np.bincount(stratum, weights**2)
        self._example = np.empty(len(self._sizes), np.intp)
        self._example[stratum] = np.arange(len(stratum))
        self._position: Array | None = None
        if any(rule.rule.metric.coefficients for rule in constraints.rules):
            self.constraints, self._position = constraints, self._positions()
        else:
            self.constraints = self._merged(constraints)
        self._expected = labels[self._example].astype(np.float64)
        self.shares, self.samples = self._expected, 0
        self._latest = np.full(len(labels), -1, np.int8)  # -1 until a row is seen
        self._baseline, self._drawn = labels.astype(np.float32), 0
        self._weighted = bool((weights != 1).any())

    def _merged(self, constraints: Constraints) -> Constraints:
        sums = [self.squares, np.bincount(self.stratum, self.weights > 0)]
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

    def weighted(self, rows: Array, values: Array) -> Array:
        """The values of these rows, times their weights."""
        return values * self.weights.take(rows) if self._weighted else values

    def surprises(self, rows: Array, strata: Array, decisions: Array) -> Array:
        """Per stratum, the weight that a batch selects beyond the estimate, over the batch's rows."""
        beyond = (self._expected - self.shares)[strata]
        beyond += decisions - self._baseline[rows]
        return np.bincount(strata, self.weighted(rows, beyond), len(self.totals)) / len(rows)

    def add(self, rows: Array, decisions: Array) -> None:
        """Move the estimate towards a sample of rows and their decisions."""
        strata, weights = self.stratum.take(rows), self.weights.take(rows)
        changes, present = (
            np.bincount(strata, part, len(self.totals))
            for part in (weights * (decisions - self._baseline.take(rows)), weights)
        )
        fraction = len(rows) / len(self.stratum)
        sampled = np.where(fraction * self._sizes >= WELL_SAMPLED, present, fraction * self.totals)
        self.samples += 1
        step = max(SMOOTHING, 1 / self.samples)
        self.shares = self.shares + step * (self._expected + divide(changes, sampled) - self.shares)
        self._latest[rows] = 0
        self._latest[rows[decisions > 0]] = 1  # for a row that came twice, in either order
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

    def linearize(self) -> Linearizations:
        return self.constraints.linearize(self._decisions(self.shares))

    def standard_errors(self) -> Array:
        """Per constraint, the standard error that an audit of all rows would find."""
        return self.constraints.standard_errors(self._decisions(self.shares.clip(0, 1)))

    def _decisions(self, shares: Array) -> Array:
        """Decisions of the rows of `constraints` that select these shares of the strata."""
        return shares if self._position is None else self._position < shares[self.stratum]

    def unit_costs(self, multipliers: Array, point: Linearizations) -> Array:
        """Per stratum, n times what deciding 1 for a unit of weight adds to multipliers . violations."""
        weights = self.constraints.row_weights.weights
        costs = len(self.stratum) * divide(self.constraints.costs(multipliers, point), weights)
        return costs if self._position is None else costs[self._example]

    def moves(self, surprises: Array, point: Linearizations) -> Array:
        """How far `surprises` move the violations, to first order and but for the centres."""
        change = len(self.stratum) * divide(surprises, self.totals)
        change, moved = change if self._position is None else change[self.stratum], []
        for rule, own in zip(self.constraints.rules, point, strict=True):
            parts = zip(own.factors, rule.rates.directions, strict=True)
            rates = sum(factor * rule.rates.groups.sum(slope * change) for factor, slope in parts)
            moved.append(replace(own, values=own.values + rates))
        return self.constraints.violations(moved) - self.constraints.violations(point)


class Slopes:
    """The derivatives A of the violations in the strata's decisions, at one point.

    A free centre follows the mean of its groups' rates, so that moving all rates alike neither
    changes a violation nor costs anything. With the centres' coefficients C and the weights
    W = diag(1 / responses), A is (I - C inverse(C' W C) C' W) times the derivatives at fixed centres.

    `responses` has each constraint's n sum_i (d h / d decision_i)^2, which is about one over its
    group's share of the rows.
    """

    def __init__(self, rates: RunningRates) -> None:
        self._rates, constraints = rates, rates.constraints
        self._centres = sparse.block_diag([_centres(r.form) for r in constraints.rules], "csr")
        self._matrix: Array | None = None
        self._of_labels = rates.linearize()
        self._measure(self._of_labels)

    def move_to(self, point: Linearizations) -> None:
        """Follow rates that are not linear.

        A moving denominator counts as no smaller than under the labels. Otherwise a group with few
        selected rows, as an untrained network has, would get costs that drive out the rest of them.
        """
        constraints, floored = self._rates.constraints, list(point)
        if all(rule.rates.linear for rule in constraints.rules):
            return
        for at, (rule, least) in enumerate(zip(constraints.rules, self._of_labels, strict=True)):
            if not (rule.rates.linear or rule.rule.metric.coefficients):
                denominators = np.maximum(inverse(point[at].factors[0]), inverse(least.factors[0]))
                floored[at] = replace(point[at], factors=[inverse(denominators)])
        self._measure(constraints.at_bounds(floored))

    def _measure(self, point: Linearizations) -> None:
        rates, constraints = self._rates, self._rates.constraints
        squares = constraints.squared_slopes(constraints.row_weights.squared_weight_ratio, point)
        self._point, self.responses = point, len(rates.stratum) * squares
        self._weights = inverse(self.responses)
        self._totals = inverse(self._centres.power(2).T @ self._weights)
        if len(constraints) * len(rates.totals) <= MAX_ENTRIES:
            units = (1.0 * (np.arange(len(constraints)) == j) for j in range(len(constraints)))
            matrix = np.array([rates.unit_costs(unit, point) for unit in units])
            self._matrix = self._centred(matrix.reshape(-1, len(rates.totals)))

    def _centred(self, moves: Array) -> Array:
        means = self._totals * (self._centres.T @ (self._weights * moves.T).T).T
        return moves - self._centres @ means.T

    def moves(self, surprises: Array) -> Array:
        """A times `surprises`: per constraint, how far they move its violation."""
        if self._matrix is not None:
            return np.einsum("js,s", self._matrix, surprises)  # without BLAS, as in `dot`
        return self._centred(self._rates.moves(surprises, self._point))

    def unit_costs(self, multipliers: Array) -> Array:
        """The transpose of A times the multipliers. See `RunningRates.unit_costs`."""
        if self._matrix is not None:
            return np.einsum("j,js", multipliers, self._matrix)
        excess = self._centres @ (self._totals * (multipliers @ self._centres))
        return self._rates.unit_costs(multipliers - self._weights * excess, self._point)


def _centres(form: Form) -> sparse.sparray:
    """`Form.centre_coefficients` as a sparse matrix, since a rule may have very many strata."""
    if not form.has_centre:
        return sparse.csr_array((math.prod(form.shape), 1))
    strata, width = form.comparison.shape
    of_groups = sparse.kron(sparse.eye_array(strata), np.ones((width, 1)), "csr")
    return sparse.kron(form.comparison.sides[:, 1:2], of_groups, "csr")
