"""The band of max_share_change, against shares that are counted from the models' decisions."""

import warnings
from pathlib import Path

import numpy as np
import pytest
from helpers import booster, fit
from lightgbm import LGBMClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

import evenhand as eh
from evenhand.cli.commands.rule_file import read_rule_file
from evenhand.solvers import BestResponse, Boosting, Correction, Cutoffs, Gradient


def patients(rows, seed):
    """The young are seldom ill and hard to tell apart, so parity is cheapest if few are selected."""
    random = np.random.default_rng(seed)
    young = random.random(rows) < 0.37
    X = random.normal(size=(rows, 3)) - np.outer(young, [1.2, 0.6, 0])
    y = 1.3 * X[:, 0] + 0.6 * X[:, 1] - 0.6 - 0.5 * young + random.logistic(size=rows) > 0
    return X, y, {"young": young}


(X, Y, S), (X_VAL, Y_VAL, S_VAL) = patients(3000, 0), patients(3000, 1)
MISSES = eh.Parity("false_negative_rate", "young", gap=0.1, against="overall", side="above")
SELECTED = eh.Parity("selection_rate", "young", gap=0.03)
FROZEN = FrozenEstimator(LogisticRegression().fit(*patients(3000, 2)[:2]))
NETWORK = eh.torch.Classifier(steps=150)


def trained(estimator, rules=MISSES, y=(Y, Y_VAL), weights=(None, None), **options):
    model = eh.FairClassifier(estimator, rules=rules, **options)
    held = {"X_val": X_VAL, "y_val": y[1], "sensitive_features_val": S_VAL}
    with warnings.catch_warnings(action="ignore"):
        return model.fit(
            X,
            y[0],
            sensitive_features=S,
            sample_weight=weights[0],
            sample_weight_val=weights[1],
            **held,
        )


def decided(model):
    return model.predict(X_VAL, sensitive_features=S_VAL)


def ratio(model, plain, decision=True, weights=None):
    fair, before = (np.average(decided(m) == decision, weights=weights) for m in (model, plain))
    return fair / before


SETUPS = {
    "boosting": (booster(), {}),
    "reweighting": (LogisticRegression(), {}),
    "best response": (LogisticRegression(), {"solver": BestResponse(rounds=15)}),
    "threshold": (booster(), {"threshold": 0.45}),
    "correction": (FROZEN, {"solver": Correction()}),
    "cutoffs": (FROZEN, {"solver": Cutoffs()}),
    "gradient": (NETWORK, {}),
    "a key for each constraint": (
        booster(),
        {"solver": Boosting(multipliers=eh.multipliers.Shared([0, 1]))},
    ),
    "sampled": (
        NETWORK,
        {"solver": Gradient(multipliers=eh.multipliers.Linear(features=np.eye(2)), sample=3)},
    ),
}


@pytest.mark.slow("sampled|best response")
@pytest.mark.parametrize("name", SETUPS)
def test_each_solver_stays_in_a_band_that_it_would_otherwise_leave(name):
    estimator, options = SETUPS[name]
    change = 1.1 if name in ("cutoffs", "correction", "threshold", "best response") else 1.5
    plain = trained(estimator, (), threshold=options.get("threshold"))
    free = trained(estimator, max_share_change=None, **options)
    model = trained(estimator, max_share_change=change, **options)
    assert not 1 / change <= ratio(free, plain) <= change
    assert 1 / change <= ratio(model, plain) <= change
    missed, young = ~decided(model)[Y_VAL], S_VAL["young"][Y_VAL]
    assert model.result_.met == (missed[young].mean() - missed.mean() <= 0.1)
    assert model.result_.met or name not in ("boosting", "reweighting", "correction", "cutoffs")
    assert len(model.rules_) == len(model.result_.to_frame()) == len(model.result_.prices) == 1


def test_the_rarer_decision_may_be_the_negative_one_and_shares_are_weighted():
    rule = eh.Parity("false_positive_rate", "young", gap=0.1, against="overall", side="above")
    given = {"y": (~Y, ~Y_VAL), "weights": [1 + 3.0 * (part[:, 0] < 0) for part in (X, X_VAL)]}
    plain, weights = trained(booster(), (), **given), given["weights"][1]
    free = trained(booster(), rule, max_share_change=None, **given)
    assert ratio(free, plain, False, weights) < 1 / 1.5
    assert 1 / 1.5 <= ratio(trained(booster(), rule, **given), plain, False, weights) <= 1.5


@pytest.mark.parametrize("estimator", [booster(), LogisticRegression()], ids=["trees", "linear"])
def test_each_of_several_classes_stays_in_its_band(estimator):
    y = [np.where(ill, 2, part[:, 2] > 0) for part, ill in ((X, Y), (X_VAL, Y_VAL))]
    plain = trained(estimator, (), y)
    free, model = (trained(estimator, SELECTED, y, max_share_change=c) for c in (None, 1.2))
    assert ratio(free, plain, 2) < 1 / 1.2
    assert all(1 / 1.2 <= ratio(model, plain, at) <= 1.2 for at in range(3))
    moved = [(decided(model) == at).mean() - (decided(plain) == at).mean() for at in range(3)]
    said = f"took the share of class '{np.abs(moved).argmax()}', which moved most, from"
    assert said in " ".join(str(model.result_).split())


