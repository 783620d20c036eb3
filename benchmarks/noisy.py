"""Fairness for true groups that are seen with noise: Tables 3 and 5 of the multiplier paper, and more.

Figures are means and standard errors over the splits. `flipped` is LightGBM on Adult in 5 splits of 80/20,
with sex flipped in 30% of the rows and no feature, and a selection-rate gap of 0.03. The gap is the true
groups', on test rows.

Except in `ratios`, the other parts ask that no true race's recall be more than 0.05 below everyone's.
`violation` is the worst true group's on the test rows. The true race is never a feature.

`population`, `learners` and `ratios` are `FairClassifier` with all its defaults. The generated table has
30,000 rows to train on, Adult 29,000 and Census KDD 100,000. Up to 150,000 others are the test rows.
Adult has only 19,000, on which a small group's recall has a standard error of 0.03. Of the fits, `held`
is the share whose violation is at most 0.01, and `met` the share whose result says so of the inverted
rates. `unspent` is the share whose result says that the noise leaves too little to steer by. `population`
has 8 splits, and 4 of Census KDD. The paper's loop, which is linear, runs on one generated split.
`learners` has 3 splits, and its `sample` is LightGBM under `method="sample"` with the observed race as a
feature. `ratios` has 4.

`tables` and `baselines` are linear models on one-hot Adult, in 2 and in 10 splits. Each of the two small
groups has about 110 positives among the test rows, which is too few to order methods by their violation.
The observed race is a feature for all but the plain model and the default.

- `default` is `FairClassifier` with its default settings around a linear `eh.torch.Classifier`.
- `20 candidates` is `method="sample"` with `Linear()` multipliers, and `one multiplier a group` is the same
  with `Shared("rule")`. Unlike the paper, both keep the inverted rates too, and draw from chances that
  also read the features.
- `fresh candidates` is the paper's own loop, with a new membership at each of 3,000 steps.
- DRO and SoftAssign follow Wang et al. (2020). Their step size is chosen among three on the true groups of
  the validation rows, which the other methods never see.
"""

from functools import cache, partial

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import evenhand as eh
from benchmarks import datasets
from benchmarks.baselines import robust
from benchmarks.harness import Bench, mean_and_error, show

LEVELS = [0.1, 0.2, 0.3, 0.4, 0.5]
PAPER = {  # error and violation at each level
    "DRO": ["0.152, 0.002", "0.200, -0.045", "0.216, -0.044", "0.209, -0.019", "0.219, -0.030"],
    "SoftAssign": [
        "0.148, -0.048",
        "0.157, -0.048",
        "0.158, 0.002",
        "0.188, -0.016",
        "0.218, 0.004",
    ],
    "fresh candidates": [
        "0.147, 0.015",
        "0.168, -0.004",
        "0.165, -0.016",
        "0.157, -0.005",
        "0.189, -0.020",
    ],
    "one multiplier a group": [
        "0.146, 0.008",
        "0.146, 0.040",
        "0.146, 0.057",
        "0.146, 0.068",
        "0.145, 0.068",
    ],
}
LEARNERS = {
    "logistic regression": LogisticRegression(),
    "forest": RandomForestClassifier(20, min_samples_leaf=20, max_samples=0.3),
    "HistGradientBoosting": HistGradientBoostingClassifier(max_iter=50),
    "linear network": eh.torch.Classifier(),
}
TEST_ROWS = 150_000
ROBUST = {"DRO": robust.dro, "SoftAssign": robust.soft_assign}
PACES = (0.5, 0.02, 0.002)
EDGES = {
    "capital-gain": [1, 4000, 10000],
    "capital-loss": [1, 1800, 1950],
    "hours-per-week": [39, 41, 50],
    "education-num": [8, 9, 11],
}


@cache
def adult(folder):
    """One-hot throughout, without race; the groups are White, Black and other."""
    data = datasets.load(folder, "adult")
    edges = EDGES | {"age": data.X.age.quantile([0.25, 0.5, 0.75])}
    binned = {
        name: pd.Categorical(np.digitize(data.X[name], cuts, right=True))
        for name, cuts in edges.items()
    }
    X = pd.get_dummies(data.X.drop(columns="race").assign(**binned)).to_numpy(float)
    return X, data.y, np.select([data.S.race == "White", data.S.race == "Black"], [0, 1], 2)


def with_noise(true, level, groups, random):
    moved = random.permutation(len(true)) < level * len(true)
    return np.where(moved, (true + random.integers(1, groups, len(true))) % groups, true)


def violation(y, decisions, true):
    recall = [decisions[(y == 1) & (true == group)].mean() for group in range(3)]
    return decisions[y == 1].mean() - min(recall) - robust.SLACK


