"""CatBoost with a list of categorical features, against the stock estimator."""

import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from helpers import GAP, gap, loans, run
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import evenhand as eh

X, Y, S = loans(1000)
X = X.assign(branch=np.arange(len(X)) % 5, urban=X.hours > 0)
CATEGORIES = ["trade", "branch", "urban"]


def learner(kind=CatBoostClassifier, **params):
    small = {"iterations": 10, "depth": 3, "thread_count": 1, "cat_features": CATEGORIES}
    return kind(**small | params)


def stock(kind=CatBoostClassifier, **params):
    return learner(kind, allow_writing_files=False, verbose=False, **params)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_classifier_trains_quietly_and_is_saved_in_its_own_format_and_explained(capfd):
    gappy = X.assign(trade=X.trade.mask(X.index % 9 == 0))
    model = clone(eh.FairClassifier(learner(), rules=GAP, holdout=0))
    model.fit(gappy, Y, sensitive_features=S)
    assert not list(Path().iterdir()) and not capfd.readouterr().out
    assert gap(model.predict(gappy), S.sex) <= 0.05 < gap(stock().fit(X, Y).predict(X), S.sex)
    eh.save(model, "model")
    assert {Path(n).suffix for n in zipfile.ZipFile("model").namelist()} == {
        ".json",
        ".bin",
        ".cbm",
    }
    loaded = eh.load("model")
    assert loaded.estimator.get_params() == learner().get_params()
    np.testing.assert_array_equal(loaded.predict_proba(gappy), model.predict_proba(gappy))
    parts = loaded.explain(gappy)
    np.testing.assert_allclose(parts.sum(axis=1), model.decision_function(gappy), atol=1e-6)
    assert parts.drop(columns="base").std().idxmax() == "income"
    with pytest.raises(TypeError, match="CatBoost.*archive"):
        eh.export(model, "model.onnx")


@pytest.mark.parametrize(
    "wrapped",
    [
        lambda one: one,
        lambda one: FrozenEstimator(one.fit(X, Y)),
        lambda one: FrozenEstimator(make_pipeline(FunctionTransformer(), one).fit(X, Y)),
        lambda one: GridSearchCV(make_pipeline(one), {"catboostclassifier__depth": [3]}, cv=2),
    ],
    ids=["bare", "frozen", "frozen pipeline", "search"],
)
def test_without_rules_the_stock_scores_survive_an_archive(wrapped):
    weights = {"class_weights": {0: 1, 1: 3}}
    eh.save(eh.FairClassifier(wrapped(stock(**weights))).fit(X, Y), "model")
    expected = stock(**weights).fit(X, Y).predict_proba(X)
    np.testing.assert_allclose(eh.load("model").predict_proba(X), expected, atol=1e-6)


def test_a_poisson_regressor_keeps_its_link_under_a_rule():
    claims = np.random.default_rng(0).poisson(np.exp(0.7 * X.income - 1))
    rule = eh.Parity("mean_score", "sex", ratio=0.9)
    poisson = learner(CatBoostRegressor, loss_function="Poisson", learning_rate=0.3)
    model = eh.FairRegressor(poisson, rules=rule)
    assert model.fit(X, claims, sensitive_features=S).result_.met
    assert model.result_.binding == [True] and model.predict(X).min() > 0
    np.testing.assert_allclose(model.explain(X).sum(axis=1), model.predict(X), rtol=1e-6)


def test_the_command_line_trains_it_and_predicts():
    X.assign(y=Y, sex=S.sex).to_csv("rows.csv", index=False)
    keys = 'name = "catboost", iterations = 10, thread_count = 1, cat_features = ["branch"]'
    rule = '[[rule]]\nmetric = "selection_rate"\nby = "sex"\ngap = 0.15'
    Path("rules.toml").write_text(f'label = "y"\nlearner = {{ {keys} }}\n{rule}')
    assert run("fit", "rules.toml", "rows.csv", "-o", "model").exit_code == 0
    assert (
        run(
            "predict", "model", "rows.csv", "-o", "out.csv", "--reasons", "1", "--unfavourable", "0"
        ).exit_code
        == 0
    )
    assert (pd.read_csv("out.csv").decision == Y).mean() > 0.7  # a constant has 0.53
    assert not Path("catboost_info").exists()


@pytest.mark.slow
def test_other_learners_do_not_import_it():
    code = "import sys, evenhand as eh; eh.save(eh.FairClassifier().fit([[0], [1]] * 40, [0, 1] * 40), 'm')"
    subprocess.run(
        [sys.executable, "-c", f"{code}; assert 'catboost' not in sys.modules"], check=True
    )


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(
    ("params", "positive"),
    [
        ({"class_weights": {"b": 2, "a": 1}}, "b"),
        ({"class_names": ["b", "a"], "class_weights": [2, 1]}, "a"),
        ({"class_names": ["c", "a", "b"]}, None),
    ],
)
def test_classes_that_are_named_out_of_order_keep_their_probabilities(params, positive, frozen):
    y = np.where(Y, "b", "a" if positive else np.where(X.hours > 0, "a", "c"))
    plain = stock(random_seed=0, **params).fit(X, y)
    given = FrozenEstimator(plain) if frozen else learner(random_seed=0, **params)
    model = eh.FairClassifier(given, pos_label=positive, holdout=0).fit(X, y)
    expected = plain.predict_proba(X)[:, np.argsort(plain.classes_)]
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-6)
    np.testing.assert_array_equal(model.predict(X), plain.predict(X).ravel())
    parts = model.explain(X, label="b").drop(columns="base")
    assert np.corrcoef(parts.sum(axis=1), expected[:, 1])[0, 1] > 0.9
