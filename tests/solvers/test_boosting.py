import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from helpers import GAP, booster, fit, gap, loans
from scipy import sparse
from xgboost import XGBClassifier

import evenhand as eh

pytestmark = pytest.mark.filterwarnings("error::evenhand.UnmetRulesWarning")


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
def test_rules_are_met_by_a_useful_model(table, make, rules):
    held = loans(2000, seed=1)
    model = eh.FairClassifier(make(), rules=rules, margin=0)
    model.fit(table.X, table.y, sensitive_features=table.S, **held.validation())
    assert model.result_.met
    assert eh.audit(rules, held.y, model.predict(held.X), sensitive_features=held.S).met
    assert (
        model.score(held.X, held.y) > 0.65
    )  # a constant scores 0.5; age is no feature, and costs most
    assert model.result_.n_fits == 1


def test_a_margin_aims_inside_the_bound(table):
    rule = eh.Parity("selection_rate", "sex", gap=0.2)
    models = [fit(table, rule, booster(n_estimators=100), holdout=0, margin=m) for m in (0, 3)]
    at_bound, inside = (gap(model.predict(table.X), table.S.sex) for model in models)
    error = np.sqrt(0.25 / 1200 + 0.25 / 1800)
    assert at_bound == pytest.approx(0.2, abs=0.01)
    assert inside == pytest.approx(0.2 - 3 * error, abs=0.01)


@both
@pytest.mark.parametrize("strength", [0.0, 0.1, 0.5])
def test_multipliers_settle_when_scores_crowd_the_threshold(make, strength):
    random = np.random.default_rng(0)
    group, X = random.random(8000) < 0.3, random.normal(size=(8000, 3))
    y = strength * X[:, 0] + 0.4 * group - 0.12 + random.logistic(size=8000) > 0
    model = eh.FairClassifier(make(n_estimators=80), rules=GAP, margin=0)
    model.fit(np.column_stack([X, group]), y, sensitive_features=group)
    assert model.result_.met
    assert max(step["violation"] for step in model.result_.history[40:]) < 0.1


def test_parameters_are_honoured_under_rules(table):
    estimator = booster(n_estimators=30, num_leaves=4, monotone_constraints=[1, 0, 0, 0])
    model = fit(table, estimator=estimator)
    trees = model.booster_.dump_model()["tree_info"]
    assert len(trees) <= 30
    assert max(tree["num_leaves"] for tree in trees) == 4
    assert (
        model.decision_function(table.X.assign(income=table.X.income + 0.3))
        >= model.decision_function(table.X)
    ).all()
    patient = fit(table, estimator=booster(n_estimators=2000, early_stopping_round=10))
    assert len(patient.result_.history) < 500


@both
def test_the_stock_library_gives_the_same_scores(table, make, tmp_path):
    rule = eh.Parity("selection_rate", ["sex", "region"], gap=0.01)
    model = fit(table, rule, make(n_estimators=15), holdout=0)
    assert model.result_.history[15]["chosen"], "the leaves were to be adjusted"
    X, path = with_categories(table.X), tmp_path / "model.json"
    model.booster_.save_model(path)
    if make is booster:
        stock = lightgbm.Booster(model_file=path).predict(X)
    else:
        stock = xgboost.Booster(model_file=path).predict(
            xgboost.DMatrix(X, enable_categorical=True)
        )
    np.testing.assert_allclose(stock, model.predict_proba(table.X)[:, 1], atol=1e-6)
    assert gap(stock > 0.5, table.S.sex + table.S.region) <= 0.01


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
    with pytest.warns(UserWarning, match="met trivially.*one decision for everyone would score"):
        model = fit(table, estimator=make(), X=np.ones((3000, 2)))
    assert model.result_.constant
    assert "The decisions are constant" in str(model.result_)


@pytest.mark.parametrize(
    "estimator", [booster(boosting_type="dart"), xgb(objective="binary:hinge")]
)
def test_a_pairing_that_cannot_work_names_both_sides(table, estimator):
    with pytest.raises(ValueError, match=r"Boosting solver cannot train \w+Classifier with"):
        fit(table, estimator=estimator, solver=eh.solvers.Boosting())


def test_adult(data_folder):
    adult = pd.read_csv(data_folder / "adult.csv.gz")
    X, y = adult.drop(columns=["income", "fnlwgt", "sex"]), adult.income
    model = eh.FairClassifier(
        rules=[eh.Parity("selection_rate", "sex", gap=0.03)], pos_label=">50K"
    )
    model.fit(X[:32561], y[:32561], sensitive_features=adult[:32561])
    assert model.result_.met
    assert gap(model.predict(X[32561:]) == ">50K", adult.sex[32561:]) < 0.045
    assert model.score(X[32561:], y[32561:]) > 0.845


def test_few_trees_still_reach_their_margin(table):
    rule = eh.Parity("selection_rate", "sex", gap=0.2)
    model = fit(table, rule, booster(n_estimators=10), holdout=0, margin=5)
    error = np.sqrt(0.25 / 1200 + 0.25 / 1800)
    assert 0.2 - 6 * error < gap(model.predict(table.X), table.S.sex) < 0.2 - 3.8 * error


@pytest.mark.parametrize("seed", range(6))
def test_an_early_round_without_the_margin_is_not_chosen(seed):
    random = np.random.default_rng(seed)
    group, X = random.random(6000) < 0.35, random.normal(size=(6000, 3))
    X += np.outer(group, [-1, 0, 2])
    y = 1.5 * X[:, 0] + X[:, 1] + random.logistic(size=6000) > 0  # the first round selects no one
    rule = eh.Parity("selection_rate", "g", gap=0.1)
    model = eh.FairClassifier(booster(n_estimators=30), rules=rule, margin=3.5)
    assert model.fit(X, y, sensitive_features=group).result_.to_frame().reached[0] < 0.045
