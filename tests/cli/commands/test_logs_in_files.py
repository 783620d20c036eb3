"""The command line on logs as they are, and the manual's hiring audit."""

import json
import runpy
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import run

import evenhand as eh
from evenhand.data.files import delimited

ROOT = Path(__file__).parents[3]
RANDOM, ROWS = np.random.default_rng(0), 1500
SCORE = RANDOM.random(ROWS).round(5)
LOG = pd.DataFrame(
    {
        "sex": RANDOM.choice(["f", "m"], ROWS),
        "score": SCORE,
        "approved": 1 * (SCORE > 0.4),
        "default": 1 * (RANDOM.random(ROWS) > SCORE),
    }
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rule(metric, by='"sex"'):
    return f'[[rule]]\nmetric = "{metric}"\nby = {by}\nratio = 0.8\n'


def audited(log, text, options="--decision approved --json"):
    log.to_csv("log.csv", index=False)
    Path("rules.toml").write_text(text)
    return run("audit", "rules.toml", "log.csv", *options.split())


def values(done):
    return [row["value"] for row in json.loads(done.stdout)["rows"]]


@pytest.mark.parametrize("more", ["", "--score score"])
def test_outcomes_of_the_approved_alone_in_other_words(monkeypatch, more):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 2048)
    log = LOG.assign(default=LOG.default.where(LOG.approved == 1)).sort_values("approved")
    keys = 'label = "default"\npositive = 0\nselected = 1\n'
    rules = "".join(map(rule, ("selection_rate", "precision", "recall")))
    done = audited(log, keys + rules, f"--decision approved --json {more}")
    means = log.groupby("sex").mean()
    assert values(done)[:4] == pytest.approx([*means.approved, *(1 - means.default)])
    found = json.loads(done.stdout)
    assert (done.exit_code, found["selection"]) == (4, "1 in column 'approved'")
    assert found["rules"][2]["reason"].startswith("cannot be judged")
    assert "unfavourable" not in done.stderr


def test_amounts_may_be_unknown():
    log = LOG.assign(loss=(SCORE + RANDOM.random(ROWS)).round(3)).mask(lambda t: t == 0)
    log["loss"] = log.loss.mask(log.index % 4 == 0)
    text = f'label = "loss"\ntask = "regression"\n{rule("mean_absolute_error")}'
    expected = (log.loss - log.score).abs().groupby(log.sex).mean()
    assert values(audited(log, text, "--score score --json")) == pytest.approx(expected.tolist())


def test_a_ratio_of_the_unfavourable_outcome_is_pointed_out():
    done = audited(LOG, f'label = "default"\npositive = 0\n{rule("selection_rate")}')
    assert "Selected means 0 in column 'approved', which reads as the unfavourable" in done.stderr
    done = audited(LOG, f'selected = "yes"\n{rule("selection_rate")}')
    assert done.exit_code == 2 and "no row of column 'approved' holds" in done.stderr


@pytest.mark.parametrize(
    ("label", "words", "favourable"),
    [
        ("default", (0, 1), "0"),
        ("is_recid", ("no", "yes"), "no"),
        ("repaid", ("no", "yes"), "yes"),
        ("status", ("Current", "Charged Off"), "Current"),
        ("y", ("hired", "not hired"), "hired"),
    ],
)
def test_init_selects_the_favourable_outcome_and_says_so(label, words, favourable):
    LOG[["sex", "score"]].assign(**{label: np.array(words)[LOG.default]}).to_csv(
        "a.csv", index=False
    )
    said = run("init", "a.csv").stdout
    assert tomllib.loads(Path("rules.toml").read_text())["positive"] == favourable
    assert f"Selected means '{favourable}' in column '{label}'" in said


def test_probabilities_crossed_with_a_column_of_a_file():
    log = LOG.assign(p=RANDOM.beta(0.5, 0.5, ROWS).round(3), sex=LOG.sex.mask(LOG.index < 9))
    log = log.assign(p=log.p.mask(log.index > 1400), q=lambda t: 1 - t.p)
    done = audited(
        log, 'unknown = "omit"\n' + rule("selection_rate", '[{ noisy = ["p", "q"] }, "sex"]')
    )
    same = eh.Parity("selection_rate", [eh.Noisy(["p", "q"]), "sex"], ratio=0.8)
    rows = log.dropna()
    expected = eh.audit(same, None, rows.approved, sensitive_features=rows).to_frame().value
    assert values(done) == pytest.approx(expected.tolist())
    assert json.loads(done.stdout)["left_out"][0]["n"] == ROWS - len(rows)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ('[merge.sexe]\nx = ["f"]', "merge names 'sexe'"),
        ('[merge.sex]\nx = ["f"]\ny = ["F"]', "both 'x' and 'y'"),
        ('merge = ["f"]', "[merge.race]"),
        ('unknown = "drop"', "'omit'"),
    ],
)
def test_keys_for_groups_are_checked(keys, said):
    done = audited(LOG, f"{keys}\n{rule('selection_rate')}")
    assert done.exit_code == 2 and said in done.stderr


def test_the_hiring_audit_of_the_manual(monkeypatch):
    page = (ROOT / "docs" / "hiring.md").read_text(encoding="utf-8")
    rules = ROOT / "examples" / "hiring.toml"
    assert rules.read_text() in page
    monkeypatch.setattr(sys, "argv", ["", "demo"])
    runpy.run_path(str(ROOT / "examples" / "make_applicants.py"), run_name="__main__")

    log = pd.read_csv("demo/applicants.csv")
    log["race"] = log.race.replace(["Hispanic", "Latino"], "Hispanic or Latino")
    cells = (log.score > log.score.median()).groupby(
        [log.sex, log.race.mask(log.race == "Declined")]
    )
    table = cells.agg(["size", "mean"]).pipe(lambda t: t[t["size"] >= 0.02 * t["size"].sum()])
    found = json.loads(
        run("audit", rules, "demo/applicants.csv", "--score", "score", "--json").stdout
    )
    ours = {row["group"]: row["ratio"] for row in found["rows"] if "," in row["group"]}
    ratios = table["mean"] / table["mean"].max()
    assert ours == pytest.approx({f"sex={s}, race={r}": ratio for (s, r), ratio in ratios.items()})
    assert found["left_out"][-1]["n"] == len(log) - cells.size().sum()
