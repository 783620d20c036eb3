import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import gap, loans, run

import evenhand as eh
from evenhand.cli.commands.rule_file import read_rule_file

RULES = """
label = "repaid"
positive = "yes"
drop = ["age", "region"]
learner = { n_estimators = 30, num_leaves = 8, n_jobs = 1 }

[[rule]]
metric = "selection_rate"
by = "sex"
gap = 0.05
"""


@pytest.fixture(scope="module")
def frame():
    X, y, S = loans(800)
    opened = pd.Timestamp("2020-01-01") + pd.to_timedelta((100 * X.hours).round(), "D")
    X = X.round(2).assign(income=(30_000 + 5_000 * X.income).round(2), opened=opened)
    return pd.concat([X, S], axis=1).assign(repaid=np.array(["no", "yes"])[y])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, frame):
    monkeypatch.chdir(tmp_path)
    Path("rules.toml").write_text(RULES)
    frame.to_csv("clean.csv", index=False)


def outcome(path, *options):
    """What fit, predict and audit make of a file."""
    fitted = run("fit", "rules.toml", path, "-o", "model", "--json", *options)
    assert fitted.exit_code == 0, fitted.stderr
    assert run("predict", "model", path, "-o", "out.csv", *options).exit_code == 0
    audited = run("audit", "rules.toml", path, "--model", "model", "--json", *options)
    rows = [json.loads(result.stdout)["rows"] for result in (fitted, audited)]
    return [row["value"] for row in rows[0] + rows[1]] + list(pd.read_csv("out.csv").score)


def test_the_main_job(frame):
    fitted = run("fit", "rules.toml", "clean.csv", "-o", "model")
    assert fitted.exit_code == 0
    assert "plain model: gap 0." in fitted.stdout
    model = eh.load("model")
    assert list(model.feature_names_in_) == ["income", "debt", "hours", "trade", "opened"]
    run("predict", "model", "clean.csv", "-o", "out.csv")
    out = pd.read_csv("out.csv")
    assert list(out) == [*frame, "decision", "score"]
    np.testing.assert_array_equal(out.decision, model.predict(frame))
    np.testing.assert_allclose(out.score, model.predict_proba(frame)[:, 1])
    by_model = run("audit", "rules.toml", "clean.csv", "--model", "model", "--json")
    by_column = json.loads(
        run("audit", "rules.toml", "out.csv", "--decision", "decision", "--json").stdout
    )
    seen = json.loads(by_model.stdout)["rows"]
    assert [row["value"] for row in by_column["rows"]] == [row["value"] for row in seen]
    assert by_column["rows"][0]["low"] > 0
    assert seen[0]["low"] is None, "the training file is told, and confirms nothing"
    report, by_hand = json.loads(by_model.stdout), gap(out.decision == "yes", out.sex)
    assert report["rows"][0]["violation"] == pytest.approx(by_hand - 0.05)
    assert (report["met"], by_model.exit_code) == ((True, 0) if by_hand <= 0.05 else (False, 3))


def test_unmet_rules_exit_3_and_still_write():
    Path("rules.toml").write_text(RULES + '[[rule]]\nmetric = "error_rate"\nat_most = 0.01\n')
    result = run("fit", "rules.toml", "clean.csv", "-o", "model")
    assert result.exit_code == 3
    assert "NOT met" in result.stdout
    assert not eh.load("model").result_.met
    assert run("audit", "rules.toml", "clean.csv", "--decision", "repaid").exit_code == 3


def text(frame, **options):
    return frame.to_csv(index=False, **options)


