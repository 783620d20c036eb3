"""Persons who have several rows in a file whose rule file does not say so."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import run

import evenhand as eh
from evenhand.cli.commands import audit
from evenhand.cli.commands.persons import person_column
from evenhand.data import repeats
from evenhand.data.files import delimited

RULE = '[[rule]]\nmetric = "selection_rate"\nby = "sex"\ngap = {}\n'
HEAD = 'label = "repaid"\nlearner = { n_estimators = 5, num_leaves = 4, n_jobs = 1 }\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def panel(persons=200, months=20):
    """Each sex has the same share of approved persons, and a person's decision seldom changes."""
    random, who = np.random.default_rng(0), np.tile(np.arange(persons), months)
    approved = (who // 2 % 2 == 0) ^ (random.random(len(who)) < 0.03)
    return pd.DataFrame(
        {
            "who": random.choice(10**7, persons, replace=False)[who] + 10**7,
            "sex": np.where(who % 2, "f", "m"),
            "month": np.repeat(np.arange(months), persons),
            "balance": (approved + random.normal(size=len(who))).round(3),
            "approved": 1 * approved,
            "repaid": 1 * (random.random(len(who)) < 0.2 + 0.6 * approved),
        }
    )


def audited(table, head="", gap=0.08, name="rows.csv", source=("--decision", "approved")):
    Path("rules.toml").write_text(head + HEAD + RULE.format(gap))
    table.to_csv(name, index=False) if name.endswith("csv") else table.to_parquet(name)
    done = run("audit", "rules.toml", name, *source, "--json")
    return json.loads(done.stdout) | {"said": " ".join(done.stderr.split())}


def found_in(table, groups=("sex",), outcome="approved"):
    cells = pa.Table.from_pandas(table, preserve_index=False)
    columns = dict(zip(cells.column_names, cells.columns, strict=True))
    return person_column(columns, groups, [outcome], [columns[outcome]])


@pytest.mark.parametrize(
    ("name", "spelled"),
    [("rows.csv", lambda ids: "P-" + ids.astype(str)), ("rows.parquet", lambda ids: ids + 2**60)],
)
def test_a_verdict_that_rests_on_the_repeats_is_withheld(name, spelled):
    table = panel().assign(who=lambda rows: spelled(rows.who))
    found, named = audited(table, name=name), audited(table, 'person = "who"\n', name=name)
    assert found["verdict"] == "inconclusive" and found["rows"] == named["rows"]
    assert 'person = "who"' in found["said"] and found["rows_read"] == len(table)
    apart = audited(table, "independent = true\n", name=name)
    assert apart["verdict"] == "confirmed" and "person" not in apart["said"]
    assert audited(table, gap=0.3, name=name)["verdict"] == "confirmed"


def test_a_share_of_the_scores_is_selected_when_the_file_is_read_again():
    table, source = panel(), ("--score", "balance")
    found = audited(table, "top = 0.4\n", source=source)
    named = audited(table, 'top = 0.4\nperson = "who"\n', source=source)
    assert 'person = "who"' in found["said"] and found["rows"] == named["rows"]


def test_a_long_file_pools_its_persons(monkeypatch):
    table = panel(2000, 6)
    table = table.assign(who=table.who.mask(table.who % 50 == 0).astype("Int64"))
    exact = audited(table)["rules"][0]
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1 << 16)
    monkeypatch.setattr(repeats, "MAX_ROWS", 2000)
    monkeypatch.setattr(audit, "MAX_APART", 1000)
    monkeypatch.setattr("evenhand.cli.commands.persons.POOLS", 400)
    pooled, apart = audited(table)["rules"][0], audited(table, "independent = true\n")["rules"][0]
    assert pooled["value"] == exact["value"]
    assert 1.5 * apart["high"] < 0.9 * exact["high"] < pooled["high"] < 1.3 * exact["high"]


def test_person_and_independent_contradict_each_other():
    Path("rules.toml").write_text('person = "who"\nindependent = true\n' + RULE.format(0.1))
    panel().to_csv("rows.csv", index=False)
    assert "Choose one" in run("audit", "rules.toml", "rows.csv", "--decision", "approved").stderr


