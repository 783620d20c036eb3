"""Scores on the command line: their audits, the keys for them, and what fit and predict show."""

import json
import re
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import loans, run
from sklearn.metrics import log_loss, roc_auc_score

import evenhand as eh
from evenhand.cli.commands.rule_file import read_rule_file

X, Y, S = loans(1200)
RANDOM = np.random.default_rng(0)
POINTS = np.rint(600 + 40 * (Y + 0.4 * (S.sex == "m") + RANDOM.normal(size=len(Y))))
ROWS = X.round(3).assign(
    sex=S.sex,
    product=RANDOM.choice(["car", "home"], len(Y)),
    w=RANDOM.integers(1, 4, len(Y)),
    repaid=np.where(Y, "yes", "no"),
)
SCORED = ROWS.assign(points=POINTS, approved=np.where(POINTS > 630, "yes", "no"))
PLAIN = '[[rule]]\nmetric = "selection_rate"\nby = "sex"\ngap = 0.1\n'
RANGE = f"{PLAIN}top = [0.2, 0.6]\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ROWS.to_csv("rows.csv", index=False)
    SCORED.to_csv("scored.csv", index=False)
    declare()


def declare(rule=PLAIN, keys="", positive='positive = "yes"'):
    learner = "learner = { n_estimators = 15, num_leaves = 4, n_jobs = 1 }\nholdout = 0.4"
    Path("rules.toml").write_text(f'label = "repaid"\n{positive}\n{learner}\n{keys}\n{rule}')


def answer(words):
    done = run(*words.split(), "--json")
    assert done.exit_code in (0, 3), done.output
    found = json.loads(done.stdout)
    assert found["met"] == (done.exit_code == 0)
    return found


def audited(options, data="scored.csv"):
    return answer(f"audit rules.toml {data} {options}")


def refusal(words):
    done = run(*words.split())
    assert done.exit_code == 2, done.output
    return done.stderr


def values(found):
    return [row["value"] for row in found["rows"]]


def assert_same(found, audit):
    for key in ("rows", "quality"):
        for row, expected in zip(found[key], audit.as_dict()[key], strict=True):
            assert row == pytest.approx(expected)


def test_a_cutoff_selects_the_scores_above_it():
    found = audited("--score points --cutoff 630")
    assert values(found) == pytest.approx((POINTS > 630).groupby(S.sex).mean().tolist())
    assert found["auc"] == pytest.approx(roc_auc_score(Y, POINTS))
    assert found["rows"] == audited("--decision approved")["rows"]
    assert found["selection"] == "a score in 'points' above 630, which stands for 'yes' in 'repaid'"
    named = {"selection": "'yes' in column 'approved'"}
    both = audited("--decision approved --score points")
    assert found | named | {key: both[key] for key in ("summary", "warnings")} == both
    said = run("audit", "rules.toml", "scored.csv", "--score", "points", "--cutoff", "630").stderr
    assert f"not the {(POINTS == 630).sum()} that equal 630" in said


def test_without_a_cutoff_the_rule_file_says_where_to_select():
    declare(keys="threshold = 0.63")
    SCORED.assign(p=POINTS / 1000).to_csv("a.csv", index=False)
    assert audited("--score p", "a.csv")["rows"] == audited("--score points --cutoff 630")["rows"]
    said = run("audit", "rules.toml", "a.csv", "--score", "p", "--report", "page.html").stdout
    for text in said, Path("page.html").read_text("utf-8"):
        assert "is above 0.63, as set by threshold = 0.63 in the rule file" in text
    assert "selects all rows" in refusal("audit rules.toml a.csv --score points")
    declare(keys="top = 0.25")
    first_left_out = np.sort(POINTS)[::-1][300]
    assert values(audited("--score points")) == values(
        audited(f"--score points --cutoff {first_left_out}")
    )


@pytest.mark.parametrize("keys", ["", 'weight = "w"'])
def test_a_file_in_batches_is_audited_as_in_python(keys):
    mean = '[[rule]]\nmetric = "standardized_mean_score"\nby = "sex"\ngap = 0.3\n'
    recall = '[[rule]]\nmetric = "recall"\nby = "sex"\nratio = 0.8\ngiven = "product"\n'
    declare(f"{RANGE}{mean}{recall}", keys)
    Path("parts").mkdir()
    for k, start in enumerate(range(0, len(Y), 500)):
        SCORED.sort_values("points")[start : start + 500].to_parquet(f"parts/{k}.parquet")
    rules = read_rule_file(Path("rules.toml")).rules
    options = {"sensitive_features": ROWS, "sample_weight": ROWS.w if keys else None}
    expected = eh.audit(rules, Y, 1 * (POINTS > 630), y_score=POINTS, **options)
    assert_same(audited("--score points --cutoff 630", "parts"), expected)


