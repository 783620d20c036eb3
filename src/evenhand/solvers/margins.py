"""The margin: how far inside its bounds a model aims, and how much loss that may cost.

Every solver minimises

    loss + max_margin_cost * (1 - s)    subject to    h_j + s * margin * se_j <= 0,   0 <= s <= 1,

where se_j is constraint j's standard error and s is the share of the margin that is kept. At the
optimum s = 1, unless the margin's price at the Lagrange multipliers, sum_j lambda_j * margin * se_j,
passes `max_margin_cost`. So a model gives up margin before it gives up more loss than that.
"""

from dataclasses import dataclass

from evenhand.utils.checks import Array
from evenhand.utils.numeric import dot

OVERSHOOT = 0.1
"""Standard errors that solvers aim further inside, since a search lands on either side of its aim."""

LIFT_SHARE, MIN_COST = 0.3, 0.002
"""The margin may cost this share of a model's lead over a constant, so that it cannot make a weak model
useless. It may always cost `MIN_COST`, so that a model with no lead keeps a margin that is nearly free."""


@dataclass(frozen=True)
class Margin:
    """`size` is in standard errors, and `cost_cap` is the most loss that the margin may ever cost."""

    size: float = 0.0
    cost_cap: float = 1.0
    automatic: bool = False
    """Whether this is the task's default, which neither the user nor a certificate asked for."""
    min_cost: float = MIN_COST

    def is_near(self, shortfalls: Array, errors: Array) -> bool:
        """Whether a search may stop: no constraint with a standard error lacks over a fifth of this."""
        return not self.size or bool((shortfalls <= self.size / 5 * errors)[errors > 0].all())

    def max_cost(self, lift: float) -> float:
        """The loss that the margin may cost a model which leads a constant by `lift`."""
        return min(max(LIFT_SHARE * lift, self.min_cost), self.cost_cap)

    def aim(self, usable: Array, multipliers: Array, max_cost: float) -> float:
        """The share of the `usable` margins to aim at, under these multipliers."""
        price = dot(multipliers, usable)
        return 1.0 if price <= max_cost or not self.size else max_cost / price


NO_MARGIN = Margin()
