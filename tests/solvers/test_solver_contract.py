"""What every solver promises."""

import pickle
from itertools import product

import numpy as np
import pytest
from helpers import booster, gap, loans
from sklearn.linear_model import LogisticRegression
from xgboost import XGBClassifier

import evenhand as eh
from evenhand.solvers import BestResponse, Boosting, Cutoffs, Gradient, Reweighting

SETUPS = {
    "boosting, LightGBM": (booster(n_estimators=60), Boosting()),
    "boosting, XGBoost": (XGBClassifier(n_estimators=60, max_depth=3), Boosting()),
    "guided, logistic": (LogisticRegression(), Reweighting()),
    "guided, LightGBM": (booster(), Reweighting()),
    "bisection, logistic": (LogisticRegression(), Reweighting(search="bisection")),
    "best response": (LogisticRegression(), BestResponse()),
    "best response, shrunk": (
        LogisticRegression(),
        BestResponse(rounds=30, step=0.4, iterate="shrunk"),
    ),
    "gradient": (eh.torch.Classifier(steps=400), Gradient()),
    "cutoffs": (LogisticRegression(), Cutoffs()),
}
TIGHT = eh.Parity("selection_rate", "sex", gap=0.02)


@pytest.fixture(scope="module", params=SETUPS)
def make(request):
    estimator, solver = SETUPS[request.param]
    return lambda rules: eh.FairClassifier(estimator, rules=rules, solver=solver, margin=0)


@pytest.fixture(scope="module")
def held():
    return loans(2000, seed=1)


def train(model, table, held):
    return model.fit(
        table.numbers, table.y, sensitive_features=table.S, **held.validation(held.numbers)
    )


@pytest.fixture(scope="module")
def model(make, table, held):
    return train(make(TIGHT), table, held)


def decide(model, held, rows=slice(None)):
    return model.predict(held.numbers[rows], sensitive_features=held.S.iloc[rows])


def test_met_is_what_an_auditor_measures_by_hand(model, held):
    decisions = decide(model, held)
    assert model.result_.met
    assert gap(decisions, held.S.sex) <= 0.02
    assert (decisions == held.y).mean() > 0.7
    assert sum(step["chosen"] for step in model.result_.history) >= 1


def test_the_same_row_always_gets_the_same_decision(model, held):
    decisions = decide(model, held)
    np.testing.assert_array_equal(decide(model, held), decisions)
    np.testing.assert_array_equal(decide(model, held, slice(None, None, -1)), decisions[::-1])
    assert [decide(model, held, [row])[0] for row in range(40)] == list(decisions[:40])


def test_the_same_seed_gives_the_same_model(make, model, table, held):
    np.testing.assert_array_equal(
        decide(train(make(TIGHT), table, held), held), decide(model, held)
    )


def test_it_survives_an_archive_and_a_pickle(model, held, tmp_path):
    eh.save(model, tmp_path / "model")
    for copy in (eh.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(decide(copy, held), decide(model, held))
        assert str(copy.result_) == str(model.result_)
        assert copy.rules_ == model.rules_


def test_an_impossible_rule_is_not_met_and_is_named(make, table, held):
    with pytest.warns(
        eh.UnmetRulesWarning, match=r"error_rate by sex: at most 0.01: NOT met \(worst 0\.[23]"
    ):
        model = train(make(eh.Bound("error_rate", "sex", at_most=0.01)), table, held)
    assert not model.result_.met


def test_it_comes_near_the_exact_optimum_of_a_small_problem(make):
    """Two groups at 12 levels of merit each. The best rule takes each group's top levels."""
    group, level = np.repeat(list(product((0, 1), range(12))), 200, axis=0).T
    chance = 1 / (1 + np.exp(-0.6 * (level - 7.5 + 4 * group)))
    y = np.tile(np.arange(200), 24) < 200 * chance
    cuts = [level >= np.where(group, b, a) for a, b in product(range(13), repeat=2)]
    optimum = max((cut == y).mean() for cut in cuts if gap(cut, group) <= 0.1)
    assert max((cut == y).mean() for cut in cuts) > optimum + 0.02, "the rule must bind"
    X = np.column_stack([group, (level - 6) / 3])
    model = make(eh.Parity("selection_rate", "sex", gap=0.1)).set_params(holdout=0)
    decisions = model.fit(X, y, sensitive_features=group).predict(X, sensitive_features=group)
    assert gap(decisions, group) <= 0.1
    assert optimum - 0.01 <= (decisions == y).mean() <= optimum
