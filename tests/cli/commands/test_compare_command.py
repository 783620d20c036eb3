"""`evenhand compare` gives what `evenhand.compare` does, for archives and for columns."""

import json

import numpy as np
import pytest
from helpers import GAP, fit, run
from lightgbm import LGBMRegressor
from sklearn.metrics import accuracy_score, r2_score

import evenhand as eh

RULE = '[[rule]]\nmetric = "selection_rate"\nby = "sex"\ngap = 0.05\n'
HEAD = 'label = "repaid"\npositive = "yes"\n'


def rows_of(data):
    points = (600 + 50 * data.X.income).round(1)
    said = {
        "repaid": np.where(data.y, "yes", "no"),
        "said": np.where(points > 620, "Approved", "Declined"),
    }
    return data.X.assign(sex=data.S.sex, points=points, **said)


@pytest.fixture(scope="module")
def fair(table):
    words = table._replace(y=np.where(table.y, "yes", "no"))
    return fit(words, GAP.amended(gap=0.02), pos_label="yes", top=0.5, holdout=0.4)


@pytest.fixture
def compare(tmp_path, monkeypatch, fair, held):
    monkeypatch.chdir(tmp_path)
    eh.save(fair, "fair.evenhand")

    def compare(*arguments, rules=HEAD + RULE, rows=None):
        (rows_of(held) if rows is None else rows).to_csv("new.csv", index=False)
        (tmp_path / "rules.toml").write_text(rules)
        return run("compare", "rules.toml", "new.csv", *arguments)

    return compare


def test_it_gives_the_figures_of_the_function_and_a_report(compare, fair, held, tmp_path):
    rules = f"{HEAD}top = 0.5\ntolerance = 0.1\n{RULE}"
    done = compare("Points", "fair.evenhand", "--json", "--report", "page.html", rules=rules)
    rows = rows_of(held)
    given = {"Points": rows.points, "fair.evenhand": fair}, GAP, held.X, rows.repaid
    expected = eh.compare(*given, sensitive_features=rows, top=0.5, tolerance=0.1).as_dict()
    found = json.loads(done.stdout)
    assert found["rows"] == [pytest.approx(row) for row in expected["rows"]]
    assert found["swaps"] == expected["swaps"] and found["viable"] == ["fair.evenhand"]
    assert done.exit_code == (0 if expected["met"] else 3)
    assert "is viable against the champion" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("champion", [["said"], ["points", "--cutoff", 620]])
def test_the_champions_decisions_set_the_share(compare, held, champion):
    done = compare(*champion, "income", "--json", rules=f'{HEAD}selected = "Approved"\n{RULE}')
    share = (rows_of(held).said == "Approved").mean()
    assert [row["selected"] for row in json.loads(done.stdout)["rows"]] == [share] * 2
    assert done.exit_code == 3


def test_no_model_is_viable_on_its_training_rows_or_on_copies(compare, table, held):
    options = "points", "fair.evenhand", "--top", 0.5, "--tolerance", 0.1
    for rows, words in (
        (rows_of(table)[::-2], "used to fit"),
        (rows_of(held).iloc[[*range(900)] * 3], "repeat"),
    ):
        done = compare(*options, rows=rows)
        assert "is NOT viable" in done.stdout and words in done.stderr


def test_numbers_and_several_classes(compare, table, held):
    def amount(data):
        return data.X.income + data.y

    def grade(data):
        return np.array(["low", "mid", "high"])[data.y + (data.X.income > 0.5).to_numpy()]

    rule = eh.Parity("mean_score", "sex", gap=0.5)
    model = eh.FairRegressor(LGBMRegressor(n_estimators=10, verbose=-1), rules=rule, holdout=0.3)
    eh.save(model.fit(table.X, amount(table), sensitive_features=table.S), "amounts")
    rules = 'label = "amount"\ntask = "regression"\n' + RULE.replace("selection_rate", "mean_score")
    done = compare(
        "income", "amounts", "--json", rules=rules, rows=rows_of(held).assign(amount=amount(held))
    )
    expected = [r2_score(amount(held), p) for p in (held.X.income, model.predict(held.X))]
    assert [row["r2"] for row in json.loads(done.stdout)["rows"]] == pytest.approx(expected)

    eh.save(model := fit(table._replace(y=grade(table)), []), "grades")
    rows = rows_of(held).assign(grade=grade(held), guess=np.where(held.X.income > 0, "High", "low"))
    done = compare("guess", "grades", "--json", rules=f'label = "grade"\n{RULE}', rows=rows)
    expected = [
        accuracy_score(rows.grade, d) for d in (rows.guess.str.lower(), model.predict(held.X))
    ]
    assert [row["accuracy"] for row in json.loads(done.stdout)["rows"]] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["points"], "at least one"),
        (
            ["pionts", "income"],
            "neither a model's file nor a column of new.csv. Did you mean 'points'",
        ),
        (["points", "income"], "--top SHARE"),
        (["points", "income", "--cutoff", 0.5], "--cutoff between"),
        (["fair.evenhand", "income", "--cutoff", 0.5], "column of scores"),
        (["points", "debt", "--top", 0.5], "'debt' is empty in"),
        (["said", "points"], "selected = "),
        (["points", "fair.evenhand", "--report", "fair.evenhand"], "named twice"),
    ],
)
def test_bad_input_is_refused_with_its_remedy(compare, arguments, message):
    done = compare(*arguments)
    assert done.exit_code == 2 and message in done.stderr
