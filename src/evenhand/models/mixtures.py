"""Mixtures of models. They draw a member by a hash of the row, so that a row's decision never varies.

A mixture is the stochastic classifier of Narasimhan, Cotter, Zhou, Wang and Guo, "Approximate
Heavily-Constrained Learning with Lagrange Multiplier Models" (2020), Theorem 1 and Section 5.1.
"""

from dataclasses import dataclass
from hashlib import blake2b

import numpy as np
from scipy import sparse
from scipy.special import logit

from evenhand.data.columns import MISSING_WORDS, Numbers, normalize_text
from evenhand.data.tables import DataTable
from evenhand.models.composite import Ensemble
from evenhand.models.contributions import UnexplainedError
from evenhand.utils.checks import Array
from evenhand.utils.numeric import scrambled

CERTAIN = 50.0
"""The score where all members agree. No row's hash reaches it."""


class MixtureModel(Ensemble):
    """Scores are the log-odds that a member, drawn by `weights`, decides 1."""

    offset = 0.0

    def scores(self, features: DataTable) -> Array:
        return mixed(self.weights, np.array([model.scores(features) > 0 for model in self.models]))

    def contributions(self, features: DataTable) -> Array:
        raise UnexplainedError("a mixture, whose members vote")


def mixed(weights: Array, decisions: Array) -> Array:
    """Per row, the log-odds of the weight that decides 1. `decisions` is members x rows."""
    votes = [np.sum(weights[:, None] * side, axis=0) for side in (decisions, ~decisions)]
    with np.errstate(divide="ignore"):
        return np.clip(np.log(votes[0]) - np.log(votes[1]), -CERTAIN, CERTAIN)


@dataclass(frozen=True)
class RowHash:
    """A uniform number for each row, from its feature values and a seed alone.

    Version 1: each cell that is not zero adds mix(its bits xor mix(seed + column)), where mix is
    SplitMix64's finaliser. A number's bits are its float32's, a text's are from BLAKE2b of its
    normalised form, and all missing values are alike. The number is the top 53 bits of
    mix(sum + seed).
    """

    seed: int
    names: list[str] | None
    text: list[int]
    """The positions of the columns that hold text."""
    version: int = 1

    @classmethod
    def for_rows(cls, features: DataTable, seed: int) -> "RowHash":
        keys = [] if sparse.issparse(features.native()) else features.headings()
        text = [k for k, key in enumerate(keys) if not isinstance(features.typed(key), Numbers)]
        return cls(seed, features.names, text)

    def of(self, features: DataTable) -> Array:
        """The log-odds of each row's number: a mixture decides 1 where its score is higher."""
        if self.version != 1:
            raise ValueError(f"This model hashes rows by version {self.version}. Upgrade Evenhand.")
        total = np.zeros(len(features), np.uint64)
        if features.names is None and sparse.issparse(features.native()):
            cells = features.native().tocoo()
            np.add.at(total, cells.row, self._added(number_bits(cells.data), cells.col))
        else:
            keys = self.names if self.names and features.names else features.headings()
            for position, key in enumerate(keys):
                is_text = position in self.text
                bits = text_bits(features, key) if is_text else number_bits(features.numbers(key))
                total += self._added(bits, np.array([position]))
        uniform = ((scrambled(total + np.uint64(self.seed)) >> np.uint64(11)) + 0.5) / 2.0**53
        return logit(uniform).clip(-40, 40)

    def _added(self, bits: Array, column: Array) -> Array:
        salt = scrambled(column.astype(np.uint64) + np.uint64(self.seed))
        return scrambled(bits ^ salt) * (bits != 0)


_MISSING = 0x7FC00000  # the bits of NaN in single precision


def number_bits(values: Array) -> Array:
    """An integer for each number, the same at single and at double precision."""
    with np.errstate(over="ignore"):
        single = values.astype(np.float32) + np.float32(0)  # -0.0 becomes 0.0
    return np.where(np.isnan(single), _MISSING, single.view(np.uint32)).astype(np.uint64)


def text_bits(features: DataTable, key: str) -> Array:
    """An integer for each cell of a column, the same for all spellings of one text."""
    column = features.column(key).as_text()
    texts = map(normalize_text, column.levels)
    digests = [_MISSING if text in MISSING_WORDS else _digest(text) for text in texts]
    return column.map(digests, _MISSING).astype(np.uint64)


def _digest(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=7).digest())
