import pickle

import pandas as pd
import pytest

import evenhand as eh

RATE = "selection_rate"


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: eh.Parity(RATE, "g", gap=-0.1), "gap must be .* got -0.1"),
        (lambda: eh.Parity(RATE, "g", gap=5), "from 0 to 1, got 5"),
        (lambda: eh.Parity(RATE, "g", gap=float("nan")), "got nan"),
        (lambda: eh.Parity(RATE, "g", gap="0.1"), "must be a number"),
        (lambda: eh.Parity(RATE, "g", ratio=80), "ratio must be"),
        (lambda: eh.Parity(RATE, "g"), "exactly one"),
        (lambda: eh.Parity(RATE, "g", gap=0.1, ratio=0.8), "exactly one"),
        (lambda: eh.Parity("selection rate", "g", gap=0.1), "Did you mean 'selection_rate'"),
        (lambda: eh.Parity(RATE, "g", gap=0.1, against="overal"), "Did you mean 'overall'"),
        (lambda: eh.Parity(RATE, "g", gap=0.1, against={"h": 1}), "does not group by"),
        (lambda: eh.Parity(RATE, "g", gap=0.1, side="above"), "needs a reference"),
        (lambda: eh.Parity(RATE, pd.Series([1, 2]), gap=0.1), "Rules hold no data"),
        (lambda: eh.Bound(RATE), "at_least, at_most or both"),
        (lambda: eh.Bound(RATE, at_least=0.6, at_most=0.5), "at_most must be .* from 0.6"),
        (lambda: eh.Bins("age", [45, 25]), "rising"),
        (lambda: eh.Intersections("a", "a"), "each once"),
        (lambda: eh.Thresholds("a", levels=0), "at least 1"),
        (lambda: eh.Metric("m", {"fpp": 1}), "Did you mean 'fp'"),
        (lambda: eh.Metric("m", {"fp": 1}, {"tp": -1}), "denominator"),
    ],
)
def test_bad_declarations_are_refused_at_once(declare, message):
    with pytest.raises((ValueError, TypeError), match=message):
        declare()


def test_rules_are_immutable_values():
    def declare():
        by = eh.Intersections("a", eh.Bins("b", [1, 2]), min_size=5)
        return eh.Parity(eh.Metric("cost", {"fp": 1, "fn": 5}), by, gap=2, against={"a": "x"})

    assert len({declare(), pickle.loads(pickle.dumps(declare()))}) == 1
    assert str(declare()) == "cost by intersections of a, b: gap <= 2 against a=x"
    with pytest.raises(AttributeError):
        declare().gap = 1
