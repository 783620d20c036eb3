"""Every kind of learner against the stock one, crossed with labels, `top`, Pipelines and small groups.

Under a rule that does not bind, and with no rows held out, the model is the stock learner's. Under one
that binds, it keeps the learner's monotonicity and positivity, and reads no column that the learner
does not read. A seeded sample of each cross is quick, and the other cases are marked slow.
"""

from itertools import product
from zlib import crc32

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.special import logit
from sklearn import discriminant_analysis as da
from sklearn import ensemble, linear_model, naive_bayes, neighbors, neural_network, svm, tree
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import f1_score, fbeta_score, make_scorer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    KFold,
    RandomizedSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    PowerTransformer,
    StandardScaler,
    TargetEncoder,
)
from xgboost import XGBClassifier, XGBRegressor, XGBRFClassifier

import evenhand as eh
from evenhand.models.learners.pipelines import final_estimator

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning",
    "ignore::evenhand.UnmetRulesWarning",
    "ignore:.*(constant|same decision|leave little):evenhand.ModelWarning",
    "ignore:X does not have valid feature names",
)
READ = ["risk", "proxy", "merit"]
UP = [1, 0, 1]


def people(rows, seed, minority=0.45):
    """`risk` and `merit` raise the outcome, and `risk` and `proxy` tell the groups apart."""
    random = np.random.default_rng(seed)
    member = random.random(rows) < minority
    X = pd.DataFrame(random.normal(size=(rows, 3)) + np.outer(member, [0.8, 1.5, 0]), columns=READ)
    latent = X.risk + X.merit + random.normal(size=rows) - 0.7
    extra = {"member": 1.0 * member, "copy": latent, "trade": random.choice(list("abc"), rows)}
    return X.assign(**extra), latent.to_numpy(), {"group": member}


def lightgbm(kind=LGBMClassifier, **params):
    return kind(
        **{"n_estimators": 12, "num_leaves": 6, "n_jobs": 1, "verbose": -1, "random_state": 0}
        | params
    )


def xgboost(kind=XGBClassifier, **params):
    return kind(**{"n_estimators": 8, "max_depth": 3, "n_jobs": 1, "random_state": 0} | params)


def catboost(kind=CatBoostClassifier, **params):
    """Its lists are given as tuples or text, since the stock side of each case is cloned."""
    quiet = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
    return kind(iterations=10, depth=3, learning_rate=0.3, **quiet | params)


def logistic(**params):
    return linear_model.LogisticRegression(**params)


def forest(kind=ensemble.RandomForestClassifier, **params):
    return kind(**{"n_estimators": 6, "min_samples_leaf": 10, "random_state": 0} | params)


def histograms(kind=ensemble.HistGradientBoostingClassifier, **params):
    return kind(**{"max_iter": 12, "random_state": 0} | params)


def search(learner, grid, **params):
    return GridSearchCV(learner, grid, cv=2, **params)


def cost_of(label):
    """A user's metric, under which a missed `label` costs five times as much as any other error."""
    return lambda y, decided: -np.mean((y != decided) * np.where(y == label, 5, 1))


