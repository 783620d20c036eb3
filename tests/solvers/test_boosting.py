"""Rules on LightGBM and XGBoost, met within one boosting run."""

from functools import partial

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from helpers import GAP, assert_near_the_best, best_accuracy, booster, bound, fit, gap, loans
from scipy import sparse
from xgboost import XGBClassifier

import evenhand as eh
from evenhand.data.tables import DataTable
from evenhand.models.learners.base import TrainingData
from evenhand.models.learners.boosters import start_run
from evenhand.models.learners.losses import log_loss


def xgb(**params):
    return XGBClassifier(**{"n_estimators": 40, "max_depth": 3, "n_jobs": 1} | params)


both = pytest.mark.parametrize("make", [booster, xgb])


def with_categories(X):
    return X.astype({"trade": "category"})


@both
@pytest.mark.parametrize(
    "rules",
    [
        [eh.Parity("selection_rate", "sex", ratio=0.9)],
        [
            eh.Parity("selection_rate", ["sex", "region"], gap=0.1),
            eh.Bound("precision", at_least=0.8),
        ],
        [eh.Parity(metric, "sex", gap=0.04) for metric in ("recall", "false_positive_rate")],
        [eh.Parity("precision", "sex", gap=0.02)],
        [eh.Parity("recall", eh.Bins("age", [30, 50]), gap=0.03, against="overall", side="below")],
        [eh.Parity("selection_rate", "sex", ratio=0.95, against={"sex": "m"})],
        [eh.Bound("recall", lambda S: {"women": S.sex == "f", "young": S.age < 35}, at_least=0.85)],
        [eh.Parity(eh.Metric("cost", {"fp": 1, "fn": 3}), "sex", gap=0.02)],
    ],
    ids=lambda rules: str(rules[0]),
)
def test_rules_are_met_by_a_useful_model(table, held, make, rules):
    model = eh.FairClassifier(make(), rules=rules, margin=0)
    model.fit(table.X, table.y, sensitive_features=table.S, **held.validation())
    assert model.result_.met
    assert eh.audit(rules, held.y, model.predict(held.X), sensitive_features=held.S).met
    decisions, by_age = model.predict(held.X), isinstance(rules[0].by, eh.Bins)
    accuracy = (decisions == held.y).mean()
    if by_age:
        # No feature tells age, so only the threshold can close these gaps. The floor replaces a model
        # with a threshold that leads by 0.005, plus 0.01 for luck.
        scores = fit(table, (), make()).decision_function(held.X)
        cuts = np.quantile(scores, np.arange(1, 100) / 100, method="lower")
        kept = bound(rules, held.y, held.S)
        feasible = (scores > cut for cut in cuts if kept.worst(kept.linearize(scores > cut)) <= 0)
        assert accuracy >= max((one == held.y).mean() for one in feasible) - 0.015
    elif rules[0].metric.name == "precision":
        # On few rows, brute force would pick a candidate that keeps this narrow gap by luck.
        assert accuracy >= best_accuracy(rules, loans(20_000, seed=2)) - 0.03
    else:
        assert_near_the_best(decisions, rules, held)
    assert model.result_.n_fits <= 3, "only the plain model and the band may take further fits"


def standard_error(decisions, groups):
    """Of the difference between two groups' selection rates."""
    by_group = pd.Series(decisions).groupby(np.asarray(groups))
    return np.sqrt((by_group.var() / by_group.size()).sum())


@pytest.mark.parametrize(("trees", "margin"), [(100, 0), (100, 3), (10, 5)])
def test_a_margin_is_kept_to_within_a_standard_error_and_at_little_cost(table, trees, margin):
    rule = eh.Parity("selection_rate", "sex", gap=0.2)
    model = fit(table, rule, booster(n_estimators=trees), holdout=0, margin=margin)
    decisions = model.predict(table.X)
    error = standard_error(decisions, table.S.sex)
    assert gap(decisions, table.S.sex) <= 0.2 - max(margin - 1, 0) * error
    aim = eh.Parity("selection_rate", "sex", gap=0.2 - margin * error)
    assert_near_the_best(decisions, aim, table)


@both
@pytest.mark.parametrize("strength", [0.0, 0.1, 0.5])
def test_the_rounds_settle_when_scores_crowd_the_threshold(make, strength):
    """A small step of a multiplier then flips a whole group, so that rounds may swing back and forth."""
    random = np.random.default_rng(0)
    group, X = random.random(8000) < 0.3, random.normal(size=(8000, 3))
    y = strength * X[:, 0] + 0.4 * group - 0.12 + random.logistic(size=8000) > 0
    X = np.column_stack([X, group])
    model = eh.FairClassifier(make(n_estimators=80), rules=GAP, holdout=0, margin=0)
    decisions = model.fit(X, y, sensitive_features=group).predict(X)
    assert gap(decisions, group) <= 0.05
    assert (decisions == y).mean() > ((X[:, 0] > 0) == y).mean(), "that decision keeps the rule too"
    late = [step["violation"] for step in model.result_.history[-10:]]
    assert np.median(late) < 0.05, "most late rounds are to be within twice the bound"


def test_parameters_are_honoured_under_rules(table):
    estimator = booster(n_estimators=30, num_leaves=4, monotone_constraints=[1, 0, 0, 0])
    model = fit(table, estimator=estimator)
    trees = model.booster_.dump_model()["tree_info"]
    assert len(trees) <= 30 * model.result_.folds
    assert max(tree["num_leaves"] for tree in trees) == 4
    assert (
        model.decision_function(table.X.assign(income=table.X.income + 0.3))
        >= model.decision_function(table.X)
    ).all()
    patient = fit(table, estimator=booster(n_estimators=2000, early_stopping_round=10))
    assert len(patient.result_.history) < 500


