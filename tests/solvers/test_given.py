"""Training under rules that hold within strata, against brute force and linear programs."""

from itertools import cycle, product

import numpy as np
import pandas as pd
import pytest
import torch
from fairlearn.metrics import MetricFrame, true_positive_rate
from helpers import Loans, booster, bound, fit, gap
from scipy.optimize import linprog
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import evenhand as eh
from evenhand.multipliers import Network
from evenhand.rules.constraints.features import column_codes, default_features
from evenhand.solvers import BestResponse, Boosting, Cutoffs, Reweighting
from evenhand.tasks.splitting import is_scarce

PRODUCTS = ["car", "card", "home"]
FORMS = {
    "gap": {"gap": 0.05},
    "ratio": {"ratio": 0.9},
    "overall": {"gap": 0.03, "against": "overall"},
    "reference": {"gap": 0.05, "against": {"sex": "m"}},
}


def within(form="gap", metric="selection_rate"):
    return eh.Parity(metric, "sex", given="product", **FORMS[form])


def products(rows=2400, seed=0):
    """Men lead in one product and women in another, so a pooled rule sees nothing. The third has no men.

    X is a row's merit and a flag for each cell. Also returns the probabilities of the labels.
    """
    random = np.random.default_rng(seed)
    kind, merit = random.choice(3, rows, p=[0.4, 0.4, 0.2]), random.normal(size=rows)
    man = (random.random(rows) < 0.5) & (kind < 2)
    cells = 2 * kind + man
    proba = expit(2 * merit + np.array([0, 1.4, 0, -1.4, 2.5])[cells])
    X = np.column_stack([merit, np.eye(5)[cells]])
    S = pd.DataFrame({"sex": np.where(man, "m", "f"), "product": np.array(PRODUCTS)[kind]})
    return Loans(X, (random.random(rows) < proba).astype(int), S), proba


def limits(S, form):
    """By hand, the rule as rows of A @ decisions <= b."""
    ratio, allowed, rows = form.get("ratio", 1), form.get("gap", 0), []
    for name in PRODUCTS[:2]:
        inside = (S["product"] == name).to_numpy()
        f, m, both = (
            r / r.sum() for r in (inside & (S.sex == "f"), inside & (S.sex == "m"), inside)
        )
        for one, other in [(f, both), (m, both)] if form.get("against") == "overall" else [(f, m)]:
            rows += [ratio * one - other, ratio * other - one]
    return np.array(rows), np.full(len(rows), allowed)


def assert_kept_near_the_optimum(decisions, data, proba, form):
    """Accuracies are expected under the true probabilities, so the program's cannot be passed."""
    matrix, allowed = limits(data.S, FORMS[form])
    assert (matrix @ decisions <= allowed + 1e-9).all()
    best = linprog(1 - 2 * proba, matrix, allowed, bounds=(0, 1))
    assert ((1 - 2 * proba) @ decisions - best.fun) / len(proba) <= 0.02


LINEAR = LogisticRegression()
SETUPS = {
    "boosting": (booster(num_leaves=6), None),
    "guided": (LINEAR, None),
    "bisection": (LINEAR, Reweighting(search="bisection")),
    "best response": (LINEAR, BestResponse(rounds=20)),
    "cutoffs": (LINEAR, Cutoffs()),
    "gradient": (eh.torch.Classifier(steps=200, learning_rate=0.1), None),
    "network": (booster(num_leaves=6), Boosting(multipliers=Network((8,)))),
}


@pytest.mark.parametrize(("setup", "form"), [*zip(SETUPS, cycle(FORMS)), ("cutoffs", "overall")])
def test_every_solver_comes_near_the_linear_programs_optimum(setup, form):
    (data, proba), (learner, solver) = products(), SETUPS[setup]
    model = fit(data, within(form), learner, solver=solver, holdout=0, margin=0)
    assert model.result_.met
    decisions = model.predict(data.X, sensitive_features=data.S)
    assert_kept_near_the_optimum(decisions, data, proba, form)


