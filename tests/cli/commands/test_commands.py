"""What the commands make of labels and columns, what they say, and what they leave on disk."""

import json
import re
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import booster, loans, run

import evenhand as eh

LEARNER = "learner = { n_estimators = 5, num_leaves = 4, n_jobs = 1 }\n"
RULE = '[[rule]]\nmetric = "selection_rate"\nby = "sex"\ngap = 0.9\n'
LOANS = loans(300)
CLEAN = LOANS.X.round(3).assign(sex=LOANS.S.sex, repaid=np.where(LOANS.y, "yes", "no"))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    CLEAN.to_csv("clean.csv", index=False)
    declare()


def declare(keys="", positive="yes", rule=RULE, learner=LEARNER):
    head = f'label = "repaid"\npositive = {json.dumps(positive)}\n'
    Path("rules.toml").write_text(f"{head}{learner}{keys}\n{rule}")


def succeed(*arguments):
    done = run(*arguments)
    assert done.exit_code == 0, done.output
    return done


def refusal(*arguments):
    done = run(*arguments)
    assert done.exit_code == 2, done.output
    return done.stderr


def scores(name):
    """Those of a model that is trained on the file, for the file's own rows."""
    succeed("fit", "rules.toml", name, "-o", "model")
    succeed("predict", "model", name, "-o", "out.csv")
    return pd.read_csv("out.csv").score.tolist()


def audited(name, *source):
    text = succeed("audit", "rules.toml", name, *source, "--json").stdout
    return json.loads(text.replace(name, "the file"))


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_every_command_counts_its_rows_and_gives_a_footer_no_decision():
    Path("a.csv").write_text(CLEAN.to_csv(index=False) + "Exported by the bank,,,,,\n")
    assert scores("a.csv") == scores("clean.csv")
    for command in (
        "init a.csv -o new.toml",
        "fit rules.toml a.csv -o model",
        "frontier rules.toml a.csv --points 2",
        "predict model a.csv -o out.csv",
        "audit rules.toml a.csv --model model",
    ):
        assert "Read 300 rows of a.csv and skipped 1" in succeed(*command.split()).stderr


@pytest.mark.parametrize("index", [None, "applicant"])
def test_a_stored_index_is_no_feature(index):
    leak = pd.Index(np.argsort(np.argsort(LOANS.y)) * 1.5, name=index)
    CLEAN.set_index(leak).to_parquet("a.parquet")
    assert scores("a.parquet") == scores("clean.csv")


def test_the_model_remembers_what_is_missing():
    expected = scores("clean.csv")
    CLEAN.to_csv("a.csv", index=False, na_rep="Exempt")
    assert 'missing = ["Exempt"]' in refusal("fit", "rules.toml", "a.csv", "-o", "model")
    succeed("init", "a.csv", "-o", "new.toml")
    assert tomllib.loads(Path("new.toml").read_text())["missing"] == ["Exempt"]
    declare('missing = ["Exempt"]')
    assert scores("a.csv") == expected


def test_a_list_of_positive_labels_merges_many_values():
    expected = scores("clean.csv"), audited("clean.csv", "--model", "model")
    kinds = np.array([["Default", "Late"], ["Paid", "Current"]])
    CLEAN.assign(repaid=kinds[LOANS.y, np.arange(300) % 2]).to_csv("a.csv", index=False)
    declare(positive="Paid")
    assert "positive = [...]" in refusal("fit", "rules.toml", "a.csv", "-o", "model")
    declare(positive=["Paid", "Current"])
    renamed = json.loads(json.dumps(expected[1]).replace("'yes'", "'Paid'"))
    renamed["warnings"] = [
        "In column 'repaid', 'Current', 'Paid' count as positive, and 'Default', 'Late' as negative."
    ]
    assert (scores("a.csv"), audited("a.csv", "--model", "model")) == (expected[0], renamed)
    assert set(pd.read_csv("out.csv").decision) == {"Paid", "not Paid"}


@pytest.mark.parametrize("positive", ["yes.", ["yes", "yes."]])
def test_labels_in_another_spelling_count_once_they_are_named(positive):
    scores("clean.csv")
    right = (pd.read_csv("out.csv").decision == CLEAN.repaid).mean()
    CLEAN.assign(repaid=CLEAN.repaid + ".").to_csv("a.csv", index=False)
    assert "'yes.'" in refusal("audit", "rules.toml", "a.csv", "--model", "model")
    declare(positive=positive)
    assert audited("a.csv", "--model", "model")["accuracy"] == pytest.approx(right)


