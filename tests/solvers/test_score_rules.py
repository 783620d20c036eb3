"""Training under rules on scores, judged by hand on rows that the model has not seen."""

import re

import numpy as np
import pytest
from helpers import GAP, booster, bound, fit, gap, loans
from scipy.special import expit
from scipy.stats import rankdata, spearmanr
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from xgboost import XGBClassifier

import evenhand as eh
from evenhand.models.learners.losses import LogLoss
from evenhand.multipliers import Linear
from evenhand.rules.constraints.system import RuleConstraints
from evenhand.solvers import Boosting, Correction, Cutoffs, Reweighting
from evenhand.solvers.data import RowMap, Rows
from evenhand.tasks import scores
from evenhand.tasks.binary import BinaryScores

TRAIN, NEW = loans(6000), loans(30_000, seed=1)
RANGE = eh.Parity("selection_rate", "sex", gap=0.05, top=(0.2, 0.6))
NOISE = 3 * np.sqrt(0.25 / 2400 + 0.25 / 3600)
"""Three standard errors of a gap by sex on the training rows."""
SEEN = [[0.9, 0.1], [0.1, 0.9]]


def trained(rules=RANGE, estimator=None, **options):
    return fit(TRAIN, rules, estimator, TRAIN.numbers, **options)


def proba(model):
    return model.predict_proba(NEW.numbers)[:, 1]


def worst_gap(values, rows=slice(None)):
    cutoffs = np.quantile(values, np.linspace(0.4, 0.8, 41))
    return max(gap((values > cutoff)[rows], NEW.S.sex[rows]) for cutoff in cutoffs)


def matched_auc(values):
    """Of each row's rank within its own sex, the best order that has parity at every cutoff."""
    ranks = np.empty(len(values))
    for rows in (NEW.S.sex == "f", NEW.S.sex == "m"):
        ranks[rows] = rankdata(values[rows]) / rows.sum()
    return roc_auc_score(NEW.y, ranks)


@pytest.mark.parametrize(
    ("learner", "solver"),
    [
        (booster(), None),
        (booster(), Boosting(multipliers=Linear())),
        (XGBClassifier(n_estimators=30, max_depth=3, n_jobs=1), None),
        (eh.torch.Classifier((8,), steps=300, learning_rate=0.02), None),
        (LogisticRegression(), None),
        (RandomForestClassifier(10, random_state=0), None),
    ],
    ids=["lightgbm", "multiplier model", "xgboost", "network", "logistic", "forest"],
)
def test_a_range_holds_on_new_rows_and_the_ranking_survives(learner, solver):
    model, plain = trained(RANGE, learner, solver=solver), proba(trained([], learner))
    assert model.result_.met
    assert worst_gap(proba(model)) < 0.05 + NOISE < worst_gap(plain) / 2
    assert roc_auc_score(NEW.y, proba(model)) > matched_auc(plain) - 0.025


def test_a_range_holds_within_strata():
    rule = eh.Parity("selection_rate", "sex", gap=0.08, top=(0.2, 0.6), given="region")
    found = proba(trained(rule))
    for region in set(NEW.S.region):
        assert worst_gap(found, (NEW.S.region == region).to_numpy()) < 0.08 + NOISE * np.sqrt(3)


@pytest.mark.parametrize("entries", [1, 10**6])
@pytest.mark.parametrize(
    "rule",
    [
        RANGE,
        eh.Parity("precision", ["sex", "region"], ratio=0.5, top=(0.05, 0.5)),
        eh.Parity("recall", "sex", gap=0.9, top=(0, 1), given="region", against="overall"),
        eh.Parity("selection_rate", eh.Noisy("sex", SEEN), gap=0.9, top=(0.1, 0.9)),
        eh.Parity(
            "selection_rate", eh.Noisy("sex", SEEN, method="sample"), gap=0.9, top=(0.1, 0.9)
        ),
        eh.Bound("error_rate", eh.Thresholds("age", levels=3), at_most=0.9, top=(0.3, 0.7)),
        eh.Parity("standardized_mean_score", "sex", gap=0.1),
        eh.Parity("mean_squared_error", "sex", gap=0.1),
    ],
    ids=str,
)
def test_training_measures_a_rule_as_its_audit_does(rule, entries, monkeypatch):
    """Also where only a few of the cutoffs get multipliers."""
    monkeypatch.setattr(scores.rules, "MAX_ENTRIES", entries)
    data = loans(500)
    weights = np.random.default_rng(0).lognormal(size=500)
    weights, values = weights / weights.mean(), np.round(data.numbers[:, 0], 2)
    constraints, labels = bound([rule], data.y, data.S, weights), data.y > 0
    rows = Rows(None, labels, weights, constraints, RowMap(labels, weights), None, None)
    rows = BinaryScores.of(rows, loss_function=LogLoss())
    now, (steered,) = rows.evaluate(values), rows.constraints.rules
    parts = [steered, *getattr(steered, "between", ())]
    by_part = [RuleConstraints.worst(part, part.linearize(now.outcomes)) for part in parts]
    audit = eh.audit(rule, data.y, expit(values), sensitive_features=data.S, sample_weight=weights)
    expected = audit.to_frame().violation.max()
    assert max(by_part) == pytest.approx(expected)
    # The cutoffs without multipliers are skipped once the others are known to break the rule.
    found = rows.constraints.worst(now.point)
    assert found == pytest.approx(by_part[0] if by_part[0] > 0 else expected)


