import numpy as np
import pandas as pd
import polars as pl
import pytest
from fairlearn import metrics as fairlearn
from helpers import loans
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics as sk

import evenhand as eh

RATE = eh.Parity("selection_rate", "g", gap=0.1)
ORACLES = {
    "selection_rate": fairlearn.selection_rate,
    "true_positive_rate": fairlearn.true_positive_rate,
    "false_positive_rate": fairlearn.false_positive_rate,
    "true_negative_rate": fairlearn.true_negative_rate,
    "false_negative_rate": fairlearn.false_negative_rate,
    "recall": sk.recall_score,
    "sensitivity": sk.recall_score,
    "specificity": lambda y, p, **k: sk.recall_score(y, p, pos_label=0, **k),
    "negative_predictive_value": lambda y, p, **k: sk.precision_score(y, p, pos_label=0, **k),
    "accuracy": sk.accuracy_score,
    "error_rate": sk.zero_one_loss,
    "precision": sk.precision_score,
    "f1": sk.f1_score,
    "false_discovery_rate": lambda y, p, **k: 1 - sk.precision_score(y, p, **k),
    "false_omission_rate": lambda y, p, **k: 1 - sk.precision_score(y, p, pos_label=0, **k),
}


def audit(rules, y, p, g, **options):
    return eh.audit(rules, y, p, sensitive_features={"g": g}, **options)


def with_rates(rule, rates, size=10):
    p = np.concatenate([np.arange(size) < round(rate * size) for rate in rates])
    return audit(rule, None, p, np.repeat(list("abcdefg")[: len(rates)], size))


@pytest.mark.parametrize("metric", ORACLES)
def test_weighted_values_match_fairlearn(metric):
    _, y, S = loans(400)
    random = np.random.default_rng(1)
    p, w = (random.random(400) < 0.3 + 0.4 * y).astype(int), random.uniform(0, 3, 400)
    expected = fairlearn.MetricFrame(
        metrics=ORACLES[metric],
        y_true=y,
        y_pred=p,
        sensitive_features=S.region,
        sample_params={"sample_weight": w},
    )
    rules = [eh.Parity(metric, "region", gap=0.01), eh.Parity(metric, "region", ratio=0.99)]
    frame = eh.audit(rules, y, p, sensitive_features=S, sample_weight=w).to_frame()
    assert list(frame)[:8] == ["rule", "group", "n", "value", "low", "high", "violation", "verdict"]
    assert list(frame)[8:] == ["given", "class", "top", "selected", "ratio"]
    np.testing.assert_allclose(frame.ratio[:3], expected.by_group / expected.by_group.max())
    np.testing.assert_allclose(frame.value[:3], expected.by_group)
    assert frame.violation[:3].max() == pytest.approx(expected.difference() - 0.01)
    assert frame.violation[3:].max() == pytest.approx(0.99 - expected.ratio())


@pytest.mark.parametrize(
    ("form", "violations"),
    [
        ({"gap": 0.1}, [0.5, 0.2, 0.5]),
        ({"ratio": 0.8}, [0.55, 0.4, 0.55]),  # the worst pair, 0.2 / 0.8
        ({"gap": 0.1, "against": "overall"}, [0.2, -0.1, 0.2]),
        ({"gap": 0.1, "against": "overall", "side": "above"}, [0.2, -0.1, -0.4]),
        ({"gap": 0.1, "against": {"g": "A"}, "side": "below"}, [-0.1, 0.2, 0.5]),
        ({"ratio": 0.8, "against": {"g": "b"}}, [0.175, -0.2, 0.4]),
        ({"ratio": 0.8, "against": {"g": "b"}, "side": "above"}, [0.175, -0.2, -0.2]),
    ],
)
def test_each_form_by_hand(form, violations):
    report = with_rates(eh.Parity("selection_rate", "g", **form), [0.8, 0.5, 0.2])
    np.testing.assert_allclose(report.to_frame().violation, violations, atol=1e-12)
    assert not report.met


def test_bounds_and_custom_metrics_by_hand():
    cost = eh.Metric("cost", {"fp": 1, "fn": 5})
    odds = eh.Metric("false alarms per hit", {"fp": 1}, {"tp": 1})
    rules = [eh.Bound(cost, at_most=1), eh.Bound(odds, at_least=0.6)]
    frame = eh.audit(rules, [0, 1, 1, 1, 0], [1, 0, 1, 1, 0]).to_frame()
    np.testing.assert_allclose(frame[["value", "violation"]], [[1.2, 0.2], [0.5, 0.1]])
    assert (frame.low < frame.value).all()
    assert list(frame.verdict) == ["inconclusive"] * 2


