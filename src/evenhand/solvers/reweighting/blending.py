"""The last resort of a search: a weighted mean of the scores of models that each miss the rules.

A learner's answer can jump over the whole band that a rule allows. The mean of the scores on either
side of the jump moves through it.
"""

import numpy as np

from evenhand.solvers.base import Problem
from evenhand.solvers.selection import Iterate
from evenhand.utils.checks import Array

SHARES = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5)
MAX_PASSES = 12


def blend(problem: Problem, scores: Array) -> tuple[Array, Iterate]:
    """Weights for the models (rows of `scores`): from the best one, step towards others while it helps."""
    corners = np.eye(len(scores))
    options = list(corners)
    previous = None
    for done in range(MAX_PASSES):
        records = [
            problem.record(problem.validation.evaluate(weights @ scores)) for weights in options
        ]
        chosen = min(range(len(records)), key=lambda at: (records[at].constant, records[at].key(0)))
        weights, found = options[chosen], records[chosen]
        if found.met and not found.constant:
            break
        shares = np.array(SHARES) if found != previous else np.linspace(0.01, 0.99, 15 + 7 * done)
        options = [weights + share * (corner - weights) for corner in corners for share in shares]
        options.append(weights)
        previous = found
    return weights, found
