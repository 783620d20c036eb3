"""FairFictitiousPlay (Kearns et al. 2018) for error-rate constraints, with a brute-force auditor.

The multiplier paper's code for this baseline is not public; this follows its appendix D.1.
"""

import numpy as np

RADII = (1, 5, 10)


def fictitious_play(X, y, members, slack, radius, rounds, steps=250):
    """The weights of each round's linear model. `members` is groups x rows."""
    X, sign = np.column_stack([X, np.ones(len(X))]).astype(np.float32), 2 * y - 1
    slopes = members / members.sum(axis=1, keepdims=True) - 1 / len(y)
    plays, wrong, models = np.zeros(len(members)), np.zeros(len(y)), []
    theta = np.zeros(X.shape[1], np.float32)
    for done in range(1, rounds + 1):
        weights = 1 / len(y) + plays @ slopes / max(done - 1, 1)
        target, size = (
            (np.sign(weights) * sign).astype(np.float32),
            np.abs(weights).astype(np.float32),
        )
        squares = np.full_like(theta, 0.1)
        for _ in range(steps):  # Adagrad on the hinge loss
            gradient = -(size * target * (target * (X @ theta) < 1)) @ X
            squares += gradient**2
            theta = theta - 0.1 * gradient / np.sqrt(squares)
        models.append(theta)
        wrong += (X @ theta > 0) != y
        violations = slopes @ wrong / done - slack
        plays[violations.argmax()] += radius * (violations.max() > 0)
    return np.array(models)


def chances(models, X):
    """How often the uniform mixture decides 1."""
    return (models[:, :-1] @ X.T + models[:, -1:] > 0).mean(axis=0)
