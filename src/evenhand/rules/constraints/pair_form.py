"""A constraint for each stratum and each pair of a group and its reference."""

from itertools import permutations

import numpy as np

from evenhand.rules.constraints.comparison import RateComparison
from evenhand.rules.constraints.form import Form
from evenhand.rules.groupings.base import Strata
from evenhand.utils.checks import Array

MAX_CONSTRAINTS = 20_000_000
"""A limit on memory: each array with an entry per constraint then takes 160 MB."""


class PairForm(Form):
    """Constraints of shape pairs x strata. A pair is one side of one group against one other rate.

        h[pair, s] = coef[pair] * rate[s, first] + reference_coef[pair] * rate[s, second] + offset[pair]

    Multiplier models thus tell strata apart by their features, as they otherwise tell groups apart.
    """

    def __init__(self, comparison: RateComparison, strata: Strata) -> None:
        super().__init__(comparison)
        self._strata, (count, width) = strata, comparison.shape
        reference = comparison.reference % width
        if comparison.pairwise:
            pairs = [(*pair, 0) for pair in permutations(range(width), 2)]
        else:
            others = [g for g in range(width) if g != reference or comparison.rule.against is None]
            pairs = [(g, reference, side) for side in range(len(comparison.sides)) for g in others]
        if len(pairs) * count > MAX_CONSTRAINTS:
            raise ValueError(
                f"'{comparison.rule}' makes {len(pairs) * count:,} constraints, past the limit of "
                f"{MAX_CONSTRAINTS:,}. Compare fewer groups, or set against='overall'."
            )
        self.shape = (len(pairs), count)
        self._first, self._second, side = np.array(pairs, int).reshape(-1, 3).T
        self._coef, self._reference_coef, self._offset = comparison.sides[side].T[:, :, None]
        self._shares = np.broadcast_to(strata.share, width)[self._first, None] * np.ones(self.shape)

    def _pairs(self, per_rate: Array) -> tuple[Array, Array]:
        """The entries of each pair's group and of its reference, as pairs x strata."""
        by_group = self.comparison.by_stratum(per_rate)[0].T
        return by_group[self._first], by_group[self._second]

    def violations(self, values: Array, margins: Array | float = 0.0) -> Array:
        rates, reference = self._pairs(values)
        of_reference = np.where(self._reference_coef == 0, 0, self._reference_coef * reference)
        return self._coef * rates + of_reference + self._offset + margins

    def rate_coefficients(self, multipliers: Array) -> Array:
        places = np.eye(self.comparison.shape[1])
        slopes = self._coef * places[self._first] + self._reference_coef * places[self._second]
        return np.append(np.einsum("ps,pg->sg", multipliers, slopes), 0.0)

    def combined(self, squares: Array) -> Array:
        own, reference = self._pairs(squares)
        return self._coef**2 * own + self._reference_coef**2 * reference

    def slack(self, values: Array) -> Array | float:
        ratio = self.comparison.ratio
        return self._width() if ratio is None else (1 - ratio) * self._pairs(values)[1]

    def project(self, wanted: Array, gain: Array) -> Array:
        limit = self._strata.max_multiplier
        return np.clip(wanted, 0, limit if limit == np.inf else limit * self._shares)

    def shadow_price(self, multipliers: Array, values: Array) -> float:
        return float(multipliers.sum() * (1 if self.comparison.ratio is None else values[-1]))

    def shares(self, size: Array) -> Array:
        return self._shares

    def features(self, size: Array) -> Array:
        """A constant, and the strata's own features."""
        assert self._strata.features is not None
        features = self._strata.features()
        features = (features - features.min(axis=0)) / np.maximum(np.ptp(features, axis=0), 1e-12)
        return np.hstack([np.ones((len(features), 1)), features], dtype=np.float32)

    def names(self) -> tuple[list[str], list[str]]:
        strata, groups = self.comparison.groups.levels
        pairs = zip(self._first, self._coef[:, 0], self._second, strict=True)
        sides = [f"{groups[a]} {'above' if c > 0 else 'below'} {groups[b]}" for a, c, b in pairs]
        return sides, list(strata)
