"""Audits of rules with `top` and with `given`, against audits of plain decisions and brute force."""

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fairlearn
from helpers import loans
from lightgbm import LGBMClassifier
from scipy.stats import ks_2samp

import evenhand as eh
from evenhand.audits import measuring
from evenhand.audits.bound import audit_predictions
from evenhand.audits.predictions import Predictions
from evenhand.data.columns import Numbers
from evenhand.data.tables import DataTable
from evenhand.data.weights import RowWeights
from evenhand.rules.aggregation import AggregatedRows, Binner
from evenhand.rules.rates import sweeps
from evenhand.rules.rates.cutoffs import cutoffs_at, shares_of
from evenhand.rules.rates.selections import Ranked

FLIPS = [[0.9, 0.1], [0.2, 0.8]]


def people(rows=600, seed=0, decimals=2):
    random = np.random.default_rng(seed)
    S = pd.DataFrame(
        {
            "sex": random.choice(["f", "m"], rows),
            "race": random.choice(["a", "b", "c"], rows, p=[0.5, 0.3, 0.2]),
            "product": random.choice(["car", "home"], rows),
            "age": random.integers(20, 70, rows),
            "pf": random.random(rows),
        }
    )
    scores = (random.beta(2, 3, rows) * np.where(S.sex == "m", 1, 0.8)).round(decimals)
    y = (random.random(rows) < scores).astype(int)
    return y, scores, S.assign(pm=1 - S.pf), random.integers(0, 4, rows)


def top_rows(scores, weights, share):
    """By brute force, the largest set of highest scores that splits no tie and fits the share."""
    sets = [scores > cutoff for cutoff in [-np.inf, *np.unique(scores)]]
    return next(rows for rows in sets if weights[rows].sum() <= share * weights.sum() + 1e-9)


def audit(rule, y, scores, S, **options):
    return eh.audit(rule, y, None, y_score=scores, sensitive_features=S, **options)


def accuracy(y, p, sample_weight):
    return sample_weight / sample_weight.sum(), 0


RULES = [
    eh.Parity("selection_rate", "sex", ratio=0.9),
    eh.Parity("recall", "race", gap=0.05, against="overall"),
    eh.Parity("precision", "race", gap=0.05, against={"race": "a"}, side="above"),
    eh.Parity("false_positive_rate", eh.Intersections("sex", "race"), gap=0.05),
    eh.Parity("f1", "sex", gap=0.05, given="product", against="overall"),
    eh.Parity("selection_rate", lambda S: {"old": S.age > 40, "f": S.sex == "f"}, gap=0.05),
    eh.Parity("selection_rate", eh.Noisy("sex", FLIPS), gap=0.05),
    eh.Parity("selection_rate", eh.Noisy(["pf", "pm"]), gap=0.05),
    eh.Parity("selection_rate", eh.Noisy("sex", FLIPS, method="sample"), gap=0.05),
    eh.Bound("error_rate", eh.Thresholds("age", levels=[30, 50]), at_most=0.35),
    eh.Bound("false_omission_rate", at_most=0.3),
]


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_every_cutoff_is_the_audit_of_its_decisions(rule):
    y, scores, S, w = people(decimals=3)
    report = audit(rule.amended(top=(0.275, 0.32)), y, scores, S, sample_weight=w)
    curve, frame, worst = report.curve(), report.to_frame(), []
    assert sorted(set(curve.top)) == [0.275, 0.28, 0.29, 0.3, 0.31, 0.32]
    for share, found in curve.groupby("top"):
        chosen = top_rows(scores, w, share)
        plain = eh.audit(rule, y, chosen, sensitive_features=S, sample_weight=w).to_frame()
        for name in ("n", "value", "violation", "selected", "ratio"):
            np.testing.assert_allclose(found[name], plain[name], atol=1e-10)
        assert ((scores > found.cutoff.iloc[0]) == chosen)[w > 0].all()
        np.testing.assert_allclose(found.share, np.average(chosen, weights=w))
        assert not (found.low.to_numpy() > plain.low).any()
        assert not (found.high.to_numpy() < plain.high).any()
        worst.append(plain.violation)
    np.testing.assert_allclose(frame.violation, np.max(worst, axis=0), atol=1e-10)
    assert report.met == (np.max(worst) <= 0)
    keys = ["group", "given", "top"]
    assert (frame.merge(curve, on=keys).eval("value_x - value_y") == 0).sum() == len(frame)