WEIGHTS = "class_weight"
# LightGBM rounds a leaf's share of the weight to a count of rows, so whole weights would tie there.
# Each takes the two labels in sorted order.
CLASSIFIERS = {
    "lightgbm": lambda a, b: lightgbm(),
    "lightgbm steered": lambda a, b: lightgbm(n_estimators=20, learning_rate=0.4),
    "xgboost steered": lambda a, b: xgboost(n_estimators=20, scale_pos_weight=2),
    "lightgbm monotone": lambda a, b: lightgbm(monotone_constraints=UP),
    "lightgbm monotone as text": lambda a, b: lightgbm(mc="1,0,1"),
    "lightgbm scale_pos_weight": lambda a, b: lightgbm(scale_pos_weight=4),
    "lightgbm is_unbalance": lambda a, b: lightgbm(is_unbalance=True),
    "lightgbm class_weight": lambda a, b: lightgbm(class_weight={a: 3.14, b: 1}),
    "lightgbm pos_bagging": lambda a, b: lightgbm(pos_bagging_fraction=0.4, subsample_freq=1),
    "lightgbm dart": lambda a, b: lightgbm(boosting_type="dart", monotone_constraints=UP),
    "xgboost": lambda a, b: xgboost(),
    "xgboost monotone": lambda a, b: xgboost(monotone_constraints=tuple(UP)),
    "xgboost scale_pos_weight": lambda a, b: xgboost(scale_pos_weight=4),
    "xgboost base_score": lambda a, b: xgboost(base_score=0.2),
    "xgboost dart": lambda a, b: xgboost(booster="dart", rate_drop=0.3, scale_pos_weight=3),
    "xgboost forest": lambda a, b: xgboost(XGBRFClassifier, scale_pos_weight=3),
    "catboost": lambda a, b: catboost(),
    "catboost monotone": lambda a, b: catboost(monotone_constraints="(1,0,1)"),
    "catboost class_weights": lambda a, b: catboost(class_weights=(3, 1)),
    "catboost balanced": lambda a, b: catboost(auto_class_weights="Balanced"),
    "logistic": lambda a, b: logistic(),
    "logistic class_weight": lambda a, b: logistic(class_weight={a: 1, b: 4}),
    "logistic balanced": lambda a, b: logistic(class_weight="balanced"),
    "logistic liblinear": lambda a, b: logistic(solver="liblinear", C=0.05, intercept_scaling=2),
    "logistic without intercept": lambda a, b: logistic(fit_intercept=False, solver="newton-cg"),
    "ridge": lambda a, b: linear_model.RidgeClassifier(class_weight={a: 2, b: 1}),
    "sgd": lambda a, b: linear_model.SGDClassifier(loss="log_loss", random_state=0),
    "linear svm": lambda a, b: svm.LinearSVC(random_state=0),
    "svm": lambda a, b: svm.SVC(class_weight={a: 2, b: 1}),
    "naive bayes": lambda a, b: naive_bayes.GaussianNB(priors=[0.85, 0.15]),
    "bernoulli": lambda a, b: naive_bayes.BernoulliNB(class_prior=[0.3, 0.7]),
    "discriminant": lambda a, b: da.LinearDiscriminantAnalysis(priors=[0.2, 0.8]),
    "neighbours": lambda a, b: neighbors.KNeighborsClassifier(4),
    "tree": lambda a, b: tree.DecisionTreeClassifier(max_depth=4, monotonic_cst=UP, random_state=0),
    "forest with ties": lambda a, b: forest(min_samples_leaf=1),
    "forest monotone": lambda a, b: forest(monotonic_cst=UP),
    "histograms monotone": lambda a, b: histograms(monotonic_cst=UP),
    "histograms class_weight": lambda a, b: histograms(class_weight={0: 3, 1: 1}),
    "gradient boosting": lambda a, b: forest(ensemble.GradientBoostingClassifier),
    "mlp": lambda a, b: neural_network.MLPClassifier((4,), max_iter=15, random_state=0),
    "calibrated": lambda a, b: CalibratedClassifierCV(histograms(monotonic_cst=UP), cv=2),
    "voting": lambda a, b: ensemble.VotingClassifier(
        [("a", logistic(class_weight={0: 1, 1: 4})), ("b", lightgbm(monotone_constraints=UP))],
        voting="soft",
    ),
    "fixed threshold": lambda a, b: FixedThresholdClassifier(logistic(), threshold=0.3),
    "fixed threshold of the first": lambda a, b: FixedThresholdClassifier(
        logistic(), threshold=0.8, pos_label=a
    ),
    "tuned threshold": lambda a, b: TunedThresholdClassifierCV(
        logistic(), scoring=make_scorer(fbeta_score, beta=2, pos_label=a), cv=2, thresholds=15
    ),
    "tuned by own metric": lambda a, b: TunedThresholdClassifierCV(
        logistic(), scoring=make_scorer(cost_of(a)), cv=2, thresholds=15
    ),
    "search by f1": lambda a, b: search(
        logistic(),
        {WEIGHTS: [{a: 9, b: 1}, {a: 1, b: 2}]},
        scoring=make_scorer(f1_score, pos_label=b),
    ),
    "search by own metric": lambda a, b: search(
        logistic(), {WEIGHTS: [None, {a: 5, b: 1}]}, scoring=make_scorer(cost_of(a))
    ),
    "search by own scorer": lambda a, b: search(
        logistic(),
        {WEIGHTS: [None, {a: 1, b: 5}]},
        scoring=lambda model, X, y: cost_of(b)(y, model.predict(X)),
    ),
    "search by several scores": lambda a, b: search(
        logistic(), {"C": [1e-6, 1]}, scoring=["accuracy", "roc_auc"], refit="accuracy"
    ),
    "search over boosters": lambda a, b: search(
        lightgbm(monotone_constraints=UP), {"boosting_type": ["dart"], "num_leaves": [2, 6]}
    ),
    "random search": lambda a, b: RandomizedSearchCV(
        lightgbm(), {"scale_pos_weight": [3, 4, 5]}, n_iter=2, cv=2, random_state=0
    ),
}
LABELS = {"bits": (0, 1), "booleans": (False, True), "signs": (-1, 1), "ranks": (1, 2)}
LABELS["words"] = ("no", "yes")