def test_a_range_needs_no_cutoff_and_no_labels():
    declare(RANGE)
    SCORED[["sex", "points"]].to_csv("two.csv", index=False)
    cutoffs = np.sort(POINTS)[::-1][np.arange(20, 61) * 12]
    worst = max(np.ptp((cutoff < POINTS).groupby(S.sex).mean()) for cutoff in cutoffs)
    found = audited("--score points", "two.csv")
    assert max(row["violation"] for row in found["rows"]) == pytest.approx(worst - 0.1)
    assert [row["cutoff"] for row in found["curve"]] == [*cutoffs, *cutoffs]
    said = run("audit", "rules.toml", "two.csv", "--score", "points").stdout
    assert "Calibration by group needs the labels" in said


def test_a_long_file_has_its_quality_from_a_sample_that_no_cycle_misleads(monkeypatch):
    monkeypatch.setattr("evenhand.cli.commands.audit.MAX_SCORED", 400)
    SCORED.assign(sex=["f", "m"] * 600, repaid=["no"] * 1199 + ["yes"]).to_csv("a.csv", index=False)
    found = audited("--score points --cutoff 630", "a.csv")
    assert [row["n"] for row in found["rows"]] == [600, 600]
    assert [row["n"] for row in found["quality"]] == pytest.approx([300, 150, 150], abs=30)
    said = run("audit", "rules.toml", "a.csv", "--score", "points", "--cutoff", "630").stdout
    assert "a random sample of 300 rows" in said


@pytest.mark.parametrize(
    "spelling",
    [lambda x: f"{x / 1000:.3f}".replace(".", ","), lambda x: f"{x / 1000:.3E}", "{:,.2f} ".format],
)
def test_scores_are_read_however_they_are_written(spelling):
    declare(RANGE)
    SCORED.assign(points=POINTS.map(spelling)).to_csv("a.csv", sep=";", index=False)
    found = audited("--score Points --decimal " + ",."["." in spelling(1)], "a.csv")
    assert found["rows"] == audited("--score points")["rows"]


@pytest.mark.parametrize(
    ("cell", "message"),
    [("", "empty in 1 rows, first in row 7"), ("inf", "row 7 holds 'inf'"), ("A", "row 7 holds")],
)
def test_every_row_needs_a_score(cell, message):
    SCORED.assign(points=POINTS.astype(str).mask(SCORED.index == 5, cell)).to_csv("a.csv")
    assert message in refusal("audit rules.toml a.csv --score points --cutoff 630")


@pytest.mark.parametrize(
    ("rule", "options", "message"),
    [
        (PLAIN, "--score points", "Give --cutoff"),
        (PLAIN, "--score points --cutoff 0.5", "selects all rows"),
        (PLAIN, "--score points --cutoff 9999", "selects no rows"),
        (PLAIN, "--score points --cutoff nan", "finite number"),
        (PLAIN, "--decision approved --cutoff 1", "under --score"),
        (PLAIN, "--decision points", "--score COLUMN --cutoff X"),
        (PLAIN, "--decision w", "--score COLUMN --cutoff X"),
        (RANGE, "--decision approved", "with --score"),
    ],
)
def test_options_that_cannot_answer_the_rules_are_refused(rule, options, message):
    declare(rule)
    assert message in refusal(f"audit rules.toml scored.csv {options}")


def test_a_score_needs_to_know_which_label_it_stands_for():
    declare(PLAIN.replace("selection_rate", "error_rate"), positive="")
    assert "positive = " in refusal("audit rules.toml scored.csv --score points --cutoff 630")
    declare(positive='positive = "no"')
    said = run("audit", "rules.toml", "scored.csv", "--score", "points", "--cutoff", "630").stdout
    assert "run backwards" in said


def test_a_top_that_ties_leave_short_makes_no_decisions():
    SCORED.assign(points=np.repeat([3, 2, 1], [240, 720, 240])).to_csv("a.csv", index=False)
    declare(keys="top = 0.5")
    done = run("audit", "rules.toml", "a.csv", "--score", "points")
    assert done.exit_code == 2 and "selects 20% or 80% of the rows" in done.stderr
    declare(keys="top = 0.2")
    assert run("audit", "rules.toml", "a.csv", "--score", "points").exit_code != 2


def test_tied_scores_never_meet_a_rule():
    declare(RANGE)
    SCORED.assign(points=1).to_csv("a.csv", index=False)
    assert run("audit", "rules.toml", "a.csv", "--score", "points").exit_code in (2, 3)


@pytest.mark.parametrize(
    ("keys", "rule", "message"),
    [
        ("top = [0.2, 0.6]", PLAIN, "A range belongs in a [[rule]]"),
        ('given = "product"', PLAIN, "belongs in a [[rule]]"),
        ("", f"{PLAIN}threshold = 0.3", "belongs at the top"),
        ("", f"{PLAIN}top = 30", "from 0 to 1"),
        ("", f'{PLAIN}given = {{ column = "w", edge = [2] }}', "Did you mean 'edges'"),
        ("top = 0.3\nthreshold = 0.3", PLAIN, "threshold"),
        ('top = 0.3\nquery = "w"', PLAIN.replace("selection_rate", "pairwise_error"), "no top"),
    ],
)
def test_a_key_in_the_wrong_place_is_refused(keys, rule, message):
    declare(rule, keys)
    assert message in refusal("fit rules.toml rows.csv -o model")


