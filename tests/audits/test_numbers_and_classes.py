"""Audits and frontiers of regressors, and of three or more classes."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy import stats
from sklearn import metrics as sk

import evenhand as eh
from evenhand.render.numbers import Style

RANDOM = np.random.default_rng(0)
S = pd.DataFrame({"g": RANDOM.choice(["a", "b"], 1500)})
X = RANDOM.normal(size=(1500, 2)) + np.outer(S.g == "a", [1, 2])
W = RANDOM.uniform(0.2, 2, 1500)
PRICE = np.exp(10 + 0.3 * X[:, 0])
PAID = PRICE * RANDOM.lognormal(0, 0.3, 1500)
NAMES = np.array(["approve", "decline", "refer"])
LOGITS = np.outer(X[:, 0] - 0.5, [2, -2, 0])
PROBA = np.exp(LOGITS) / np.exp(LOGITS).sum(axis=1, keepdims=True)
TRUE, DECIDED = (NAMES[(LOGITS + RANDOM.gumbel(size=(1500, 3))).argmax(axis=1)] for _ in "ab")
SHARES = eh.Parity("selection_rate", "g", gap=0.05)
MEANS = eh.Parity("mean_score", "g", gap=1000)
SMALL = {"n_estimators": 25, "num_leaves": 4, "n_jobs": 1}


def audit(rules, y, predicted, **options):
    return eh.audit(rules, y, predicted, sensitive_features=S, **options)


@pytest.mark.parametrize("labels", [PAID, RANDOM.poisson(PRICE / 3e4)])
def test_the_quality_of_predictions(labels):
    predicted = PRICE * labels.mean() / PAID.mean()
    report = audit(MEANS, labels, predicted, sample_weight=W)
    for row in report.quality().itertuples():
        rows = (S.g == row.group) | (row.group == "all")
        measures = sk.r2_score, sk.root_mean_squared_error, sk.mean_absolute_error
        wanted = [
            measure(labels[rows], predicted[rows], sample_weight=W[rows]) for measure in measures
        ]
        assert [row.r2, row.rmse, row.mae] == pytest.approx(wanted)
        assert row.observed == pytest.approx(np.average(labels[rows], weights=W[rows]))
    found = json.loads(json.dumps(report.as_dict(), allow_nan=False))
    assert found["r2"] == pytest.approx(report.measures()["r2"])
    assert str(audit(MEANS, labels, None, y_score=predicted, sample_weight=W)) == str(report)


@pytest.mark.parametrize("metric", ["mean_score", "mean_residual", "mean_squared_error"])
def test_the_unit_of_the_labels_changes_nothing(metric):
    """In the smallest unit all predictions lie from 0 to 1, and are no probabilities."""
    power, frames = 1 + (metric == "mean_squared_error"), []
    for unit in 1e-12, 1e-6, 1, 1e6:
        report = audit(eh.Parity(metric, "g", gap=300 * unit**power), PAID * unit, PRICE * unit)
        frames.append(report.to_frame()[["value", "low", "high", "violation"]] / unit**power)
        first = re.search(r"\n  a +[\d,]+ +(\S+)", str(report))[1].replace(",", "")
        assert float(first) == pytest.approx(report.to_frame().value[0], rel=0.01, abs=0)
        pd.testing.assert_frame_equal(frames[-1], frames[0])


@pytest.mark.parametrize(
    ("values", "written"),
    [
        ([0.25, 0], ["0.2500", "0.0000"]),
        ([45123.4, -812.3], ["45,123", "-812"]),
        ([11.4567, 12.3], ["11.457", "12.300"]),
        ([1e6 + 0.21, 1e6 + 0.53], ["1,000,000.21", "1,000,000.53"]),
        ([0.000123, np.nan], ["0.000123", "-"]),
        ([2.5e20], ["2.500e+20"]),
    ],
)
def test_figures_of_any_size(values, written):
    assert list(map(Style.of(values), values)) == written


def test_predictions_of_little_use():
    def totals(predicted):
        found = audit(eh.Bound("mean_absolute_error", at_most=1e5), PAID, predicted).totals
        return found.constant, found.nearly_constant, found.worse_than_constant

    assert totals(PRICE) == totals(PRICE + 2 * PAID.std()) == (False, False, False)
    assert totals(np.full(1500, PAID.mean())) == (True, True, False)
    assert totals(PAID.mean() + PRICE / 1000) == (False, True, False)
    assert totals(PRICE[::-1]) == (False, False, True)


@pytest.mark.parametrize("labels", [PAID, PAID.round(), RANDOM.poisson(1, 1500)])
def test_rules_that_numbers_cannot_keep(labels):
    with pytest.raises(ValueError, match="Give the rule top"):
        audit(SHARES, labels, PRICE)
    with pytest.raises(ValueError, match="Use mean_residual"):
        audit(eh.Parity("recall", "g", gap=0.1, top=0.5), labels, PRICE)


@pytest.mark.parametrize("spell", [np.asarray, lambda y: 10 * NAMES.searchsorted(y), pd.Series])
def test_each_class_against_the_rest(spell):
    rules = [eh.Parity("recall", "g", gap=0.1), eh.Bound("accuracy", "g", at_least=0.5)]
    report = audit(rules, spell(TRUE), spell(DECIDED), y_score=PROBA, sample_weight=W)
    frame = report.to_frame()
    assert list(frame["class"][:6:2]) == list(map(str, spell(NAMES)))
    assert frame["class"][6:].isna().all() and len(frame) == 8
    for group, rows in S.groupby("g").indices.items():
        given, weights = (TRUE[rows], DECIDED[rows]), {"sample_weight": W[rows]}
        wanted = [*sk.recall_score(*given, average=None, **weights)]
        wanted.append(sk.accuracy_score(*given, **weights))
        np.testing.assert_allclose(frame.value[frame.group == group], wanted)
    found = json.loads(json.dumps(report.as_dict()))
    assert found["log_loss"] == pytest.approx(sk.log_loss(TRUE, PROBA, sample_weight=W))
    shares = [np.average(name == TRUE, weights=W) for name in NAMES]
    assert [one["labelled"] for one in found["classes"]] == pytest.approx(shares)
    assert found["constant_accuracy"] == pytest.approx(max(shares))


def test_verdicts_hold_over_all_classes_together():
    """Three classes share the risk, so each is audited as it would be alone at a third of it."""
    together = audit(SHARES, None, DECIDED, confidence=0.97).to_frame()
    alone = audit(SHARES, None, DECIDED == "refer", confidence=0.99).to_frame()
    np.testing.assert_allclose(together[["low", "high"]][4:], alone[["low", "high"]])
    named = audit(eh.Parity("selection_rate", "g", gap=0.05, classes="Refer"), None, DECIDED)
    assert list(named.to_frame()["class"]) == ["refer"] * 2


def test_rules_on_the_scores_of_a_class():
    rule = eh.Parity("selection_rate", "g", gap=0.1, top=0.3, classes="decline")
    selected = PROBA[:, 1] > np.quantile(PROBA[:, 1], 0.7)
    found = audit(rule, TRUE, None, y_score=pd.DataFrame(PROBA)).to_frame()
    np.testing.assert_allclose(found.value, pd.Series(selected).groupby(S.g).mean())


def test_classes_that_do_not_fit():
    codes, misspelt = NAMES.searchsorted(TRUE), SHARES.amended(classes=("aprove",))
    for arguments, options, message in [
        ((misspelt, TRUE, DECIDED), {}, "'aprove', which is no class.*approve"),
        ((SHARES, codes, codes + 1), {}, "y_pred holds 3"),
        ((SHARES, TRUE, codes), {}, "Use the same labels"),
        ((SHARES, codes, codes), {"y_score": PROBA[:, 0]}, "a column for each"),
        ((SHARES, codes > 0, codes > 0), {"y_score": PROBA}, "this audit is of two"),
        (
            (eh.Bound("accuracy", at_least=0.5, top=0.5), TRUE, None),
            {"y_score": PROBA},
            "one class",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            audit(*arguments, **options)
    assert "constant" in str(audit(SHARES, TRUE, np.full(1500, "refer")))


def test_the_frontier_of_several_classes(tmp_path):
    model = eh.FairClassifier(LGBMClassifier(**SMALL), rules=[SHARES], holdout=0, margin=0)
    found = eh.frontier(model, X, TRUE, sensitive_features=S, points=3)
    for fitted, row in zip(found.models, found.to_frame().to_dict("records"), strict=True):
        shares = pd.crosstab(S.g, fitted.predict(X), normalize="index")
        assert row[str(SHARES)] == pytest.approx(np.ptp(shares, axis=0).max())
        assert row["accuracy"] == pytest.approx(fitted.score(X, TRUE))
    assert "for class refer" in eh.write_report(found, tmp_path / "page.html").html
    assert list(fitted.result_.changes()["class"][::2]) == list(NAMES)
    # The model's rules know its classes, even where the rows show only two.
    two = audit(fitted.rules_, None, np.where(X[:, 0] > 0, "approve", "decline")).to_frame()
    assert list(two.value[two["class"] == "refer"]) == [0, 0]


@pytest.mark.parametrize("unit", [1e-12, 1])
def test_the_frontier_of_a_regressor(unit, tmp_path):
    rule, y = eh.Parity("mean_score", "g", gap=1000 * unit), PAID * unit
    model = eh.FairRegressor(LGBMRegressor(**SMALL), rules=[rule], holdout=0, margin=0)
    found = eh.frontier(model, X, y, sensitive_features=S, points=3)
    frame, halfway = found.to_frame(), found.models[1].rules[0].gap
    assert halfway / unit == pytest.approx((frame[str(rule)][0] + rule.gap) / 2 / unit, rel=1e-3)
    assert list(frame.r2) == pytest.approx([sk.r2_score(y, one.predict(X)) for one in found.models])
    page = eh.write_report(found, tmp_path / "page.html").html
    assert "<th>R2</th>" in page and "accuracy" not in page.lower()
    assert f"a bound looser by {100 * unit:g} would" in page


def test_limits_on_squared_errors_allow_for_a_log_normal_tail():
    law, random = stats.lognorm(1.5), np.random.default_rng(0)
    rule, guess = eh.Bound("mean_squared_error", at_most=law.var()), np.full(100, law.mean())
    samples = law.rvs((100, 100), random_state=random)
    limits = [eh.audit(rule, y, guess, confidence=0.9).columns()["high"][0] for y in samples]
    assert np.mean(np.less(limits, law.var())) <= 0.05
