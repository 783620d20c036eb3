"""Mixtures of models, which decide by a hash of the row where others would toss a coin."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np
from scipy import sparse
from scipy.special import logit

from evenhand.inputs.columns import MISSING_WORDS, Numbers, normalize_text
from evenhand.inputs.tables import Table
from evenhand.models.base import Model
from evenhand.utils.checks import Array

CERTAIN = 50.0
"""The score where all members agree: beyond any coin's."""


@dataclass(frozen=True)
class MixtureModel(Model):
    """Scores are the log-odds that a member, drawn by `weights`, decides 1."""

    models: list[Model]
    weights: Array

    @property
    def parts(self) -> Sequence[Model]:
        return self.models

    def scores(self, features: Table) -> Array:
        return mixed(self.weights, np.array([model.scores(features) > 0 for model in self.models]))


def mixed(weights: Array, decisions: Array) -> Array:
    votes = [np.sum(weights[:, None] * side, axis=0) for side in (decisions, ~decisions)]
    with np.errstate(divide="ignore"):
        return np.clip(np.log(votes[0]) - np.log(votes[1]), -CERTAIN, CERTAIN)


@dataclass(frozen=True)
class RowHash:
    """A uniform number for each row, from its feature values and a seed alone.

    Version 1: each cell that is not zero adds mix(its bits xor mix(seed + column)), where mix is
    SplitMix64's finaliser. A number's bits are its float32's, a text's are from BLAKE2b of its
    folded form, and all gaps are alike. The top 53 bits of mix(sum + seed) give the number.
    """

    seed: int
    names: list[str] | None
    text: list[int]
    """The positions of the columns that hold text."""
    version: int = 1

    @classmethod
    def for_rows(cls, features: Table, seed: int) -> "RowHash":
        keys = [] if sparse.issparse(features.native()) else features.headings()
        text = [at for at, key in enumerate(keys) if not isinstance(features.typed(key), Numbers)]
        return cls(seed, features.names, text)

    def of(self, features: Table) -> Array:
        """The log-odds of each row's number: a mixture decides 1 where its score is higher."""
        if self.version != 1:
            raise ValueError(f"This model hashes rows by version {self.version}. Upgrade Evenhand.")
        total = np.zeros(len(features), np.uint64)
        if features.names is None and sparse.issparse(features.native()):
            cells = features.native().tocoo()
            np.add.at(total, cells.row, self._added(_bits(cells.data), cells.col))
        else:
            for position, key in enumerate(
                self.names if self.names and features.names else features.headings()
            ):
                bits = (
                    _text_bits(features, key)
                    if position in self.text
                    else _bits(features.numbers(key))
                )
                total += self._added(bits, np.array([position]))
        return logit(((_mix(total + np.uint64(self.seed)) >> np.uint64(11)) + 0.5) / 2.0**53).clip(
            -40, 40
        )

    def _added(self, bits: Array, column: Array) -> Array:
        return _mix(bits ^ _mix(column.astype(np.uint64) + np.uint64(self.seed))) * (bits != 0)


_GAP = 0x7FC00000


def _bits(values: Array) -> Array:
    with np.errstate(over="ignore"):
        single = values.astype(np.float32) + np.float32(0)  # -0.0 becomes 0.0
    return np.where(np.isnan(single), _GAP, single.view(np.uint32)).astype(np.uint64)


def _text_bits(features: Table, key: str) -> Array:
    column = features.column(key).as_text()
    digests = [
        _GAP
        if text in MISSING_WORDS
        else int.from_bytes(blake2b(text.encode(), digest_size=7).digest())
        for text in map(normalize_text, column.levels)
    ]
    return column.map(digests, _GAP).astype(np.uint64)


def _mix(bits: Array) -> Array:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
