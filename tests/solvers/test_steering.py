"""The last trees of a default booster, against the Bayes-optimal decisions of known populations."""

import warnings
from itertools import product

import numpy as np
import pandas as pd
import pytest
from helpers import booster, fit, gap
from lightgbm import LGBMClassifier
from scipy import sparse
from scipy.special import expit
from sklearn.model_selection import KFold
from xgboost import XGBClassifier

import evenhand as eh
from evenhand.data.tables import DataTable
from evenhand.models.learners.base import TrainingData
from evenhand.models.learners.boosters import start_run
from evenhand.models.learners.folds import CrossRun, Folds
from evenhand.models.learners.lightgbm import Run
from evenhand.models.learners.losses import log_loss
from evenhand.solvers.boosting import solver as boosting


def lightgbm(**params):
    return booster(**{"n_estimators": 60} | params)


def xgboost(**params):
    return XGBClassifier(**{"n_estimators": 40, "max_depth": 3, "n_jobs": 1} | params)


both = pytest.mark.parametrize("make", [lightgbm, xgboost])


def people(rows, seed):
    """Merit, a noisy sign of the group that says nothing more of the label, and the true chances."""
    random = np.random.default_rng(seed)
    group = random.random(rows) < 0.4
    X = random.normal(size=(rows, 2)) + np.outer(group, [-0.8, 1.5])
    chance = expit(1.5 * X[:, 0])
    odds = np.log(0.4 / 0.6) + X @ [-0.8, 1.5] - (0.8**2 + 1.5**2) / 2
    return X, random.random(rows) < chance, group, chance, expit(odds)


(X, Y, GROUP, _, _), (NEW, _, NEW_GROUP, CHANCE, IN_GROUP) = people(6000, 0), people(40_000, 1)


def accuracy(decisions):
    return np.where(decisions, CHANCE, 1 - CHANCE).mean()


@pytest.fixture
def only_steering(monkeypatch):
    """Fails a fit that falls back on moving the multipliers within a run."""
    monkeypatch.delattr(boosting, "_Rounds")


@both
@pytest.mark.parametrize("options", [{}, {"holdout": 0.3}], ids=["folds", "holdout"])
def test_it_comes_near_the_bayes_optimal_model_with_the_same_gap(make, options, only_steering):
    model = eh.FairClassifier(make(), rules=eh.Parity("selection_rate", "g", gap=0.08), **options)
    decisions = model.fit(X, Y, sensitive_features={"g": GROUP}).predict(NEW)
    reached = gap(decisions, NEW_GROUP)
    cost = (1 - IN_GROUP) / 0.6 - IN_GROUP / 0.4
    optimal = (price * cost < 2 * CHANCE - 1 for price in np.linspace(0, 0.6, 61))
    best = max(accuracy(one) for one in optimal if gap(one, NEW_GROUP) <= reached + 0.005)
    # The stock booster's distance from the Bayes-optimal model, with a point more for learning the group.
    allowed = accuracy(CHANCE > 0.5) - accuracy(make().fit(X, Y).predict(NEW)) + 0.01
    assert model.result_.met and reached <= 0.08 and accuracy(decisions) >= best - allowed


@both
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_the_model_is_one_stock_booster_with_half_as_many_trees_again(make, form, only_steering):
    learner, rule = make(n_estimators=80), eh.Parity("recall", "g", gap=0.08)
    model = eh.FairClassifier(learner, rules=rule).fit(form(X), Y, sensitive_features={"g": GROUP})
    stock = model.booster_
    trees = stock.num_trees() if make is lightgbm else stock.num_boosted_rounds()
    assert (trees, model.result_.folds) == (120, 2) and model.result_.n_fits == 1
    found = getattr(stock, "inplace_predict", stock.predict)(form(NEW[:500]))
    np.testing.assert_allclose(found, model.predict_proba(form(NEW[:500]))[:, 1], atol=1e-5)


