"""Files that hold a person twice, or rows that the model was fitted on."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import booster, loans, run

import evenhand as eh
from evenhand.data import repeats
from evenhand.data.tables import DataTable
from evenhand.fitting.sketch import Overlap, Sketch, row_hashes, sketch_of

RULE = '[[rule]]\nmetric = "selection_rate"\nby = "sex"\ngap = 0.9\n'
HEAD = 'label = "repaid"\nlearner = { n_estimators = 5, num_leaves = 4, n_jobs = 1 }\n'


def people(rows, seed=0):
    X, y, S = loans(rows, seed)
    return X.assign(sex=S.sex, repaid=y)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rules.toml").write_text(HEAD + RULE)
    Path("person.toml").write_text(f'person = "who"\n{HEAD}{RULE}')


def audited(table, *source, rules="rules.toml", name="rows.csv"):
    table.to_csv(name, index=False) if name.endswith("csv") else table.to_parquet(name)
    done = run("audit", rules, name, *(source or ("--decision", "repaid")), "--json")
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout) | {"said": " ".join(done.stderr.split())}


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_a_file_is_audited_by_person_as_in_python(name):
    table = people(3000).assign(who=2**60 + np.random.default_rng(0).integers(500, size=3000))
    found = audited(table, rules="person.toml", name=name)
    rule, options = (
        eh.Parity("selection_rate", "sex", gap=0.9),
        {"sensitive_features": table[["sex"]]},
    )
    expected = eh.audit(rule, table.repaid, table.repaid, person=table.who, **options).to_frame()
    pd.testing.assert_frame_equal(pd.DataFrame(found["rows"]).astype(expected.dtypes), expected)


@pytest.mark.parametrize("cell", ["", "NA"])
def test_a_row_without_a_person_is_named(cell):
    people(50).assign(who=["a", "b", cell, *"c" * 47]).to_csv("rows.csv", index=False)
    done = run("audit", "person.toml", "rows.csv", "--decision", "repaid")
    assert done.exit_code == 2 and "'who' is empty in 1 rows, first in row 4" in done.stderr


@pytest.mark.parametrize("limit", [50_000, 2_000])
def test_copies_in_a_file_withhold_the_verdict(limit, monkeypatch):
    monkeypatch.setattr(repeats, "MAX_ROWS", limit)
    table = people(2000)
    assert audited(table)["verdict"] == "confirmed"
    copies = table.loc[table.index.repeat(5)].assign(row=range(10_000))
    found = audited(copies)
    assert found["verdict"] == "inconclusive" and 'person = "COLUMN"' in found["said"]
    Path("apart.toml").write_text(f"independent = true\n{HEAD}{RULE}")
    assert audited(copies, rules="apart.toml")["verdict"] == "confirmed"
    found = audited(copies.assign(who=copies.index), rules="person.toml")
    assert found["verdict"] == "confirmed" and "repeat" not in found["said"]


@pytest.mark.parametrize("trained", ["from a file", "in Python"])
def test_training_rows_are_recognised_in_any_order_and_without_labels(trained):
    table, new = people(4000), people(3000, seed=1)
    if trained == "from a file":
        table.to_csv("train.csv", index=False)
        run("fit", "rules.toml", "train.csv", "-o", "model")
    else:
        X = table.iloc[:, :4].astype({"income": "float32", "trade": "category"})
        eh.save(eh.FairClassifier(booster()).fit(X, table.repaid), "model")
    seen = [
        table.sort_values("income").iloc[:, ::-1],
        table.drop(columns="repaid"),
        table.sample(800, random_state=0),
        table[table.income > 0],
        pd.concat([table, new]),
        pd.concat([table[:1200], new[:400]]),
    ]
    for rows in seen:
        assert audited(rows, "--model", "model")["verdict"] == "inconclusive"
    assert audited(seen[0], "--model", "model", name="rows.parquet")["verdict"] == "inconclusive"
    assert audited(new, "--model", "model")["verdict"] == "confirmed"


def is_seen(sketch, rows):
    overlap = Overlap(Sketch(*sketch), list(rows))
    overlap.add(DataTable(rows, "X"))
    return overlap.is_whole() or overlap.is_large()


@pytest.mark.parametrize("name", ["compas", "adult", "bank"])
@pytest.mark.parametrize("columns", [3, 6, 14])
def test_rows_that_are_equal_by_chance_are_not_taken_for_training_rows(data_folder, name, columns):
    table = pd.read_csv(data_folder / f"{name}.csv.gz").drop(columns="fnlwgt", errors="ignore")
    table = table.iloc[:, :columns].sample(frac=1, random_state=0)
    train, new = table[: len(table) // 2], table[len(table) // 2 :]
    sketch = sketch_of([DataTable(train, "X")], None, False)
    assert is_seen(sketch, train[::-1]) and not is_seen(sketch, new)
    assert not is_seen(sketch, new[new.iloc[:, 1] == new.iloc[:, 1].mode()[0]])
    assert not is_seen(sketch_of([DataTable(pd.concat([train] * 3), "X")], None, True), new)


def test_a_sketch_hardly_tells_whether_one_row_was_in_training():
    tables = [DataTable(loans(4000, seed).X, "X") for seed in (0, 1)]
    sketch = sketch_of(tables[:1], None, False)
    assert sketch.buckets.nbytes == 4000 / 16
    hashes = np.array([row_hashes(table, table.names, sketch.text) for table in tables])
    guess = sketch.buckets[(hashes >> 1) % len(sketch.buckets)] * (2.0 * (hashes & 1) - 1) > 0
    assert (guess[0].mean() + 1 - guess[1].mean()) / 2 < 0.57


def test_the_hash_that_archives_rely_on_stays_as_it_is():
    table = DataTable({"a": [1.5, None], "b": ["Yes", "n/a"]}, "X")
    assert row_hashes(table, ["a", "b"], ["b"]).tolist() == [
        16387749052997787385,
        5975338274039912723,
    ]
