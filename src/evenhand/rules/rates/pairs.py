"""Sums over the pairs of documents within queries, by sorting. No pair is ever listed.

A pair is a better and a worse document of one query, and weighs the product of their weights. Pairs
fall into classes by their query and the cells of their two documents. With a query's documents sorted
by score, the partners that a document beats, or that lie within the hinge's margin of it, are a range
of positions. A sum over them is a difference of two running totals, so d documents take O(d log d).
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from evenhand.utils.checks import Array

BATCH = 4096
"""Documents at a time, in whole queries. Their running totals then stay in the processor's cache."""
RADIX = 8
"""The base in which labels are written. The usual five grades of relevance then take one digit."""
MARGIN = 2.0
"""The hinge's margin: the lead in score at which a pair costs nothing. With 2, the squared hinge
(2 - lead)^2 / 8 has the slope and curvature of the log loss at a lead of 0."""


class Pairs:
    """The pairs of some documents, by class.

    For each class that holds a pair, `query` is its query, `better` and `worse` are the cells of its
    documents, and `weight` and `count` are the total weight and the number of its pairs.
    """

    def __init__(
        self, query: Array, label: Array, weight: Array, cell: Array, cells: int, batch: int = BATCH
    ) -> None:
        """The arrays have an entry per document. A batch has about `batch` documents."""
        order = np.argsort(query, kind="stable")
        starts = np.flatnonzero(np.diff(query[order], prepend=-1))
        cuts = starts[np.diff(starts // batch, prepend=-1) > 0]
        self.documents = len(query)
        self.batches = [
            QueryBatch(rows, query[rows], label[rows], weight[rows], cell[rows], cells)
            for rows in np.split(order, cuts[1:])
        ]
        self.query, self.better, self.worse = np.hstack([part.classes for part in self.batches])
        self.weight = np.concatenate([part.weight for part in self.batches])
        self.count = np.concatenate([part.count for part in self.batches])
        ends = np.cumsum([0, *(len(part.weight) for part in self.batches)])
        self.spans = [slice(start, end) for start, end in pairwise(ends)]
        """Per batch, its classes."""

    def in_order(self, scores: Array) -> Array:
        """Per class, the share of its pairs whose better document scores higher. A tie counts half."""
        return np.concatenate([part.in_order(scores[part.rows]) for part in self.batches])

    def slopes(self, signed: Array, scores: Array, squared: bool = True) -> tuple[Array, Array]:
        """Per document, the gradient and hessian of the classes' loss."""
        gradient, hessian = np.empty((2, self.documents), np.float32)
        for part, span in zip(self.batches, self.spans, strict=True):
            rows = part.rows
            gradient[rows], hessian[rows] = part.slopes(signed[span], scores[rows], squared)
        return gradient, hessian + np.float32(1e-16)


@dataclass(frozen=True)
class _Sorted:
    """Entries by segment and then by score."""

    document: Array
    score: Array
    weight: Array
    digit: Array
    cell: Array


class QueryBatch:
    """The pairs of some whole queries, whose documents are `rows`.

    Labels are ranked and written in base 8. Each place of those digits gives every document an
    entry, in a segment with those of its query that share the higher digits. A pair then shows
    exactly once: at the first digit in which its labels differ. Up to 8 labels, there is one place.
    """

    def __init__(
        self, rows: Array, query: Array, labels: Array, weights: Array, cell: Array, cells: int
    ) -> None:
        self.rows, self._cells = rows, cells
        queries, query = np.unique(query, return_inverse=True)
        levels, rank = np.unique(labels, return_inverse=True)
        places = max(1, -(-(len(levels) - 1).bit_length() // (RADIX.bit_length() - 1)))
        self._digits = min(len(levels), RADIX)
        higher = rank // RADIX ** np.arange(places)[:, None]
        keys = (query * places + np.arange(places)[:, None]) * len(levels) + higher // RADIX
        segment = np.unique(keys.ravel(), return_inverse=True)[1]
        self._segment_of = segment.astype(np.min_scalar_type(segment.max()))  # sorts faster
        self._document = np.tile(np.arange(len(rows)), places)
        self._weight, self._cell = weights[self._document], cell[self._document].astype(np.int8)
        self._digit = (higher % RADIX).ravel().astype(np.int8)
        # These three are per position in any order by segment.
        self._segment = np.sort(self._segment_of)
        self._query = query[self._document][np.argsort(segment)]
        self._ends = np.append(0, np.cumsum(np.bincount(segment)))

        pairs = self._by_class(segment, self._weight, len(queries))
        counts = self._by_class(segment, self._weight > 0, len(queries))
        self._size, self._held = pairs.size, np.flatnonzero(pairs)
        local, better, worse = np.unravel_index(self._held, pairs.shape)
        self.classes = np.array([queries[local], better, worse])
        self.weight, self.count = pairs.ravel()[self._held], counts.ravel()[self._held]

    def _by_class(self, segment: Array, values: Array, queries: int) -> Array:
        """Queries x better cells x worse cells: the total over the pairs of their values' product."""
        totals = np.zeros((len(self._ends) - 1, self._digits + 1, self._cells))
        np.add.at(totals, (segment, self._digit + 1, self._cell), 1.0 * values)
        pairs = np.zeros((queries, self._cells, self._cells))
        within = np.einsum("sdb,sdw->sbw", totals[:, 1:], totals[:, :-1].cumsum(axis=1))
        np.add.at(pairs, self._query[self._ends[:-1]], within)
        return pairs

    def _sorted(self, scores: Array) -> _Sorted:
        order = np.argsort(scores[self._document])
        order = order[np.argsort(self._segment_of[order], kind="stable")]
        document = self._document[order]
        digit, cell = self._digit[order].astype(np.intp), self._cell[order].astype(np.intp)
        return _Sorted(document, scores[document], self._weight[order], digit, cell)

    def _running(self, entries: _Sorted, values: Array) -> Array:
        """[d, c, p]: the total over the entries before position p, of cell c and a digit below d."""
        table = np.zeros((self._digits + 1, self._cells, len(values) + 1), values.dtype)
        table[entries.digit + 1, entries.cell, np.arange(1, len(values) + 1)] = values
        np.cumsum(table[1:], axis=2, out=table[1:])
        for digit in range(2, len(table)):
            table[digit] += table[digit - 1]
        return table

    def _row(self, digit: Array | int) -> Array:
        """Cells x entries: where that digit's totals start in the flattened running table."""
        length = len(self._document) + 1
        return digit * (self._cells * length) + length * np.arange(self._cells)[:, None]

    def in_order(self, scores: Array) -> Array:
        """Per class, the share of its weight that is in order.

        `beaten` is cells x entries: the weight of the less relevant entries of that cell and the same
        segment that score lower, plus half the weight of those that tie.
        """
        entries, cells = self._sorted(scores), self._cells
        table, row = self._running(entries, entries.weight).ravel(), self._row(entries.digit)
        new = np.ones(len(entries.score) + 1, bool)
        score, segment = entries.score, self._segment
        new[1:-1] = (score[1:] != score[:-1]) | (segment[1:] != segment[:-1])
        ties, tie = np.flatnonzero(new), np.cumsum(new[:-1])
        beaten = (table[row + ties[tie - 1]] + table[row + ties[tie]]) / 2
        beaten -= table[row + self._ends[self._segment]]
        slots = (self._query * cells + entries.cell) * cells + np.arange(cells)[:, None]
        right = np.bincount(slots.ravel(), (beaten * entries.weight).ravel(), self._size)
        return np.clip(right[self._held] / self.weight, 0, 1)

    def slopes(self, signed: Array, scores: Array, squared: bool) -> tuple[Array, Array]:
        """Per document, the gradient and hessian of the pairs' loss. `signed` has an entry per class.

        A class weighs |signed|, and wants its pairs in order if signed < 0 and reversed otherwise.
        With `lead` the difference of a pair's scores in the wanted direction, its loss is
        max(MARGIN - lead, 0)^2 / 8 if `squared`, and max(MARGIN - lead, 0) / 2 if not. The hessian is
        always that of the squared hinge. `near` is cells x entries, and sums the partners within the
        margin: their weights in its real part, and their weighted scores in its imaginary part.
        """
        entries, cells, segment = self._sorted(scores), self._cells, self._segment.astype(np.intp)
        score = entries.score.astype(np.float64)
        # One pass sums both the weights and the weighted scores.
        table = self._running(entries, entries.weight * (1 + 1j * score)).ravel()
        key = score + segment * (np.ptp(score) + 2 * MARGIN)
        low, high = np.searchsorted(key, key - MARGIN), np.searchsorted(key, key + MARGIN)
        first, last = self._ends[segment], self._ends[segment + 1]
        pair_weight = np.zeros(self._size)
        pair_weight[self._held] = -signed / self.weight
        other, offset = np.arange(cells)[:, None], self._query * cells**2
        gradient, hessian = np.zeros((2, len(score)))
        for better in (True, False):
            # Positive where this entry should lead its partners in the other cell.
            first_cell, second_cell = (entries.cell, other) if better else (other, entries.cell)
            lead = pair_weight[offset + first_cell * cells + second_cell] * (1 if better else -1)
            start, end = np.where(lead > 0, low, first), np.where(lead > 0, last, high)
            row = self._row(entries.digit + (not better))
            near = table[row + end] - table[row + start]
            if not better:
                row = self._row(self._digits)
                near = table[row + end] - table[row + start] - near
            curved = (np.abs(lead) * near.real).sum(axis=0)
            hessian += curved
            gradient -= MARGIN * (lead * near.real).sum(axis=0)
            if squared:
                gradient += curved * score - (np.abs(lead) * near.imag).sum(axis=0)
        document, scale = entries.document, entries.weight / 4
        hessian = np.maximum(hessian, 0) * scale
        return np.bincount(document, gradient * scale), np.bincount(document, hessian)
