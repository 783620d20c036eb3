"""Exposure and rules on the first places, against hand arithmetic and every way of breaking ties."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from helpers import run
from lightgbm import LGBMRanker
from xgboost import XGBRanker

import evenhand as eh
from benchmarks.rankings import applicants
from evenhand.multipliers import Linear
from evenhand.solvers import Boosting

EXPOSURE = eh.Parity("exposure", "group", ratio=0.95)
FIRST = eh.Parity("selection_rate", "group", ratio=0.8, first=5)
pytestmark = pytest.mark.filterwarnings("ignore::evenhand.UnmetRulesWarning")


def audited(rules, scores, groups, query, y=None, **options):
    people = {"group": list(groups)}
    return eh.audit(rules, y, scores, sensitive_features=people, query=list(query), **options)


def test_by_hand():
    """In query x, b ties with an a for the second and third places. Query y has a alone."""
    rows = [3, 1, 1, 5, 2], "abaaa", "xxxyy"
    second, mean = 1 / np.log2(3), (1 + 1 / np.log2(3) + 1 / 2) / 3
    tied = (second + 1 / 2) / 2 / mean
    found = audited(EXPOSURE, *rows).to_frame()
    assert list(found.value) == pytest.approx([(1 / mean + tied + 2) / 4, tied])
    found = audited(eh.Parity("selection_rate", "group", gap=0.3, first=2), *rows)
    assert list(found.to_frame().value) == [3.5 / 4, 0.5]
    assert list(found.to_frame().n) == [4, 1]
    assert not found.met


def worth_over_all_orders(scores, first):
    """Each document's mean outcome over all orders of one query that its scores allow."""
    worth = 1 / np.log2(2 + np.arange(len(scores)))
    worth = worth / worth.mean() if first is None else np.arange(len(scores)) < first
    orders = [o for o in permutations(range(len(scores))) if (np.diff(scores[list(o)]) <= 0).all()]
    return np.mean([worth[np.argsort(order)] for order in orders], axis=0)


FRACTIONS = {
    "exposure": lambda d, y: (d, 1),
    "selection_rate": lambda d, y: (d, 1),
    "recall": lambda d, y: (d * y, y),
    "precision": lambda d, y: (d * y, d),
    "error_rate": lambda d, y: (np.abs(d - y), 1),
}
OVERLAPPING = {"low": {"g": [0, 1]}, "high": {"g": [1, 2]}, "top": {"g": 2, "h": 1}}


@pytest.mark.parametrize("metric", FRACTIONS)
@pytest.mark.parametrize(
    "by", ["g", eh.Subgroups(OVERLAPPING), eh.Intersections("g", "h")], ids=type
)
def test_rates_equal_those_of_all_orders(metric, by):
    random, first = np.random.default_rng(len(metric)), None if metric == "exposure" else 2
    query = random.permutation(np.repeat(range(12), [1, 2, 3, 4, 5, 5] * 2))
    (scores, y, g), h = random.integers(3, size=(3, 40)), random.integers(2, size=40)
    weights, outcome = random.choice([0, 0.5, 1, 3], 40), np.zeros(40)
    for rows in (query == one for one in range(12)):
        outcome[rows] = worth_over_all_orders(scores[rows], first)
    top, bottom = (weights * part for part in FRACTIONS[metric](outcome, y > 0))
    masks = {"low": g < 2, "high": g > 0, "top": (g == 2) & (h == 1)}
    masks |= {name: g == a for a in range(3) for name in (str(a), f"g={a}")}
    masks |= {f"h={b}": h == b for b in range(2)}
    masks |= {f"g={a}, h={b}": (g == a) & (h == b) for a in range(3) for b in range(2)}

    def rate(name):
        mask = np.ones(40, bool)
        if name.startswith("query"):
            own, name = name.removeprefix("query ").split(", ", 1)
            mask = query == int(own)
        mask = mask & masks.get(name, True)
        return top[mask].sum() / bottom[mask].sum() if bottom[mask].sum() else np.nan

    options = {"query": query, "sensitive_features": {"g": g, "h": h}, "sample_weight": weights}
    for per_query in (False, True):
        rule = eh.Parity(metric, by, gap=0.1, against="overall", first=first, per_query=per_query)
        found = eh.audit([rule, eh.Parity("pairwise_error", "h", gap=1)], y, scores, **options)
        frame = found.to_frame().query("rule == @rule.__str__()")
        assert frame.value.notna().sum() >= 3
        np.testing.assert_allclose(frame.value, list(map(rate, frame.group)), atol=1e-9)
        assert found.evidence[0].status.met == (frame.violation.max() <= 0)


