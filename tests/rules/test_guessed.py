"""Training can meet a rule on guessed groups on paper alone, so such a rule is not confirmed."""

import numpy as np
import pandas as pd
import pytest
from helpers import booster, gap
from scipy.special import expit

import evenhand as eh


def people(rows, seed):
    """Three features follow the postcode, from which the group is guessed, and say nothing else."""
    random = np.random.default_rng(seed)
    postcode = random.normal(size=rows)
    member = random.random(rows) < (chance := expit(1.5 * postcode))
    X = random.normal(size=(rows, 5)) - np.c_[member, 0 * chance, *[0.3 * postcode] * 3]
    y = random.random(rows) < expit(1.5 * X[:, 0] - X[:, 1] + 0.7)
    flipped = member ^ (random.random(rows) < 0.15)
    S = pd.DataFrame({"p": chance, "q": 1 - chance, "guess": chance > 0.5, "typed": flipped})
    return X, y, S.assign(member=member)


TRAIN, NEW = people(16_000, 0), people(30_000, 1)


def fitted(by, bound=0.12):
    rule = eh.Parity("selection_rate", by, gap=bound)
    model = eh.FairClassifier(booster(), rules=rule, confidence=0.95, holdout=0.3)
    model.fit(TRAIN[0], TRAIN[1], sensitive_features=TRAIN[2])
    decisions = model.predict(NEW[0])
    audit = eh.audit(model.rules_, None, decisions, sensitive_features=NEW[2])
    return model, audit, gap(decisions, NEW[2].member)


@pytest.mark.parametrize("kind", ["probabilities", "table"])
def test_a_rule_that_training_met_on_paper_is_not_confirmed(kind, tmp_path):
    S = TRAIN[2]
    by = (
        eh.Noisy(["p", "q"])
        if kind == "probabilities"
        else eh.Noisy.estimate("guess", S.guess, S.member)
    )
    model, audit, true_gap = fitted(by)
    assert audit.summary().value[0] < 0.12 < true_gap
    assert not model.result_.certified
    assert audit.verdict == "inconclusive"
    assert "random_errors" in str(audit)
    eh.save(model, tmp_path / "model")
    assert not eh.load(tmp_path / "model").result_.certified


def test_random_errors_can_be_certified(tmp_path):
    model, audit, true_gap = fitted(
        eh.Noisy("typed", [[0.85, 0.15], [0.15, 0.85]], random_errors=True), 0.4
    )
    assert true_gap < 0.4
    assert model.result_.certified
    assert audit.verdict == "confirmed"
    eh.save(model, tmp_path / "model")
    assert eh.load(tmp_path / "model").result_.certified
