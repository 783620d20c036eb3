"""Group memberships that are drawn at random from their probabilities.

The rule must hold in every draw, as in Narasimhan, Cotter, Zhou, Wang and Guo, "Approximate
Heavily-Constrained Learning with Lagrange Multiplier Models" (2020), Section 6.2 and Equation 6. The
paper draws afresh at each step, whereas these draws are fixed.
"""

from functools import partial

import numpy as np

from evenhand.rules.groupings.base import Binding, FixedGroups, GroupedRows, Strata
from evenhand.rules.groupings.plain import groups_in_strata
from evenhand.rules.rates.base import eligible
from evenhand.rules.rates.function import rates_of
from evenhand.rules.rates.inverted import MembershipProbabilities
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
    """Rates in strata, each of which draws every row's group from its probabilities."""
    count, groups = len(rows.labels), len(fixed)
    steps = proba.table.cumsum(axis=1)[proba.cell, :-1]
    random = np.random.default_rng(SEED).random
    drawn = np.array([(random((count, 1)) >= steps).sum(axis=1) for _ in range(DRAWS)])
    counted = rows.row_weights.weights * eligible(metric, rows.labels)
    shares = divide(counted @ proba.table[proba.cell], np.array(counted.sum())) / DRAWS
    names = [f"draw {number + 1}" for number in range(DRAWS)]
    stratified = groups_in_strata(names, fixed, rows.with_overall)
    width = groups + rows.with_overall
    places = [drawn, np.full_like(drawn, groups)] if rows.with_overall else [drawn]
    group = (np.array(places) + width * np.arange(DRAWS)[:, None]).ravel()
    layout = Matrix.of_pairs(group, np.arange(len(group)) % count, (len(stratified), count))
    members = Groups(layout, np.arange(count), len(stratified))
    strata = Strata(stratified, partial(_coordinates, drawn), np.append(shares, 1)[:width])
    return Binding(fixed, rates_of(metric, members, rows.labels, rows.row_weights), strata)


def _coordinates(drawn: Array) -> Array:
    """Draws x draws: each draw's one-hot membership vector, in a basis of the vectors' span.

    A linear multiplier model loses nothing by the change of basis. `drawn` is draws x rows.
    """
    agreement = np.array([(drawn == one).mean(axis=1) for one in drawn])
    values, vectors = np.linalg.eigh(agreement)
    return vectors * np.sqrt(np.maximum(values, 0))