def test_a_rate_on_the_bound_keeps_it():
    assert with_rates(eh.Parity("selection_rate", "g", gap=0.3), [0.8, 0.5]).met
    assert not with_rates(eh.Parity("selection_rate", "g", gap=0.2999999), [0.8, 0.5]).met


@given(st.integers(1, 200), st.floats(0, 1))
def test_the_interval_of_one_rate_is_clopper_pearsons(rows, share):
    hits = round(share * rows)
    frame = eh.audit(
        eh.Bound("selection_rate", at_most=0.5), None, np.arange(rows) < hits
    ).to_frame()
    expected = binomtest(hits, rows).proportion_ci(0.95, "exact")
    np.testing.assert_allclose([frame.low[0], frame.high[0]], expected, atol=1e-8)


@pytest.mark.parametrize(
    ("rates", "size", "verdict"),
    [
        ([0.5, 0.5], 2000, "confirmed"),
        ([0.5, 0.5], 20, "inconclusive"),
        ([0.4, 0.6], 20, "inconclusive"),
        ([0.4, 0.6], 2000, "violated"),
    ],
)
def test_verdicts_weigh_the_counts(rates, size, verdict):
    report = with_rates(RATE, rates, size)
    assert set(report.to_frame().verdict) == {verdict} == {report.verdict}
    assert verdict in str(report)


def test_a_group_without_a_denominator_is_undefined_and_named():
    report = audit(eh.Parity("recall", "g", gap=0.1), [0, 0, 0, 1], [0, 0, 0, 1], list("aabb"))
    frame = report.to_frame()
    assert np.isnan(frame.value[0])
    assert (frame.n[0], frame.verdict[0]) == (0, "undefined")
    assert not report.met
    assert "nothing is left to compare" in str(report)
    assert "denominator: 'a'" in str(report)


def test_signed_differences_never_cancel():
    rules = [eh.Parity(metric, "g", gap=0) for metric in ("recall", "false_positive_rate")]
    assert (
        list(audit(rules, [0, 1, 0, 1], [0, 1, 1, 0], list("aabb")).to_frame().violation) == [1] * 4
    )


def test_deciding_no_for_all_keeps_a_gap_but_no_ratio_and_is_said():
    assert with_rates(RATE, [0, 0]).met
    assert "no one gets the positive" in str(with_rates(RATE, [0, 0]))
    report = with_rates(eh.Parity("selection_rate", "g", ratio=0.8), [0, 0])
    assert not report.met
    assert "0/0" in str(report)
    assert set(report.to_frame().verdict) == {"undefined"}


def test_emptying_a_denominator_meets_nothing():
    report = audit(
        eh.Parity("precision", "g", gap=0.5), [0, 1] * 3, [0, 1, 0, 1, 0, 0], list("aabbcc")
    )
    assert not report.met
    assert "without a denominator" in str(report)


@pytest.mark.parametrize(("no", "yes"), [("no", "yes"), (1, 2)])
def test_unclear_labels_need_pos_label_where_a_rule_depends_on_it(no, yes):
    y, p, g = [no, yes, no, yes], [yes, yes, no, yes], list("aabb")
    with pytest.raises(ValueError, match="pos_label"):
        audit(RATE, y, p, g)
    assert list(audit(RATE, y, p, g, pos_label=no).to_frame().value) == [0, 0.5]
    assert list(audit(eh.Parity("error_rate", "g", gap=1), y, p, g).to_frame().value) == [0.5, 0]


@pytest.mark.parametrize(("no", "yes"), [(False, True), (-1, 1), (0.0, 1.0)])
def test_clear_labels_need_none(no, yes):
    report = audit(RATE, [no, yes, no, yes], [yes, yes, no, yes], list("aabb"))
    assert list(report.to_frame().value) == [1, 0.5]


@pytest.mark.parametrize(
    ("y", "p", "cause"),
    [
        ([0, 1, 0, 1], [0.2, 0.9, 0.1, 1], "probabilities"),
        ([0, 1, 0, 1], [0, np.nan, 0, 1], "y_pred is missing"),
        ([0, 1, np.inf, 1], [0] * 4, "y_true is missing"),
        ([0, 1, 2, 1], [0, 1, 3, 1], "holds 3"),
        ([0, 1, 0, 1], [0, 1, 2, 1], "holds 2"),
        (["y"] * 4, ["y"] * 4, "one class"),
        ([0, 1, 0], [0, 1, 0, 1], "y_true has 3"),
    ],
)
def test_bad_labels_are_refused(y, p, cause):
    with pytest.raises(ValueError, match=cause):
        audit(eh.Parity("recall", "g", gap=0.1), y, p, list("aabb"))


