"""The last search of every solver, the margin's cost, and warnings that name their cause."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import GAP, booster, fit, gap, loans
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from xgboost import XGBClassifier

import evenhand as eh
from evenhand.models.learners.estimators import SklearnModel
from evenhand.solvers.base import Solution, Solver
from evenhand.solvers.margins import Margin
from evenhand.solvers.selection import Iterate

RECALL = eh.Bound("recall", at_least=0.9)


class Hopeless(Solver):
    """Selects everyone, whatever the rules."""

    def obstacle(self, estimator):
        return None

    def solve(self, problem):
        everyone = DummyClassifier(strategy="constant", constant=1).fit([[0], [0]], [0, 1])
        return Solution(SklearnModel(everyone), 1, [], np.ones(len(problem.validation.constraints)))


class Heedless(Hopeless):
    """Fits the learner as it is, although a rule binds."""

    def solve(self, problem):
        plain = clone(problem.estimator).fit(problem.train.features.native(), problem.train.labels)
        return Solution(SklearnModel(plain), 1, [], np.ones(len(problem.validation.constraints)))


@pytest.mark.parametrize(
    "learner", [LogisticRegression(), booster(), XGBClassifier(n_estimators=10, n_jobs=1)]
)
def test_a_poor_solver_gives_way_to_a_threshold_on_the_plain_model(table, learner, tmp_path):
    X = table.numbers
    model = fit(table, RECALL, learner, X, solver=Hopeless(), holdout=0, margin=0)
    scores = fit(table, (), learner, X).decision_function(X)
    feasible = (scores > cut for cut in scores if (scores > cut)[table.y == 1].mean() >= 0.9)
    best = max((decisions == table.y).mean() for decisions in feasible)
    # The search's thresholds are a hundredth of the rows apart.
    assert best - 0.01 <= model.score(X, table.y) <= best
    assert model.result_.met and "the plain model with another threshold" in str(model.result_)
    eh.save(model, tmp_path / "model")
    assert (eh.load(tmp_path / "model").predict(X) == model.predict(X)).all()
    if hasattr(learner, "n_estimators"):
        stock = getattr(model.booster_, "inplace_predict", model.booster_.predict)(X)
        np.testing.assert_allclose(stock, model.predict_proba(X)[:, 1], atol=1e-6)


@pytest.mark.filterwarnings("error::evenhand.ModelWarning")
def test_the_floor_keeps_the_learners_class_weights():
    """Under balanced weights a constant has the worst loss, although here it has the best accuracy."""
    random = np.random.default_rng(0)
    group, X = random.random(6000) < 0.5, random.normal(size=(6000, 2))
    X[:, 1] += 2 * group
    y = X[:, 0] + 0.7 * group + random.logistic(size=6000) > 3
    for learner in (booster(class_weight="balanced"), LogisticRegression(class_weight="balanced")):
        model = eh.FairClassifier(learner, rules=eh.Parity("selection_rate", "g", gap=0.05))
        decisions = model.fit(X, y, sensitive_features={"g": group}).predict(X)
        assert model.result_.met and decisions[y].mean() > 0.5


@pytest.mark.parametrize("learner", [booster(), LogisticRegression()])
@pytest.mark.filterwarnings("ignore::evenhand.UnmetRulesWarning")
def test_three_rows_do_not_ruin_the_model_for_everyone(table, learner):
    new, sex = loans(20_000, seed=3), table.S.sex.where(np.arange(3000) >= 3, "x")
    alone, beside = (
        fit(data, GAP, learner, table.numbers) for data in (table, table._replace(S=sex.to_frame()))
    )
    # One point is what tiny groups may cost, and the other allows for the different splits.
    assert beside.score(new.numbers, new.y) >= alone.score(new.numbers, new.y) - 0.02
    assert beside.result_.met or "'x' (" in str(beside.result_)


@pytest.mark.filterwarnings("ignore:The rules leave little")
def test_the_margin_is_given_up_before_the_model():
    """Only by selecting almost everyone could 60 positives show a recall far above 0.9."""
    random = np.random.default_rng(0)
    X = random.normal(size=(1200, 1))
    y = 2 * X[:, 0] + random.logistic(size=1200) > 4.2
    model = eh.FairClassifier(LogisticRegression(), rules=RECALL, holdout=0).fit(X, y)
    feasible = (X[:, 0] > cut for cut in X[:, 0] if (X[:, 0] > cut)[y].mean() >= 0.9)
    assert model.score(X, y) >= max((decisions == y).mean() for decisions in feasible) - 0.03
    assert model.result_.met and "of its margin" in str(model.result_)


def test_the_aim_stops_where_the_margin_costs_too_much():
    margin, usable = Margin(2.0, 0.02), np.array([0.04, 0.01])
    assert margin.aim(usable, np.array([0.1, 1.0]), 0.02) == 1
    assert margin.aim(usable, np.array([1.0, 4.0]), 0.02) == pytest.approx(0.25)


def test_the_key_puts_the_rules_first_and_then_trades_margin_for_loss():
    def key(loss, violation=0.0, constant=False, missed=0.0):
        return Iterate(loss, loss, violation, constant, missed).key(max_cost=0.02)

    assert key(0.4) < key(0.1, violation=0.001) < key(0.0, violation=0.002)
    assert key(0.21) < key(0.2, missed=1) < key(0.23)
    assert key(0.19, constant=True) < key(0.2, missed=1) < key(0.199, constant=True)


def test_false_omission_parity_does_not_collapse():
    """The groups' base rates differ, and the features show the group only faintly."""
    random = np.random.default_rng(0)
    group, X = random.random(12_000) < 0.1, random.normal(size=(12_000, 3))
    X[:, 1] += group
    y = 1.5 * X[:, 0] + 1.2 * group + random.logistic(size=12_000) > 3
    rule = eh.Parity("false_omission_rate", "g", gap=0.05)
    model = eh.FairClassifier(booster(), rules=rule, holdout=0, margin=0, max_share_change=None)
    model.fit(X, y, sensitive_features={"g": group})
    passed = (X[:, 0] < cut for cut in np.linspace(-1, 3, 81))
    floor = max((no != y).mean() for no in passed if gap(y[no], group[no]) <= 0.05)
    assert model.result_.met and model.score(X, y) >= floor - 0.01