SEVERAL = {
    "lightgbm": lambda *names: lightgbm(
        class_weight=dict(zip(names, (3.14, 1, 1.73), strict=True))
    ),
    "lightgbm one against rest": lambda *names: lightgbm(objective="multiclassova"),
    "xgboost": lambda *names: xgboost(),
    "xgboost with vector leaves": lambda *names: xgboost(multi_strategy="multi_output_tree"),
    "catboost": lambda *names: catboost(),
    "logistic": lambda *names: logistic(class_weight={names[0]: 4, names[1]: 1, names[2]: 1}),
    "naive bayes": lambda *names: naive_bayes.GaussianNB(priors=[0.7, 0.2, 0.1]),
    "svm": lambda *names: svm.SVC(),
    "forest": lambda *names: forest(min_samples_leaf=1),
    "search": lambda *names: search(
        logistic(),
        {"C": [1e-6, 1]},
        scoring=make_scorer(f1_score, labels=[names[1]], average="macro"),
    ),
}


def boosted(kind, objective, **params):
    make = lightgbm if kind is LGBMRegressor else xgboost
    return make(kind, objective=objective, **params)


def trees(**params):
    return forest(ensemble.RandomForestRegressor, **params)


def numeric_histograms(**params):
    return histograms(ensemble.HistGradientBoostingRegressor, **params)


def transformed(**params):
    return TransformedTargetRegressor(linear_model.Ridge(), **params)


