"""Leaves are refitted under monotone constraints, and the booster stays exactly monotone."""

from functools import partial

import numpy as np
import pytest
from helpers import booster, fit, loans
from sklearn.model_selection import KFold
from xgboost import XGBClassifier

import evenhand as eh
from evenhand.data.tables import DataTable
from evenhand.models.learners.base import TrainingData
from evenhand.models.learners.boosters import start_run
from evenhand.models.learners.folds import CrossRun, Folds
from evenhand.models.learners.losses import log_loss

SIGNS = {"income": 1, "debt": -1, "hours": 0, "trade": 0}
LISTED = {"monotone_constraints": list(SIGNS.values()), "n_estimators": 40}
XGBOOST = {"monotone_constraints": SIGNS, "n_estimators": 40, "max_depth": 4, "n_jobs": 1}
learners = pytest.mark.parametrize(
    "estimator",
    [
        booster(**LISTED, num_leaves=16, monotone_constraints_method=method)
        for method in ("basic", "intermediate", "advanced")
    ]
    + [XGBClassifier(**XGBOOST), XGBClassifier(**XGBOOST, gamma=2)],
    ids=["basic", "intermediate", "advanced", "xgboost", "pruned"],
)


@pytest.fixture
def table():
    """Given missing values, LightGBM's own finer methods are not exactly monotone."""
    table = loans(seed=1)
    return table._replace(X=table.X.fillna(0))


def assert_monotone(scores_of, X):
    """Along a fine grid of each constrained feature, from each of many rows."""
    grid = np.linspace(-4, 4, 200)
    rows = X.iloc[np.repeat(np.arange(60), len(grid))]
    for name in ("income", "debt"):
        scores = scores_of(rows.assign(**{name: np.tile(grid, 60)})).reshape(60, -1)
        assert (SIGNS[name] * np.diff(scores) >= 0).all()


@learners
@pytest.mark.parametrize("folds", [0, 3])
def test_any_change_is_made_monotone(table, estimator, folds):
    features, random = DataTable(table.X, "X"), np.random.default_rng(0)
    run = start_run(estimator, TrainingData(features, table.y == 1, np.ones(3000)), features, 0)
    run = CrossRun(run, Folds(list(KFold(folds).split(table.y)))) if folds else run
    run.restart()
    for _ in range(6):
        run.grow(partial(log_loss, (1.0 - 2 * table.y)[run.rows]))
    orders = run.leaf_orders(6, 5)
    model = run.model(6, [order.kept(random.normal(size=len(order.values))) for order in orders])
    assert np.std(model.scores(features) - run.model(6).scores(features)) > 0.2
    assert_monotone(lambda X: model.scores(DataTable(X, "X")), table.X)


@learners
def test_refitted_leaves_meet_a_tight_rule(table, estimator):
    rule = eh.Parity("selection_rate", ["sex", "region"], gap=0.01)
    model = fit(table, rule, estimator, holdout=0)
    history = model.result_.history
    assert len(history) in (21, 41), "the steps of either booster, and the refit"
    assert history[-1]["chosen"]
    assert model.result_.met
    assert_monotone(model.decision_function, table.X)
