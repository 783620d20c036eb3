"""The margin: how far inside its bounds a model aims, and how much loss that is worth.

Every solver minimises

    loss + worth * (1 - s)    subject to    h_j + s * margin * se_j <= 0,   0 <= s <= 1,

where se_j is constraint j's standard error and s is the share of the margin that is kept. At the
optimum s = 1, unless the margin's price at the Lagrange multipliers, sum_j lambda_j * margin * se_j,
passes `worth`. So a model gives up margin before it gives up more loss than that.
"""

from dataclasses import dataclass

from evenhand.utils.checks import Array
from evenhand.utils.numeric import dot

OVERSHOOT = 0.1
"""Standard errors that solvers aim further inside, since a search lands on either side of its aim."""

LIFT_SHARE, MIN_WORTH = 0.3, 0.002
"""Of a weak model's lead over a constant that meets the rules, the margin may cost only this share."""


@dataclass(frozen=True)
class Margin:
    """`size` is in standard errors, and `max_worth` is the most loss that it may cost."""

    size: float = 0.0
    max_worth: float = 1.0

    def worth(self, lift: float) -> float:
        """The loss that the margin may cost a model which leads a constant by `lift`."""
        return min(max(LIFT_SHARE * lift, MIN_WORTH), self.max_worth)

    def aim(self, usable: Array, multipliers: Array, worth: float) -> float:
        """The share of the `usable` margins to aim at, under these multipliers."""
        price = dot(multipliers, usable)
        return 1.0 if price <= worth or not self.size else worth / price


NO_MARGIN = Margin()