@both
@pytest.mark.parametrize("folds", [False, True])
def test_a_branch_continues_as_the_run_itself_would(table, make, folds):
    features, signed = DataTable(table.X, "X"), 1.0 - 2 * table.y
    run = start_run(make(), TrainingData(features, table.y == 1, np.ones(3000)), features, 0)
    halves = np.arange(1500), np.arange(1500, 3000)
    run = CrossRun(run, Folds([halves, halves[::-1]])) if folds else run

    def grow(one, rounds):
        for _ in range(rounds):
            one.grow(lambda scores: log_loss(signed[one.rows], scores))

    run.restart()
    grow(run, 3)
    branch = run.branch()
    grow(run, 4)
    branch.restart()
    grow(branch, 2)
    assert (run.trees, branch.trees, branch.finish_branch()) == (7, 5, 2)
    np.testing.assert_allclose(*(one.model(5).scores(features) for one in (run, branch)), atol=1e-5)
    np.testing.assert_array_equal(run.leaves(5, 2)[1], branch.leaves(5, 2)[1])


@pytest.mark.parametrize("gain", [0, 3, 10])
def test_the_result_is_that_of_the_folds_own_trees_if_some_rounds_find_no_split(
    gain, monkeypatch, only_steering
):
    halves, parts, assemble = list(KFold(2).split(X)), [], Run.assemble

    def spy(run, exported):
        parts[:] = [assemble(run, [one]) for one in exported] if len(exported) > 1 else parts
        return assemble(run, exported)

    monkeypatch.setattr(Run, "assemble", spy)
    learner = lightgbm(min_split_gain=gain, colsample_bytree=0.5)
    model = eh.FairClassifier(learner, rules=eh.Parity("selection_rate", "g", gap=0.08), cv=halves)
    result = model.fit(X, Y, sensitive_features={"g": GROUP}).result_
    each = zip(parts, halves, strict=True)
    scores = np.concatenate([one.scores(DataTable(X[test], "X")) for one, (_, test) in each])
    assert result.fallback is None
    assert result.to_frame().reached[0] == pytest.approx(gap(scores > 0, GROUP))


@both
def test_folds_that_grow_in_parallel_give_the_same_model(table, make):
    serial, parallel = (fit(table, estimator=make(n_jobs=jobs)) for jobs in (1, 2))
    np.testing.assert_allclose(*(one.decision_function(table.X) for one in (serial, parallel)))


def test_parity_of_precision_is_met_by_a_model_that_still_prefers_merit(only_steering):
    model = eh.FairClassifier(lightgbm(), rules=eh.Parity("precision", "g", gap=0.03))
    decisions = model.fit(X, Y, sensitive_features={"g": GROUP}).predict(NEW)
    plain = CHANCE > 0.5
    assert gap(CHANCE[plain], NEW_GROUP[plain]) > 0.05, "the rule must bind"
    assert model.result_.met and gap(CHANCE[decisions], NEW_GROUP[decisions]) < 0.05
    assert accuracy(decisions) > accuracy(plain) - 0.02


def test_the_plain_model_stops_early_as_the_stock_learner_does():
    learner = lightgbm(n_estimators=400, learning_rate=0.5, early_stopping_round=5)
    held = {"X_val": X[4000:], "y_val": Y[4000:], "sensitive_features_val": {"g": GROUP[4000:]}}
    model = eh.FairClassifier(learner, rules=eh.Parity("selection_rate", "g", gap=0.9))
    model.fit(X[:4000], Y[:4000], sensitive_features={"g": GROUP[:4000]}, **held)
    with warnings.catch_warnings(action="ignore"):
        stock = learner.fit(X[:4000], Y[:4000], eval_set=[(X[4000:], Y[4000:])])
    assert model.booster_.num_trees() == stock.best_iteration_ < 100


def crowd(rows, seed):
    """Four columns of three values, which the features show, and of which the first moves the label."""
    random = np.random.default_rng(seed)
    S = pd.DataFrame(random.choice(3, (rows, 4), p=[0.6, 0.3, 0.1]), columns=list("abcd"))
    merit = random.normal(size=rows) + 0.4 * S.a
    return (
        np.c_[merit, S + random.normal(0, 0.3, S.shape)],
        2 * merit + random.logistic(size=rows) > 2,
        S,
    )


