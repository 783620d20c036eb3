"""Verdicts by simulation, certificates, prices, conflicts and the frontier."""

from bisect import bisect
from functools import partial
from itertools import permutations

import numpy as np
import pytest
from helpers import GAP, booster, fit, gap, loans
from matplotlib.figure import Figure
from scipy.stats import beta, binom
from sklearn.linear_model import LogisticRegression

import evenhand as eh

RATE = eh.Parity("selection_rate", "g", gap=0.1)


def verdicts(rule, rates, size, trials, weighted=False):
    random, found = np.random.default_rng(0), []
    for _ in range(trials):
        group = random.integers(len(rates), size=size * len(rates))
        decisions = random.random(len(group)) < np.asarray(rates)[group]
        weights = random.lognormal(size=len(group)) if weighted else None
        found.append(
            eh.audit(rule, None, decisions, sensitive_features=group, sample_weight=weights).verdict
        )
    return np.array(found)


@pytest.mark.parametrize(
    ("rule", "rates", "weighted"),
    [
        (RATE, [0.45, 0.55], False),
        (RATE, [0.45, 0.55] * 20, False),
        (RATE, [0.45, 0.55], True),
        (eh.Parity("selection_rate", "g", ratio=0.8), [0.16, 0.2], False),
        (eh.Parity("selection_rate", "g", gap=0.05, against="overall"), [0.45, 0.55], False),
    ],
)
def test_on_the_bound_either_verdict_is_rare(rule, rates, weighted):
    found = verdicts(rule, rates, 600, 200, weighted)
    assert (found == "violated").mean() <= 0.05
    assert (found == "confirmed").sum() <= binom.isf(0.01, 200, 0.05)


def test_the_exact_chance_of_confirming_a_gap_on_the_bound_is_the_risk():
    """For each count of one group, the counts of the other that confirm are found by bisection."""

    def is_open(first, second):
        decisions = np.r_[np.arange(150) < first, np.arange(150) < second]
        return eh.audit(rule, None, decisions, sensitive_features=groups).verdict != "confirmed"

    rule, groups, chance = eh.Parity("selection_rate", "g", gap=0.2), np.repeat([0, 1], 150), 0
    for first in range(38, 83):
        last = first - 1 + bisect(range(first, first + 31), False, key=partial(is_open, first))
        chance += binom.pmf(first, 150, 0.4) * binom.cdf(last, 150, 0.6)
    assert 0.03 < chance <= 0.05


def test_the_audit_has_power():
    assert (verdicts(RATE, [0.4, 0.5, 0.5, 0.6], 1500, 60) == "violated").mean() >= 0.9
    assert (verdicts(RATE, [0.5] * 4, 1500, 60) == "confirmed").mean() >= 0.9


@pytest.mark.parametrize("groups", [6, 60])
def test_verdicts_against_a_test_of_every_pair(groups):
    random = np.random.default_rng(groups)
    n = random.integers(2000, 8000, groups)
    hits = random.binomial(n, np.r_[0.35, 0.65, random.uniform(0.42, 0.58, groups - 2)])
    alpha, p = 0.05 / (groups * (groups - 1)), hits / n
    down, up = p - beta.ppf(alpha, hits, n - hits + 1), beta.isf(alpha, hits + 1, n - hits) - p
    refuted, open_ = np.zeros((2, groups), bool)
    for a, b in permutations(range(groups), 2):
        refuted[[a, b]] |= p[a] - p[b] - np.hypot(down[a], up[b]) > 0.22
        open_[[a, b]] |= p[a] - p[b] + np.hypot(up[a], down[b]) > 0.22
    exact = np.select([refuted, open_], ["violated", "inconclusive"], "confirmed")
    decisions = np.concatenate([np.arange(size) < k for size, k in zip(n, hits, strict=True)])
    rule = eh.Parity("selection_rate", "g", gap=0.22)
    ours = (
        eh.audit(rule, None, decisions, sensitive_features=np.repeat(np.arange(groups), n))
        .to_frame()
        .verdict
    )
    assert ((ours == exact) | (ours == "inconclusive")).all()
    assert (ours == exact).mean() >= (1 if groups <= 32 else 0.9)
    assert len(set(ours)) == 3


def test_the_rows_said_to_be_needed_do_settle_it():
    def report(size):
        decisions = np.r_[np.arange(size) < 0.5 * size, np.arange(size) < 0.55 * size]
        return eh.audit(RATE, None, decisions, sensitive_features=np.repeat([0, 1], size))

    needed = report(200).to_frame(rows_needed=True).rows_needed[0]
    assert report(int(0.7 * needed)).verdict == "inconclusive"
    assert report(int(1.1 * needed)).verdict == "confirmed"


