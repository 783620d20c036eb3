"""What every solver promises, for each task and on each backend."""

import pickle
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from extensions.dual_ascent import DualAscent
from helpers import assert_near_the_best, booster, gap, loans
from lightgbm import LGBMRanker, LGBMRegressor
from scipy.linalg import null_space
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import r2_score
from xgboost import XGBClassifier, XGBRanker, XGBRegressor

import evenhand as eh
from benchmarks.baselines.linear_post import LinearPost
from evenhand.solvers import (
    BestResponse,
    Boosting,
    Coefficients,
    Correction,
    Cutoffs,
    Gradient,
    Reweighting,
)

SCENARIOS = ["one rule", "weights", "several rules"]


@dataclass(frozen=True, eq=False)
class Binary:
    """A classifier and a solver in memory, with the data, rules and arithmetic of their task."""

    estimator: Any
    solver: Any
    margin: float = 0

    train, held = loans(), loans(2000, seed=1)
    tight = eh.Parity("selection_rate", "sex", gap=0.02)
    several = (eh.Parity("selection_rate", "sex", gap=0.1), eh.Bound("recall", at_least=0.85))
    impossible = eh.Bound("error_rate", "sex", at_most=0.01)

    def rules(self, scenario):
        return self.several if scenario == "several rules" else self.tight

    def weights(self, data, scenario):
        """A model that ignores these weights misses the rule, or loses accuracy."""
        heavy = (data.S.sex == "m").to_numpy() & (data.y == 1)
        return np.where(heavy, 3.0, 1.0) if scenario == "weights" else np.ones(len(heavy))

    def arguments(self, data):
        return {"X": pd.DataFrame(data.numbers).add_prefix("x"), "y": data.y}

    def model(self, rules, **options):
        return eh.FairClassifier(
            self.estimator, rules=rules, solver=self.solver, margin=self.margin, **options
        )

    def place(self, **arguments):
        """The arguments of `fit`, as the backend takes them."""
        return arguments

    def fit(self, scenario, rules=None):
        given = {}
        for suffix, data in {"": self.train, "_val": self.held}.items():
            weights = self.weights(data, scenario) if scenario == "weights" else None
            own = self.arguments(data) | {"sensitive_features": data.S, "sample_weight": weights}
            given |= {name + suffix: value for name, value in own.items() if value is not None}
        return self.model(rules or self.rules(scenario)).fit(**self.place(**given))

    def predict(self, model, rows=slice(None)):
        X = self.arguments(self.held)["X"]
        return model.predict(X.iloc[rows], sensitive_features=self.held.S.iloc[rows])

    def reached(self, decisions, scenario):
        """By hand, the value that each rule bounds."""
        found = [gap(decisions, self.held.S.sex, self.weights(self.held, scenario))]
        recall = decisions[self.held.y == 1].mean()
        return [*found, recall] if scenario == "several rules" else found

    def check_useful(self, decisions, scenario):
        weights = self.weights(self.held, scenario)
        assert_near_the_best(decisions, self.rules(scenario), self.held, weights)


class OnDask(Binary):
    def place(self, **arguments):
        return {
            name: dd.from_pandas(pd.Series(value) if value.ndim == 1 else value, npartitions=2)
            for name, value in arguments.items()
        }


