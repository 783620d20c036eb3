"""Boosting runs for numbers and for several classes, against the stock learners."""

from dataclasses import dataclass

import numpy as np
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.special import softmax
from sklearn.base import clone
from xgboost import DMatrix, XGBClassifier, XGBRegressor

import evenhand as eh
from evenhand.data.tables import DataTable
from evenhand.models.learners.base import TrainingData
from evenhand.models.learners.boosters import boosting_obstacle, objective_of, start_run
from evenhand.models.learners.folds import CrossRun, Folds

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(400, 3))
COUNTS = RANDOM.poisson(np.exp(1 + 0.5 * X[:, 0])) + 1.0
CLASSES = (X + RANDOM.normal([0, 0.5, -0.5], size=X.shape)).argmax(axis=1)
LIGHT = {"n_estimators": 5, "num_leaves": 4, "n_jobs": 1, "verbose": -1}
XG = {"n_estimators": 5, "max_depth": 2, "n_jobs": 1}


@dataclass(frozen=True)
class Started(TrainingData):
    scores: tuple

    @property
    def width(self):
        return len(self.scores)

    def start(self, weights):
        return np.array(self.scores)


def grown(estimator, labels, start, objective, folds=None, features=X):
    data = Started(DataTable(features, "X"), labels, np.ones(len(labels)), tuple(np.ravel(start)))
    run = start_run(estimator, data, data.features, 0)
    run = CrossRun(run, folds) if folds else run
    run.restart()
    for _ in range(run.rounds):
        run.grow(lambda scores: objective(labels[run.rows], scores))
    return run


def stock_predictions(model, estimator):
    reads_arrays = type(estimator).__name__.startswith("LGBM")
    booster = model.trained("booster")
    return booster.predict(X if reads_arrays else DMatrix(X, feature_names=booster.feature_names))


def squared(labels, scores):
    return scores - labels, np.ones(len(scores))


def poisson(labels, scores):
    return np.exp(scores) - labels, np.exp(scores)


def cross_entropy(labels, scores):
    proba = softmax(scores, axis=1)
    return proba - np.eye(3)[labels], proba * (1 - proba)


PRIOR = np.log(np.bincount(CLASSES) / len(CLASSES))
SEVERAL = [LGBMClassifier(**LIGHT), XGBClassifier(**XG)]


@pytest.mark.parametrize(
    ("estimator", "objective", "link"),
    [
        (LGBMRegressor(**LIGHT), squared, float),
        (XGBRegressor(**XG), squared, float),
        (LGBMRegressor(objective="poisson", **LIGHT), poisson, np.log),
        (XGBRegressor(objective="count:poisson", **XG), poisson, np.log),
    ],
)
def test_a_regressors_run_gives_the_stock_model(estimator, objective, link):
    run = grown(estimator, COUNTS, link(COUNTS.mean()), objective)
    model = run.model(run.trees)
    expected = estimator.fit(X, COUNTS).predict(X)
    np.testing.assert_allclose(stock_predictions(model, estimator), expected, rtol=1e-4)
    np.testing.assert_allclose(
        model.scores(DataTable(X, "X")), list(map(link, expected)), atol=1e-4
    )


