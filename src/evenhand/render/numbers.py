"""Numbers as text."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Style:
    """Writes the figures of one column alike: with so many `places`, or else with an exponent."""

    places: int | None = 4

    @classmethod
    def of(cls, values: Any) -> "Style":
        """Four places, but more for small values, and fewer for large values that lie far apart."""
        values = np.asarray(values, float)
        values = values[np.isfinite(values)]
        if not (size := np.abs(values).max(initial=0)):
            return cls()
        if not 1e-7 <= size < 1e15:
            return cls(None)
        if size < 10:
            return cls(max(4, 2 - _exponent(size)))
        return cls(min(max(4 - _exponent(size), 1 - _exponent(np.ptp(values) or size), 0), 4))

    def __call__(self, value: float, sign: str = "", fewer: int = 0) -> str:
        """`sign` is "+" for a change, and `fewer` takes places off."""
        if np.isnan(value):
            return "-"
        form = f".{3 - fewer}e" if self.places is None else f",.{max(self.places - fewer, 0)}f"
        return f"{value:{sign}{form}}"

    def interval(self, low: float, high: float) -> str:
        return "-" if np.isnan(low) else f"{self(low)} to {self(high)}"


def _exponent(size: float) -> int:
    return int(np.floor(np.log10(size)))


number = Style()
"""For rates and other figures near 1."""


def amount(value: float) -> str:
    """A lone figure of any size."""
    return Style.of([value])(value)


def percent(share: float) -> str:
    return f"{100 * share:.4g}%"
