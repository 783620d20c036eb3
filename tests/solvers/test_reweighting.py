"""Any classifier, refitted under weights until it keeps the rules."""

from typing import ClassVar

import numpy as np
import pytest
from helpers import GAP, assert_near_the_best, booster, fit, fit_with, gap, loans
from scipy import sparse
from sklearn import config_context
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

import evenhand as eh
from evenhand.data.tables import DataTable
from evenhand.models.learners.base import TrainingData
from evenhand.models.learners.refitting import refitter
from evenhand.solvers import Reweighting
from evenhand.solvers.reweighting.trials import blend


@pytest.fixture(scope="module")
def held():
    return loans(1500, seed=1)


def scaled(classifier):
    return make_pipeline(StandardScaler(), classifier)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")  # few MLP epochs
@pytest.mark.filterwarnings("ignore:.*comparing with training rows:evenhand.ModelWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestClassifier(20, min_samples_leaf=10),
        GradientBoostingClassifier(n_estimators=20),
        HistGradientBoostingClassifier(max_iter=20),
        MLPClassifier((8,), max_iter=30, learning_rate_init=0.01),
        MLPClassifier((8,), early_stopping=True, learning_rate_init=0.01),
        SVC(),
        LinearSVC(),
        KNeighborsClassifier(25),
        LinearDiscriminantAnalysis(),
        booster(boosting_type="dart"),
        CalibratedClassifierCV(scaled(LinearSVC()), cv=2),
        FixedThresholdClassifier(LogisticRegression(), threshold=0.4),
        VotingClassifier([("a", LogisticRegression()), ("b", GaussianNB())], voting="soft"),
        scaled(GridSearchCV(scaled(LogisticRegression()), {"logisticregression__C": [0.1, 1]})),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
@pytest.mark.slow("Boosting|MLP|SVC|Voting|Calibrated")
def test_any_classifier_is_trained_and_saved(table, held, estimator, tmp_path):
    model = fit_with(table, held, estimator)
    decisions = model.predict(held.numbers)
    assert model.result_.met
    assert gap(decisions, held.S.sex) <= 0.05
    assert_near_the_best(decisions, GAP, held, within=0.04)  # some of the learners are weak
    eh.save(model, tmp_path / "model")
    np.testing.assert_array_equal(eh.load(tmp_path / "model").predict(held.numbers), decisions)


def cost(y_true, y_pred):
    """OmniFair's average error cost, with a false negative worth two false positives."""
    c = -np.where(y_true, 2.0, 1.0) / len(y_true)
    return c, -c.sum()


@pytest.mark.parametrize("search", ["guided", "bisection"])
@pytest.mark.parametrize(
    "rules",
    [
        [eh.Parity("false_positive_rate", "sex", gap=0.02)],
        [eh.Parity("false_negative_rate", "sex", gap=0.02)],
        [eh.Parity("false_omission_rate", "sex", gap=0.03)],
        [eh.Parity("false_discovery_rate", "sex", gap=0.02)],
        [eh.Parity(cost, "sex", gap=0.01)],
        [eh.Parity("selection_rate", "sex", ratio=0.9)],
        [eh.Bound("recall", at_least=0.9)],
        [
            eh.Parity(
                "selection_rate",
                lambda S: {"f": S.sex == "f", "m": S.sex == "m", "old": S.age > 50},
                gap=0.12,
            )
        ],
        [
            eh.Parity("selection_rate", "sex", gap=0.15),
            eh.Parity("false_negative_rate", "sex", gap=0.05),
        ],
    ],
    ids=lambda rules: str(rules[0]),
)
@pytest.mark.slow("bisection")
def test_every_metric_with_both_searches(table, held, rules, search):
    model = fit_with(table, held, LogisticRegression(), rules, solver=Reweighting(search=search))
    assert model.result_.history[0]["violation"] > 0, "the plain model must break the rule"
    assert eh.audit(rules, held.y, model.predict(held.numbers), sensitive_features=held.S).met
    assert_near_the_best(model.predict(held.numbers), rules, held)


def test_guided_search_takes_few_fits_for_bisections_accuracy(table, held):
    guided, bisection = (
        fit_with(table, held, LogisticRegression(), solver=Reweighting(search=search))
        for search in ("guided", "bisection")
    )
    assert guided.result_.n_fits <= bisection.result_.n_fits / 2
    assert guided.score(held.numbers, held.y) > bisection.score(held.numbers, held.y) - 0.005


@pytest.mark.parametrize("search", ["guided", "bisection"])
def test_a_rule_that_already_holds_takes_one_fit_and_a_cap_is_kept(table, held, search):
    loose = eh.Parity("selection_rate", "sex", gap=0.9)
    model = fit_with(table, held, LogisticRegression(), loose, solver=Reweighting(search=search))
    assert model.result_.n_fits == 1
    np.testing.assert_allclose(
        model.estimator_.coef_, LogisticRegression().fit(table.numbers, table.y).coef_
    )
    with pytest.warns(eh.UnmetRulesWarning, match=r"selection_rate by sex.*NOT met \(gap 0\.3"):
        fit_with(table, held, LogisticRegression(), solver=Reweighting(search=search, max_fits=1))


def test_a_learner_that_answers_in_jumps_meets_a_narrow_rule(table, held, tmp_path):
    rule = eh.Parity("selection_rate", "sex", gap=0.005)
    coarse = fit_with(table, held, DecisionTreeClassifier(max_depth=3), rule)
    eh.save(coarse, tmp_path / "model")
    assert gap(eh.load(tmp_path / "model").predict(held.numbers), held.S.sex) <= 0.005
    assert not coarse.result_.constant


class Blending(Reweighting):
    """Blends two given scores of the validation rows before it trains."""

    def solve(self, problem):
        Blending.weights = blend(problem, self.scores)[0]
        return super().solve(problem)


def test_a_blend_bridges_two_models_on_either_side_of_the_rule(table, held):
    merit, woman = held.numbers @ [1.5, -1, 0], (held.S.sex == "f").to_numpy()
    Blending.scores = scores = np.array([merit, merit + 4 * woman])
    assert min(gap(part > 0, woman) for part in scores) > 0.2
    fit_with(table, held, LogisticRegression(), solver=Blending())
    assert Blending.weights.sum() == pytest.approx(1)
    assert gap(Blending.weights @ scores > 0, woman) <= 0.05


@pytest.mark.slow
def test_memorised_rows_meet_nothing(table):
    with pytest.warns(eh.UnmetRulesWarning):
        model = fit(
            table,
            eh.Bound("error_rate", "sex", at_most=0.02),
            DecisionTreeClassifier(),
            table.numbers,
        )
    assert not model.result_.met


class Spy(LogisticRegression):
    seen: ClassVar = []

    def fit(self, X, y, sample_weight=None):
        self.seen.append((X, sample_weight))
        return super().fit(X, y, sample_weight)


@pytest.mark.parametrize("routing", [False, True])
def test_weights_reach_the_last_step_with_mean_1(table, routing):
    Spy.seen.clear()
    search = GridSearchCV(
        make_pipeline(StandardScaler(with_mean=False), Spy()), {"spy__C": [1]}, cv=2
    )
    with config_context(enable_metadata_routing=routing):
        fit(table, estimator=search, X=sparse.csr_array(table.numbers))
    X, weights = Spy.seen[-1]
    assert sparse.issparse(X)
    assert weights.mean() == pytest.approx(1)
    assert 0 < weights.min() < weights.max()


@pytest.mark.parametrize("estimator", [LogisticRegression(), KNeighborsClassifier(), booster()])
@pytest.mark.parametrize("sign", [-1, 1])
def test_relabelling_that_leaves_one_class_gives_a_constant(table, estimator, sign):
    rows = TrainingData(DataTable(table.numbers, "X"), table.y == 1, np.ones(3000))
    model = refitter(estimator, rows, seed=0).fit(np.full(3000, 50.0 * sign))
    assert set(model.scores(rows.features) > 0) == {sign < 0}


def test_a_learner_that_keeps_rows_is_saved_with_a_warning(table, tmp_path):
    with pytest.warns(eh.ModelWarning, match="holds their features"):
        eh.save(fit(table, (), KNeighborsClassifier(), table.numbers), tmp_path / "model")


def test_bad_pairings_and_options_are_named(table):
    with pytest.raises(ValueError, match="can train LinearRegression.*FairRegressor"):
        fit(table, estimator=LinearRegression())
    with pytest.raises(ValueError, match="Did you mean 'bisection'"):
        fit(table, solver=Reweighting(search="bisect"))


def test_refits_of_a_booster_stop_where_its_plain_fit_does(table):
    learner = booster(n_estimators=300, learning_rate=0.3, early_stopping_round=5)
    plain, fair = (
        fit(
            table,
            eh.Parity("selection_rate", "sex", gap=bound),
            learner,
            solver=Reweighting(),
            holdout=0.3,
        )
        for bound in (0.9, 0.1)
    )
    assert fair.result_.met and fair.result_.n_fits > 1
    assert fair.booster_.num_trees() == plain.booster_.num_trees() < 100
