"""Choosing among the models that a solver passed through, by one key for all solvers."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite
from typing import Any

from scipy.stats import rankdata

CONSTANT_PENALTY = 0.005
"""A nearly constant model is of no use, so it is chosen only if it has this much less loss."""
PAST_CONSTANT = 0.05
"""A band rules the constants out, so a model that meets the rules may lose this much more than they do."""


@dataclass(frozen=True)
class Iterate:
    """One model's record on the validation rows.

    `loss` is the `error` under the learner's class weights. `violation` is as an audit measures it.
    `constant` marks a nearly constant model, and `missed` is the share of the margin that the model
    lacks. `penalized_loss`, if set, ranks the models that miss the rules. `outside` is how far the
    model lies outside the band of `max_share_change`.
    """

    loss: float
    error: float
    violation: float
    constant: bool
    missed: float
    penalized_loss: float | None = None
    outside: float = 0.0

    @property
    def met(self) -> bool:
        return self.violation <= 0

    def cost(self, max_cost: float) -> float:
        """The loss, plus `max_cost` for a whole margin missed.

        A nearly constant model gets no credit for its margin, which it has by deciding nothing.
        """
        return self.loss + (
            max_cost + CONSTANT_PENALTY if self.constant else max_cost * self.missed
        )

    def key(self, max_cost: float) -> tuple[float, float, float]:
        """Models inside the band come first, and of those the ones that meet the rules, by their cost."""
        return self.outside, self.penalized_loss or max(self.violation, 0), self.cost(max_cost)

    def useful_key(self, max_cost: float) -> tuple[float, bool, float]:
        """As `key`, but models that miss the rules are ranked by their loss plus their violation."""
        missing = self.loss + self.violation
        return self.outside, not self.met, self.cost(max_cost) if self.met else missing


def balanced(iterates: Sequence[Iterate]) -> int:
    """Cotter et al.'s best iterate: the one whose worse rank, by loss or by violation, is best."""
    losses = [iterate.loss for iterate in iterates]
    ranks = rankdata([losses, [max(iterate.violation, 0) for iterate in iterates]], "min", axis=1)
    return min(range(len(losses)), key=lambda at: (ranks[:, at].max(), losses[at], -at))


def history_of(iterates: Sequence[Iterate], *chosen: int) -> list[dict[str, Any]]:
    return [
        {
            "step": position + 1,
            "error": iterate.error,
            "violation": iterate.violation if isfinite(iterate.violation) else None,
            "chosen": position in chosen,
        }
        for position, iterate in enumerate(iterates)
    ]
