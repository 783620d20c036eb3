"""Alarms over time, against audits of the same rows and against known populations."""

import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import ndtri

import evenhand as eh
from benchmarks import monitoring as simulated
from benchmarks.monitoring import GAP, parity, stream
from evenhand.analyses.monitor import sequential


def rng(seed=0):
    return np.random.default_rng(seed)


def taken(given, rows):
    def part(value):
        if isinstance(value, dict):
            return {name: part(column) for name, column in value.items()}
        return None if value is None else value[rows]

    return part(given)


def mixed(periods=4, rows=500):
    """Rows with everything that a rule can read. Group 0 scores lower in the last two periods."""
    random, count = rng(), periods * rows
    period, (g, h) = np.arange(count) // rows, random.integers(0, [[3], [2]], (2, count))
    score = random.random(count) ** np.where((g == 0) & (period >= periods - 2), 5, 1)
    S = {"g": g, "h": h, "x": random.normal(size=count).round(1)}
    labels = 1 * (random.random(count) < 0.3 + 0.4 * score)
    found = {"y_true": labels, "y_pred": 1 * (score > 0.5), "y_score": score, "period": period}
    return found | {"sensitive_features": S}


FLIPS = {g: {t: 0.9 if t == g else 0.05 for t in range(3)} for g in range(3)}
RULES = [
    GAP,
    parity(ratio=0.8, against={"g": 1}, side="below"),
    parity("recall", gap=0.05, against="overall"),
    parity(gap=0.05, given="h", against="overall"),
    parity(gap=0.05, top=(0.3, 0.35)),
    parity("mean_score", gap=0.05),
    parity("standardized_mean_score", gap=0.2),
    parity(by=eh.Intersections("g", "h"), gap=0.1),
    parity(by=eh.Noisy("g", FLIPS), gap=0.02),
    parity(by=lambda S: {"low": np.asarray(S["g"]) < 1, "rest": np.asarray(S["g"]) > 0}, gap=0.05),
    eh.Bound("selection_rate", "g", at_least=0.45),
]


@pytest.mark.parametrize("rule", RULES, ids=str)
@pytest.mark.parametrize("extra", ["sample_weight", "person"])
def test_each_period_has_the_figures_of_its_own_audit(rule, extra):
    given = mixed()
    given[extra] = rng(1).integers(1, 4 if extra == "sample_weight" else 5000, 2000)
    watched = eh.monitor(rule, **given)
    frame = watched.to_frame().query("period == 3").reset_index(drop=True)
    last = taken(given, given.pop("period") == 3)
    audited = eh.audit(rule, **last).to_frame()
    same = ["rule", "group", "given", "n", "value", "violation", "top", "selected", "ratio"]
    pd.testing.assert_frame_equal(frame[same], audited[same])
    assert (frame["low"] <= audited["low"] + 1e-9).all()
    assert watched.alarm in (2, 3)


def test_later_periods_change_no_earlier_verdict():
    given = stream(rng(), np.repeat([[0.4, 0.4], [0.4, 0.53]], [5, 7], axis=0), periods=12)
    whole = eh.monitor(GAP, **given).to_frame()
    assert (whole["since"] < whole["period"]).any()
    for end in (1, 6, 9):
        early = eh.monitor(GAP, **taken(given, given["period"] < end)).to_frame()
        pd.testing.assert_frame_equal(early, whole.query("period < @end"), check_dtype=False)


def test_the_order_of_the_rows_does_not_matter():
    given = mixed()
    frames = [
        eh.monitor(RULES[:5], **one).to_frame()
        for one in (given, taken(given, rng().permutation(2000)))
    ]
    pd.testing.assert_frame_equal(*frames)


def test_the_risks_of_all_tests_add_up_to_the_level():
    assert sum(map(sequential.risk_at, range(1, 5001))) == pytest.approx(5000 / 5024)


def test_a_window_that_fills_up_keeps_its_risk():
    """A z-statistic is read at 300 moments as its rows come in."""
    known, risk = np.arange(1, 301) / 300, 0.02
    z = rng().normal(size=(10_000, 300)).cumsum(axis=1) / np.sqrt(300 * known)
    limits = [-ndtri(sequential.risk_when(risk, share)) for share in known]
    assert risk / 2 < (z > limits).any(axis=1).mean() <= risk


