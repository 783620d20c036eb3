"""Verdicts hold whatever the unknown outcomes are, checked against every way to fill them in."""

from itertools import product

import numpy as np
import pytest

import evenhand as eh

METRICS = ["recall", "precision", "accuracy", "false_positive_rate", "false_omission_rate"]


def log(rows, seed):
    random = np.random.default_rng(seed)
    group, score = np.arange(rows) % 2, random.random(rows)
    return 1.0 * (random.random(rows) < score), score, {"g": group}


@pytest.mark.parametrize("top", [None, 0.5])
@pytest.mark.parametrize("metric", [*METRICS, "mean_residual", "mean_squared_error"])
def test_the_extremes_are_those_of_brute_force(metric, top):
    y, score, groups = log(60, 0)
    rule = eh.Bound(metric, "g", at_most=0.5, top=None if metric.startswith("mean") else top)
    weights, unknown = np.tile([1, 1, 3], 20), [0, 3, 7, 12, 20]

    def evidence(labels):
        options = {"y_score": score, "sensitive_features": groups, "sample_weight": weights}
        return eh.audit(rule, labels, score > 0.5, **options).evidence[0]

    values = []
    for filling in product((0, 1), repeat=len(unknown)):
        y[unknown] = filling
        values.append(evidence(y).rates.values)
    y[unknown] = np.nan
    found = evidence(y)
    np.testing.assert_allclose(found.least.values, np.min(values, axis=0))
    np.testing.assert_allclose(found.most.values, np.max(values, axis=0))


@pytest.mark.parametrize("against", ["each", "overall", {"g": 0}])
def test_no_filling_of_the_unknown_outcomes_overturns_a_verdict(against):
    """Each group loses the same share of either decision, but group 1 loses only its mistakes."""
    y, score, groups = log(40_000, 1)
    decided, member = score > 0.5, groups["g"] == 1
    luck = np.random.default_rng(2).random(len(y))
    y = np.where(member & (luck < 0.3), 1.0 * ~decided, y)
    hidden = np.where(luck < 0.3, np.nan, y)
    rule = eh.Parity("accuracy", "g", gap=0.05, against=against)
    whole, part = (eh.audit(rule, one, decided, sensitive_features=groups) for one in (y, hidden))
    assert (whole.verdict, part.verdict) == ("violated", "inconclusive")
    assert part.summary().low[0] <= whole.summary().value[0] <= part.summary().high[0]
    assert "more outcomes" in str(part)


@pytest.mark.parametrize(("shift", "verdict"), [(0, "confirmed"), (0.4, "violated")])
def test_a_few_unknown_outcomes_leave_a_clear_verdict(shift, verdict):
    y, score, groups = log(20_000, 3)
    y[::47] = np.nan
    rule = eh.Parity("recall", "g", gap=0.1)
    decided = score > 0.4 + shift * groups["g"]
    assert eh.audit(rule, y, decided, sensitive_features=groups).verdict == verdict


@pytest.mark.parametrize(
    ("lost", "reason"),
    [("declined", "of those selected in '1'"), ("all", "no outcome is known in '1'")],
)
def test_coverage_is_judged_in_each_group(lost, reason):
    y, score, _ = log(20_000, 4)
    groups = {"g": 1 * (np.arange(20_000) % 25 == 0)}
    y[(groups["g"] == 1) & ((score < 0.5) | (lost == "all"))] = np.nan
    found = eh.audit(
        eh.Bound("recall", "g", at_least=0.5), y, score > 0.5, sensitive_features=groups
    )
    assert not found.met
    assert reason in found.summary().reason[0]


def test_defaults_that_are_reported_first_raise_no_alarm_and_a_mature_breach_does():
    random = np.random.default_rng(5)
    month = random.integers(1, 13, 12_000)

    def alarm(repaying):
        repaid = random.random(len(month)) < repaying
        known = 13 - month >= np.where(repaid, 6, random.integers(1, 6, len(month)))
        rule, approved = eh.Bound("precision", at_least=0.85), np.ones(len(month), int)
        return eh.monitor(rule, np.where(known, repaid, np.nan), approved, period=month).alarm

    assert alarm(0.9) is None
    assert alarm(np.where(month < 4, 0.9, 0.7)) == 4


def test_missing_counts_that_no_rule_reads_change_nothing():
    _, score, groups = log(60, 0)
    rule, decided = eh.Parity("selection_rate", "g", gap=0.1), np.where(score > 0.5, "yes", "no")
    found, expected = (
        eh.audit(rule, counts, decided, selected="yes", sensitive_features=groups).to_frame()
        for counts in (np.tile([0, 1, 2, np.nan], 15), None)
    )
    assert found.equals(expected)
