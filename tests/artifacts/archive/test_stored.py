"""What earlier releases stored opens whole. These files are never rewritten."""

import json
import re
import tomllib
import zipfile

import numpy as np
import pandas as pd
import pytest
import sklearn
from helpers import run
from stored.add import FEATURES, HERE, for_this_scikit_learn, record

import evenhand as eh
from evenhand.artifacts.archive.migrations import NEWEST_CHECKED, minor
from evenhand.artifacts.archive.registry import CODECS, LEARNERS
from evenhand.cli.commands.rule_file import read_rule_file

ARCHIVES = sorted(HERE.glob("*.evenhand"))


def manifest(path):
    return json.loads(zipfile.Path(path, "manifest.json").read_bytes())


def written_under(path):
    """The minor version of the scikit-learn whose state an archive holds, if it holds any."""
    with zipfile.ZipFile(path) as archive:
        holds = any(name.endswith(".skops") for name in archive.namelist())
    return minor(manifest(path)["scikit-learn"]) if holds else ()


@pytest.mark.parametrize("path", ARCHIVES, ids=lambda path: path.stem)
def test_an_archive_gives_its_decisions_and_its_result(path, tmp_path):
    if written_under(path) > minor(sklearn.__version__):
        pytest.skip("it holds the state of a newer scikit-learn")
    expected, model = json.loads(path.with_suffix(".json").read_text()), eh.load(path)
    eh.save(model, tmp_path / "again")
    for loaded in (model, eh.load(tmp_path / "again")):
        found = record(loaded, pd.read_csv(HERE / "rows.csv"))
        scores = pytest.approx(np.array(expected["scores"]), abs=1e-6)
        assert found | {"scores": np.array(found["scores"])} == expected | {"scores": scores}


@pytest.mark.slow(
    "^(?!lightgbm|scores|ranker-lightgbm|regressor-lightgbm|classes-lightgbm|noisy|left)"
)
@pytest.mark.parametrize("path", ARCHIVES, ids=lambda path: path.stem)
def test_an_archive_gives_a_report(path, tmp_path):
    if written_under(path) > minor(sklearn.__version__):
        pytest.skip("it holds the state of a newer scikit-learn")
    model = eh.load(path)
    assert model.rules_[0].metric.name in eh.write_report(model, tmp_path / "page.html").html
    assert model.result_.forecast().confirmed.between(0, 1).all()


def test_every_kind_of_object_is_in_some_archive():
    manifests = b"".join(zipfile.Path(path, "manifest.json").read_bytes() for path in ARCHIVES)
    kinds = set(re.findall(r'"kind": "(\w+)"', manifests.decode()))
    assert {*(codec.tag for codec in CODECS), *LEARNERS} - kinds == set()


def test_every_allowed_scikit_learn_up_to_the_newest_stored_has_its_archives():
    project = tomllib.loads((HERE.parents[1] / "pyproject.toml").read_text())["project"]
    (lowest,) = (minor(name) for name in project["dependencies"] if name.startswith("scikit-learn"))
    newest = max(map(written_under, ARCHIVES))
    assert lowest[0] == newest[0] and newest == NEWEST_CHECKED
    kinds = [name.split("-", 2)[2] for name in for_this_scikit_learn()]
    wanted = {
        (f"sklearn-{lowest[0]}.{number}-{kind}", (lowest[0], number))
        for number in range(lowest[1], newest[1] + 1)
        for kind in kinds
    }
    assert wanted - {(path.stem, written_under(path)) for path in ARCHIVES} == set()


@pytest.mark.skipif(minor(sklearn.__version__) > NEWEST_CHECKED, reason="its warning is due")
def test_an_older_scikit_learn_gives_no_warning():
    assert eh.load(HERE / "sklearn-1.7-forest.evenhand").result_.met


def test_an_archive_keeps_its_words_for_missing(tmp_path):
    path, data = HERE / "missing-words.evenhand", pd.read_csv(HERE / "rows.csv")[FEATURES]
    assert (manifest(path)["version"], manifest(path)["missing"]) == (2, ["Exempt"])
    data.loc[::2, "income"] = None
    data.to_csv(tmp_path / "new.csv", index=False, na_rep="Exempt")
    done = run("predict", path, tmp_path / "new.csv", "-o", tmp_path / "out.csv")
    assert done.exit_code == 0, done.output
    model = eh.load(path)
    assert pd.read_csv(tmp_path / "out.csv").decision.tolist() == model.predict(data).tolist()
    eh.save(model, tmp_path / "again")
    assert manifest(tmp_path / "again")["missing"] == ["Exempt"]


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


def test_a_rule_file_declares_the_same_subgroups_and_band():
    declared = read_rule_file(HERE / "subgroups.toml")
    groups = {
        "older women": {"sex": "f", "age": {"at_least": 40, "below": 65}},
        "coast": {"region": ["coast", "west", "south"]},
        "new": {"since": {"at_least": "2024-01-31"}, "trade": ["it", None], "owner": True},
    }
    region = eh.Merged("region", {"coast": ["west", "south"]})
    known = eh.Categories(region, unknown="omit", min_share=0.02)
    assert declared.rules == [
        eh.Parity("sensitivity", eh.Subgroups(groups, min_size=5), gap=0.1, against="overall"),
        eh.Parity("selection_rate", known, ratio=0.8, top=(0.3, 0.7), given="trade"),
    ]
    model = declared.model
    assert (model.max_share_change, model.cv, model.top, model.calibrate) == (None, 3, 0.4, True)
    assert type(model.estimator).__name__ == "CatBoostClassifier"
    assert (declared.positive, declared.selected) == (["yes", "late"], ["Approved"])
    assert declared.dialect.missing == ("Exempt", "-999") and not declared.seeks_persons


def test_a_rule_file_declares_the_same_tariff():
    declared = read_rule_file(HERE / "tariff.toml")
    assert declared.rules == [eh.Parity("mean_score", "sex", ratio=0.9)]
    assert declared.withheld == {"claims", "years", "age", "customer", "sex"}
    assert declared.weighting == ["age", "years"]
    assert isinstance(declared.model.solver, eh.solvers.Coefficients)
    assert (declared.model.estimator[-1].power, declared.model.estimator[-1].alpha) == (1.5, 1e-4)


def test_a_rule_file_declares_the_same_ranking():
    model = read_rule_file(HERE / "ranking.toml").model
    assert isinstance(model, eh.FairRanker) and model.rules == [
        eh.Parity("exposure", "sex", ratio=0.95),
        eh.Parity("selection_rate", "sex", gap=0.5, first=5, per_query=True),
    ]


def test_an_archive_keeps_its_band_and_an_older_one_has_none():
    model = eh.load(HERE / "band.evenhand")
    assert model.max_share_change == model.result_.binding_band == 1.005
    assert eh.load(HERE / "folds.evenhand").max_share_change is None


def test_a_tariff_keeps_its_unit_and_its_coefficients(tmp_path):
    path, rows = HERE / "tariff.evenhand", pd.read_csv(HERE / "rows.csv")
    done = run("predict", path, HERE / "rows.csv", "-o", tmp_path / "out.csv")
    assert "per unit of 'years'" in done.stdout
    table = eh.load(path).coefficients().set_index("term")
    complete = rows.debt.notna()
    logs = table.fair["intercept"] + rows[FEATURES[:3]] @ table.fair[FEATURES[:3]]
    logs += table.fair["trade = " + rows.trade].to_numpy()
    prices = pd.read_csv(tmp_path / "out.csv").prediction
    assert prices[complete].tolist() == pytest.approx(np.exp(logs[complete]).tolist())
    assert table.plain.notna().all()
