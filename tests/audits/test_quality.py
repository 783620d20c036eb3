"""AUC, log loss and calibration, against scikit-learn and sums by hand."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import GAP, booster, bound, loans
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve
from sklearn.metrics import d2_tweedie_score, log_loss, roc_auc_score
from stored.add import HERE

import evenhand as eh
from evenhand.audits.bound import audit_decisions

_, Y, S = loans(2000)
RANDOM = np.random.default_rng(0)
SCORES = 1 / (1 + np.exp(1 - 2 * Y - RANDOM.normal(size=len(Y))))


def audited(rules, scores=SCORES, y=Y, people=S, weights=None):
    constraints = bound(rules, y, people, weights)
    return audit_decisions(constraints, y > 0, scores > 0.5, scores=scores)


def test_weighted_figures_with_ties_in_overlapping_groups():
    scores, weights = SCORES.round(1).clip(0.01, 0.99), RANDOM.exponential(size=len(Y))
    older = eh.Bound("recall", eh.Thresholds("age", levels=[30, 50]), at_least=0)
    again = eh.Parity("recall", "sex", gap=0.5)
    frame = audited([GAP, older, again], scores, weights=weights).quality()
    members = [S.age > 0, S.sex == "f", S.sex == "m", S.age >= 30, S.age >= 50]
    assert frame.n.tolist() == [rows.sum() for rows in members]
    for found, rows in zip(frame.itertuples(), members, strict=True):
        y, p, w = Y[rows], scores[rows], weights[rows]
        assert found.auc == pytest.approx(roc_auc_score(y, p, sample_weight=w))
        assert found.log_loss == pytest.approx(log_loss(y, p, sample_weight=w))
        assert (found.mean_score, found.observed) == pytest.approx(np.array([p, y]) @ w / w.sum())


def test_the_bins_are_deciles_and_the_error_is_their_mean_distance():
    observed, predicted = calibration_curve(Y, SCORES, n_bins=10, strategy="quantile")
    audit = audited([GAP])
    bins = audit.quality(bins=True).query("group == 'all'")
    assert bins.mean_score.tolist() == pytest.approx(predicted)
    assert bins.observed.tolist() == pytest.approx(observed)
    error = np.abs(observed - predicted).mean()
    assert audit.measures()["calibration_error"] == pytest.approx(error)
    assert audit.as_dict()["calibration_error"] == pytest.approx(error)


def test_tied_scores_share_a_bin_whatever_the_order_of_the_rows():
    found = audited([GAP], np.full(len(Y), Y.mean()), np.sort(Y)).measures()
    assert (found["auc"], found["calibration_error"]) == pytest.approx((0.5, 0))


def test_scores_that_are_no_probabilities_have_only_an_auc():
    audit = audited([GAP], 600 + 100 * SCORES)
    assert list(audit.quality()) == ["by", "group", "n", "auc"]
    assert audit.measures()["auc"] == pytest.approx(roc_auc_score(Y, SCORES))
    assert "not probabilities" in str(audit)
    with pytest.raises(ValueError, match="not probabilities"):
        audit.quality(bins=True)


def test_a_small_group_of_one_class_has_no_auc_and_no_bins():
    people = S.assign(sex=np.where(Y * np.cumsum(Y) % 1000 == 7, "x", S.sex))
    audit = audited([GAP], people=people)
    found = json.loads(json.dumps(audit.as_dict(), allow_nan=False))["quality"][-1]
    assert (found["group"], found["auc"], found["calibration_error"]) == ("x", None, None)
    assert "x" not in set(audit.quality(bins=True).group)


def test_of_many_groups_the_worst_calibrated_is_shown_however_small():
    people = pd.DataFrame({"sex": ["few"] * 12 + [f"g{k % 99}" for k in range(12, len(Y))]})
    audit = audited([GAP], np.r_[[0.01] * 12, SCORES[12:]], np.r_[[1] * 12, Y[12:]], people)
    assert len(audit.quality()) == 61
    assert "  few " in str(audit) and "12 of the 100 groups by sex" in str(audit)


def test_noisy_groups_have_no_figures():
    noisy = eh.Parity("selection_rate", eh.Noisy("sex", [[0.9, 0.1], [0.1, 0.9]]), gap=0.1)
    audit = audited([noisy])
    assert audit.quality().group.tolist() == ["all"]
    assert "Noisy groups are not shown" in str(audit)


def test_an_audit_is_of_the_scores_as_they_were_and_its_pickle_has_no_rows():
    scores = SCORES.copy()
    audit = audited([GAP], scores)
    scores[:] = 0
    assert len(stored := pickle.dumps(audit)) < scores.nbytes / 2
    assert pickle.loads(stored).measures()["auc"] == pytest.approx(roc_auc_score(Y, SCORES))


def test_a_result_compares_with_the_plain_model_and_survives_an_archive(tmp_path):
    table, held = loans(1500), loans(1000, seed=1)
    model = eh.FairClassifier(booster(), rules=GAP, baseline=True)
    model.fit(table.X, table.y, sensitive_features=table.S, **held.validation())
    frame = model.result_.quality()
    plain, fair = frame.query("group == 'all'").auc
    assert fair == pytest.approx(roc_auc_score(held.y, model.predict_proba(held.X)[:, 1]))
    assert f"{plain:.4f} -> {fair:.4f}" in str(model.result_)
    eh.save(model, tmp_path / "model")
    pd.testing.assert_frame_equal(eh.load(tmp_path / "model").result_.quality(), frame)


def test_an_older_archive_prints_without_the_figures():
    result = eh.load(HERE / "lightgbm.evenhand").result_
    assert "accuracy" in str(result) and "AUC" not in str(result)
    with pytest.raises(ValueError, match="not measured"):
        result.quality()


def claims(rows=4000):
    """Rates of rare claims, their exposures, and tied prices whose spread is 2% of the claims'."""
    random = np.random.default_rng(0)
    years, price = (
        random.uniform(0.02, 1, rows),
        0.05 * np.exp(0.3 * random.normal(size=rows).round()),
    )
    cost = random.gamma(random.poisson(years * price * 10) * (random.random(rows) < 0.1), 1)
    return cost / years, years, 0.05 + (price - 0.05) / 2, {"sex": random.choice(["f", "m"], rows)}


