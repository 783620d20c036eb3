"""Generated data, and rates worked out by hand."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from typer.testing import CliRunner

import evenhand as eh
from evenhand.cli.main import app
from evenhand.constraints.system import bind
from evenhand.inputs.sensitive import Sensitive
from evenhand.inputs.tables import Table
from evenhand.inputs.weights import RowWeights
from evenhand.rules import columns_of

GAP = eh.Parity("selection_rate", "sex", gap=0.05)


class Loans(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    S: pd.DataFrame

    @property
    def numbers(self):
        return self.X[["income", "debt", "hours"]].fillna(0).to_numpy()

    def validation(self, X=None):
        return {
            "X_val": self.X if X is None else X,
            "y_val": self.y,
            "sensitive_features_val": self.S,
        }


def loans(rows=3000, seed=0):
    """A plain model selects men about 0.3 more often than women. X has text and gaps."""
    random = np.random.default_rng(seed)
    woman = random.random(rows) < 0.4
    age = random.integers(18, 70, rows)
    income, debt = random.normal(size=(2, rows))
    income += 0.01 * (age - 44) - woman + 0.4
    trade = np.where(
        random.random(rows) < 0.3 + 0.4 * woman, "care", random.choice(["it", "law"], rows)
    )
    y = (1.5 * income - debt + 0.5 * (trade == "law") + random.logistic(size=rows) > 0).astype(int)
    debt[random.random(rows) < 0.05] = np.nan
    hours = random.normal(size=rows) - 2 * woman
    X = pd.DataFrame({"income": income, "debt": debt, "hours": hours, "trade": trade})
    region = random.choice(["north", "south", "west"], rows)
    return Loans(
        X, y, pd.DataFrame({"sex": np.where(woman, "f", "m"), "region": region, "age": age})
    )


def booster(**params):
    return LGBMClassifier(
        **{"n_estimators": 40, "num_leaves": 8, "n_jobs": 1, "verbose": -1} | params
    )


def fit(table, rules=GAP, estimator=None, X=None, sample_weight=None, **options):
    model = eh.FairClassifier(booster() if estimator is None else estimator, rules=rules, **options)
    X = table.X if X is None else X
    return model.fit(X, table.y, sensitive_features=table.S, sample_weight=sample_weight)


def gap(values, groups):
    rates = pd.Series(np.asarray(values, float)).groupby(np.asarray(groups)).mean()
    return rates.max() - rates.min()


def bound(rules, y, S, weights=None):
    weights = np.ones(len(y)) if weights is None else weights
    sensitive = Sensitive([Table(S, "S")], columns_of(rules))
    return bind(rules, np.asarray(y, bool), RowWeights(weights), sensitive)


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
