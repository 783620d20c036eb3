"""Protected attributes and their copies among the columns of a file."""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import run

import evenhand as eh
from evenhand.cli.commands.protected import attributes_among, named_attribute
from evenhand.data.columns import read_column


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def staff(rows=800):
    random = np.random.default_rng(0)
    male, age = random.random(rows) < 0.5, random.integers(20, 65, rows)
    race = random.choice(["White", "Black", "Asian"], rows)
    features = {
        "tenure": (age - 20) * random.random(rows) // 1,
        "team": np.where(random.random(rows) < 0.1 + 0.8 * male, "works", "office"),
        "result": random.integers(2, size=rows),
    }
    protected = {"Sex": np.where(male, "M", "F"), "Age": age, "q7": race}
    copies = {
        "title": np.where(male, "Mr", random.choice(["Ms", "Mrs"], rows)),
        "cohort": 2025 - age - random.integers(2, size=rows),
        "senior": age >= 50,
        "tick": np.where(male, "", "x"),
        "r2": 1 * (race == "Black"),
        "g": 1 * male ^ (random.random(rows) < 0.01),
    }
    return pd.DataFrame(features | protected | copies)


def test_names():
    protected = (
        "RaceDesc GenderID GENDERID HispanicLatino Black is_female DOB date_of_birth DrivAge"
    )
    others = "VehAge account_age mortgage black_list white_collar Essex wage trace_id birth_weight"
    assert all(map(named_attribute, protected.split()))
    assert not any(map(named_attribute, others.split()))


def test_values():
    cells = {
        "a": ["Male", "female", "Other", "Male"],
        "b": ["Caucasian", "African-American", "Hispanic", "Other"],
        "c": ["Married", "Single", "Divorced", "Single"],
        "paint": ["Black", "White", "Black", "Red"],
        "size": ["S", "M", "L", "M"],
        "degree": ["F", "M", "F", "M"],
    }
    columns = {name: read_column(values) for name, values in cells.items()}
    assert list(attributes_among(columns)) == ["a", "b", "c", "degree"]
    assert "degree" not in attributes_among(columns | {"sex": columns["a"]})


def test_init_hides_them_and_takes_none_for_the_label():
    (table := staff()).to_csv("staff.csv", index=False)
    run("init", "staff.csv")
    guessed = tomllib.loads(Path("rules.toml").read_text())
    assert (guessed["label"], guessed["rule"][0]["by"]) == ("result", "Sex")
    assert set(table) - set(guessed["drop"]) == {"tenure", "team", "result", "Sex"}


@pytest.mark.parametrize(
    ("keep", "left_out"),
    [("[]", {"Sex", "title", "tick", "g"}), ('["g"]', {"Sex", "title", "tick"})],
)
def test_fit_leaves_out_the_copies_of_a_rules_column(keep, left_out):
    (table := staff()).to_csv("staff.csv", index=False)
    Path("rules.toml").write_text(
        f'label = "result"\nkeep = {keep}\nlearner = {{ n_estimators = 3 }}\nholdout = 0.25\n'
        '[[rule]]\nmetric = "selection_rate"\nby = "Sex"\ngap = 0.9\n'
    )
    said = " ".join(run("fit", "rules.toml", "staff.csv", "-o", "model").stderr.split())
    assert set(table) - set(eh.load("model").feature_names_in_) == {"result", *left_out}
    assert "recoding of 'Sex', by which a rule groups: 'title'" in said