def test_the_first_alarm_needs_what_a_test_at_its_share_of_the_risk_does():
    """Against a plain z-test, in a first period of 20,000 + 20,000 rows."""
    level = 0.05 * sequential.risk_at(1) * sequential.ON_COMPLETE / 2
    edge = 0.05 - ndtri(level) * np.sqrt(2 * 0.248 / 20_000)
    for excess, alarm in (-0.0005, None), (0.0005, 1):
        decisions = np.arange(20_000) < 20_000 * np.array([[0.47], [0.47 + edge + excess]])
        rows = {"period": np.ones(40_000, int), "sensitive_features": np.repeat([0, 1], 20_000)}
        assert eh.monitor(GAP, None, decisions.ravel(), **rows).alarm == alarm


def test_false_alarms_stay_within_a_loose_level():
    random = rng()
    runs = (stream(random, [0.4, 0.45], rows=300, periods=6) for _ in range(40))
    assert np.mean([eh.monitor(GAP, **one, confidence=0.6).alarm is not None for one in runs]) < 0.2


def test_seasons_that_each_keep_the_rule_raise_no_alarm_though_their_pooled_rows_break_it():
    given = simulated.seasons(rng())
    watched = eh.monitor(GAP, **given)
    assert watched.alarm is None
    assert "All periods together miss the bound (gap 0.2" in str(watched)
    del given["period"]
    assert eh.audit(GAP, **given, confidence=0.99999).verdict == "violated"