def test_one_cutoff_matches_fairlearn_and_takes_a_function():
    y, scores, S, w = people(decimals=3)
    chosen = top_rows(scores, w, 0.4)
    expected = fairlearn.MetricFrame(
        metrics={
            "tpr": fairlearn.true_positive_rate,
            "accuracy": lambda y, p, sample_weight: np.average(y == p, weights=sample_weight),
        },
        y_true=y,
        y_pred=chosen * 1,
        sensitive_features=S.race,
        sample_params={name: {"sample_weight": w} for name in ("tpr", "accuracy")},
    ).by_group
    rules = [eh.Parity(metric, "race", gap=0.1, top=0.4) for metric in ("recall", accuracy)]
    frame = audit(rules, y, scores, S, sample_weight=w).to_frame()
    np.testing.assert_allclose(frame.value, [*expected.tpr, *expected.accuracy])
    assert frame.selected[3:].tolist() == pd.Series(chosen & (w > 0)).groupby(S.race).sum().tolist()


def test_the_whole_range_is_the_distance_between_the_distributions():
    _, scores, S, _ = people(100, decimals=12)
    report = audit(eh.Parity("selection_rate", "sex", gap=0.05, top=(0, 1)), None, scores, S)
    distance = ks_2samp(scores[S.sex == "f"], scores[S.sex == "m"]).statistic
    assert report.to_frame().violation.max() == pytest.approx(distance - 0.05)
    assert f"(gap {distance:.4f} in the top {report.to_frame().top[0]:.0%})" in str(report)
    assert set(report.curve().query("top in (0, 1)").verdict) == {"undefined"}


@pytest.mark.parametrize("seed", range(12))
def test_buckets_find_the_cutoffs_of_a_sort(seed):
    random = np.random.default_rng(seed)
    scores = random.standard_cauchy(3000).round(seed % 3 * 3) * [1, 1e-320, 1e303, 1][seed % 4]
    weights = random.integers(0, 3, 3000) * 1.0 if seed > 5 else np.ones(3000)
    cuts, level, heights = Ranked(scores, RowWeights(weights)).cut((0, 1), 0.95)
    expected = cutoffs_at(shares_of((0, 1)), scores, weights)
    np.testing.assert_array_equal(cuts.cutoffs[cuts.places[0]], expected)
    np.testing.assert_array_equal(level, np.searchsorted(cuts.cutoffs[heights % 1 == 0], scores))


