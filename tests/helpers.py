"""Generated data, and answers worked out by hand or by brute force."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression
from typer.testing import CliRunner

import evenhand as eh
from evenhand.cli.main import app
from evenhand.data.sensitive import Sensitive
from evenhand.data.tables import DataTable
from evenhand.data.weights import RowWeights
from evenhand.rules.constraints.system import bind
from evenhand.rules.rule_sets import as_rules, columns_of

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
    """A plain model selects men about 0.3 more often than women. X has text and missing values."""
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


def fit_with(table, held, estimator, rules=GAP, **options):
    """Fit on the numeric features, with `held` as the validation rows and by default no margin."""
    model = eh.FairClassifier(estimator, rules=rules, **{"margin": 0} | options)
    return model.fit(
        table.numbers, table.y, sensitive_features=table.S, **held.validation(held.numbers)
    )


def gap(values, groups, weights=None):
    """The highest of the groups' means of the values, minus the lowest."""
    values, groups = np.asarray(values, float), np.asarray(groups)
    weights = np.ones(len(values)) if weights is None else np.asarray(weights)
    members = (groups == group for group in set(groups.tolist()))
    return np.ptp([np.average(values[rows], weights=weights[rows]) for rows in members])


def best_accuracy(rules, data, weights=None):
    """By brute force, the best accuracy under the rules of decisions P(y | x) + a P(woman | x) > c.

    Under a rule on selection rates by sex, the best classifier that sees only x has that form, and
    on `loans` logistic regression estimates both probabilities well. Under other rules, this is
    an accuracy that can be had, though perhaps not the best.
    """
    X, weights = data.numbers, np.ones(len(data.y)) if weights is None else weights
    merit, woman = (
        LogisticRegression().fit(X, target, weights).predict_proba(X)[:, 1]
        for target in (data.y, data.S.sex == "f")
    )
    shifts, cutoffs = np.linspace(-0.5, 0.5, 21), np.linspace(0, 1, 51)
    candidates = (merit + shifts[:, None, None] * woman > cutoffs[:, None]).reshape(-1, len(X))
    accuracies = np.average(candidates == data.y, axis=1, weights=weights)
    constraints = bound(as_rules(rules), data.y, data.S, weights / weights.mean())
    return next(
        accuracies[position]
        for position in np.argsort(-accuracies)
        if constraints.worst(constraints.linearize(candidates[position])) <= 0
    )


def assert_near_the_best(decisions, rules, data, weights=None, within=0.03):
    """The default allows three standard errors of an accuracy on 2,000 rows."""
    accuracy = np.average(decisions == data.y, weights=weights)
    best = best_accuracy(rules, data, weights)
    assert accuracy >= best - within, f"the accuracy is {accuracy:.3f}, and {best:.3f} can be had"


def bound(rules, y, S, weights=None):
    weights = np.ones(len(y)) if weights is None else weights
    sensitive = Sensitive([DataTable(S, "S")], columns_of(rules))
    return bind(rules, np.asarray(y, bool), RowWeights(weights), sensitive)


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
