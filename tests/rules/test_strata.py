"""A rule that must hold within each stratum, against loops over the strata and a general solver."""

from dataclasses import dataclass

import numpy as np
import pytest
from helpers import booster, bound, gap, loans
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog, minimize

import evenhand as eh
from evenhand.rules.groupings.base import Binding, Grouping, Strata
from evenhand.rules.groupings.plain import Cross, groups_in_strata
from evenhand.rules.rates.function import rates_of
from evenhand.rules.rates.layouts import Groups, Matrix

REGIONS, SEXES, ROWS = ["north", "south", "west"], ["f", "m"], 240


@dataclass(frozen=True)
class Within(Grouping):
    """The values of the first column, compared within each value of the second."""

    columns: tuple[str, str]

    @property
    def discrete_axes(self):
        return self.columns[:1]

    def describe(self):
        return " within ".join(self.columns)

    def locate(self, known, sensitive, counts):
        fixed, groups = Cross(self.columns[0]).locate(known, sensitive, counts)
        return type(fixed)(self, fixed.levels, fixed.codes), groups

    def bind(self, metric, known, rows):
        fixed, groups = self.locate(known, rows.sensitive, rows.counts)
        names, strata = Cross(self.columns[1]).locate(None, rows.sensitive, rows.counts)
        inner = [*groups.members(), *([True] if rows.with_overall else [])]
        members = np.array([stratum & group for stratum in strata.members() for group in inner])
        layout = Matrix.of_pairs(*np.nonzero(members), members.shape)
        stratified = Groups(layout, np.arange(len(rows.labels)), len(members))
        return Binding(
            fixed,
            rates_of(metric, stratified, rows.labels, rows.row_weights),
            Strata(groups_in_strata(names.names(), fixed, rows.with_overall)),
        )


BY = Within(("region", "sex"))
PAIRWISE = [{"gap": 0.15}, {"ratio": 0.75}]
REFERENCED = [
    {"gap": 0.1, "against": "overall"},
    {"ratio": 0.85, "against": "overall", "side": "below"},
    {"gap": 0.05, "against": {"region": "south"}, "side": "above"},
    {"ratio": 0.8, "against": {"region": "west"}},
]
seeds, few = st.integers(0, 10_000), settings(max_examples=8)


def each(forms):
    return pytest.mark.parametrize("form", forms, ids=str)


class Case:
    """Random weighted rows and soft decisions, with the selection rates worked out by hand."""

    def __init__(self, seed, form, metric="selection_rate"):
        _, y, S = loans(ROWS, seed)
        self.random = np.random.default_rng(seed)
        weights, self.decisions = self.random.uniform([[0.5], [0]], [[1.5], [1]], (2, ROWS))
        self.constraints = bound([eh.Parity(metric, BY, **form)], y, S, weights)
        self.form = self.constraints.rules[0].form
        self.point = self.constraints.linearize(self.decisions)
        self.violations = self.constraints.violations(self.point)

        def rate(rows):
            return np.average(self.decisions[rows], weights=weights[rows])

        inner = [S.region == region for region in REGIONS]
        inner += [True] if form.get("against") == "overall" else []
        self.rates = np.array([[rate((S.sex == sex) & rows) for rows in inner] for sex in SEXES])


def references(rates, group, against):
    if against is None:
        return np.delete(rates, group)
    return [rates[-1] if against == "overall" else rates[REGIONS.index(against["region"])]]


def past_the_bound(rate, reference, form):
    """By side, in the unit of the rule's bound."""
    if "gap" in form:
        past = {"above": rate - reference - form["gap"], "below": reference - rate - form["gap"]}
    else:
        ratios = {"above": reference / rate, "below": rate / reference}
        past = {side: form["ratio"] - min(ratio, 1) for side, ratio in ratios.items()}
    return past[form["side"]] if "side" in form else max(past.values())


@each(PAIRWISE + REFERENCED)
@few
@given(seed=seeds)
def test_each_group_is_compared_within_its_own_stratum(seed, form):
    case = Case(seed, form)
    expected = [
        max(past_the_bound(rate, other, form) for other in references(rates, group, against))
        for rates in case.rates
        for group, rate in enumerate(rates)
        for against in [form.get("against")]
    ]
    status = case.form.comparison.status(case.point[0])
    np.testing.assert_allclose(status.violation, expected, atol=1e-12)
    broken = case.violations.reshape(-1, *case.rates.shape).max(axis=(0, 2)) > 1e-12
    assert list(broken) == list(np.reshape(expected, case.rates.shape).max(axis=1) > 1e-12)