@dataclass(frozen=True)
class Documents:
    """Queries of 20 documents. Those of the group "f" are less often relevant, and X shows the group."""

    X: np.ndarray
    y: np.ndarray
    S: pd.DataFrame
    query: np.ndarray

    @classmethod
    def drawn(cls, seed, rows=4000):
        random = np.random.default_rng(seed)
        woman, X = random.random(rows) < 0.4, random.normal(size=(rows, 2))
        y = 1.5 * X[:, 0] + X[:, 1] - 1.2 * woman + random.logistic(size=rows) > 0
        S = pd.DataFrame({"sex": np.where(woman, "f", "m")})
        return cls(np.column_stack([X, woman]), y.astype(int), S, np.arange(rows) // 20)


class Ranking(Binary):
    train, held = Documents.drawn(0), Documents.drawn(1)
    tight = eh.Parity("pairwise_error", "sex", gap=0.04)
    several = (
        eh.Parity("pairwise_error", "sex", gap=0.1),
        eh.Parity("marginal_pairwise_error", "sex", gap=0.03),
    )
    impossible = eh.Bound("pairwise_error", "sex", at_most=0.01)

    def weights(self, data, scenario):
        heavy = (data.S.sex == "f").to_numpy() & (data.X[:, 0] < 0) & (data.y == 1)
        return np.where(heavy, 3.0, 1.0) if scenario == "weights" else np.ones(len(heavy))

    def arguments(self, data):
        return {"X": data.X, "y": data.y, "query": data.query}

    def model(self, rules):
        return eh.FairRanker(self.estimator, rules=rules, solver=self.solver, margin=self.margin)

    def predict(self, model, rows=slice(None)):
        return model.predict(self.held.X[rows])

    def errors(self, scores, scenario):
        """From all pairs: the gaps of the cross-group and of the marginal errors, and the error."""
        columns = scores, self.held.y, self.weights(self.held, scenario), self.held.X[:, 2]
        scores, y, weights, group = (column.reshape(-1, 20, 1) for column in columns)
        pairs = (y > y.mT) * weights * weights.mT
        wrong = (scores < scores.mT) + 0.5 * (scores == scores.mT)

        def mean_over_queries(counted):
            total, errors = ((pairs * counted * part).sum(axis=(1, 2)) for part in (1, wrong))
            kept = total > 0
            return np.average(errors[kept] / total[kept], weights=weights.mean(axis=(1, 2))[kept])

        cross, marginal = (
            abs(mean_over_queries(kind & (group == 0)) - mean_over_queries(kind & (group == 1)))
            for kind in (group != group.mT, True)
        )
        return cross, marginal, mean_over_queries(True)

    def reached(self, scores, scenario):
        return list(self.errors(scores, scenario)[: 2 if scenario == "several rules" else 1])

    def check_useful(self, scores, scenario):
        """The best is the true merit with a bonus for one group, found by brute force."""
        limits = [rule.gap for rule in np.atleast_1d(self.rules(scenario))]
        found = [self.errors(self.held.X @ [1.5, 1, b], scenario) for b in np.linspace(-2, 2, 81)]
        kept = [error for *gaps, error in found if np.less_equal(gaps[: len(limits)], limits).all()]
        assert self.errors(scores, scenario)[2] <= min(kept) + 0.02


class Numeric(Binary):
    """The label is income less debt, plus noise."""

    tight = eh.Parity("selection_rate", "sex", gap=0.06, top=(0.3, 0.7))
    several = (
        eh.Parity("selection_rate", "sex", gap=0.15, top=0.5),
        eh.Parity("mean_score", "sex", gap=0.2),
    )
    impossible = eh.Bound("mean_squared_error", "sex", at_most=0.01)

    def arguments(self, data):
        y = data.numbers @ [1, -1, 0] + np.random.default_rng(len(data.y)).normal(size=len(data.y))
        return super().arguments(data) | {"y": y}

    def model(self, rules):
        return eh.FairRegressor(self.estimator, rules=rules, solver=self.solver, margin=self.margin)

    def predict(self, model, rows=slice(None)):
        return model.predict(self.arguments(self.held)["X"].iloc[rows])

    def reached(self, predictions, scenario):
        weights, order = self.weights(self.held, scenario), np.argsort(-predictions)
        shares, sex = np.cumsum(weights[order]) / weights.sum(), self.held.S.sex

        def gap_at(top):
            first_left = order[np.searchsorted(shares, top + 1e-12)]
            return gap(predictions > predictions[first_left], sex, weights)

        if scenario == "several rules":
            return [gap_at(0.5), gap(predictions, sex)]
        return [max(map(gap_at, np.arange(30, 71) / 100))]

    def check_useful(self, predictions, scenario):
        """Against least squares on the features once they have no covariance with sex."""
        X, y = self.held.numbers, self.arguments(self.held)["y"]
        weights, woman = self.weights(self.held, scenario), (self.held.S.sex == "f").to_numpy()
        means = [np.average(X[rows], 0, weights[rows]) for rows in (woman, ~woman)]
        blind = X @ null_space([means[0] - means[1]])
        best = LinearRegression().fit(blind, y, weights).score(blind, y, weights)
        assert r2_score(y, predictions, sample_weight=weights) >= best - 0.05


class Choices(Binary):
    """Three grades of income less debt, plus noise."""

    tight = eh.Parity("selection_rate", "sex", gap=0.04)
    several = (
        eh.Parity("selection_rate", "sex", gap=0.1, classes=[2]),
        eh.Bound("recall", at_least=0.6, classes=[1]),
    )

    def arguments(self, data):
        numeric = Numeric.arguments(Numeric(None, None), data)
        return numeric | {"y": np.digitize(numeric["y"], [-1, 1])}

    def reached(self, decisions, scenario):
        y, weights = self.arguments(self.held)["y"], self.weights(self.held, scenario)
        gaps = [gap(decisions == grade, self.held.S.sex, weights) for grade in range(3)]
        return [gaps[2], (decisions[y == 1] == 1).mean()] if scenario == "several rules" else gaps

    def check_useful(self, decisions, scenario):
        """Against the linear program on a logistic regression's probabilities of grade and sex."""
        X, y = self.arguments(self.held).values()
        weights = self.weights(self.held, scenario)
        rows = np.repeat(np.arange(len(y)), weights.astype(int))
        best = LinearPost(LogisticRegression()).fit(X.iloc[rows], y[rows], self.held.S.sex[rows])
        right = best.constrain(X.iloc[rows], self.tight.gap).predict(X) == y
        assert np.average((decisions == y) - 1.0 * right, weights=weights) >= -0.04


XGBOOST = {"n_estimators": 60, "max_depth": 3, "n_jobs": 1}
CLASSIFIERS = {
    "boosting, LightGBM": Binary(booster(n_estimators=60), Boosting()),
    "boosting, XGBoost": Binary(XGBClassifier(**XGBOOST), Boosting()),
    "guided, logistic": Binary(LogisticRegression(), Reweighting()),
    "guided, LightGBM": Binary(booster(), Reweighting()),
    "bisection, logistic": Binary(LogisticRegression(), Reweighting(search="bisection")),
    "best response": Binary(LogisticRegression(), BestResponse()),
    # A mixture keeps the rules in expectation, so its draws need a margin.
    "best response, shrunk": Binary(
        LogisticRegression(), BestResponse(rounds=30, step=0.4, iterate="shrunk"), margin=0.5
    ),
    "gradient": Binary(eh.torch.Classifier(steps=400), Gradient()),
    "coefficients": Binary(LogisticRegression(), Coefficients()),
    "cutoffs": Binary(LogisticRegression(), Cutoffs()),
    "own solver": Binary(LogisticRegression(), DualAscent()),
    "dask": OnDask(XGBClassifier(**XGBOOST), Boosting()),
}
RANKERS = {
    "ranking, LightGBM": Ranking(
        LGBMRanker(n_estimators=60, num_leaves=8, n_jobs=1, verbose=-1), Boosting()
    ),
    "ranking, XGBoost": Ranking(XGBRanker(**XGBOOST), Boosting()),
    "ranking, gradient": Ranking(eh.torch.Classifier(steps=200), Gradient()),
}
REGRESSORS = {
    "regression, LightGBM": Numeric(
        LGBMRegressor(n_estimators=60, num_leaves=8, n_jobs=1, verbose=-1), Boosting()
    ),
    "regression, XGBoost": Numeric(XGBRegressor(**XGBOOST), Boosting()),
    "regression, gradient": Numeric(
        eh.torch.Classifier((8,), steps=200, learning_rate=0.03), Gradient()
    ),
    "regression, coefficients": Numeric(LinearRegression(), Coefficients()),
    "regression, correction": Numeric(LinearRegression(), Correction()),
}
SEVERAL_CLASSES = {
    "classes, LightGBM": Choices(booster(n_estimators=60), Boosting()),
    "classes, XGBoost": Choices(XGBClassifier(**XGBOOST), Boosting()),
    "classes, gradient": Choices(
        eh.torch.Classifier((8,), steps=200, learning_rate=0.03), Gradient()
    ),
    "classes, coefficients": Choices(LogisticRegression(), Coefficients()),
    "classes, correction": Choices(LogisticRegression(), Correction()),
}
SETUPS = CLASSIFIERS | RANKERS | REGRESSORS | SEVERAL_CLASSES


def each(names):
    """The tests of one setup run in one process, and so share its fits."""
    marked = [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in names]
    return pytest.mark.parametrize("setup", marked, indirect=True)


@pytest.fixture
def setup(request):
    if request.param != "dask":
        yield SETUPS[request.param]
        return
    with Client(request.getfixturevalue("cluster")):
        yield SETUPS[request.param]


@cache
def fitted(setup, scenario="one rule"):
    return setup.fit(scenario)


@each(SETUPS)
@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.slow("(weights|several rules)-.*(gradient|XGBoost|dask|response|bisection|own)")
def test_the_rules_are_met_as_measured_by_hand_and_at_little_cost(setup, scenario):
    model = fitted(setup) if scenario == "one rule" else setup.fit(scenario)
    outputs = setup.predict(model)
    reached = setup.reached(outputs, scenario)
    assert model.result_.met
    assert list(model.result_.to_frame().reached) == pytest.approx(reached)
    for rule, value in zip(model.rules_, reached, strict=True):
        assert value <= rule.gap if isinstance(rule, eh.Parity) else value >= rule.at_least
    assert any(step["chosen"] for step in model.result_.history)
    setup.check_useful(outputs, scenario)


FOLDED = CLASSIFIERS | REGRESSORS | SEVERAL_CLASSES


@each([name for name, one in FOLDED.items() if one.solver.cross_fits and name != "dask"])
@pytest.mark.slow("XGBoost|bisection|guided, LightGBM|response")
def test_the_figures_out_of_fold_describe_the_model_that_predicts(setup):
    """A share may differ by the tenth that the manual states, and so may the predictions' spread."""
    given, weights = setup.arguments(setup.train), setup.weights(setup.train, "weights")
    model = setup.model(setup.tight).set_params(cv=3)
    model.fit(**given, sensitive_features=setup.train.S, sample_weight=weights)
    outputs = model.predict(
        given["X"], **{"sensitive_features": setup.train.S} if setup.solver.needs_groups else {}
    )
    totals = model.result_.audit.totals
    if isinstance(setup, Numeric):
        stated, found = totals.deviation, np.cov(outputs, aweights=weights) ** 0.5
    elif isinstance(setup, Choices):
        stated, found = totals.decided, np.bincount(outputs, weights) / weights.sum()
    else:
        stated, found = totals.selected, np.average(outputs, weights=weights)
    assert found == pytest.approx(stated, rel=0.1)


@each(SETUPS)
def test_the_same_row_always_gets_the_same_output(setup):
    model = fitted(setup)
    outputs = setup.predict(model)
    np.testing.assert_array_equal(setup.predict(model), outputs)
    np.testing.assert_allclose(setup.predict(model, slice(None, None, -1)), outputs[::-1])
    np.testing.assert_allclose([setup.predict(model, [row])[0] for row in range(20)], outputs[:20])


@each(SETUPS)
@pytest.mark.slow(", gradient|dask")
def test_the_same_seed_gives_the_same_model(setup):
    again = setup.fit("one rule")
    np.testing.assert_array_equal(setup.predict(again), setup.predict(fitted(setup)))


@each(SETUPS)
def test_it_survives_an_archive_and_a_pickle(setup, tmp_path):
    model = fitted(setup)
    eh.save(model, tmp_path / "model")
    for copy in (eh.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(setup.predict(copy), setup.predict(model))
        assert str(copy.result_) == str(model.result_)
        assert copy.rules_ == model.rules_


@each(SETUPS)
@pytest.mark.slow("guided, LightGBM|dask|gradient|bisection|shrunk")
def test_an_impossible_rule_is_not_met_and_is_named(setup):
    with pytest.warns(eh.UnmetRulesWarning, match=rf"{setup.impossible}: NOT met \(worst \d\."):
        model = setup.fit("one rule", setup.impossible)
    assert not model.result_.met


@each(CLASSIFIERS)
@pytest.mark.slow("dask|gradient")
def test_it_comes_near_the_exact_optimum_of_a_small_problem(setup):
    """Two groups at 12 levels of merit each. The best rule takes each group's top levels."""
    group, level = np.repeat(list(product((0, 1), range(12))), 200, axis=0).T
    chance = 1 / (1 + np.exp(-0.6 * (level - 7.5 + 4 * group)))
    y = np.tile(np.arange(200), 24) < 200 * chance
    cuts = [level >= np.where(group, b, a) for a, b in product(range(13), repeat=2)]
    optimum = max((cut == y).mean() for cut in cuts if gap(cut, group) <= 0.1)
    assert max((cut == y).mean() for cut in cuts) > optimum + 0.02, "the rule must bind"
    X = pd.DataFrame({"sex": group, "merit": (level - 6) / 3})
    model = setup.model(eh.Parity("selection_rate", "sex", gap=0.1), holdout=0)
    model.fit(**setup.place(X=X, y=y, sensitive_features=X[["sex"]]))
    decisions = model.predict(X, sensitive_features=X)
    assert gap(decisions, group) <= 0.1
    assert optimum - 0.01 <= (decisions == y).mean() <= optimum
