"""The frontier: which rules it moves, and the points that are means of others."""

import numpy as np
import pytest
from helpers import GAP, booster, gap
from lightgbm import LGBMRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

import evenhand as eh

RATIO = eh.Parity("selection_rate", "sex", ratio=0.8)


def frontier(model, table, held, y=lambda data: data.y, points=4):
    given = held.validation(held.numbers) | {"y_val": y(held), "sensitive_features": table.S}
    return eh.frontier(model, table.numbers, y(table), points=points, **given)


@pytest.mark.parametrize("learner", [booster(), LogisticRegression()], ids=["boosted", "linear"])
def test_a_cap_on_volume_holds_at_every_point(table, held, learner):
    cap = eh.Bound("selection_rate", at_most=0.3)
    found = frontier(eh.FairClassifier(learner, rules=[RATIO, cap]), table, held)
    frame, decisions = found.to_frame(), [model.predict(held.numbers) for model in found.models]
    assert found.models[0].result_.plain.totals.selected > 0.45
    assert all(model.rules[1] == cap for model in found.models)
    np.testing.assert_allclose(frame.selected, np.mean(decisions, axis=1))
    assert frame.selected.between(0.2, 0.3).all()
    ratios = [d[held.S.sex == "f"].mean() / d[held.S.sex == "m"].mean() for d in decisions]
    np.testing.assert_allclose(frame[str(RATIO)], ratios)
    assert ratios[0] < ratios[1] < ratios[2] and list(frame.met[::2]) == [False, True]
    scores = [model.decision_function(held.numbers) for model in found.models]
    np.testing.assert_allclose(frame.auc, [roc_auc_score(held.y, one) for one in scores])


def test_without_parity_rules_the_bounds_are_loosened(table, held):
    model = eh.FairClassifier(booster(), rules=eh.Bound("selection_rate", at_most=0.3))
    selected = list(frontier(model, table, held, points=3).to_frame().selected)
    assert selected[0] > 0.45 > selected[1] > 0.3 > selected[2]


def three(data):
    return data.y + (data.X.income > 0.5).to_numpy()


def wage(data):
    return np.exp(data.X.income.to_numpy() / 2 + 0.3 * data.y)


SMALL = {"n_estimators": 30, "max_depth": 3, "n_jobs": 1}
PRICES = LGBMRegressor(objective="gamma", verbose=-1, **SMALL)
MEANS = {
    "pipeline": (eh.FairClassifier(make_pipeline(StandardScaler(), booster()), rules=GAP),),
    "xgboost": (eh.FairClassifier(XGBClassifier(**SMALL), rules=GAP, top=0.4),),
    "classes": (eh.FairClassifier(booster(), rules=GAP.amended(gap=0.1)), three),
    "xgboost classes": (
        eh.FairClassifier(XGBClassifier(**SMALL), rules=GAP.amended(gap=0.1)),
        three,
    ),
    "logs": (eh.FairRegressor(PRICES, rules=eh.Parity("mean_score", "sex", gap=0.2)), wage),
}


@pytest.mark.parametrize("case", MEANS.values(), ids=MEANS)
def test_a_point_between_two_others_is_their_weighted_mean(table, held, case, tmp_path):
    found = frontier(case[0], table, held, *case[1:])
    middle = found.models[1]
    assert middle.result_.n_fits == 0 and middle.result_.met
    eh.save(middle, tmp_path / "model")
    models = [found.models[0], eh.load(tmp_path / "model"), found.models[2]]
    if case[1:] == (wage,):
        scores = np.log([model.predict(held.numbers) for model in models])
    else:
        scores = np.array([model.decision_function(held.numbers) for model in models])
    first, mean, last = (scores - scores.mean(axis=1, keepdims=True)).reshape(3, -1)
    share = (mean - first) @ (last - first) / np.sum((last - first) ** 2)
    assert 0.499 < share < 1
    np.testing.assert_allclose(mean, first + share * (last - first), atol=1e-4)


def test_boosters_share_their_work_and_the_declared_point_is_the_fit_itself(table, held):
    model = eh.FairClassifier(booster(), rules=GAP)
    found = eh.frontier(model, table.X, table.y, sensitive_features=table.S)
    trained = [at for at, point in enumerate(found.models) if point.result_.n_fits]
    assert trained == [0, found.declared, 9] and found.models[0].result_.folds == 3
    first, *others = (found.models[at].fitted_.predictor.model.input_encoder for at in trained)
    assert all(encoder is first for encoder in others), "the rows are to be prepared only once"
    model.fit(table.X, table.y, sensitive_features=table.S)
    declared = found.models[found.declared]
    np.testing.assert_array_equal(declared.predict_proba(held.X), model.predict_proba(held.X))
    gaps = [gap(point.predict(held.X), held.S.sex) for point in found.models[: found.declared]]
    assert gaps == sorted(gaps, reverse=True)
    compared = eh.compare(found, GAP, held.X, held.y, sensitive_features=held.S, tolerance=0.1)
    assert f"point {found.declared}" in compared.viable


def test_points_are_trained_where_no_mean_meets_their_bounds(table, held):
    model = eh.FairClassifier(booster(n_estimators=5), rules=eh.Bound("error_rate", at_most=0.01))
    found = frontier(model, table, held, points=3)
    assert found.models[1].result_.n_fits and not found.to_frame().met.any()