def test_a_nearly_constant_model_is_blamed_on_the_rule_and_not_on_tiny_groups(table):
    rule = eh.Bound("selection_rate", "sex", at_most=0.02)
    with pytest.warns(eh.ModelWarning, match="nearly constant.*at most 0.02.*loosen it") as said:
        fit(table, rule)
    assert "small" not in str(said[0].message)


def test_a_nearly_constant_model_under_rules_that_do_not_bind_is_blamed_on_the_learner(table):
    X = pd.DataFrame({"noise": np.random.default_rng(0).normal(size=3000)})
    rare = table._replace(y=1 * (np.arange(3000) % 10 == 0))
    with pytest.warns(eh.ModelWarning, match="No rule binds"):
        fit(rare, GAP, LogisticRegression(), X)


@pytest.mark.parametrize(("start", "replaced"), [(0.85, False), (0.5, True)])
@pytest.mark.filterwarnings("ignore::evenhand.UnmetRulesWarning", "ignore::evenhand.ModelWarning")
def test_a_model_that_misses_a_rule_gives_way_only_to_one_better_than_a_coin(start, replaced):
    """Precision differs by half of the positives' share, so only a low threshold keeps the rule."""
    group, x = np.arange(2000) % 2 == 1, np.arange(2000) // 2 / 1000
    X, y = x[:, None], (x > start) & (group | (np.arange(2000) % 4 == 0))
    rule, learner = eh.Parity("precision", "g", gap=0.6 * (1 - start)), LogisticRegression(C=1e4)
    feasible = (x > cut for cut in x[:-2:2] if gap(y[x > cut], group[x > cut]) <= rule.gap)
    best = max((decisions == y).mean() for decisions in feasible)
    assert (best > 0.5) == replaced
    model = eh.FairClassifier(
        learner, rules=rule, solver=Heedless(), holdout=0, margin=0, max_share_change=None
    )
    model.fit(X, y, sensitive_features={"g": group})
    assert model.result_.met == replaced
    if replaced:  # the search's thresholds are a hundredth of the rows apart
        assert best - 0.01 <= model.score(X, y) <= best
    else:
        np.testing.assert_array_equal(model.predict(X), learner.fit(X, y).predict(X))


@pytest.mark.filterwarnings("ignore::evenhand.UnmetRulesWarning", "ignore::evenhand.ModelWarning")
def test_inside_the_band_no_threshold_far_worse_than_a_constant_meets_a_rule():
    """The solver's scores are noise, and its groups' rates agree only if under 82% are selected."""
    random = np.random.default_rng(0)
    x, noise, group = random.normal(size=4000), random.random(4000), np.arange(4000) % 2 == 1
    y, X = (
        x + random.logistic(size=4000) > -0.85,
        np.c_[x + group, np.where(group, noise, noise.clip(0.2))],
    )

    class Blind(Hopeless):
        def solve(self, problem):
            learner = LogisticRegression().fit(X, y)
            learner.coef_, learner.intercept_ = np.array([[0.0, 1.0]]), np.array([-0.19])
            return Solution(
                SklearnModel(learner), 1, [], np.ones(len(problem.validation.constraints))
            )

    rule = eh.Parity("selection_rate", "g", gap=0.03)
    model = eh.FairClassifier(LogisticRegression(), rules=rule, solver=Blind(), holdout=0, margin=0)
    model.fit(X, y, sensitive_features={"g": group})
    even = X[:, 1] > 0.2
    assert gap(even, group) <= rule.gap and (even == y).mean() < y.mean() - 0.05
    assert not model.result_.met


def test_scores_that_run_backwards_are_warned_of(table):
    class Backwards(Heedless):
        def solve(self, problem):
            (solution := super().solve(problem)).model.estimator.coef_ *= -1
            return replace(solution, multipliers=0 * solution.multipliers)

    rule = eh.Parity("selection_rate", "sex", gap=0.9)
    with pytest.warns(eh.ModelWarning, match="rank people backwards"):
        fit(table, rule, LogisticRegression(), table.numbers, solver=Backwards())