def test_strata_stay_features_unless_they_are_groups_or_the_label():
    strata = 'given = ["product", "repaid", { column = "w", edges = [2] }]\n'
    declare(f'{PLAIN}{strata}{PLAIN.replace("sex", "w")}given = "sex"\n'.replace("0.1", "0.9"))
    answer("fit rules.toml rows.csv -o model")
    model = eh.load("model")
    assert list(model.feature_names_in_) == [*X, "product"]
    assert model.rules_[0].given == ("product", "repaid", eh.Bins("w", [2]))


def test_a_stratum_with_a_sensitive_name_gets_a_note():
    declare(f'{PLAIN.replace("sex", "product")}given = "sex"\n')
    assert "The learner sees 'sex'" in run("fit", "rules.toml", "rows.csv", "-o", "model").stderr


def test_the_keys_that_init_offers_work_when_taken():
    assert run("init", "rows.csv", "-o", "new.toml").exit_code == 0
    text = Path("new.toml").read_text().replace('given = ""', 'given = "product"')
    Path("new.toml").write_text(re.sub(r"(?m)^# (?=(top|given|calibrate) =)", "", text))
    declared = read_rule_file(Path("new.toml"))
    assert (declared.model.top, declared.model.calibrate) == (0.5, True)
    assert (declared.rules[0].top, declared.rules[0].given) == ((0.3, 0.7), "product")
    assert "threshold" in tomllib.loads(text.replace("# threshold", "threshold"))


def test_fit_predict_and_audit_agree_on_the_calibrated_scores_and_the_threshold():
    declare(RANGE + PLAIN.replace("selection_rate", "recall"), "top = 0.4")
    fitted, model = answer("fit rules.toml rows.csv -o model"), eh.load("model")
    assert fitted["threshold"] == model.threshold_ != 0.5
    point = f"calibrated probability is above {model.threshold_:.6g}, the top 40%"
    assert point in str(model.result_)
    assert point in run("predict", "model", "rows.csv", "-o", "out.csv").stdout
    assert point in run("audit", "rules.toml", "rows.csv", "--model", "model").stdout
    out = pd.read_csv("out.csv")
    assert out.score.tolist() == pytest.approx(
        model.predict_proba(out[model.feature_names_in_])[:, 1]
    )
    assert ((out.score > model.threshold_) == (out.decision == "yes")).all()
    of_model = audited("--model model", "rows.csv")
    assert of_model["log_loss"] == pytest.approx(log_loss(Y, out.score))
    of_columns = audited("--score score --decision decision", "out.csv")
    assert values(of_model) == pytest.approx(values(of_columns))


def test_a_models_score_follows_the_rule_files_positive_label():
    answer("fit rules.toml rows.csv -o model")
    as_trained = audited("--model model")
    declare(positive='positive = "no"')
    turned = audited("--model model")
    assert (turned["auc"], turned["log_loss"]) == pytest.approx(
        (as_trained["auc"], as_trained["log_loss"])
    )


def test_a_correction_reads_only_its_features():
    declare(RANGE, f'solver = {{ name = "correction", features = ["{X.columns[0]}"] }}')
    answer("fit rules.toml rows.csv -o model")
    assert list(eh.load("model").solver.features) == [X.columns[0]]


def test_a_score_on_the_cutoff_is_not_selected_in_single_precision():
    tenths = np.random.default_rng(1).integers(10, size=len(ROWS))
    ROWS.assign(points=np.float32(tenths / 10)).to_parquet("singles.parquet")
    found = audited("--score points --cutoff 0.3", "singles.parquet")
    assert values(found) == pytest.approx([np.mean(tenths[S.sex == sex] > 3) for sex in "fm"])


@pytest.mark.parametrize(("column", "warns"), [("place", True), ("points", False)])
def test_a_ranking_logs_positions_are_not_silently_taken_for_scores(column, warns, tmp_path):
    rules, data = tmp_path / "ranking.toml", tmp_path / "log.csv"
    rules.write_text('query = "job"\n[[rule]]\nmetric = "exposure"\nby = "sex"\nratio = 0.9\n')
    log = {
        "job": [*"aaabb"],
        "sex": [*"fmfmf"],
        "place": [1, 2, 3, 2, 1],
        "points": [5, 4, 1, 2, 3],
    }
    pd.DataFrame(log).to_csv(data, index=False)
    done = run("audit", rules, data, "--score", column)
    assert f"ranked by column '{column}', highest first" in done.stdout
    assert ("negate them" in done.stderr) == warns
