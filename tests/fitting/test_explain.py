"""`explain` sums to the raw score, and its parts are those that a hand or brute force gives."""

from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import GAP, booster, fit, loans
from lightgbm import LGBMRanker, LGBMRegressor
from scipy import sparse
from scipy.special import logit
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import (
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    RidgeClassifier,
    SGDClassifier,
)
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    PolynomialFeatures,
    SplineTransformer,
    StandardScaler,
)
from xgboost import XGBClassifier, XGBRanker, XGBRegressor

import evenhand as eh
from evenhand.data.features import TableEncoder
from evenhand.data.tables import DataTable
from evenhand.solvers import BestResponse, Correction, Cutoffs, Gradient, Reweighting

pytestmark = pytest.mark.filterwarnings(
    "ignore::evenhand.UnmetRulesWarning", "ignore::evenhand.ModelWarning"
)

DATA, NEW = loans(800), loans(60, seed=1).X
NUMBERS = ["income", "debt", "hours"]
WAGE = 30_000 * np.exp(0.3 * DATA.X.income + 0.1 * DATA.y).to_numpy()
GRADE = np.array(["low", "mid", "top"])[np.digitize(DATA.X.income + DATA.y, [0, 1])]
MEAN = eh.Parity("standardized_mean_score", "sex", gap=0.3)
SMALL = {"n_estimators": 8, "max_depth": 3, "n_jobs": 1}
ONCE = Reweighting(max_fits=3)


def encoded(learner):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    columns = make_column_transformer((OneHotEncoder(), ["trade"]), (numbers, NUMBERS))
    return make_pipeline(columns, learner)


def small(**params):
    return booster(**SMALL | params)


