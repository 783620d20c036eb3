"""`Coefficients`, against optima that SciPy finds from the learners' documented objectives."""

import re

import numpy as np
import pandas as pd
import pytest
from artifacts.onnx.runtime import session_of
from helpers import GAP, gap, loans
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit, logit
from scipy.stats import uniform
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import (
    GammaRegressor,
    Lasso,
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
    TweedieRegressor,
)
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from stored.add import HERE

import evenhand as eh
from evenhand.models.learners import linear
from evenhand.solvers import Coefficients

DATA, NEW = loans(3000), loans(6000, seed=1)
X, S, WOMAN = DATA.numbers, DATA.S, (DATA.S.sex == "f").to_numpy()
RANDOM = np.random.default_rng(0)
AMOUNT = RANDOM.gamma(4, np.exp(0.5 * X[:, 0] + 0.2 * X[:, 1]) / 4) + 0.5
WEIGHTS = np.tile([0.4, 1.6], len(X) // 2)
PRICES = eh.Parity("mean_score", "sex", ratio=0.9)
RANGE = eh.Parity("selection_rate", "sex", ratio=0.8, top=(0.2, 0.6))


def fit(learner, rules=PRICES, features=X, y=None, weights=None, person=None, **options):
    kind = eh.FairClassifier if is_classifier(learner) else eh.FairRegressor
    y = y if y is not None else DATA.y if is_classifier(learner) else AMOUNT
    model = kind(learner, rules=rules, **options)
    return model.fit(features, y, sensitive_features=S, sample_weight=weights, person=person)


def tweedie(power):
    """The part of half the deviance that depends on the log s of the mean."""
    if power in (1, 2):
        return lambda s: np.exp(s) - AMOUNT * s if power == 1 else s + AMOUNT * np.exp(-s)
    return lambda s: (
        np.exp((2 - power) * s) / (2 - power) - AMOUNT * np.exp((1 - power) * s) / (1 - power)
    )


def squared(s):
    return (s - AMOUNT) ** 2 / 2


def logistic(s):
    return np.logaddexp(0, s) - DATA.y * s


N = len(X)
OBJECTIVES = {  # learner, loss of a row, inverse link, penalty on the mean loss
    "linear": (LinearRegression(), squared, np.asarray, 0),
    "ridge": (Ridge(600), squared, np.asarray, 600 / N),
    "positive": (Ridge(600, positive=True), squared, np.asarray, 600 / N),
    "poisson": (PoissonRegressor(alpha=0.3), tweedie(1), np.exp, 0.3),
    "no intercept": (PoissonRegressor(alpha=0.1, fit_intercept=False), tweedie(1), np.exp, 0.1),
    "gamma": (GammaRegressor(alpha=0.1), tweedie(2), np.exp, 0.1),
    "tweedie": (TweedieRegressor(power=1.4, alpha=0.1), tweedie(1.4), np.exp, 0.1),
    "inverse gaussian": (TweedieRegressor(power=3, alpha=0.1), tweedie(3), np.exp, 0.1),
    "normal, log link": (TweedieRegressor(link="log", alpha=0.1), tweedie(0), np.exp, 0.1),
    "normal": (TweedieRegressor(alpha=0.1), squared, np.asarray, 0.1),
    "logistic": (LogisticRegression(C=0.005), logistic, expit, 200 / N),
    "liblinear": (LogisticRegression(C=0.005, solver="liblinear"), logistic, expit, 200 / N),
    "class weights": (
        LogisticRegression(C=0.005, class_weight={0: 1, 1: 3}),
        lambda s: (1 + 2 * DATA.y) * logistic(s),
        expit,
        200 / N,
    ),
}


@pytest.mark.parametrize("name", OBJECTIVES)
def test_the_coefficients_are_the_optimum_of_the_learners_own_objective(name):
    learner, loss, inverse, penalty = OBJECTIVES[name]
    features = X * [1, 1, -1] if name == "positive" else X
    design, params = np.c_[np.ones(N), features], learner.get_params()
    rule = eh.Parity("mean_score", "sex", ratio=0.95)
    model = fit(learner, rule, features, weights=WEIGHTS, holdout=0, margin=0)
    found = model.coefficients()

    def ratio(b):
        means = [np.average(inverse(design @ b)[g], weights=WEIGHTS[g]) for g in (WOMAN, ~WOMAN)]
        return means[0] / means[1]

    def objective(b):
        return WEIGHTS @ loss(design @ b) / N + penalty * np.sum(b[name != "liblinear" :] ** 2) / 2

    limits = [(None, None) if params["fit_intercept"] else (0, 0)]
    limits += [(0 if params.get("positive") else None, None)] * 3
    reached = {"type": "ineq", "fun": lambda b: ratio(b) - ratio(found.fair)}
    best = minimize(
        objective, found.plain, method="SLSQP", bounds=limits, constraints=reached, tol=1e-12
    )
    assert ratio(found.plain) < 0.95 <= ratio(found.fair) < 0.96
    np.testing.assert_allclose(
        found.fair, best.x, atol=0.02 * np.abs(found.fair - found.plain).max()
    )
    stock = clone(learner).fit(features, DATA.y if is_classifier(learner) else AMOUNT, WEIGHTS)
    np.testing.assert_allclose(found.plain, np.r_[stock.intercept_, stock.coef_.ravel()], atol=1e-6)
    assert type(model.estimator_) is type(learner)
    outputs = (
        model.predict_proba(features)[:, 1] if is_classifier(learner) else model.predict(features)
    )
    np.testing.assert_allclose(outputs, inverse(design @ found.fair), rtol=1e-9)


def test_the_price_of_a_rule_is_the_slope_of_the_loss_in_its_bound():
    def loss_at(bound):
        model = fit(
            LinearRegression(), eh.Parity("mean_score", "sex", gap=bound), holdout=0, margin=0
        )
        return 1 - model.score(X, AMOUNT), model.result_.prices[0]

    (tight, _), (_, price), (loose, _) = map(loss_at, (0.15, 0.2, 0.25))
    assert price == pytest.approx((tight - loose) / 0.1, rel=0.1)


def encoder():
    steps = (
        (SimpleImputer(add_indicator=True), ["income", "debt", "hours"]),
        (OneHotEncoder(), ["trade"]),
    )
    return make_column_transformer(*steps, sparse_threshold=1)


SCORECARDS = {
    "range": (RANGE, {}),
    "top": (GAP, {"top": 0.3}),
    "threshold": (GAP, {"threshold": 0.7}),
    "first class": (GAP, {"top": 0.3, "pos_label": 0}),
    "named": (GAP, {"solver": Coefficients()}),
    "folds": (RANGE, {"cv": 3}),
    "certificate": (eh.Parity("selection_rate", "sex", gap=0.2), {"top": 0.3, "confidence": 0.9}),
    "recall": (eh.Parity("recall", "sex", gap=0.05), {"top": 0.5}),
    "precision": (eh.Parity("precision", "sex", gap=0.03), {"top": 0.5}),
    "means": (eh.Parity("mean_score", "sex", gap=0.05), {}),
    "strata": (eh.Parity("selection_rate", "sex", gap=0.15, given="region"), {"top": 0.4}),
}


@pytest.mark.parametrize("name", SCORECARDS)
def test_a_scorecard_meets_its_rule_and_stays_the_stock_class(name):
    rule, options = SCORECARDS[name]
    learner = make_pipeline(encoder(), LogisticRegression())
    model = fit(learner, rule, DATA.X, **options)
    assert model.result_.met and model.result_.certified == (name == "certificate")
    assert "The model is a logistic regression with 8 coefficients." in str(model.result_)
    steps = model.fitted_.predictor.model.steps
    proba, found = model.predict_proba(NEW.X), model.coefficients()
    assert found.term.tolist() == ["intercept", *steps[0].get_feature_names_out()]
    design = sparse.csr_array(steps.transform(NEW.X))
    np.testing.assert_allclose(proba, model.estimator_.predict_proba(design), atol=1e-5)
    np.testing.assert_allclose(
        logit(proba[:, 1]), found.fair[0] + design @ found.fair[1:], atol=1e-4
    )
    if not options.keys() & {"top", "threshold"}:
        np.testing.assert_array_equal(model.predict(NEW.X), model.estimator_.predict(design))
    scores = {
        "y_score": proba[:, options.get("pos_label", 1)],
        "pos_label": options.get("pos_label"),
    }
    audit = eh.audit(rule, NEW.y, model.predict(NEW.X), sensitive_features=NEW.S, **scores)
    assert audit.verdict != "violated" and audit.measures()["auc"] > 0.78  # 0.85 without the rule


def test_calibration_undoes_class_weights_by_the_intercept():
    model = fit(LogisticRegression(class_weight={0: 1, 1: 9}), GAP, top=0.3)
    assert model.estimator_.predict_proba(NEW.numbers)[:, 1].mean() == pytest.approx(
        NEW.y.mean(), abs=0.04
    )


def test_a_scorecard_without_an_intercept_gains_none():
    model = fit(LogisticRegression(fit_intercept=False), GAP, top=0.3)
    assert model.result_.met and model.coefficients().fair[0] == 0


@pytest.mark.filterwarnings("ignore::evenhand.UnmetRulesWarning")
def test_the_band_comes_before_a_rule_that_selecting_nobody_would_meet():
    rule, features = eh.Parity("selection_rate", "sex", gap=0.02), X[:, :1]
    plain, model = (fit(LogisticRegression(), one, features, threshold=0.7) for one in ([], rule))
    assert model.predict(features).mean() > plain.predict(features).mean() / 1.7
    assert "max_share_change" in str(model.result_)


def test_several_classes_keep_a_softmax_of_linear_scores():
    y = np.array(["low", "mid", "top"])[
        np.digitize(X[:, 0] - X[:, 1] + RANDOM.logistic(size=N) / 2, [-1, 1])
    ]
    model = fit(LogisticRegression(), eh.Parity("selection_rate", "sex", gap=0.08), y=y)
    decided, found = model.predict(NEW.numbers), model.coefficients()
    assert model.result_.met and all(gap(decided == c, NEW.S.sex) < 0.11 for c in model.classes_)
    scores = np.c_[np.ones(len(decided)), NEW.numbers] @ found.fair.to_numpy().reshape(3, 4).T
    np.testing.assert_array_equal(found["class"].unique()[scores.argmax(axis=1)], decided)
    other = fit(LogisticRegression(), model.rules, y=y, solver=eh.solvers.Correction())
    assert model.score(X, y) > other.score(X, y) - 0.02


@pytest.mark.parametrize(
    "rules",
    [
        [PRICES, eh.Bound("mean_residual", at_least=-0.05, at_most=0.05)],
        [eh.Parity("mean_absolute_error", "sex", gap=0.1)],
        [eh.Parity("mean_squared_error", "sex", ratio=0.4), PRICES],
        [eh.Parity("mean_score", eh.Noisy("sex", [[0.9, 0.1], [0.1, 0.9]]), gap=0.1)],
        [eh.Parity("standardized_mean_score", "sex", gap=0.2)],
        [eh.Parity("selection_rate", "sex", gap=0.1, top=(0.05, 0.95))],
        [eh.Parity("mean_score", eh.Intersections("sex", "region"), ratio=0.85, against="overall")],
    ],
    ids=lambda rules: rules[-1].metric.name,
)
def test_a_tariff_takes_every_kind_of_rule(rules):
    model = fit(PoissonRegressor(alpha=0), rules, person=np.arange(N) // 2, solver=Coefficients())
    assert model.result_.met and any(model.result_.binding)
    np.testing.assert_allclose(model.predict(X), model.estimator_.predict(X))


@pytest.mark.parametrize("matrix", [np.asarray, sparse.csr_matrix])
def test_conjugate_gradients_give_the_factored_solution(matrix, monkeypatch):
    dummies = np.c_[X, pd.get_dummies(DATA.X.trade)].astype(float)  # singular, with an intercept
    expected = fit(PoissonRegressor(alpha=0), features=dummies).predict(dummies)
    monkeypatch.setattr(linear, "MAX_FACTORED", 0)
    found = fit(PoissonRegressor(alpha=0), features=matrix(dummies)).predict(dummies)
    np.testing.assert_allclose(found, expected, rtol=0.01)


def test_a_category_of_one_class_is_not_pushed_without_end():
    rare = WOMAN & (DATA.y == 1) & (np.arange(N) % 40 == 0)
    found = fit(LogisticRegression(C=1e12), RANGE, np.c_[X, rare], calibrate=False).coefficients()
    assert np.abs(found.fair - found.plain).max() < 10


def test_a_search_may_choose_another_link():
    model = fit(GridSearchCV(TweedieRegressor(alpha=0), {"power": [1.5]}, cv=2))
    assert model.result_.met and model.estimator_.power == 1.5
    np.testing.assert_allclose(model.predict(X), model.estimator_.predict(X))


@pytest.mark.filterwarnings("ignore:l1_ratio parameter is only used")
@pytest.mark.parametrize(
    ("learner", "named"),
    [
        (LogisticRegression(l1_ratio=0.5, solver="saga"), "elastic-net penalty"),
        (Lasso(0.01), "Lasso"),
        (FrozenEstimator(Ridge().fit(X, AMOUNT)), "FrozenEstimator"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name_and_by_default_corrected(learner, named):
    if "l1_ratio" in vars(learner) and getattr(learner, "penalty", None) == "l2":
        learner = clone(learner).set_params(penalty="elasticnet")  # before scikit-learn 1.8
    with pytest.raises(ValueError, match=named):
        fit(learner, solver=Coefficients())
    model = fit(learner)
    assert re.search(r"with 4 coefficients, corrected by \d+ trees", model.result_.description)
    with pytest.raises(TypeError, match="corrected by"):
        model.coefficients()


@pytest.mark.skipif(LogisticRegression().l1_ratio is None, reason="l1_ratio needs a penalty here")
@pytest.mark.parametrize("ratios", [np.linspace(0.5, 1, 2), uniform()])
def test_a_search_that_may_choose_an_l1_penalty_is_refused(ratios):
    search = RandomizedSearchCV(LogisticRegression(solver="saga"), {"l1_ratio": ratios})
    with pytest.raises(ValueError, match="Coefficients solver cannot train.*L1"):
        fit(search, solver=Coefficients())


def test_other_solvers_linear_models_have_coefficients_too():
    found = fit(Ridge(), [], pd.DataFrame(X, columns=list("abc")), baseline=True).coefficients()
    assert found.term.tolist() == ["intercept", *"abc"] and found.plain.equals(found.fair)
    older = eh.load(HERE / "linear.evenhand").coefficients()
    assert older.plain.isna().all() and older.fair.notna().all()
    model = fit(LogisticRegression(), GAP, pos_label=0)
    scores = np.c_[np.ones(N), X] @ model.coefficients().fair
    np.testing.assert_allclose(model.decision_function(X), scores, atol=1e-9)


def test_a_result_says_what_the_model_is():
    forest = fit(RandomForestClassifier(5, min_samples_leaf=20), GAP, top=0.3, calibrate=False)
    trees = forest.fitted_.predictor.model.correction.booster.num_trees()
    assert f"The model is a random forest, corrected by {trees} trees." in str(forest.result_)


def test_a_tariff_is_the_same_through_an_archive_onnx_explanations_and_the_report(tmp_path):
    model = fit(make_pipeline(encoder(), GammaRegressor(alpha=0.01)), features=DATA.X)
    eh.save(model, tmp_path / "model")
    loaded, prices = eh.load(tmp_path / "model"), model.predict(NEW.X)
    pd.testing.assert_frame_equal(loaded.coefficients(), model.coefficients())
    assert str(loaded.result_) == str(model.result_)
    np.testing.assert_allclose(loaded.explain(NEW.X).sum(axis=1), prices)
    eh.export(loaded, tmp_path / "model.onnx")
    feed = {name: NEW.X[[name]].to_numpy(object if name == "trade" else float) for name in NEW.X}
    np.testing.assert_allclose(
        session_of(tmp_path / "model.onnx").run(["score"], feed)[0].ravel(), prices
    )
    page = eh.write_report(loaded, tmp_path / "page.html").html
    assert f"{np.exp(model.coefficients().fair[1]):.6g}" in page and "Lift by sex" in page


def test_a_frontier_of_tariffs_trades_deviance():
    model = eh.FairRegressor(PoissonRegressor(alpha=0), rules=PRICES)
    found = eh.frontier(model, X, AMOUNT, sensitive_features=S, points=3)
    assert found.to_frame().deviance_explained.is_monotonic_decreasing
    assert all(np.allclose(one.predict(X), one.estimator_.predict(X)) for one in found.models)


@pytest.mark.parametrize(
    ("learner", "rule", "options"),
    [
        (Ridge(3000), PRICES, {}),
        (Ridge(3000), PRICES, {"solver": eh.solvers.Correction()}),
        (
            LogisticRegression(C=0.001),
            eh.Parity("mean_score", "sex", gap=0.5),
            {"calibrate": False},
        ),
    ],
)
def test_folds_shrink_their_scores_as_much_as_the_final_model(learner, rule, options):
    model = fit(learner, rule, cv=2, **options)
    scores = model.predict_proba(X)[:, 1] if is_classifier(learner) else model.predict(X)
    stated = model.result_.audit.evidence[0].rates.values[:2]
    assert np.ptp(stated) == pytest.approx(gap(scores, S.sex), rel=0.1)
