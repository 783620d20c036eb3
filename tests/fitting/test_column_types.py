"""A learner gets its features in the form that it was fitted on. See also crosses/test_doors.py."""

import json
import zipfile
from dataclasses import replace
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import booster, run
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBClassifier

import evenhand as eh
from evenhand.data import schema
from evenhand.solvers import Cutoffs

SEEN = []


class Spy(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.fitted_ = True
        return self

    def predict(self, X):
        SEEN.append(X)
        return np.arange(X.shape[0], dtype=float)


def spy(X, **options):
    return eh.FairRegressor(Spy(), holdout=0).fit(X, np.arange(X.shape[0]) / 3, **options)


def given(model, X):
    model.predict(X)
    return SEEN[-1]


MOMENTS = pd.to_datetime(["2021-03-28 01:30", "2021-10-31 12:00", None, "1955-01-02 03:04"])
EVERY = pd.DataFrame(
    {
        "code": np.int8([1, 2, 3, 1]),
        "long": [2**60 + 1, 2**60 + 2, 3, 4],
        "flag": [True, False, True, True],
        "maybe": pd.Series([True, None, False, True], dtype="boolean"),
        "count": pd.Series([1, None, 3, 4], dtype="Int32"),
        "single": np.float32([0.1, 0.7, np.nan, 1e-9]),
        "zip": ["007", "010", "123", "007"],
        "none": pd.Series(["a", None, "NA ", "b"], dtype=object),
        "empty": ["a", "", "b", ""],
        "string": pd.Series(["a", None, "c", "b"], dtype="string"),
        "grade": pd.Categorical(["b", "a", None, "b"], ["z", "b", "a"], ordered=True),
        "branch": pd.Categorical([30, None, 10, 10], np.int16([30, 20, 10])),
        "band": pd.cut([1, 5, 5, 1], [0, 2, 9]),
        "moment": MOMENTS.as_unit("s"),
        "zoned": MOMENTS.tz_localize("Europe/Berlin"),
        "day": [date(2020, 1, day) for day in (1, 2, 3, 4)],
    }
)


def through_csv(frame, tmp_path, **options):
    frame.to_csv(tmp_path / "rows.csv", index=False)
    return pd.read_csv(tmp_path / "rows.csv", **options)


@pytest.mark.parametrize("door", ["same", "read_csv", "text", "arrow", "polars", "dict", "objects"])
def test_every_type_comes_back_as_it_was(door, tmp_path):
    arrow = pa.Table.from_pandas(EVERY.assign(band=EVERY.band.astype(str)))
    doors = {
        "same": EVERY,
        "read_csv": through_csv(EVERY, tmp_path),
        "text": through_csv(EVERY, tmp_path, dtype=str, keep_default_na=False),
        "arrow": arrow,
        "polars": pl.from_arrow(arrow),
        "dict": dict(reversed(arrow.to_pydict().items())) | {"extra": [0] * 4},
        "objects": EVERY.astype(object).to_numpy(),
    }
    found = given(spy(EVERY), doors[door])
    pd.testing.assert_frame_equal(found, EVERY, check_exact=True)
    assert found.none[1] is None


@pytest.mark.parametrize("library", ["polars", "arrow", "array", "singles", "objects"])
def test_the_container_comes_back_as_it_was(library):
    frame = EVERY[["code", "single", "zip", "grade", "moment"]].dropna()
    frame = frame[["code", "single"]] if library in ("array", "singles") else frame
    X = {
        "polars": lambda: pl.from_pandas(frame).cast({"grade": pl.Enum(["z", "b", "a"])}),
        "arrow": lambda: pa.Table.from_pandas(frame.drop(columns="grade"), preserve_index=False),
        "array": lambda: frame.to_numpy(np.int64),
        "singles": lambda: frame.to_numpy(np.float32),
        "objects": lambda: frame[["code", "zip"]].to_numpy(object),
    }[library]()
    found = given(
        spy(X), frame.astype(str) if hasattr(X, "columns") else pd.DataFrame(X).astype(str)
    )
    assert type(found) is type(X)
    if isinstance(X, np.ndarray):
        assert found.dtype == X.dtype and found.tolist() == X.tolist()
    else:
        assert found.to_pylist() == X.to_pylist() if library == "arrow" else found.equals(X)


def test_a_time_without_a_zone_is_in_the_columns_zone():
    X = EVERY[["zoned"]]
    pd.testing.assert_frame_equal(given(spy(X), pd.DataFrame({"zoned": MOMENTS})), X)
    rows = pd.DataFrame({"zoned": pd.date_range("2021", periods=200, freq="h", tz="Asia/Tokyo")})
    model = eh.FairClassifier(booster(), holdout=0).fit(rows, np.arange(200) > 99)
    local = rows.zoned.dt.tz_localize(None).to_frame()
    assert np.array_equal(model.decision_function(local), model.decision_function(rows))
    assert model.score(local, np.arange(200) > 99) > 0.98


def test_a_gap_in_one_row_leaves_the_other_rows_integers():
    model = spy(EVERY[["code"]])
    assert model.predict({"code": [1, None, 300, 2.5, 4]}).tolist() == [0, 0, 1, 2, 1]
    whole, others = SEEN[-2:]
    assert whole.code.dtype == np.int8 and whole.code.tolist() == [1, 4]
    np.testing.assert_array_equal(others.code, [np.nan, 300, 2.5])


def test_words_for_a_gap_stay_text_only_where_they_were_values():
    model = spy(pd.DataFrame({"country": ["NA", "DE", "FR"], "town": ["Ulm", None, "Pau"]}))
    found = given(model, {"country": ["NA", "NULL"], "town": ["NA", ""]})
    assert found.isna().to_numpy().tolist() == [[False, True], [True, True]]


def test_a_single_is_the_decimal_that_a_file_has_for_it():
    model = spy(pd.DataFrame({"rate": [0.1, 0.2, 0.3]}))
    assert given(model, pd.DataFrame({"rate": np.float32([0.7])})).rate[0] == 0.7
    assert given(model, {"rate": [Decimal("0.7")]}).rate[0] == 0.7


def test_what_cannot_be_restored_is_refused_by_name():
    model = spy(pd.DataFrame({"zip": ["007", "12", "0012"], "age": [1, 2, 3]}))
    with pytest.raises(ValueError, match="'zip' held text at fit.*Read the column as text"):
        model.predict({"zip": [7], "age": [1]})
    with pytest.raises(ValueError, match="'age' should hold numbers, but row 1 .* 'old'"):
        model.predict({"zip": ["7", "8"], "age": ["1", "old"]})


def people(rows=300):
    random = np.random.default_rng(0)
    branch, trade = random.integers(1, 4, rows), random.choice(["007", "012", None], rows)
    X = pd.DataFrame({"branch": branch, "trade": pd.Series(trade, dtype=object), "note": np.nan})
    return X, 1 * ((branch == 2) ^ (trade == "007") ^ (pd.isna(trade) & (branch == 1)))


def one_hot(last=None):
    columns = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["branch", "trade"]))
    return make_pipeline(columns, last or booster(n_estimators=20))


