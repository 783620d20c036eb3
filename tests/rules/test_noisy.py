"""Noisy groups, against the true groups that the tests know and the product does not."""

import numpy as np
import pandas as pd
import pytest
from helpers import booster, bound, gap, loans
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import evenhand as eh
from evenhand.multipliers import Linear
from evenhand.solvers import Boosting, Cutoffs, Gradient

TABLE = {"a": {"a": 0.8, "b": 0.2}, "b": {"a": 0.3, "b": 0.7}}
NOISY = eh.Noisy("seen", TABLE)


def parity(by=NOISY, metric="selection_rate", gap=0.05):
    return eh.Parity(metric, by, gap=gap)


def values(rule, y, decisions, S):
    return eh.audit(rule, y, decisions, sensitive_features=S).to_frame().value.to_numpy()


@pytest.mark.parametrize(
    "transition",
    [
        TABLE,
        [[0.8, 0.2], [0.3, 0.7]],
        pd.DataFrame(TABLE).T.iloc[::-1],
        {"positive": TABLE, "negative": {"b": {"b": 0.7, "a": 0.3}, "a": TABLE["a"]}},
    ],
)
def test_inversion_by_hand(transition):
    """True rates of 0.6 and 0.1 show as 0.8 * 0.6 + 0.2 * 0.1 = 0.5 and 0.3 * 0.6 + 0.7 * 0.1 = 0.25."""
    seen, decisions = ["b"] * 40 + ["a"] * 100, [1] * 10 + [0] * 30 + [1] * 50 + [0] * 50
    rule = parity(eh.Noisy("seen", transition), gap=0.3)
    found = eh.audit(rule, [0, 1] * 70, decisions, sensitive_features={"seen": seen})
    frame = found.to_frame().sort_values("group")
    assert list(frame.group) == ["a", "b"]
    assert list(frame.value) == pytest.approx([0.6, 0.1])
    assert list(frame.n) == [92, 48]
    assert not found.met
    assert "tells nothing more about the decision" in str(found)


def population(rows, seed, flip=0.25, rates=(0.5, 0.3)):
    random = np.random.default_rng(seed)
    true = (random.random(rows) < 0.3).astype(int)
    y = (random.random(rows) < np.where(true, 0.2, 0.6)).astype(int)
    decisions = (random.random(rows) < np.take(rates, true) * (0.5 + y)).astype(int)
    return true, true ^ (random.random(rows) < flip), y, decisions


@pytest.mark.parametrize("metric", ["selection_rate", "recall", "false_positive_rate", "precision"])
def test_a_table_per_label_recovers_the_true_rates(metric):
    true, seen, y, decisions = population(400_000, 0)
    noisy = eh.Noisy.estimate("g", seen, true, y=y)
    expected = values(parity("g", metric), y, decisions, true)
    assert values(parity(noisy, metric), y, decisions, seen) == pytest.approx(expected, abs=0.012)
    assert values(parity("g", metric), y, decisions, seen) != pytest.approx(expected, abs=0.02)


def test_probabilities_for_each_row():
    random = np.random.default_rng(0)
    chances = random.dirichlet([1, 0.6, 0.4], 200_000)
    true = (random.random((200_000, 1)) > chances.cumsum(axis=1)).sum(axis=1)
    decisions = random.random(200_000) < np.take([0.5, 0.3, 0.2], true)
    S, noisy = (
        pd.DataFrame(chances, columns=["p", "q", "r"]),
        eh.Noisy({"x": "p", "y": "q", "z": "r"}, random_errors=True),
    )
    rule = eh.Parity("selection_rate", noisy, ratio=0.5, against={"race": "x"})
    frame = eh.audit(rule, None, decisions, sensitive_features=S).to_frame()
    assert list(frame.value) == pytest.approx([0.5, 0.3, 0.2], abs=0.012)
    assert list(frame.verdict) == ["confirmed", "confirmed", "violated"]
    with pytest.raises(ValueError, match="not stochastic: row 0"):
        eh.audit(rule, None, decisions, sensitive_features=S * 100)
    with pytest.raises(ValueError, match="singular"):
        eh.audit(rule, None, decisions, sensitive_features=S * 0 + 1 / 3)


