"""A text that belongs to one person reaches no archive and no ONNX file, however many rows have it."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import booster, loans
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

import evenhand as eh
from evenhand.data.features import TableEncoder

PERSON = np.repeat(np.arange(80), 24)
PEOPLE = loans(80)
X = PEOPLE.X.iloc[PERSON].fillna(0).reset_index(drop=True)
X["email"] = pd.Categorical([f"invented{one}@example.org" for one in PERSON])
X["trade"] = X.trade.astype("category")
Y, S = PEOPLE.y[PERSON], {"sex": PEOPLE.S.sex.to_numpy()[PERSON]}
RULE = eh.Parity("selection_rate", "sex", gap=0.1)

pytestmark = pytest.mark.filterwarnings(
    "ignore::evenhand.UnmetRulesWarning", "ignore::evenhand.ModelWarning"
)


def fitted(learner, **options):
    model = eh.FairClassifier(learner, rules=RULE, baseline=True, **options)
    return model.fit(X, Y, sensitive_features=S, person=PERSON)


def network():
    return eh.torch.Classifier(steps=5)


def numbers_only():
    return make_column_transformer((StandardScaler(), ["income", "hours"]))


LEARNERS = {
    "lightgbm": lambda: fitted(booster()),
    "xgboost": lambda: fitted(XGBClassifier(n_estimators=5, enable_categorical=True)),
    "refitted lightgbm": lambda: fitted(booster(boosting_type="dart")),
    "refitted xgboost": lambda: fitted(
        XGBClassifier(n_estimators=3, booster="dart", enable_categorical=True)
    ),
    "our encoder": lambda: fitted(make_pipeline(TableEncoder(), LogisticRegression()), top=0.4),
    "corrected": lambda: fitted(make_pipeline(numbers_only(), LogisticRegression()), top=0.4),
    "named features": lambda: fitted(
        make_pipeline(numbers_only(), LogisticRegression()),
        solver=eh.solvers.Correction(features=["hours"]),
    ),
    "network": lambda: fitted(network()),
    "refitted network": lambda: fitted(network(), solver=eh.solvers.Reweighting(max_fits=2)),
}


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.slow("xgboost|network")
def test_no_file_holds_an_address(name, tmp_path):
    model = LEARNERS[name]()
    eh.save(model, tmp_path / "model")
    eh.export(model, tmp_path / "model.onnx")
    with zipfile.ZipFile(tmp_path / "model") as archive:
        stored = b"".join(map(archive.read, archive.namelist()))
    assert b"income" in stored
    assert b"invented" not in stored + (tmp_path / "model.onnx").read_bytes()


@pytest.mark.parametrize(
    "learner",
    [
        make_pipeline(
            make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["trade", "email"])),
            LogisticRegression(),
        ),
        HistGradientBoostingClassifier(max_iter=3),
        CalibratedClassifierCV(booster(n_estimators=3), cv=2),
        CalibratedClassifierCV(XGBClassifier(n_estimators=2, enable_categorical=True), cv=2),
    ],
)
@pytest.mark.parametrize("store", ["save", "export"])
def test_a_users_own_step_that_holds_them_is_refused(learner, store, tmp_path):
    model = eh.FairClassifier(learner).fit(X, Y, person=PERSON)
    with pytest.raises(TypeError, match="values of 'email', which belong to one person each"):
        getattr(eh, store)(model, tmp_path / "model")
    assert not list(tmp_path.iterdir())
