"""Linear models under rules: two motor books, and a scorecard on Adult.

Each table is split at random into 70% for `fit` and 30% for testing: three times for the tariffs, and eight
times for the premiums' cover. Evenhand runs at its defaults, so it
trains on three quarters of its rows and keeps a margin. The independent optimum is SciPy's SLSQP on the
same objective, with all the rows, no margin, and a constraint for each pair of groups. Times are CPU
seconds on one thread, and a stock fit is that of the same Pipeline on the same rows.
"""

import tempfile
from contextlib import chdir
from functools import cache
from itertools import permutations

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import logit
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.metrics import mean_poisson_deviance, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from typer.testing import CliRunner

import evenhand as eh
from benchmarks.datasets import load
from benchmarks.harness import Bench, show, timed
from evenhand.cli.main import app

ALPHA = 1e-4
BOOKS = {  # claims, exposure, sex, numbers, categories
    "be_mtpl": (
        "nclaims",
        "expo",
        "sex",
        ["ageph", "bm", "power", "agec", "long", "lat"],
        ["coverage", "fuel", "use", "fleet", "region"],
    ),
    "aus_car": ("ClaimNb", "Exposure", "Gender", ["VehValue"], ["VehAge", "VehBody", "DrivAge"]),
}
RATIOS = {
    ("be_mtpl", "sex"): 0.97,
    ("be_mtpl", "age band"): 0.8,
    ("aus_car", "sex"): 0.99,
    ("aus_car", "age band"): 0.9,
}