@pytest.mark.parametrize("labelled", [None, 150])
def test_intervals_widen_for_the_noise_and_hold_the_truth(labelled):
    joint = np.array([[0.75 * 0.7, 0.25 * 0.3], [0.25 * 0.7, 0.75 * 0.3]])
    truth, covered, wrong = np.array([0.5 * 1.1, 0.3 * 0.7]), 0, 0
    for seed in range(150):
        _, seen, _, decisions = population(20_000 if labelled else 2000, seed)
        noisy = eh.Noisy("g", joint / joint.sum(axis=1, keepdims=True))
        if labelled:
            true, observed, *_ = population(labelled, seed + 1000)
            noisy = eh.Noisy.estimate("g", observed, true)
        found = eh.audit(parity(noisy, gap=0.339), None, decisions, sensitive_features=seen)
        frame = found.to_frame()
        covered += ((frame.low <= truth) & (truth <= frame.high)).all()
        wrong += found.verdict == "confirmed"
    plain = eh.audit(parity("g"), None, decisions, sensitive_features=seen).to_frame()
    assert covered >= 0.95 * 150
    assert wrong <= 0.05 * 150
    assert (frame.high - frame.low > 1.5 * (plain.high - plain.low)).all()


@pytest.mark.parametrize("method", ["invert", "sample"])
def test_costs_are_the_slopes_of_the_violations(method):
    true, seen, y, decisions = population(300, 1)
    noisy = eh.Noisy.estimate("g", seen, true, y=y, method=method)
    rule = eh.Parity("recall", noisy, gap=0.1, against="overall")
    constraints = bound([rule], y, {"g": seen})
    decisions, at = decisions.astype(bool), constraints.linearize(decisions.astype(bool))
    multipliers = np.random.default_rng(0).random(len(constraints))
    for row, cost in enumerate(constraints.costs(multipliers, at)[:30]):
        flipped = decisions ^ (np.arange(300) == row)
        change = constraints.violations(constraints.linearize(flipped)) - constraints.violations(at)
        assert multipliers @ change == pytest.approx(cost * (1 - 2 * decisions[row]), abs=1e-9)


@pytest.fixture(scope="module")
def flipped():
    table = loans(20_000)
    wrong = np.random.default_rng(1).random(20_000) < 0.25
    seen = np.where((table.S.sex == "f") ^ wrong, "f", "m")
    return table._replace(S=table.S.assign(seen=seen))


def fit(table, by, estimator=None, X=None, **options):
    model = eh.FairClassifier(estimator or booster(), rules=parity(by), **options)
    return model.fit(
        table.numbers if X is None else X, table.y, sensitive_features=table.S[["seen"]]
    )


def estimated(table, **options):
    return eh.Noisy.estimate("seen", table.S.seen[:4000], table.S.sex[:4000], **options)


@pytest.mark.parametrize(
    "estimator",
    [
        booster(),
        make_pipeline(SimpleImputer(), LogisticRegression()),
        eh.torch.Classifier(steps=300),
    ],
)
@pytest.mark.slow("estimator2")
def test_training_closes_the_true_gap(flipped, estimator, tmp_path):
    new, model = loans(20_000, seed=5), fit(flipped, estimated(flipped), estimator)
    assert model.result_.met
    assert gap(model.predict(new.numbers), new.S.sex) < 0.07
    knowing = eh.FairClassifier(estimator, rules=parity("sex", gap=0.02))
    knowing.fit(flipped.numbers, flipped.y, sensitive_features=flipped.S)
    assert model.score(new.numbers, new.y) > knowing.score(new.numbers, new.y) - 0.02
    eh.save(model, tmp_path / "model")
    assert eh.load(tmp_path / "model").rules_ == model.rules_
    assert "are estimates" in eh.write_report(model, tmp_path / "page.html").html


@pytest.mark.parametrize(
    ("estimator", "solver"),
    [(booster(), Boosting()), (eh.torch.Classifier(steps=300), Gradient(multipliers=Linear()))],
)
@pytest.mark.slow("estimator1")
def test_sampling_keeps_the_rule_on_twenty_memberships_and_confirms_nothing(
    flipped, estimator, solver
):
    X = np.column_stack([flipped.numbers, flipped.S.seen == "f"])
    model = fit(
        flipped, estimated(flipped, method="sample"), estimator, X, solver=solver, baseline=True
    )
    frame = model.result_.audit.to_frame()
    assert model.result_.met
    assert not model.result_.plain.met
    assert len(frame) == 42
    assert np.ptp(frame.value.to_numpy().reshape(21, 2), axis=1).max() <= 0.05
    found = eh.audit(model.rules_, None, np.arange(20_000) % 2, sensitive_features=flipped.S)
    assert (found.met, found.verdict) == (True, "inconclusive")


