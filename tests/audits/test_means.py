"""Audits of the metrics of scores, against pandas, scikit-learn and simulation."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics as sk

import evenhand as eh

ORACLES = {
    "mean_score": lambda y, s, sample_weight: np.average(s, weights=sample_weight),
    "mean_residual": lambda y, s, sample_weight: np.average(y - s, weights=sample_weight),
    "mean_squared_error": sk.mean_squared_error,
    "mean_absolute_error": sk.mean_absolute_error,
}


def audit(rule, y, scores, groups, **options):
    return eh.audit(rule, y, None, y_score=scores, sensitive_features=groups, **options)


def sample(rows=900, continuous=False):
    random = np.random.default_rng(0)
    S = pd.DataFrame(
        {"g": random.choice(list("abc"), rows), "job": random.choice(["x", "y"], rows)}
    )
    scores = random.beta(2 + (S.g == "a"), 3)
    y = 1 * (random.random(rows) < scores**2)
    if continuous:
        y, scores = 1e6 + 50 * scores + random.normal(size=rows), 1e6 + 48 * scores
    return y, scores, S, random.uniform(0, 2, rows)


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("metric", [*ORACLES, "standardized_mean_score"])
def test_weighted_means_within_strata(metric, continuous):
    y, scores, S, w = sample(continuous=continuous)
    rule = eh.Parity(metric, "g", gap=0.01, given="job", against="overall")
    frame = audit(rule, y, scores, S, sample_weight=w).to_frame()
    oracle = ORACLES.get(metric, ORACLES["mean_score"])
    unit = 1 if metric in ORACLES else np.sqrt(np.cov(scores, aweights=w, ddof=0))
    assert len(frame) == 6 and frame.selected.isna().all()
    for row in frame.itertuples():
        stratum = (S.job == row.given).to_numpy()
        own, whole = (
            oracle(y[at], scores[at], sample_weight=w[at]) / unit
            for at in (stratum & (S.g == row.group), stratum)
        )
        assert row.value == pytest.approx(own, rel=1e-9) and row.low < own < row.high
        assert row.violation == pytest.approx(abs(own - whole) - 0.01, abs=1e-7)


def test_many_rows_get_students_interval_and_zeros_and_ones_get_clopper_and_pearsons():
    scores, rule = (
        np.random.default_rng(0).normal(1e7, 3, 200_000),
        eh.Bound("mean_score", at_most=0),
    )
    row = audit(rule, None, scores, None).to_frame().iloc[0]
    student = stats.ttest_1samp(scores, 0).confidence_interval()
    assert student.low >= row.low and row.high >= student.high
    assert row.high - row.low == pytest.approx(student.high - student.low, rel=0.02)
    for hits, rows in [(0, 40), (3, 40), (30, 60), (2, 1000)]:
        y = np.arange(rows + 1) < hits
        rule = eh.Bound("mean_absolute_error", "g", at_most=1)
        y[-1], groups = True, np.arange(rows + 1) // rows
        row = audit(rule, y, np.zeros(rows + 1), groups, confidence=0.9).to_frame().iloc[0]
        exact = stats.binomtest(hits, rows).proportion_ci()
        room = 0.03 * (exact.high - exact.low)
        assert (row.low, row.high) == pytest.approx((exact.low, exact.high), abs=room)


def missed(rule, truth, draw, trials=150):
    """How often the first group's interval at 80% misses the truth, and its median width."""
    found = [audit(rule, *draw(), confidence=0.8).findings[0].interval[:, 0] for _ in range(trials)]
    low, high = np.transpose(found)
    return np.mean((truth < low) | (high < truth)), np.median(high - low)


@pytest.mark.parametrize("rows", [6, 60])
def test_intervals_cover_a_heavy_tail_that_students_misses(rows):
    law, random = stats.lognorm(1.5, scale=100), np.random.default_rng(0)
    draws = law.rvs((1000, rows), random_state=random)
    assert (
        np.mean(stats.ttest_1samp(draws, 0, axis=1).confidence_interval(0.8).high < law.mean())
        > 0.2
    )
    rule, rest = eh.Bound("mean_score", at_most=0), iter(draws)
    assert missed(rule, law.mean(), lambda: (None, next(rest), None))[0] <= 0.1


