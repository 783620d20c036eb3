"""The file's contract, its check, and the command."""

import json
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sklearn
from artifacts.archive.test_stored import written_under
from helpers import GAP, booster, fit, loans, run
from lightgbm import LGBMRegressor
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument
from runtime import assert_exports, run_file, session_of
from sklearn.exceptions import NotFittedError
from stored.add import FEATURES, HERE
from xgboost import XGBClassifier, XGBRegressor

import evenhand as eh
from evenhand.artifacts.archive.migrations import minor
from evenhand.artifacts.onnx import checking, groups, probes, xgboost
from evenhand.solvers import Cutoffs

pytestmark = pytest.mark.filterwarnings("ignore::evenhand.UnmetRulesWarning")
TRAIN, NEW = loans(800), loans(400, seed=1)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(checking, "ROWS", 200)
    return tmp_path / "model.onnx"


@pytest.fixture(scope="module")
def model():
    return fit(TRAIN, estimator=booster(n_estimators=10), top=0.4, holdout=0.25)


@pytest.mark.parametrize("archive", sorted(HERE.glob("*.evenhand")), ids=lambda path: path.stem)
def test_a_stored_archive_exports_or_is_refused_by_name(archive, path):
    if written_under(archive) > minor(sklearn.__version__):
        pytest.skip("it holds the state of a newer scikit-learn")
    model, rows = eh.load(archive), pd.read_csv(HERE / "rows.csv")
    if archive.stem in ("mixture", "catboost"):
        with pytest.raises(TypeError, match=f"(?i)Cannot export a {archive.stem}"):
            eh.export(model, path)
    else:
        assert_exports(model, path, rows[FEATURES], rows)


def test_the_inputs_the_outputs_and_the_metadata(model, path):
    session = assert_exports(model, path, NEW.X)
    kinds = {"income": "double", "debt": "double", "hours": "double", "trade": "string"}
    assert [(one.name, one.type, one.shape) for one in session.get_inputs()] == [
        (name, f"tensor({kind})", ["rows", 1]) for name, kind in kinds.items()
    ]
    assert [(one.name, one.type, one.shape) for one in session.get_outputs()] == [
        ("decision", "tensor(int64)", ["rows"]),
        ("score", "tensor(double)", ["rows"]),
    ]
    facts = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert facts == {"classes": [0, 1], "positive": 1, "threshold": model.threshold_}
    decisions, scores = run_file(session, NEW.X)
    assert np.array_equal(decisions, scores > model.threshold_) and 0 < decisions.mean() < 1
    for rows in (0, 1):
        assert np.array_equal(run_file(session, NEW.X[:rows])[0], decisions[:rows])


@pytest.mark.parametrize(
    ("labels", "positive"), [(["good", "bad"], "bad"), ([False, True], None), ([1.0, 2.0], 2.0)]
)
def test_decisions_are_in_the_users_labels(labels, positive, path):
    table = TRAIN._replace(y=np.array(labels)[TRAIN.y])
    model = fit(table, (), booster(n_estimators=5), pos_label=positive, holdout=0.25)
    decisions = run_file(assert_exports(model, path, NEW.X), NEW.X)[0].tolist()
    assert set(decisions) == set(labels) and type(decisions[0]) is type(labels[0])


def test_categories_are_matched_as_the_model_matches_them(path):
    known = ["Male", "male", "São Paulo", "Straße", "a.b (c)|\\E", "Ünï  côde", "7", "東京"]
    random = np.random.default_rng(0)
    codes = random.integers(len(known), size=1200)
    X = pd.DataFrame({"word": np.array(known, object)[codes]})
    model = eh.FairRegressor(LGBMRegressor(n_estimators=20, verbose=-1), holdout=0).fit(X, codes)
    assert len(set(model.predict(pd.DataFrame({"word": known})))) == len(known)
    others = ["MALE", " mAle\t", "são\u00a0 PAULO", "Sa\u0303o Paulo", "STRASSE", "A.B (C)|\\e"]
    others += ["ünï côde", " 7", "7.0", "axb (c)|\\E", "males", "Sao Paulo", "", " ", "n/a", None]
    others += ["Paulo São", "São", "São Paulo .", "male " * 40, ".", "\U0001f600", "東京\u3000"]
    assert_exports(model, path, pd.DataFrame({"word": known + others}))