@pytest.mark.parametrize(
    ("estimator", "expected"),
    [
        (LGBMRegressor(objective="MAE", **LIGHT), ("absolute", None)),
        (LGBMRegressor(loss="huber", alpha=2, **LIGHT), ("huber", 2)),
        (LGBMRegressor(objective="quantile", **LIGHT), ("quantile", 0.9)),
        (LGBMRegressor(objective="gamma", **LIGHT), ("gamma", None)),
        (LGBMRegressor(objective="tweedie", tweedie_variance_power=1.2, **LIGHT), ("tweedie", 1.2)),
        (XGBRegressor(objective="reg:absoluteerror", **XG), ("absolute", None)),
        (XGBRegressor(objective="reg:pseudohubererror", **XG), ("pseudo_huber", 1)),
        (XGBRegressor(objective="reg:quantileerror", quantile_alpha=0.2, **XG), ("quantile", 0.2)),
        (XGBRegressor(objective="reg:gamma", **XG), ("gamma", None)),
        (XGBRegressor(objective="reg:tweedie", **XG), ("tweedie", 1.5)),
    ],
)
def test_the_finished_booster_has_the_runs_scores_and_its_own_objective(estimator, expected):
    assert boosting_obstacle(estimator) is None
    assert objective_of(estimator) == expected
    run = grown(estimator, COUNTS / 5, 1.0, squared)
    model, linked = run.model(run.trees), expected[0] in ("gamma", "tweedie")
    scores = model.scores(DataTable(X, "X"))
    np.testing.assert_allclose(scores, run.train_scores(), atol=1e-5)
    predictions = stock_predictions(model, estimator)
    np.testing.assert_allclose(predictions, np.exp(scores) if linked else scores, rtol=1e-5)
    if isinstance(estimator, XGBRegressor):
        assert estimator.objective.encode() in model.booster.save_raw("json")


@pytest.mark.parametrize(
    "estimator",
    [
        LGBMRegressor(objective="mape"),
        LGBMRegressor(reg_sqrt=True),
        XGBRegressor(objective="reg:squaredlogerror"),
        XGBRegressor(objective="reg:quantileerror", quantile_alpha=[0.1, 0.9]),
    ],
)
def test_other_objectives_are_obstacles(estimator):
    assert boosting_obstacle(estimator).startswith(f"{type(estimator).__name__} with ")


@pytest.mark.parametrize("estimator", SEVERAL)
def test_a_run_of_several_classes_gives_the_stock_model(estimator):
    run = grown(estimator, CLASSES, PRIOR, cross_entropy)
    # Left to itself, XGBoost 3.1.1 starts from the classes' shares in place of their logarithms.
    start = {"base_score": PRIOR.tolist()} if isinstance(estimator, XGBClassifier) else {}
    expected = clone(estimator).set_params(**start).fit(X, CLASSES).predict_proba(X)
    np.testing.assert_allclose(stock_predictions(run.model(5), estimator), expected, atol=1e-4)


@pytest.mark.parametrize("estimator", SEVERAL)
@pytest.mark.parametrize("folded", [False, True])
def test_changed_leaves_and_shifts_reach_their_own_class(estimator, folded):
    halves = np.arange(200), np.arange(200, 400)
    folds = Folds([halves, halves[::-1]]) if folded else None
    run, table = grown(estimator, CLASSES, PRIOR, cross_entropy, folds), DataTable(X, "X")
    before = run.model(5).scores(table)
    changes = [RANDOM.normal(size=len(order.values)) for order in run.leaf_orders(5, 2)]
    train, validation = (
        np.column_stack([change[leaf] for change, leaf in zip(changes, part.T, strict=True)])
        for part in run.leaves(5, 2)
    )
    added = ((train + validation) / 2).reshape(-1, 2, 3).sum(axis=1)
    np.testing.assert_allclose(run.model(5, changes).scores(table), before + added, atol=1e-4)
    shifted = run.model(5).shifted(np.array([1.0, 2, -3])).scores(table)
    np.testing.assert_allclose(shifted, before + np.array([1, 2, -3]), atol=1e-4)


@pytest.mark.parametrize(
    ("estimator", "labels", "start"),
    [(LGBMRegressor(**LIGHT), COUNTS, 3.0), (LGBMClassifier(**LIGHT), CLASSES, PRIOR)],
)
def test_with_no_feature_to_split_on_the_model_is_its_start(estimator, labels, start):
    run = grown(estimator, labels, start, None, features=0 * X)
    scores = run.model(run.trees).scores(DataTable(X, "X"))
    np.testing.assert_allclose(scores, np.broadcast_to(start, scores.shape))


def test_with_no_feature_to_split_on_two_classes_get_their_shares():
    model = eh.FairClassifier().fit(np.zeros((100, 1)), np.arange(100) < 20)
    np.testing.assert_allclose(model.predict_proba([[1.0]]), [[0.8, 0.2]])