def test_many_small_groups_are_not_chased_and_the_warning_says_so(only_steering):
    (features, y, S), (new, new_y, new_S) = crowd(5000, 0), crowd(40_000, 1)
    by = eh.Intersections(*"abcd", min_size=30)
    model = eh.FairClassifier(
        LGBMClassifier(n_jobs=1, num_leaves=8),
        rules=eh.Parity("selection_rate", by, gap=0.04, against="overall"),
    )
    with pytest.warns(eh.UnmetRulesWarning, match="Every miss is within sampling error"):
        decisions = model.fit(features, y, sensitive_features=S).predict(new)
    frame = eh.audit(model.rules_, new_y, decisions, sensitive_features=new_S).to_frame()
    errors = np.sqrt(decisions.mean() * (1 - decisions.mean()) / frame.n)
    assert len(frame) > 100 and np.mean(frame.violation > 2 * errors) <= 0.02
    # Within each value of the first column, the same share by merit closes every gap at no other cost.
    fair = new_S.assign(merit=new[:, 0]).groupby("a").merit.rank(pct=True) > 1 - decisions.mean()
    assert np.mean(decisions == new_y) > np.mean(fair == new_y) - 0.02


def test_a_miss_beyond_sampling_error_is_named():
    group = np.arange(2000) % 4 == 0
    model = eh.FairClassifier(lightgbm(), rules=eh.Parity("selection_rate", "g", gap=0.1))
    with pytest.warns(eh.UnmetRulesWarning, match="beyond sampling error for '.*', '.*'"):
        model.fit(group[:, None] * 1.0, group, sensitive_features={"g": group})


@pytest.mark.parametrize(
    ("metric", "word", "among"),
    [("selection_rate", "lowest", None), ("false_negative_rate", "highest", True)],
)
def test_the_result_names_the_worst_off_group_with_both_its_rates(metric, word, among):
    held = {"X_val": NEW[:4000], "y_val": CHANCE[:4000] > np.random.default_rng(2).random(4000)}
    rules = [(), eh.Parity(metric, "g", gap=0.1)]
    models = [
        eh.FairClassifier(lightgbm(), rules=one).fit(
            X,
            Y,
            sensitive_features={"g": GROUP},
            sensitive_features_val={"g": NEW_GROUP[:4000]},
            **held,
        )
        for one in rules
    ]
    rows = NEW_GROUP[:4000] & (held["y_val"] if among else True)
    before, after = (np.mean(one.predict(NEW[:4000])[rows] != bool(among)) for one in models)
    said = f"The group with the {word} {metric}, 'True', went from {before:.4f} to {after:.4f}."
    assert said in " ".join(str(models[1].result_).split())[:500]


@pytest.mark.parametrize(("weighted", "first"), list(product([False, True], repeat=2))[1:])
def test_weights_and_either_positive_class_are_steered_alike(weighted, first, only_steering):
    weights = [1 + 3.0 * (part[:, 1] > 1) if weighted else np.ones(len(part)) for part in (X, NEW)]
    rule = eh.Parity("selection_rate", "g", ratio=0.8)
    model = eh.FairClassifier(lightgbm(), rules=rule, pos_label=not first)
    model.fit(X, Y, sensitive_features={"g": GROUP}, sample_weight=weights[0])
    selected = model.predict(NEW) == (not first)
    rates = [np.average(selected[g], weights=weights[1][g]) for g in (NEW_GROUP, ~NEW_GROUP)]
    assert model.result_.met and min(rates) / max(rates) >= 0.8


def test_the_mean_of_the_folds_keeps_a_bound_on_the_share_that_it_selects():
    """The features say little, so single folds select many rows by their noise alone."""
    random = np.random.default_rng(0)
    features, new = random.normal(size=(4000, 10)), random.normal(size=(20_000, 10))
    y = random.random(4000) < expit(0.3 * features[:, 0] - 1)
    rule = eh.Bound("selection_rate", at_least=0.15)
    with warnings.catch_warnings(action="ignore", category=eh.ModelWarning):
        model = eh.FairClassifier(LGBMClassifier(n_jobs=1), rules=rule).fit(features, y)
    stated, error = model.result_.audit.totals.selected, np.sqrt(0.15 * 0.85 / 1000)
    assert model.result_.met and model.predict(new).mean() == pytest.approx(stated, abs=2 * error)
