"""The rule that `evenhand scan` prints leaves the learner the features that it had."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import run

import evenhand as eh

ROWS, RANDOM = 1500, np.random.default_rng(0)
WOMAN, UNPAID = RANDOM.random((2, ROWS)) < [[0.5], [0.3]]
PAY = np.where(UNPAID, np.nan, RANDOM.integers(200, 900, ROWS))
TABLE = pd.DataFrame(
    {
        "sex": np.where(WOMAN, "f", "m"),
        "title": np.where(WOMAN, RANDOM.choice(["Ms", "Mrs"], ROWS), "Mr"),
        "pay": pd.Series(PAY).map("${:.0f}".format, na_action="ignore"),
        "y": 1 * (np.nan_to_num(PAY) + RANDOM.normal(0, 200, ROWS) > 400),
    }
)
KEYS = 'label = "y"\nholdout = 0.25\nlearner = { n_estimators = 5, n_jobs = 1 }\n'
RULE = '[[rule]]\nmetric = "selection_rate"\nby = "sex"\ngap = 0.2\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rules.toml").write_text(KEYS + RULE)


def test_a_copy_of_a_rules_column_is_not_offered_as_a_feature():
    TABLE.assign(hired=1 * ~(UNPAID & (TABLE.title == "Mrs"))).to_csv("log.csv", index=False)
    found = json.loads(run("scan", "rules.toml", "log.csv", "--decision", "hired", "--json").stdout)
    assert list(found["groups"].values()) == [{"title": "Mrs", "pay": "(missing)"}]
    assert '# keep = ["pay"]\n' in found["paste"]


def test_amounts_stay_numbers_under_a_rule_on_their_gaps():
    gaps = RULE.replace('"sex"', '{ subgroups = { unpaid = { pay = "(missing)" } } }')
    Path("rules.toml").write_text(f'{KEYS}keep = ["pay"]\n{RULE}{gaps}against = "overall"')
    TABLE.to_csv("rows.csv", index=False)
    done = run("fit", "rules.toml", "rows.csv", "-o", "model")
    assert "Features read as numbers: 'pay'." in done.stdout
    assert run("predict", "model", "rows.csv", "-o", "out.csv").exit_code == 0
    expected = eh.load("model").predict_proba(pd.DataFrame({"pay": PAY}))[:, 1]
    assert pd.read_csv("out.csv").score.to_numpy() == pytest.approx(expected)
