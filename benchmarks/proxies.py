"""Whether `proxies` finds a planted proxy and is silent without one, and what that costs."""

import warnings
from unittest.mock import patch

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import evenhand as eh
from benchmarks.datasets import two_groups
from benchmarks.harness import Bench, show, timed
from evenhand.data.features import TableEncoder
from evenhand.fitting import workflow

TREES = {"n_jobs": 1, "verbose": -1}
GAP = eh.Parity("selection_rate", "group", gap=0.03)
PROXIES = ("number", "flag", "some values", "many values", "none", "weak")
MODELS = {
    "lightgbm": lambda: eh.FairClassifier(LGBMClassifier(**TREES), rules=GAP),
    "logistic": lambda: eh.FairClassifier(
        make_pipeline(TableEncoder(), LogisticRegression()), rules=GAP
    ),
    "regression": lambda: eh.FairRegressor(
        LGBMRegressor(**TREES), rules=eh.Parity("standardized_mean_score", "group", gap=0.1)
    ),
}


def planted(kind, rows, seed):
    """Features, a number to predict and the group. The column `planted` has no effect on the number.

    Three features that do have one differ between the groups by 0.3 to 0.8 standard deviations.
    The many values of `shop` are no more than a chance for a learner to fit noise.
    """
    random = np.random.default_rng(seed)
    group, draw = random.random(rows) < 0.4, random.random(rows)
    honest = random.normal(size=(rows, 7)) - np.outer(group, [0.8, 0.5, 0.3, 0, 0, 0, 0])
    target = honest @ [1.2, 0.8, 0.5, 1, 0.5, 0, 0] + random.logistic(size=rows)
    place = random.integers(40, size=rows) + 40 * (group ^ (draw < 0.05))
    column = {
        "number": random.normal(size=rows) + 2.5 * group,
        "flag": 1 * (group ^ (draw < 0.08)),
        "some values": np.where(draw < 0.3, np.where(group, "wife", "husband"), "single"),
        "many values": np.char.add("place ", place.astype(str)),
        "none": random.normal(size=rows),
        "weak": random.normal(size=rows) + group,
    }[kind]
    X = pd.DataFrame(honest).add_prefix("x").assign(planted=column)
    X["shop"] = np.char.add("shop ", random.integers(150, size=rows).astype(str))
    return X, target, {"group": group}


def found(_, proxy, model, rows, seed):
    X, target, S = planted(proxy, rows, seed)
    y = target if model == "regression" else target > 0
    with warnings.catch_warnings(record=True, action="always") as caught:
        fitted = MODELS[model]().set_params(baseline=True).fit(X, y, sensitive_features=S)
    frame = fitted.result_.proxies().set_index("feature")
    raw = getattr(fitted, "decision_function", fitted.predict)(X[:100])
    return {
        "first": frame.index[0] == "planted",
        "warned": any(one.category is eh.ProxyWarning for one in caught),
        **frame.loc["planted"],
        "explained": np.abs(fitted.explain(X[:100]).sum(axis=1) - raw).max() <= 1e-6,
    }


def detection(bench):
    """The share of the fits in which the planted column comes first, and in which there is a warning"""
    sizes = [3000] if bench.quick else [3000, 20_000]
    runs = bench.grid(found, proxy=PROXIES, model=MODELS, rows=sizes, seed=bench.splits(5))
    show(runs.drop(columns=["seed", "rows"]).groupby(["proxy", "model"], sort=False).mean(), 2)


def spent(folder, data, model):
    table = two_groups(folder, data)
    table = table.without(*table.X.columns.intersection(["sex", "race"]))
    fair = MODELS[model]().set_params(baseline=True)

    def seconds():
        return timed(lambda: fair.fit(table.X, table.y, sensitive_features=table.S))[1]

    with patch.object(workflow, "find_proxies", lambda *_: None):
        without = min(seconds() for _ in range(2))
    return {"fit s": without, "with proxies": min(seconds() for _ in range(2)) / without}


def cost(bench):
    """The time of a fit with its plain model, and how many times that it takes with the proxies"""
    tables = ["compas"] if bench.quick else ["compas", "lsac", "bank", "adult"]
    show(bench.grid(spent, data=tables, model=["lightgbm", "logistic"]), 2)


if __name__ == "__main__":
    Bench("proxies", {"detection": detection, "cost": cost}).main()