VARIANTS = {
    "semicolons and decimal commas": lambda f: text(f, sep=";", decimal=","),
    "tabs, CRLF and a byte-order mark": lambda f: (
        "\ufeff" + text(f, sep="\t", lineterminator="\r\n")
    ),
    "title and blank rows": lambda f: (
        "Loans, 2024\n\n" + text(f).replace("\n", "\n,,,,,,,,\n\n  \n", 3)
    ),
    "header case and spaces": lambda f: text(f.rename(columns=lambda name: f" {name.upper()} ")),
    "cell case and spaces": lambda f: text(
        f.assign(
            **{
                c: f[c].mask(f.index % 3 == 0, f[c].str.upper() + " ")
                for c in ("sex", "trade", "repaid")
            }
        )
    ),
    "NA spellings": lambda f: text(f, na_rep="n/a"),
    "thousands and currency": lambda f: text(f.assign(income=f.income.map("${:,.2f}".format))),
    "day first": lambda f: text(f, date_format="%d.%m.%Y"),
    "month names": lambda f: text(f, date_format="%b %d, %Y"),
    "ids and an index": lambda f: f.assign(
        ref=[f"A{n}" for n in f.index], loan_id=f.index[::-1] * 7
    ).to_csv(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_text_files_as_people_save_them(frame, variant):
    Path("saved.csv").write_text(VARIANTS[variant](frame), newline="")
    assert outcome("saved.csv") == outcome("clean.csv")


def test_other_formats_and_encodings(frame):
    clean = outcome("clean.csv")
    frame.to_parquet("a.parquet")
    frame.to_excel("a.xlsx", index=False, startrow=2, startcol=1)
    frame.to_csv("a.tsv.gz", index=False, sep="\t")
    for name in ("a.parquet", "a.xlsx", "a.tsv.gz"):
        assert outcome(name) == clean, name
    for encoding in ("utf-16", "cp1252"):
        frame.replace("care", "caré").to_csv("b.csv", index=False, encoding=encoding)
        assert "--encoding" in run("fit", "rules.toml", "b.csv", "-o", "model").stderr
        assert outcome("b.csv", "--encoding", encoding) == clean


def with_cell(frame, column, cell):
    changed = frame.astype({column: object})
    changed.loc[5, column] = cell
    return text(changed)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda f: "", "is empty"),
        (lambda f: text(f[:0]), "no rows"),
        (lambda f: text(f.rename(columns={"sex": "sexe"})), "Did you mean 'sexe'"),
        (lambda f: text(f.rename(columns={"debt": "hours"})), "more than one column named 'hours'"),
        (
            lambda f: with_cell(f, "hours", "12 kg"),
            "'hours' should hold numbers, but row 7 holds '12 kg'",
        ),
        (lambda f: with_cell(f, "income", "1,200"), "'income', row 7 holds '1,200'"),
        (lambda f: with_cell(f, "repaid", ""), "'repaid' is empty in 1 rows, first in row 7"),
        (lambda f: with_cell(f, "repaid", "maybe"), "'maybe', is first in row 7"),
        (lambda f: text(f.assign(opened=["01/02/2024", "03/04/2024"] * 400)), "--dates dmy"),
        (lambda f: text(f) + "1,2\n", "Row 802"),
    ],
)
def test_bad_data_exit_2_and_lose_nothing(frame, content, message):
    Path("bad.csv").write_text(content(frame))
    Path("model").write_text("earlier")
    result = run("fit", "rules.toml", "bad.csv", "-o", "model")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert Path("model").read_text() == "earlier"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("label", "lable", "Did you mean 'label'"),
        ("gap = 0.05", "gapp = 0.05", "rule 1: The key 'gapp' is unknown. Did you mean 'gap'"),
        ("0.05", "5", "gap must be"),
        ("0.05", "0,05", "not valid TOML"),
        ("0.05", "0.05\nholdout = 0.1", "belongs at the top"),
        ("[[rule]]", "[rule]", "double brackets"),
        ('"yes"', '"yess"', "Did you mean 'yes'"),
        ('positive = "yes"', "", 'positive = "yes"'),
        ("num_leaves", "num_leafs", "Did you mean 'num_leaf"),
        ("num_leaves = 8", "num_leaves = -1", "LightGBM refuses"),
        ('"region"', '"regoin"', "Did you mean 'region'"),
    ],
)
def test_bad_rule_files_exit_2(old, new, message):
    Path("rules.toml").write_text(RULES.replace(old, new))
    result = run("fit", "rules.toml", "clean.csv", "-o", "model")
    assert result.exit_code == 2
    assert message in result.stderr


def test_bad_arguments_exit_2():
    before = Path("clean.csv").read_text()
    for arguments in (
        ["fit", "rules.toml", "clean.csv", "-o", "clean.csv"],
        ["fit", "rules.toml", "clean.csv", "-o", "nowhere/model"],
        ["fit", "rules.toml", "absent.csv", "-o", "model"],
        ["predict", "rules.toml", "clean.csv", "-o", "out.csv"],
        ["audit", "rules.toml", "clean.csv"],
    ):
        assert run(*arguments).exit_code == 2, arguments
    assert Path("clean.csv").read_text() == before


def test_a_feature_may_be_named_score(frame):
    frame.rename(columns={"income": "Score"}).to_csv("data.csv", index=False)
    run("fit", "rules.toml", "data.csv", "-o", "model")
    assert "--prefix" in run("predict", "model", "data.csv", "-o", "out.csv").stderr
    run("predict", "model", "data.csv", "-o", "out.csv", "--prefix", "fair_")
    out = pd.read_csv("out.csv")
    assert list(out.Score) == list(frame.income)
    assert list(out.fair_decision == "yes") == list(out.fair_score > 0.5)


def test_cells_stay_text_in_a_spreadsheet(frame):
    run("fit", "rules.toml", "clean.csv", "-o", "model")
    frame[:4].assign(**{"=note": ["=1+1", "@SUM(A1)", "-2.5", "007"]}).to_csv(
        "new.csv", index=False
    )
    run("predict", "model", "new.csv", "-o", "out.csv")
    assert list(pd.read_csv("out.csv", dtype=str)["'=note"]) == [
        "'=1+1",
        "'@SUM(A1)",
        "-2.5",
        "007",
    ]