REGRESSORS = {
    **{
        f"lightgbm {name}": boosted(LGBMRegressor, name)
        for name in ("l2", "l1", "huber", "fair", "mape", "poisson", "gamma", "tweedie")
    },
    **{
        f"xgboost {name}": boosted(XGBRegressor, f"reg:{name}")
        for name in ("squarederror", "absoluteerror", "pseudohubererror", "gamma", "tweedie")
    },
    **{f"lightgbm at {q}": boosted(LGBMRegressor, "quantile", alpha=q) for q in (0.1, 0.5, 0.95)},
    **{
        f"xgboost at {q}": boosted(XGBRegressor, "reg:quantileerror", quantile_alpha=q)
        for q in (0.1, 0.5, 0.95)
    },
    "lightgbm quantile, sampled": boosted(
        LGBMRegressor, "quantile", subsample=0.5, subsample_freq=1, colsample_bytree=0.7
    ),
    "lightgbm monotone": boosted(LGBMRegressor, "poisson", monotone_constraints=UP),
    "lightgbm dart": boosted(LGBMRegressor, "gamma", boosting_type="dart", mc=UP),
    "lightgbm poisson step": boosted(LGBMRegressor, "poisson", poisson_max_delta_step=0.2),
    "xgboost poisson": boosted(XGBRegressor, "count:poisson"),
    "xgboost poisson step": boosted(XGBRegressor, "count:poisson", max_delta_step=0.2),
    "xgboost monotone": boosted(XGBRegressor, "reg:gamma", monotone_constraints=tuple(UP)),
    "xgboost base_score": boosted(XGBRegressor, "reg:absoluteerror", base_score=3.0),
    "xgboost squared log": boosted(XGBRegressor, "reg:squaredlogerror"),
    **{
        f"catboost {name}": catboost(CatBoostRegressor, loss_function=name)
        for name in ("RMSE", "Poisson", "Tweedie:variance_power=1.3", "Quantile:alpha=0.8")
    },
    "ridge": linear_model.Ridge(),
    "positive coefficients": linear_model.LinearRegression(positive=True),
    "poisson": linear_model.PoissonRegressor(alpha=0.01),
    "gamma": linear_model.GammaRegressor(alpha=0.01),
    "tweedie": linear_model.TweedieRegressor(power=1.5, alpha=0.01, solver="newton-cholesky"),
    "lasso": linear_model.Lasso(0.01),
    "normal with a log link": linear_model.TweedieRegressor(power=0, link="log", alpha=0.01),
    "linear quantile": linear_model.QuantileRegressor(quantile=0.8, alpha=0),
    "forest": trees(),
    "forest poisson": trees(criterion="poisson"),
    "forest monotone": trees(monotonic_cst=UP),
    "histograms poisson": numeric_histograms(loss="poisson", monotonic_cst=UP),
    "histograms quantile": numeric_histograms(loss="quantile", quantile=0.9),
    "neighbours": neighbors.KNeighborsRegressor(15),
    "mlp poisson": neural_network.MLPRegressor("poisson", (4,), max_iter=15, random_state=0),
    "log target": transformed(func=np.log, inverse_func=np.exp),
    "log1p target": transformed(func=np.log1p, inverse_func=np.expm1),
    "root target": transformed(func=np.sqrt, inverse_func=np.square, check_inverse=False),
    "box-cox target": TransformedTargetRegressor(trees(), transformer=PowerTransformer("box-cox")),
    "falling target": TransformedTargetRegressor(
        trees(monotonic_cst=[-1, 0, -1]), func=np.reciprocal, inverse_func=np.reciprocal
    ),
    "bagged poisson": ensemble.BaggingRegressor(linear_model.PoissonRegressor(), 3, random_state=0),
    "search over losses": search(numeric_histograms(), {"loss": ["poisson", "gamma"]}),
    "search over levels": search(boosted(LGBMRegressor, "quantile"), {"alpha": [0.2, 0.5]}),
}
MAY_BE_NEGATIVE = (
    "l2",
    "l1",
    "huber",
    "fair",
    "mape",
    "error",
    "at 0",
    "sampled",
    "base_score",
    "levels",
)
"""Boosters with these in their names may predict below 0 without any rule."""


def keeping(columns=READ):
    return make_column_transformer((StandardScaler(), columns))


def only_read(X):
    return X[READ]


def frozen(learner, X, y):
    return FrozenEstimator(clone(learner).fit(X, y))


# Each gives the estimator and the columns of X, from a learner and the training rows.
WRAPPINGS = {
    "bare": lambda learner, X, y: (learner, READ),
    "pipeline": lambda learner, X, y: (make_pipeline(keeping(), learner), list(X)),
    "own function": lambda learner, X, y: (
        make_pipeline(FunctionTransformer(only_read), learner),
        list(X),
    ),
    "frozen pipeline": lambda learner, X, y: (
        frozen(make_pipeline(keeping(), learner), X, y),
        list(X)[::-1],
    ),
}


def cases(*axes, quick):
    """The whole cross. About `quick` of its cases, which their names settle, are not marked slow."""
    found = list(product(*axes))
    for case in found:
        name = ", ".join(map(str, case))
        marks = () if crc32(name.encode()) % len(found) < quick else pytest.mark.slow
        yield pytest.param(*case, id=name, marks=marks)


def takes(name, labels):
    """XGBoost itself takes only the labels 0, 1, ..., and Evenhand gives it those."""
    return "xgboost" not in name or labels[0] == 0


