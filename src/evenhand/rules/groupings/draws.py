"""Group memberships that are drawn at random from their probabilities.

The rule must hold in every draw, as in Narasimhan, Cotter, Zhou, Wang and Guo, "Approximate
Heavily-Constrained Learning with Lagrange Multiplier Models" (2020), Section 6.2 and Equation 6. The
paper draws afresh at each step, whereas these draws are fixed.

Draws alone understate a gap that follows the true group. If the observed groups show the share a of such
a gap, groups that are drawn from them show only about a^2 of it, however often they are drawn. So the
rule must hold on the inverted rates too. A model that reads the observed column can meet both on paper
alone, which is why training also steers by `evenhand.rules.groupings.posterior`.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from evenhand.data.weights import RowWeights
from evenhand.rules.groupings.base import Binding, FixedGroups, GroupedRows, Strata
from evenhand.rules.groupings.plain import groups_in_strata
from evenhand.rules.rates.base import Rates, eligible
from evenhand.rules.rates.function import rates_of
from evenhand.rules.rates.inverted import (
    EstimatedRates,
    InvertedRates,
    MembershipProbabilities,
    NotInvertibleError,
)
from evenhand.rules.rates.layouts import Groups, Matrix
from evenhand.rules.rates.metrics import Metric
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide

DRAWS = 20
"""The number of drawn memberships. Each one adds a stratum of constraints and a pass over the rows."""
SEED = 0xE7E2_4A2D
"""An unusual seed, because data simulated from the same one would be correlated with the draws."""


class DrawnRates(EstimatedRates):
    """The rates in each draw, followed by the inverted ones. A stratum has `width` rates."""

    def __init__(
        self,
        inversion: InvertedRates,
        metric: Metric,
        groups: Groups,
        labels: Array,
        row_weights: RowWeights,
    ) -> None:
        super().__init__(metric, groups, labels, row_weights)
        self._inversion, self.width = inversion, len(groups) // (DRAWS + 1)

    @property
    def inversion(self) -> InvertedRates:
        return self._inversion

    def reweighted(self, rows: Array, row_weights: RowWeights) -> Rates:
        inversion, groups = self._inversion.reweighted(rows, row_weights), self.groups.take(rows)
        return DrawnRates(inversion, self.metric, groups, self.labels[rows], row_weights)

    def redrawn(self, chances: Array) -> Rates:
        """The rates with all draws made from other `chances`, which are groups x rows."""
        blocks = _flags(_draws(chances.T), len(chances))
        return self.with_memberships(_stacked(blocks, self.width > len(chances)), 0)


def drawn_memberships(
    metric: Metric, fixed: FixedGroups, proba: MembershipProbabilities, rows: GroupedRows
) -> Binding:
    """Rates in strata. Each draws every row's group from its probabilities, and a last one inverts them."""
    drawn = _draws(proba.table[proba.cell])
    blocks, names = _flags(drawn, len(fixed)), [f"draw {number + 1}" for number in range(DRAWS)]
    kind: Callable[..., Rates] = rates_of
    if metric.coefficients is None:  # a function cannot count a row by a negative weight
        with suppress(NotInvertibleError):
            inverted = InvertedRates(metric, proba, rows.labels, rows.row_weights)
            blocks, names = [*blocks, inverted.memberships()], [*names, "inverted"]
            kind = partial(DrawnRates, inverted)
    stratified = groups_in_strata(names, fixed, rows.with_overall)
    layout = Matrix(_stacked(blocks, rows.with_overall))
    members = Groups(layout, np.arange(len(rows.labels)), len(stratified))
    counted = rows.row_weights.weights * eligible(metric, rows.labels)
    shares = divide(counted @ proba.table[proba.cell], np.array(counted.sum())) / DRAWS
    shares = np.append(shares, [1] * rows.with_overall)
    strata = Strata(stratified, partial(_coordinates, drawn, len(names)), shares)
    return Binding(fixed, kind(metric, members, rows.labels, rows.row_weights), strata)


def _draws(chances: Array) -> Array:
    """Draws x rows: a group for each row of `chances`."""
    steps, random = chances.cumsum(axis=1)[:, :-1], np.random.default_rng(SEED).random
    return np.array([(random((len(steps), 1)) >= steps).sum(axis=1) for _ in range(DRAWS)])


def _flags(drawn: Array, groups: int) -> list[Any]:
    """For each draw, its 0/1 memberships as groups x rows."""
    rows = np.arange(drawn.shape[1])
    return [Matrix.of_pairs(one, rows, (groups, len(rows))).members for one in drawn]


def _stacked(blocks: list[Any], with_overall: bool) -> Any:
    everyone = [np.ones((1, blocks[0].shape[1]))] * with_overall
    return sparse.vstack(
        [sparse.csr_array(p) for block in blocks for p in (block, *everyone)], "csr"
    )


def _coordinates(drawn: Array, strata: int) -> Array:
    """Strata x strata: each draw's one-hot membership vector, in a basis of the vectors' span.

    A linear multiplier model loses nothing by the change of basis. `drawn` is draws x rows. The inverted
    stratum has an axis of its own.
    """
    agreement = np.array([(drawn == one).mean(axis=1) for one in drawn])
    values, vectors = np.linalg.eigh(agreement)
    return block_diag(vectors * np.sqrt(np.maximum(values, 0)), np.eye(strata - DRAWS))