def test_a_rule_file_says_all_that_python_can():
    Path("rules.toml").write_text("""
        solver = { name = "boosting", multipliers = "table" }
        [[rule]]
        metric = { name = "cost", numerator = { fp = 1, fn = 5 } }
        by = ["sex", { column = "age", edges = [25, 45] }]
        at_most = 2
        [[rule]]
        metric = "recall"
        by = { intersections = ["sex", "race"], min_size = 100 }
        ratio = 0.8
        against = { race = "White" }
        side = "below"
        [[rule]]
        metric = "error_rate"
        by = { thresholds = ["a", "b"], levels = 5 }
        gap = 0.1
    """)
    by = eh.Intersections("sex", "race", min_size=100)
    assert read_rule_file(Path("rules.toml")).rules == [
        eh.Bound(
            eh.Metric("cost", {"fp": 1, "fn": 5}), ["sex", eh.Bins("age", [25, 45])], at_most=2
        ),
        eh.Parity("recall", by, ratio=0.8, against={"race": "White"}, side="below"),
        eh.Parity("error_rate", eh.Thresholds("a", "b", levels=5), gap=0.1),
    ]


@pytest.mark.slow
def test_the_installed_command_on_adult(data_folder):
    command, data = Path(sys.executable).with_name("evenhand"), data_folder / "adult.csv.gz"
    rules = Path(__file__).parents[2] / "examples" / "adult.toml"
    assert subprocess.run([command, "fit", rules, data, "-o", "adult.evenhand"]).returncode == 0
    assert run("predict", "adult.evenhand", data, "-o", "out.parquet").exit_code == 0
    out = pd.read_parquet("out.parquet")
    assert gap(out.decision == ">50K", out.sex) < 0.04
    assert "Female" in run("audit", rules, data, "--model", "adult.evenhand").stdout


@pytest.mark.parametrize(
    "choice",
    [
        'learner = "logistic_regression"',
        'learner = { name = "network", steps = 300 }\n'
        'solver = { name = "gradient", multipliers = { name = "network", hidden = [8] } }',
        'learner = { name = "RandomForestClassifier", n_estimators = 10, min_samples_leaf = 5 }',
        'learner = { name = "mlp", hidden_layer_sizes = [8], max_iter = 30, learning_rate_init = 0.01 }',
        'learner = { name = "xgboost", n_estimators = 20 }\n'
        'solver = { name = "reweighting", search = "bisection" }',
        'learner = "linear_svm"\nsolver = "cutoffs"',
    ],
)
def test_other_learners_and_solvers_take_text_and_missing_values(choice):
    rules = [line for line in RULES.splitlines() if not line.startswith("learner")]
    Path("rules.toml").write_text("\n".join([choice, "holdout = 0", *rules]))
    assert run("fit", "rules.toml", "clean.csv", "-o", "model").exit_code == 0
    run("predict", "model", "clean.csv", "-o", "out.csv")
    out = pd.read_csv("out.csv")
    assert gap(out.decision == "yes", out.sex) <= 0.05
    assert (out.decision == out.repaid).mean() > 0.68


def test_reports_certificates_and_the_frontier():
    Path("rules.toml").write_text("confidence = 0.95\n" + RULES)
    fitted = run("fit", "rules.toml", "clean.csv", "-o", "model", "--report", "fit.html")
    assert "NOT certified at 95% confidence on 200 rows" in fitted.stdout
    run("audit", "rules.toml", "clean.csv", "--decision", "repaid", "--report", "audit.html")
    arguments = ["--points", 4, "--take", 0, "-o", "plain", "--report", "frontier.html", "--json"]
    searched = run("frontier", "rules.toml", "clean.csv", *arguments)
    assert [row["met"] for row in json.loads(searched.stdout)["rows"]] == [False, False, True, True]
    assert (searched.exit_code, eh.load("plain").result_.met) == (3, False)
    for page, words in {
        "fit": "set aside for certification",
        "audit": "Rules violated",
        "frontier": "Declared rules not met",
    }.items():
        assert words in Path(f"{page}.html").read_text(encoding="utf-8")


def test_an_audit_needs_labels_only_where_a_rule_reads_them(frame):
    frame.rename(columns={"repaid": "approved"}).to_csv("new.csv", index=False)
    rows = json.loads(
        run("audit", "rules.toml", "new.csv", "--decision", "approved", "--json").stdout
    )["rows"]
    assert rows[0]["value"] == pytest.approx((frame.repaid[frame.sex == "f"] == "yes").mean())
    Path("rules.toml").write_text(RULES.replace("selection_rate", "recall"))
    assert (
        "no column 'repaid'"
        in run("audit", "rules.toml", "new.csv", "--decision", "approved").stderr
    )


def test_json_is_alone_on_standard_output_however_the_learner_chatters():
    Path("rules.toml").write_text(RULES.replace("n_jobs = 1", "n_jobs = 1, verbose = 2"))
    command = [
        Path(sys.executable).with_name("evenhand"),
        "fit",
        "rules.toml",
        "clean.csv",
        "-o",
        "m",
        "--json",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert json.loads(done.stdout)["met"]
    assert "[LightGBM]" in done.stderr