def test_many_long_categories_are_matched_without_a_word_from_the_runtime(path, capfd):
    codes = np.repeat(np.arange(1000), 3)
    X = pd.DataFrame({"town": [f"Saint Étienne of the {code} hills" for code in codes]})
    learner = booster(n_estimators=3, min_data_per_group=1, cat_smooth=1)
    model = eh.FairClassifier(learner, holdout=0).fit(X, codes % 2)
    assert len(set(model.decision_function(X))) > 1
    assert_exports(model, path, X.town.str.upper().to_frame())
    assert not capfd.readouterr().err


@pytest.mark.parametrize("learner", [LGBMRegressor(verbose=-1), XGBRegressor()], ids=type)
def test_a_booster_is_the_same_to_the_last_bit_on_any_threads(learner, path):
    """Incomes of 100,000, a feature that single precision rounds, and 120 trees with many categories."""
    random = np.random.default_rng(0)
    codes, stamp = random.integers(60, size=1500), 1.7e9 + random.integers(4000, size=1500)
    X = pd.DataFrame({"job": pd.Categorical(codes), "stamp": stamp})
    y = 1e5 + 1e4 * random.normal(size=60)[codes] + (stamp % 700) + random.normal(size=1500)
    model = eh.FairRegressor(learner.set_params(n_estimators=120, max_depth=3, n_jobs=1), holdout=0)
    assert_exports(model.fit(X, y), path, X, within=0)
    for rows in (X[:1], X):
        assert np.array_equal(run_file(session_of(path, threads=2), rows)[1], model.predict(rows))


@pytest.mark.parametrize(
    "learner",
    [
        booster(n_estimators=8, zero_as_missing=True),
        booster(n_estimators=8, use_missing=False),
        booster(n_estimators=8, categorical_feature=[2]),
        booster(n_estimators=2, min_child_samples=5000),
        XGBClassifier(n_estimators=8, max_depth=3, missing=0.0),
        XGBClassifier(n_estimators=4, max_depth=3, num_parallel_tree=2, gamma=3),
        XGBClassifier(n_estimators=8, max_depth=3, feature_types=["q", "q", "c"]),
    ],
)
def test_zeros_gaps_and_numbers_as_categories(learner, path):
    def matrix(table):
        return np.c_[table.X.income.round(), table.X.debt, (table.X.income + 5).round().abs()]

    model, new = fit(TRAIN, (), learner, matrix(TRAIN), holdout=0.25), matrix(NEW)
    edges = [0.0, -0.0, 1e-36, -float(np.float32(1e-35)), -0.5, -3, 4.7, 1e12, np.nan, np.inf]
    new[:300] = np.random.default_rng(0).choice(edges, (300, 3))
    session = assert_exports(model, path, new)
    assert [one.name for one in session.get_inputs()] == ["0", "1", "2"]


@pytest.mark.parametrize(
    "by",
    [
        ["sex", eh.Bins("age", [30, 50])],
        [eh.Merged("region", {"coast": ["west", "South"]}), "code"],
        eh.Categories("trade", "gappy", unknown="omit"),
        eh.Intersections("sex", "gappy"),
        eh.Thresholds("age", "income", levels=2),
        eh.Subgroups(
            {
                "a": {"sex": "F", "age": {"at_least": 30, "below": 50}},
                "b": {"gappy": [None, "west"], "code": True},
                "c": {"income": {"below": 0.1}},
            }
        ),
        eh.Subgroups({"a": {"gappy": None}, "b": {"gappy": "west"}, "c": {"sex": "f"}}),
    ],
    ids=str,
)
def test_cutoffs_by_group(by, path):
    def with_groups(table):
        gappy = table.S.region.where(table.S.age > 25).replace("north", "Unknown")
        added = {"gappy": gappy, "code": table.S.age % 2, **table.X[["trade", "income"]]}
        return table._replace(S=table.S.assign(**added))

    rules = [eh.Parity("selection_rate", by, gap=0.1), eh.Bound("selection_rate", at_most=0.7)]
    train, new = with_groups(TRAIN), with_groups(NEW)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("warnings.warn", lambda *_, **__: None)  # of missing groups and empty cells
        model = fit(train, rules, booster(n_estimators=10), solver=Cutoffs(), holdout=0.5)
        assert np.ptp(model.fitted_.predictor.cutoffs.cutoffs) > 0.1
        assert_exports(model, path, new.X, new.S.assign(sex=new.S.sex.str.upper()))