@both
def test_the_stock_library_gives_the_same_scores(table, make, tmp_path):
    rule = eh.Parity("selection_rate", ["sex", "region"], gap=0.03)
    model = fit(table, rule, make(n_estimators=15), holdout=0)
    X, path = with_categories(table.X), tmp_path / "model.json"
    model.booster_.save_model(path)
    if make is booster:
        stock = lightgbm.Booster(model_file=path).predict(X)
    else:
        stock = xgboost.Booster(model_file=path).predict(
            xgboost.DMatrix(X, enable_categorical=True)
        )
    np.testing.assert_allclose(stock, model.predict_proba(table.X)[:, 1], atol=1e-6)
    assert gap(stock > 0.5, table.S.sex + table.S.region) <= 0.03


@pytest.mark.parametrize("seed", range(4))
def test_refitted_leaves_meet_a_tight_rule_after_few_trees(seed):
    table, rule = loans(seed=seed), eh.Parity("selection_rate", ["sex", "region"], gap=0.01)
    model = fit(table, rule, booster(n_estimators=15), holdout=0)
    assert model.result_.met
    assert model.score(table.X, table.y) > 0.7


@both
def test_changes_to_leaves_move_the_scores_of_just_their_rows(table, make):
    features = DataTable(table.X, "X")
    run = start_run(make(), TrainingData(features, table.y == 1, np.ones(3000)), features, 0)
    run.restart()
    for _ in range(4):
        run.grow(partial(log_loss, 1.0 - 2 * table.y))
    before, (leaves, _) = run.model(4).scores(features), run.leaves(4, 2)
    changes = np.random.default_rng(0).normal(size=(2, leaves.max() + 1))
    changes *= [np.bincount(tree, minlength=changes.shape[1]) > 0 for tree in leaves.T]
    after = run.model(4, list(changes)).scores(features)
    expected = changes[0, leaves[:, 0]] + changes[1, leaves[:, 1]]
    np.testing.assert_allclose(after - before, expected, atol=1e-5)


@both
@pytest.mark.parametrize("container", ["frame", "sparse"])
def test_the_result_is_of_the_finished_models_own_decisions(table, make, container):
    held = loans(1500, seed=2)
    X, X_val = table.X, held.X.copy()
    X_val.loc[:99, "income"] = np.nan
    X_val.loc[100:199, "trade"] = "new"
    X_val.loc[200:299, "hours"] = 0
    if container == "sparse":
        X, X_val = (sparse.csr_array(t.numbers * (t.numbers > 0.5)) for t in (table, held))
    model = eh.FairClassifier(make(), rules=eh.Parity("selection_rate", "sex", gap=0.9))
    model.fit(X, table.y, sensitive_features=table.S, **held.validation(X_val))
    decisions = model.predict(X_val)
    (chosen,) = (step for step in model.result_.history if step["chosen"])
    assert chosen["error"] == pytest.approx(np.mean(decisions != held.y))
    assert model.result_.to_frame().reached[0] == pytest.approx(gap(decisions, held.S.sex))


@both
def test_no_usable_feature_gives_a_constant_model_and_says_so(table, make):
    with pytest.warns(
        eh.ModelWarning, match="met trivially.*one decision for everyone would score"
    ):
        model = fit(table, estimator=make(), X=np.ones((3000, 2)))
    assert model.result_.constant
    assert "The decisions are constant" in str(model.result_)


@pytest.mark.parametrize(
    "estimator", [booster(boosting_type="dart"), xgb(objective="binary:hinge")]
)
def test_a_pairing_that_cannot_work_names_both_sides(table, estimator):
    with pytest.raises(ValueError, match=r"Boosting solver cannot train \w+Classifier with"):
        fit(table, estimator=estimator, solver=eh.solvers.Boosting())


def test_adult_against_cutoffs_on_the_same_learner(data_folder):
    adult = pd.read_csv(data_folder / "adult.csv.gz")
    train, test = adult[:32561], adult[32561:]
    features = adult.columns.drop(["income", "fnlwgt", "sex"])

    def decisions(solver):
        rule = eh.Parity("selection_rate", "sex", gap=0.03)
        model = eh.FairClassifier(rules=rule, solver=solver, pos_label=">50K")
        assert model.fit(train[features], train.income, sensitive_features=train).result_.met
        return model.predict(test[features], sensitive_features=test)

    blind, aware = decisions(None), decisions(eh.solvers.Cutoffs())
    selected = blind == ">50K"
    assert gap(selected, test.sex) <= 0.03 + 2 * standard_error(selected, test.sex)
    assert (blind == test.income).mean() >= (aware == test.income).mean() - 0.01


@pytest.mark.parametrize("seed", range(6))
def test_an_early_round_without_the_margin_is_not_chosen(seed):
    random = np.random.default_rng(seed)
    group, X = random.random(6000) < 0.35, random.normal(size=(6000, 3))
    X += np.outer(group, [-1, 0, 2])
    y = 1.5 * X[:, 0] + X[:, 1] + random.logistic(size=6000) > 0  # the first round selects no one
    rule = eh.Parity("selection_rate", "g", gap=0.1)
    model = eh.FairClassifier(booster(n_estimators=30), rules=rule, margin=3.5)
    validation = {"X_val": X[4500:], "y_val": y[4500:], "sensitive_features_val": group[4500:]}
    model.fit(X[:4500], y[:4500], sensitive_features=group[:4500], **validation)
    decisions = model.predict(X[4500:])
    error = standard_error(decisions, group[4500:])
    assert gap(decisions, group[4500:]) <= 0.1 - 2 * error
    assert not model.result_.constant
