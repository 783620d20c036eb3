"""Warnings have classes, and point at the caller's line."""

import inspect
import warnings

import numpy as np
import pytest
from helpers import GAP, booster, loans
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import evenhand as eh

X, y, S = TABLE = loans(600)
INCOMPLETE = S.assign(sex=S.sex.mask(S.index < 100))
LOOSE = eh.Parity("selection_rate", "sex", gap=0.9)


def model(rules=LOOSE):
    return eh.FairClassifier(booster(n_estimators=5), rules=rules)


unmet, piped = model(eh.Bound("error_rate", at_most=0.01)), make_pipeline(model())
routed = {"fairclassifier__sensitive_features": INCOMPLETE}
CALLS = {
    "audit": (eh.DataWarning, lambda: eh.audit(GAP, y, y, sensitive_features=INCOMPLETE)),
    "fit": (eh.DataWarning, lambda: model().fit(X, y, sensitive_features=INCOMPLETE)),
    "pipeline": (eh.DataWarning, lambda: piped.fit(X, y, **routed)),
    "frontier": (eh.DataWarning, lambda: eh.frontier(model(), X, y, sensitive_features=INCOMPLETE)),
    "unmet": (eh.UnmetRulesWarning, lambda: unmet.fit(X, y)),
    "constant": (eh.ModelWarning, lambda: model().fit(np.ones((600, 1)), y, sensitive_features=S)),
}


@pytest.mark.parametrize(("category", "call"), CALLS.values(), ids=CALLS)
def test_a_warning_has_its_class_comes_once_and_points_at_the_callers_line(category, call):
    with pytest.warns(category) as caught:
        call()
    line = inspect.getsourcelines(call)[1]
    assert [(w.category, w.filename, w.lineno) for w in caught] == [(category, __file__, line)]


def test_filters_for_user_warnings_still_apply():
    for category in (eh.DataWarning, eh.ModelWarning, eh.UnmetRulesWarning):
        assert issubclass(category, UserWarning)


class Complaining(LogisticRegression):
    """Warns in every fit but the plain one, which has no weights."""

    def fit(self, X, y, sample_weight=None):
        if sample_weight is not None:
            warnings.warn("The weights are hard to fit.", ConvergenceWarning, stacklevel=1)
        return super().fit(X, y, sample_weight)


def test_the_frontier_does_not_hide_the_learners_warnings():
    fair = eh.FairClassifier(Complaining(), rules=GAP)
    with pytest.warns(ConvergenceWarning, match="hard to fit"):
        eh.frontier(fair, TABLE.numbers, y, points=2, sensitive_features=S)