def test_persons_who_return_are_no_new_evidence():
    person = np.tile(np.arange(400), 12)
    decisions, group = person % 200 < np.where(person < 200, 80, 106), person < 200
    rows = {"period": np.arange(4800) // 400, "sensitive_features": group}
    assert eh.monitor(GAP, None, decisions, **rows, person=person).alarm is None
    assert eh.monitor(GAP, None, decisions, **rows).alarm is not None


def test_a_long_good_past_hides_no_break():
    assert simulated.delay_of(None, "gap 0 to 0.15", trials=3)["median"] <= 3
    rates = np.repeat([[0.4, 0.4], [0.3, 0.55]], [150, 2], axis=0)
    assert eh.monitor(GAP, **stream(rng(), rates, periods=152)).alarm == 150


def test_a_slight_break_is_found_over_many_periods_and_a_gap_within_the_bound_is_not():
    given = stream(rng(), [0.4, 0.48], periods=30)
    first = eh.monitor(GAP, **given).summary().query("verdict == 'violated'").iloc[0]
    assert first["period"] - first["since"] >= 2
    assert first["low"] < 0.05
    assert eh.monitor(parity(gap=0.1), **given).alarm is None


def test_a_mended_rule_keeps_its_first_alarm():
    watched = eh.monitor(GAP, **stream(rng(), [[0.3, 0.6], [0.4, 0.4]], rows=4000, periods=2))
    assert (watched.alarm, list(watched.summary()["verdict"])) == (0, ["violated", "no alarm"])
    assert "last violated in 0" in str(watched)


def test_a_rule_that_is_kept_by_selecting_everyone_gets_a_remark():
    watched = eh.monitor(GAP, **stream(rng(), [[0.4, 0.4], [1, 1], [0, 0], [0.4, 0.4]], periods=4))
    assert "In 1 to 2, everyone is selected or no one is." in str(watched)


def test_passing_over_unsuspicious_windows_loses_no_alarm(monkeypatch):
    given = mixed(periods=5, rows=200)
    screened = eh.monitor(RULES, **given).to_frame()
    monkeypatch.setattr(sequential, "suspects", lambda _, __, small, ___: ~small)
    pd.testing.assert_frame_equal(screened, eh.monitor(RULES, **given).to_frame())
    assert (screened["verdict"] == "violated").any()


def test_new_groups_and_empty_periods_are_reported():
    shares = [[0.5, 0.5, 0]] * 3 + [[0.4, 0.4, 0.2]]
    given = stream(rng(), [0.5, 0.5, 0.1], shares, periods=4)
    watched = eh.monitor(GAP, **taken(given, given["period"] != 1))
    frame = watched.to_frame()
    assert (watched.alarm, watched.periods, len(frame)) == (3, [0, 1, 2, 3], 12)
    assert set(frame.query("period == 1 or (period < 3 and group == '2')")["verdict"]) == {
        "undefined"
    }
    assert not frame.query("period == 1")["n"].any()
    assert "no rows in 1." in str(watched)
    assert "New groups: '2' from 3." in str(watched)


@pytest.mark.parametrize("top", [None, (0.4, 0.42)])
def test_a_category_is_compared_when_it_is_common_however_rare_it_is_overall(top):
    given = stream(rng(), [0.5, 0.5, 0], [[0.49, 0.49, 0.02]] * 9 + [[0.4, 0.4, 0.2]], periods=10)
    scores = given["y_pred"] + rng(1).random(10_000)
    rule = parity(by=eh.Categories("g", min_share=0.1), gap=0.05, top=top)
    rare = eh.monitor(rule, **given, y_score=scores).to_frame().query("group == '2'")
    assert list(rare["verdict"]) == ["left out"] * 9 + ["violated"]
    assert rare["value"].max(skipna=False) < 0.05


def test_late_outcomes_raise_the_alarm_when_they_come():
    given, rules = mixed(rows=1000), [parity("recall", gap=0.05), parity(by="h", gap=0.2)]
    waiting = given | {"y_true": np.where(given["period"] < 2, given["y_true"], np.nan)}
    watched = eh.monitor(rules, **waiting)
    assert watched.alarm is None
    assert list(watched.summary()["known"]) == [1, 1, 1, 1, 0, 1, 0, 1]
    assert "judged up to 1. The outcomes of later periods are still arriving." in str(watched)
    most = np.where(rng().random(4000) < 0.98, given["y_true"], None)
    assert eh.monitor(rules, **given | {"y_true": most}).alarm == 2


@pytest.mark.parametrize("known", ["none", "nan", "selected"])
def test_a_rule_that_cannot_be_judged_says_so(known):
    given = mixed()
    labels = np.where(given["y_pred"] * (known == "selected"), given["y_true"], np.nan)
    given["y_true"] = None if known == "none" else labels
    with pytest.warns(eh.DataWarning, match="recall by g.* cannot be judged"):
        watched = eh.monitor([parity("recall", gap=0.05), parity(by="h", gap=0.2)], **given)
    assert str(watched).startswith("1 of 2 rules cannot be judged, and the others have no alarm")
    assert len(watched.to_frame()) == 4 * 5
    assert len(watched.plot(Figure()).axes) == 4


def test_numbers_and_several_classes():
    given = mixed()
    scores, labels = given.pop("y_score"), rng().normal(0.5, 0.1, 2000)
    numbers = given | {"y_true": np.where(labels > 0.3, labels, np.nan), "y_pred": scores}
    assert eh.monitor(parity("mean_residual", gap=0.02), **numbers).alarm in (2, 3)
    classes = np.array(["low", "mid", "high"])[(3 * scores).astype(int)]
    watched = eh.monitor(
        [GAP, parity("accuracy", gap=0.1)], **given | {"y_true": classes, "y_pred": classes}
    )
    assert watched.alarm == 2
    assert set(watched.to_frame()["class"].dropna()) == {"low", "mid", "high"}


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (
            eh.Parity("pairwise_error", "g", gap=0.1),
            "pairwise_error by g.* cannot be monitored",
        ),
        (
            parity(by=eh.Noisy("g", FLIPS, method="sample"), gap=0.1),
            "sampled.* cannot be monitored",
        ),
        (parity("recall", gap=0.1), "recall by g.* reads the true labels"),
        ([], "nothing to monitor"),
    ],
)
def test_rules_that_cannot_be_monitored_are_refused_by_name(rule, message):
    with pytest.raises(ValueError, match=message):
        eh.monitor(rule, **mixed() | {"y_true": None})


def test_the_chart_the_notebook_and_the_page_show_the_same_alarm(tmp_path):
    given, name = mixed(), "<b>$x$</b>"
    given["sensitive_features"] = {
        "g": np.array([name, "b", "c"])[given["sensitive_features"]["g"]]
    }
    watched = eh.monitor(GAP, **given)
    line, alarms = watched.plot(Figure()).axes[0].lines[:2]
    assert line.get_ydata() == pytest.approx(watched.summary()["value"].to_numpy())
    assert list(alarms.get_xdata()) == [2, 3]
    page = eh.write_report(watched, tmp_path / "page.html").html
    for html in page, watched._repr_html_():
        assert "Alarm in 2" in html
        assert name not in html
        assert "&lt;b&gt;$x$" in html
    assert page.count("<svg") == 2
    assert json.loads(json.dumps(watched.as_dict(), allow_nan=False))["alarm"] == "2"
