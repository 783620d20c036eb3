"""Single precision, other scripts and wrapped boosters in ONNX files."""

from unicodedata import normalize

import numpy as np
import pandas as pd
import pytest
from helpers import booster
from lightgbm import LGBMRegressor
from runtime import assert_exports
from sklearn import preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from xgboost import XGBClassifier

import evenhand as eh
from evenhand.artifacts.onnx import checking, precision, steps

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "age": RANDOM.integers(18, 80, 1000),
        "late": 1 + RANDOM.poisson(2, 1000),
        "income": RANDOM.lognormal(10, 1, 1000).round(2),
    }
)
Y = 1 * (X.age / 15 - X.late / 2 + np.log(X.income) + RANDOM.normal(size=1000) > 11.5)
TYPES = {
    "singles": X.astype("float32"),
    "integers": X.astype({"age": "int16", "late": "int8", "income": "float32"}),
    "matrix": X.to_numpy("float32"),
}
STEPS = {
    "standard": StandardScaler(),
    "log": make_pipeline(FunctionTransformer(np.log), StandardScaler()),
    "log1p": FunctionTransformer(np.log1p),
    "sqrt": make_pipeline(FunctionTransformer(np.sqrt), preprocessing.MinMaxScaler()),
    "powers": make_pipeline(preprocessing.RobustScaler(), preprocessing.PolynomialFeatures(3)),
    "bins": make_pipeline(
        preprocessing.MaxAbsScaler(), preprocessing.KBinsDiscretizer(3, strategy="uniform")
    ),
    "weights": make_union(StandardScaler()).set_params(transformer_weights={"standardscaler": 0.3}),
}


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(checking, "ROWS", 400)
    return tmp_path / "model.onnx"


def boosted(step, rows):
    """XGBoost's thresholds are values of the training rows, so that a last bit decides."""
    learner = make_pipeline(step, XGBClassifier(n_estimators=8, n_jobs=1))
    return eh.FairClassifier(learner, holdout=0).fit(rows, Y)


@pytest.mark.slow("matrix")
@pytest.mark.parametrize("types", TYPES)
@pytest.mark.parametrize("step", STEPS)
def test_a_step_computes_in_the_precision_of_its_input(step, types, path):
    rows = TYPES[types]
    model = boosted(STEPS[step], rows)
    if types == "integers" and step not in ("powers", "bins"):
        rows = rows.assign(age=rows.age.mask(rows.index % 7 == 0))
    assert_exports(model, path, rows)


@pytest.mark.parametrize(
    ("step", "types", "module", "name", "fault"),
    [
        ("standard", "singles", precision, "BITS", {}),
        ("log1p", "integers", precision, "BITS", {}),
        ("log", "singles", steps, "NEIGHBOURS", -1),
    ],
)
def test_the_check_sees_a_wrong_last_bit(step, types, module, name, fault, path, monkeypatch):
    own = np.log(TYPES["singles"].income)
    if module is steps and own.equals(np.log(X.income.astype("f4").astype(float)).astype("f4")):
        pytest.skip("this machine's logarithms of singles are correctly rounded")
    monkeypatch.setattr(checking, "ROWS", 1000)
    monkeypatch.setattr(module, name, fault)
    with pytest.raises(ValueError, match="fails its check"):
        eh.export(boosted(STEPS[step], TYPES[types]), path)


def test_rounding_that_cannot_be_reproduced_is_refused_by_name(path):
    with pytest.raises(TypeError, match="Cannot export XGBoost after PCA in single precision"):
        eh.export(boosted(PCA(2), TYPES["singles"]), path)
    assert_exports(boosted(PCA(2), X), path, X)


@pytest.mark.parametrize("top", [0.2, 0.35, 0.5, 0.65, 0.8])
def test_rows_that_tie_at_the_cut_of_a_model_in_singles_stay_unselected(top, path):
    rows = (X[["age", "late"]] // [20, 1]).astype("float32")
    model = eh.FairClassifier(LogisticRegression(), top=top, holdout=0).fit(rows, Y)
    assert top - 0.1 < model.predict(rows).mean() <= top
    assert_exports(model, path, rows, within=1e-5)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
def test_calibration_around_lightgbm(method, classes, path):
    learner = CalibratedClassifierCV(booster(n_estimators=5), cv=2, method=method)
    model = eh.FairClassifier(learner, holdout=0).fit(X, Y + (classes > 2) * (X.age > 60))
    assert_exports(model, path, X)


def test_text_of_any_script_in_any_usual_spelling(path):
    words = "l\u00b4eau|x¨ y|Αθήνας|İzmir|Diyarbak\u0131r|ǅ x|e\u0301a|ﬁn|\uff21\uff22|m²|½ day|"
    words += "a\u2003b|9\u202f000 €|القاهرة|दिल्ली|서울|[1, 2)|№ 1|McÉwan"
    known = words.split("|")
    codes = np.arange(30 * len(known)) % len(known)
    learner = LGBMRegressor(n_estimators=20, min_data_per_group=5, n_jobs=1, verbose=-1)
    rows = pd.DataFrame({"ville, «é»": np.array(known, object)[codes]})
    model = eh.FairRegressor(learner, holdout=0).fit(rows, codes)
    cases = [case(text) for text in known for case in (str, str.upper, str.lower, " {} ".format)]
    forms = [normalize(form, text) for text in cases for form in ("NFC", "NFD")]
    assert_exports(model, path, pd.DataFrame({"ville, «é»": cases + forms}))


def test_a_step_on_dates_is_refused_by_name(path):
    rows = pd.DataFrame({"opened": pd.to_datetime(X.age, unit="D")})
    with pytest.raises(
        TypeError, match="Cannot export StandardScaler on the dates in column 'opened'"
    ):
        eh.export(boosted(StandardScaler(), rows), path)


def test_a_tied_vote_goes_to_the_first_class_where_that_is_positive(tmp_path):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(200, 2)), random.integers(2, size=200)
    forest = RandomForestClassifier(2, random_state=0)
    model = eh.FairClassifier(forest, pos_label=0).fit(X, y)
    assert (forest.fit(X, y).predict_proba(X)[:, 0] == 0.5).any()
    np.testing.assert_array_equal(model.predict(X), forest.predict(X))
    eh.export(model, tmp_path / "model.onnx")  # which compares its decisions with the model's
