"""Fair ranking: exposure, the first places, Tables 4 and 6 of the multiplier paper, and the cost.

`exposure` trains on 2,000 generated queries of 40 documents, under an exposure ratio of 0.95, a ratio of
0.8 in the first ten, or both, and tests on 4,000. No feature is the group, but one shows it by `proxy`
standard deviations. `shift` adds a multiple of a LightGBM classifier's probability of the group to
lambdarank's scores. That multiple is tuned on the test queries, until each of the rules' ratios is as high
as Evenhand's.

`dating` has the speed dating data: each chooser is a query, and the group is Asian partners, which is no
feature. People recur within an event, so each third of the events is ranked by a model that was trained
and validated on other events, in 10 splits. The rules are ratios of 0.98 for exposure and 0.95 in the
first five. DetGreedy reorders lambdarank's lists, and sees the group.

`floor` sets rules for each query beside their noise floor, on the test queries of such splits. That floor
is the unconstrained model's ranking with the groups shuffled within each query, and for pairwise errors
within each label, so that the ranker is perfectly fair. `past` is the share of the queries past the bound,
`violation` their mean excess with kept queries as 0. Ties are broken at random, since shared places would
flatter a coarse model.

In `tables`, `p90` is the 90th percentile over queries of the gap minus its bound. Means and standard
errors are over 5 splits, with two thirds of the queries for training and validation.

| Data | Queries | Group | Rule |
| --- | --- | --- | --- |
| MSLR sample | 58 | QualityScore2 above its 40th percentile | cross-group gap 0.25 |
| W3C | the 48 with known experts | gender | marginal gap 0.3 |
| MQ2008 | 116 | PageRank above its 40th percentile | cross-group gap 0.25 |

MSLR and MQ2008 keep the queries with two documents of each label in each group. The scorers are small,
because the paper's 128 units memorise these samples and then no rule binds: a network of 8 units with
weight decay, and 60 trees of 4 leaves. These sizes were chosen on this data. `per query` has a multiplier
network for the network, and a table for LightGBM. The paper's test errors and `p90` are 0.394 and 0.282
unconstrained, 0.400 and 0.246 on average, and 0.412 and 0.195 per query, on MSLR-WEB10K; and 0.470 and
0.325, 0.499 and 0.234, and 0.538 and 0.208 on W3C.

`planted` has 10,000 generated queries of 40 documents, whose labels tilt towards one group or the other by
the query's topic, with default settings, a gap of 0.25 and 2,000 test queries. `cost` has 100 trees, 100
documents a query and five grades, and Evenhand holds a quarter of the queries out.

With `MSLR-WEB10K/Fold1` in the data folder, `full` runs the paper's protocol: 1,000 training queries, 128
units, and 100,000 steps of one query. It takes the logarithm of the features, uses a squared hinge and a
ReLU multiplier network, and moves the multipliers of all queries every 50 steps. It has no figures here.
"""

from dataclasses import replace
from functools import cache, partial

import numpy as np
import pandas as pd
import torch
from lightgbm import LGBMClassifier, LGBMRanker
from scipy.optimize import brentq
from sklearn.base import clone

import evenhand as eh
from benchmarks import rankings
from benchmarks.baselines.det_greedy import det_greedy
from benchmarks.harness import Bench, mean_and_error, show, timed

METHODS = ["unconstrained", "on average", "per query"]
SETUPS = {  # metric, gap, and the hidden units of the multiplier model
    "MSLR sample": ("pairwise_error", 0.25, 64),
    "W3C": ("marginal_pairwise_error", 0.3, 8),
    "MQ2008": ("pairwise_error", 0.25, 64),
}
SCORERS = {  # small, since the paper's 128 units memorise these samples and then no rule binds
    "network": eh.torch.Classifier(
        (8,), steps=600, optimizer=partial(torch.optim.Adam, weight_decay=0.03), learning_rate=0.005
    ),
    "LightGBM": LGBMRanker(n_estimators=60, num_leaves=4, learning_rate=0.05, n_jobs=1, verbose=-1),
}


