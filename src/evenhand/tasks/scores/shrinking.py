"""The floor under a regressor: its own predictions, drawn toward the best constant.

That narrows every gap between means, and keeps all ranks. So a rule on mean scores can always be met,
and a model under rules on ranks is never much worse than a constant.
"""

from dataclasses import replace

import numpy as np

from evenhand.solvers.base import Fallback, Problem, Solution
from evenhand.solvers.selection import Iterate, history_of
from evenhand.tasks.scores.data import ScoreData

SHARES = np.r_[np.arange(19, 0, -1) / 20, 0.02, 0.01, 0.001]
"""The shares of the scores' distance from the constant that are tried."""


def shrunk(
    problem: Problem, solution: Solution, own: Iterate, plainly: float
) -> tuple[Solution, Iterate]:
    """The best of those models if it meets the rules, and the `own` does not or is `plainly` worse."""
    data, scores = problem.validation, solution.validation_scores
    assert isinstance(data, ScoreData)
    assert scores is not None
    centre, worth, best = data.constant_score, problem.margin_worth(own.loss), None
    bar = own.key(worth)[1] - plainly if own.met else np.inf
    for share in SHARES:
        moved = centre + share * (scores - centre)
        if data.loss(data.outcomes(moved)) >= max(bar, own.loss):
            break  # the loss is convex in the share
        record = problem.record(data.evaluate(moved))
        if record.met and record.key(worth)[1] < bar:
            bar, best = record.key(worth)[1], (share, moved, record)
    if best is None:
        return solution, own
    share, moved, record = best
    history = [step | {"chosen": False} for step in solution.history]
    history.append(history_of([record], 0)[0] | {"step": len(history) + 1})
    model = solution.model.scaled(float(share), centre)
    return replace(
        solution,
        model=model,
        validation_scores=moved,
        history=history,
        margin_missed=record.missed,
        fallback=Fallback.SHRUNK,
    ), record