def test_opposite_biases_cancel_on_average_only():
    rows = [2, 1, 2, 1, 2, 1], "abbaaa", "xxyyzz"
    assert audited(EXPOSURE, *rows).met
    each = audited(eh.Parity("exposure", "group", ratio=0.95, per_query=True), *rows)
    assert each.summary().value[0] == pytest.approx(1 / np.log2(3))
    assert list(each.to_frame().verdict) == ["violated"] * 4 + ["undefined"] * 2
    assert "2 of the 2 queries" in str(each)


def blocs(random, queries, favoured, size):
    """Each query puts all of one group above all of the other."""
    first = np.repeat(random.random(queries) < favoured, 2 * size)
    group = first ^ np.tile(np.arange(2 * size) >= size, queries)
    return -np.arange(len(group)), group, np.repeat(range(queries), 2 * size)


@pytest.mark.parametrize(("queries", "favoured"), [(4, 0.7), (20, 0.9), (100, 0.6)])
@pytest.mark.parametrize("against", ["each", "overall"])
@pytest.mark.slow("overall|^(?!.*-20-)")
def test_verdicts_at_the_bound_are_wrong_at_most_one_time_in_twenty(queries, favoured, against):
    random, discount = np.random.default_rng(0), 1 / np.log2(2 + np.arange(20))
    lead = (2 * favoured - 1) / (1 + (against == "overall"))
    spread = (discount[:10].mean() - discount[10:].mean()) / discount.mean()
    for metric, first, gap in (("exposure", None, lead * spread), ("selection_rate", 10, lead)):
        rule = eh.Parity(metric, "group", gap=gap, against=against, first=first)
        found = [audited(rule, *blocs(random, queries, favoured, 10)).verdict for _ in range(100)]
        assert max(found.count("confirmed"), found.count("violated")) <= 9  # 97% of Bin(100, 0.05)


def test_longer_queries_are_no_more_evidence():
    def width(size, queries):
        rule = eh.Parity("selection_rate", "group", gap=0.2, first=size)
        frame = audited(rule, *blocs(np.random.default_rng(0), queries, 0.5, size)).to_frame()
        return (frame.high - frame.low)[0]

    assert width(50, 100) == pytest.approx(width(2, 100))
    assert width(2, 1600) == pytest.approx(width(2, 100) / 4, rel=0.1)


def test_rows_that_could_not_have_shown_a_breach_confirm_nothing():
    found = audited(FIRST, [2, 1] * 500, "ab" * 500, np.repeat(range(500), 2))
    assert (found.met, found.verdict) == (True, "inconclusive")
    assert "no longer than 5 documents" in str(found)
    assert found.forecast().confirmed[0] == 0
    assert audited(EXPOSURE, [4, 3, 2, 1], "aabb", "xxyy").verdict == "inconclusive"


OF_TWO = [
    EXPOSURE,
    eh.Parity("selection_rate", "group", gap=0.1, first=1),
    eh.Parity("pairwise_error", "group", gap=0.2),
]
TWOS, GRADES = np.repeat(range(500), 2), [1, 0, 0, 1] * 250


@pytest.mark.parametrize("rule", OF_TWO, ids=str)
@pytest.mark.parametrize(("ordered", "met"), [(0, False), (2, False), (48, False), (52, True)])
def test_a_ranking_that_is_nearly_all_ties_meets_no_rule(rule, ordered, met):
    """Of 500 queries of two documents, the scores order a few, with each group first in half of those."""
    scores = np.r_[np.resize([1, 0, 0, 1], 2 * ordered), np.zeros(1000 - 2 * ordered)]
    found = audited(rule, scores, "ab" * 500, TWOS, GRADES)
    assert (found.met, found.verdict) == (met, "confirmed" if met else "inconclusive")
    assert ("too many scores are tied" in str(found)) != met
    assert found.to_frame().value.nunique() == 1


@pytest.mark.parametrize("rule", OF_TWO, ids=str)
def test_ordered_queries_do_not_vouch_for_tied_ones(rule):
    """The first 200 queries are ordered, fairly and half wrongly. The other 300 are tied."""
    scores = np.r_[[1, 0, 0, 1, 0, 1, 1, 0] * 50, np.zeros(600)]
    assert audited(rule, scores, "ab" * 500, TWOS, GRADES).verdict == "confirmed"
    weights = np.where(TWOS < 200, 0.01, 1)
    assert not audited(rule, scores, "ab" * 500, TWOS, GRADES, sample_weight=weights).met
    found = audited(rule, scores, "ab" * 350 + "ac" * 150, TWOS, GRADES)
    assert (found.met, found.verdict) == (True, "inconclusive")
    assert "too many tied scores: 'c'." in str(found)