def test_a_dropped_column_may_hold_anything_or_be_absent():
    X, y = people()
    model = eh.FairClassifier(one_hot(), holdout=0).fit(X, y)
    for rows in (X.assign(note="called twice"), pa.table(X.drop(columns="note"))):
        assert model.predict(rows).tolist() == y.tolist()


def test_validation_rows_are_restored_too(tmp_path):
    X, y = people()
    held = pl.from_pandas(through_csv(X, tmp_path).astype({"branch": str}).iloc[:, ::-1])
    model = eh.FairClassifier(one_hot()).fit(X, y, X_val=held, y_val=y)
    assert model.result_.audit.as_dict()["accuracy"] == 1


def test_a_frozen_learner_gets_the_gaps_that_only_it_has_seen():
    X, y = people()
    full = X.trade.notna().to_numpy()
    frozen = FrozenEstimator(one_hot().fit(X, y))
    model = eh.FairClassifier(frozen, holdout=0).fit(X[full], y[full])
    assert model.predict(pl.from_pandas(X)).tolist() == y.tolist()


def test_a_gap_that_training_lacked_is_one_for_the_imputer():
    X = pd.DataFrame({"trade": pd.Series(["it"] * 30 + ["law"] * 20, dtype=object)})
    for marker in (np.nan, None, ""):
        imputer = SimpleImputer(missing_values=marker, strategy="most_frequent")
        learner = make_pipeline(imputer, OneHotEncoder(), LogisticRegression())
        model = eh.FairClassifier(learner, holdout=0).fit(X, X.trade == "it")
        assert model.predict(pd.DataFrame({"trade": [None, np.nan, ""]}, dtype=object)).all()


def test_a_lone_column_of_documents_comes_from_a_table():
    notes = pd.Series(["paid on time", "paid late"] * 20, name="note")
    learner = make_pipeline(CountVectorizer(), LogisticRegression())
    model = eh.FairClassifier(learner, holdout=0).fit(notes, [1, 0] * 20)
    for rows in (pa.table({"note": ["late", "on time"]}), notes[1:3].to_frame()):
        assert model.predict(rows).tolist() == [0, 1]


