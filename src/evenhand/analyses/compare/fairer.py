"""Whether one model is shown to be nearer to fair than another, by a paired test of one rule.

The claim is that the challenger's worst violation is below one of the champion's. Both models' rates
are measured again without each of 20 blocks of persons in turn (the delete-a-group jackknife). Random
sums of those deviations, the same for both models, have the joint law of the rates' errors. The claim
is shown if it holds in nearly all such draws.

The challenger is judged by all its groups and cutoffs in every draw, so a group that is too small to
measure keeps the claim from being shown. The champion is judged by one comparison, which is picked
from the same rows, and so is lowered as Bonferroni's inequality asks.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from evenhand.audits.evidence import Evidence
from evenhand.audits.measuring import measure
from evenhand.audits.predictions import Predictions
from evenhand.data.weights import RowWeights
from evenhand.rules.constraints.system import RuleConstraints
from evenhand.rules.rates.metrics import span
from evenhand.utils.checks import Array

BLOCKS = 20
"""Each block costs an audit of the other rows, and adds a degree of freedom to the variance."""
DRAWS = 4000
"""At a confidence of 0.95, the test then turns on a count of 100 failed draws."""
CELLS_AT_ONCE = 1_000_000
"""The most drawn rates that are held together, which bounds the memory."""


def blocks_of(row_weights: RowWeights) -> Array:
    """A random block for each row, the same for all rows of one person."""
    person = row_weights.person
    person = np.arange(len(row_weights.weights)) if person is None else person
    return np.random.default_rng(0).permutation(person.max() + 1)[person] % BLOCKS


@dataclass(frozen=True)
class Rated:
    """One model under one bound rule. Arrays are shares x rates."""

    bound: RuleConstraints
    rows: Predictions
    blocks: Array
    confidence: float

    @cached_property
    def evidence(self) -> Evidence:
        return measure(self.bound, self.rows, self.confidence)

    @cached_property
    def defined(self) -> Array:
        """Shares x groups: whether a group has a violation there."""
        return ~np.isnan(np.atleast_2d(self.evidence.stack.status.violation)[self.evidence.places])

    @cached_property
    def deviations(self) -> Array:
        """Blocks x shares x rates. The squares of a rate's deviations add up to its variance."""
        values = self.evidence.all_values
        found = [self._on(np.flatnonzero(self.blocks != block)) for block in range(BLOCKS)]
        moved = np.nan_to_num(np.array(found) - values)
        return (moved - moved.mean(axis=0)) * np.sqrt((BLOCKS - 1) / BLOCKS)

    def _on(self, rows: Array) -> Array:
        return measure(self.bound.take(rows), self.rows.take(rows), self.confidence).all_values

    @cached_property
    def unseen(self) -> Array:
        """The error that resampling misses, as in a small group whose rows all agree.

        With it, a rate's normal limits reach as far as those of an audit.
        """
        curve, alpha = self.evidence.curve, (1 - self.confidence) / 2
        rates = self.evidence.stack.rates
        reach = np.fmax(*rates.widths(alpha)) / ndtri(alpha)
        found = np.sqrt(np.fmax(reach**2 - rates.variance, 0))
        return found[curve.cuts.places[0]] * ~curve.cuts.trivial[:, None] if curve else found[None]

    def violations(self, values: Array, mix: Array, random: np.random.Generator) -> Array:
        """Draws x shares x groups, around these `values`. `mix` is draws x blocks."""
        noise = self.unseen * random.standard_normal((len(mix), *values.shape))
        drawn = values + np.tensordot(mix, self.deviations, 1) + noise
        return self.evidence.comparison.violation(np.clip(drawn, *span(self.evidence.rule.metric)))


def comparisons(rated: Rated) -> int:
    """The number of inequalities that the rule stands for, at all its cutoffs."""
    comparison = rated.evidence.comparison
    groups = rated.defined.reshape(-1, comparison.shape[1]).sum(axis=1)
    each = groups - 1 if comparison.pairwise else len(comparison.sides)
    return int((groups * each).sum())


def is_shown_fairer(champion: Rated, challenger: Sequence[Rated], choices: int) -> bool:
    """Whether every part of the `challenger`'s rule is kept better than the champion's worst comparison.

    A rule has a part for each class. `choices` counts the comparisons among which the champion's
    might have been picked.
    """
    if not all(one.evidence.sampled and one.defined.any() for one in (champion, *challenger)):
        return False
    alpha, random = (1 - champion.confidence) / 2, np.random.default_rng(0)
    mix = random.standard_normal((DRAWS, BLOCKS))
    mix /= np.sqrt(random.chisquare(BLOCKS - 1, (DRAWS, 1)) / (BLOCKS - 1))  # Student's t
    z = -ndtri(2 * alpha / max(choices, 2))
    values, (share, group) = _surest(champion, z, mix, random)
    size = max(CELLS_AT_ONCE // sum(one.evidence.all_values.size for one in challenger), 1)
    pieces = [slice(start, start + size) for start in range(0, DRAWS, size)]
    bar = np.concatenate(
        [champion.violations(values, mix[at], random)[:, share, group] for at in pieces]
    )
    if np.isnan(bar).mean() > alpha:
        return False
    bar -= (z + ndtri(alpha)) * np.nanstd(bar)
    failures = 0
    for at in pieces:
        worst = [
            one.violations(one.evidence.all_values, mix[at], random)[:, one.defined].max(axis=1)
            for one in challenger
        ]
        failures += int((~(np.max(worst, axis=0) < bar[at])).sum())
        if failures > alpha * DRAWS:
            return False
    return True


def _surest(
    rated: Rated, z: float, mix: Array, random: np.random.Generator
) -> tuple[Array, tuple[int, ...]]:
    """The share and the group whose violation has the highest lower limit, and the rates to read it from.

    Where groups are compared in pairs, those rates have only the surest pair of each stratum.
    """
    values, comparison = rated.evidence.all_values.copy(), rated.evidence.comparison
    if comparison.pairwise:
        errors = z * np.sqrt((rated.deviations**2).sum(axis=0) + rated.unseen**2)
        rates, errors = (comparison.by_stratum(part)[0] for part in (values, errors))
        groups = np.arange(rates.shape[1])
        highest = groups == np.fmax(rates - errors, -np.inf).argmax(axis=1, keepdims=True)
        others = np.where(highest, np.inf, np.fmin(rates + errors, np.inf))
        pair = highest | (groups == others.argmin(axis=1, keepdims=True))
        values[:, :-1] = np.where(pair, rates, np.nan).reshape(len(values), -1)
    few = mix[: np.clip(CELLS_AT_ONCE // values.size, BLOCKS, 200)]
    limits = comparison.violation(values) - z * rated.violations(values, few, random).std(axis=0)
    limits = np.where(rated.defined, np.fmax(limits, -np.inf), -np.inf)
    return values, tuple(map(int, np.unravel_index(limits.argmax(), limits.shape)))