def test_claims_are_judged_by_deviance_gini_and_actual_to_expected():
    rate, years, price, people = claims()
    rule = eh.Parity("mean_score", "sex", ratio=0.9)
    found = eh.audit(rule, rate, price, sensitive_features=people, sample_weight=years)
    for row in found.quality().itertuples():
        y, w, p = (v[(people["sex"] == row.group) | (row.by == "")] for v in (rate, years, price))
        assert row.deviance_explained == pytest.approx(
            d2_tweedie_score(y, p, sample_weight=w, power=1)
        )
        pairs = (w * y) @ np.sign(p[:, None] - p) @ w  # of a claim and any unit of exposure
        assert row.gini == pytest.approx(pairs / (w @ y) / w.sum())
        assert row.actual_to_expected == pytest.approx(w @ y / (w @ p))
    assert "Poisson deviance explained" in str(found) and "R2" not in str(found)
    assert "percentile of the prediction" in [
        axes.get_xlabel() for axes in found.plot(Figure()).axes
    ]


def test_prices_are_nearly_constant_by_their_own_spread_and_not_by_that_of_claims():
    rate, years, price, people = claims()
    assert price.std() < 0.02 * np.cov(rate, aweights=years) ** 0.5
    rule = eh.Parity("mean_score", "sex", ratio=0.9)
    useful, flat, negative = (
        eh.audit(rule, rate, one, sensitive_features=people, sample_weight=years)
        for one in (price, 0.05 + price / 50, price - 0.045)
    )
    assert flat.totals.nearly_constant and not useful.totals.nearly_constant
    assert negative.as_dict()["deviance_explained"] is None
    assert negative.as_dict()["gini"] == pytest.approx(useful.as_dict()["gini"])
