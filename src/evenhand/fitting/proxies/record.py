"""The record of which features the rules acted through, and whether those features give the groups away."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from evenhand.utils.checks import Array

STRONG_SIGNAL = 0.7
"""The group signal from which a whole feature nearly gives the group away: an AUC of 0.85."""
MUCH, NAMED = 0.25, 0.05
"""The share of the change that proxies must carry together for a warning, and each to be named."""
SLIGHT = 0.05
"""A change of less than this many standard deviations of the scores is not warned of."""


@dataclass(frozen=True)
class Effect:
    """What each value, or range of values, of one feature adds to the two models' scores.

    For each value that nearly gives a group away, `groups` has the group's share of the value's rows,
    such as "97% f". `examples` names the commonest of those values, even if `values` pools them.
    """

    feature: str
    values: list[str]
    plain: Array
    fair: Array
    groups: list[str]
    examples: list[str]


@dataclass(frozen=True)
class Proxies:
    """An entry for each feature, largest share first, and the `effects` of the leading ones.

    `revealed` is the part of each share that rests on values which nearly give a group away, and
    `columns` names the sensitive column that each feature tells most about. `size` is the change in
    standard deviations of the plain model's scores, and `unit` is what the scores are.
    """

    features: list[str]
    shares: Array
    signals: Array
    revealed: Array
    columns: list[str]
    effects: list[Effect]
    size: float
    unit: str

    @property
    def exposed(self) -> Array:
        """For each feature, the share of the change that rests on the feature as a proxy."""
        return np.where(self.signals >= STRONG_SIGNAL, self.shares, self.revealed)

    @property
    def suspects(self) -> list[int]:
        """The positions of the proxies to warn of, the one that carries most first."""
        exposed = self.exposed
        if self.size < SLIGHT or exposed.sum() < MUCH:
            return []
        order = np.argsort(-exposed, kind="stable")
        return order[: max(np.count_nonzero(exposed >= NAMED), 1)].tolist()

    def stored(self) -> dict[str, Any]:
        """The record as plain data, for an archive."""
        return asdict(self)

    @classmethod
    def restored(cls, stored: dict[str, Any]) -> "Proxies":
        return replace(cls(**stored), effects=[Effect(**effect) for effect in stored["effects"]])
