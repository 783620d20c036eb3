"""FairRanker as a scikit-learn estimator."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRanker
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import evenhand as eh
from benchmarks.rankings import planted

DATA = planted(60, documents=20)


@pytest.fixture
def ranker():
    scorer = LGBMRanker(n_estimators=10, num_leaves=4, n_jobs=1, verbose=-1)
    rule = eh.Parity("pairwise_error", "group", gap=0.3)
    return eh.FairRanker(scorer, rules=[rule], solver=eh.solvers.Boosting(), margin=0)


def fitted(ranker, data=DATA):
    return clone(ranker).fit(data.X, data.y, **data.options)


def test_a_clone_has_the_parameters_and_nothing_that_was_learnt(ranker):
    model = fitted(ranker)
    assert repr(model.get_params()) == repr(ranker.get_params())
    with pytest.raises(NotFittedError):
        clone(model).predict(DATA.X)
    np.testing.assert_array_equal(fitted(model).predict(DATA.X), model.predict(DATA.X))
    shorter = fitted(clone(model).set_params(estimator__n_estimators=3))
    assert shorter.booster_.num_trees() <= 3 < model.estimator.n_estimators


def test_cross_validation_routes_the_queries_and_the_groups(ranker):
    sensitive = pd.DataFrame({"group": DATA.group})
    folds = GroupKFold(2)
    params = {"query": DATA.query, "sensitive_features": sensitive, "groups": DATA.query}
    with config_context(enable_metadata_routing=True):
        found = cross_validate(ranker, DATA.X, DATA.y, cv=folds, params=params, error_score="raise")
        search = GridSearchCV(ranker, {"estimator__num_leaves": [4]}, cv=folds, error_score="raise")
        search.fit(DATA.X, DATA.y, **params)
    splits = [map(DATA.take, rows) for rows in folds.split(DATA.X, groups=DATA.query)]
    by_hand = [fitted(ranker, a).score(b.X, b.y, query=b.query) for a, b in splits]
    assert list(found["test_score"]) == by_hand
    assert search.best_score_ == pytest.approx(np.mean(by_hand))


def test_a_pipeline_routes_them_too(ranker):
    with config_context(enable_metadata_routing=True):
        piped = make_pipeline(StandardScaler(), ranker).fit(DATA.X, DATA.y, **DATA.options)
    X = StandardScaler().fit_transform(DATA.X)
    expected = clone(ranker).fit(X, DATA.y, **DATA.options).predict(X)
    np.testing.assert_array_equal(piped.predict(DATA.X), expected)
