"""FairClassifier with three classes: against the stock learners, by hand, and its refusals."""

import numpy as np
import pytest
from helpers import GAP, booster, gap, loans
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from xgboost import XGBClassifier

import evenhand as eh
from evenhand.solvers import BestResponse, Cutoffs

TRAIN, NEW = loans(4000), loans(20_000, seed=1)
NAMES = np.array(["decline", "refer", "approve"])


def grades(data):
    noise = np.random.default_rng(len(data.y)).normal(size=len(data.y))
    return np.digitize(data.numbers @ [1, -1, 0] + noise, [-1, 1])


Y = NAMES[grades(TRAIN)]


def fit(learner=None, rules=GAP, y=Y, **options):
    model = eh.FairClassifier(booster() if learner is None else learner, rules=rules, **options)
    return model.fit(TRAIN.numbers, y, sensitive_features=TRAIN.S)


def gaps(model):
    decisions = model.predict(NEW.numbers)
    return {name: gap(decisions == name, NEW.S.sex) for name in NAMES}


@pytest.mark.parametrize(
    "learner", [booster(), XGBClassifier(n_estimators=20, max_depth=3, n_jobs=1)], ids=type
)
def test_without_rules_a_booster_is_as_good_as_the_stock_one(learner):
    ours = fit(learner, (), grades(TRAIN)).predict_proba(NEW.numbers)
    stock = learner.fit(TRAIN.numbers, grades(TRAIN)).predict_proba(NEW.numbers)
    assert log_loss(grades(NEW), ours) == pytest.approx(log_loss(grades(NEW), stock), abs=0.005)


def test_the_default_model_keeps_every_class_on_new_rows():
    model = fit()
    assert model.result_.folds and max(gaps(model).values()) <= GAP.gap
    proba = model.predict_proba(NEW.numbers)
    np.testing.assert_allclose(proba.sum(axis=1), 1)
    np.testing.assert_array_equal(model.classes_[proba.argmax(axis=1)], model.predict(NEW.numbers))
    np.testing.assert_allclose(model.booster_.predict(NEW.numbers), proba, atol=1e-6)


def test_only_the_named_classes_are_held():
    found = gaps(fit(rules=GAP.amended(classes=["approve"])))
    assert found["approve"] <= GAP.gap < found["decline"]


def test_a_frozen_model_that_keeps_the_rules_is_unchanged():
    champion = LogisticRegression().fit(TRAIN.numbers, Y)
    model = fit(FrozenEstimator(champion), GAP.amended(gap=0.9))
    np.testing.assert_array_equal(model.predict(NEW.numbers), champion.predict(NEW.numbers))


def test_refits_keep_the_rule_and_certificates_cover_each_class():
    model = fit(LogisticRegression(), GAP.amended(gap=0.2), solver=BestResponse(), confidence=0.9)
    assert model.result_.met and max(gaps(model).values()) <= 0.2
    assert set(model.result_.certificate.to_frame()["class"]) == set(NAMES)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": TRAIN.numbers[:, 0]}, "FairRegressor"),
        ({"y": np.where(np.arange(4000) == 7, "void", Y), "holdout": 0.25}, "'void'"),
        ({"rules": GAP.amended(classes=["aprove"])}, "no class.*'approve'"),
        ({"rules": GAP.amended(top=0.5)}, "one class against the rest"),
        ({"top": 0.5}, "one class against the rest"),
        ({"solver": Cutoffs()}, "Cutoffs.*more than two classes"),
        ({"pos_label": "approve"}, "Leave it out"),
    ],
)
def test_what_cannot_work_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        fit(**arguments)