def test_serial_numbers_do_not_pass_for_the_dates_that_a_model_learnt():
    opened = pd.Timestamp("2020-01-13") + pd.to_timedelta(np.arange(300) % 7 + 400 * LOANS.y, "D")
    CLEAN.assign(opened=opened).to_parquet("typed.parquet")
    CLEAN.assign(opened=opened.strftime("%d/%m/%Y")).to_csv("text.csv", index=False)
    assert scores("typed.parquet") == scores("text.csv")
    CLEAN.assign(opened=43843).to_csv("a.csv", index=False)
    for command in ("predict model a.csv -o out.csv", "audit rules.toml a.csv --model model"):
        assert "dates in training, but row 2 holds the number 43843" in refusal(*command.split())
    CLEAN.assign(opened=None).to_csv("a.csv", index=False)
    assert audited("a.csv", "--model", "model")["rows_read"] == 300


def test_a_misspelt_category_gets_a_note():
    CLEAN.assign(trade=CLEAN.trade.where(CLEAN.index != 3, "law.")).to_csv("a.csv", index=False)
    fitted = succeed("fit", "rules.toml", "a.csv", "-o", "model")
    assert "'law' and 'law.' are two categories" in fitted.stderr
    assert "first 'law.' in row 5" in succeed("predict", "model", "a.csv", "-o", "out.csv").stderr
    assert "Note" not in succeed("predict", "model", "clean.csv", "-o", "out.csv").stderr


def test_numbers_with_a_word_in_half_the_rows_get_a_note():
    half = CLEAN.hours.round(1).where(CLEAN.index % 2 == 0)
    CLEAN.assign(hours=half, debt=1).to_csv("a.csv", index=False, na_rep="Exempt")
    fitted = succeed("fit", "rules.toml", "a.csv", "-o", "model")
    assert "150 cells among its numbers hold 'Exempt'" in fitted.stderr


def test_init_leaves_out_a_small_group_of_rows_without_a_value():
    sex = ["f", "m"] * 1000 + [None] * 5
    pd.DataFrame({"sex": sex, "repaid": np.arange(2005) // 2 % 2}).to_csv("a.csv", index=False)
    succeed("init", "a.csv", "-o", "new.toml")
    done = succeed("audit", "new.toml", "a.csv", "--decision", "repaid", "--json")
    assert [row["n"] for row in json.loads(done.stdout)["rows"]] == [1000, 1000]


def test_python_warns_of_dates_that_it_reads_as_categories():
    X = LOANS.X.assign(opened=["03/15/2021", "04/16/2021"] * 150)
    model = eh.FairClassifier(booster(n_estimators=2), rules=eh.Bound("error_rate", at_most=1))
    with pytest.warns(eh.DataWarning, match="'opened' is read as categories.*03/15/2021"):
        model.fit(X, LOANS.y)


@pytest.mark.parametrize(
    ("groups", "names"),
    [
        (pd.cut([20, 20, 100, 100], [5, 40, 120]), ["(5, 40]", "(40, 120]"]),
        (pd.cut([20, 20, 100, 100], [5, 40, 120], right=False), ["[5, 40)", "[40, 120)"]),
        (pd.PeriodIndex(["2021Q1"] * 2 + ["2021Q2"] * 2, freq="Q"), ["2021Q1", "2021Q2"]),
    ],
)
def test_intervals_and_periods_name_their_groups(groups, names):
    rule, S = eh.Parity("selection_rate", "g", gap=0.1), pd.DataFrame({"g": groups})
    found = eh.audit(rule, None, [1, 0, 1, 1], sensitive_features=S).to_frame()
    assert list(found.group) == names
    assert list(found.value) == [0.5, 1]


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"rule": RULE.replace('"sex"', '"hours"')}, "edges"),
        ({"rule": RULE.replace('"sex"', "1.5")}, "column to group by"),
        ({"rule": RULE.replace('"sex"', '{ noisy = "sex" }')}, "needs a transition"),
        ({"rule": RULE.replace('"sex"', "{ noisy = [0.5, 0.5] }")}, "name the columns"),
        ({"rule": RULE.replace("gap = 0.9", "")}, "gap and ratio, got neither"),
        ({"rule": RULE + 'against = "m"'}, "reference group"),
        ({"positive": "maybe"}, 'positive = "maybe" is not among'),
        ({"keys": 'weight = "income"'}, "needs a weight of 0 or more"),
        ({"keys": 'query = "trade"'}, "take query out"),
    ],
)
def test_messages_speak_of_the_rule_file(parts, cause):
    declare(**parts)
    message = refusal("fit", "rules.toml", "clean.csv", "-o", "model")
    assert cause in message
    python = r"\b(X|y|None|sensitive_features|pos_label|sample_weight)\b|eh\.|[A-Z]\w+\(|fit\("
    assert not re.search(python, message)


