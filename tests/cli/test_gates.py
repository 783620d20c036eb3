"""Exit codes that a pipeline can gate on, and JSON that holds all that the text says."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import run

RANDOM, ROWS = np.random.default_rng(0), 3000
LOG = pd.DataFrame({"sex": RANDOM.choice(["f", "m"], ROWS), "month": 1 + np.arange(ROWS) // 750})
LOG["region"] = np.where(np.arange(ROWS) % 100, RANDOM.choice(["north", "south"], ROWS), "tiny")
LOG["score"], LOG["other"] = RANDOM.random((2, ROWS)).round(4)
LOG["repaid"] = 1 * (RANDOM.random(ROWS) < LOG["score"])
LOG["approved"] = 1 * (LOG["score"] > 0.5)
LOG["booked"] = LOG["repaid"].where(LOG["approved"] == 1).astype("Int64")
LOG["closed"] = LOG["approved"] * ((LOG["month"] < 3) | (LOG["sex"] == "m"))
TRAINING = (
    'drop = ["month", "approved", "booked", "closed"]\nlearner = "logistic_regression"\ncv = 2\n'
)
AUDIT, FIT = ("audit", "--decision", "approved"), ("fit", "-o", "model")
WATCH = "monitor", "--period", "month", "--decision"


def rule(metric="selection_rate", gap=0.2, by='"sex"'):
    return f'[[rule]]\nmetric = "{metric}"\nby = {by}\ngap = {gap}\n'


SMALL = rule(by='{ intersections = ["region"], min_size = 100 }')
CERTIFY = TRAINING + "confidence = 0.95\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LOG.to_csv("log.csv", index=False)


def command(words, rules, label="repaid"):
    Path("rules.toml").write_text(f'label = "{label}"\n{rules}')
    return run(words[0], "rules.toml", "log.csv", *words[1:])


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("words", "rules", "label", "code"),
    [
        (AUDIT, rule(gap=0.04), "repaid", 0),
        ((*AUDIT, "--require", "confirmed"), rule(gap=0.04), "repaid", 4),
        ((*AUDIT, "--require", "confirmed"), rule(), "repaid", 0),
        ((*AUDIT, "--require", "confirmed"), rule(gap=0), "repaid", 3),
        (AUDIT, rule() + rule("recall"), "booked", 4),
        (AUDIT, rule(gap=0) + rule("recall"), "booked", 3),
        ((*WATCH, "approved"), rule("precision"), "repaid", 0),
        ((*WATCH, "closed"), rule("precision"), "repaid", 4),
        ((*WATCH, "closed"), rule("precision") + rule(), "repaid", 3),
        (FIT, CERTIFY + rule(gap=0.3), "repaid", 0),
        (FIT, CERTIFY + rule(gap=0.04), "repaid", 4),
        (("frontier", "--points", 2, "-o", "model"), CERTIFY + rule(), "repaid", 4),
    ],
)
def test_the_exit_code_with_the_outputs_written(words, rules, label, code):
    done = command([*words, "--json"], rules, label)
    assert done.exit_code == strict(done.stdout)["exit_code"] == code
    assert Path("model").exists() == ("-o" in words)


def test_the_report_is_written_for_what_is_not_shown():
    done = command([*WATCH, "closed", "--report", "page.html"], rule("precision"))
    assert done.exit_code == 4
    assert "The rule cannot be judged from 3 on" in Path("page.html").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("audit", "--decision", "aproved"), "aproved"),
        ((*AUDIT, "--require", "met"), "confirmed"),
        (("monitor", "--decision", "approved"), "--period"),
        ((*AUDIT, "--nonsense"), "--nonsense"),
    ],
)
def test_bad_input_prints_an_object_too(words, message):
    done = command([*words, "--json"], rule())
    found = strict(done.stdout)
    assert (done.exit_code, found["exit_code"], found["met"]) == (2, 2, False)
    assert message in found["error"]


def leaves(value):
    if isinstance(value, dict | list):
        parts = [*value, *value.values()] if isinstance(value, dict) else value
        return [leaf for part in parts for leaf in leaves(part)]
    return [value]


@pytest.mark.parametrize(
    ("words", "rules", "label"),
    [
        (("audit", "--score", "score", "--cutoff", 0.5), SMALL + rule(gap=0.04), "repaid"),
        (AUDIT, rule("recall") + rule("precision"), "booked"),
        ((*WATCH, "closed"), rule("precision") + SMALL, "repaid"),
        (FIT, CERTIFY + rule(gap=0.01) + SMALL, "repaid"),
        (("frontier", "--points", 2), TRAINING + rule(), "repaid"),
        (("compare", "score", "other", "--top", 0.5), rule(), "repaid"),
    ],
)
def test_json_holds_every_sentence_and_figure_of_the_text(words, rules, label):
    printed, as_json = command(words, rules, label), command([*words, "--json"], rules, label)
    assert printed.exit_code == as_json.exit_code != 2
    found = leaves(strict(as_json.stdout))
    texts = " ".join(one for one in found if isinstance(one, str))
    figures = np.array([one for one in found if isinstance(one, int | float)])
    for line in map(str.strip, (printed.stdout + printed.stderr).splitlines()):
        if line.removeprefix("Note: ") in texts or line == "Saved model.":
            continue
        assert not line.endswith(".") or "has the interval" in line, line
        for figure in re.findall(r"-?\d+\.\d{4}\b", line):
            assert np.abs(figures - float(figure)).min() < 5.1e-5, line


def test_json_names_a_group_that_is_too_small_to_check():
    (entry,) = strict(command([*AUDIT, "--json"], SMALL).stdout)["too_small"]
    assert ("tiny" in entry["names"][0], entry["count"]) == (True, 1)