def check(model, scores, X=NEW, **label):
    """The parts sum to the scores, have one base, and do not depend on the other rows."""
    found = model.explain(X, **label)
    assert list(found) == [*X, "base"]
    np.testing.assert_allclose(found.sum(axis=1), scores, rtol=0, atol=1e-6)
    np.testing.assert_allclose(found.base, found.base.iloc[0], rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(model.explain(X[3:4], **label), found[3:4], rtol=1e-6, atol=1e-9)
    # No more than rounding is left to be shared out at the end.
    inner, table = model.fitted_.predictor.model, DataTable(X, "X")
    sums = inner.contributions(table).sum(axis=1).squeeze()
    np.testing.assert_allclose(sums, inner.scores(table), rtol=1e-4, atol=1e-4)
    return found


CLASSIFIERS = {
    "cross-fitted": (small(), {"cv": 2}),
    "dart": (small(boosting_type="dart"), {"solver": ONCE}),
    "forest": (small(boosting_type="rf", subsample=0.5, subsample_freq=1), {"solver": ONCE}),
    "sigmoid": (small(sigmoid=2), {"solver": Correction()}),
    "xgboost": (XGBClassifier(**SMALL), {"cv": 2}),
    "xgboost dart": (XGBClassifier(**SMALL, booster="dart", rate_drop=0.3), {"solver": ONCE}),
    "booster in a pipeline": (encoded(small()), {}),
    "linear": (encoded(LogisticRegression()), {}),
    "our encoder": (make_pipeline(TableEncoder(), RidgeClassifier()), {"solver": ONCE}),
    "corrected": (encoded(LogisticRegression()), {"solver": Correction()}),
    "linear network": (eh.torch.Classifier(steps=20), {"solver": Gradient()}),
}


@pytest.mark.parametrize(("learner", "options"), CLASSIFIERS.values(), ids=CLASSIFIERS)
def test_two_classes(learner, options):
    model = fit(
        DATA, estimator=learner, **{"holdout": "auto" if "cv" in options else 0.25} | options
    )
    found = check(model, model.decision_function(NEW))
    assert np.corrcoef(found.income, NEW.income)[0, 1] > 0.5
    np.testing.assert_allclose(model.explain(NEW, label=0), -found)


REGRESSORS = {
    "lightgbm": (LGBMRegressor(**SMALL, verbose=-1), None),
    "poisson": (LGBMRegressor(**SMALL, objective="poisson", verbose=-1), None),
    "dart": (LGBMRegressor(**SMALL, objective="gamma", boosting_type="dart", verbose=-1), None),
    "xgboost": (XGBRegressor(**SMALL, objective="reg:absoluteerror"), None),
    "tweedie": (XGBRegressor(**SMALL, objective="reg:tweedie"), Correction()),
    "linear": (encoded(LinearRegression()), None),
    "log-linear": (encoded(PoissonRegressor(solver="newton-cholesky")), None),
}


@pytest.mark.parametrize(("learner", "solver"), REGRESSORS.values(), ids=REGRESSORS)
def test_numbers(learner, solver):
    model = eh.FairRegressor(learner, rules=MEAN, solver=solver, holdout=0.25)
    model.fit(DATA.X, WAGE, sensitive_features=DATA.S)
    assert np.corrcoef(check(model, model.predict(NEW)).income, NEW.income)[0, 1] > 0.5
    with pytest.raises(ValueError, match="no classes"):
        model.explain(NEW, label=1)


SEVERAL = {
    "lightgbm": (small(), None),
    "xgboost": (XGBClassifier(**SMALL), None),
    "corrected": (encoded(LogisticRegression()), None),
    "dart": (small(boosting_type="dart"), BestResponse(rounds=2)),
    "one against the rest": (encoded(SGDClassifier("log_loss", alpha=0.1)), BestResponse(rounds=2)),
    "no probabilities": (encoded(RidgeClassifier()), BestResponse(rounds=2)),
}


@pytest.mark.parametrize(("learner", "solver"), SEVERAL.values(), ids=SEVERAL)
def test_several_classes(learner, solver):
    rule = eh.Parity("selection_rate", "sex", gap=0.2)
    model = eh.FairClassifier(learner, rules=rule, solver=solver, holdout=0.25)
    scores = model.fit(DATA.X, GRADE, sensitive_features=DATA.S).decision_function(NEW)
    for position, label, sign in (0, "low", -1), (2, "top", 1):
        found = check(model, scores[:, position], label=label)
        assert sign * np.corrcoef(found.income, NEW.income)[0, 1] > 0.5
    for label in None, "high":
        with pytest.raises(ValueError, match="one of 'low', 'mid', 'top'"):
            model.explain(NEW, label=label)


@pytest.mark.parametrize("learner", [LGBMRanker(**SMALL), XGBRanker(**SMALL)])
def test_a_ranker(learner):
    model = eh.FairRanker(learner, rules=eh.Parity("pairwise_error", "sex", gap=0.1))
    model.fit(DATA.X, DATA.y, query=np.arange(800) // 20, sensitive_features=DATA.S)
    check(model, model.predict(NEW))


def expected(node, row, known):
    """A LightGBM tree's mean output over its training rows, given the `known` features of a row."""
    if "leaf_value" in node:
        return node["leaf_value"]
    sides = node["left_child"], node["right_child"]
    if (feature := node["split_feature"]) in known:
        return expected(sides[int(row[feature] > node["threshold"])], row, known)
    counts = [side.get("leaf_count") or side["internal_count"] for side in sides]
    return np.average([expected(side, row, known) for side in sides], weights=counts)


def test_a_cross_fitted_booster_gives_the_shapley_values_of_brute_force():
    model, row = fit(DATA, estimator=small(), X=DATA.numbers, cv=2), DATA.numbers[0]
    trees = [tree["tree_structure"] for tree in model.booster_.dump_model()["tree_info"]]

    def worth(known):
        return sum(expected(tree, row, known) for tree in trees)

    shapley = [
        sum(
            (worth({*others, feature}) - worth(others)) / (3 * comb(2, size))
            for size in range(3)
            for others in combinations({0, 1, 2} - {feature}, size)
        )
        for feature in range(3)
    ]
    for X in row[None], sparse.csr_array(row[None]), [row.tolist()]:
        found = model.explain(X)
        assert list(found) == ["0", "1", "2", "base"]
        np.testing.assert_allclose(found.iloc[0], [*shapley, worth(())], atol=1e-9)


def test_a_linear_pipeline_gives_what_each_raw_column_adds_beyond_its_mean(tmp_path):
    curves = make_union(SplineTransformer(), PolynomialFeatures(2))
    columns = make_column_transformer(
        (OneHotEncoder(drop="first"), ["trade"]),
        (curves, ["income"]),
        (make_pipeline(SimpleImputer(add_indicator=True), FunctionTransformer(np.tanh)), [1, 2]),
    )
    pipeline = make_pipeline(columns, VarianceThreshold(), LogisticRegression())
    model = fit(DATA, estimator=pipeline, solver=ONCE, holdout=0)
    found, row = check(model, model.decision_function(NEW)), NEW.iloc[[0] * len(DATA.X)]
    for name in NEW:
        others = model.decision_function(row.assign(**{name: DATA.X[name].to_numpy()}))
        assert found[name][0] == pytest.approx(model.decision_function(NEW[:1])[0] - others.mean())

    model = fit(DATA, estimator=encoded(LogisticRegression()), solver=ONCE)
    eh.save(model, tmp_path / "model")
    pd.testing.assert_frame_equal(eh.load(tmp_path / "model").explain(NEW), model.explain(NEW))


def test_the_raw_score_comes_before_calibration_and_cutoffs():
    typed = NEW.astype({"trade": "category"})
    for options in {"top": 0.3}, {"solver": Cutoffs()}, {"pos_label": 0}:
        model = fit(DATA, estimator=small(), holdout=0.25, **options)
        check(model, model.booster_.predict(typed, raw_score=True))


def test_a_frozen_model_with_its_own_threshold_and_order_of_columns():
    champion = encoded(LogisticRegression()).fit(DATA.X[["trade", *NUMBERS]], DATA.y)
    cut = FixedThresholdClassifier(FrozenEstimator(champion), threshold=0.7)
    loose = eh.Parity("selection_rate", "sex", gap=0.9)
    model = fit(DATA, loose, cut, solver=Correction())
    found = check(model, logit(champion.predict_proba(NEW)[:, 1]))
    assert found.trade.round(9).groupby(NEW.trade).nunique().eq(1).all()
    assert np.corrcoef(found.income, NEW.income)[0, 1] == pytest.approx(1)


@pytest.mark.filterwarnings("ignore:The frozen model was itself trained")
def test_a_frozen_model_of_ours():
    champion = fit(DATA, (), small(), X=DATA.X[["hours", "income"]], top=0.5, holdout=0.25)
    model = fit(DATA, GAP, FrozenEstimator(champion), solver=Correction(features=["debt", "hours"]))
    found = check(model, model.decision_function(NEW) + model.fitted_.predictor.model.offset)
    assert not found.trade.any() and np.corrcoef(found.income, NEW.income)[0, 1] > 0.8


def test_the_frame_is_like_the_table():
    X, new = (part.rename(columns={"debt": "base"}) for part in (DATA.X, NEW))
    model = fit(DATA, (), small(), X=X)
    found = model.explain(new[::-1][list(new)[::-1]].assign(extra=1))
    assert list(found) == ["income", "base (feature)", "hours", "trade", "base"]
    pd.testing.assert_frame_equal(found.sort_index(), model.explain(new))
    assert isinstance(model.explain(pl.from_pandas(new)), pl.DataFrame)
    assert isinstance(model.explain(new, backend="pyarrow"), pa.Table)
    assert model.explain(new[:0]).shape == (0, 5)


@pytest.mark.parametrize(
    ("learner", "solver", "named"),
    [
        (RandomForestClassifier(3), Correction(), "RandomForestClassifier"),
        (make_pipeline(PCA(2), LogisticRegression()), ONCE, "PCA blends"),
        (make_pipeline(FunctionTransformer(np.fliplr), small()), None, "get_feature_names_out"),
        (small(linear_tree=True), ONCE, "linear_tree"),
        (small(), BestResponse(rounds=3, iterate="mixture"), "mixture"),
        (eh.torch.Classifier((2,), steps=5), None, "network"),
    ],
)
def test_other_models_point_to_shap(learner, solver, named):
    model = fit(DATA, estimator=learner, X=DATA.numbers, solver=solver, holdout=0.25)
    with pytest.raises(TypeError, match=f"{named}.*shap"):
        model.explain(DATA.numbers[:5])
