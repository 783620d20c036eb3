"""Logs in which a rule can no longer be judged, and healthy ones that only look so for a moment."""

import numpy as np
import pytest

import evenhand as eh
from benchmarks.monitoring import GAP, parity, stream

PRECISION, RECALL = parity("precision", gap=0.05), parity("recall", gap=0.05)
OMITTING = eh.Categories("g", unknown="omit")


def log(rows=600, periods=8, shares=(0.5, 0.5), seed=0):
    """A fair log, and masks of its rows from period 4 on: all of them, and those of group 'a'."""
    random, period = np.random.default_rng(seed), np.repeat(np.arange(periods), rows)
    group = random.choice(list("abc")[: len(shares)], len(period), p=shares).astype(object)
    score, labels = random.random(len(period)), 1.0 * (random.random(len(period)) < 0.8)
    given = {"y_true": labels, "y_pred": 1 * (score > 0.5), "y_score": score, "period": period}
    return given | {"sensitive_features": {"g": group}}, period > 3, (period > 3) & (group == "a")


def blind(rule, given):
    with pytest.warns(eh.DataWarning) as said:
        watched = eh.monitor(rule, **given)
    assert watched.alarm is None
    assert any("cannot be judged" in str(one.message) for one in said)
    assert not watched.as_dict()["met"]
    return watched.as_dict()["states"][0]["unjudged_since"], watched.unjudged[str(rule)]


@pytest.mark.parametrize(
    ("rule", "column", "of_group", "value", "reason"),
    [
        (PRECISION, "y_pred", True, 0, "no rows in the denominator in 'a'"),
        (eh.Bound("precision", at_least=0.5), "y_pred", False, 0, "no rows in the denominator"),
        (RECALL, "y_true", True, 0, "no rows in the denominator in 'a'"),
        (RECALL, "y_true", True, np.nan, "no outcome is known in 'a'"),
        (GAP, "y_pred", False, 0, "no one is selected"),
        (parity(ratio=0.8), "y_pred", False, 0, "no one is selected"),
        (RECALL, "y_pred", False, 1, "everyone is selected"),
        (parity(gap=0.05, top=0.3), "y_score", False, 0.5, "all scores are tied"),
        (parity("mean_score", gap=0.05), "y_score", False, 0.5, "all scores are tied"),
        (GAP, "g", True, "b", "no rows in 'a'"),
        (parity(gap=0.05, against={"g": "a"}), "g", True, "b", "no rows in 'a'"),
        (parity(gap=0.05, against="overall"), "g", True, "b", "no rows in 'a'"),
        (GAP, "g", False, None, "unknown group"),
        (parity(by=OMITTING, gap=0.05), "g", False, None, "unknown group"),
    ],
    ids=str,
)
def test_each_way_to_go_blind_is_named_with_its_first_period(rule, column, of_group, value, reason):
    given, late, late_in_group = log()
    assert not eh.monitor(rule, **given).unjudged
    (given | given["sensitive_features"])[column][late_in_group if of_group else late] = value
    since, found = blind(rule, given)
    assert (since, reason in found) == ("4", True), found


def test_a_few_stray_rows_hide_nothing():
    given, late, in_group = log()
    given["y_pred"][np.flatnonzero(in_group)[:-40]] = 0
    given["y_pred"][np.flatnonzero(in_group)[-40:]] = np.arange(40) < 2
    assert blind(PRECISION, given) == ("4", "there are almost no rows in the denominator in 'a'")
    given["y_score"][late] = given["y_score"][late] > 0.99
    assert "too many scores are tied" in blind(parity(gap=0.05, top=0.3), given)[1]


def test_scores_that_are_stuck_for_one_group_raise_the_alarm():
    given, _, in_group = log()
    given["y_score"][in_group] = 1.0
    assert eh.monitor(parity(ratio=0.8, top=0.3), **given).alarm == 4


def test_one_of_three_groups_may_leave_but_not_become_unknown():
    given, _, in_group = log(shares=(0.3, 0.3, 0.4))
    rule, groups = parity(by=OMITTING, gap=0.05), given["sensitive_features"]["g"]
    groups[in_group] = "b"
    assert not eh.monitor(rule, **given).unjudged
    groups[in_group] = None
    assert "unknown group" in blind(rule, given)[1]


