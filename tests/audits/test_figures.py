"""Each rule's own figure: its interval, the power of its verdict, and the groups that set it."""

import numpy as np
import pytest
from scipy.stats import beta

import evenhand as eh

RATE = "selection_rate"


def counted(rules, hits, sizes):
    sizes = np.resize(sizes, len(hits))
    decisions = np.concatenate([np.arange(n) < k for n, k in zip(sizes, hits, strict=True)])
    return eh.audit(rules, None, decisions, sensitive_features=np.arange(len(hits)).repeat(sizes))


def exact(hits, rows, alpha):
    return beta.ppf(alpha, hits, rows - hits + 1), beta.isf(alpha, hits + 1, rows - hits)


def test_the_intervals_of_two_groups_are_those_of_zou_and_donner():
    (a, b), found = (0.3, 0.5), {}
    for end, alpha in (("worse", 0.025), ("better", 0.0125)):
        found[end] = *exact(120, 400, alpha), *exact(200, 400, alpha)
    low_a, _, _, high_b = found["worse"]
    _, high_a, low_b, _ = found["better"]
    gap = counted(eh.Parity(RATE, "g", gap=0.2), [120, 200], 400).summary().iloc[0]
    assert [gap.low, gap.value, gap.high] == pytest.approx(
        [0.2 - np.hypot(high_a - a, b - low_b), 0.2, 0.2 + np.hypot(a - low_a, high_b - b)]
    )

    def root(top, bottom, sign):
        p, q = top * (2 * a - top), bottom * (2 * b - bottom)
        return (a * b + sign * np.sqrt((a * b) ** 2 - p * q)) / q

    ratio = counted(eh.Parity(RATE, "g", ratio=0.6), [120, 200], 400).summary().iloc[0]
    assert [ratio.low, ratio.value, ratio.high] == pytest.approx(
        [root(low_a, high_b, -1), 0.6, root(high_a, low_b, 1)], abs=1e-6
    )
    bound = counted(eh.Bound(RATE, "g", at_least=0.1), [120, 200], 400).summary().iloc[0]
    assert [bound.low, bound.value, bound.high] == pytest.approx([low_a, 0.3, high_a])


FORMS = [
    lambda b: eh.Parity(RATE, "g", gap=b),
    lambda b: eh.Parity(RATE, "g", ratio=b),
    lambda b: eh.Parity(RATE, "g", ratio=b, against="overall", side="below"),
    lambda b: eh.Parity(RATE, "g", gap=b, against={"g": 0}, given="s"),
    lambda b: eh.Parity(RATE, "g", ratio=b, top=(0.3, 0.35)),
    lambda b: eh.Parity("standardized_mean_score", "g", gap=b),
    lambda b: eh.Parity("mean_score", "g", ratio=b),
    lambda b: eh.Bound(RATE, "g", at_least=b),
    lambda b: eh.Bound(RATE, "g", at_most=b, top=0.4),
]


@pytest.mark.parametrize("form", FORMS, ids=lambda form: str(form(0.5)))
def test_an_interval_settles_a_bound_exactly_where_the_verdict_does(form):
    random = np.random.default_rng(0)
    people = {"g": random.integers(3, size=3000), "s": random.integers(2, size=3000)}
    scores = random.beta(2 + 0.4 * people["g"], 3)

    def row(bound):
        found = eh.audit(
            form(bound), None, scores > 0.45, y_score=scores, sensitive_features=people
        )
        return found.as_dict()["rules"][0]

    wide, verdicts = row(0.999), set()
    assert wide["low"] < wide["value"] < wide["high"]
    for bound in np.linspace(wide["low"] - 0.002, wide["high"] + 0.002, 14):
        found = row(bound)
        verdicts.add(found["verdict"])
        assert (found["low"] < bound < found["high"]) == (found["verdict"] == "inconclusive")
    assert len(verdicts) == 3


def test_a_rule_is_confirmed_at_the_risk_of_one_test_however_many_groups_and_rules():
    low, high = exact(500, 1000, 0.05)
    just = np.hypot(0.5 - low, high - 0.5)
    for change, verdict in ((1e-4, "confirmed"), (-1e-4, "inconclusive")):
        rules = [eh.Parity(RATE, "g", gap=just + change), eh.Bound(RATE, "g", at_most=0.9)]
        found = counted(rules, [500] * 10, 1000)
        assert (found.verdict, set(found.to_frame().verdict[:10])) == (verdict, {verdict})


def test_the_worst_groups_hold_those_that_set_the_figure():
    """Beside a group in which no one is selected, all groups are equally far past a ratio."""
    text = str(counted(eh.Parity(RATE, "g", ratio=0.8), [50] * 20 + [90, 0], 100))
    assert [line.split()[0] for line in text.split("verdict\n")[1].splitlines()[:2]] == ["21", "20"]
