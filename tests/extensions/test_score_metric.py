"""A new metric of scores takes one entry in the table of metrics."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import run
from sklearn.linear_model import Ridge

import evenhand as eh
from evenhand.rules.rates.metrics import BUILT_IN, ScoreMetric

SHORTFALL = ScoreMetric("mean_shortfall", lambda y, score: np.maximum(y - score, 0), signed=False)

RANDOM = np.random.default_rng(0)
X, SEX = RANDOM.normal(size=(2000, 2)), RANDOM.choice(["f", "m"], 2000, p=[0.2, 0.8])
Y = np.where(SEX == "f", X[:, 0], X[:, 1]) + 0.1 * RANDOM.normal(size=2000)


@pytest.fixture(autouse=True)
def declared(monkeypatch):
    monkeypatch.setitem(BUILT_IN, SHORTFALL.name, SHORTFALL)


def shortfalls(predictions):
    return pd.Series(Y - predictions).clip(lower=0).groupby(SEX).mean().tolist()


def test_it_is_audited_in_python_and_from_a_rule_file(tmp_path, monkeypatch):
    rule = eh.Bound("mean_shortfall", "sex", at_most=0.3)
    found = eh.audit(rule, Y, None, y_score=X[:, 1], sensitive_features=SEX)
    assert found.to_frame().value.tolist() == pytest.approx(shortfalls(X[:, 1]))
    assert found.verdict == "violated"
    assert pickle.loads(pickle.dumps(rule)) == rule

    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"y": Y, "guess": X[:, 1], "sex": SEX}).to_csv("rows.csv", index=False)
    head = 'label = "y"\ntask = "regression"\n[[rule]]\nmetric = "mean_shortfall"\nby = "sex"\n'
    (tmp_path / "rules.toml").write_text(f"{head}at_most = 0.3\n")
    done = run("audit", "rules.toml", "rows.csv", "--score", "guess")
    assert done.exit_code == 3
    assert f"{shortfalls(X[:, 1])[0]:.3f}"[:4] in done.stdout


def test_it_is_trained_under_and_saved(tmp_path):
    assert max(shortfalls(Ridge().fit(X, Y).predict(X))) > 0.4
    rule = eh.Bound("mean_shortfall", "sex", at_most=0.35)
    model = eh.FairRegressor(Ridge(), rules=rule, holdout=0, margin=0)
    eh.save(model.fit(X, Y, sensitive_features=SEX), tmp_path / "model")
    loaded = eh.load(tmp_path / "model")
    assert max(shortfalls(loaded.predict(X))) <= 0.35
    assert loaded.rules == rule
    assert "mean_shortfall by sex" in eh.write_report(loaded, tmp_path / "page.html").html


def test_a_metric_with_the_weights_of_the_selection_rate_is_shown_like_it():
    texts = [
        str(eh.audit(eh.Parity(metric, "sex", ratio=0.8), None, Y > 0, sensitive_features=SEX))
        for metric in ("selection_rate", eh.Metric("approval_share", {"tp": 1, "fp": 1}))
    ]
    assert texts[1].replace("approval_share", "selection_rate") == texts[0]