@pytest.mark.parametrize(
    "column",
    [
        ["a", None, "b", np.nan, "a", ""],
        np.array(["a", "", "b", " ", "a", ""]),
        np.array([1, np.nan, 2, np.nan, 1, np.nan]),
        pd.Series(["a", None, "b", pd.NA, "a", ""], name="g"),
        pd.Series(["a", None, "b", None, "a", None], dtype="category", name="g"),
        pl.Series("g", ["a", None, "b", None, "a", ""]),
        pl.DataFrame({"g": ["a", None, "b", None, "a", None]}, schema={"g": pl.Categorical}),
    ],
)
def test_rows_without_a_group_form_one(column):
    with pytest.warns(eh.DataWarning, match="'g' has no value in 3 of 6 rows"):
        report = eh.audit(RATE, None, [0, 1, 0, 1, 0, 1], sensitive_features=column)
    assert report.to_frame().set_index("group").loc["(missing)", ["n", "value"]].tolist() == [3, 1]
    assert not report.met


def test_spellings_of_a_group_are_joined_and_named():
    with pytest.warns(eh.DataWarning, match="'Male', 'male', 'Male '"):
        report = audit(RATE, None, [0, 1, 0, 1, 1], ["Male", "Male", "male", "Male ", "Female"])
    assert report.to_frame()[["group", "n"]].to_numpy().tolist() == [["Female", 1], ["Male", 4]]


def test_different_indexes_are_refused():
    g = pd.Series(list("aabb"), index=[0, 2, 1, 3], name="g")
    with pytest.raises(ValueError, match="indexes of y_pred and sensitive_features differ"):
        eh.audit(RATE, [0, 1, 0, 1], pd.Series([0, 1, 1, 0]), sensitive_features=g)


def test_odd_groups():
    lone = audit(RATE, None, [1] + [0, 1] * 50, ["a"] + ["b"] * 100).to_frame().iloc[0]
    assert (lone.n, lone.verdict) == (1, "inconclusive")
    assert lone.high - lone.low > 0.9
    with pytest.raises(ValueError, match="single group"):
        audit(RATE, None, [0, 1], ["a", "a"])
    with pytest.raises(ValueError, match="Bins"):
        audit(RATE, None, [0, 1] * 50, np.linspace(0, 1, 100))
    with pytest.raises(ValueError, match="Did you mean 'sex'"):
        eh.audit(
            eh.Parity("selection_rate", "Sex", gap=0),
            None,
            [0, 1],
            sensitive_features={"sex": [0, 1]},
        )
    with pytest.raises(ValueError, match="which no row has"):
        with_rates(eh.Parity("selection_rate", "g", gap=0.1, against={"g": "z"}), [0.5, 0.5])


def test_weights_enter_the_rates_and_shrink_the_effective_size():
    y = np.tile([1, 0, 0, 0], 100)
    rule = eh.Bound("selection_rate", at_most=0.9)
    row = eh.audit(rule, y, y, sample_weight=np.where(y, 21, 1)).to_frame().iloc[0]
    assert row.value == pytest.approx(21 / 24)
    effective = 2400**2 / (100 * 21**2 + 300)
    assert row.high - row.low == pytest.approx(
        2 * 1.96 * np.sqrt(21 * 3 / 24**2 / effective), rel=0.1
    )
    for bad in ([-1] + [1] * 399, [np.nan] * 400, [0] * 400):
        with pytest.raises(ValueError, match="sample_weight"):
            eh.audit(rule, y, y, sample_weight=bad)


@pytest.mark.parametrize("confidence", [0.95, 1 - 1e-8])
def test_the_limits_of_large_groups_are_clopper_and_pearsons(confidence):
    rule, decisions = eh.Bound("selection_rate", at_most=0.5), np.arange(200_000) < 10_500
    row = eh.audit(rule, None, decisions, confidence=confidence).to_frame().iloc[0]
    exact = binomtest(10_500, 200_000).proportion_ci(confidence)
    assert (row.low, row.high) == pytest.approx((exact.low, exact.high), abs=1e-8)
