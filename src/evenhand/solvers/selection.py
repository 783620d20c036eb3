"""Choosing among the models that a solver passed through."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, isfinite, sqrt
from typing import Any

import numpy as np
from scipy.stats import rankdata

from evenhand.solvers.data import Evaluation
from evenhand.utils.checks import Array
from evenhand.utils.numeric import dot


@dataclass(frozen=True)
class Iterate:
    """One model's record on the validation rows.

    `violation` is as an audit measures it. `margin_penalty` multipliers, in error, the distance by which
    the model misses its margins. `penalized_loss`, if set, ranks the models that miss the rules.
    """

    loss: float
    violation: float
    constant: bool
    margin_penalty: float = 0.0
    penalized_loss: float | None = None

    @classmethod
    def of(cls, evaluation: Evaluation, margin_penalty: float = 0.0) -> "Iterate":
        data, outcomes, point = evaluation.data, evaluation.outcomes, evaluation.point
        loss, worst = data.loss(outcomes), data.constraints.worst(point)
        penalized = data.penalized_loss(loss, point) if 0 < worst < inf else None
        return cls(loss, worst, data.is_constant(outcomes), margin_penalty, penalized)

    @property
    def met(self) -> bool:
        return self.violation <= 0

    @property
    def cost(self) -> float:
        return self.loss + self.margin_penalty


def margin_penalty(multipliers: Array, violations: Array, missing: float = 0.0) -> float:
    """Twice what the multipliers say closing these violations would cost, so that it pays to.

    Early in a run the multipliers are still too low, so a margin that is plainly missed counts too.
    """
    return 2 * (dot(multipliers, np.maximum(violations, 0)) + missing)


def best(iterates: Sequence[Iterate]) -> int:
    """The best one that meets the rules, a constant one only as a last resort; else the nearest."""

    def rank(position: int) -> tuple[float, bool, float, int]:
        iterate = iterates[position]
        return (
            iterate.penalized_loss or max(iterate.violation, 0),
            iterate.constant,
            iterate.cost,
            -position,
        )

    return min(range(len(iterates)), key=rank)


def balanced(iterates: Sequence[Iterate]) -> int:
    """Cotter et al.'s best iterate: the one whose worse rank, by error or by violation, is best."""
    errors = [iterate.loss for iterate in iterates]
    ranks = rankdata([errors, [max(iterate.violation, 0) for iterate in iterates]], "min", axis=1)
    return min(range(len(errors)), key=lambda at: (ranks[:, at].max(), errors[at], -at))


def latest_good(iterates: Sequence[Iterate], rows: float) -> int:
    """The latest that meets the rules and is within a standard error of the best."""
    chosen = best(iterates)
    leader = iterates[chosen]
    if not leader.met or leader.constant:
        return chosen
    enough = leader.cost + sqrt(leader.loss * (1 - leader.loss) / rows)
    return max(
        position
        for position, iterate in enumerate(iterates)
        if iterate.met
        and not iterate.constant
        and iterate.cost <= enough
        and iterate.margin_penalty <= leader.margin_penalty + (enough - leader.cost) / 4
    )


def history_of(iterates: Sequence[Iterate], *chosen: int) -> list[dict[str, Any]]:
    return [
        {
            "step": position + 1,
            "error": iterate.loss,
            "violation": iterate.violation if isfinite(iterate.violation) else None,
            "chosen": position in chosen,
        }
        for position, iterate in enumerate(iterates)
    ]