def test_ids_are_found_wherever_something_shows_them():
    table, random = panel(), np.random.default_rng(1)
    assert found_in(panel(1000, 2)) == found_in(panel(30, 50)) == "who"
    assert found_in(table.assign(who=table.who.mask(table.index % 3 == 0, 0))) == "who"
    assert found_in(table.assign(product=table.month % 3), ["product"]) == "who"
    assert found_in(table.drop(columns="sex"), []) == "who"
    weakly = random.random(len(table)) < 0.35 + 0.3 * table.approved
    assert found_in(table.assign(approved=weakly)) == "who"


def test_features_that_merely_repeat_are_no_ids():
    random, rows = np.random.default_rng(0), 6000
    postcode, age = random.integers(300, size=rows), random.integers(20, 70, rows)
    female = random.random(rows) < np.where(postcode % 2, 0.8, 0.2)
    points = (random.normal(size=300)[postcode] * 40 + age - 30 * female + 600).round()
    table = pd.DataFrame({"postcode": postcode, "years": age, "points": points, "age": age})
    table = table.assign(sex=female, region=postcode // 100, approved=points > 630)
    table = table.assign(score=points / 1000 + female / 7, given=2 * (table.index % 20) + female)
    assert found_in(table) is found_in(table, ["region"]) is found_in(table, ["age"]) is None
    assert found_in(table[["years", "points", "score", "approved"]], []) is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "label", "expected"),
    [
        *[(name, "income", None) for name in ("adult", "census_kdd", "acs_income")],
        *[("bank", "y", None), ("compas", "is_recid", None), ("be_mtpl", "nclaims", None)],
        *[("resume", "received_callback", None), ("speed_dating", "yes", "chooser")],
    ],
)
def test_real_tables(data_folder, name, label, expected):
    table = pd.read_csv(data_folder / f"{name}.csv.gz", nrows=50_000)
    for rows in (table, table[:3000], table[:10_000]):
        assert found_in(rows, [], label) == expected


def test_fit_counts_persons_and_keeps_nothing_that_is_one_persons():
    table = panel().drop(columns="approved")
    table = table.assign(email=table.who.astype(str) + "@example.org", phone_no=table.who * 3)
    table = table.assign(town=(table.who % 17).map("town {}".format))
    table.to_csv("rows.csv", index=False)
    for head in ("", 'person = "who"\n'):
        Path("rules.toml").write_text(head + HEAD + RULE.format(0.5))
        said = " ".join(run("fit", "rules.toml", "rows.csv", "-o", "model").stderr.split())
        model = eh.load("model")
        assert list(model.feature_names_in_) == ["month", "balance", "town"] and "'email'" in said
        assert model.result_.audit.totals.persons == 200
    run("init", "rows.csv", "-o", "guessed.toml")
    guessed = tomllib.loads(Path("guessed.toml").read_text())
    assert {guessed["person"], *guessed["drop"]} == {"who", "email", "phone_no"}


def test_a_certificate_is_not_given_for_the_repeats():
    panel(200, 40).drop(columns="balance").to_csv("rows.csv", index=False)
    for head, certified in (("", False), ('independent = true\ndrop = ["who"]\n', True)):
        Path("rules.toml").write_text(f"confidence = 0.95\n{head}{HEAD}{RULE.format(0.1)}")
        done = run("fit", "rules.toml", "rows.csv", "-o", "model", "--json")
        assert json.loads(done.stdout)["certified"] is certified


def test_the_monitor_and_compare_count_them_too():
    table = panel(80, 24)
    first = table.who.isin(table.who[table.sex == "f"].unique()[:16])
    table = table.assign(approved=table.approved | first, other=table.month % 2)
    table.to_csv("rows.csv", index=False)

    def done(head, command, *options):
        Path("rules.toml").write_text(head + HEAD + RULE.format(0.01))
        return run(command, "rules.toml", "rows.csv", *options, "--json")

    watch, contest = (
        ("monitor", "--period", "month", "--decision", "approved"),
        ("compare", "approved", "other"),
    )
    assert json.loads(done("independent = true\n", *watch).stdout)["alarm"] is not None
    assert json.loads(done("", *watch).stdout)["alarm"] is None
    for words in (watch, contest):
        found, named, apart = (
            done(h, *words) for h in ("", 'person = "who"\n', "independent = true\n")
        )
        rows = [json.loads(one.stdout)["rows"] for one in (found, named, apart)]
        assert rows[0] == rows[1] != rows[2] and 'person = "who"' in " ".join(found.stderr.split())
