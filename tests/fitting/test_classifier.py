"""FairClassifier as a scikit-learn estimator, and what it makes of its arguments."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import GAP, booster, fit, gap, loans
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import evenhand as eh
from evenhand.solvers import Reweighting

# The checks give no sensitive features and labels of any spelling, so the rule has no groups and
# needs no positive class. On their random labels it binds, and often cannot be met.
ACCURATE = eh.Bound("error_rate", at_most=0.3)


def expected_failures(model):
    reason = "the split and the standard errors count rows, not weights"
    kinds = ("dense", "sparse") if model.rules else ()
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in kinds}


@pytest.mark.filterwarnings("ignore::evenhand.UnmetRulesWarning", "ignore::evenhand.ModelWarning")
@parametrize_with_checks(
    [
        eh.FairClassifier(booster(n_estimators=10, min_child_samples=2)),
        eh.FairClassifier(booster(n_estimators=10, min_child_samples=2), rules=ACCURATE),
        eh.FairClassifier(LogisticRegression(), rules=ACCURATE, solver=Reweighting(max_fits=3)),
    ],
    expected_failed_checks=expected_failures,
)
@pytest.mark.slow("Reweighting|LogisticRegression")
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def model(table):
    return fit(table)


def test_containers_give_the_same_model(table, model):
    expected = model.decision_function(table.X)
    for convert in (
        pl.from_pandas,
        lambda frame: frame.astype(object),
        lambda f: f.to_dict("list"),
    ):
        other = fit(table._replace(S=convert(table.S)), X=convert(table.X))
        np.testing.assert_array_equal(other.decision_function(convert(table.X)), expected)
    arrays = fit(table._replace(S=table.S.sex.to_numpy()), X=table.X.to_numpy())
    np.testing.assert_array_equal(arrays.decision_function(table.X.to_numpy()), expected)


def test_columns_are_found_by_name_and_categories_by_value(table, model):
    other = table.X.assign(
        extra=1, trade=pd.Categorical(table.X.trade.str.upper(), ["LAW", "IT", "CARE"])
    )
    np.testing.assert_array_equal(
        model.predict_proba(other.iloc[:, ::-1]), model.predict_proba(table.X)
    )
    with pytest.raises(ValueError, match="lacks the feature columns 'debt'"):
        model.predict(table.X.drop(columns="debt"))


def test_an_unparseable_cell_is_missing_or_named(table, model):
    def with_cell(cell):
        X = table.X.astype({"income": object})
        X.loc[7, "income"] = cell
        return X

    expected = fit(table, X=with_cell(np.nan)).predict_proba(table.X)
    np.testing.assert_array_equal(fit(table, X=with_cell("n/a")).predict_proba(table.X), expected)
    for cell in ("1,200", "12 kg"):
        for use in (lambda X: fit(table, X=X), model.predict):
            with pytest.raises(ValueError, match=f"'income'.*row 7.*'{cell}'"):
                use(with_cell(cell))


@pytest.mark.parametrize(
    ("labels", "positive"), [(["no", "yes"], "yes"), (["stay", "leave"], "leave"), ([-1, 1], None)]
)
def test_decisions_come_back_in_the_users_labels(table, model, labels, positive):
    labels = np.array(labels)
    other = fit(table._replace(y=labels[table.y]), pos_label=positive)
    decisions = other.predict(table.X)
    np.testing.assert_array_equal(decisions, labels[model.predict(table.X)])
    np.testing.assert_array_equal(
        decisions, other.classes_[other.predict_proba(table.X).argmax(axis=1)]
    )


def test_class_weights_follow_the_users_labels(table):
    named = table._replace(y=np.array(["no", "yes"])[table.y])
    by_name = fit(named, (), booster(class_weight={"no": 1, "yes": 5}))
    by_code = fit(table, (), booster(class_weight={0: 1, 1: 5}))
    np.testing.assert_array_equal(by_name.predict_proba(table.X), by_code.predict_proba(table.X))


@pytest.mark.filterwarnings("ignore:The model is nearly constant")
def test_sample_weights_enter_the_loss_and_the_rates(table):
    weights = np.where(table.y, 21.0, 1.0)
    model = fit(table, sample_weight=weights, holdout=0)
    decisions, women = model.predict(table.X), table.S.sex == "f"
    rates = [np.average(decisions[rows], weights=weights[rows]) for rows in (women, ~women)]
    np.testing.assert_allclose(model.result_.audit.to_frame().value, rates)
    assert decisions.mean() > 0.75


def test_tuning_evidence_has_no_intervals_and_confirms_nothing(table):
    result = fit(table, eh.Parity("selection_rate", "sex", gap=0.9), holdout=0.25).result_
    frame = result.audit.to_frame()
    assert result.met
    assert not result.certified
    assert frame.n.sum() == 750
    assert frame[["low", "high"]].isna().all(axis=None)
    assert "confirmed" not in set(frame.verdict)


def test_a_later_audit_looks_at_the_same_groups(table):
    by = eh.Intersections("sex", "region", min_size=130)
    rules = [
        eh.Parity("selection_rate", by, gap=0.5),
        eh.Bound("accuracy", eh.Thresholds("age", levels=3), at_least=0.5),
    ]
    model, new = fit(table, [*rules, GAP]), loans(100, seed=5)
    new.S.loc[:9, "sex"] = "x"
    with pytest.warns(eh.DataWarning, match="'x', not seen"):
        later = eh.audit(model.rules_, new.y, model.predict(new.X), sensitive_features=new.S)
    assert list(later.to_frame().group) == [*model.result_.audit.to_frame().group, "x"]


def test_one_rule_serves_two_models_and_two_fits(table, model):
    again = fit(loans(seed=3)).fit(table.X, table.y, sensitive_features=table.S)
    np.testing.assert_array_equal(again.predict_proba(table.X), model.predict_proba(table.X))
    assert eh.Parity("selection_rate", "sex", gap=0.05) == GAP


def test_a_pickle_does_not_grow_with_the_rows():
    small, large = (len(pickle.dumps(fit(loans(rows)))) for rows in (2_000, 40_000))
    assert large < small + 10_000


@pytest.mark.parametrize("routing", [False, True])
def test_model_selection_splits_the_sensitive_features(table, routing):
    model, params = eh.FairClassifier(booster(), rules=GAP), {"sensitive_features": table.S}
    with config_context(enable_metadata_routing=routing):
        assert cross_val_score(model, table.X, table.y, params=params, cv=3).min() > 0.7
        folds = cross_validate(model, table.X, table.y, params=params, cv=3, return_estimator=True)
        search = GridSearchCV(model, {"estimator__num_leaves": [4, 8]}, cv=2, error_score="raise")
        search.fit(table.X, table.y, **params)
    for fitted in [*folds["estimator"], search.best_estimator_]:
        assert gap(fitted.predict(table.X), table.S.sex) < 0.12  # a plain model: 0.3


def test_inside_and_around_a_pipeline(table):
    encoder = make_column_transformer((OneHotEncoder(), ["trade"]), remainder=StandardScaler())
    outer = make_pipeline(encoder, eh.FairClassifier(booster(), rules=GAP))
    outer.fit(table.X, table.y, fairclassifier__sensitive_features=table.S)
    words = [
        f"{row.trade} i{round(row.income)}x h{round(row.hours)}x".replace("-", "m")
        for row in table.X.itertuples()
    ]
    inner = fit(table, estimator=make_pipeline(CountVectorizer(), booster()), X=words)
    for decisions in (outer.predict(table.X), inner.predict(words)):
        assert gap(decisions, table.S.sex) < 0.1
        assert (decisions == table.y).mean() > 0.6


@pytest.mark.parametrize(
    ("params", "arguments", "message"),
    [
        ({"holdout": 1}, {}, "holdout"),
        ({"margin": "none"}, {}, "margin"),
        ({"solver": "boosting"}, {}, "solver must be"),
        ({"rules": ["sex"]}, {}, "Parity and Bound"),
        ({"pos_label": 2}, {}, "pos_label=2"),
        ({}, {"sensitive_features": None}, "sensitive_features is None"),
        ({}, {"y": np.ones(3000)}, "one class"),
        ({"pos_label": 1}, {"y": np.arange(3000) % 3}, "3 classes"),
        ({}, {"X_val": np.ones((5, 4))}, "both X_val and y_val"),
        ({}, {"X_val": np.ones((2, 4)), "y_val": [0, 1]}, "sensitive_features_val"),
    ],
)
def test_bad_arguments_are_named(table, params, arguments, message):
    given = {"X": table.X, "y": table.y, "sensitive_features": table.S} | arguments
    with pytest.raises((ValueError, TypeError), match=message):
        eh.FairClassifier(**{"rules": GAP} | params).fit(**given)


def test_importing_loads_no_extra_and_help_no_learner():
    script = (
        "import sys, evenhand.cli.main; assert not {'lightgbm', 'sklearn'} & set(sys.modules);"
        "import lightgbm; extras = {'torch', 'xgboost', 'dask'} - set(sys.modules);"  # 4.6 loads dask
        "from evenhand import *; assert not extras & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_new_value_does_not_escape_fixed_intersections(table):
    by = eh.Intersections("sex", "region", min_size=20)
    model = fit(table, eh.Parity("selection_rate", by, gap=0.6))
    S, decisions = table.S.copy(), model.predict(table.X)
    S.loc[:299, "region"], decisions[:300] = "east", 0
    S.loc[300:309, "region"] = "isle"
    with pytest.warns(eh.DataWarning, match="'east', 'isle', not seen"):
        later = eh.audit(model.rules_, None, decisions, sensitive_features=S)
    assert later.to_frame().set_index("group").value["region=east"] == 0
    assert "Not checked by themselves: 'region=isle'" in str(later)
