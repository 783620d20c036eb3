"""Training under noisy groups, judged on a large population whose true groups are known."""

import numpy as np
import pytest
from helpers import booster, bound
from lightgbm import LGBMRegressor
from scipy.special import expit
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import PredefinedSplit

import evenhand as eh
from evenhand.data.columns import Numbers, Text
from evenhand.rules.groupings.posterior import MembershipModel, design_of
from evenhand.solvers.memberships import blends_of


def people(rows, seed, noise=0.0, shares=(0.7, 0.2, 0.1), handicap=0.8):
    """The second and third groups have lower scores, and each shows in a feature of its own."""
    random = np.random.default_rng(seed)
    true, X = random.choice(3, rows, p=shares), random.normal(size=(rows, 4))
    X[:, 0] -= handicap * (true > 0)
    X[:, 2:] += 1.2 * (true[:, None] == [1, 2])
    y = random.random(rows) < expit(1.5 * X[:, 0] + X[:, 1] - 0.7)
    moved = random.random(rows) < noise
    return X, y, true, (true + moved * random.integers(1, 3, rows)) % 3


def recall_rule(y, true, seen, **options):
    by = eh.Noisy.estimate("race", seen, true, y=y, **options)
    return eh.Parity("recall", by, gap=0.05, against="overall", side="below")


def true_violation(model):
    X, y, true, _ = people(100_000, 99)
    found = model.predict(X[y])
    return found.mean() - min(found[true[y] == group].mean() for group in range(3)) - 0.05


def fit(learner, rule, X, y, seen, **options):
    model = eh.FairClassifier(learner, rules=rule, random_state=0, **options)
    return model.fit(X, y, sensitive_features=seen)


@pytest.mark.parametrize(("noise", "method"), [(0.3, "invert"), (0.3, "sample"), (0.1, "invert")])
@pytest.mark.slow("0.1|sample")
def test_the_true_groups_keep_the_rule(noise, method):
    X, y, true, seen = people(40_000, 0, noise)
    model = fit(booster(), recall_rule(y, true, seen, method=method), X, y, seen)
    assert true_violation(booster().fit(X, y)) > 0.08
    assert true_violation(model) <= 0.01
    assert "the noise leaves" not in str(model.result_)


@pytest.fixture(scope="module")
def faint():
    """The rules hold in truth, but each small group's rate is known only to within about 0.5."""
    return people(4000, 1, 0.45, (0.9, 0.05, 0.05), handicap=0)


@pytest.mark.filterwarnings("ignore::evenhand.UnmetRulesWarning")
@pytest.mark.parametrize(
    ("metric", "options"),
    [
        ("recall", {"gap": 0.05, "against": "overall", "side": "below"}),
        ("recall", {"gap": 0.05}),
        ("selection_rate", {"ratio": 0.9, "against": {"race": 0}}),
        ("selection_rate", {"gap": 0.03, "against": {"race": 1}}),
        ("selection_rate", {"gap": 0.03, "top": 0.3}),
        ("selection_rate", {"gap": 0.03, "top": (0.3, 0.5)}),
    ],
)
def test_no_accuracy_is_spent_on_noise(faint, metric, options):
    X, y, true, seen = faint
    rule = eh.Parity(metric, eh.Noisy.estimate("race", seen, true, y=y), **options)
    with pytest.warns(eh.DataWarning, match="too little to steer by"):
        model = fit(LogisticRegression(), rule, X, y, seen, cv=2)
    result, plain = model.result_, LogisticRegression().fit(X, y)
    assert (model.predict(X) == plain.predict(X)).mean() > 0.99
    assert not result.met  # the estimates miss the bound, and the result does not hide that
    assert "No accuracy was spent" in str(result)
    assert "train for longer" not in str(result)