def test_the_rule_is_what_fairlearn_measures_with_control_features():
    data, _ = products()
    model = fit(data, within(metric="recall"), LINEAR, holdout=0, margin=0)
    expected = MetricFrame(
        metrics=true_positive_rate,
        y_true=data.y,
        y_pred=model.predict(data.X),
        sensitive_features=data.S.sex,
        control_features=data.S["product"],
    )
    np.testing.assert_allclose(model.result_.audit.to_frame().value, expected.by_group)
    assert expected.difference().max() <= 0.05


def test_the_lagrangian_keeps_the_rule_in_a_users_loop():
    data, proba = products()
    torch.manual_seed(0)
    X, y, net = torch.tensor(data.X).float(), torch.tensor(data.y).float(), torch.nn.Linear(6, 1)
    lagrangian = eh.torch.Lagrangian(within(), y, sensitive_features=data.S)
    parts = [{"params": net.parameters()}, {"params": lagrangian.parameters(), "lr": 0.01}]
    optimizer = torch.optim.Adam(parts, 0.05)
    for _ in range(300):
        optimizer.zero_grad()
        scores = net(X)[:, 0]
        loss = torch.nn.functional.binary_cross_entropy_with_logits(scores, y)
        (loss + lagrangian(scores)).backward()
        optimizer.step()
    assert_kept_near_the_optimum((scores > 0).numpy(), data, proba, "gap")


def test_cutoffs_match_brute_force_in_each_stratum_and_are_archived(tmp_path):
    data, _ = products(120)
    model = fit(data, within(), LINEAR, solver=Cutoffs(), holdout=0, margin=0)
    eh.save(model, tmp_path / "model")
    decisions = eh.load(tmp_path / "model").predict(data.X, sensitive_features=data.S)
    scores, most = model.estimator_.decision_function(data.X), 0
    for name in PRODUCTS:
        rows = (data.S["product"] == name).to_numpy()
        own, man, y = scores[rows], (data.S.sex == "m").to_numpy()[rows], data.y[rows]
        pairs = product(np.r_[-np.inf, own[man]], np.r_[-np.inf, own[~man]])
        options = (own > np.where(man, *pair) for pair in pairs)
        most += max((one == y).sum() for one in options if gap(one, man) <= 0.05)
        assert gap(decisions[rows], man) <= 0.05
    assert (decisions == data.y).sum() >= most - 1
    with pytest.raises(ValueError, match="'product' holds 'boat', not seen in training"):
        model.predict(data.X[:1], sensitive_features={"sex": ["f"], "product": ["boat"]})


def test_multiplier_models_see_the_columns_of_groups_and_of_strata():
    data, _ = products(300)
    constraints = bound([within("overall")], data.y, data.S)
    assert column_codes(constraints, "sex").tolist() == [0, 1, -1] * 6
    assert column_codes(constraints, "product").tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2] * 2
    flags = np.hstack([np.tile(np.eye(3)[:, :2], (3, 1)), np.repeat(np.eye(3), 3, axis=0)])
    np.testing.assert_array_equal(default_features(constraints)[:9, 2:7], flags)


def test_a_holdout_takes_its_share_of_every_group_in_every_stratum():
    data, _ = products()
    frame = fit(data, within(), LINEAR, holdout=0.25).result_.audit.to_frame()
    sizes = data.S.groupby(["product", "sex"]).size().to_numpy()
    np.testing.assert_allclose(frame.n[frame.n > 0], sizes / 4, atol=2)


def test_rows_are_scarce_by_the_groups_that_a_stratum_has():
    data, _ = products(60_000)
    assert not is_scarce(bound([within()], data.y, data.S))
    assert is_scarce(bound([within(metric="recall")], data.y, data.S))


def test_a_few_rows_in_one_stratum_do_not_dictate_to_everyone():
    data, proba = products()
    few = np.flatnonzero((data.S["product"] == "home") & (proba < 0.1))[:1]
    S = data.S.assign(sex=data.S.sex.mask(data.S.index.isin(few), "m"))
    with pytest.warns(eh.UnmetRulesWarning, match="within each product"):
        model = fit(data._replace(S=S), within(), LINEAR, holdout=0, margin=0)
    assert_kept_near_the_optimum(model.predict(data.X), data, proba, "gap")
