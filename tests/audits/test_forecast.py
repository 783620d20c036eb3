"""Forecasts, against closed forms and against audits of rows from known populations."""

import json
import time
import warnings
from dataclasses import replace

import numpy as np
import pytest
from helpers import GAP, booster, fit, loans
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

import evenhand as eh
from evenhand.audits.result import Role

RATE = eh.Parity("selection_rate", "g", gap=0.1)
CHANCES = ["holds", "met", "confirmed"]


def exactly(rules, rates, size):
    """The audit of groups of one size that have exactly these rates."""
    decisions = (np.arange(size) < np.round(np.c_[rates] * size)).ravel()
    groups = {"g": np.repeat(np.arange(len(rates)), size)}
    return eh.audit(rules, None, decisions, sensitive_features=groups)


def test_two_groups_get_the_chances_of_the_normal_law():
    audit, error = exactly(RATE, [0.4, 0.47], 1000), np.sqrt((0.24 + 0.47 * 0.53) / 1000)
    frame, new = audit.forecast(8000), error / 2
    assert list(frame.columns) == ["rule", *CHANCES, "rows_to_confirm"]
    assert list(frame.rule) == [str(RATE), "all rules"]
    both = np.hypot(error, new)
    expected = norm.cdf([0.03 / error, 0.03 / both, (0.03 - 1.645 * new) / both])
    np.testing.assert_allclose(frame[CHANCES], [expected] * 2, atol=0.02)
    assert audit.forecast().equals(audit.forecast(2000))


def test_the_rows_to_confirm_give_four_chances_in_five_and_are_printed():
    audit = exactly([RATE, eh.Bound("selection_rate", "g", at_least=0.365)], [0.4, 0.47], 1000)
    for at, rows in enumerate(audit.forecast().rows_to_confirm):
        assert audit.forecast(int(rows)).confirmed[at] == pytest.approx(0.8, abs=0.01)
    printed = int(str(audit).split("An audit of about ")[1].split()[0].replace(",", ""))
    assert rows <= printed <= 1.1 * rows
    assert f"hold for new people is {audit.as_dict()['forecast'][-1]['holds']:.0%}" in str(audit)


def test_no_number_of_rows_confirms_a_rule_that_is_as_likely_broken():
    audit = exactly(RATE, [0.4, 0.5], 1000)
    assert audit.forecast().holds[0] == pytest.approx(0.5, abs=0.03)
    assert audit.forecast().rows_to_confirm.isna().all()
    assert "No number of rows" in str(audit)


def test_a_looser_rule_on_the_same_rates_takes_nothing_from_the_chance_of_all():
    holds = exactly([RATE, RATE.amended(gap=0.11)], [0.4, 0.49], 1000).forecast().holds
    assert holds[0] == holds[2] < holds[1]


def population(random, rows, shifts, rule):
    g = random.integers(len(shifts), size=rows)
    score = random.normal(size=rows) + shifts[g]
    y, people = score + random.normal(size=rows), {"g": g, "h": random.integers(2, size=rows)}
    if rule.metric.of_scores:
        return eh.audit(rule, y, None, y_score=score, sensitive_features=people)
    return eh.audit(rule, y > 0, score > 0, y_score=score, sensitive_features=people)


slow = pytest.mark.slow
RULES = [
    (eh.Parity("selection_rate", "g", ratio=0.8), 3),
    (eh.Parity("recall", "g", gap=0.045, against="overall"), 2),
    pytest.param(eh.Parity("selection_rate", "g", gap=0.17), 8, marks=slow),
    pytest.param(eh.Parity("precision", "g", gap=0.09, against={"g": 0}), 3, marks=slow),
    pytest.param(eh.Parity("selection_rate", "g", gap=0.12, given="h"), 2, marks=slow),
    pytest.param(eh.Parity("selection_rate", "g", gap=0.09, top=0.3), 2, marks=slow),
    pytest.param(eh.Parity("selection_rate", "g", gap=0.12, top=(0.2, 0.5)), 2, marks=slow),
    pytest.param(eh.Parity("mean_score", "g", gap=0.25), 2, marks=slow),
    pytest.param(eh.Bound("selection_rate", "g", at_least=0.48), 3, marks=slow),
]


@pytest.mark.parametrize(("rule", "groups"), RULES, ids=str)
def test_a_large_sample_foretells_how_often_small_audits_pass(rule, groups):
    """Of 200 audits, a share has a standard error of up to 0.035. The large sample adds as much."""
    random, shifts = np.random.default_rng(0), np.linspace(0, 0.15, groups)
    forecast = population(random, 400_000, shifts, rule)
    for rows, column in ((800, "met"), (4000, "confirmed")):
        audits = [population(random, rows, shifts, rule) for _ in range(200)]
        share = np.mean([a.met if column == "met" else a.verdict == column for a in audits])
        assert 0.1 < share < 0.97
        assert forecast.forecast(rows)[column][0] == pytest.approx(share, abs=0.12)


@pytest.mark.parametrize(("groups", "gap"), [(30, 0.125), pytest.param(2000, 0.205, marks=slow)])
def test_the_chance_of_holding_is_calibrated_over_many_noisy_groups(groups, gap):
    """The observed rates nearly always break the rule, though the true ones often keep it."""
    random, rule, found = np.random.default_rng(0), RATE.amended(gap=gap), []
    for _ in range(60):
        true = random.normal(0.5, random.uniform(0, 0.06), groups)
        audit = exactly(rule, random.binomial(100, true) / 100, 100)
        found.append((audit.forecaster().holds, np.ptp(true) <= gap, audit.met))
    chance, held, met = np.transpose(found)
    assert met.mean() < 0.1
    assert chance.mean() == pytest.approx(held.mean(), abs=0.1)
    assert held[chance > 0.5].mean() > 0.75 > 0.25 > held[chance < 0.5].mean()


