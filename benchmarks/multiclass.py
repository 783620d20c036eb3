"""Three or more classes under a gap in every class's selection rate, beside a plug-in classifier."""

from functools import cache

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier

import evenhand as eh
from benchmarks.baselines.linear_post import LinearPost
from benchmarks.datasets import Data
from benchmarks.harness import Bench, show, timed
from evenhand.data.features import TableEncoder

TABLES = {  # label, group, columns that give the label away, gap
    "acs_income": ("income_band", "hispanic", ["income"], 0.03),
    "drug_use": ("cannabis_4", "gender", ["cannabis"], 0.1),
    "student": ("G3", "sex", ["G1", "G2"], 0.1),
}
LEARNERS = {
    "LightGBM": lambda: LGBMClassifier(n_jobs=1, verbose=-1),
    "XGBoost": lambda: XGBClassifier(n_jobs=1, learning_rate=0.1, enable_categorical=True),
    "forest": lambda: make_pipeline(TableEncoder(), RandomForestClassifier(50, random_state=0)),
    "logistic": lambda: make_pipeline(TableEncoder(), LogisticRegression(max_iter=200)),
    "network": lambda: eh.torch.Classifier(steps=300),
}


@cache
def load(folder, name):
    """The group is no feature. A student's grade is cut into up to 10, 11 to 13, and more."""
    label, group, unused, _ = TABLES[name]
    table = pd.read_csv(folder / f"{name}.csv.gz").drop(columns=unused)
    y, S = table.pop(label), table.pop(group).to_frame("group")
    y = np.digitize(y, [11, 14]) if name == "student" else pd.factorize(y, sort=True)[0]
    return Data(
        table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category")), y, S
    )


def measured(model, test):
    decisions = model.predict(test.X)
    rates = pd.crosstab(test.S["group"].to_numpy(), decisions, normalize="index").to_numpy()
    return {"accuracy": (decisions == test.y).mean(), "test gap": np.ptp(rates, axis=0).max()}


def fair(data, train, learner="LightGBM", **options):
    rule = eh.Parity("selection_rate", "group", gap=TABLES[data][-1])
    model = eh.FairClassifier(LEARNERS[learner](), rules=rule, **options)
    return model.fit(train.X, train.y, sensitive_features=train.S)


def plug_in(train, gap, calibrated=False):
    """It holds out a quarter too, on which it solves its program."""
    own, held = train.split(0, (0.75, 0.25))
    model = LinearPost(LEARNERS["LightGBM"]()).fit(own.X, own.y, own.S["group"])
    if calibrated:
        model.calibrate(held.X, held.y, held.S["group"])
    return model.constrain(held.X, gap)


METHODS = {
    "plain": lambda data, train: LEARNERS["LightGBM"]().fit(train.X, train.y),
    "Evenhand": fair,
    "Evenhand, holdout": lambda data, train: fair(data, train, holdout=0.25),
    "Evenhand, holdout, no margin": lambda data, train: fair(data, train, holdout=0.25, margin=0),
    "plug-in": lambda data, train: plug_in(train, TABLES[data][-1]),
    "plug-in, gap 0": lambda data, train: plug_in(train, 0),
    "plug-in, calibrated": lambda data, train: plug_in(train, TABLES[data][-1], True),
}


def one_method(folder, data, seed, method):
    train, test = load(folder, data).split(seed, (0.7, 0.3))
    _, plain = timed(lambda: METHODS["plain"](data, train))
    model, seconds = timed(lambda: METHODS[method](data, train))
    return measured(model, test) | {"plain fits": seconds / plain}


def one_learner(folder, data, seed, learner, solver):
    train, test = load(folder, data).split(seed, (0.7, 0.3))
    plain, once = timed(lambda: LEARNERS[learner]().fit(train.X, train.y))
    chosen = None if solver == "default" else getattr(eh.solvers, solver)()
    model, seconds = timed(lambda: fair(data, train, learner, solver=chosen, holdout=0.25))
    before = {f"plain {name}": value for name, value in measured(plain, test).items()}
    return (
        {"met": model.result_.met} | before | measured(model, test) | {"plain fits": seconds / once}
    )


def _means(runs, *by):
    show(runs.drop(columns="seed").groupby(["data", *by], sort=False).mean())


def against_the_plug_in(bench):
    """LightGBM under a gap of 0.03 on acs_income, and of 0.1 on the two small tables"""
    tables = ["student"] if bench.quick else TABLES
    _means(bench.grid(one_method, data=tables, seed=bench.splits(5), method=METHODS), "method")


def other_learners(bench):
    """Other learners with their default solvers, and two of them refitted by BestResponse"""
    tables = ["student"] if bench.quick else ["acs_income", "drug_use"]
    cases = {"data": tables, "seed": bench.splits(3)}
    runs = [
        bench.grid(one_learner, **cases, learner=list(LEARNERS)[1:], solver=["default"]),
        bench.grid(
            one_learner,
            **cases | {"data": tables[-1:]},
            learner=["forest", "logistic"],
            solver=["BestResponse"],
        ),
    ]
    _means(pd.concat(runs), "learner", "solver")


if __name__ == "__main__":
    Bench("multiclass", {"plug-in": against_the_plug_in, "learners": other_learners}).main()