def booster():
    return LGBMRanker(n_estimators=100, n_jobs=1, verbose=-1)


def rules(method, metric="pairwise_error", gap=0.25):
    rule = eh.Parity(metric, "group", gap=gap, per_query=method.startswith("per query"))
    return [] if method == "unconstrained" else [rule]


def measured(model, train, test, metric="pairwise_error", gap=0.25):
    figures = {}
    for name, data in (("train", train), ("test", test)):
        found = eh.audit(
            rules("per query", metric, gap), data.y, model.predict(data.X), **data.options
        )
        found = found.measures([90])
        figures |= {f"{name} error": found["pairwise_error"], f"{name} p90": found["p90"]}
    return figures | {"test NDCG": found["ndcg"]}


def trained(train, method, estimator, setup, seed, **ascent):
    """As in the paper: the training queries steer and choose, aiming at the bound."""
    metric, gap, hidden = setup
    solver = None
    if isinstance(estimator, eh.torch.Classifier):
        model = eh.multipliers.Network((hidden,)) if method == "per query" else None
        solver = eh.solvers.Gradient(
            multipliers=model, every=50 if estimator.batch_size else 2, **ascent if model else {}
        )
    model = eh.FairRanker(
        estimator,
        rules=rules(method, metric, gap),
        solver=solver,
        holdout=0,
        margin=0,
        random_state=seed,
    )
    return model.fit(train.X, train.y, **train.options)


def one_split(folder, data, scorer, method, seed):
    train, test = rankings.public(folder, data).split(seed)
    model = trained(
        train, method, SCORERS[scorer], SETUPS[data], seed, optimizer="Adam", learning_rate=0.01
    )
    return measured(model, train, test, *SETUPS[data][:2])


def tables(bench):
    """The three methods on the public samples"""
    methods = {"network": [*METHODS, "per query, table"], "LightGBM": METHODS}
    runs = [
        bench.grid(
            one_split, data=[data], scorer=[scorer], method=methods[scorer], seed=bench.splits(5)
        )
        for data in SETUPS
        for scorer in SCORERS
    ]
    show(mean_and_error(pd.concat(runs), ["data", "scorer", "method"]))


def one_trial(folder, method, steps, seed):
    """Steps of one query each, on the first 1,000 training and 100 test queries."""
    folder = folder / "MSLR-WEB10K" / "Fold1"
    train = rankings.mslr(folder / "train.txt")[0].first(1000)
    test = rankings.mslr(folder / "test.txt", rankings.mslr(folder / "vali.txt")[1])[0].first(100)
    network = eh.torch.Classifier(
        (128,), steps=steps, batch_size=1, optimizer="Adagrad", learning_rate=0.05
    )
    return measured(trained(train, method, network, SETUPS["MSLR sample"], seed), train, test)


def full(bench):
    """The paper's protocol on MSLR-WEB10K"""
    if not (bench.data / "MSLR-WEB10K" / "Fold1").is_dir():
        print("Skipped: the data folder has no MSLR-WEB10K/Fold1.\n")
        return
    steps = [200 if bench.quick else 100_000]
    runs = bench.grid(one_trial, method=METHODS, steps=steps, seed=bench.splits(5))
    show(mean_and_error(runs.drop(columns="steps"), ["method"]))


def one_planting(_, queries, method, multipliers):
    train, test = rankings.planted(queries), rankings.planted(2000, seed=1)
    solver = eh.solvers.Boosting(multipliers=getattr(eh.multipliers, multipliers)())
    model = eh.FairRanker(booster(), rules=rules(method), solver=solver)
    figures = measured(model.fit(train.X, train.y, **train.options), train, test)
    found = eh.audit(rules("per query"), test.y, model.predict(test.X), **test.options).to_frame()
    past = found.violation.dropna()
    return figures | {
        "test mean violation": past.clip(lower=0).mean(),
        "test share past": (past > 0).mean(),
    }


