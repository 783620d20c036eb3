"""The last resort of a search: a weighted mean of the scores of models that each miss the rules.

A learner's answer can jump over the whole band that a rule allows. The mean of the scores on either
side of the jump moves through it.
"""

from dataclasses import replace

import numpy as np

from evenhand.solvers.data import ConstrainedData
from evenhand.solvers.selection import Iterate, best
from evenhand.utils.checks import Array

SHARES = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5)
MAX_PASSES = 12


def blend(validation: ConstrainedData, scores: Array) -> tuple[Array, Iterate]:
    """Weights for the models (rows of `scores`): from the best one, step towards others while it helps."""
    corners = np.eye(len(scores))
    options = list(corners)
    previous = None
    for done in range(MAX_PASSES):
        records = [Iterate.of(validation.evaluate(weights @ scores)) for weights in options]
        chosen = best([replace(r, violation=np.inf) if r.constant else r for r in records])
        weights, found = options[chosen], records[chosen]
        if found.met and not found.constant:
            break
        shares = np.array(SHARES) if found != previous else np.linspace(0.01, 0.99, 15 + 7 * done)
        options = [weights + share * (corner - weights) for corner in corners for share in shares]
        options.append(weights)
        previous = found
    return weights, found