@pytest.mark.filterwarnings("ignore::evenhand.UnmetRulesWarning")
@pytest.mark.parametrize("kind", ["booster", "frozen", "classes"])
def test_other_models_stay_plain_too(faint, kind):
    X, y, true, seen = faint
    frozen = FrozenEstimator(LogisticRegression().fit(*people(2000, 2)[:2]))
    labels = y + 1 * (X[:, 1] > 1) if kind == "classes" else y
    rule = eh.Parity("accuracy", eh.Noisy.estimate("race", seen, true), gap=0.02)
    learner, solver = (frozen, eh.solvers.Correction()) if kind == "frozen" else (booster(), None)
    with pytest.warns(eh.DataWarning, match="too little to steer by"):
        result = fit(learner, rule, X, labels, seen, solver=solver).result_
    assert result.audit.totals.accuracy == result.plain.totals.accuracy


def test_a_miss_beyond_the_noise_is_trained_away():
    X, y, true, seen = people(6000, 0, 0.4, handicap=2.0)
    rule = eh.Parity("selection_rate", eh.Noisy.estimate("race", seen, true), gap=0.05)
    with pytest.warns(eh.DataWarning, match="may still break the rule"):
        model = fit(booster(), rule, X, y, seen)
    X, _, true, _ = people(50_000, 99, handicap=2.0)
    fair, plain = (
        np.ptp(np.bincount(true, one.predict(X)) / np.bincount(true))
        for one in (model, booster().fit(*people(6000, 0, handicap=2.0)[:2]))
    )
    assert fair < plain / 2


def test_rows_of_both_labels_show_training_the_groups():
    _, y, true, seen = people(50_000, 0, 0.3)
    groups = bound([recall_rule(y, true, seen)], y, {"race": seen}).rules[0].rates.groups
    assert groups.sum(1.0 * ~y)[:-1] == pytest.approx(np.bincount(true[~y]))


def test_an_audit_under_draws_sees_the_true_gap():
    """Draws alone show a sixth of the true gap of 0.2."""
    random = np.random.default_rng(0)
    true = random.random(40_000) < 0.5
    seen, decisions = true ^ (random.random(40_000) < 0.3), random.random(40_000) < 0.3 + 0.2 * true
    by = eh.Noisy.estimate("g", seen, true, method="sample")
    rule = eh.Parity("selection_rate", by, gap=0.1)
    found = eh.audit(rule, None, decisions, sensitive_features=seen)
    assert (found.met, found.verdict) == (False, "inconclusive")
    assert found.summary().value[0] == pytest.approx(0.2, abs=0.03)


def test_the_features_show_the_true_groups():
    """Each group shifts one normal feature, so Bayes' rule gives the exact chances."""
    X, _, true, seen = people(40_000, 0, 0.4, handicap=0)
    shares, seen_if_true = np.array([0.7, 0.2, 0.1]), 0.2 + 0.4 * np.eye(3)
    table = shares * seen_if_true[seen]
    table /= table.sum(axis=1, keepdims=True)
    exact = table * np.exp(np.c_[np.zeros(len(X)), 1.2 * X[:, 2:] - 1.2**2 / 2])
    exact /= exact.sum(axis=1, keepdims=True)
    ids = Text(np.arange(len(X)), list(map(str, range(len(X)))))
    design = design_of([*map(Numbers, X.T), ids], len(X))
    model = MembershipModel(design, design[:, :0], table, np.tile(shares, (len(X), 1)))
    found = model.chances(np.arange(len(X)))[1].T
    assert design.shape[1] == 4
    assert np.abs(found - exact).mean() < np.abs(table - exact).mean() / 3
    assert found.mean(axis=0) == pytest.approx(np.bincount(true) / len(X), abs=0.02)


@pytest.mark.filterwarnings("ignore::evenhand.UnmetRulesWarning", "ignore::evenhand.DataWarning")
@pytest.mark.parametrize("learner", [LogisticRegression(), eh.torch.Classifier(steps=400)])
@pytest.mark.slow("learner1")
def test_learners_other_than_boosters_keep_the_rule(learner):
    X, y, true, seen = people(20_000, 0, 0.4)
    assert true_violation(fit(learner, recall_rule(y, true, seen), X, y, seen)) <= 0.01


