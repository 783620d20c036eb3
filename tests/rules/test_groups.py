"""Each grouping against dense masks made by brute force, and with the transpose identity."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from helpers import bound
from hypothesis import given
from hypothesis import strategies as st

import evenhand as eh

seeds = st.integers(0, 10_000)


def sensitive(seed, rows=80):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "a": random.choice(["p", "q", "r"], rows),
            "b": random.integers(0, 2, rows),
            "u": random.integers(0, 10, rows),
            "v": random.normal(size=rows),
        }
    )


def groups_of(by, S):
    """The groups' names and codes, and their rows."""
    (rule,) = bound([eh.Bound("selection_rate", by, at_most=1)], np.zeros(len(S)), S).rules
    return rule.rule.fixed, rule.rates.groups


def check(found, masks, seed):
    """The same sets of rows, each once, and sum and spread are that matrix and its transpose."""
    (fixed, groups), random = found, np.random.default_rng(seed)
    dense = np.array([groups.spread(row) for row in np.eye(len(groups))])
    assert sorted(map(tuple, dense)) == sorted(tuple(1.0 * np.asarray(mask)) for mask in masks)
    u, v = random.normal(size=dense.shape[1]), random.normal(size=len(groups))
    np.testing.assert_allclose(groups.sum(u)[:-1], dense @ u, atol=1e-9)
    assert groups.sum(u)[:-1] @ v == pytest.approx(u @ groups.spread(v))
    return dict(zip(fixed.names(), dense.astype(bool), strict=True))


def distinct(masks, least=1):
    return {tuple(mask) for mask in masks if np.sum(mask) >= least}


def conjunctions(S, columns):
    values = product(*(S[column].unique() for column in columns))
    return [(S[list(columns)] == list(row)).all(axis=1) for row in values]


@given(seeds)
def test_column_and_cross(seed):
    S = sensitive(seed)
    assert (check(groups_of("a", S), conjunctions(S, "a"), seed)["q"] == (S.a == "q")).all()
    named = check(groups_of(["a", "b"], S), distinct(conjunctions(S, "ab")), seed)
    assert (named["a=p, b=1"] == ((S.a == "p") & (S.b == 1))).all()


@given(seeds)
def test_bins_are_closed_on_the_left_and_open_ended(seed):
    S = sensitive(seed)
    masks = [S.u < 3, (S.u >= 3) & (S.u < 7), S.u >= 7]
    assert (check(groups_of(eh.Bins("u", [3, 7]), S), masks, seed)["3<=u<7"] == masks[1]).all()


@given(seeds)
def test_function_with_overlaps_masks_and_positions(seed):
    S = sensitive(seed)
    S.index = S.index[::-1]
    by = lambda s: {"high": s.v > 0, "p": np.flatnonzero(s.a == "p"), "none": []}  # noqa: E731
    check(groups_of(by, S), [S.v > 0, S.a == "p", S.v > np.inf], seed)


@given(seeds, st.integers(1, 12), st.integers(1, 3))
def test_intersections(seed, least, depth):
    S = sensitive(seed)
    subsets = [c for size in range(1, depth + 1) for c in combinations("abu", size)]
    masks = [mask for columns in subsets for mask in conjunctions(S, columns)]
    groups = groups_of(eh.Intersections("a", "b", "u", min_size=least, depth=depth), S)
    check(groups, distinct(masks, least), seed)
    assert groups[0].duplicates == sum(mask.sum() >= least for mask in masks) - len(groups[0])


def test_intersections_too_wide_for_one_cube():
    S = pd.DataFrame(np.random.default_rng(0).integers(0, 6, (60, 7)), columns=list("abcdefg"))
    S = pd.concat([S, S[:30], S[:20].assign(a=0), S[:20].assign(g=1)], ignore_index=True)
    subsets = [list(c) for size in range(1, 8) for c in combinations(S, size)]
    ids = [S.groupby(columns).ngroup().to_numpy() for columns in subsets]
    masks = [group == value for group in ids for value in range(group.max() + 1)]
    check(groups_of(eh.Intersections(*S, min_size=2), S), distinct(masks, 2), 0)


@given(seeds, st.integers(1, 5), st.sampled_from([0, 0.1]))
def test_thresholds(seed, levels, share):
    S = sensitive(seed)
    cuts = [np.quantile(S[c], (np.arange(levels) + 0.5) / levels) for c in "uvb"]
    masks = [(S.u >= u) & (S.v >= v) & (S.b >= b) for u, v, b in product(*cuts)]
    groups = groups_of(eh.Thresholds("u", "v", "b", levels=levels, min_share=share), S)
    check(groups, distinct(masks, max(1, share * len(S))), seed)


def test_min_size_counts_the_rows_in_the_denominator():
    S = {"g": ["a"] * 6 + ["b"] * 6 + ["c"] * 3}
    y = [int(digit) for digit in "110000" + "111000" + "111"]
    rule = eh.Parity("recall", eh.Intersections("g", min_size=3), gap=0.1)
    report = eh.audit(rule, y, y, sensitive_features=S)
    assert list(report.to_frame().group) == ["b", "c"]
    assert "1 groups too small" in str(report)


def test_too_many_groups_are_refused_with_the_count_and_the_remedy():
    S = pd.DataFrame(np.random.default_rng(0).random((400, 4)), columns=list("abcd"))
    with pytest.raises(ValueError, match=r"100,000,000 groups.*Lower levels"):
        groups_of(eh.Thresholds(*S, levels=100), S)
    S = pd.DataFrame(
        np.random.default_rng(0).integers(0, 10, (20_000, 10)), columns=list("abcdefghij")
    )
    with pytest.raises(ValueError, match=r"at least [\d,]+ groups.*Raise min_size"):
        groups_of(eh.Intersections(*S), S)
    _, pruned = groups_of(eh.Intersections(*S, min_size=100), S)
    assert len(pruned) == 10 * 10 + 45 * 100
    assert pruned.sum(np.ones(len(S)))[:-1].sum() == 55 * len(S)
