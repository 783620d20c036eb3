"""What a model's decisions on new rows come to, beside those of the plain model."""

import re

import numpy as np

import evenhand as eh
from benchmarks.sweep_jobs import NEW_PER_TRAINING_ROW

NEARLY_CONSTANT = 0.1
"""A model is nearly constant if it has less than this share of the plain model's rarer decisions."""
BAND, DRAWS = 1.5, 2000
DENOMINATORS = {
    "selection_rate": lambda y, decisions: np.ones(len(y), bool),
    "recall": lambda y, decisions: y == 1,
    "false_positive_rate": lambda y, decisions: y == 0,
    "precision": lambda y, decisions: decisions == 1,
    "false_omission_rate": lambda y, decisions: decisions == 0,
}


def audited(rules, data, decisions):
    return eh.audit(rules, data.y, 1 * decisions, sensitive_features=data.S)


def members(names, cells, columns):
    """Groups x cells, from the groups' names: "a", or "two=a, other=b"."""

    def member(name):
        terms = [term.split("=", 1) for term in re.split(r", (?=\w+=)", name)]
        pairs = terms if len(columns) > 1 else [(columns[0], name)]
        return np.all([cells[column] == value for column, value in pairs], axis=0)

    return np.array([member(name) for name in names], float)


def equal_rates(metric, columns, frame, test, decisions):
    """Draws x groups of the new rows' rates, and their standard errors, under the ceiling's model.

    That model gives every group the same rate on its training rows. Its rates on new rows differ only
    by the sampling error of both sets of rows. The last column is the overall rate.
    """
    counted = DENOMINATORS[metric](test.y, decisions)
    selects = metric not in ("precision", "false_omission_rate")
    rate = (decisions if selects else test.y)[counted].mean() if counted.any() else 0.0
    sizes = test.S[counted].groupby(columns, observed=True).size()
    inside = members(frame.group, sizes.index.to_frame(index=False).astype(str), columns)
    inside = np.r_[inside, np.ones((1, len(sizes)))]
    variance, rows = rate * (1 - rate), (inside @ sizes.to_numpy()).clip(1)
    noise = np.random.default_rng(len(metric)).normal(size=(DRAWS, len(sizes)))
    noise *= np.sqrt(variance * sizes.to_numpy() * (1 + NEW_PER_TRAINING_ROW))
    return rate + noise @ inside.T / rows, np.sqrt(variance / rows)


def ceiling(metrics, bound, columns, audit, test, decisions):
    """The chance that a model with exactly equal rates on its training rows holds on the new rows."""
    holds, frame = np.ones(DRAWS, bool), audit.to_frame()
    for metric, (_, part) in zip(metrics, frame.groupby("rule", sort=False), strict=True):
        rates = equal_rates(metric, columns, part, test, decisions)[0][:, :-1]
        low, high = rates.min(axis=1), rates.max(axis=1)
        holds &= high - low <= bound["gap"] if "gap" in bound else low >= bound["ratio"] * high
    return holds.mean()


def past_the_bound(metric, bound, audit, test, decisions):
    """Of many groups against the overall rate: the worst violation, and the share past two standard
    errors. The noise floor of each is its mean under the ceiling's model.
    """
    frame = audit.to_frame()
    drawn, errors = equal_rates(metric, list(test.S), frame, test, decisions)
    apart = drawn[:, :-1] - drawn[:, -1:]
    floor = (apart if bound.get("side") == "above" else np.abs(apart)) - bound["gap"]
    return {
        "groups": len(frame),
        "worst": frame.violation.max(),
        "floor of worst": floor.max(axis=1).mean(),
        "past 2 errors": np.mean(frame.violation > 2 * errors[:-1]),
        "floor of past": np.mean(floor > 2 * errors[:-1]),
    }


def beside_plain(test, decisions, plain):
    """Accuracy, recall and the share selected. `plain` has the plain model's decisions."""
    rarer = int(plain.mean() < 0.5)
    own, usual = np.mean(decisions == rarer), np.mean(plain == rarer)
    # The band is set on the training rows, so both shares have the sampling error of that many rows.
    error = np.sqrt((1 + NEW_PER_TRAINING_ROW) * (own + usual) / len(plain))
    return {
        "accuracy": 100 * np.mean(decisions == test.y),
        "points lost": 100 * (np.mean(plain == test.y) - np.mean(decisions == test.y)),
        "share / plain": own / usual,
        "recall / plain": decisions[test.y == 1].mean() / plain[test.y == 1].mean(),
        "outside the band": not usual / BAND - 2 * error <= own <= usual * BAND + 2 * error,
        "nearly constant": own < NEARLY_CONSTANT * usual,
    }
