"""Learners other than a bare booster: searches, cross-validated ones and frozen ones."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import sklearn
from helpers import GAP, fit, gap
from sklearn.ensemble import StackingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import evenhand as eh


@pytest.mark.filterwarnings("ignore::FutureWarning:sklearn")  # its defaults are to change
def test_a_learner_that_cross_validates_itself_is_refitted(table):
    model = fit(table, estimator=LogisticRegressionCV(Cs=2, cv=2), X=table.numbers, holdout=0)
    assert model.result_.n_fits > 1
    assert gap(model.predict(table.numbers), table.S.sex) <= 0.05


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_a_search_is_scored_with_the_weights(table, depth):
    """The first option undoes the weights, and so wins any search that is scored without them."""
    learner, name = LogisticRegression(), "class_weight"
    for _ in range(depth):
        learner = make_pipeline(StandardScaler(), learner)
        name = f"{learner.steps[-1][0]}__{name}"
    search = GridSearchCV(learner, {name: [{0: 20, 1: 1}, None]}, cv=2)
    model = fit(table, (), search, table.numbers, np.where(table.y, 20.0, 1.0))
    assert model.estimator_.class_weight is None


def test_a_stack_with_its_default_last_step_is_a_classifier(table):
    stack = StackingClassifier([("only", LogisticRegression())], cv=2)
    ours = eh.FairClassifier(stack).fit(table.numbers, table.y)
    expected = stack.fit(table.numbers, table.y).predict(table.numbers)
    np.testing.assert_array_equal(ours.predict(table.numbers), expected)


def test_folds_by_position_are_refused_where_rows_are_held_out(table):
    search = GridSearchCV(LogisticRegression(), {"C": [1]}, cv=list(KFold(2).split(table.y)))
    with pytest.raises(ValueError, match="lists rows by position.*2,250 rows"):
        fit(table, estimator=search, X=table.numbers)
    assert fit(table, estimator=search, X=table.numbers, holdout=0).result_.met


def test_class_weights_in_a_grid_are_keyed_by_the_users_labels(table):
    y, weights = np.where(table.y, "good", "poor"), {"good": 1, "poor": 4}
    search = GridSearchCV(LogisticRegression(), {"class_weight": [weights]}, cv=2)
    ours = eh.FairClassifier(search, pos_label="good").fit(table.numbers, y)
    stock = LogisticRegression(class_weight=weights).fit(table.numbers, y)
    np.testing.assert_allclose(
        ours.predict_proba(table.numbers), stock.predict_proba(table.numbers), atol=1e-4
    )


def test_a_frozen_model_that_makes_no_decisions_is_refused_with_a_remedy(table):
    X, y = table.numbers, table.y
    booster = lightgbm.train({"objective": "binary", "verbose": -1}, lightgbm.Dataset(X, y), 2)
    for trained in (booster, LinearRegression().fit(X, y)):
        with pytest.raises(TypeError, match="no trained classifier.*Freeze a fitted"):
            fit(table, estimator=FrozenEstimator(trained), X=X)


def test_cutoffs_are_cross_validated_under_metadata_routing(table):
    model = eh.FairClassifier(LogisticRegression(), rules=GAP, solver=eh.solvers.Cutoffs())
    X, y, S = table.numbers, table.y, table.S
    options = {
        "params": {"sensitive_features": S},
        "cv": [(np.arange(2000), np.arange(2000, 3000))],
    }
    with pytest.raises(ValueError, match="metadata routing"):
        cross_val_score(model, X, y, error_score="raise", **options)
    with sklearn.config_context(enable_metadata_routing=True):
        (score,) = cross_val_score(model, X, y, **options)
    model.fit(X[:2000], y[:2000], sensitive_features=S[:2000])
    assert score == np.mean(model.predict(X[2000:], sensitive_features=S[2000:]) == y[2000:])


def test_a_learner_that_fails_on_text_is_told_which_columns_hold_it(table):
    X = {"income": table.numbers[:, 0], "town": np.resize(["Ayr", "Bath"], len(table.y))}
    with pytest.raises(ValueError, match="hold text in 'town', and LogisticRegression .* Pipeline"):
        fit(table, estimator=LogisticRegression(), X=pd.DataFrame(X))
    with pytest.raises(ValueError, match="^The 'C' parameter"):
        fit(table, estimator=LogisticRegression(C=-1), X=pd.DataFrame(X))
    with pytest.raises(ValueError, match="^Input X contains NaN"):
        fit(table, estimator=LogisticRegression(), X=table.numbers * np.nan)