@cache
def book(folder, name):
    claims, exposure, sex = BOOKS[name][:3]
    table = pd.read_csv(folder / f"{name}.csv.gz")
    table = table.assign(
        rate=table[claims] / table[exposure], years=table[exposure], sex=table[sex]
    )
    if name == "aus_car":
        return table.assign(**{"age band": table.DrivAge})
    bands = np.digitize(table.ageph, [30, 45, 60])
    return table.assign(**{"age band": bands, "region": table.postcode // 1000})


def parts(table, seed):
    test = np.random.default_rng(seed).random(len(table)) < 0.3
    return table[~test], table[test]


def pipeline(numbers, categories, learner, sparse=False):
    steps = (StandardScaler(), numbers), (OneHotEncoder(handle_unknown="ignore"), categories)
    return make_pipeline(make_column_transformer(*steps, sparse_threshold=1.0 * sparse), learner)


def poisson():
    return PoissonRegressor(alpha=ALPHA, max_iter=1000)


def price_ratio(prices, rows, by):
    means = (prices * rows.years).groupby(rows[by]).sum() / rows.years.groupby(rows[by]).sum()
    return means.min() / means.max()


def optimum(design, rates, years, groups, ratio, alpha=ALPHA):
    """The Poisson coefficients, intercept first, under a `ratio` of the groups' mean prices."""
    X, weights = np.c_[np.ones(len(design)), design], years / years.sum()
    shares = np.array([years * (groups == group) for group in np.unique(groups)])
    shares, (low, high) = (
        shares / shares.sum(axis=1)[:, None],
        zip(*permutations(range(len(shares)), 2), strict=True),
    )
    pairs, ridge = (
        shares[list(low)] - ratio * shares[list(high)],
        np.r_[0, [alpha] * design.shape[1]],
    )

    def objective(b):
        mean = np.exp(scores := X @ b)
        value = weights @ (mean - rates * scores) + ridge @ b**2 / 2
        return 10 * value, 10 * (X.T @ (weights * (mean - rates)) + ridge * b)

    rule = {"type": "ineq", "fun": lambda b: pairs @ np.exp(X @ b)}
    rule["jac"] = lambda b: (pairs * np.exp(X @ b)) @ X
    start, options = (
        np.r_[np.log(weights @ rates), np.zeros(design.shape[1])],
        {"ftol": 1e-10, "maxiter": 500},
    )
    found = minimize(objective, start, jac=True, method="SLSQP", constraints=rule, options=options)
    assert found.success, found.message
    return found.x


def stock_and_fair(learner, rows, columns, rule, **options):
    """Both fitted models, and the seconds that each took."""
    X, model = rows[columns], eh.FairRegressor(learner, rules=rule, **options)
    stock = timed(
        lambda: clone(learner).fit(X, rows.rate, poissonregressor__sample_weight=rows.years)
    )
    groups = rows[["sex", "age band"]]
    return stock, timed(
        lambda: model.fit(X, rows.rate, sample_weight=rows.years, sensitive_features=groups)
    )


def tariff(folder, data, by, seed):
    (train, test), (numbers, categories) = parts(book(folder, data), seed), BOOKS[data][3:]
    ratio, columns = RATIOS[data, by], numbers + categories
    learner, rule = (
        pipeline(numbers, categories, poisson()),
        eh.Parity("mean_score", by, ratio=ratio),
    )
    (stock, stock_seconds), (model, seconds) = stock_and_fair(learner, train, columns, rule)
    given = (
        stock[0].transform(train),
        train.rate.to_numpy(),
        train.years.to_numpy(),
        train[by].to_numpy(),
    )
    best = optimum(*given, ratio)

    def prices_of(rows):
        return np.exp(best[0] + stock[0].transform(rows) @ best[1:])

    def excess(fitted, rows):
        both = fitted.predict(rows[columns]), prices_of(rows)
        ours, theirs = (mean_poisson_deviance(rows.rate, p, sample_weight=rows.years) for p in both)
        return 100 * (ours / theirs - 1)

    prices = model.predict(test[columns])
    design = np.c_[np.ones(len(test)), stock[0].transform(test)]
    residuals = np.log(prices) - design @ np.linalg.lstsq(design, np.log(prices))[0]
    alike = stock_and_fair(learner, train, columns, rule, holdout=0, margin=0)[1][0]
    return {
        "rule": ratio,
        "plain ratio": price_ratio(stock.predict(test), test, by),
        "test ratio": price_ratio(prices, test, by),
        "holds": price_ratio(prices, test, by) >= ratio,
        "optimum's ratio": price_ratio(prices_of(test), test, by),
        "test deviance over optimum, %": excess(model, test),
        "training deviance over optimum at holdout=0, margin=0, %": excess(alike, train),
        "digits of linearity": -np.log10(np.abs(residuals).max()),
        "stock s": stock_seconds,
        "stock fits": seconds / stock_seconds,
    }


def tariffs(bench):
    """A Poisson regression under a ratio of mean prices, as means over the splits"""
    runs = bench.grid(tariff, data=BOOKS, by=["sex", "age band"], seed=bench.splits(3))
    groups = runs.drop(columns="seed").groupby(["data", "by"], sort=False)
    worst = groups["test deviance over optimum, %"].max().rename("worst split, %")
    show(groups.mean().join(worst), 4)


def by_postcode(folder, by):
    rows, (numbers, categories) = book(folder, "be_mtpl"), BOOKS["be_mtpl"][3:]
    categories = [*categories, "postcode"]
    learner = pipeline(numbers, categories, poisson(), sparse=True)
    rule = eh.Parity("mean_score", by, ratio=RATIOS["be_mtpl", by])
    (_, stock), (model, seconds) = stock_and_fair(learner, rows, numbers + categories, rule)
    figures = {"policies": len(rows), "columns": len(model.coefficients()) - 1}
    return figures | {"met": model.result_.met, "stock s": stock, "stock fits": seconds / stock}


def sparse(bench):
    """All of the Belgian book, with a sparse column for each postcode"""
    show(bench.grid(by_postcode, by=["sex", "age band"]))


def unbound(folder, data):
    (train, test), (numbers, categories) = parts(book(folder, data), 0), BOOKS[data][3:]
    learner, rule = (
        pipeline(numbers, categories, poisson()),
        eh.Parity("mean_score", "sex", ratio=0.5),
    )
    (stock, _), (model, _) = stock_and_fair(learner, train, numbers + categories, rule, holdout=0)
    ours = model.predict(test[numbers + categories])
    return {"largest relative difference": f"{np.abs(ours / stock.predict(test) - 1).max():.1e}"}


def without_a_binding_rule(bench):
    """Test prices against the stock fit's, under a loose rule and holdout=0"""
    show(bench.grid(unbound, data=BOOKS))


def worst_ratio(scores, women):
    """The lowest ratio of the sexes' selection rates, from the top 10% to the top 50%."""
    selected = scores[:, None] > np.quantile(scores, 1 - np.arange(10, 51) / 100)
    rates = np.array([selected[rows].mean(axis=0) for rows in (women, ~women)])
    return (rates.min(axis=0) / rates.max(axis=0)).min()


def scored(folder, seed):
    train, test = load(folder, "adult").without("sex", "race").split(seed, (0.7, 0.3))
    numbers = list(train.X.select_dtypes("number"))
    categories = [name for name in train.X if name not in numbers]
    learner = pipeline(numbers, categories, LogisticRegression(max_iter=1000), sparse=True)
    stock, stock_seconds = timed(lambda: clone(learner).fit(train.X, train.y))
    model = eh.FairClassifier(
        learner, rules=eh.Parity("selection_rate", "sex", ratio=0.8, top=(0.1, 0.5))
    )
    _, seconds = timed(lambda: model.fit(train.X, train.y, sensitive_features=train.S))
    plain, scores = stock.decision_function(test.X), model.decision_function(test.X)
    women, proba = (test.S.sex == "Female").to_numpy(), model.predict_proba(test.X)[:, 1]
    design, unsure = (
        np.c_[np.ones(len(scores)), stock[0].transform(test.X).toarray()],
        np.abs(scores) < 10,
    )
    residuals = logit(proba[unsure]) - design[unsure] @ np.linalg.lstsq(design, scores)[0]
    return {
        "met": model.result_.met,
        "plain ratio": worst_ratio(plain, women),
        "test ratio": worst_ratio(scores, women),
        "plain AUC": roc_auc_score(test.y, plain),
        "AUC": roc_auc_score(test.y, scores),
        "digits of linearity": -np.log10(np.abs(residuals).max()),
        "stock fits": seconds / stock_seconds,
    }


def scorecard(bench):
    """A logistic regression on Adult without sex and race, under four fifths from the top 10% to 50%"""
    show(bench.grid(scored, seed=bench.splits(5)))


def from_a_rule_file(folder, data, label, seed):
    table, (count, exposure) = pd.read_csv(folder / f"{data}.csv.gz"), BOOKS[data][:2]
    label = count if label == "count" else {"be_mtpl": "amount", "aus_car": "ClaimAmount"}[data]
    train, test = parts(table, seed)
    with tempfile.TemporaryDirectory() as place, chdir(place):
        train.to_csv("train.csv", index=False)
        for words in f"init train.csv --label {label}", "fit rules.toml train.csv -o model":
            done = CliRunner().invoke(app, words.split())
            assert done.exit_code == 0, done.output
        model = eh.load("model")
    premiums, total = model.predict(test) * test[exposure], test[label].sum()
    return {
        "premiums over claims": premiums.sum() / total,
        "within 3%": abs(premiums.sum() / total - 1) <= 0.03,
        "standard error of a split's claims": np.linalg.norm(test[label] - premiums) / total,
        "on the rows of the fit": model.predict(train) @ train[exposure] / train[label].sum(),
    }


def cover(bench):
    """Test premiums from the rule file that `evenhand init` writes, as means over the splits"""
    runs = bench.grid(from_a_rule_file, data=BOOKS, label=["count", "amount"], seed=bench.splits(8))
    show(runs.drop(columns="seed").groupby(["data", "label"], sort=False).mean())


if __name__ == "__main__":
    named = {"tariffs": tariffs, "sparse": sparse, "stock": without_a_binding_rule}
    Bench("pricing", named | {"scorecard": scorecard, "cover": cover}).main()