def test_groups_that_share_no_query_meet_no_rule_on_who_is_seen():
    """Every order gives both groups an exposure of 1. Their precisions do depend on the order."""
    rows = GRADES, "aabb" * 250, TWOS, GRADES
    for rule in (*OF_TWO[:2], eh.Bound("exposure", "group", at_least=0.9)):
        found = audited(rule, *rows)
        assert (found.met, found.verdict) == (False, "inconclusive")
        assert "no query has documents of two groups" in str(found)
    assert audited(eh.Parity("precision", "group", gap=0.1, first=1), *rows).verdict == "confirmed"


def small():
    return LGBMRanker(n_estimators=40, num_leaves=8, learning_rate=0.2, n_jobs=1, verbose=-1)


@pytest.fixture(scope="module")
def data():
    return applicants(800, 20), applicants(1000, 20, seed=1)


def judged(rules, data, estimator=None, trained=None, **options):
    train, test = data
    model = eh.FairRanker(
        estimator or small(), rules=rules if trained is None else trained, **options
    )
    model.fit(train.X, train.y, **train.options)
    return model, eh.audit(rules, test.y, model.predict(test.X), **test.options)


@pytest.mark.parametrize(
    "estimator",
    [
        small(),
        XGBRanker(n_estimators=40, max_depth=3, n_jobs=1),
        eh.torch.Classifier((16,), steps=200, learning_rate=0.01),
        eh.torch.Classifier((16,), steps=300, batch_size=2000, learning_rate=0.005),
    ],
)
@pytest.mark.slow("estimator[123]")
def test_both_rules_hold_on_new_queries(data, estimator, tmp_path):
    model, found = judged([EXPOSURE, FIRST], data, estimator, baseline=True)
    assert (model.result_.met, found.met, model.result_.plain.met) == (True, True, False)
    assert model.result_.audit.totals.ndcg > model.result_.plain.totals.ndcg - 0.06
    eh.save(model, tmp_path / "ranker")
    loaded = eh.load(tmp_path / "ranker")
    assert loaded.rules == [EXPOSURE, FIRST]
    assert str(loaded.result_) == str(model.result_)
    assert "would lower the pairwise error by about" in str(model.result_)
    assert "in the first 5" in eh.write_report(loaded, tmp_path / "page.html", audit=found).html


@pytest.mark.parametrize(
    "rules",
    [
        [eh.Parity("exposure", "group", gap=0.03, against="overall")],
        [eh.Parity("recall", "group", gap=0.05, first=5)],
        [eh.Parity("precision", "group", gap=0.03, first=10)],
        [eh.Bound("selection_rate", "group", at_least=0.22, first=5)],
        [FIRST, eh.Parity("pairwise_error", "group", gap=0.1)],
    ],
    ids=lambda rules: rules[-1].metric.name,
)
@pytest.mark.slow("exposure|precision|selection|recall")
def test_other_rules_are_trained(data, rules):
    model, found = judged(rules, data, baseline=True)
    assert (model.result_.met, model.result_.plain.met) == (True, False)
    assert found.verdict != "violated"
    assert found.totals.ndcg > model.result_.plain.totals.ndcg - 0.06


@pytest.mark.slow
def test_a_certificate(data):
    rule = eh.Parity("exposure", "group", ratio=0.9)
    model, found = judged([rule], data, confidence=0.95)
    assert model.result_.certified
    assert found.verdict == "confirmed"


@pytest.mark.parametrize("solver", [None, Boosting(multipliers=Linear())])
@pytest.mark.slow("solver1")
def test_a_rule_for_each_query_is_broken_less(data, solver):
    rules = [eh.Parity("exposure", "group", ratio=0.8, per_query=True)]
    before, after = (judged(rules, data, None, own, solver=solver)[1] for own in ([], rules))
    test = data[1]
    floor = eh.audit(rules, None, np.random.default_rng(0).random(len(test.y)), **test.options)
    assert after.measures()["l1"] < (before.measures()["l1"] + floor.measures()["l1"]) / 2
    assert after.totals.ndcg > before.totals.ndcg - 0.06