def test_a_rule_that_only_a_constant_keeps_is_not_met_and_the_warning_says_why():
    """The one feature is the group, so any model that tells rows apart has a gap of 1."""
    group = np.arange(400) % 4 == 0
    model = eh.FairClassifier(booster(), rules=eh.Parity("selection_rate", "g", gap=0.1))
    data = group[:, None] * 1.0, group
    with pytest.warns(eh.UnmetRulesWarning, match="selection_rate by g.*max_share_change=None"):
        model.fit(*data, sensitive_features={"g": group})
    assert not model.result_.met and (model.predict(data[0]) == group).all()
    with pytest.warns(eh.ModelWarning, match="met trivially"):
        model.set_params(max_share_change=None).fit(*data, sensitive_features={"g": group})


@pytest.mark.parametrize("trees", [20, 100], ids=["within the run", "steered"])
def test_a_band_that_does_not_bind_changes_nothing(table, trees):
    learner = booster(n_estimators=trees)
    model, free = (fit(table, estimator=learner, max_share_change=c) for c in (1.5, None))
    assert np.mean(model.predict(table.X) == free.predict(table.X)) > 0.99
    assert model.result_.n_fits == free.result_.n_fits and "max_share" not in str(model.result_)
    assert fit(table, eh.Parity("selection_rate", "sex", gap=0.9), learner).result_.n_fits == 1


@pytest.mark.filterwarnings("ignore::evenhand.UnmetRulesWarning", "ignore::evenhand.ModelWarning")
@pytest.mark.slow("several")
@pytest.mark.parametrize("classes", ["two", "several"])
def test_the_mean_of_the_folds_stays_in_the_band_on_new_rows(classes):
    new, y = patients(20_000, 3)[0], 2 * Y if classes == "two" else np.where(Y, 2, X[:, 2] > 0)
    rule = MISSES if classes == "two" else MISSES.amended(classes=(2,))
    model = eh.FairClassifier(rules=rule, pos_label=2 if classes == "two" else None)
    assert model.fit(X, y, sensitive_features=S).result_.folds
    fair, plain = (
        (m.predict(new) == 2).mean() for m in (model, LGBMClassifier(verbose=-1).fit(X, y))
    )
    assert 1 / 1.5 <= fair / plain <= 1.5


@pytest.mark.parametrize(
    "options",
    [
        {"top": 0.02},
        {"rules": [MISSES, eh.Bound("selection_rate", at_most=0.05)]},
        {"rules": eh.Parity("selection_rate", "young", gap=0.03, top=0.2)},
        {"solver": Boosting(iterate="last")},
    ],
    ids=["top", "bound", "the rule's top", "last"],
)
def test_the_band_does_not_apply(options):
    model, free = (trained(booster(), max_share_change=c, **options) for c in (1.001, None))
    assert (model.decision_function(X_VAL) == free.decision_function(X_VAL)).all()


def test_a_plain_model_that_selects_nobody_leaves_room_for_a_few_rows():
    never = LogisticRegression().fit(X, Y)
    never.intercept_ -= 20
    rule = eh.Parity("selection_rate", "young", ratio=0.5)
    model = trained(FrozenEstimator(never), rule)
    assert model.result_.met and 0 < decided(model).sum() <= 1.5 * 20


@pytest.mark.parametrize("baseline", [False, True])
def test_the_result_says_what_the_rules_did_also_from_an_archive(table, held, baseline, tmp_path):
    models = [
        eh.FairClassifier(booster(), rules=rules, baseline=baseline)
        for rules in ((), eh.Parity("selection_rate", "sex", gap=0.05))
    ]
    fits = (
        m.fit(table.X, table.y, sensitive_features=table.S, **held.validation()) for m in models
    )
    before, after = (model.predict(held.X) for model in fits)
    recalls = [one[held.y == 1].mean() for one in (before, after)]
    eh.save(models[1], tmp_path / "model")
    loaded = eh.load(tmp_path / "model")
    assert (
        f"the rules took the share selected from {before.mean():.1%} to {after.mean():.1%}, and "
        f"recall from {recalls[0]:.1%} to {recalls[1]:.1%}."
    ) in " ".join(str(loaded.result_).split())[:400]
    assert loaded.max_share_change == 1.5 and loaded.result_.n_fits == 2


def test_every_point_of_a_frontier_is_in_the_band():
    held = {"X_val": X_VAL, "y_val": Y_VAL, "sensitive_features_val": S_VAL}
    model = eh.FairClassifier(booster(), rules=MISSES)
    plain, *others = eh.frontier(model, X, Y, points=5, sensitive_features=S, **held).models
    assert all(1 / 1.5 <= ratio(one, plain) <= 1.5 for one in others)


@pytest.mark.slow
def test_a_checkpoint_resumes_under_the_band(tmp_path):
    solver = Gradient(checkpoint=tmp_path / "run.pt")
    first, second = (trained(NETWORK, solver=solver) for _ in range(2))
    assert (tmp_path / "run.pt.band").exists() and (decided(first) == decided(second)).all()


@pytest.mark.parametrize("value", [1, 0.5, False, "wide"])
def test_a_width_that_is_no_factor_above_1_is_refused(value):
    with pytest.raises((TypeError, ValueError), match="max_share_change must be.* None, or"):
        trained(booster(), max_share_change=value)


@pytest.mark.parametrize(("line", "expected"), [("", 1.5), ("2", 2), ("false", None)])
def test_the_rule_file_sets_the_band(line, expected, tmp_path):
    path = tmp_path / "rules.toml"
    rule = '[[rule]]\nmetric = "selection_rate"\nby = "sex"\ngap = 0.1'
    path.write_text(f"{line and 'max_share_change = '}{line}\n{rule}")
    assert read_rule_file(path).model.max_share_change == expected


def test_a_model_from_an_older_archive_has_no_band():
    assert (
        eh.load(Path(__file__).parents[1] / "stored" / "lightgbm.evenhand").max_share_change is None
    )
