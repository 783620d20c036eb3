"""The Seldonian classifier of Thomas et al., for the gap between two selection rates.

The search starts at a logistic regression and stops after `GENERATIONS` at the latest. A model
must pass with confidence 1 - `DELTA`, so small groups push it towards a constant decision.
"""

import numpy as np
from scipy import stats
from sklearn.linear_model import LogisticRegression

DELTA = 0.05
SAFETY_SHARE = 0.6
GENERATIONS = 1000
BARRIER = 100_000
STEP = 0.05


def train(data, gap, seed):
    """The weights of a linear model that passes the safety test, or None."""
    candidate, safety = data.split(seed, (1 - SAFETY_SHARE, SAFETY_SHARE))
    sizes = np.bincount(safety.S["group"], minlength=2)
    weights = _search(candidate, sizes, gap, seed)
    rates = _averaging(safety) @ decisions(weights[None], safety.X)
    return weights if _gap_bound(rates, sizes)[0] <= gap else None


def decisions(weights, X):
    """A decision per row, in one column per model if `weights` has several. The intercept is last."""
    weights = weights.astype(X.dtype)
    return X @ weights[..., :-1].T + weights[..., -1] > 0


def _search(candidate, safety_sizes, gap, seed):
    """The model with the fewest errors among those that are predicted to pass."""
    from cmaes import CMA

    start = LogisticRegression(max_iter=200).fit(candidate.X, candidate.y)
    search = CMA(np.append(start.coef_, start.intercept_).astype(float), STEP, seed=seed)
    averaging, positive = _averaging(candidate), candidate.y[:, None] == 1
    best, lowest = None, np.inf
    for _ in range(GENERATIONS):
        models = np.array([search.ask() for _ in range(search.population_size)])
        decided = decisions(models, candidate.X)
        bounds = _gap_bound(averaging @ decided, safety_sizes, widening=2)
        costs = np.where(bounds <= gap, (decided != positive).mean(axis=0), BARRIER + bounds)
        search.tell(list(zip(models, costs, strict=True)))
        if costs.min() < lowest:
            best, lowest = models[costs.argmin()], costs.min()
        if search.should_stop():
            break
    return best


def _averaging(data):
    """The matrix that takes decisions to the two groups' selection rates."""
    group = data.S["group"].to_numpy()
    members = np.stack([~group, group]).astype(np.float32)
    return members / members.sum(axis=1, keepdims=True)


def _gap_bound(rates, sizes, widening=1):
    """An upper confidence bound on the gap, from a two-sided t interval for each group's rate."""
    freedom = sizes[:, None] - 1
    errors = np.sqrt((rates * (1 - rates)).clip(0) / freedom)
    margin = (stats.t.ppf(1 - DELTA / 4, freedom) * errors).sum(axis=0)
    return abs(rates[0] - rates[1]).astype(float) + widening * margin
