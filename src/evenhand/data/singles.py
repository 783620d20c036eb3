"""Numbers in single precision, which stand for the shortest decimals that round to them.

As a single, 0.7 is 0.699999988, and a CSV file of the same column says 0.7. They are one number.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from evenhand.utils.checks import Array

MAX_WHOLE = 2**24
"""Above this, neighbouring singles are different whole numbers."""


def as_written(singles: pa.Array) -> pa.Array:
    """The doubles that a text file of these singles gives."""
    return singles.cast(pa.string()).cast(pa.float64())


def both_forms(points: Sequence[float] | Array) -> Array:
    """2 x points: the lower and the higher of each point's forms, as a single and as a decimal.

    A point that is neither a single nor the decimal of one has only its own form.
    """
    points = np.asarray(points, float)
    singles = np.clip(points, -MAX_WHOLE, MAX_WHOLE).astype(np.float32)
    forms = np.array([singles, as_written(pa.array(singles))], float)
    return np.sort(np.where((forms == points).any(axis=0), forms, points), axis=0)


def lower_edges(points: Sequence[float] | Array) -> Array:
    """Edges that a value at one of the points reaches in either form."""
    return both_forms(points)[0]