def test_a_new_group_fails_the_run_as_it_fails_predict(path):
    eh.export(eh.load(HERE / "cutoffs.evenhand"), path)
    for value in ("x", None):
        with pytest.raises(
            (Fail, InvalidArgument), match="Column 'sex' holds a group that was not"
        ):
            run_file(session_of(path), NEW.X.assign(sex=[value, *NEW.S.sex[1:]]))


def test_cutoffs_by_a_function_are_refused(path):
    def halves(S):
        return {"young": S.age < 40, "old": S.age >= 40}

    rule = eh.Parity("selection_rate", halves, gap=0.05)
    with pytest.raises(TypeError, match="Cannot export cutoffs by the groups of .*halves"):
        eh.export(fit(TRAIN, rule, booster(n_estimators=5), solver=Cutoffs()), path)


def test_the_models_own_words_for_missing_are_inside(model, path):
    marked = eh.FairClassifier().set_fitted(replace(model.fitted_, missing=("-999", "Law")))
    X = NEW.X.assign(income=NEW.X.income.where(NEW.X.hours > 0, -999))
    assert not np.array_equal(marked.predict(X), model.predict(X))
    assert_exports(marked, path, X)


def test_a_column_with_an_outputs_name_gets_another(path):
    names = {"income": "score", "debt": "_0"}
    model = fit(TRAIN, (), booster(n_estimators=5), TRAIN.X.rename(columns=names), holdout=0.25)
    with pytest.warns(eh.DataWarning, match=r"the input 'score \(feature\)'"):
        eh.export(model, path)
    new = NEW.X.rename(columns=names)
    decisions, _ = run_file(session_of(path), new.rename(columns={"score": "score (feature)"}))
    assert np.array_equal(decisions, model.predict(new))


@pytest.mark.parametrize(
    ("archive", "module", "name", "fault", "finding"),
    [
        ("xgboost", xgboost, "singles", lambda values: values, "scores differ"),
        ("cutoffs", groups.Column, "only", lambda *_: None, "which the model refuses"),
    ],
)
def test_the_check_finds_a_fault_and_keeps_the_earlier_file(
    archive, module, name, fault, finding, path, monkeypatch
):
    """Without its rounding, XGBoost's graph is wrong only within 1e-7 of a split."""
    path.write_text("earlier")
    monkeypatch.setattr(module, name, fault)
    with pytest.raises(ValueError, match=f"fails its check: .*{finding}"):
        eh.export(eh.load(HERE / f"{archive}.evenhand"), path)
    assert path.read_text() == "earlier" and list(path.parent.iterdir()) == [path]


def test_bad_arguments(model, path):
    with pytest.raises(TypeError, match="fitted FairClassifier.*got LGBMClassifier"):
        eh.export(booster(), path)
    with pytest.raises(NotFittedError):
        eh.export(eh.FairClassifier(rules=GAP), path)
    with pytest.raises(FileNotFoundError, match="does not exist"):
        eh.export(model, path / "model.onnx")


def test_the_command_works_without_pandas(path, monkeypatch):
    monkeypatch.setattr(probes, "find_spec", lambda name: None)
    done = run("export", HERE / "cutoffs.evenhand", "-o", path)
    assert done.exit_code == 0 and "Inputs as strings: 'trade', 'sex'." in done.stdout
    expected = json.loads((HERE / "cutoffs.json").read_text())["decisions"]
    assert run_file(session_of(path), pd.read_csv(HERE / "rows.csv"))[0].tolist() == expected


def test_the_command_refuses_with_exit_2(path, monkeypatch):
    def refusal(archive, output):
        done = run("export", archive, "-o", output)
        assert done.exit_code == 2 and not path.exists()
        return done.stderr

    copy = path.with_suffix(".evenhand")
    copy.write_bytes((HERE / "folds.evenhand").read_bytes())
    assert "named twice" in refusal(copy, copy)
    assert "Cannot export a mixture" in refusal(HERE / "mixture.evenhand", path)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert 'pip install ".[onnx]"' in refusal(copy, path)