@pytest.mark.parametrize("groups", [40, 3000])
def test_one_odd_group_is_not_pooled_away(groups):
    rates = np.random.default_rng(0).binomial(200, 0.5, groups) / 200
    rule = RATE.amended(against="overall")
    assert exactly(rule, rates, 200).forecast().holds[0] > 0.9
    rates[17] = 0.25
    assert exactly(rule, rates, 200).forecast().holds[0] < 0.05


@pytest.mark.filterwarnings("ignore:Each of the")
def test_the_work_hardly_grows_with_the_groups():
    def seconds(groups):
        audit = exactly(RATE, np.random.default_rng(0).binomial(5, 0.5, groups) / 5, 5)
        start = time.process_time()
        assert audit.forecast().met[0] == 0
        return time.process_time() - start

    assert seconds(100_000) < 10 * seconds(500)


def test_rows_that_cannot_tell_give_no_chance():
    audit = exactly(RATE, [0.4, 0.4], 1000)
    assert replace(audit, role=Role.IN_SAMPLE).forecast()[CHANCES].isna().all(axis=None)
    undefined = exactly(eh.Parity("selection_rate", "g", ratio=0.8), [0, 0], 100)
    for one in (replace(audit, repeated=True), undefined):
        np.testing.assert_array_equal(one.forecast()[CHANCES], [[np.nan, np.nan, 0]] * 2)
        assert "Forecast" not in str(one)
        json.dumps(one.as_dict(), allow_nan=False)


def test_a_group_without_a_rate_is_never_confirmed():
    g = np.arange(9000) % 3
    rule, decisions = eh.Parity("recall", "g", gap=0.1), np.arange(9000) % 2
    forecast = eh.audit(rule, g > 0, decisions, sensitive_features={"g": g}).forecast(10**6)
    assert (forecast.met[0], forecast.confirmed[0]) == (1, 0)


@pytest.mark.parametrize(("unknown", "expected"), [(0.01, [1, 1, 1]), (0.3, [np.nan, 1, 0])])
def test_unknown_outcomes_count_at_their_worst(unknown, expected):
    random = np.random.default_rng(0)
    y, decisions, g = random.integers(2, size=(3, 20_000))
    y = np.where(random.random(len(y)) < unknown, np.nan, y)
    audit = eh.audit(eh.Parity("accuracy", "g", gap=0.1), y, decisions, sensitive_features={"g": g})
    np.testing.assert_allclose(audit.forecast()[CHANCES].iloc[0], expected, atol=0.01)


@pytest.mark.parametrize("rows", [0, -5, 2.5, "many", True])
def test_rows_must_be_a_count(rows):
    with pytest.raises((TypeError, ValueError), match="rows must be"):
        exactly(RATE, [0.4, 0.4], 10).forecast(rows)


def test_a_fit_allows_for_its_tuning_and_prints_its_chance(tmp_path):
    table = loans(30_000)
    model = fit(table, GAP, LogisticRegression(), table.numbers, margin=0)
    result = model.result_
    holds = result.forecast().holds[1]
    assert 0.1 < holds < replace(result.audit, role=Role.HELD_OUT).forecast().holds[1]
    assert f"all rules hold for new people is {holds:.0%}." in str(result)
    eh.save(model, tmp_path / "model.evenhand")
    assert eh.load(tmp_path / "model.evenhand").result_.forecast().equals(result.forecast())
    for blind in (replace(result, held_out=False), replace(result, repeated=True)):
        assert blind.forecast().holds.isna().all()
    certified = fit(table, GAP, LogisticRegression(), table.numbers, confidence=0.95).result_
    assert certified.forecast().equals(certified.certificate.forecast())


def test_a_group_without_a_rate_leaves_it_unknown_whether_the_rule_holds():
    rule, groups = eh.Parity("recall", "g", gap=0.1), np.repeat(list("abc"), 1000)
    labels, even = groups != "c", np.arange(3000) % 2 == 0
    kept, broken = (
        eh.audit(rule, labels, decisions, sensitive_features=groups)
        for decisions in (even, even & (groups == "a"))
    )
    assert kept.met
    assert kept.forecast().holds.isna().all()
    assert "Forecast" not in str(kept)
    assert broken.forecast().holds[0] == 0


@pytest.mark.parametrize("confidence", [None, 0.9])
@pytest.mark.parametrize("random_errors", [False, True])
def test_a_model_trained_under_guessed_groups_gets_no_forecast(confidence, random_errors, tmp_path):
    table = {"f": {"f": 0.9, "m": 0.1}, "m": {"f": 0.1, "m": 0.9}}
    rule = RATE.amended(by=eh.Noisy("sex", table, random_errors=random_errors), gap=0.9)
    model, data = eh.FairClassifier(booster(), rules=rule, confidence=confidence), loans(2000)
    with warnings.catch_warnings(action="ignore"):
        model.fit(data.numbers[:, :2], data.y, sensitive_features=data.S)
    eh.save(model, tmp_path / "model")
    for one in model, eh.load(tmp_path / "model"):
        assert np.isnan(one.result_.forecast().holds[0]) != random_errors