@pytest.mark.filterwarnings("ignore::evenhand.UnmetRulesWarning", "ignore::evenhand.DataWarning")
def test_the_verdict_is_that_of_the_inversion():
    X, y, true, seen = people(12_000, 0, 0.4)
    new, y_new, _, seen_new = people(4000, 1, 0.4)
    model = eh.FairClassifier(LogisticRegression(), rules=recall_rule(y, true, seen))
    model.fit(
        X, y, sensitive_features=seen, X_val=new, y_val=y_new, sensitive_features_val=seen_new
    )
    audit = eh.audit(model.rules_, y_new, model.predict(new), sensitive_features=seen_new)
    assert any(model.result_.binding)
    assert model.result_.met == audit.met
    assert model.result_.audit.to_frame().value.tolist() == pytest.approx(audit.to_frame().value)


@pytest.mark.filterwarnings("ignore::evenhand.UnmetRulesWarning", "ignore::evenhand.DataWarning")
def test_no_fold_learns_the_observed_groups_of_the_rows_that_validate_it(monkeypatch):
    X, y, true, seen = people(4000, 0, 0.3)
    rule, first, taught = recall_rule(y, true, seen), np.arange(4000) < 2000, []

    def kept(*arguments):
        taught.append((blends := blends_of(*arguments)).train.modelled)
        return blends

    monkeypatch.setattr("evenhand.solvers.noise.blends_of", kept)
    shuffled = seen.copy()
    for label in (False, True):  # the groups' shares stay as they are
        shuffled[~first & (y == label)] = seen[~first & (y == label)][::-1]
    for observed in (seen, shuffled):
        fit(LogisticRegression(), rule, X, y, observed, cv=PredefinedSplit(1 * first))
    assert taught[0][:, first] == pytest.approx(taught[1][:, first])
    assert taught[0][:, ~first] != pytest.approx(taught[1][:, ~first])


@pytest.mark.filterwarnings("ignore::evenhand.UnmetRulesWarning", "ignore::evenhand.DataWarning")
@pytest.mark.parametrize("solver", [None, eh.solvers.Gradient(multipliers=eh.multipliers.Linear())])
@pytest.mark.slow("solver1")
def test_sampling_is_fair_to_the_true_groups_when_the_observed_one_is_a_feature(solver):
    def rows(count, seed):
        X, y, true, seen = people(count, seed, 0.25, (0.6, 0.4, 0))
        return np.column_stack([X, seen == 1]), y, true, seen == 1

    X, y, true, seen = rows(10_000, 0)
    by = eh.Noisy.estimate("g", seen, true, method="sample")
    learner = eh.torch.Classifier(steps=300) if solver else booster()
    model = fit(learner, eh.Parity("selection_rate", by, gap=0.05), X, y, seen, solver=solver)
    X, _, true, _ = rows(50_000, 99)
    assert np.ptp(np.bincount(true, model.predict(X)) / np.bincount(true)) <= 0.06


@pytest.mark.filterwarnings("ignore::evenhand.UnmetRulesWarning")
@pytest.mark.parametrize(
    "learner",
    [
        LinearRegression(),
        LGBMRegressor(objective="poisson", n_jobs=1),
        eh.torch.Classifier(steps=200),
    ],
)
@pytest.mark.slow("learner2")
def test_a_regressor_stays_plain_too(faint, learner):
    X, _, true, seen = faint
    y = np.exp(X[:, 0] / 2)
    rule = eh.Parity("mean_score", eh.Noisy.estimate("race", seen, true), gap=0.02)
    with pytest.warns(eh.DataWarning, match="too little to steer by"):
        model = eh.FairRegressor(learner, rules=rule, baseline=True)
        model.fit(X, y, sensitive_features=seen)
    assert model.result_.audit.totals.rmse == model.result_.plain.totals.rmse
    assert model.predict(X).mean() == pytest.approx(y.mean(), abs=0.02)