@pytest.mark.parametrize("data", ["parts", "parts/*.parquet"])
@pytest.mark.parametrize("output", ["parts/0.parquet", "link.parquet", "model"])
def test_no_output_replaces_a_part_of_the_input(data, output):
    Path("parts").mkdir()
    CLEAN.to_parquet("parts/0.parquet")
    Path("link.parquet").symlink_to("parts/0.parquet")
    Path("model").write_text("a model")
    before = files()
    assert "would replace it" in refusal("predict", "model", data, "-o", output)
    assert files() == before


def test_a_report_that_fails_leaves_the_earlier_model(monkeypatch):
    def fail(*_, **__):
        raise OSError("The disk is full.")

    monkeypatch.setattr("evenhand.artifacts.report.page.write_report", fail)
    Path("model").write_text("the earlier model")
    before = files()
    assert "full" in refusal("fit", "rules.toml", "clean.csv", "-o", "model", "--report", "a.html")
    assert files() == before


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=300)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signal")
def test_sigterm_leaves_no_stray_file():
    before = files()
    done = python(
        "import pathlib, signal\n"
        "from evenhand.utils.atomic import replacing\n"
        "with replacing(pathlib.Path('clean.csv')) as a, replacing(pathlib.Path('new')) as b:\n"
        "    a.write_text('half'), b.write_text('half')\n"
        "    signal.raise_signal(signal.SIGTERM)\n"
    )
    assert done.returncode == -signal.SIGTERM
    assert files() == before


def test_help_loads_no_numerical_library():
    done = python(
        "import sys\n"
        "from evenhand.cli.main import app\n"
        "app(['fit', '-h'], standalone_mode=False)\n"
        "print(sorted({'numpy', 'pyarrow'} & sys.modules.keys()))\n"
    )
    assert "Train a model" in done.stdout
    assert done.stdout.endswith("[]\n")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a." * 100_000 + "a = 1", "dotted parts"),
        ("[" + '"a" . ' * 100_000 + "a]", "dotted parts"),
        ("a = {" + "a." * 100_000 + "a = 1}", "dotted parts"),
        ("a = " + "[" * 100_000, "not valid TOML"),
        ("".join(f"[{n}{'.1' * 15}]\n" for n in range(20_000)), "20,000 tables"),
        ("drop = [" + "1," * 300_000 + "]", "200,000 values"),
        ("#" * (1 << 21), "1 MiB"),
    ],
    ids=["key", "table", "inline", "nested", "many", "wide", "long"],
)
def test_a_hostile_rule_file_is_refused(text, cause):
    Path("rules.toml").write_text(text)
    assert cause in refusal("fit", "rules.toml", "clean.csv", "-o", "model")


def test_no_extra_for_users_overwrites_xgboost():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    assert [name for name, needs in extras.items() if "xgboost-cpu" in str(needs)] == ["test"]


def test_another_bound_on_guessed_groups_is_not_confirmed_for_a_model_trained_under_them():
    guessed = RULE.replace('"sex"', '{ noisy = "sex", transition = [[0.95, 0.05], [0.05, 0.95]] }')
    rows = loans(3000, seed=1)
    rows.X.assign(sex=rows.S.sex, repaid=np.where(rows.y, "yes", "no")).to_csv(
        "new.csv", index=False
    )
    verdicts = []
    for trained_under in (RULE, guessed):
        declare(rule=trained_under)
        succeed("fit", "rules.toml", "clean.csv", "-o", "model")
        declare(rule=guessed.replace("gap = 0.9", "gap = 0.8"))
        verdicts.append(audited("new.csv", "--model", "model")["verdict"])
    assert verdicts == ["confirmed", "inconclusive"]