def test_training_gets_no_credit_for_ties_under_a_rule_for_each_query():
    """The two documents of a query are alike. They share the first place, but one of them must get it."""
    X = np.random.default_rng(0).normal(size=(200, 1)).repeat(2, axis=0)
    rule = eh.Parity("selection_rate", "group", gap=0.5, first=1, per_query=True)
    pairs = {"query": np.repeat(range(200), 2), "sensitive_features": [0, 1] * 200}
    with pytest.warns(eh.ModelWarning, match="The model is constant"):
        result = eh.FairRanker(small(), rules=rule).fit(X, [0, 1] * 200, **pairs).result_
    assert not result.met
    assert {step["violation"] for step in result.history} == {0.5}


def test_the_command_line_fits_and_audits_without_labels(data, tmp_path):
    for name, part in zip(("train", "test"), data, strict=True):
        columns = {"group": part.group, "job": part.query} | (
            {"y": part.y} if name == "train" else {}
        )
        table = pd.DataFrame(part.X[:, :4], columns=list("abcd")).assign(**columns)
        table[:6000].to_csv(tmp_path / f"{name}.csv", index=False)
    (rules := tmp_path / "rules.toml").write_text(
        'label = "y"\nquery = "job"\nlearner = { n_estimators = 30, num_leaves = 8, n_jobs = 1 }\n'
        '[[rule]]\nmetric = "exposure"\nby = "group"\nratio = 0.9\n'
        '[[rule]]\nmetric = "selection_rate"\nby = "group"\nratio = 0.7\nfirst = 5\n'
    )
    done = run("fit", rules, tmp_path / "train.csv", "-o", tmp_path / "model")
    assert done.exit_code == 0, done.output
    assert isinstance(eh.load(tmp_path / "model").estimator, LGBMRanker)
    done = run("audit", rules, tmp_path / "test.csv", "--model", tmp_path / "model")
    assert done.exit_code == 0, done.output
    done = run("audit", rules, tmp_path / "test.csv", "--score", "a")
    assert done.exit_code == 3, done.output
    assert "ratio >= 0.7 in the first 5  ->  NOT met" in done.output


@pytest.mark.parametrize(
    ("metric", "options", "message"),
    [
        ("exposure", {}, "metrics of counts"),
        ("pairwise_error", {}, "metrics of counts"),
        ("mean_score", {}, "metrics of counts"),
        (lambda y, decisions: (y, 0), {}, "a function"),
        ("recall", {"top": 0.1}, "take no top"),
        ("recall", {"given": "job"}, "take no given"),
        ("recall", {"classes": "a"}, "take no classes"),
        ("recall", {"by": eh.Categories("g", unknown="omit")}, "cannot omit"),
        ("selection_rate", {"by": eh.Noisy("g", [[0.9, 0.1], [0.1, 0.9]])}, "no noisy"),
        ("recall", {"first": 0}, "at least 1"),
        ("recall", {"first": 0.1}, "whole number"),
    ],
)
def test_rules_that_are_refused(metric, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        eh.Parity(metric, **{"by": "g", "gap": 0.1, "first": 3} | options)


@pytest.mark.parametrize("rule", [EXPOSURE, FIRST], ids=["exposure", "first"])
def test_only_rankings_take_them(rule):
    rows = applicants(10)
    y, people = rows.y > 1, {"sensitive_features": {"group": rows.group}}
    for call in (
        lambda: eh.FairClassifier(rules=rule).fit(rows.X, y, **people),
        lambda: eh.FairClassifier(rules=rule).fit(rows.X, rows.y % 3, **people),
        lambda: eh.FairRegressor(rules=rule).fit(rows.X, rows.X[:, 0], **people),
        lambda: eh.audit(rule, y, y, **people),
        lambda: eh.monitor(rule, y, y, period=rows.query, **people),
        lambda: eh.scan("exposure", y, y, features={"group": rows.group}),
        lambda: eh.torch.Lagrangian(rule, y, **people),
    ):
        with pytest.raises(ValueError, match="ranking metric"):
            call()


def test_relevance_needs_labels_of_which_some_are_irrelevant():
    rule, rows = eh.Parity("recall", "group", gap=0.1, first=1), ([2, 1], "ab", "xx")
    with pytest.raises(ValueError, match="label above 0"):
        audited(rule, *rows, y=[1, 2])
    with pytest.raises(ValueError, match="recall .* reads the labels, so give y_true"):
        audited(rule, *rows)
    assert not audited(rule, *rows, y=[0, 0]).met


def test_an_audit_without_labels_says_nothing_about_relevance():
    assert "relevant" not in str(audited(EXPOSURE, [2, 1], "ab", "xx"))
    with pytest.raises(ValueError, match="Give the rule first=10 or the like, or leave query out"):
        audited(eh.Parity("selection_rate", "group", gap=0.1), [2, 1], "ab", "xx")