@each(REFERENCED)
@few
@given(seed=seeds)
def test_constraints_against_a_reference_by_hand(seed, form):
    case, ratio, limit = Case(seed, form), form.get("ratio", 1), form.get("gap", 0)
    reference = np.array([references(rates, None, form["against"]) for rates in case.rates])
    sides = {"above": ratio * case.rates - reference, "below": ratio * reference - case.rates}
    expected = np.ravel([h - limit for side, h in sides.items() if form.get("side", side) == side])
    np.testing.assert_allclose(case.violations, expected, atol=1e-12)
    matrix, offset = case.form.linear_form()
    np.testing.assert_allclose(matrix @ case.point[0].values + offset, expected, atol=1e-12)
    assert not case.form.centre_coefficients().any()


@each(PAIRWISE)
@few
@given(seed=seeds)
def test_each_stratum_has_the_centre_that_a_linear_program_finds(seed, form):
    """The program minimises the sum over the strata of each one's worst constraint."""
    case = Case(seed, form)
    (matrix, offset), of_centres = case.form.linear_form(), case.form.centre_coefficients()
    fixed = matrix @ case.point[0].values + offset
    stratum = np.tile(np.repeat(np.eye(2), 3, axis=0), (2, 1))
    best = linprog([0, 0, 1, 1], np.hstack([of_centres, -stratum]), -fixed, bounds=(None, None)).x
    np.testing.assert_allclose(case.violations, fixed + of_centres @ best[:2], atol=1e-8)
    ratio, high, low = form.get("ratio", 1), case.rates.max(axis=1), case.rates.min(axis=1)
    worst = (ratio * high - low - form.get("gap", 0)) / (1 + ratio)
    np.testing.assert_allclose(best[2:], worst, atol=1e-8)


@each(PAIRWISE + REFERENCED)
@few
@given(seed=seeds, metric=st.sampled_from(["selection_rate", "recall", "precision"]))
def test_costs_are_the_derivative_of_the_weighted_violations(seed, metric, form):
    case = Case(seed, form, metric)
    constraints, move = case.constraints, 1e-6 * case.random.normal(size=ROWS)
    size = len(constraints)
    multipliers = constraints.project(case.random.random(size), np.ones(size))
    up, down = (
        constraints.violations(constraints.linearize(case.decisions + step))
        for step in (move, -move)
    )
    slope = constraints.costs(multipliers, case.point) @ move
    assert slope == pytest.approx(multipliers @ (up - down) / 2, rel=1e-4, abs=1e-13)


@each(PAIRWISE)
@few
@given(seed=seeds)
def test_projection_balances_each_stratum_by_itself(seed, form):
    case = Case(seed, form)
    wanted, gain = case.random.normal(size=12), case.random.uniform(0.5, 2, 12)

    def imbalance(multipliers):
        above, below = multipliers.reshape(2, 2, 3).sum(axis=2)
        return above - form.get("ratio", 1) * below

    nearest = minimize(
        lambda multipliers: ((multipliers - wanted) ** 2 / gain).sum(),
        np.zeros(12),
        bounds=[(0, None)] * 12,
        constraints={"type": "eq", "fun": imbalance},
        tol=1e-12,
    )
    np.testing.assert_allclose(case.constraints.project(wanted, gain), nearest.x, atol=1e-4)


def test_training_closes_the_gap_within_strata_and_leaves_that_between_them():
    random = np.random.default_rng(0)
    group, stratum = random.random((2, 4000)) < 0.5
    X = np.column_stack([group, stratum, random.normal(size=4000)])
    tilt = np.where(group == stratum, 0.7, -0.7)  # opposite in the two strata, so that it cancels
    y = 2 * X[:, 2] + tilt + 2 * stratum - 1 + random.logistic(size=4000) > 0
    rule = eh.Parity("selection_rate", Within(("group", "stratum")), gap=0.05)
    model = eh.FairClassifier(booster(), rules=rule, holdout=0, margin=0)
    decisions = model.fit(X, y, sensitive_features={"group": group, "stratum": stratum}).predict(X)
    for rows in (stratum, ~stratum):
        assert gap(decisions[rows], group[rows]) <= 0.05 < gap(y[rows], group[rows])
    assert gap(decisions, stratum) > gap(y, stratum) / 2