def test_a_standardised_mean_allows_for_the_estimated_deviation():
    random, rule = np.random.default_rng(0), eh.Bound("standardized_mean_score", at_most=10)
    share, width = missed(rule, 10, lambda: (None, random.normal(10, 1, 400), None))
    assert share <= 0.2 and width < 3  # the mean alone would give 0.13, and the truth needs 0.92
    scores = stats.zscore(random.normal(size=400)) + 10
    verdicts = [
        audit(rule.amended(at_most=at), None, scores, None).verdict for at in (7, 9.6, 10.4, 14)
    ]
    assert verdicts == ["violated", "inconclusive", "inconclusive", "confirmed"]


@pytest.mark.parametrize("against", ["each", "overall"])
def test_copies_of_a_person_add_nothing(against):
    y, scores, S, w = sample(continuous=True)
    rule, copies = eh.Parity("mean_residual", "g", gap=0.4, against=against), np.arange(3600) // 4
    once = audit(rule, y, scores, S, sample_weight=w).to_frame()
    given = y[copies], scores[copies], S.iloc[copies]
    repeated = audit(rule, *given, sample_weight=w[copies], person=copies).to_frame()
    pd.testing.assert_frame_equal(repeated.drop(columns="n"), once.drop(columns="n"))
    assert (audit(rule, *given, sample_weight=w[copies]).to_frame().low > once.low).all()


def test_noisy_groups_recover_the_true_means():
    random = np.random.default_rng(0)

    def draw(counted):
        true = random.random(2000) < 0.5
        seen = true ^ (random.random(2000) < 0.2)
        by = eh.Noisy.estimate("g", seen[:counted], true[:counted])
        return eh.Bound("mean_score", by, at_most=0), random.exponential(2 + 3 * true), {"g": seen}

    widths = []
    for counted in (200, 2000):
        frames = [
            audit(rule, None, s, g, confidence=0.8).to_frame()
            for rule, s, g in map(draw, [counted] * 25)
        ]
        low, value, high = np.array(
            [frame[["low", "value", "high"]].T for frame in frames]
        ).swapaxes(0, 1)
        assert np.mean((low < [2, 5]) & (high > [2, 5])) >= 0.9
        assert value.mean(axis=0) == pytest.approx([2, 5], abs=0.15)
        widths.append(np.mean(high - low))
    assert widths[1] < widths[0] < 3


def test_a_rule_on_scores_is_shown_with_calibration():
    y, scores, S, _ = sample()
    rule = eh.Parity("mean_score", "g", gap=0.2)
    means = pd.DataFrame({"s": scores, "y": y}).groupby(S.g).mean()
    worst = ((means.s - means.y).abs() * np.sqrt(S.g.value_counts())).idxmax()
    words = f"{worst!r}: mean score {means.s[worst]:.4f}, mean outcome {means.y[worst]:.4f}."
    assert words in str(audit(rule, np.where(y, "good", "bad"), scores, S, pos_label="good"))
    y, scores, S, _ = sample(continuous=True)
    report = eh.audit(rule, y, scores, sensitive_features=S)
    assert report.measures()["rmse"] == pytest.approx(sk.root_mean_squared_error(y, scores))
    np.testing.assert_allclose(report.quality().observed[1:], pd.Series(y).groupby(S.g).mean())


def test_labels_and_scores_that_do_not_fit_the_metric():
    y, scores, S, _ = sample()
    check = partial(audit, eh.Bound("mean_residual", "g", at_most=0.1), groups=S)
    with pytest.warns(eh.DataWarning, match="Pass probabilities"):
        check(y, 850 * scores)
    for labels, message in [
        (None, "requires y_true"),
        (y + 1, "Name the favourable one"),
        (np.r_[np.inf, scores[1:]], "y_true is missing in 1 of 900"),
    ]:
        with pytest.raises(ValueError, match=message):
            check(labels, scores)
    with pytest.raises(ValueError, match="y_true holds continuous values"):
        audit(eh.Parity("recall", "g", gap=0.1, top=0.5), scores, scores, S)