def linear_model(method, train, validation, seed):
    """A function that decides, given the features and the observed groups."""

    def both(X, seen):
        return np.column_stack([X, np.eye(3)[seen], np.ones(len(X))])

    def judged(weights):
        X, y, seen, true = validation
        decisions = both(X, seen) @ weights > 0
        return np.mean(decisions != y), violation(y, decisions, true), weights

    X, y, seen, true = train
    if (
        method in ROBUST
    ):  # as published, the step size is chosen on the true groups of validation rows
        weights = robust.choose(
            [judged(ROBUST[method](both(X, seen), y, seen, true, pace)) for pace in PACES]
        )
        return lambda X, seen: both(X, seen) @ weights > 0
    if method == "fresh candidates":
        weights = robust.fresh_candidates(both(X, seen), y, seen, true)
        return lambda X, seen: both(X, seen) @ weights > 0
    if method == "plain":
        plain = LogisticRegression(max_iter=300).fit(X, y)
        return lambda X, seen: plain.predict(X)
    sampled = method != "default (invert)"
    by = eh.Noisy.estimate("race", seen, true, **{"method": "sample"} if sampled else {"y": y})
    rule = eh.Parity("recall", by, gap=robust.SLACK, against="overall", side="below")
    if not sampled:
        model = eh.FairClassifier(eh.torch.Classifier(), rules=rule, random_state=seed)
        model.fit(X, y, sensitive_features=seen)
        return lambda X, seen: model.predict(X)
    multipliers = (
        eh.multipliers.Linear() if method == "20 candidates" else eh.multipliers.Shared("rule")
    )
    network, solver = (
        eh.torch.Classifier(steps=400, loss="hinge"),
        eh.solvers.Gradient(multipliers=multipliers),
    )
    model = eh.FairClassifier(
        network,
        rules=rule,
        solver=solver,
        holdout=0,
        margin=0,
        random_state=seed,
        max_share_change=None,
    )
    model.fit(both(X, seen), y, sensitive_features=seen)
    return lambda X, seen: model.predict(both(X, seen))


def one_table_cell(folder, method, noise, seed):
    X, y, true = adult(folder)
    random = np.random.default_rng(seed)
    seen = with_noise(true, noise, 3, random)
    parts = np.split(random.permutation(len(y)), [int(0.6 * len(y)), int(0.8 * len(y))])
    train, validation, (X, y, seen, true) = [
        (X[rows], y[rows], seen[rows], true[rows]) for rows in parts
    ]
    decisions = linear_model(method, train, validation, seed)(X, seen)
    return {"error": np.mean(decisions != y), "violation": violation(y, decisions, true)}


def linear_table(bench, methods, splits):
    levels, seeds = LEVELS[:: 4 if bench.quick else 1], bench.splits(splits)
    runs = [bench.grid(one_table_cell, method=["plain"], noise=[0], seed=seeds)]
    runs.append(bench.grid(one_table_cell, method=methods, noise=levels, seed=seeds))
    table = mean_and_error(pd.concat(runs), ["method", "noise"])
    paper = [
        PAPER[method][LEVELS.index(noise)] if method in PAPER else ""
        for method, noise in table.index
    ]
    show(table.assign(**{"the paper's error, violation": paper}))


def tables(bench):
    """Equal opportunity by race on Adult, for a linear model"""
    linear_table(bench, ["default (invert)", "20 candidates", "one multiplier a group"], 2)


def baselines(bench):
    """The same rule under the published methods"""
    linear_table(bench, ["fresh candidates", *ROBUST], 10)


@cache
def races(folder, name):
    """The features, the labels, the true groups, and the number of rows to train on."""
    if name == "generated":  # two groups have lower scores, and each shows in a feature of its own
        random = np.random.default_rng(0)
        true, X = random.choice(3, 330_000, p=[0.7, 0.2, 0.1]), random.normal(size=(330_000, 6))
        X[:, 0] -= np.take([0, 0.8, 0.5], true)
        X[:, 2:4] += 1.2 * (true[:, None] == [1, 2])
        y = random.random(len(X)) < expit(1.5 * X[:, 0] + X[:, 1] - 0.7)
        return pd.DataFrame(X).add_prefix("x"), 1 * y, true, 30_000
    data = datasets.load(folder, name)
    true = np.select([data.S.race == "White", data.S.race == "Black"], [0, 1], 2)
    return data.X.drop(columns="race"), data.y, true, min(int(0.6 * len(true)), 100_000)