def test_an_archive_has_no_levels_of_a_column_that_the_learner_does_not_keep(tmp_path):
    X, y = people()
    X = X.assign(note=pd.Categorical([f"person {row}" for row in range(len(X))]))
    for learner in (one_hot(), booster(n_estimators=2)):
        eh.save(eh.FairClassifier(learner, holdout=0).fit(X, y), tmp_path / "model")
        assert "person 7" not in zipfile.Path(tmp_path / "model", "manifest.json").read_text()


@pytest.mark.parametrize("learner", ["pipeline", "lightgbm", "xgboost"])
def test_an_archive_without_types_gets_numbers_text_and_categories_from_a_csv(learner, tmp_path):
    X, y = people()
    stock = {
        "lightgbm": booster(),
        "xgboost": XGBClassifier(n_estimators=9, enable_categorical=True),
    }
    X = X.astype({"branch": "category", "trade": "category"}) if learner in stock else X
    frozen = FrozenEstimator(stock.get(learner, one_hot()).fit(X, y))
    model = eh.FairClassifier(frozen, holdout=0).fit(X, y)
    untyped = replace(model.fitted_.predictor, schema=None)
    eh.save(model.set_fitted(replace(model.fitted_, predictor=untyped)), tmp_path / "model")
    X.to_csv(tmp_path / "rows.csv", index=False)
    done = run("predict", tmp_path / "model", tmp_path / "rows.csv", "-o", tmp_path / "out.csv")
    assert done.exit_code == 0, done.output
    assert pd.read_csv(tmp_path / "out.csv").decision.tolist() == y.tolist()


def test_without_pandas_arrow_serves_unless_the_learner_would_read_it_differently(monkeypatch):
    model = spy(EVERY[["code", "zip", "string"]])
    monkeypatch.setattr(schema, "find_spec", lambda name: None)
    rows = {"code": ["1"], "zip": [7], "string": ["a"]}
    assert given(model, rows).to_pylist() == [{"code": 1, "zip": "007", "string": "a"}]
    with pytest.raises(ModuleNotFoundError, match="column 'string'. Install pandas"):
        model.predict(rows | {"string": [""]})


def test_audit_compare_and_reasons_read_a_csv_as_python_does(tmp_path):
    X, y = people()
    model = eh.FairClassifier(one_hot(LogisticRegression()), holdout=0).fit(X, y)
    archive, rows, rules = (tmp_path / name for name in ("model", "rows.csv", "rules.toml"))
    eh.save(model, archive)
    X.assign(repaid=y, decided=model.predict(X))[::-1].to_csv(rows, index=False)
    rules.write_text('label = "repaid"\n[[rule]]\nmetric = "error_rate"\nat_most = 0.9')
    found = json.loads(run("audit", rules, rows, "--model", archive, "--json").stdout)
    assert found["accuracy"] == pytest.approx(model.score(X, y))
    assert f"{model.score(X, y):.3f}"[:-1] in run("compare", rules, rows, archive, "decided").stdout
    text = pl.read_csv(rows, infer_schema=False)[::-1]
    np.testing.assert_allclose(model.explain(text).to_numpy(), model.explain(X).to_numpy())


@pytest.mark.parametrize(
    "by",
    [
        eh.Bins("share", [0.7]),
        eh.Thresholds("share", levels=[0.7, 0.9]),
        eh.Thresholds("share", levels=2),
    ],
)
def test_a_single_and_its_decimal_are_in_one_group(by):
    """As singles, 0.7 and 0.9 are below their decimals, and 0.6 is above its decimal."""
    decimals = np.tile([0.5, 0.6, 0.6, 0.7, 0.7, 0.9, 0.9, 0.9], 30)
    forms = [{"share": decimals}, {"share": np.float32(decimals)}]
    X = np.random.default_rng(0).normal(3 * decimals)[:, None]
    rule, y = eh.Parity("selection_rate", by, gap=0.02), X[:, 0] > 2
    sizes = [eh.audit(rule, y, y, sensitive_features=S).to_frame().n.tolist() for S in forms]
    assert sizes[0] == sizes[1] and {150, 210} & set(sizes[0])
    for S in forms:
        model = eh.FairClassifier(LogisticRegression(), rules=rule, solver=Cutoffs(), holdout=0)
        model.fit(X, y, sensitive_features=S)
        first, second = (model.decision_function(X, sensitive_features=one) for one in forms)
        assert np.array_equal(first, second)


def test_groups_of_singles_are_those_of_their_decimals():
    decimals, X = np.tile([0.1, 0.7], 50), np.arange(100.0)[:, None]
    rule = eh.Parity("selection_rate", "share", gap=0.1)
    model = eh.FairClassifier(LogisticRegression(), rules=rule, solver=Cutoffs(), holdout=0)
    model.fit(X, X[:, 0] > 49, sensitive_features={"share": np.float32(decimals)})
    assert model.predict(X, sensitive_features={"share": decimals}).sum() == 50
