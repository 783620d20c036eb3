"""A later file is read as the model's training file was, and no row changes another's decision."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import run

import evenhand as eh

RULES = """label = "repaid"
holdout = 0.25
learner = { name = "logistic_regression" }
[[rule]]
metric = "selection_rate"
by = "sex"
gap = 0.9
"""
RANDOM, ROWS = np.random.default_rng(0), 300
CLEAN = pd.DataFrame(
    {
        "sex": RANDOM.choice(["f", "m"], ROWS),
        "income": [1250, 999.5, *RANDOM.integers(100, 3000, ROWS - 2)],
        "opened": pd.to_datetime([-1793, -1780, *RANDOM.integers(-2000, 9000, ROWS - 2)], unit="D"),
        "town": ["Åre", *RANDOM.choice(["Åre", "Ayr"], ROWS - 1)],
    }
)
"""The first row has 1.250 and 03/02/65 in the notation of `GERMAN`, and the second 999,5 and 16/02/65."""
MERIT = CLEAN.income / 1000 + CLEAN.opened.dt.year / 10 + (CLEAN.town == "Åre")
CLEAN["repaid"] = 1 * (MERIT + RANDOM.normal(size=ROWS) > MERIT.median())


def spelled(marks, dates):
    income = CLEAN.income.map("{:,g}".format).str.translate(str.maketrans(".,", marks))
    return CLEAN.assign(income=income, opened=CLEAN.opened.dt.strftime(dates))


GERMAN, AMERICAN = spelled(",.", "%d/%m/%y"), spelled(".,", "%m/%d/%y")


def saved(rows, name="new.csv", **options):
    rows.to_csv(name, index=False, **{"sep": ";"} | options)
    return name


def fit(name, *flags):
    done = run("fit", "rules.toml", name, "-o", "model", *flags)
    assert done.exit_code == 0, done.output


def scores(name, *flags):
    done = run("predict", "model", name, "-o", "out.csv", *flags)
    assert done.exit_code == 0, done.output
    return pd.read_csv("out.csv").score.tolist()


def refusal(name):
    done = run("predict", "model", name, "-o", "out.csv")
    assert done.exit_code == 2, done.output
    return done.stderr


def of_clean(rows):
    """The scores that Python gives for the values themselves."""
    return pytest.approx(eh.load("model").predict_proba(rows)[:, 1].tolist())


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rules.toml").write_text(RULES)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("german"))
        Path("rules.toml").write_text(RULES)
        fit(saved(GERMAN, encoding="cp1252"), "--last-year", 2000, "--encoding", "cp1252")
        return Path("model").read_bytes()


@pytest.fixture
def german(archive, folder):
    Path("model").write_bytes(archive)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_one_row_needs_no_flag(german, encoding):
    assert scores(saved(GERMAN[:1], encoding=encoding)) == of_clean(CLEAN[:1])


@pytest.mark.parametrize(
    "command",
    [
        "audit --model model",
        "monitor --model model --period opened --every year",
        "compare model repaid",
    ],
)
def test_the_other_commands_read_as_predict_does(german, command):
    ambiguous = (CLEAN.opened.dt.day <= 12) & (CLEAN.income % 1 == 0)
    name, *options = command.split()
    german, clean = (
        run(name, "rules.toml", file, *options, "--json")
        for file in (
            saved(GERMAN[ambiguous], encoding="cp1252"),
            saved(CLEAN[ambiguous], "clean.csv", sep=","),
        )
    )
    assert json.loads(german.stdout.replace("new.csv", "clean.csv")) == json.loads(clean.stdout)


def test_flags_come_before_the_training_file(german):
    flags = "--decimal", ".", "--dates", "mdy"
    assert scores(saved(AMERICAN[:1]), *flags) == of_clean(CLEAN[:1])
    later = CLEAN[:1].assign(opened=pd.Timestamp("2065-02-03"))
    assert scores(saved(GERMAN[:1]), "--last-year", 2070) == of_clean(later)


def test_another_notation_is_read_where_no_cell_has_two_readings(german):
    assert scores(saved(AMERICAN[1:2])) == of_clean(CLEAN[1:2])


@pytest.mark.parametrize(("column", "flag"), [("income", "--decimal ,"), ("opened", "--dates dmy")])
def test_a_row_in_another_notation_does_not_change_the_others(german, column, flag):
    rows = GERMAN[:2].assign(**{column: [GERMAN[column][0], AMERICAN[column][1]]})
    said = refusal(saved(rows))
    assert f"Column {column!r}, row 2 holds" in said
    assert f"the model was trained with {flag} but other cells" in said


def test_a_decimal_comma_is_not_assumed_between_commas(german):
    assert "--decimal" in refusal(saved(CLEAN[:1].assign(income=1.125), sep=","))
    rows = CLEAN[:2].assign(income=[1.125, 2.5])
    assert scores(saved(rows, sep=",")) == of_clean(rows)


def test_commas_part_thousands_only_if_they_did_in_training():
    fit(saved(AMERICAN, sep="\t"), "--last-year", 2000)
    assert scores(saved(AMERICAN[:1], sep="\t")) == of_clean(CLEAN[:1])
    fit(saved(CLEAN, sep="\t"))
    assert "--decimal" in refusal(saved(CLEAN[:2].assign(income=["1,125", "2,250"]), sep="\t"))
    rows = CLEAN[:2].assign(income=[1.125, 2.5])
    assert scores(saved(rows, sep="\t", decimal=",")) == of_clean(rows)


def test_a_year_that_has_come_since_training_is_not_put_back_a_century(german):
    assert "after the model's --last-year 2000" in refusal(saved(GERMAN.assign(opened="25/03/02")))


def test_dates_are_refused_where_training_had_numbers(german):
    assert "held plain numbers in training" in refusal(saved(CLEAN.assign(income=CLEAN.opened)))


def test_a_file_without_a_header_and_with_its_own_separator():
    names = {name: f"column_{at}" for at, name in enumerate(CLEAN, start=1)}
    Path("rules.toml").write_text(RULES.replace("repaid", "column_5").replace("sex", "column_1"))
    rows = spelled(".,", "%Y-%m-%d").assign(town='="' + CLEAN.town + '"')
    fit(saved(rows, sep="~", header=False), "--no-header", "--separator", "~")
    expected = of_clean(CLEAN[:1].rename(columns=names))
    assert scores(saved(rows[:1], sep="~", header=False)) == expected
    assert scores(saved(CLEAN[:1].rename(columns=names))) == expected


CODES = pd.DataFrame(
    {
        "sex": RANDOM.integers(1, 3, ROWS),
        "late": RANDOM.integers(0, 6, ROWS),
        "region": RANDOM.integers(1, 4, ROWS),
    }
)
CODES["repaid"] = 1 * (2 * (CODES.region == 1) - CODES.late + RANDOM.normal(size=ROWS) > -2)
LABELS = {
    "sex": {1: "male", 2: "female"},
    "late": {0: "none", 5: "five or more"},
    "region": {1: "north", 2: "south", 3: "west"},
}


@pytest.fixture(params=["sav", "dta"])
def labelled(request):
    def write(rows):
        name, library = f"data.{request.param}", pytest.importorskip("pyreadstat")
        getattr(library, f"write_{request.param}")(rows, name, variable_value_labels=LABELS)
        return name

    return write


def test_value_labels_are_read_as_in_training(labelled):
    fit(labelled(CODES))
    named = CODES.assign(region=CODES.region.map(LABELS["region"]))
    stranger = CODES[:1].assign(region=4)
    assert scores(labelled(pd.concat([CODES[:9], stranger])))[:9] == of_clean(named[:9])
    assert scores(labelled(CODES[CODES.late == 5])) == of_clean(named[CODES.late == 5])


def test_a_model_that_knows_the_codes_gets_the_codes(labelled):
    Path("rules.toml").write_text('categorical = ["region"]\n' + RULES)
    fit(saved(CODES))
    assert scores(labelled(CODES[CODES.late == 5])) == of_clean(CODES[CODES.late == 5])


def test_a_group_keeps_its_label_beside_codes_that_have_none(labelled):
    rows = pd.concat([CODES, CODES[:2].assign(sex=[8, 9])])
    done = run("audit", "rules.toml", labelled(rows), "--decision", "repaid", "--json")
    groups = {row["group"] for row in json.loads(done.stdout)["rows"]}
    assert groups == {"male", "female", "8", "9"}