def test_a_rule_on_the_mean_score_holds():
    found = proba(trained(eh.Parity("mean_score", "sex", gap=0.03)))
    assert gap(found, NEW.S.sex) < 0.03 + NOISE / 2  # probabilities vary half as much as decisions


def test_a_bound_on_residuals_calibrates_groups_that_a_champion_misjudges():
    champion = FrozenEstimator(LogisticRegression().fit(TRAIN.numbers * [1, 1, 0], TRAIN.y))
    champion.estimator.coef_[0, 2] = 0.4
    rule = eh.Bound("mean_residual", "sex", at_least=-0.02, at_most=0.02)
    before, after = (
        (NEW.y - proba(one))[NEW.S.sex == "f"].mean()
        for one in (champion, trained(rule, champion, holdout=0.5))
    )
    assert abs(after) < 0.02 + NOISE / 2 < before


@pytest.mark.parametrize("point", [{"top": 0.25}, {"threshold": 0.7}], ids=str)
def test_rules_hold_at_the_operating_point(point):
    model = trained(GAP, **point)
    selected, found = model.predict(NEW.numbers), proba(model)
    np.testing.assert_array_equal(selected, found > model.threshold_)
    np.testing.assert_array_equal(selected, model.decision_function(NEW.numbers) > 0)
    assert gap(selected, NEW.S.sex) < 0.05 + NOISE
    assert selected.mean() == pytest.approx(point.get("top", selected.mean()), abs=0.02)
    assert model.threshold_ == point.get("threshold", model.threshold_)
    near = np.abs(found - model.threshold_) < 0.05
    assert NEW.y[near].mean() == pytest.approx(model.threshold_, abs=0.05)


def test_calibration_mends_probabilities_and_keeps_ranks_and_decisions():
    learner = booster(class_weight={0: 1, 1: 5})
    raw, mended = (trained(GAP, learner, holdout=0.5, calibrate=on) for on in (False, True))
    np.testing.assert_array_equal(raw.predict(NEW.numbers), mended.predict(NEW.numbers))
    assert spearmanr(proba(raw), proba(mended)).statistic == pytest.approx(1)
    for found, within in ((proba(raw), False), (proba(mended), True)):
        fifths = np.array_split(np.argsort(found), 5)
        error = max(abs((found - NEW.y)[rows].mean()) for rows in fifths)
        assert (error < 3 * np.sqrt(0.25 / 600)) == within


def test_a_correction_reads_only_its_features():
    champion = LogisticRegression().fit(TRAIN.numbers, TRAIN.y)
    solver, X = Correction(features=[2]), NEW.numbers[:500]
    model = trained(RANGE, FrozenEstimator(champion), solver=solver)
    other = np.c_[X[::-1, :2], X[:, 2]]
    added = [model.decision_function(one) - champion.decision_function(one) for one in (X, other)]
    assert model.result_.met
    assert np.std(added[0]) > 0.1
    np.testing.assert_allclose(*added, atol=1e-9)


def test_tied_scores_never_meet_a_range():
    with pytest.warns(eh.UnmetRulesWarning), pytest.warns(eh.ModelWarning, match="constant"):
        assert not fit(TRAIN, RANGE, X=0 * TRAIN.numbers, holdout=0.25).result_.met


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top": 1.5}, "top"),
        ({"top": (0.1, 0.5)}, "A range goes on a rule"),
        ({"top": 0.5, "threshold": 0.5}, "Give one of them"),
        ({"calibrate": "yes"}, "calibrate must be"),
        ({"solver": Reweighting()}, "Reweighting solver cannot keep the rule"),
        ({"solver": Cutoffs(), "rules": GAP, "top": 0.5}, "Cutoffs solver cannot keep rules at"),
        ({"solver": Correction(features=[7])}, "no column of X"),
    ],
)
def test_settings_that_cannot_work_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        trained(**options)


@pytest.mark.parametrize("top", [0.015, 0.95])
def test_a_good_score_is_not_called_weak_for_the_share_that_the_user_selects(table, top):
    rule = eh.Parity("selection_rate", "sex", gap=0.1, top=0.5)
    model = eh.FairClassifier(booster(), rules=rule, top=top, holdout=0.25)
    rare = table.y * (np.arange(len(table.y)) % 2)
    result = model.fit(table.X, rare, sensitive_features=table.S).result_  # a warning would raise
    totals = result.audit.totals
    assert any(result.binding) and (totals.nearly_constant or totals.worse_than_constant)
    assert not re.search("leave little|nearly constant", str(result))