def test_a_rule_that_could_never_be_judged():
    assert "too short" in blind(GAP, log(rows=1, periods=60)[0])[1]
    assert "too few rows" in blind(GAP, log(rows=8, periods=1)[0])[1]
    apart = log()[0]
    apart["sensitive_features"]["g"] = apart["period"] % 2
    assert "nothing is left to compare" in blind(GAP, apart)[1]
    given = log(shares=(0.3, 0.3, 0.4))[0]
    given["y_pred"][given["sensitive_features"]["g"] == "c"] = 0
    assert blind(PRECISION, given) == ("0", "there are no rows in the denominator in 'c'")


def test_a_rule_that_can_be_judged_again_is_not_blind():
    given, _, in_group = log()
    given["y_pred"][in_group & (given["period"] < 7)] = 0
    assert not eh.monitor(PRECISION, **given).unjudged


@pytest.mark.parametrize("rows", [1, 4, 25])
def test_a_thin_last_period_is_no_blindness(rows):
    given, *_ = log(periods=4)
    given["period"][-rows:], given["sensitive_features"]["g"][-rows:] = 4, "a"
    given["y_pred"][-rows:], given["y_score"][-rows:] = 0, 0.1
    rules = [GAP, PRECISION, RECALL, parity(ratio=0.8, top=0.3), parity("mean_score", gap=0.1)]
    assert not eh.monitor(rules, **given).unjudged


@pytest.mark.parametrize("seeds", [8, pytest.param(300, marks=pytest.mark.slow)])
def test_small_groups_that_lack_rows_by_chance_are_no_blindness(seeds):
    undefined = 0
    for seed in range(seeds):
        given = log(rows=200, shares=(0.97, 0.02, 0.01), seed=seed)[0]
        watched = eh.monitor([PRECISION, RECALL], **given)
        assert not watched.unjudged
        undefined += watched.tracks[0].readings[-1].verdict == "undefined"
    assert undefined


def loan_book(repaying, known):
    random, month = np.random.default_rng(0), np.repeat(np.arange(1, 13), 500)
    repaid = random.random(6000) < repaying
    seen = known(13 - month, repaid, random)
    return {"y_true": np.where(seen, repaid, np.nan), "y_pred": np.ones(6000, int), "period": month}


def test_periods_whose_outcomes_are_still_arriving_only_wait():
    def defaults_first(age, repaid, random):
        return age >= np.where(repaid, 6, random.integers(1, 6, len(age)))

    watched = eh.monitor(eh.Bound("precision", at_least=0.85), **loan_book(0.9, defaults_first))
    assert str(watched).startswith("No alarm up to 7.")
    assert list(watched.summary()["value"].isna()) == [False] * 7 + [True] * 5
    assert watched.as_dict()["met"]


def test_a_group_without_approvals_is_seen_before_the_outcomes_come():
    given, late, in_group = log()
    given["y_pred"][in_group], given["y_true"][late] = 0, np.nan
    assert blind(PRECISION, given)[0] == "4"


def test_outcomes_that_stay_unknown_and_hold_back_an_alarm():
    def half(age, _, random):
        return random.random(len(age)) < 0.5

    rule = eh.Bound("precision", at_least=0.85)
    assert "known outcomes alone" in blind(rule, loan_book(0.75, half))[1]
    assert not eh.monitor(rule, **loan_book(0.9, half)).unjudged


def test_the_text_the_notebook_and_the_page_lead_with_it(tmp_path):
    rates = np.repeat([[0.4, 0.4], [0, 0]], 2, axis=0)
    with pytest.warns(eh.DataWarning, match="cannot be judged from 2 on: no one is selected"):
        watched = eh.monitor(GAP, **stream(np.random.default_rng(0), rates, periods=4))
    page = eh.write_report(watched, tmp_path / "page.html").html
    assert '<h2 class="bad">The rule cannot be judged from 2 on</h2>' in page
    for text in str(watched), watched._repr_html_().partition("<p>")[2]:
        assert text.startswith("The rule cannot be judged from 2 on.")


@pytest.mark.filterwarnings("ignore:No row is in the subgroup")
@pytest.mark.parametrize("given", [None, "half"])
def test_a_named_subgroup_without_rows_cannot_be_judged(given):
    """Rows whose value is recoded form no new group, as they would under `by="g"`."""

    def rule(value):
        by = eh.Subgroups({"first": {"g": value}, "second": {"g": "b"}})
        return parity(by=by, gap=0.05, against="overall", given=given)

    rows, _, late = log()
    rows["sensitive_features"]["half"] = np.arange(len(late)) % 2
    assert not eh.monitor(rule("a"), **rows).unjudged
    assert blind(rule("misspelt"), rows) == ("0", "there are no rows in 'first'")
    rows["sensitive_features"]["g"][late] = "recoded"
    assert blind(rule("a"), rows) == ("4", "there are no rows in 'first'")
