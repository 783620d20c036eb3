"""Pairwise errors and their gradients against all pairs, and rankers trained under them."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightgbm import LGBMRanker
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import ndcg_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBRanker

import evenhand as eh
from benchmarks.rankings import applicants, planted
from evenhand.multipliers import Common, Linear, Network
from evenhand.rules.rates.pairs import MARGIN, Pairs
from evenhand.solvers import Boosting, Gradient

EACH = eh.Parity("pairwise_error", "group", gap=0.25, per_query=True)
pytestmark = pytest.mark.filterwarnings("ignore::evenhand.UnmetRulesWarning")


def small():
    return LGBMRanker(n_estimators=40, num_leaves=16, n_jobs=1, verbose=-1)


def documents(seed, levels, rows=70):
    """Few scores, so that many tie; queries in no order; some weights of 0."""
    random = np.random.default_rng(seed)
    query, group = random.integers(6, size=rows), random.integers(3, size=rows)
    weights = random.choice([0, 0.5, 1, 3], rows) if seed % 2 else np.ones(rows)
    return (
        query,
        random.integers(levels, size=rows) / 2,
        random.integers(9, size=rows) * 0.7,
        group,
        weights,
    )


def all_pairs(query, y, scores, group, weights):
    i, j = np.nonzero(
        (query[:, None] == query) & (y[:, None] > y) & (np.outer(weights, weights) > 0)
    )
    wrong = (scores[i] < scores[j]) + 0.5 * (scores[i] == scores[j])
    columns = {"query": query[i], "better": group[i], "worse": group[j], "i": i, "j": j}
    return pd.DataFrame(columns | {"weight": weights[i] * weights[j], "wrong": wrong})


@given(st.integers(0, 10**6), st.sampled_from([2, 5, 9, 200]), st.booleans())
def test_errors_equal_those_of_all_pairs(seed, levels, cross):
    query, y, scores, group, weights = rows = documents(seed, levels)
    pairs = all_pairs(*rows).eval("errors = weight * wrong")
    sums = (pairs.query("better != worse") if cross else pairs).groupby(["query", "better"]).sum()
    expected = (sums.errors / sums.weight).reindex(list(product(np.unique(query), range(3))))
    metric = "pairwise_error" if cross else "marginal_pairwise_error"
    each, mean = (
        eh.audit(
            eh.Parity(metric, "g", gap=0.2, per_query=per_query),
            y,
            scores,
            query=query,
            sensitive_features={"g": group},
            sample_weight=weights,
        ).to_frame()
        for per_query in (True, False)
    )
    np.testing.assert_allclose(each.value, expected, atol=1e-9)
    counted = pairs.query("better != worse") if cross else pairs
    assert list(each.n) == list(
        counted.groupby(["query", "better"]).size().reindex(expected.index, fill_value=0)
    )
    table = expected.unstack()
    gaps = (table.max(axis=1) - table.min(axis=1))[table.count(axis=1) > 1]
    assert each.violation.max() == pytest.approx(gaps.max() - 0.2, nan_ok=True)
    shares = table.notna().mul(pd.Series(weights).groupby(query).mean(), axis=0)
    np.testing.assert_allclose(mean.value, (table * shares).sum() / shares.sum(), atol=1e-9)


@given(
    st.integers(0, 10**6),
    st.sampled_from([2, 5, 200]),
    st.booleans(),
    st.sampled_from([1, 30, 999]),
)
def test_gradients_equal_those_of_all_pairs(seed, levels, squared, batch):
    query, y, scores, group, weights = rows = documents(seed, levels)
    pairs = Pairs(query, y, weights, group, 3, batch)
    signed = np.random.default_rng(seed).normal(size=len(pairs.weight))
    classes = {"query": pairs.query, "better": pairs.better, "worse": pairs.worse}
    listed = all_pairs(*rows).merge(pd.DataFrame(classes | {"signed": signed / pairs.weight}))
    i, j, cost = (
        torch.tensor(part.to_numpy())
        for part in (listed.i, listed.j, listed.signed * listed.weight)
    )

    def loss(s):
        short = torch.relu(MARGIN + cost.sign() * (s[i] - s[j]))
        return (cost.abs() * (short**2 / 8 if squared else short / 2)).sum()

    gradient, hessian = pairs.slopes(signed, scores, squared)
    np.testing.assert_allclose(gradient, torch.func.grad(loss)(torch.tensor(scores)), atol=1e-5)
    if squared:
        np.testing.assert_allclose(
            hessian, torch.func.hessian(loss)(torch.tensor(scores)).diag(), atol=1e-5
        )


def test_ndcg_is_that_of_scikit_learn():
    random = np.random.default_rng(0)
    y, scores = random.integers(5, size=(2, 30, 25))
    rule = eh.Bound("marginal_pairwise_error", at_most=1)
    found = eh.audit(rule, y.ravel(), scores.ravel(), query=np.repeat(np.arange(30), 25))
    assert found.measures()["ndcg"] == pytest.approx(ndcg_score(y, scores, k=10))
    assert "NDCG@10" in str(found)


def audited(rule, y, scores, groups, query):
    return eh.audit(rule, y, scores, sensitive_features={"group": list(groups)}, query=list(query))


def test_a_query_that_lacks_a_group_or_a_label_is_undefined():
    y, scores = [1, 0, 1, 0, 1, 0, 1, 1], [4, 3, 1, 2, 0, 1, 0, 1]
    found = audited(EACH, y, scores, "abbaaaab", "xxxxyyzz")
    frame = found.to_frame().set_index("group")
    assert frame.value["query x, a"] == 0
    assert frame.value["query x, b"] == 1
    assert list(frame.verdict) == ["violated"] * 2 + ["undefined"] * 4
    assert frame.value[2:].isna().all()
    assert not audited(EACH, y[4:], scores[4:], "aaab", "yyzz").met, "nothing is left to compare"
    assert not audited(EACH, [1, 1], [0, 1], "ab", "zz").met


def test_groups_that_are_left_out_are_named():
    rule = eh.Parity("pairwise_error", eh.Intersections("group", min_size=2), gap=1, per_query=True)
    assert "Not checked by themselves: 'c'" in str(
        audited(rule, [1, 0, 1, 0, 1], range(5), "abbac", "xxxxx")
    )


def test_opposite_biases_cancel_on_average_only():
    rows = [1, 0, 1, 0] * 2, [4, 3, 1, 2] * 2, "abbabaab", "xxxxyyyy"
    assert audited(eh.Parity("pairwise_error", "group", gap=0.01), *rows).met
    assert not audited(EACH, *rows).met
    for against, gap in (("overall", 0.5), ({"group": "a"}, 1)):
        rule = eh.Parity("pairwise_error", "group", gap=0.25, against=against, per_query=True)
        assert audited(rule, *rows).measures()["max"] == pytest.approx(gap - 0.25)


def test_kept_queries_confirm_nothing_and_constant_scores_keep_none():
    grades, rest = [1, 0, 1, 0] * 50, ("abba" * 50, np.repeat(range(50), 4))
    tied = audited(EACH, grades, [0] * 200, *rest)
    assert not tied.met
    assert "scores are constant" in str(tied)
    found = audited(EACH, grades, grades, *rest)
    assert found.met
    assert found.verdict == "inconclusive"
    assert f"at most {1 - 0.05 ** (1 / 50):.1%} of new queries" in str(found)


def test_verdicts_on_average_allow_for_errors_that_move_apart():
    """Each query favours one group wholly, and the true gap is just past the bound."""
    random, rule = np.random.default_rng(0), eh.Parity("pairwise_error", "group", gap=0.2)
    verdicts = []
    for _ in range(300):
        groups = np.where(random.random((150, 1)) < 0.601, list("abba"), list("baab")).ravel()
        verdicts.append(
            audited(
                rule, [1, 0, 1, 0] * 150, [4, 3, 1, 2] * 150, groups, np.repeat(range(150), 4)
            ).verdict
        )
    assert verdicts.count("confirmed") <= 0.05 * 300


@pytest.fixture(scope="module")
def data():
    return planted(300), planted(300, seed=1)


def fit(train, rules, estimator=None, **options):
    model = eh.FairRanker(small() if estimator is None else estimator, rules=rules, **options)
    return model.fit(train.X, train.y, **train.options)


def measures(model, test):
    return eh.audit(EACH, test.y, model.predict(test.X), **test.options).measures()


NETWORK = eh.torch.Classifier((16,), steps=200, learning_rate=0.02)


@pytest.mark.parametrize(
    ("estimator", "solver"),
    [
        (small(), None),
        (small(), Boosting(multipliers=Linear())),
        (make_pipeline(StandardScaler(), XGBRanker(n_estimators=30, max_depth=4, n_jobs=1)), None),
        (NETWORK, None),
        (NETWORK, Gradient(multipliers=Network((16,)))),
        (
            eh.torch.Classifier(
                (16,), steps=300, batch_size=2000, learning_rate=0.01, loss="hinge"
            ),
            None,
        ),
    ],
)
@pytest.mark.slow("estimator[35]")
def test_rules_for_each_query_carry_over_to_new_queries(data, estimator, solver, tmp_path):
    train, test = data
    fair = fit(train, EACH, estimator, solver=solver)
    before, after = measures(fit(train, [], estimator), test), measures(fair, test)
    assert after["l1"] < 0.5 * before["l1"]
    assert after["pairwise_error"] < before["pairwise_error"] + 0.05
    eh.save(fair, tmp_path / "ranker")
    loaded = eh.load(tmp_path / "ranker")
    np.testing.assert_array_equal(loaded.predict(test.X), fair.predict(test.X))
    assert str(loaded.result_) == str(fair.result_)


def test_a_common_multiplier_keeps_the_queries_mean_gap_within_the_bound(data):
    train, test = data
    common = Boosting(multipliers=Common(), iterate="last")
    before, after = (
        eh.audit(EACH, test.y, model.predict(test.X), **test.options).evidence[0].worst_by_stratum()
        for model in (fit(train, []), fit(train, EACH, solver=common))
    )
    assert after.mean() < 0 < before.mean()


@pytest.mark.parametrize("seed", range(3))
def test_a_rule_that_small_queries_miss_by_chance_is_no_reason_to_stop_training_early(seed):
    slow_learner = small().set_params(num_leaves=4, learning_rate=0.05)
    rule = eh.Parity("exposure", "group", ratio=0.9, per_query=True)
    model = fit(applicants(40, 8, seed), rule, slow_learner)
    assert not model.result_.met
    assert model.booster_.num_trees() >= 30


@pytest.mark.parametrize("estimator", [small(), NETWORK])
@pytest.mark.slow("estimator1")
def test_a_rule_on_average_is_met_and_certified(data, estimator, tmp_path):
    train, test = (part.take(part.X[:, -2] > 0) for part in (planted(1200), data[1]))
    rule = eh.Parity("pairwise_error", "group", gap=0.1)
    model = fit(train, rule, estimator, confidence=0.95, baseline=True)
    assert model.result_.certified
    assert not model.result_.plain.met
    found = eh.audit(model.rules_, test.y, model.predict(test.X), **test.options)
    assert found.met
    assert model.score(test.X, test.y, query=test.query) == found.measures()["ndcg"]
    assert found.measures()["pairwise_error"] < 0.27
    assert "NDCG" in eh.write_report(model, tmp_path / "page.html", audit=found).html


def test_met_is_the_audit_of_the_validation_queries(data):
    train, test = data
    validation = {"X_val": test.X, "y_val": test.y, "query_val": test.query}
    model = eh.FairRanker(small(), rules=EACH)
    with pytest.warns(eh.UnmetRulesWarning):
        model.fit(
            train.X,
            train.y,
            **train.options,
            **validation,
            sensitive_features_val={"group": test.group},
        )
    again = eh.audit(model.rules_, test.y, model.predict(test.X), **test.options)
    columns = ["group", "n", "value", "violation"]
    pd.testing.assert_frame_equal(
        model.result_.audit.to_frame()[columns], again.to_frame()[columns]
    )


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, {"query": None}, "id of its query"),
        ({}, {"query": [40] * 300}, "not sizes"),
        ({}, {"query": [None] + ["a"] * 11999}, "missing in 1 of"),
        ({}, {"y": np.ones(12000)}, "different relevance"),
        ({}, {"y": ["good", "bad"] * 6000}, "pos_label"),
        ({"rules": eh.Parity("recall", "group", gap=0.1)}, {}, "metric of decisions"),
        ({"confidence": 0.95}, {}, "can certify"),
        ({"solver": eh.solvers.Reweighting()}, {}, "Reweighting solver cannot"),
        ({"estimator": eh.torch.Classifier(), "solver": eh.solvers.Correction()}, {}, "a ranker"),
        ({"estimator": LogisticRegression()}, {}, "cannot train LogisticRegression"),
    ],
)
def test_refusals(data, options, arguments, message):
    train = data[0]
    with pytest.raises((ValueError, TypeError), match=message):
        eh.FairRanker(**{"rules": EACH} | options).fit(
            **{"X": train.X, "y": train.y} | train.options | arguments
        )


def test_ranking_rules_need_queries(data):
    train = data[0]
    with pytest.raises(ValueError, match="FairRanker"):
        eh.FairClassifier(rules=EACH).fit(train.X, train.y > 1, sensitive_features=train.group)
    with pytest.raises(ValueError, match="Pass query"):
        eh.audit(EACH, train.y, train.y, sensitive_features=train.group)