@pytest.mark.parametrize("rule", [RULES[0], RULES[1], RULES[3], RULES[4], RULES[6]], ids=str)
@pytest.mark.parametrize("table", [1, sweeps.MAX_TABLE])
def test_persons_have_the_variances_of_plain_decisions(rule, table, monkeypatch):
    monkeypatch.setattr(sweeps, "MAX_TABLE", table)
    y, scores, S, w = people(3000, decimals=12)
    rule = rule.amended(metric=RULES[0].metric) if rule.given else rule
    options = {"sample_weight": w, "person": np.arange(3000) // 3}
    curve = audit(rule.amended(top=0.4), y, scores, S, **options).evidence[0].curve
    for at, cutoff in enumerate(curve.cuts.cutoffs):
        plain = eh.audit(rule, y, scores > cutoff, sensitive_features=S, **options).evidence[0]
        np.testing.assert_allclose(
            curve.stack.rates.widths(0.01)[0][at], plain.rates.widths(0.01)[0]
        )
        if plain.rest is not None:
            np.testing.assert_allclose(curve.stack.rest.variance[at], plain.rest.variance)


def test_merged_rows_give_the_audit_of_the_rows():
    y, scores, S, w = people(decimals=1)
    rules = [RULES[1].amended(top=(0.2, 0.4)), eh.Parity("mean_residual", "race", gap=0.1)]
    binner, keys = Binner(rules, {}), [Numbers(1.0 * y), Numbers(scores)]
    rows = AggregatedRows.of(
        [*binner.of(DataTable(S, "S")), *keys], 1.0 * w, np.arange(600)
    ).merged()
    labels, ranked = (rows.key(at).to_numpy() for at in (-2, -1))
    found = Predictions(rows.row_weights(), rows.sensitive(binner), labels > 0, scores=ranked)
    merged = audit_predictions(rules, found, 0.95).curve()
    assert len(rows) < 70
    whole = audit(rules, y, scores, S, sample_weight=w).curve()
    pd.testing.assert_frame_equal(merged, whole, rtol=0.01, atol=1e-3)


@pytest.mark.parametrize(
    "rule",
    [
        eh.Parity("selection_rate", "sex", gap=0.1, top=(0, 1)),
        eh.Parity("recall", "sex", ratio=0.8, top=0.5),
        eh.Bound("false_positive_rate", at_most=0.2, top=0.3),
        eh.Parity("mean_score", "sex", gap=0.1),
        eh.Parity("standardized_mean_score", "sex", gap=0.1),
    ],
    ids=str,
)
def test_tied_scores_are_undefined(rule):
    y, _, S, _ = people()
    report = audit(rule, y, np.full(600, 0.3), S)
    assert not report.met and report.verdict == "inconclusive"
    assert set(report.to_frame().verdict) == set(report.curve().verdict) == {"undefined"}
    assert "NOT met (all scores are tied)" in str(report)


def test_tied_scores_are_not_divided_by_their_rounding_error():
    S = people(2000)[2]
    rule = eh.Parity("standardized_mean_score", "sex", gap=0.1)
    values = audit(rule, None, np.full(2000, 0.3), S).to_frame().value
    np.testing.assert_allclose(values, 0.3)


def test_trivial_cutoffs_never_meet_a_rule_and_can_break_one():
    y, scores, S, _ = people()
    for top in (0, 1):
        report = audit(eh.Parity("selection_rate", "sex", gap=0.5, top=top), y, scores, S)
        assert not report.met and "every cutoff selects no one or everyone" in str(report)
    report = audit(eh.Bound("recall", at_least=0.05, top=(0, 0.5)), y, scores, S)
    assert report.verdict == "violated" and report.to_frame().value[0] == 0
    alike = np.repeat(np.arange(5000), 2), {"sex": ["f", "m"] * 5000}
    report = audit(eh.Parity("selection_rate", "sex", ratio=0.2, top=(0, 1)), None, *alike)
    assert report.met and report.verdict == "confirmed"


@pytest.mark.parametrize("rule", [*RULES[:8], *RULES[9:]], ids=str)
def test_tied_rows_count_as_if_a_share_of_each_were_selected(rule):
    y, scores, S, w = people(decimals=1)
    found = audit(rule.amended(top=0.3), y, scores, S, sample_weight=w).curve()
    above, tied = top_rows(scores, w, 0.3), scores == found.cutoff[0]
    chance = above + tied * (0.3 * w.sum() - w[above].sum()) / w[tied].sum()
    twice = {"sensitive_features": pd.concat([S, S], ignore_index=True)}
    weights = np.r_[w * chance, w * (1 - chance)]
    halves = eh.audit(rule, np.r_[y, y], np.repeat([1, 0], 600), sample_weight=weights, **twice)
    assert 0.1 < chance[tied][0] < 0.9
    np.testing.assert_allclose(found.value, halves.to_frame().value)
    np.testing.assert_allclose(found.share, 0.3)


def test_a_function_gets_one_draw_among_the_ties():
    y, scores, S, _ = people(6000, decimals=1)
    rules = [eh.Parity(metric, "sex", gap=0.1, top=0.3) for metric in ("accuracy", accuracy)]
    frame = audit(rules, y, scores, S).to_frame()
    np.testing.assert_allclose(frame.value[:2], frame.value[2:], atol=0.02)
    assert frame.selected[2:].sum() == pytest.approx(1800, abs=50)


def three_levels(women):
    """Of 10,000 rows, a fifth has the top score, for both sexes alike, and 60% the middle one."""
    sex = np.r_[["f", "m"] * 1000, ["f"] * women, ["m"] * (6000 - women)]
    sex = np.r_[sex, ["f"] * (4000 - women), ["m"] * (women - 2000)]
    return None, np.repeat([3, 2, 1], [2000, 6000, 2000]), {"sex": sex}


def test_a_coarse_score_meets_only_a_share_that_it_reaches():
    rule = eh.Parity("selection_rate", "sex", gap=0.1, top=(0.3, 0.7))
    report = audit(rule, *three_levels(2000))
    assert report.verdict == "violated"
    np.testing.assert_allclose(report.to_frame().value, [0.2 + 0.4 * 5 / 6, 0.2 + 0.8 * 5 / 6])
    report = audit(rule, *three_levels(3000))
    assert not report.met and report.verdict == "inconclusive"
    assert "too many scores are tied to select the top 30%" in str(report)
    assert "select 20% or 80% of the rows" in str(report)
    for top in (0.2, 0.795):
        assert audit(rule.amended(top=top), *three_levels(3000)).verdict == "confirmed"


def test_the_monitor_reads_a_coarse_score_as_an_audit_does():
    rule, found = eh.Parity("selection_rate", "sex", gap=0.1, top=0.5), []
    for women in (2000, 3000):
        _, scores, S = three_levels(women)
        options = {"y_score": scores, "sensitive_features": S, "period": np.ones(10_000, int)}
        if women == 2000:
            found.append(eh.monitor(rule, None, None, **options))
            continue
        with pytest.warns(eh.DataWarning, match="too many scores are tied"):
            found.append(eh.monitor(rule, None, None, **options))
    assert [one.alarm for one in found] == [1, None]


@pytest.mark.parametrize("levels", [10, 100])
def test_a_score_of_many_levels_confirms_a_range(levels):
    random = np.random.default_rng(0)
    S, scores = {"sex": random.integers(2, size=20_000)}, random.integers(levels, size=20_000)
    rule = eh.Parity("selection_rate", "sex", ratio=0.8, top=(0.05, 0.7))
    assert audit(rule, None, scores, S).verdict == "confirmed"


def test_only_a_violation_pays_for_the_number_of_cutoffs():
    random = np.random.default_rng(0)
    sex = np.repeat([0, 1], 2000)
    scores, S = random.normal(0.3 * sex), {"sex": sex}

    def verdicts(gap, top):
        rule = eh.Parity("selection_rate", "sex", gap=gap, top=top)
        return audit(rule, None, scores, S).curve().query("top == 0.5").verdict.iloc[0]

    gaps = np.arange(0.04, 0.2, 0.005)
    one, many = (np.array([verdicts(gap, top) for gap in gaps]) for top in (0.5, (0.1, 0.9)))
    assert 0 < (many == "violated").sum() < (one == "violated").sum()
    # The one cutoff is a whole rule, which can be confirmed a step sooner than a part of one.
    assert 0 < (many == "confirmed").sum() >= (one == "confirmed").sum() - 1


@pytest.mark.parametrize("rule", [RULES[0], RULES[2], RULES[4], RULES[9]], ids=str)
def test_the_allowed_band_holds_the_values_that_keep_the_rule(rule):
    y, scores, S, _ = people()
    curve = audit(rule.amended(top=(0.1, 0.9)), y, scores, S).curve()
    inside = curve.value.between(curve.allowed_low - 1e-12, curve.allowed_high + 1e-12)
    assert inside.tolist() == (curve.violation <= 0).tolist() and 0 < inside.mean() < 1


@pytest.mark.parametrize("against", ["each", "overall", {"race": "a"}])
@pytest.mark.parametrize("metric", ["recall", "precision"])
def test_a_stratum_is_audited_as_its_rows_alone_would_be(metric, against):
    y, scores, S, w = people(4000)
    chosen = scores > np.where((S["product"] == "car") & (S.race == "b"), 0.5, 0.3)
    rule = eh.Parity(metric, "race", gap=0.15, against=against)
    report = eh.audit(
        rule.amended(given="product"), y, chosen, sensitive_features=S, sample_weight=w
    )
    frame = report.to_frame(rows_needed=True)
    assert frame.given.tolist() == ["car"] * 3 + ["home"] * 3
    for product, found in frame.groupby("given"):
        at = (S["product"] == product).to_numpy()
        options = {"sensitive_features": S[at], "sample_weight": w[at], "confidence": 0.975}
        alone = eh.audit(rule, y[at], chosen[at], **options).to_frame(rows_needed=True)
        names = ["group", "n", "value", "low", "high", "violation", "ratio"]
        pd.testing.assert_frame_equal(found[names].reset_index(drop=True), alone[names])
        # Alone, a stratum is a whole rule, and so may be confirmed where as a part it is left open.
        for ours, theirs in zip(found.verdict, alone.verdict, strict=True):
            assert ours == theirs or (ours, theirs) == ("inconclusive", "confirmed")
    assert f"within {frame.given[frame.violation.idxmax()]!r})" in str(report)


def test_a_stratum_with_one_group_is_undefined():
    y, scores, S, _ = people(4000)
    S.loc[(S.sex == "f") & (S.age > 60), "product"] = "boat"
    rule = eh.Parity("selection_rate", "sex", gap=0.5, given="product")
    for report in (
        eh.audit(rule, y, scores > 0.3, sensitive_features=S),
        audit(rule.amended(top=(0.3, 0.4)), y, scores, S),
    ):
        assert report.to_frame().verdict.tolist() == ["undefined"] * 2 + ["confirmed"] * 4
        assert report.met and report.verdict == "inconclusive"
        assert "Nothing is left to compare within 'boat'." in str(report)


def test_a_range_without_rows_is_an_undefined_stratum():
    y, scores, S, _ = people(4000)
    rule = eh.Parity("mean_score", "sex", gap=0.5, given=["product", eh.Bins("age", [18])])
    frame = audit(rule, y, scores, S).to_frame().set_index("given")
    assert frame.verdict.tolist() == ["confirmed"] * 4 + ["undefined"] * 2
    assert frame.n["age<18"].tolist() == [0, 0]


def test_a_fit_is_compared_with_the_plain_model_at_the_same_cutoffs():
    X, y, S = loans(3000)
    rule = eh.Parity("selection_rate", "sex", gap=0.1, top=(0.2, 0.6))
    learner = LGBMClassifier(n_estimators=20, verbose=-1)
    model = eh.FairClassifier(learner, rules=[rule], holdout=0.5, baseline=True)
    found = eh.frontier(model, X, y, sensitive_features=S, points=2)
    result = found.models[1].result_
    changes = result.changes().merge(result.plain.curve(), on=["group", "top"])
    assert changes.plain.tolist() == changes.value.tolist() and changes.change.prod() < 0
    assert f"{changes.plain[0]:.4f}  {changes.fair[0]:.4f}" in str(result)
    assert found.points[0].violation == result.plain.curve().violation.max() > 0


def test_too_many_rates_are_refused(monkeypatch):
    monkeypatch.setattr(measuring, "MAX_RATES", 50)
    y, scores, S, _ = people()
    with pytest.raises(ValueError, match="Narrow the range of top"):
        audit(RULES[0].amended(top=(0, 1)), y, scores, S)


def test_scores_come_from_y_score_or_else_y_pred():
    y, scores, S, _ = people()
    ranged, plain = RULES[0].amended(top=(0.2, 0.4)), RULES[0]
    expected = audit(ranged, y, scores, S).to_frame()
    pd.testing.assert_frame_equal(
        eh.audit(ranged, y, scores, sensitive_features=S).to_frame(), expected
    )
    both = eh.audit([ranged, plain], y, scores > 0.5, y_score=scores, sensitive_features=S)
    assert both.to_frame().value.tolist()[:2] == expected.value.tolist()
    assert both.to_frame().value.tolist()[2:] == pytest.approx(
        pd.Series(scores > 0.5).groupby(S.sex).mean()
    )
    assert len(both.curve()) == 2 * 21 + 2 and both.measures()["auc"] > 0.6
    with pytest.warns(eh.DataWarning, match="looks like decisions"):
        eh.audit(ranged, y, y, sensitive_features=S)
    for rules, y_pred, y_score, message in [
        (plain, None, scores, "counts decisions, but y_pred is None"),
        ([ranged, plain], scores, None, "y_pred holds scores, and the rule"),
        (ranged, None, None, "both None"),
        (ranged, np.where(y, "yes", "no"), None, "pass them as y_score"),
        (ranged, None, np.c_[scores, scores], r"predict_proba\(X\)\[:, 1\]"),
        (ranged, None, np.r_[np.nan, scores[1:]], "y_score is missing in 1 of 600"),
        (ranged, None, scores[1:], "y_score has 599"),
    ]:
        with pytest.raises(ValueError, match=message):
            eh.audit(rules, y, y_pred, y_score=y_score, sensitive_features=S)
