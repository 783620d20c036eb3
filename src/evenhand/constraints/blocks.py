"""A rule that must hold within each of many blocks: every query, or every drawn membership."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import permutations

import numpy as np

from evenhand.constraints.comparisons import OVERALL, Comparison, Standing
from evenhand.constraints.rates import TINY, Reading
from evenhand.inputs.checks import Array
from evenhand.rules.groupings import FixedGroups
from evenhand.rules.rules import Bound, Parity, Rule

MOST_CONSTRAINTS = 20_000_000


def with_everyone(rule: Rule) -> bool:
    """Whether each block has, after its groups' rates, one for all of its rows."""
    return isinstance(rule, Parity) and rule.against == "overall"


class BlockComparison(Comparison):
    """Rates run block by block. Constraints are kinds x blocks, a kind being one side of one
    group against one partner, so that multiplier models see a block as they otherwise see a group.

    `describe` gives the blocks' features, and `share` the multiplier that is worth one unit of cost.
    No multiplier passes `most` shares.
    """

    def __init__(
        self,
        rule: Rule,
        groups: FixedGroups,
        blocks: Sequence[str],
        describe: Callable[[], Array],
        share: Array | float,
        most: float = np.inf,
    ) -> None:
        super().__init__(rule, groups)
        self._plain = plain = Comparison(rule, groups)
        self.blocks, self._describe = blocks, describe
        self.names = names = groups.names() + ["all"] * with_everyone(rule)
        reference = plain.reference % len(names)
        if plain.pairwise:
            kinds = [(*pair, 0) for pair in permutations(range(len(names)), 2)]
        else:
            others = [g for g in range(len(names)) if g != reference or isinstance(rule, Bound)]
            kinds = [(g, reference, side) for side in range(len(plain.sides)) for g in others]
        if len(kinds) * len(blocks) > MOST_CONSTRAINTS:
            raise ValueError(
                f"'{rule}' makes {len(kinds) * len(blocks):,} constraints, past the limit of "
                f"{MOST_CONSTRAINTS:,}. Compare fewer groups, or set against='overall'."
            )
        self.first, self.second, side = np.array(kinds, int).reshape(-1, 3).T
        self.sides, self.pairwise, self.shape = plain.sides[side], False, (len(kinds), len(blocks))
        self.own, self.other, self.const = self.sides.T[:, :, None].copy()
        self.shares = np.broadcast_to(share, len(names))[self.first, None] * np.ones(self.shape)
        self._most = most
        codes = np.indices((len(blocks), len(names)), np.int32).reshape(2, -1).T
        self.groups = FixedGroups(None, (tuple(blocks), tuple(names)), codes)

    @cached_property
    def features(self) -> Array:
        return self._describe()

    def _by_block(self, per_rate: Array) -> Array:
        """Groups x blocks."""
        return per_rate[:-1].reshape(-1, len(self.names)).T

    def violations(self, values: Array, margins: Array | float = 0.0) -> Array:
        rates = self._by_block(values)
        partner = np.where(self.other == 0, 0, self.other * rates[self.second])
        return np.asarray(self.own * rates[self.first] + partner + self.const + margins)

    def prices(self, multipliers: Array) -> Array:
        places = np.eye(len(self.names))
        slopes = self.own * places[self.first] + self.other * places[self.second]
        return np.append(np.einsum("kb,kg->bg", multipliers, slopes), 0.0)

    def combined(self, squares: Array) -> Array:
        parts = self._by_block(squares)
        return np.asarray(self.own**2 * parts[self.first] + self.other**2 * parts[self.second])

    def _room(self, values: Array) -> Array | float:
        if self.ratio is not None:
            return (1 - self.ratio) * self._by_block(values)[self.second]
        return self._plain._room(values) * (2 if self._plain.pairwise else 1)

    def project(self, wanted: Array, gain: Array) -> Array:
        return np.clip(wanted, 0, np.inf if self._most == np.inf else self._most * self.shares)

    def price(self, multipliers: Array, values: Array) -> float:
        return float(multipliers.sum() * (1 if self.ratio is None else values[OVERALL]))

    def nearest_kept(self, values: Array) -> Array:
        return values

    def excess(self, values: Array) -> Array:
        return excess_in_blocks(self._plain, values)

    def standing(self, at: Reading) -> Standing:
        """A block in which a group has no partner is undefined, and the other blocks decide."""
        excess, rates = self.excess(at.values), self._by_block(at.values)
        defined, plain = ~np.isnan(rates), self._plain
        if isinstance(self.rule, Bound):
            compared = defined
        elif with_everyone(self.rule):
            sizes = self._by_block(at.size)
            compared = defined & (defined & (sizes < sizes[OVERALL] * (1 - TINY))).any(axis=0)
        else:
            compared = defined & (defined.sum(axis=0) > 1)
            compared &= plain.pairwise | defined[plain.reference]
        compared = compared.T.ravel()
        flaw = self._flaw(at, bool(compared.any()), excess[compared])
        return Standing(np.where(compared, excess, np.nan), flaw)


def excess_in_blocks(plain: Comparison, values: Array) -> Array:
    """What `plain` finds in each block. Where a block has everyone's rate, that is its reference."""
    rates = values[:-1].reshape(-1, len(plain.groups) + with_everyone(plain.rule)).T
    return plain.excess(np.vstack([rates, rates[-1:]])).T.ravel()
