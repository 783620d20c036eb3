"""Audits of scores: how often their verdicts are wrong at the bound, and how long they take.

A population is a table of groups x scores with each cell's mass, so its true rates are exact sums.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

import evenhand as eh
from benchmarks.harness import Bench, show, timed
from evenhand.audits.result import Role

GRID = np.linspace(-5, 5, 4001)
HAIR = 1e-6


def shifted(shares, shifts=(0, 0.4, 0.2, 0.2, 0.2), spread=1):
    scales = np.r_[1, np.full(len(shares) - 1, spread)]
    mass = stats.norm.pdf(GRID, np.vstack(shifts[: len(shares)]), scales[:, None])
    return expit(2 * GRID), np.c_[shares] * mass / mass.sum(axis=1, keepdims=True)


def flat(shares):
    """The groups differ only in the top and the bottom twentieth, so every cutoff is on the bound."""
    mass = np.ones((len(shares), 4000))
    mass[0, :200], mass[0, -200:] = 2, 0
    return np.linspace(0, 1, 4000), np.c_[shares] * mass / 4000


def banded(shares):
    """Ten scores. Each band ends just inside a whole ten percent, where a sample often misses it."""
    mass = shifted(shares)[1]
    band = np.minimum(10.001 * np.cumsum(mass.sum(axis=0)[::-1]), 9).astype(int)[::-1]
    return np.linspace(0.95, 0.05, 10), np.array([np.bincount(band, row) for row in mass])


def skewed(shares):
    scores, mass = shifted(shares)
    return scores**6, mass


POPULATIONS = {
    "shifted": shifted,
    "flat": flat,
    "crossing": partial(shifted, spread=0.3),
    "ten bands": banded,
    "skewed": skewed,
}
SIZES = {"100 + 100": (100, 100), "50 + 950": (50, 950), "5,000 + 5,000": (5000, 5000)}
SIZES["five groups of 2,000"] = (2000,) * 5
FORMS = {  # a metric, the kind of bound, and the shares
    "gap, 10% to 70%": ("selection_rate", "gap", (0.1, 0.7)),
    "gap, 10% to 70%, weights": ("selection_rate", "gap", (0.1, 0.7)),
    "gap, 10% to 70%, persons": ("selection_rate", "gap", (0.1, 0.7)),
    "gap, at 30%": ("selection_rate", "gap", 0.3),
    "ratio, 30% to 70%": ("selection_rate", "ratio", (0.3, 0.7)),
    "recall gap, 10% to 30%": ("recall", "gap", (0.1, 0.3)),
    "precision bound, 20% to 40%": ("precision", "at_least", (0.2, 0.4)),
}


def true_figure(scores, mass, metric, kind, top):
    """The population's worst gap, ratio or rate. A score is its row's chance of a positive label."""
    order = np.argsort(-scores)
    mass, positive = mass[:, order], (mass * scores)[:, order]
    shares = np.arange(round(100 * np.min(top)), round(100 * np.max(top)) + 1) / 100
    taken = np.searchsorted(np.cumsum(mass.sum(axis=0)), shares + 1e-12, "right") - 1
    selected, found = (part.cumsum(axis=1)[:, taken] for part in (mass, positive))
    rates = {
        "selection_rate": selected / mass.sum(axis=1, keepdims=True),
        "recall": found / positive.sum(axis=1, keepdims=True),
        "precision": found / selected,
    }[metric]
    low, high = rates.min(axis=0), rates.max(axis=0)
    return {"gap": (high - low).max(), "ratio": (low / high).min(), "at_least": low.min()}[kind]


def wrong_verdicts(rule_at, truth, tighter, samples):
    """The shares of wrong verdicts with the bound a hair to either side of the `truth`.

    A certificate tests each constraint at the whole risk, so it is the harder case for "confirmed".
    """
    found = []
    for sample in samples:
        kept, broken = (
            eh.audit(rule_at(truth + side * tighter), **sample) for side in (-HAIR, HAIR)
        )
        certificate = replace(broken, role=Role.CERTIFICATION)
        found.append((kept.verdict == "violated", certificate.verdict == "confirmed"))
    return dict(zip(("violated", "certified"), np.mean(found, axis=0), strict=True))


def declare(metric, kind, bound, **options):
    return (eh.Parity if kind in ("gap", "ratio") else eh.Bound)(
        metric, "g", **{kind: bound}, **options
    )


def over_cutoffs(_, form, population, sizes, trials):
    rows, (metric, kind, top) = sum(SIZES[sizes]), FORMS[form]
    scores, mass = POPULATIONS[population](np.array(SIZES[sizes]) / rows)
    random = np.random.default_rng(0)
    # Weights that rise with the score: those rows are sampled less often, and count for more.
    weight = 1 + 4 * scores if "weights" in form else np.ones(len(scores))
    chance, each = (mass / weight).ravel(), 4 if "persons" in form else 1

    def sample():
        drawn = random.choice(mass.size, rows, p=chance / chance.sum()).repeat(each)
        group, at = np.divmod(drawn, len(scores))
        labels, person = random.random(len(at)) < scores[at], np.arange(len(at)) // each
        given = {"sample_weight": weight[at], "person": person if each > 1 else None}
        return dict(
            y_true=labels, y_pred=None, y_score=scores[at], sensitive_features=group, **given
        )

    truth, rule_at = (
        true_figure(scores, mass, metric, kind, top),
        partial(declare, metric, kind, top=top),
    )
    samples = (sample() for _ in range(trials))
    return wrong_verdicts(rule_at, truth, -1 if kind == "gap" else 1, samples)


def worst(runs, by):
    names = {"violated": "kept, called violated", "certified": "broken, certified"}
    show(runs.groupby(by, sort=False)[list(names)].max().rename(columns=names))


def cutoffs(bench):
    """Wrong verdicts over cutoffs: the highest share among the populations and sizes"""
    trials = [20 if bench.quick else 200]
    runs = bench.grid(over_cutoffs, form=FORMS, population=POPULATIONS, sizes=SIZES, trials=trials)
    for by in ("form", "population", "sizes"):
        worst(runs, by)


LAWS = {
    "normal": stats.norm(),
    "rare probabilities": stats.beta(0.2, 4),
    "exponential": stats.expon(scale=100),
    "lognormal": stats.lognorm(1.5, scale=100),
    "Student, 3 degrees": stats.t(3),
    "Pareto, index 2.5": stats.pareto(2.5),
}
MEANS = {
    "upper bound": ("mean_score", "at_most"),
    "lower bound": ("mean_score", "at_least"),
    "upper bound, weights": ("mean_score", "at_most"),
    "gap": ("mean_score", "gap"),
    "standardised gap": ("standardized_mean_score", "gap"),
}


def of_means(_, form, law, rows, trials):
    """For a gap, the group of `rows` has the law, and one ten times as large has it at half the scale."""
    (metric, kind), random, scores = MEANS[form], np.random.default_rng(0), LAWS[law]
    mean, variance = scores.mean() + (scores.mean() == 0), scores.var()
    group = np.repeat([0, 1], [rows, 10 * rows * (kind == "gap")])
    truth = mean / 2 if kind == "gap" else mean
    if form == "standardised gap":
        truth /= np.sqrt(variance * (1 + 10 / 4) / 11 + 10 / 121 * truth**2)

    def sample():
        drawn = scores.rvs(len(group), random_state=random) + mean - scores.mean()
        weights = random.lognormal(size=len(group)) if "weights" in form else None
        given = {"y_pred": drawn / (1 + group), "sample_weight": weights}
        return {"y_true": None, "sensitive_features": group, **given}

    samples = (sample() for _ in range(trials))
    return wrong_verdicts(
        partial(declare, metric, kind), truth, 1 if kind == "at_least" else -1, samples
    )


def means(bench):
    """Wrong verdicts about means of scores: the highest share among the other settings"""
    trials = [20 if bench.quick else 500]
    runs = bench.grid(of_means, form=MEANS, law=LAWS, rows=[5, 30, 1000], trials=trials)
    for by in ("form", "law", "rows"):
        worst(runs, by)


ERRORS = ("mean_residual", "mean_absolute_error", "mean_squared_error")
DESIGNS = ("rows", "weights", "persons")


def true_error(metric, sigma):
    """Of a label exp(sigma Z) that is predicted by 0.8 of its mean."""
    law = stats.lognorm(sigma)
    mean, guess = law.mean(), 0.8 * law.mean()
    below = guess * law.cdf(guess) - mean * stats.norm.cdf(np.log(guess) / sigma - sigma)
    found = mean - guess, mean - guess + 2 * below, law.var() + (mean - guess) ** 2
    return found[ERRORS.index(metric)]


def of_errors(_, metric, kind, sigma, design, rows, trials):
    """Log-normal labels. For a gap, a group ten times as large has them at half the scale.

    Each of `rows` persons has four rows, which share 80% of the variance of the label's logarithm.
    """
    random, each = np.random.default_rng(0), 4 if design == "persons" else 1
    group = np.repeat([0, 1], [rows * each, 10 * rows * each * (kind == "gap")])
    scale, person = 1000 / (1 + group), np.arange(len(group)) // each
    power = 2 if metric == "mean_squared_error" else 1
    truth = true_error(metric, sigma) * (1000**power - 500**power * (kind == "gap"))

    def sample():
        shared, own = random.normal(size=(2, len(group)))
        labels = scale * np.exp(sigma * (0.8**0.5 * shared[person] + 0.2**0.5 * own))
        return {
            "y_true": labels,
            "y_pred": scale * 0.8 * np.exp(sigma**2 / 2),
            "sensitive_features": group,
            "sample_weight": random.lognormal(size=len(group)) if design == "weights" else None,
            "person": person if each > 1 else None,
        }

    samples, tighter = (sample() for _ in range(trials)), truth if kind == "at_least" else -truth
    return wrong_verdicts(partial(declare, metric, kind), truth, tighter, samples)


def errors(bench):
    """Wrong verdicts about errors on log-normal labels: the highest share among the other settings"""
    settings = {"metric": ERRORS, "kind": ["at_most", "at_least", "gap"], "sigma": [0.5, 1, 1.5]}
    settings |= {"design": DESIGNS, "rows": [30, 1000]}
    runs = bench.grid(of_errors, **settings, trials=[10 if bench.quick else 400])
    for by in (["metric", "sigma"], "kind", "design", "rows"):
        worst(runs, by)


def one_audit(_, case, rows):
    random = np.random.default_rng(0)
    group = random.integers(5 if "five" in case else 2, size=rows)
    scores = expit(random.normal(0.2 * group - 1))
    labels, column = random.random(rows) < scores, pd.Series(group)
    if "categorical" in case or "text" in case:
        column = column.map(dict(enumerate("abcde"))).astype(
            "str" if "text" in case else "category"
        )
    rule = eh.Parity("recall" if "recall" in case else "selection_rate", "g", gap=0.1, top=(0, 1))
    at_one, given = rule.amended(top=None), {"sensitive_features": {"g": column}}
    given["sample_weight"] = random.lognormal(size=rows) if "weights" in case else None
    given["person"] = np.arange(rows) // 4 if "persons" in case else None
    works = {
        "seconds": lambda: eh.audit(rule, labels, None, y_score=scores, **given).to_frame(),
        "sorts": partial(np.sort, scores),
        "argsorts": scores.argsort,
        "audits of decisions": lambda: eh.audit(at_one, labels, scores > 0.5, **given).to_frame(),
    }
    audit, *others = np.min([[timed(work)[1] for work in works.values()] for _ in range(7)], axis=0)
    return dict(zip(works, [audit, *audit / np.array(others)], strict=True))


def speed(bench):
    """An audit of scores over top=(0, 1), to its frame, against a sort of them (best of 7)"""
    cases = ["two groups", "five groups, categorical", "five groups, text, recall"]
    cases += ["two groups, weights", "two groups, persons"]
    show(bench.grid(one_audit, case=cases, rows=[10**5 if bench.quick else 10**6]))


if __name__ == "__main__":
    tables = {"cutoffs": cutoffs, "means": means, "errors": errors, "speed": speed}
    Bench("score_audits", tables, needs_data=False).main()
