"""The command line on labels that are numbers, and on those of three classes."""

import json
import re
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import loans, run
from sklearn.metrics import r2_score

import evenhand as eh
from evenhand.data.files import delimited

X, _, S = loans(1500)
RANDOM = np.random.default_rng(0)
LIMIT = np.exp(7 + 0.4 * X.income + 0.2 * RANDOM.normal(size=len(X))).round(2)
BAND = pd.qcut(LIMIT, 3, ["decline", "refer", "approve"]).astype(str)
FEATURES = X.round(3).assign(sex=S.sex)
LEARNER = "learner = { n_estimators = 25, num_leaves = 4, n_jobs = 1 }\nholdout = 0.4"
MEANS = '[[rule]]\nmetric = "mean_score"\nby = "sex"\nratio = 0.9\n'
RATES = '[[rule]]\nmetric = "selection_rate"\nby = "sex"\ngap = 0.1\n'
RECALL = RATES.replace("selection_rate", "recall")
REGRESSION = 'task = "regression"'
FIT = "fit rules.toml rows.csv -o model"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def given(labels, rule, keys="", learner=LEARNER):
    FEATURES.assign(y=labels).to_csv("rows.csv", index=False)
    Path("rules.toml").write_text(f'label = "y"\n{learner}\n{keys}\n{rule}')


def answer(words):
    done = run(*words.split(), "--json")
    assert done.exit_code in (0, 3), done.output
    return json.loads(done.stdout)


def refusal(words):
    done = run(*words.split())
    assert done.exit_code == 2, done.output
    return done.stderr


def values(found):
    return [row["value"] for row in found["rows"]]


def predicted():
    assert run("predict", "model", "rows.csv", "-o", "out.csv").exit_code == 0
    return pd.read_csv("out.csv")


def test_numbers_are_fitted_predicted_and_audited_in_batches(monkeypatch):
    given(LIMIT.map("${:,.2f}".format), MEANS, REGRESSION)
    fitted = answer(FIT)
    assert fitted["met"] and not fitted["plain"]["met"] and fitted["r2"] > 0.5
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 4096)
    out = predicted()
    assert out.prediction.to_numpy() == pytest.approx(eh.load("model").predict(X.round(3)))
    for options in "rows.csv --model model", "out.csv --score prediction":
        found = answer(f"audit rules.toml {options}")
        assert values(found) == pytest.approx(out.prediction.groupby(S.sex).mean().tolist())
        assert found["r2"] == pytest.approx(r2_score(LIMIT, out.prediction))
    assert "tuned to them" in run("audit", "rules.toml", "rows.csv", "--model", "model").stdout
    FEATURES.to_csv("new.csv", index=False)
    assert answer("audit rules.toml new.csv --model model")["r2"] is None


def test_classes_are_fitted_predicted_and_audited_in_batches(monkeypatch):
    given(BAND, RATES)
    fitted = answer(FIT)
    assert fitted["met"] and not fitted["plain"]["met"] and fitted["accuracy"] > 0.55
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 4096)
    out = predicted()
    scores = out.filter(like="score_")
    assert ("score_" + out.decision == scores.idxmax(axis=1)).all()
    assert scores.sum(axis=1).to_numpy() == pytest.approx(1)
    shares = pd.crosstab(out.decision, S.sex, normalize="columns")
    for options in "rows.csv --model model", "out.csv --decision decision":
        found = answer(f"audit rules.toml {options}")
        assert values(found) == pytest.approx(shares.to_numpy().ravel())
        assert found["accuracy"] == pytest.approx((out.decision == BAND).mean())
    given(BAND, f'{RATES}classes = ["refer"]')
    assert values(answer("audit rules.toml rows.csv --model model")) == pytest.approx(
        shares.loc["refer"].tolist()
    )


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (LIMIT, "regression"),
        (RANDOM.poisson(0.3, len(X)), "regression"),
        (BAND, None),
        (BAND.map({"decline": 1, "refer": 2, "approve": 3}), None),
    ],
)
def test_the_starter_rule_file_suits_the_label(labels, task):
    FEATURES.assign(y=labels).to_csv("rows.csv", index=False)
    assert run("init", "rows.csv").exit_code == 0
    text = Path("rules.toml").read_text()
    keys = tomllib.loads(text)
    assert (keys["label"], keys.get("task"), keys.get("positive")) == ("y", task, None)
    Path("rules.toml").write_text(f"{LEARNER.replace('25', '3')}\n{text}")
    assert ("r2" in answer(FIT)) == bool(task)


@pytest.mark.parametrize(
    ("labels", "rule", "keys", "said"),
    [
        (LIMIT, RATES, "", 'put task = "regression"'),
        (LIMIT, RECALL, REGRESSION, "recall compares decisions with classes"),
        (LIMIT, RATES, REGRESSION, r"top=\[0.05, 0.95\]"),
        (LIMIT.mask(X.index == 7, np.inf), MEANS, REGRESSION, "'y'.* row 9"),
        (LIMIT.mask(X.index == 7), MEANS, REGRESSION, "'y' is empty in 1 rows, first in row 9"),
        (BAND, MEANS, REGRESSION, "take task out"),
        (LIMIT, MEANS, f"{REGRESSION}\ntop = 0.5", "has no top"),
        (BAND.mask(X.index == 7, "appeal"), RATES, "", "'appeal'.*merge"),
        (BAND, f'{RATES}classes = ["aprove"]', "", "'aprove'.*'approve'"),
    ],
)
def test_a_label_that_does_not_suit_the_rule_file_is_refused(labels, rule, keys, said):
    given(labels, rule, keys)
    assert re.search(said, refusal(FIT))
    assert not Path("model").exists()


def test_a_poisson_loss_refuses_a_negative_label():
    given(LIMIT.mask(X.index == 7, -1), MEANS, REGRESSION, 'learner = { objective = "poisson" }')
    assert "at least 0" in refusal(FIT)
