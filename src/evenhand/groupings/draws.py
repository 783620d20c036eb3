"""Memberships that are drawn at random from their probabilities."""

from functools import partial

import numpy as np

from evenhand.groupings.base import Binding, FixedGroups, GroupedRows, Strata
from evenhand.groupings.plain import groups_in_strata
from evenhand.rates.base import eligible
from evenhand.rates.function import rates_of
from evenhand.rates.inverted import MembershipProbabilities
from evenhand.rates.layouts import Groups, Matrix
from evenhand.rates.metrics import Metric
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide

CANDIDATES = 20
SEED = 0xE7E2_4A2D
"""Not a small number: data that were simulated from the same seed would follow the draws."""


def drawn_memberships(
    metric: Metric, fixed: FixedGroups, proba: MembershipProbabilities, rows: GroupedRows
) -> Binding:
    """Rates in strata, each of which draws every row's group from its probabilities."""
    count, groups = len(rows.labels), len(fixed)
    steps = proba.table.cumsum(axis=1)[proba.cell, :-1]
    generator = np.random.default_rng(SEED)
    drawn = np.array(
        [(generator.random((count, 1)) >= steps).sum(axis=1) for _ in range(CANDIDATES)]
    )
    counted = rows.row_weights.weights * eligible(metric, rows.labels)
    shares = divide(counted @ proba.table[proba.cell], np.array(counted.sum())) / CANDIDATES
    names = [f"draw {number + 1}" for number in range(CANDIDATES)]
    width, stratified = (
        groups + rows.with_overall,
        groups_in_strata(names, fixed, rows.with_overall),
    )
    places = [drawn, np.full_like(drawn, groups)] if rows.with_overall else [drawn]
    group = (np.array(places) + width * np.arange(CANDIDATES)[:, None]).ravel()
    layout = Matrix.of_pairs(group, np.arange(len(group)) % count, (len(stratified), count))
    rates = rates_of(
        metric, Groups(layout, np.arange(count), len(stratified)), rows.labels, rows.row_weights
    )
    return Binding(
        fixed, rates, Strata(stratified, partial(_coordinates, drawn), np.append(shares, 1)[:width])
    )


def _coordinates(drawn: Array) -> Array:
    """The one-hot membership vectors, in a basis of their span: all that a linear model sees of them."""
    agreement = np.array([(drawn == one).mean(axis=1) for one in drawn])
    values, vectors = np.linalg.eigh(agreement)
    return np.asarray(vectors * np.sqrt(np.maximum(values, 0)))
