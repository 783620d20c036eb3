"""Violations and costs against arithmetic by hand and finite differences."""

import numpy as np
import pytest
from helpers import bound, loans
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.optimize import minimize

import evenhand as eh
from evenhand.rules.rates.metrics import BUILT_IN, span

seeds = st.integers(0, 10_000)
FORMS = [
    {"gap": 0.1},
    {"ratio": 0.8},
    {"gap": 0.05, "against": "overall"},
    {"ratio": 0.9, "against": "overall", "side": "below"},
    {"gap": 0.05, "against": {"region": "west"}, "side": "above"},
    {"ratio": 0.9, "against": {"region": "west"}},
]


def case(seed, metric, form):
    assume("gap" in form or span(BUILT_IN[metric])[0] >= 0)
    _, y, S = loans(120, seed)
    random = np.random.default_rng(seed)
    weights = random.uniform(0.5, 1.5, len(y))
    rules = [
        eh.Parity(metric, "region", **form),
        eh.Bound(metric, "sex", at_least=0.2, at_most=0.7),
    ]
    return bound(rules, y, S, weights), random


@given(seeds, st.sampled_from(list(BUILT_IN)), st.sampled_from(FORMS))
def test_costs_are_the_derivative_of_the_priced_violations(seed, metric, form):
    constraints, random = case(seed, metric, form)
    decisions, move = random.uniform(0.2, 0.8, 120), 1e-6 * random.normal(size=120)
    multipliers = constraints.project(random.random(len(constraints)), np.ones(len(constraints)))
    up, down = (constraints.violations(constraints.linearize(decisions + m)) for m in (move, -move))
    costs = constraints.costs(multipliers, constraints.linearize(decisions))
    assert costs @ move == pytest.approx(multipliers @ (up - down) / 2, rel=1e-4, abs=1e-13)


@given(seeds, st.sampled_from(list(BUILT_IN)), st.sampled_from(FORMS))
def test_violations_and_the_audit_agree_on_what_is_kept(seed, metric, form):
    constraints, random = case(seed, metric, form)
    at = constraints.linearize(random.random(120) < 0.5)
    for rule, reading, part in zip(
        constraints.rules, at, constraints.split(constraints.violations(at)), strict=True
    ):
        assert (part.max() <= 0) == rule.form.comparison.status(reading).met


@given(seeds, st.sampled_from(FORMS[:2]))
def test_projection_is_the_nearest_balanced_point(seed, form):
    _, y, S = loans(120, seed)
    constraints = bound([eh.Parity("selection_rate", "region", **form)], y, S)
    random = np.random.default_rng(seed)
    wanted, gain = random.normal(size=6), random.uniform(0.5, 2, 6)
    balance = {"type": "eq", "fun": lambda x: x[:3].sum() - form.get("ratio", 1) * x[3:].sum()}
    nearest = minimize(
        lambda x: ((x - wanted) ** 2 / gain).sum(),
        np.zeros(6),
        bounds=[(0, None)] * 6,
        constraints=balance,
        tol=1e-12,
    )
    np.testing.assert_allclose(constraints.project(wanted, gain), nearest.x, atol=1e-4)


def test_costs_reproduce_omnifairs_weights_for_statistical_parity():
    y, g = np.array([0, 1, 0, 1, 1]), np.array(["a", "a", "b", "b", "b"])
    constraints = bound([eh.Parity("selection_rate", "g", gap=0)], y, {"g": g})
    raise_a = 0.1 * np.array([0.0, 1, 1, 0])  # b is bounded from above, a from below
    signed = 1 - 2 * y + 5 * constraints.costs(raise_a, constraints.linearize(y > 0))
    np.testing.assert_allclose(
        abs(signed), [1 - 0.5 / 2, 1 + 0.5 / 2, 1 + 0.5 / 3, *[1 - 0.5 / 3] * 2]
    )


def false_omission_rate(y_true, y_pred):
    return -1.0 * (y_true == 0) / (y_pred == 0).sum(), 1


def test_a_coefficient_function_gives_the_built_in_values_and_slopes():
    _, y, S = loans(2000)
    decisions = np.random.default_rng(0).random(2000) < 0.3 + 0.4 * y
    found = []
    for metric in ("false_omission_rate", false_omission_rate):
        constraints = bound([eh.Parity(metric, "sex", gap=0.01)], y, S)
        at = constraints.linearize(decisions)
        found.append((constraints.violations(at), constraints.costs(np.array([1.0, 0, 0, 1]), at)))
    np.testing.assert_allclose(found[1][0], found[0][0])
    np.testing.assert_allclose(found[1][1], found[0][1], rtol=0.01, atol=1e-12)