@pytest.mark.parametrize(
    ("estimator", "solver"),
    [
        (booster(), None),
        (LogisticRegression(), None),
        (LogisticRegression(), eh.solvers.Cutoffs()),
        (LogisticRegression(), eh.solvers.BestResponse(rounds=20)),
        (eh.torch.Classifier(steps=300), None),
    ],
)
@pytest.mark.slow("estimator4")
def test_every_solver_can_be_certified(estimator, solver, tmp_path):
    table, new = loans(12_000), loans(50_000, seed=1)
    model = fit(
        table,
        eh.Parity("selection_rate", "sex", gap=0.12),
        estimator,
        table.numbers,
        solver=solver,
        confidence=0.95,
    )
    eh.save(model, tmp_path / "model")
    assert eh.load(tmp_path / "model").result_.certified
    assert model.result_.certificate.to_frame().n.sum() == 3000
    assert gap(model.predict(new.numbers, sensitive_features=new.S), new.S.sex) < 0.12


def test_the_certificates_rows_do_not_touch_the_model(table):
    class Spy(LogisticRegression):
        def fit(self, X, y, sample_weight=None):
            seen.update(X[:, 0])
            return super().fit(X, y, sample_weight)

    seen = set()
    model = fit(table, GAP, Spy(), table.numbers, holdout=0, confidence=0.95)
    untouched = ~np.isin(table.numbers[:, 0], list(seen))
    assert untouched.sum() == 750
    changed = table._replace(y=np.where(untouched, 1 - table.y, table.y))
    again = fit(
        changed,
        GAP,
        Spy(),
        table.numbers * np.where(untouched, -3, 1)[:, None],
        holdout=0,
        confidence=0.95,
    )
    np.testing.assert_array_equal(again.estimator_.coef_, model.estimator_.coef_)


def test_too_few_rows_certify_nothing_and_are_named(table):
    result = fit(
        table, eh.Parity("selection_rate", ["sex", "region"], gap=0.15), confidence=0.95
    ).result_
    assert (result.met, result.certified) == (True, False)
    assert "'sex=f, region=west', with" in str(result)
    assert "is too small to confirm" in str(result)


def test_a_large_group_is_not_called_too_small_for_its_partner(table):
    rare = table._replace(S=table.S.assign(sex=np.where(np.arange(len(table.y)) % 20, "m", "f")))
    said = str(fit(rare, eh.Parity("selection_rate", "sex", gap=0.12), confidence=0.95).result_)
    assert said.count("too small to confirm") == 1
    assert "is not confirmed against the smaller groups" in said


@pytest.mark.slow
def test_a_price_is_what_a_looser_bound_buys():
    table = loans(30_000)
    results = [
        fit(
            table,
            [eh.Parity("selection_rate", "sex", gap=bound), eh.Bound("recall", at_least=0.1)],
            LogisticRegression(),
            table.numbers,
            holdout=0,
            margin=0,
        ).result_
        for bound in (0.05, 0.1, 0.15)
    ]
    errors = [
        next(step["error"] for step in result.history if step["chosen"]) for result in results
    ]
    frame = results[1].to_frame()
    assert frame.price[0] == pytest.approx((errors[0] - errors[2]) / 0.1, rel=0.3)
    assert list(frame.binds) == [True, False]


def test_a_conflict_names_the_rules_that_bind_with_bounds_that_hold(table):
    rules = [
        eh.Bound("selection_rate", at_most=0.2),
        eh.Bound("recall", at_least=0.8),
        eh.Parity("accuracy", "region", gap=0.9),
    ]
    with pytest.warns(
        eh.UnmetRulesWarning, match="selection_rate: at most 0.2.*recall: at least 0.8"
    ) as caught:
        model = fit(table, rules, holdout=0)
    assert "accuracy by region" not in str(caught[0].message)
    reached = model.result_.to_frame().reached
    nearest = [
        eh.Bound("selection_rate", at_most=reached[0]),
        eh.Bound("recall", at_least=reached[1]),
    ]
    assert eh.audit(nearest, table.y, model.predict(table.X)).met


def test_gains_and_losses_are_against_the_plain_model(table):
    rules = [GAP, eh.Bound("selection_rate", at_most=0.2)]
    result = fit(table, rules, holdout=0, baseline=True).result_
    plain = fit(table, ()).predict(table.X)
    np.testing.assert_allclose(
        result.changes().plain[:2], [plain[table.S.sex == sex].mean() for sex in "fm"]
    )
    assert result.n_fits == 2
    assert "levelling down alone" in str(result)


@pytest.mark.parametrize("n_jobs", [None, 2])
@pytest.mark.slow("2")
def test_the_frontier_runs_from_the_plain_model_past_the_rules(n_jobs):
    table, held = loans(4000), loans(3000, seed=1)
    model = eh.FairClassifier(
        booster(), rules=[eh.Parity("selection_rate", "sex", gap=0.1)], margin=0
    )
    found = eh.frontier(
        model,
        table.X,
        table.y,
        points=5,
        n_jobs=n_jobs,
        sensitive_features=table.S,
        **held.validation(),
    )
    frame = found.to_frame()
    gaps = [gap(point.predict(held.X), held.S.sex) for point in found.models]
    np.testing.assert_allclose(frame.violation + 0.1, gaps)
    np.testing.assert_allclose(
        frame.accuracy, [point.score(held.X, held.y) for point in found.models]
    )
    assert gaps == sorted(gaps, reverse=True)
    assert list(frame.met) == [False, False, False, True, True]
    assert len(found.plot(Figure().subplots()).lines[0].get_xdata()) == 5
    assert not hasattr(model, "result_")
