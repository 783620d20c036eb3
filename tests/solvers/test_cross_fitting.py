"""Folds: who is scored by which model, and what the final model is."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from helpers import GAP, booster, fit, gap, loans
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    KFold,
    PredefinedSplit,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_predict,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

import evenhand as eh
from evenhand.data.tables import DataTable
from evenhand.models.learners.base import TrainingData
from evenhand.models.learners.boosters import start_run
from evenhand.models.learners.folds import CrossRun, Folds
from evenhand.models.learners.losses import log_loss

LOOSE = eh.Parity("selection_rate", "sex", gap=0.9)


def xgb(**params):
    return XGBClassifier(**{"n_estimators": 20, "max_depth": 3, "n_jobs": 1} | params)


both = pytest.mark.parametrize("make", [booster, xgb])


@both
@pytest.mark.parametrize("splitter", [KFold(3, shuffle=True, random_state=0), TimeSeriesSplit(3)])
def test_the_model_is_the_mean_of_the_folds_and_each_scores_only_its_test_rows(
    table, make, splitter
):
    features, splits = DataTable(table.X, "X"), list(splitter.split(table.X))
    whole = start_run(make(), TrainingData(features, table.y == 1, np.ones(3000)), features, 0)
    run, signed = CrossRun(whole, Folds(splits)), 1.0 - 2 * table.y
    run.restart()
    alone = [whole.fold(*split, 1) for split in splits]
    for one, rows in [(run, run.rows), *zip(alone, (train for train, _ in splits), strict=True)]:
        one.restart()
        for _ in range(5):
            one.grow(lambda scores, rows=rows: log_loss(signed[rows], scores))
    scores = [one.model(5).scores(features) for one in alone]
    np.testing.assert_allclose(run.model(5).scores(features), np.mean(scores, axis=0), atol=1e-5)
    expected = pd.concat(
        pd.Series(s[test], test) for s, (_, test) in zip(scores, splits, strict=True)
    )
    np.testing.assert_allclose(run.validation_scores(), expected.sort_index(), atol=1e-5)

    train_leaves, _ = run.leaves(5, 2)
    changes = np.random.default_rng(0).normal(size=(2, train_leaves.max() + 1))
    moved = run.model(5, list(changes)).scores(features) - run.model(5).scores(features)
    by_fold = [
        [changes[t, 3 * leaf + fold] for t, leaf in enumerate(leaves_of(one, features, table).T)]
        for fold, one in enumerate(alone)
    ]
    np.testing.assert_allclose(moved, np.sum(by_fold, axis=(0, 1)) / 3, atol=1e-5)


def leaves_of(run, features, table):
    """The leaves of all rows in the last two of five trees, by the stock library."""
    model = run.model(5)
    matrix = model.encoder.transform(features)
    if not isinstance(model.booster, xgboost.Booster):
        return model.booster.predict(matrix, pred_leaf=True)[:, 3:]
    types = {"feature_types": model.booster.feature_types, "enable_categorical": True}
    data = xgboost.DMatrix(matrix, feature_names=list(table.X), **types)
    return model.booster.predict(data, pred_leaf=True).astype(int)[:, 3:]


def test_met_is_about_the_out_of_fold_decisions_of_any_learner(table):
    learner, folds = KNeighborsClassifier(1), KFold(3)
    model = fit(table, LOOSE, learner, table.numbers, cv=folds)
    decisions = cross_val_predict(learner, table.numbers, table.y, cv=folds)
    assert model.result_.to_frame().reached[0] == pytest.approx(gap(decisions, table.S.sex))
    assert model.result_.folds == 3 and "out-of-fold decisions of 3 folds" in str(model.result_)
    assert (model.estimator_.predict(table.numbers) == table.y).all(), "it is trained on all rows"


@pytest.mark.parametrize(
    ("learner", "solver"),
    [
        (booster(), None),
        (xgb(), None),
        (LogisticRegression(), None),
        (LogisticRegression(), eh.solvers.Cutoffs()),
        (LogisticRegression(), eh.solvers.BestResponse(rounds=15, iterate="shrunk")),
    ],
)
def test_a_cross_fitted_model_keeps_its_rule_on_a_population(table, learner, solver, tmp_path):
    model, new = fit(table, GAP, learner, table.numbers, solver=solver, cv=4), loans(30_000, seed=5)
    assert model.result_.met and model.result_.audit.to_frame().n.sum() == 3000
    decisions = model.predict(new.numbers, sensitive_features=new.S)
    # It aims about two standard errors (0.018 each) inside the bound, and is allowed three from its aim.
    assert gap(decisions, new.S.sex) <= 0.05 + 0.018
    eh.save(model, tmp_path / "model")
    loaded = eh.load(tmp_path / "model")
    assert (loaded.cv, loaded.result_.folds) == (4, 4)
    assert (loaded.predict(new.numbers, sensitive_features=new.S) == decisions).all()


def test_time_ordered_folds_validate_all_but_the_first_block(table):
    model = fit(table, cv=TimeSeriesSplit(4), confidence=None)
    assert model.result_.met and model.result_.audit.to_frame().n.sum() == 2400


def test_a_single_split_is_a_holdout(table):
    held = np.arange(3000) >= 2000
    by_cv = fit(table, cv=PredefinedSplit(np.where(held, 0, -1)))
    validation = {
        "X_val": table.X[held],
        "y_val": table.y[held],
        "sensitive_features_val": table.S[held],
    }
    given = eh.FairClassifier(booster(), rules=GAP)
    given.fit(table.X[~held], table.y[~held], sensitive_features=table.S[~held], **validation)
    assert by_cv.result_.folds == 0
    np.testing.assert_array_equal(by_cv.predict_proba(table.X), given.predict_proba(table.X))


def test_certification_rows_are_in_no_fold(table):
    result = fit(table, cv=PredefinedSplit(np.arange(3000) % 3), confidence=0.9).result_
    sizes = (audit.to_frame().n.sum() for audit in (result.audit, result.certificate))
    assert (result.folds, *sizes) == (3, 2250, 750)


@pytest.mark.parametrize(
    ("rows", "learner", "folds"),
    [
        (3000, booster(n_estimators=5), 3),
        (5000, make_pipeline(StandardScaler(), booster(n_estimators=5)), 2),
        (3000, LogisticRegression(), 0),
        (30_000, booster(n_estimators=5), 0),
    ],
)
def test_by_default_boosters_cross_fit_where_rows_are_scarce(rows, learner, folds):
    data = loans(rows)
    result = fit(data, LOOSE, learner, data.numbers).result_
    assert (result.folds, result.audit.to_frame().n.sum()) == (folds, rows if folds else rows // 4)


def test_the_split_does_not_depend_on_the_margin(table):
    first, second = (fit(table, LOOSE, holdout=0.25, margin=m) for m in ("auto", 1.6))
    np.testing.assert_array_equal(first.predict_proba(table.X), second.predict_proba(table.X))


def test_a_frozen_model_is_validated_on_all_the_folds_rows(table):
    frozen = FrozenEstimator(LogisticRegression().fit(table.numbers, table.y))
    assert fit(table, GAP, frozen, table.numbers, cv=3).result_.audit.to_frame().n.sum() == 3000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 1}, "at least 2 folds"),
        ({"cv": "five"}, "cv must be a number of folds"),
        ({"cv": 3, "holdout": 0.2}, "cv and holdout=0.2 both say"),
        ({"holdout": "half"}, "holdout"),
        ({"cv": ShuffleSplit(5, test_size=0.5, random_state=0)}, "two test folds"),
        ({"cv": [(np.arange(10), np.arange(5, 15))]}, "both sides"),
        ({"cv": [(np.arange(10), np.arange(5000, 5010))]}, "does not fit the 3,000 rows"),
    ],
)
def test_folds_that_cannot_work_are_refused(table, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(table, **options)