def stock_of(estimator, X, y):
    return (
        estimator.estimator
        if isinstance(estimator, FrozenEstimator)
        else clone(estimator).fit(X, y)
    )


TRAIN, NEW = people(500, 0), people(300, 1)
LOOSE = eh.Parity("selection_rate", "group", gap=0.99)


@pytest.mark.parametrize(
    ("name", "spelling", "positive", "top", "wrapping"),
    list(cases(CLASSIFIERS, LABELS, (0, 1), (None, 0.3), ("bare", "pipeline"), quick=90)),
)
def test_without_a_binding_rule_a_classifier_is_the_stock_one(
    name, spelling, positive, top, wrapping
):
    (X, latent, groups), labels = TRAIN, np.array(LABELS[spelling])
    codes = (latent > 0).astype(int)
    known = labels if takes(name, labels) else np.arange(2)
    estimator, columns = WRAPPINGS[wrapping](CLASSIFIERS[name](*labels.tolist()), X, None)
    stock, X_new = stock_of(estimator, X[columns], known[codes]), NEW[0][columns]
    model = eh.FairClassifier(
        estimator, rules=LOOSE, pos_label=labels[positive], top=top, holdout=0
    )
    model.fit(X[columns], labels[codes], sensitive_features=groups)

    if hasattr(stock, "predict_proba"):
        np.testing.assert_allclose(
            model.predict_proba(X_new), stock.predict_proba(X_new), atol=2e-5
        )
    else:
        ours, theirs = (one.predict_proba(X_new)[:, 1] for one in (model, _Logistic(stock)))
        np.testing.assert_allclose(ours, theirs, atol=2e-5)
    if top is None:
        expected = labels[np.searchsorted(known, stock.predict(X_new))]
        np.testing.assert_array_equal(model.predict(X_new), expected)


class _Logistic:
    def __init__(self, stock):
        self.stock = stock

    def predict_proba(self, X):
        return 1 / (1 + np.exp(np.outer(self.stock.decision_function(X), [1, -1])))


@pytest.mark.parametrize(
    ("name", "spelling", "wrapping"),
    list(cases(SEVERAL, ((0, 1, 2), (1, 2, 3), tuple("xyz")), WRAPPINGS, quick=12)),
)
def test_without_a_binding_rule_several_classes_are_the_stock_ones(name, spelling, wrapping):
    (X, latent, groups), labels = TRAIN, np.array(spelling)
    codes = np.digitize(latent, [-1, 0.5])
    known = labels if takes(name, labels) else np.arange(3)
    estimator, columns = WRAPPINGS[wrapping](SEVERAL[name](*spelling), X, known[codes])
    stock, X_new = stock_of(estimator, X[columns], known[codes]), NEW[0][columns]
    model = eh.FairClassifier(estimator, rules=LOOSE, holdout=0)
    model.fit(X[columns], labels[codes], sensitive_features=groups)
    expected = labels[np.searchsorted(known, stock.predict(X_new).ravel())]
    np.testing.assert_array_equal(model.predict(X_new), expected)
    if hasattr(stock, "predict_proba"):
        proba = stock.predict_proba(X_new)
        proba = proba / proba.sum(axis=1, keepdims=True)
        np.testing.assert_allclose(model.predict_proba(X_new), proba, atol=2e-5)


def amounts(latent):
    return np.exp(0.8 * latent)


