"""The precision in which a pipeline's steps compute.

The graph holds doubles. scikit-learn and NumPy compute in singles or halves if they are given those,
or small integers. A sum, product, quotient or square root of doubles that is then rounded equals
theirs to the last bit. That matters where a later threshold is itself a value of the training rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from evenhand.artifacts.onnx.functions import halves, singles
from evenhand.artifacts.onnx.graph import Graph, Value, where
from evenhand.data.tables import DataTable
from evenhand.utils.checks import Array

BITS = {"float16": 16, "halffloat": 16, "float32": 32, "float": 32}


@dataclass(frozen=True)
class Precision:
    """`bits` has each output's width: for usual rows and, if any, for the graph's `wide` rows."""

    graph: Graph
    bits: Sequence[Array]

    @classmethod
    def of(cls, graph: Graph, outputs: Sequence[Any]) -> "Precision":
        """From what a step has given for the example rows. Without those, all is in doubles."""
        return cls(graph, list(map(_bits, outputs)) or [np.array([64])])

    def is_narrow(self, column: int | None = None) -> bool:
        bits = self.bits[0]
        return bool((bits if column is None or len(bits) == 1 else bits[column]).min() < 64)

    def rounded(self, values: Any, as_singles: Value | None = None) -> Value:
        """A matrix or a row of constants, as the step holds it. `as_singles` is ready rounded."""
        if not isinstance(values, Value):
            values = self.graph.constant(values, np.float64)
        usual, *others = (_rounded(values, bits, as_singles) for bits in self.bits)
        if self.graph.wide is None or not others or np.array_equal(self.bits[0], self.bits[1]):
            return usual
        return where(self.graph.wide, others[0], usual)


def _bits(output: Any) -> Array:
    """One entry if all columns agree."""
    names = [output.dtype.name] if sparse.issparse(output) else DataTable(output, "X").dtypes()
    bits = np.array(
        [BITS.get(name.lower().removesuffix("[pyarrow]"), 64) for name in names or [""]]
    )
    return bits if np.ptp(bits) else bits[:1]


def _rounded(values: Value, bits: Array, as_singles: Value | None) -> Value:
    found = values
    for width in np.unique(bits[bits < 64]):
        narrow = (as_singles or singles(values)) if width == 32 else halves(values)
        chosen = values.graph.constant(bits == width)
        found = where(chosen, narrow, found) if len(bits) > 1 else narrow
    return found
