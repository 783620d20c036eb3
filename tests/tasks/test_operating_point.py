"""The final model selects and calibrates on new rows as its result states."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from scipy import sparse
from scipy.special import expit, ndtri
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from xgboost import XGBClassifier

import evenhand as eh
from evenhand.models.calibration import (
    Calibration,
    OperatingPoint,
    for_mean_of_folds,
    probabilities,
)

pytestmark = pytest.mark.filterwarnings("ignore::evenhand.ModelWarning")


def people(rows, seed):
    """The signal is weak, so most of a booster's spread is noise, which the mean of folds lacks."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 8))
    return (
        X,
        random.random(rows) < expit(0.4 * (X[:, 0] + X[:, 1]) - 1),
        random.integers(2, size=rows),
    )


(X, Y, SEX), (NEW, _, _) = people(3000, 0), people(10_000, 1)


def test_the_cut_moves_as_normal_theory_says():
    """Folds are signal + noise, each of variance 1, so the mean of four has the variance 1.25."""
    random = np.random.default_rng(0)
    folds = random.normal(size=100_000) + random.normal(size=(4, 100_000))
    line = Calibration(np.array([-1.0, 0, 2]), np.array([-2.0, -1, 0]))
    cut, scores = ndtri(0.95) * np.sqrt(2), folds[0, :500]
    point = OperatingPoint(cut, expit(line.logit(np.array([cut]))[0]), line, True, 0.05)
    moved, rescaled = for_mean_of_folds(point, scores, folds)
    assert moved.cut == pytest.approx(ndtri(0.95) * np.sqrt(1.25), abs=0.03)
    np.testing.assert_allclose(
        probabilities(rescaled - moved.cut, moved), probabilities(scores - cut, point)
    )


@pytest.mark.parametrize(
    ("learner", "form", "options"),
    [
        (LGBMClassifier(n_estimators=30, learning_rate=0.5, n_jobs=1), pd.DataFrame, {}),
        (
            LGBMClassifier(n_estimators=30, learning_rate=0.5, n_jobs=1),
            sparse.csr_array,
            {"calibrate": False},
        ),
        (XGBClassifier(n_estimators=20, n_jobs=1), np.asarray, {"pos_label": False}),
    ],
    ids=["frame", "sparse, uncalibrated", "xgboost, first class"],
)
def test_a_cross_fitted_model_selects_its_top_share_of_new_rows(learner, form, options):
    rule = eh.Parity("selection_rate", "sex", gap=0.05)
    model = eh.FairClassifier(learner, rules=rule, top=0.1, **options)
    model.fit(form(X), Y, sensitive_features=SEX)
    positive = options.get("pos_label", True)
    selected = model.predict(form(NEW)) == positive
    error = np.sqrt(0.1 * 0.9 * (1 / len(X) + 2 / len(NEW)))
    assert model.result_.folds == 3
    assert selected.mean() == pytest.approx(0.1, abs=3 * error)
    proba = model.predict_proba(form(NEW))[:, int(positive)]
    np.testing.assert_array_equal(selected, proba > model.threshold_)


def test_the_automatic_calibration_leaves_a_rule_on_residuals_alone():
    random = np.random.default_rng(0)
    age = random.integers(3, size=12_000)
    features = random.normal(size=(12_000, 2)) + np.outer(age - 1, [0.8, 1.5])
    y = random.random(12_000) < expit(features[:, 0] + 0.6 * (age - 1) - 1.3)
    champion = LogisticRegression().fit(features * [1, 0], y)
    rule = eh.Bound("mean_residual", "age", at_least=-0.03, at_most=0.03)
    model = eh.FairClassifier(FrozenEstimator(champion), rules=rule)
    model.fit(features, y, sensitive_features=age)
    before, after = (
        pd.Series(y - one.predict_proba(features)[:, 1]).groupby(age).mean().abs().max()
        for one in (champion, model)
    )
    assert model.result_.met
    assert after <= 0.03 < before
    assert model.threshold_ == 0.5


def test_every_point_of_a_frontier_selects_the_top_share():
    learner = LGBMClassifier(n_estimators=30, n_jobs=1, verbose=-1)
    rule = eh.Parity("selection_rate", "high", gap=0.05)
    model = eh.FairClassifier(learner, rules=rule, top=0.1)
    found = eh.frontier(model, X, Y, points=4, sensitive_features=X[:, 0] > 0)
    error = np.sqrt(0.1 * 0.9 * (1 / len(X) + 2 / len(NEW)))
    assert any("weighted mean" in one.result_.provenance["solver"] for one in found.models)
    shares = [one.predict(NEW).mean() for one in found.models]
    assert shares == pytest.approx([0.1] * len(shares), abs=3 * error)