@pytest.mark.parametrize(
    ("name", "wrapping", "weighted"), list(cases(REGRESSORS, WRAPPINGS, (False, True), quick=40))
)
def test_without_a_binding_rule_a_regressor_is_the_stock_one(name, wrapping, weighted):
    X, y, groups = TRAIN[0], amounts(TRAIN[1]), TRAIN[2]
    estimator, columns = WRAPPINGS[wrapping](REGRESSORS[name], X, y)
    weighted = weighted and wrapping == "bare" and name != "neighbours"
    weights = {"sample_weight": np.tile([0.5, 1.5], len(y) // 2)} if weighted else {}
    stock = clone(estimator).fit(X[columns], y, **weights)
    model = eh.FairRegressor(estimator, rules=eh.Parity("mean_score", "group", gap=1e3), holdout=0)
    model.fit(X[columns], y, sensitive_features=groups, **weights)
    X_new = NEW[0][columns]
    np.testing.assert_allclose(model.predict(X_new), stock.predict(X_new), rtol=1e-4, atol=1e-5)


def is_monotone(learner):
    parts = [learner, *(p for p in learner.get_params().values() if hasattr(p, "get_params"))]
    names = ("monotone_constraints", "monotonic_cst", "mc", "positive")
    declared = any(part.get_params().get(name) for part in parts for name in names)
    return declared and not isinstance(learner, ensemble.VotingClassifier)


def assert_keeps_the_structure(score, X, learner):
    """No column but those of READ counts, and the score never falls as `risk` or `merit` rises."""
    others = [name for name in X if name not in READ]
    shuffled = X.assign(**{name: X[name].to_numpy()[::-1] for name in others})
    np.testing.assert_array_equal(score(shuffled), score(X))
    for name in ("risk", "merit") if is_monotone(learner) else ():
        grid = X.iloc[np.repeat(np.arange(60), 25)].assign(
            **{name: np.tile(np.linspace(-3, 3, 25), 60)}
        )
        assert np.diff(score(grid).reshape(60, 25)).min() >= -1e-6, name


def is_linear(estimator):
    """Whether `Coefficients` can train it, as it cannot a frozen model."""
    return eh.solvers.Coefficients().obstacle(final_estimator(estimator)) is None


def assert_is_linear(link, predict, columns):
    scores, design = link(predict(NEW[0][columns])), np.c_[np.ones(len(NEW[0])), NEW[0][READ]]
    np.testing.assert_allclose(design @ np.linalg.lstsq(design, scores)[0], scores, atol=1e-4)


SIZES = {"even groups": people(1200, 2), "a small group": people(1200, 3, minority=0.12)}
SETUPS = {
    "bare": ("bare", "even groups"),
    "bare, a small group": ("bare", "a small group"),
    "pipeline, a small group": ("pipeline", "a small group"),
    "own function": ("own function", "even groups"),
    "frozen pipeline": ("frozen pipeline", "even groups"),
}
BINDING = {
    "decisions": ({"gap": 0.1}, {}),
    "top": ({"gap": 0.1}, {"top": 0.3}),
    "range": ({"gap": 0.12, "top": (0.2, 0.6)}, {}),
}


@pytest.mark.parametrize(
    ("name", "positive", "setting", "setup"),
    list(cases(CLASSIFIERS, (0, 1), BINDING, SETUPS, quick=25)),
)
def test_under_a_binding_rule_a_classifier_keeps_its_structure(name, positive, setting, setup):
    wrapping, sizes = SETUPS[setup]
    (X, latent, groups), (bound, options) = SIZES[sizes], BINDING[setting]
    y, learner = (latent > 0).astype(int), CLASSIFIERS[name](0, 1)
    estimator, columns = WRAPPINGS[wrapping](learner, X, y)
    solver = eh.solvers.Correction() if isinstance(estimator, FrozenEstimator) else None
    rule = eh.Parity("selection_rate", "group", **bound)
    model = eh.FairClassifier(estimator, rules=rule, solver=solver, pos_label=positive, **options)
    model.fit(X[columns], y, sensitive_features=groups)
    assert_keeps_the_structure(lambda X: model.predict_proba(X)[:, 1], NEW[0][columns], learner)
    if is_linear(estimator):
        assert_is_linear(logit, lambda X: model.predict_proba(X)[:, 1], columns)


MEANS = {
    "means": [eh.Parity("mean_score", "group", ratio=0.85)],
    "range": [eh.Parity("selection_rate", "group", gap=0.12, top=(0.2, 0.8))],
    "means and errors": [
        eh.Parity("mean_score", "group", ratio=0.85),
        eh.Bound("mean_absolute_error", "group", at_most=10),
    ],
}


@pytest.mark.parametrize(
    ("name", "rules", "setup"),
    list(cases(REGRESSORS, MEANS, SETUPS, quick=18)),
)
def test_under_a_binding_rule_a_regressor_keeps_its_structure(name, rules, setup):
    wrapping, sizes = SETUPS[setup]
    (X, latent, groups), learner = SIZES[sizes], REGRESSORS[name]
    estimator, columns = WRAPPINGS[wrapping](learner, X, amounts(latent))
    model = eh.FairRegressor(estimator, rules=MEANS[rules])
    model.fit(X[columns], amounts(latent), sensitive_features=groups)
    assert_keeps_the_structure(model.predict, NEW[0][columns], learner)
    boosts = "lightgbm" in name or "xgboost" in name or "levels" in name
    if is_linear(estimator):
        additive = name in ("ridge", "positive coefficients")
        assert_is_linear(np.asarray if additive else np.log, model.predict, columns)
    elif not (boosts and any(word in name for word in MAY_BE_NEGATIVE)):
        assert model.predict(NEW[0][columns]).min() > 0


class Scorecard(ClassifierMixin, BaseEstimator):
    """A user's own classifier, which picks its columns by name."""

    def fit(self, X, y):
        self.inner_ = logistic().fit(X[READ], y)
        self.classes_ = self.inner_.classes_
        return self

    def predict_proba(self, X):
        return self.inner_.predict_proba(X[READ])

    def predict(self, X):
        return self.inner_.predict(X[READ])


def piped(learner):
    return make_pipeline(keeping(), learner)


MONOTONE = histograms(monotonic_cst=UP)
HIDDEN = {
    "calibrated pipeline": lambda X, y: CalibratedClassifierCV(piped(MONOTONE), cv=2),
    "vote of pipelines": lambda X, y: ensemble.VotingClassifier(
        [("a", piped(MONOTONE)), ("b", piped(forest(monotonic_cst=UP)))], voting="soft"
    ),
    "threshold on a pipeline": lambda X, y: FixedThresholdClassifier(
        piped(MONOTONE), threshold=0.4
    ),
    "search over a pipeline": lambda X, y: search(
        piped(MONOTONE), {"histgradientboostingclassifier__max_depth": [2, 3]}
    ),
    "constraints by name": lambda X, y: make_pipeline(
        FunctionTransformer(only_read), histograms(monotonic_cst={"risk": 1, "merit": 1})
    ),
    "a frozen model of ours": lambda X, y: FrozenEstimator(
        eh.FairClassifier(lightgbm(monotone_constraints=UP)).fit(X[READ], y)
    ),
    "an own classifier": lambda X, y: Scorecard(),
}


@pytest.mark.filterwarnings("ignore:The frozen model was itself trained")
@pytest.mark.parametrize(("name", "positive"), list(cases(HIDDEN, (0, 1), quick=7)))
def test_a_correction_finds_the_structure_inside_other_estimators(name, positive):
    X, latent, groups = SIZES["even groups"]
    rule = eh.Parity("selection_rate", "group", gap=0.1)
    model = eh.FairClassifier(HIDDEN[name](X, latent > 0), rules=rule, top=0.4, pos_label=positive)
    assert model.fit(X, latent > 0, sensitive_features=groups).result_.met
    assert model.result_.to_frame().binds.all()
    like = logistic() if name == "an own classifier" else MONOTONE
    assert_keeps_the_structure(lambda X: model.predict_proba(X)[:, 1], NEW[0], like)


@pytest.mark.parametrize("positive", [0, 1])
def test_supervised_steps_see_the_classes_in_the_stock_order(positive):
    X, y = TRAIN[0][[*READ, "trade"]], TRAIN[1] > np.where(TRAIN[0].trade == "a", -1, 1)
    encoder = make_column_transformer(
        (TargetEncoder(cv=KFold(2)), ["trade"]), remainder="passthrough"
    )
    learner = make_pipeline(encoder, SelectKBest(k=4), lightgbm(monotone_constraints=[1, *UP]))
    model = eh.FairClassifier(learner, pos_label=positive).fit(X, y)
    np.testing.assert_allclose(
        model.predict_proba(X), learner.fit(X, y).predict_proba(X), atol=1e-5
    )