def planted(bench):
    """A planted bias that depends on the query, with default settings"""
    queries = [1000 if bench.quick else 10_000]
    runs = [
        bench.grid(one_planting, queries=queries, method=METHODS, multipliers=["Table"]),
        bench.grid(
            one_planting, queries=queries, method=METHODS[2:], multipliers=["Linear", "Network"]
        ),
    ]
    show(pd.concat(runs).drop(columns="queries"))


def one_cost(_, documents, features):
    data = rankings.planted(documents // 100, 100, noise_features=features - 7)
    sizes = np.unique_counts(data.query).counts
    figures = {"lambdarank seconds": timed(lambda: booster().fit(data.X, data.y, group=sizes))[1]}
    for method in METHODS[1:]:
        model = eh.FairRanker(booster(), rules=rules(method))
        seconds = timed(lambda model=model: model.fit(data.X, data.y, **data.options))[1]
        figures[f"{method} / lambdarank"] = seconds / figures["lambdarank seconds"]
    return figures


def cost(bench):
    """CPU time against LightGBM's lambdarank, with 100 documents a query and five grades"""
    documents = [50_000 if bench.quick else 1_000_000]
    show(bench.grid(one_cost, documents=documents, features=[20, 136]), digits=2)


SEEN = {
    "exposure": eh.Parity("exposure", "group", ratio=0.95),
    "first 10": eh.Parity("selection_rate", "group", ratio=0.8, first=10),
    "first 5": eh.Parity("selection_rate", "group", ratio=0.8, first=5),
}


def ratios(scores, data, names):
    """Group 1's rates over group 0's, and NDCG@10."""
    found = eh.audit([SEEN[name] for name in names], data.y, scores, **data.options)
    rates = (one.rates.values for one in found.evidence)
    figures = {name: values[1] / values[0] for name, values in zip(names, rates, strict=True)}
    return figures | {"NDCG": found.totals.ndcg}


def lambdarank(estimator, data):
    return clone(estimator).fit(data.X, data.y, group=np.unique_counts(data.query).counts)


@cache
def plain_and_guess(queries, proxy, seed):
    train = rankings.applicants(queries, seed=seed, proxy=proxy)
    test = rankings.applicants(2 * queries, seed=100 + seed, proxy=proxy)
    plain, seconds = timed(lambda: lambdarank(booster(), train))
    guess = LGBMClassifier(n_jobs=1, verbose=-1).fit(train.X, train.group)
    return train, test, plain.predict(test.X), guess.predict_proba(test.X)[:, 1], seconds


def one_exposure(_, queries, proxy, rule, seed):
    train, test, plain, guess, plain_seconds = plain_and_guess(queries, proxy, seed)
    both = ["exposure", "first 10"]
    names = {"none": [], "both": both}.get(rule, [rule])
    model = eh.FairRanker(booster(), rules=[SEEN[name] for name in names], random_state=seed)
    seconds = timed(lambda: model.fit(train.X, train.y, **train.options))[1]
    scores = model.predict(test.X)
    own, amount = ratios(scores, test, both), 0

    def lead(amount):
        shifted = ratios(plain + amount * guess, test, names)
        return min(shifted[name] - own[name] for name in names)

    if names:
        amount = brentq(lead, 0, 30, xtol=0.01)
    shifted = ratios(plain + amount * guess, test, both)["NDCG"]
    held = not names or eh.audit(model.rules_, test.y, scores, **test.options).met
    return own | {
        "holds": 1.0 * held,
        "NDCG - shift's": own["NDCG"] - shifted,
        "time / lambdarank": seconds / plain_seconds,
    }


def exposure(bench):
    """Exposure and the first ten on generated test queries, against a shift by the guessed group"""
    runs = bench.grid(
        one_exposure,
        queries=[200 if bench.quick else 2000],
        proxy=[1.5, 0.5],
        seed=bench.splits(3),
        rule=["none", "exposure", "first 10", "both"],
    )
    show(mean_and_error(runs.drop(columns="queries"), ["proxy", "rule"]))


def out_of_fold(folder, name, seed, fit):
    """Test queries, and their scores from the model `fit(train, validation)`.

    Each third of the events or of MQ2008's queries is tested in turn. A quarter of the rest validates.
    """
    if name == "speed dating":
        data, unit = rankings.speed_dating(folder)
    else:
        unit = (data := rankings.public(folder, name)).query
    codes = np.unique(unit, return_inverse=True)[1]
    drawn = np.random.default_rng(seed).permutation(codes.max() + 1)[codes]
    scores, validates = np.empty(len(codes)), drawn // 3 % 4 == 1
    for tested in (drawn % 3 == fold for fold in range(3)):
        model = fit(data.take(~tested & ~validates), data.take(~tested & validates))
        scores[tested] = model.predict(data.X[tested])
    return data, scores


def fair(rules, train, validation):
    held = {"X": validation.X, "y": validation.y} | validation.options
    options = train.options | {f"{name}_val": value for name, value in held.items()}
    return eh.FairRanker(SCORERS["LightGBM"], rules=rules).fit(train.X, train.y, **options)


def one_dating(folder, method, seed):
    def fit(train, validation):
        if method != "Evenhand":
            return lambdarank(SCORERS["LightGBM"], train)
        tight = SEEN["exposure"].amended(ratio=0.98), SEEN["first 5"].amended(ratio=0.95)
        return fair(tight, train, validation)

    data, scores = out_of_fold(folder, "speed dating", seed, fit)
    if method == "DetGreedy":
        scores = det_greedy(scores, data.group, data.query)
    if method == "random order":
        scores = np.random.default_rng(seed).random(len(scores))
    return ratios(scores, data, list(SEEN))


def dating(bench):
    """Asian partners' rates over the others', on other events than those trained on"""
    methods = ["random order", "lambdarank", "DetGreedy", "Evenhand"]
    show(mean_and_error(bench.grid(one_dating, method=methods, seed=bench.splits(10)), ["method"]))


IN_EACH = {
    "pairwise gap 0.25": eh.Parity("pairwise_error", "group", gap=0.25, per_query=True),
    "exposure ratio 0.8": eh.Parity("exposure", "group", ratio=0.8, per_query=True),
    "first 5 gap 0.25": eh.Parity("selection_rate", "group", gap=0.25, first=5, per_query=True),
}


@cache
def scores_under(rules, folder, data, seed):
    rows, scores = out_of_fold(folder, data, seed, partial(fair, rules))
    return rows, scores + 1e-9 * np.random.default_rng([seed, 1]).random(len(scores))


def one_floor(folder, data, rule, method, seed):
    each = IN_EACH[rule]
    rows, scores = scores_under((each,) * (method == "per query"), folder, data, seed)
    if method == "noise floor":
        within = (rows.y if "pairwise" in rule else 0 * rows.y, rows.query)
        shuffled = np.lexsort((np.random.default_rng(seed).random(len(scores)), *within))
        group = np.empty_like(rows.group)
        group[np.lexsort(within)] = rows.group[shuffled]
        rows = replace(rows, group=group)
    found = eh.audit(each, rows.y, scores, **rows.options)
    worst = found.evidence[0].worst_by_stratum()
    return {
        "past": (worst > 0).mean(),
        "violation": worst.clip(0).mean(),
        "NDCG": found.totals.ndcg,
    }


def floor(bench):
    """Rules for each query on real test queries, beside a perfectly fair ranker"""
    runs = bench.grid(
        one_floor,
        data=["speed dating", "MQ2008"],
        rule=list(IN_EACH),
        method=["noise floor", "unconstrained", "per query"],
        seed=bench.splits(10),
    )
    show(mean_and_error(runs, ["data", "rule", "method"]))


if __name__ == "__main__":
    parts = exposure, dating, floor, tables, planted, cost, full
    Bench("ranking", {part.__name__: part for part in parts}).main()
