"""Group memberships that are drawn at random from their probabilities.

The rule must hold in every draw, as in Narasimhan, Cotter, Zhou, Wang and Guo, "Approximate
Heavily-Constrained Learning with Lagrange Multiplier Models" (2020), Section 6.2 and Equation 6. The
paper draws afresh at each step, whereas these draws are fixed.

Draws alone understate a gap that follows the true group. If the observed groups show the share a of such
a gap, groups that are drawn from them show only about a^2 of it, however often they are drawn. So the
rule must hold on the inverted rates too.
"""

from contextlib import suppress
from functools import partial

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from evenhand.rules.groupings.base import Binding, FixedGroups, GroupedRows, Strata
from evenhand.rules.groupings.plain import groups_in_strata
from evenhand.rules.rates.base import eligible
from evenhand.rules.rates.function import rates_of
from evenhand.rules.rates.inverted import (
    InvertedRates,
    MembershipProbabilities,
    NotInvertibleError,
    SignedRates,
)
from evenhand.rules.rates.layouts import Groups, Matrix
from evenhand.rules.rates.metrics import Metric
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide

DRAWS = 20
"""The number of drawn memberships. Each one adds a stratum of constraints and a pass over the rows."""
SEED = 0xE7E2_4A2D
"""An unusual seed, because data simulated from the same one would be correlated with the draws."""


def drawn_memberships(
    metric: Metric, fixed: FixedGroups, proba: MembershipProbabilities, rows: GroupedRows
) -> Binding:
    """Rates in strata. Each draws every row's group from its probabilities, and a last one inverts them."""
    count, groups = len(rows.labels), len(fixed)
    steps = proba.table.cumsum(axis=1)[proba.cell, :-1]
    random = np.random.default_rng(SEED).random
    drawn = np.array([(random((count, 1)) >= steps).sum(axis=1) for _ in range(DRAWS)])
    blocks = [Matrix.of_pairs(one, np.arange(count), (groups, count)).members for one in drawn]
    names = [f"draw {number + 1}" for number in range(DRAWS)]
    if metric.coefficients is None:  # a function cannot count a row by a negative weight
        with suppress(NotInvertibleError):
            inverted = InvertedRates(metric, proba, rows.labels, rows.row_weights)
            blocks, names = [*blocks, inverted.memberships()], [*names, "inverted"]
    everyone = [np.ones((1, count))] * rows.with_overall
    stacked = [sparse.csr_array(part) for block in blocks for part in (block, *everyone)]
    stratified = groups_in_strata(names, fixed, rows.with_overall)
    members = Groups(Matrix(sparse.vstack(stacked, "csr")), np.arange(count), len(stratified))
    counted = rows.row_weights.weights * eligible(metric, rows.labels)
    shares = divide(counted @ proba.table[proba.cell], np.array(counted.sum())) / DRAWS
    shares = np.append(shares, [1] * rows.with_overall)
    strata = Strata(stratified, partial(_coordinates, drawn, len(names)), shares)
    kind = SignedRates if len(names) > DRAWS else rates_of
    return Binding(fixed, kind(metric, members, rows.labels, rows.row_weights), strata)


def _coordinates(drawn: Array, strata: int) -> Array:
    """Strata x strata: each draw's one-hot membership vector, in a basis of the vectors' span.

    A linear multiplier model loses nothing by the change of basis. `drawn` is draws x rows. The inverted
    stratum has an axis of its own.
    """
    agreement = np.array([(drawn == one).mean(axis=1) for one in drawn])
    values, vectors = np.linalg.eigh(agreement)
    return block_diag(vectors * np.sqrt(np.maximum(values, 0)), np.eye(strata - DRAWS))
