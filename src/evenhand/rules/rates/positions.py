"""Positions within queries, and what each is worth to the document that takes it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evenhand.utils.checks import Array


class Positions:
    """The positions that some documents fill, query by query and from the top.

    Per position, `query` is its query, `place` is counted from 0, and `length` is the query's length.
    Per query, `lengths` counts its documents, and `starts` has its first position.
    """

    def __init__(self, query: Array, queries: int = 0) -> None:
        """`query` has each document's code. Any further ones of the `queries` have no documents."""
        self.lengths = np.bincount(query, minlength=queries)
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.query = np.repeat(np.arange(len(self.lengths)), self.lengths)
        self.place = np.arange(len(query)) - self.starts[self.query]
        self.length = self.lengths[self.query]
        self._codes = query.astype(np.min_scalar_type(len(self.lengths)))  # sorts faster

    @cached_property
    def discount(self) -> Array:
        """Per position, 1 / log2(1 + position), where the top position is 1."""
        return 1 / np.log2(self.place + 2)

    def exposure(self) -> Array:
        """Per position, its discount over the mean discount of its query."""
        return self.discount * self.length / np.bincount(self.query, self.discount)[self.query]

    def ranked(self, scores: Array) -> "Ranked":
        order = np.argsort(-scores)
        order = order[np.argsort(self._codes[order], kind="stable")]
        in_order = scores[order]
        first_of_tie = (self.place == 0) | (in_order != np.roll(in_order, 1))
        tie = np.cumsum(first_of_tie) - 1
        of_document = np.empty_like(tie)
        of_document[order] = tie
        return Ranked(tie, of_document)


@dataclass(frozen=True)
class Ranked:
    """The sets of tied documents in a ranking: the one at each position, and that of each document."""

    at_position: Array
    of_document: Array

    def shared(self, worth: Array) -> Array:
        """Per document, the `worth` of its position. Tied documents share their positions' mean."""
        means = np.bincount(self.at_position, worth) / np.bincount(self.at_position)
        return means[self.of_document]
