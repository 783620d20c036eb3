"""Audits in which a person has several rows."""

import datetime
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import evenhand as eh

RATE = "selection_rate"
NOISY = eh.Noisy("g", {0: {0: 0.9, 1: 0.1}, 1: {0: 0.1, 1: 0.9}})


def accuracy(y_true, y_pred, sample_weight):
    return sample_weight / sample_weight.sum(), 0


RULES = [
    eh.Parity(RATE, "g", gap=0.1),
    eh.Parity("precision", "g", ratio=0.8),
    eh.Parity("f1", "h", gap=0.1, against={"h": 0}),
    eh.Parity("recall", eh.Intersections("g", "h"), gap=0.1, against="overall"),
    eh.Bound("error_rate", eh.Thresholds("x", levels=4), at_most=0.5),
    eh.Bound(eh.Metric("odds", {"fp": 1}, {"tp": 1}), "g", at_most=2),
    eh.Parity(accuracy, "g", gap=0.1),
    eh.Parity(RATE, NOISY, gap=0.1),
]


def rows(count, seed=0):
    random = np.random.default_rng(seed)
    columns = {name: random.integers(2 + (name == "h"), size=count) for name in "ypgh"}
    return pd.DataFrame(columns).assign(x=random.integers(8, size=count), w=random.random(count))


def audit(rule, table, **options):
    columns = {"sensitive_features": table[["g", "h", "x"]], "sample_weight": table.w}
    return eh.audit(rule, table.y, table.p, **columns, **options)


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_copies_of_a_person_count_once(rule):
    table = rows(400)
    once = audit(rule, table)
    pd.testing.assert_frame_equal(
        audit(rule, table, person=table.index).to_frame(), once.to_frame()
    )
    copies = table.loc[table.index.repeat(5)].sample(frac=1, random_state=0)
    found = audit(once.evidence[0].rule, copies, person=copies.index)
    same = ["value", "low", "high", "verdict"]
    pd.testing.assert_frame_equal(found.to_frame()[same], once.to_frame()[same], atol=2e-3)
    assert "2,000 rows of 400 persons" in str(found)


@pytest.mark.parametrize("rule", RULES[:5], ids=str)
@pytest.mark.parametrize("moves", [False, True])
@pytest.mark.slow("True")
def test_variances_agree_with_a_bootstrap_over_persons(rule, moves):
    """They are upper bounds where a person's rows lie in several groups."""
    random, persons = np.random.default_rng(1), 3000
    person = np.repeat(np.arange(persons), random.geometric(0.3, persons))
    table, own = rows(len(person), 2), rows(persons, 3).iloc[person].reset_index(drop=True)
    table = table.assign(p=np.where(random.random(len(person)) < 0.6, own.p, table.p))
    table = table if moves else table.assign(g=own.g, h=own.h, x=own.x)
    found = audit(rule, table, person=person).evidence[0]
    weights = (table.w * random.poisson(size=persons)[person] for _ in range(150))
    drawn = [audit(found.rule, table.assign(w=w)).evidence[0].rates.values for w in weights]
    ratio = np.sqrt(found.rates.variance / np.var(drawn, axis=0))[:-1]
    assert ratio.min() > 0.85
    assert moves or ratio.max() < 1.25


def test_the_variance_by_hand():
    """Of 100 persons with four rows, half have one selected and half have three."""
    decisions = np.array([1, 0, 0, 0, 1, 1, 1, 0] * 50)
    rule, person = eh.Bound(RATE, at_most=0.9), np.arange(400) // 4
    report = eh.audit(rule, None, decisions, person=person)
    observed, unseen = 100 * 1**2, 8 * (4 * 0.5) ** 2
    assert report.evidence[0].rates.variance[0] == pytest.approx((observed + unseen) / 400**2)


def customers(random, kind):
    """The group, decision and person of each row. The true rates are 0.45 and 0.55."""
    persons = 16 if kind == "few" else 300
    sizes = 1 + random.pareto(1.5, persons).astype(int) if kind == "unequal" else 12
    person = np.repeat(np.arange(persons), sizes)
    group, luck = person % 2, random.random(persons)[person]
    if kind == "in both groups":  # who does well in one group does badly in the other
        group = np.arange(len(person)) % 2
        luck = np.where(group, luck, 1 - luck)
    if kind == "rare":  # one person in 50 is always selected, which a sample can miss
        chance = np.where(group, np.where(luck < 0.02, 1, 0.53 / 0.98), 0.45)
        return group, random.random(len(person)) < chance, person
    return group, luck < 0.45 + 0.1 * group, person


@pytest.mark.parametrize("kind", ["equal", "few", "unequal", "in both groups", "rare"])
def test_a_rule_at_its_bound_is_seldom_confirmed_or_violated(kind):
    random, found = np.random.default_rng(0), []
    for _ in range(300):
        group, decisions, person = customers(random, kind)
        rule = eh.Parity(RATE, "g", gap=0.1)
        found.append(
            eh.audit(rule, None, decisions, sensitive_features=group, person=person).verdict
        )
    assert found.count("inconclusive") >= 0.94 * 300


@pytest.mark.parametrize(
    "ids",
    [
        ["a", "b ", "b", "c"],
        [2**62, 2**62 + 1, 2**62 + 1, 2**62 + 2],
        [2**70, 2**70 + 1, 2**70 + 1, 1],
        np.array([[0.5], [1.5], [1.5], [2.5]]),
        [1, "b", "b", 2.5],
        [("a", 1), ("a", 2), ("a", 2), ("b", 1)],
        pd.Series([("a", 1), ("a", 2), ("a", 2), ("b", 1)]),
        pd.MultiIndex.from_tuples([(1, 1), (1, 2), (1, 2), (2, 1)]),
        [uuid.UUID(int=number) for number in (1, 2, 2, 3)],
        [datetime.date(2020, 1, day) for day in (1, 2, 2, 3)],
        [Decimal(number) for number in (1, 2, 2, 3)],
        [b"\xff", b"\x00", b"\x00", b"a"],
        pd.Categorical(["a", "b", "b", "c"], categories=list("zabc")),
        pd.DataFrame({"id": [7, 8, 8, 9]}, dtype="Int64"),
        pl.Series("id", ["a", "b", "b", "c"]),
        pl.Series([2**62, 2**62 + 1, 2**62 + 1, 2**62 + 2]),
        pa.chunked_array([["a", "b"], ["b", "c"]]),
    ],
)
def test_ids_may_have_any_type(ids):
    assert eh.audit(eh.Bound(RATE, at_most=0.9), None, [0, 1, 1, 0], person=ids).totals.persons == 3


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (["a", None, " ", "c"], "person is missing in 2 of 4 rows"),
        (np.array([1, np.nan, 2, 2]), "person is missing in 1 of 4"),
        ([1, "a", float("nan"), pd.NA], "person is missing in 2 of 4"),
        (pd.Series([1, None, 2, 2], dtype="Int64"), "person is missing in 1 of 4"),
        ([1, 2, 3], "person has 3"),
        (np.ones((4, 2)), "person must hold one id for each row"),
        ("customer", "person must be a table or an array"),
    ],
)
def test_bad_ids_are_refused(ids, message):
    with pytest.raises((TypeError, ValueError), match=message):
        eh.audit(eh.Bound(RATE, at_most=0.9), None, [0, 1, 1, 0], person=ids)


def test_rankings_refuse_persons():
    rule, two = eh.Parity("pairwise_error", "g", gap=0.1), [0, 1]
    with pytest.raises(ValueError, match="Ranking metrics take no person"):
        eh.audit(rule, two, two, sensitive_features=two, query=[0, 0], person=two)