@pytest.mark.parametrize(
    "features",
    [
        lambda X, seen: X.assign(Seen=0.0),
        lambda X, seen: X.assign(copy=seen.map({"f": "woman", "m": "man"})),
        lambda X, seen: X.assign(finer=seen + X.trade),
        lambda X, seen: X.assign(stale=seen.mask(X.index % 5 == 0, "f")),
        lambda X, seen: X.assign(partly=seen.mask(X.index % 3 > 0)),
        lambda X, seen: X.assign(name=seen + (X.index % 2500).astype(str)),
        lambda X, seen: X.assign(blurred=(seen == "f") + X.income / 10),
        lambda X, seen: np.column_stack([X.income, seen == "m"]),
    ],
)
def test_inversion_is_refused_where_the_model_can_read_the_column(flipped, features):
    with pytest.raises(ValueError, match="cannot be inverted"):
        fit(flipped, estimated(flipped), X=features(flipped.X, flipped.S.seen))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: eh.Noisy("g", [[0.8, 0.3], [0.2, 0.7]]), "not stochastic"),
        (lambda: eh.Noisy("g", [[1.2, -0.2], [0.2, 0.8]]), "not stochastic"),
        (lambda: eh.Noisy("g", [[np.nan, 1], [0.2, 0.8]]), "not stochastic"),
        (lambda: eh.Noisy("g", [[0.51, 0.49], [0.49, 0.51]]), "singular"),
        (lambda: eh.Noisy("g", [[0.5, 0.5, 0], [0, 0.5, 0.5]]), "square"),
        (lambda: eh.Noisy("g"), "needs a transition"),
        (lambda: eh.Noisy("g", {0: TABLE, 1: TABLE}), "'positive' and 'negative'"),
        (lambda: eh.Noisy.estimate("g", [0, 0, 1], [0, 1, 1], y=[0, 1, 1]), "one or more labelled"),
        (lambda: parity(metric="recall"), "matrix per label"),
        (
            lambda: values(
                parity(eh.Noisy("g", {"positive": TABLE, "negative": TABLE})),
                None,
                [0, 1],
                list("ab"),
            ),
            "requires y_true",
        ),
        (lambda: parity([NOISY, "sex"]), "cannot be crossed"),
        (lambda: values(parity(), None, [0, 1, 1], list("abc")), "'c', for which transition"),
        (lambda: values(parity(), None, [0, 1, 1], list("aaa")), "singular"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        attempt()


def test_a_feature_that_coarsens_the_probabilities_is_refused(flipped):
    chance = np.random.default_rng(7).random(20_000)
    model = eh.FairClassifier(booster(), rules=parity(eh.Noisy(["p", "q"])))
    with pytest.raises(ValueError, match="feature 'likely'"):
        model.fit(
            flipped.X.assign(likely=chance > 0.5),
            flipped.y,
            sensitive_features={"p": chance, "q": 1 - chance},
        )


def test_rows_whose_true_group_is_unknown_are_not_counted(flipped):
    S = flipped.S
    assert eh.Noisy.estimate("seen", S.seen, S.sex[:4000].reindex(S.index)) == estimated(flipped)


@pytest.mark.filterwarnings("ignore::evenhand.UnmetRulesWarning")  # one tree only runs the checks
@pytest.mark.filterwarnings("ignore::evenhand.ModelWarning")
def test_the_true_group_may_be_a_feature(flipped):
    S = flipped.S
    for start in range(0, 3000, 150):  # however rough the table
        rough = eh.Noisy.estimate("seen", S.seen[start : start + 150], S.sex[start : start + 150])
        assert fit(
            flipped, rough, booster(n_estimators=1), flipped.X.assign(sex=S.sex), margin=0
        ).rules_


@pytest.mark.parametrize("search", ["guided", "bisection"])
def test_reweighting_under_drawn_memberships(flipped, search):
    solver, learner = eh.solvers.Reweighting(search=search), LogisticRegression()
    assert fit(
        flipped, estimated(flipped, method="sample"), learner, solver=solver, margin=0
    ).result_.met


def test_cutoffs_are_refused_and_memorising_is_warned_of(flipped):
    with pytest.raises(ValueError, match="Cutoffs"):
        fit(flipped, estimated(flipped), solver=Cutoffs())
    with pytest.warns(eh.DataWarning, match="memorise"):
        fit(flipped, estimated(flipped), holdout=0)
