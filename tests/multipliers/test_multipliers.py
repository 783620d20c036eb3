"""Each multiplier model with each solver, the kinds of iterate, and Theorem 1."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from helpers import GAP, Loans, assert_near_the_best, booster, bound, fit, gap, loans
from scipy import sparse
from scipy.optimize import linprog
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import evenhand as eh
from evenhand.data.tables import DataTable
from evenhand.models.mixtures import RowHash
from evenhand.multipliers import Common, Linear, Network, Shared, Table
from evenhand.rules.constraints.features import default_features
from evenhand.solvers import BestResponse, Boosting, Gradient
from evenhand.solvers.mixing import shrink

may_miss = pytest.mark.filterwarnings("ignore::evenhand.UnmetRulesWarning")
"""For tests of a last iterate or a mixture, which may end just outside the bound."""

FLOOR = eh.Parity(
    "selection_rate", eh.Intersections("sex", "region"), gap=0.02, against="overall", side="below"
)
SOLVERS = {
    "boosting": (booster(n_estimators=60), Boosting),
    "best response": (LogisticRegression(), partial(BestResponse, rounds=25)),
    "gradient": (eh.torch.Classifier(steps=450), Gradient),
}
MODELS = {
    "table": Table(),
    "shared by a column": Shared("sex"),
    "shared by a function": Shared(lambda table: ["=f" in group for group in table["group"]]),
    "linear": Linear(),
    "own features": Linear(features=lambda table: [["=f" in group] for group in table["group"]]),
    "network": Network((16, 16)),
    # Lazy layers draw their weights from the seed of the fit.
    "own module": torch.nn.Sequential(
        torch.nn.LazyLinear(8), torch.nn.Tanh(), torch.nn.LazyLinear(1)
    ),
}


def trained(table, solver, multipliers, rule, iterate="best"):
    estimator, make = SOLVERS[solver]
    solver = make(multipliers=multipliers, iterate=iterate)
    return fit(table, rule, estimator, table.numbers, solver=solver, holdout=0, margin=0)


@pytest.fixture(scope="module")
def alike():
    """The same people in both regions, so that even multipliers that tell only sex can meet FLOOR."""
    X, y, S = loans(1000)
    regions = pd.concat([S.assign(region=name) for name in ("north", "south")], ignore_index=True)
    return Loans(pd.concat([X, X], ignore_index=True), np.tile(y, 2), regions)


@may_miss
@pytest.mark.parametrize(("solver", "model"), list(product(SOLVERS, MODELS)))
@pytest.mark.slow("(?i)gradient")
def test_each_model_meets_the_rule_with_each_solver(alike, solver, model):
    decisions = trained(alike, solver, MODELS[model], FLOOR).predict(alike.numbers)
    rates = alike.S.assign(selected=decisions).groupby(["sex", "region"]).selected.mean()
    assert decisions.mean() - rates.min() <= FLOOR.gap  # a plain model: 0.19
    assert_near_the_best(decisions, FLOOR, alike)


@may_miss
@pytest.mark.parametrize("solver", SOLVERS)
def test_a_common_multiplier_keeps_the_constraints_on_average(table, solver):
    rule = eh.Bound("recall", "sex", at_least=0.9)
    violations = trained(table, solver, Common(), rule, "last").result_.audit.to_frame().violation
    assert violations.mean() == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_small_radius_leaves_the_rules_unmet(table, solver):
    with pytest.warns(eh.UnmetRulesWarning):
        model = trained(table, solver, Table(radius=0.01), GAP, "last")
    assert gap(model.predict(table.numbers), table.S.sex) > 0.2


def test_default_features_tell_all_constraints_apart(table):
    groupings = [
        "sex",
        eh.Thresholds("age"),
        eh.Intersections("sex", "region"),
        lambda S: {"a": S.age > 30, "b": S.age < 60},
    ]
    constraints = bound([eh.Parity("recall", by, gap=0.1) for by in groupings], table.y, table.S)
    features = default_features(constraints)
    assert len(np.unique(features, axis=0)) == len(constraints)
    assert (features.min(), features.max()) == (0, 1)


@may_miss
@pytest.mark.slow
def test_theorem_1_with_an_exact_best_response():
    """X names one of 6 cells, so a tree answers exactly, and an LP gives the constrained optimum."""
    cell = np.repeat(np.arange(6), 100)
    chance, group = np.array([0.1, 0.3, 0.45, 0.4, 0.7, 0.9]), cell >= 3
    y = np.tile(np.arange(100), 6) < 100 * chance[cell]
    slopes = (
        np.repeat([[1, -1], [-1, 1]], 3, axis=1) / 6
    )  # each group's rate minus the overall rate
    optimum = chance.mean() + linprog((1 - 2 * chance) / 6, slopes, [0.02] * 2, bounds=(0, 1)).fun
    rounds, radius, largest = 400, 2.0, 0.75  # no vector of violations is longer than that
    step = radius / (largest * np.sqrt(rounds))
    solver = BestResponse(
        multipliers=Table(radius=radius), rounds=rounds, step=step, iterate="mixture"
    )
    rule = eh.Parity("selection_rate", "g", gap=0.02, against="overall", side="above")
    model = eh.FairClassifier(
        DecisionTreeClassifier(), rules=rule, solver=solver, holdout=0, margin=0
    )
    model.fit(cell[:, None], y, sensitive_features=group)
    q = model.predict(np.repeat(np.arange(6), 20_000)[:, None], draw=0).reshape(6, -1).mean(axis=1)

    regret = radius * largest / np.sqrt(rounds)  # of projected gradient ascent: R * epsilon
    violation = np.linalg.norm(np.maximum(slopes @ q - 0.02, 0))
    assert (chance + q * (1 - 2 * chance)).mean() <= optimum + regret
    assert violation <= (optimum - np.minimum(chance, 1 - chance).mean() + regret) / radius
    assert violation < 0.02 < (slopes @ (chance > 0.5) - 0.02).max()


def test_shrinking_is_the_lp_optimum_by_hand():
    errors, violations = np.array([0.1, 0.3, 0.25, 0.5]), np.array([[0.3, -0.1, 0.1, -0.2]])
    np.testing.assert_allclose(
        shrink(errors, violations, np.zeros((1, 0))), [0.25, 0.75, 0, 0], atol=1e-6
    )
    np.testing.assert_allclose(
        shrink(errors, violations + 1, np.zeros((1, 0))), [0, 0, 0, 1], atol=1e-6
    )


@may_miss
@pytest.mark.parametrize("iterate", ["best", "balanced", "last", "mixture", "shrunk"])
def test_each_iterate_is_judged_on_the_decisions_that_it_gives(table, iterate):
    solver = BestResponse(rounds=12, step=2.0, iterate=iterate)
    model = fit(table, GAP, booster(n_estimators=10), solver=solver, holdout=0, margin=0)
    decisions, chosen = (
        model.predict(table.X),
        [s["step"] for s in model.result_.history if s["chosen"]],
    )
    assert model.result_.audit.measures()["max"] == pytest.approx(
        gap(decisions, table.S.sex) - 0.05
    )
    np.testing.assert_array_equal(
        model.predict(pl.from_pandas(table.X.iloc[::-1, ::-1])), decisions[::-1]
    )
    assert len(chosen) in {"mixture": [12], "shrunk": [1, 2, 3]}.get(iterate, [1])
    assert (model.predict(table.X, draw=1) != decisions).any() == (len(chosen) > 1)
    assert model.result_.met or iterate != "shrunk"


def test_the_hash_is_uniform_canonical_and_pinned():
    def coins(X, seed=7):
        return RowHash.for_rows(DataTable(X, "X"), seed).of(DataTable(X, "X"))

    X = np.column_stack([np.arange(20_000) % 200, np.arange(20_000) // 200])
    counts = np.histogram(1 / (1 + np.exp(-coins(X))), 10, (0, 1))[0]
    assert abs(counts - 2000).max() < 150
    assert abs(np.corrcoef(coins(X), coins(X, seed=8))[0, 1]) < 0.03
    for same in (X.astype(np.float32), sparse.csr_array(X), pd.DataFrame(X), np.where(X, X, -0.0)):
        np.testing.assert_array_equal(coins(same), coins(X))
    pinned = coins(pd.DataFrame({"a": [1.5, np.nan], "b": ["x", None]}))
    np.testing.assert_allclose(
        pinned, [-0.648806, -0.246129], atol=1e-6
    )  # stored models depend on these


def test_violation_measures_by_hand():
    decisions = np.concatenate([np.arange(10) < hits for hits in (8, 7, 2)])
    rule = eh.Bound("selection_rate", "g", at_most=0.5)
    report = eh.audit(rule, None, decisions, sensitive_features=np.repeat(list("abc"), 10))
    expected = {
        "max": 0.3,
        "mean": 0.2 / 3,
        "l1": 0.5,
        "l2_squared": 0.13,
        "p50": 0.2,
        "transformed": 0.5,
    }
    assert report.measures([50], features=[[1, 0], [1, 1], [0, 1]], p=1) == pytest.approx(expected)


def test_bad_choices_are_named(table):
    for solver, message in [
        (Boosting(multipliers="table"), "multipliers must be"),
        (Boosting(multipliers=Shared("sx")), "Did you mean 'sex'"),
        (Boosting(multipliers=Linear(features=np.ones((3, 2)))), "3 entries for 4 constraints"),
        (Gradient(), "Gradient solver cannot train LGBMClassifier"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            fit(table, solver=solver)
    with pytest.raises(ValueError, match="linear in the decisions"):
        fit(table, eh.Bound("precision", at_least=0.8), solver=BestResponse(iterate="shrunk"))


@may_miss
@pytest.mark.parametrize("multipliers", [Common(), Network()])
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.slow
def test_narrow_and_wide_models_settle_on_one_two_sided_rule(table, solver, multipliers):
    decisions = trained(table, solver, multipliers, GAP).predict(table.numbers)
    assert gap(decisions, table.S.sex) <= GAP.gap
    assert_near_the_best(decisions, GAP, table)


@may_miss
@pytest.mark.parametrize("iterate", ["last", "best"])
@pytest.mark.slow
def test_a_multiplier_network_settles_on_correlated_features(iterate):
    """The groups follow a factor that all features share. The contrast x3 - x4 is free of it."""
    random = np.random.default_rng(0)
    X = 0.84 * random.normal(size=(2000, 1)) + 0.55 * random.normal(size=(2000, 8))
    contrast = X[:, 3] - X[:, 4]
    y = X[:, 0] + 0.5 * X[:, 1] + 2 * contrast + 0.5 * random.normal(size=2000) > 1
    by = eh.Thresholds("a", "b", "c", levels=5, min_size=100)
    model = eh.FairClassifier(
        eh.torch.Classifier(steps=400),
        rules=eh.Parity("selection_rate", by, gap=0.1, against="overall"),
        solver=Gradient(multipliers=Network(), iterate=iterate),
        holdout=0,
        margin=0,
    )
    model.fit(X, y, sensitive_features=pd.DataFrame(X[:, :3], columns=["a", "b", "c"]))
    fair_error = min(
        np.mean((contrast > cut) != y) for cut in np.linspace(0, 1, 21)
    )  # a constant: 0.3
    late = pd.DataFrame(model.result_.history)[100:200]
    assert late.error.median() <= fair_error + 0.03
    assert 1 - model.score(X, y) <= fair_error + 0.01
    assert late.violation.min() <= (0 if iterate == "best" else 0.05)
