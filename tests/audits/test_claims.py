"""Intervals of means for labels that are mostly 0, with exposure as the weight."""

import json

import numpy as np
import pytest

import evenhand as eh


def book(rows, seed, frequency=0.15):
    random = np.random.default_rng(seed)
    exposure = random.integers(1, 366, rows) / 365
    price = frequency * random.lognormal(-0.005, 0.1, rows)
    return random.poisson(exposure * price), exposure, price


@pytest.mark.parametrize("persons", [False, True])
def test_a_claim_on_a_short_policy_counts_as_one_claim(persons):
    claims, exposure, price = book(20_000, 0)
    claims[0], exposure[0] = 1, 1 / 365
    person = np.arange(len(claims)) // 2 if persons else None
    rule = eh.Bound("mean_residual", at_least=-0.02, at_most=0.02)
    audit = eh.audit(rule, claims / exposure, price, sample_weight=exposure, person=person)
    found = audit.to_frame().iloc[0]
    error = np.sqrt(((claims - exposure * (price + found.value)) ** 2).sum()) / exposure.sum()
    assert 1 <= (found.high - found.low) / (2 * 1.96 * error) <= 1.2
    assert audit.verdict == "confirmed"


@pytest.mark.parametrize("sign", [1, -1])
def test_a_sample_without_claims_has_no_limit_on_that_side(sign):
    price = sign * np.linspace(80, 120, 300)
    rule = eh.Bound("mean_residual", "g", at_least=-15, at_most=15)
    audit = eh.audit(rule, np.zeros(300), price, sensitive_features={"g": np.arange(300) % 2})
    near, far = (sign * audit.to_frame()[["low", "high"]].to_numpy().T)[::sign]
    assert np.isinf(far).all()
    assert (near > -110).all()
    assert audit.verdict == "inconclusive"
    assert "more rows" in str(audit)
    json.dumps(audit.as_dict(), allow_nan=False)
    assert audit.plot().axes


@pytest.mark.parametrize("expected_claims", [1, 5, 30])
def test_few_claims_are_a_small_sample(expected_claims):
    """The premiums are right. Each limit may miss in 2.5% of books: 5 of 200, or 11 by bad luck."""
    random, misses = np.random.default_rng(expected_claims), np.zeros(2)
    for _ in range(200):
        sizes = random.lognormal(-0.72, 1.2, 400) * 400 / expected_claims
        claims = sizes.round() * (random.random(400) < expected_claims / 400)
        prices = 1 + np.linspace(-0.1, 0.1, 400)
        low, high = (
            eh.audit(eh.Bound("mean_residual", at_most=0), claims, prices).findings[0].interval
        )
        misses += low.item() > 0, high.item() < 0
    assert misses.max() <= 11