def one_population(folder, table, method, noise, seed, ratio=None):
    """Equal opportunity, or a `ratio` between the selection rates of the second group and the rest."""
    X, y, true, rows = races(folder, table)
    random, true = np.random.default_rng(seed), 1 * (true == 1) if ratio else true
    train, test = np.split(random.permutation(len(y))[: rows + TEST_ROWS], [rows])
    seen, shares = with_noise(true, noise, true.max() + 1, random), {}
    if method == "plain":
        model = LGBMClassifier(n_jobs=1, verbose=-1).fit(X.iloc[train], y[train])
        decisions = model.predict(X.iloc[test])
    elif method == "fresh candidates":
        parts = X.to_numpy()[train], y[train], seen[train], true[train]
        decisions = linear_model(method, parts, None, seed)(X.to_numpy()[test], seen[test])
    else:
        options = {"method": "sample"} if method == "sample" else {} if ratio else {"y": y[train]}
        by = eh.Noisy.estimate("race", seen[train], true[train], **options)
        if ratio:
            rule = eh.Parity("selection_rate", by, ratio=ratio)
        else:
            rule = eh.Parity("recall", by, gap=robust.SLACK, against="overall", side="below")
        X = X.assign(seen=pd.Categorical(seen)) if method == "sample" else X
        model = eh.FairClassifier(LEARNERS.get(method), rules=rule, random_state=seed)
        result = model.fit(X.iloc[train], y[train], sensitive_features=seen[train]).result_
        decisions, said = model.predict(X.iloc[test]), " ".join(str(result).split())
        shares = {"met": result.met, "unspent": "No accuracy was spent" in said}
    if ratio:
        rates = np.bincount(true[test], decisions) / np.bincount(true[test])
        past = ratio - rates.min() / rates.max()
    else:
        past = violation(y[test], decisions, true[test])
    return {
        "error": np.mean(decisions != y[test]),
        "violation": past,
        "held": past <= 0.01,
    } | shares


def show_populations(runs):
    runs, keys = pd.concat(runs), ["table", "method", "noise"]
    figures = mean_and_error(runs[[*keys, "seed", "error", "violation"]], keys)
    shares = runs.groupby(keys)[["held", "met", "unspent"]].mean().astype(float)
    show(figures.replace(" ± nan", "", regex=True).join(shares), digits=2)


def population(bench):
    """Equal opportunity by race at the default settings, on many new rows"""
    levels, runs = LEVELS[: 4 : 3 if bench.quick else 1], []
    for name, splits in {"generated": 8, "adult": 8, "census_kdd": 4}.items():
        grid = partial(bench.grid, one_population, table=[name])
        runs.append(grid(method=["plain"], noise=[0], seed=bench.splits(splits)))
        runs.append(grid(method=["default"], noise=levels, seed=bench.splits(splits)))
        if name == "generated":
            runs.append(grid(method=["fresh candidates"], noise=levels, seed=[0]))
    show_populations(runs)


def learners(bench):
    """The same rule on the generated table, for other learners"""
    cases = {"method": [*LEARNERS, "sample"], "noise": [0.2, 0.4], "seed": bench.splits(3)}
    show_populations([bench.grid(one_population, table=["generated"], **cases)])


def ratios(bench):
    """A ratio of 0.8 between the selection rates of the second largest group and of all others"""
    grid = partial(bench.grid, one_population, ratio=[0.8], seed=bench.splits(4))
    cases = {"plain": [0], "default": [0.1, 0.2, 0.3]}.items()
    show_populations(
        grid(table=[name], method=[method], noise=levels)
        for name in ("generated", "adult")
        for method, levels in cases
    )


def one_flip(folder, groups, seed):
    data = datasets.two_groups(folder, "adult").without("sex")
    true = data.S.group.to_numpy(int)
    seen = with_noise(true, 0.3, 2, np.random.default_rng(seed))
    train, test = datasets.Data(data.X, data.y, data.S.assign(true=true, seen=seen)).split(
        seed, (0.8, 0.2)
    )
    counted = train.S[:1000] if groups == "inverted, from 1,000 labelled rows" else train.S
    by = eh.Noisy.estimate(
        "seen", counted.seen, counted.true, method="sample" if groups == "sampled" else "invert"
    )
    rule = eh.Parity(
        "selection_rate", {"true": "true", "noisy taken as true": "seen"}.get(groups, by), gap=0.03
    )
    figures = {}
    for margin in ("auto", 0):
        model = eh.FairClassifier(
            LGBMClassifier(n_jobs=1), rules=rule, margin=margin, random_state=seed
        )
        decisions = model.fit(train.X, train.y, sensitive_features=train.S).predict(test.X)
        figures[f"true gap, margin {margin}"] = abs(datasets.signed_gap(decisions, test))
        figures[f"accuracy, margin {margin}"] = np.mean(decisions == test.y)
    return figures


def flipped(bench):
    """A selection-rate gap of 0.03 on Adult, with sex flipped in 30% of the rows"""
    groups = [
        "true",
        "inverted",
        "inverted, from 1,000 labelled rows",
        "noisy taken as true",
        "sampled",
    ]
    show(mean_and_error(bench.grid(one_flip, groups=groups, seed=bench.splits(5)), ["groups"]))


if __name__ == "__main__":
    parts = [flipped, population, learners, ratios, tables, baselines]
    Bench("noisy", {part.__name__: part for part in parts}).main()
