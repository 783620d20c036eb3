"""What earlier releases stored opens whole. These files are never rewritten."""

import json
import re
import zipfile

import pandas as pd
import pytest
from stored.add import HERE, record

import evenhand as eh
from evenhand.files.packing import ESTIMATORS, RECORDS
from evenhand.files.rule_file import read_rule_file

ARCHIVES = sorted(HERE.glob("*.evenhand"))


@pytest.mark.parametrize("path", ARCHIVES, ids=lambda path: path.stem)
def test_an_archive_gives_its_decisions_and_its_result(path, tmp_path):
    expected, model = json.loads(path.with_suffix(".json").read_text()), eh.load(path)
    eh.save(model, tmp_path / "again")
    for loaded in (model, eh.load(tmp_path / "again")):
        found = record(loaded, pd.read_csv(HERE / "rows.csv"))
        assert found == expected | {"scores": pytest.approx(expected["scores"], abs=1e-6)}
    assert str(model.rules_[0].metric.name) in eh.write_report(model, tmp_path / "page.html").html


def test_every_kind_of_object_is_in_some_archive():
    manifests = b"".join(zipfile.Path(path, "manifest.json").read_bytes() for path in ARCHIVES)
    kinds = set(re.findall(r'"kind": "(\w+)"', manifests.decode()))
    assert {*RECORDS, *ESTIMATORS} - kinds == {"LGBMRegressor", "XGBRegressor"}


def test_a_rule_file_declares_the_same():
    model = read_rule_file(HERE / "rules.toml").model
    cost = eh.Metric("cost", {"fp": 1, "fn": 5}, {"tp": 1, "fn": 1})
    by = eh.Intersections("sex", "region", min_size=2, min_share=0.01, depth=1)
    assert model.rules == [
        eh.Bound(cost, ["sex", eh.Bins("age", [25, 45])], at_least=0, at_most=9),
        eh.Parity("recall", by, ratio=0.8, against={"sex": "m"}, side="below"),
        eh.Parity("error_rate", eh.Thresholds("age", levels=[30, 50]), gap=0.1, against="overall"),
        eh.Parity(
            "selection_rate", eh.Noisy("seen", [[0.9, 0.1], [0.2, 0.8]], method="sample"), gap=0.1
        ),
    ]
    assert (model.holdout, model.margin, model.confidence, model.random_state) == (0.3, 1, 0.9, 7)
    assert (model.estimator.n_estimators, model.solver.multipliers.radius) == (8, 3)
