"""What a learner's parameters ask for is kept under rules that bind, or is refused by name."""

import numpy as np
import pandas as pd
import pytest
from helpers import booster, gap, loans
from lightgbm import LGBMRegressor
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, QuantileRegressor, Ridge
from sklearn.metrics import f1_score, make_scorer, mean_pinball_loss
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier, XGBRegressor

import evenhand as eh

TRAIN, NEW = loans(2000), loans(1000, seed=1)
WORDS = np.where(TRAIN.y, "yes", "no")
AT_TOP = eh.Parity("selection_rate", "sex", gap=0.1, top=0.4)


def spreading(rows, seed):
    """Labels whose spread grows with a feature, and whose level differs by group."""
    random = np.random.default_rng(seed)
    group = random.integers(2, size=rows)
    X = random.normal(size=(rows, 3)) + np.outer(group, [0, 0.8, 1.5])
    return X, 50 * X[:, 1] + 40 * np.exp(0.7 * X[:, 0]) * random.normal(size=rows), {"g": group}


def quantile_booster(library, level, **params):
    if library == "lightgbm":
        return LGBMRegressor(objective="quantile", alpha=level, n_jobs=1, verbose=-1, **params)
    return XGBRegressor(objective="reg:quantileerror", quantile_alpha=level, n_jobs=1, **params)


@pytest.mark.parametrize("level", [0.1, 0.5, 0.95])
@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
@pytest.mark.slow("0.[15]")
def test_a_quantile_stays_that_quantile_under_a_rule(library, level):
    """The best model that ignores the group's features, which keeps any such rule, sets the bar."""
    (X, y, groups), (X_new, y_new, new_groups) = spreading(3000, 0), spreading(20_000, 1)
    learner = quantile_booster(library, level, n_estimators=50, max_depth=3)
    model = eh.FairRegressor(learner, rules=eh.Parity("mean_score", "g", gap=15))
    predicted = model.fit(X, y, sensitive_features=groups).predict(X_new)
    blind = clone(learner).fit(X[:, :1], y).predict(X_new[:, :1])
    assert model.result_.met
    assert gap(predicted, new_groups["g"]) <= 15
    assert abs(np.mean(y_new <= predicted) - level) <= 0.04
    ours, bar = (mean_pinball_loss(y_new, one, alpha=level) for one in (predicted, blind))
    assert ours < bar


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_a_monotone_quantile_is_refused(library):
    learner = quantile_booster(library, 0.9, monotone_constraints=(1, 0, 0))
    with pytest.raises(ValueError, match="monotone_constraints"):
        eh.FairRegressor(learner).fit(*spreading(100, 0)[:2])


def test_a_corrected_quantile_stays_one_under_a_rule_on_errors():
    X, y, groups = spreading(1000, 0)
    rules = [
        eh.Parity("mean_score", "g", gap=20),
        eh.Bound("mean_absolute_error", "g", at_most=500),
    ]
    model = eh.FairRegressor(QuantileRegressor(quantile=0.9, alpha=0), rules=rules)
    X_new, y_new, _ = spreading(5000, 1)
    covered = y_new <= model.fit(X, y, sensitive_features=groups).predict(X_new)
    assert abs(covered.mean() - 0.9) <= 0.05


@pytest.mark.parametrize("learner", [Ridge(), RandomForestRegressor(10, min_samples_leaf=20)])
def test_corrected_shares_stay_between_0_and_1(learner, tmp_path):
    X, level, groups = spreading(2000, 0)
    y = np.clip(level / 60, 0, 1)
    rule = eh.Parity("mean_score", "g", gap=0.05)
    model = eh.FairRegressor(learner, rules=rule, solver=eh.solvers.Correction())
    predicted = model.fit(X, y, sensitive_features=groups).predict(3 * X)
    assert model.result_.met
    assert 0 <= predicted.min() < predicted.max() <= 1
    eh.save(model, tmp_path / "model")
    np.testing.assert_array_equal(eh.load(tmp_path / "model").predict(3 * X), predicted)


@pytest.mark.parametrize(
    "learner",
    [
        HistGradientBoostingClassifier(max_iter=20, interaction_cst="no_interactions"),
        HistGradientBoostingClassifier(max_iter=20, interaction_cst=[[0]]),
        FrozenEstimator(booster(interaction_constraints=[[0], [1, 2]]).fit(NEW.numbers, NEW.y)),
        XGBClassifier(n_estimators=10, booster="dart", interaction_constraints="[[1, 2]]"),
    ],
)
def test_a_correction_adds_no_interaction_that_the_learner_forbids(learner):
    """Where the first feature acts alone, its effect on the log-odds is the same in every row."""
    model = eh.FairClassifier(learner, rules=AT_TOP, calibrate=False)
    model.fit(TRAIN.numbers, TRAIN.y, sensitive_features=TRAIN.S)
    low, high = (model.decision_function(NEW.numbers * [0, 1, 1] + [v, 0, 0]) for v in (-1, 1))
    assert model.result_.to_frame().binds.all()
    assert np.ptp(high - low) < 1e-4


def test_named_features_are_traced_through_a_pipeline_to_its_constraints():
    X = TRAIN.X.drop(columns="trade")
    steps = make_column_transformer((StandardScaler(), ["hours", "debt", "income"]))
    learner = make_pipeline(
        steps, HistGradientBoostingClassifier(monotonic_cst=[0, 0, 1], max_iter=20)
    )
    solver = eh.solvers.Correction(features=["income", "hours"])
    model = eh.FairClassifier(learner, rules=AT_TOP, solver=solver)
    assert model.fit(X, TRAIN.y, sensitive_features=TRAIN.S).result_.met
    scores = [model.decision_function(X.assign(income=v)) for v in np.linspace(-3, 3, 15)]
    assert np.diff(scores, axis=0).min() >= 0


def test_the_correction_of_a_frozen_pipeline_is_explained_by_name():
    steps = make_column_transformer((StandardScaler(), ["hours", "income"]))
    champion = make_pipeline(steps, LogisticRegression()).fit(NEW.X[["income", "hours"]], NEW.y)
    model = eh.FairClassifier(FrozenEstimator(champion), rules=AT_TOP, calibrate=False)
    parts = model.fit(TRAIN.X, TRAIN.y, sensitive_features=TRAIN.S).explain(NEW.X)
    assert not parts[["debt", "trade"]].any(axis=None)
    assert np.corrcoef(parts.income, NEW.X.income)[0, 1] > 0.9
    np.testing.assert_allclose(parts.sum(axis=1), model.decision_function(NEW.X))


@pytest.mark.parametrize(
    "learner",
    [
        FixedThresholdClassifier(LogisticRegression(), threshold=0.15),
        GaussianNB(priors=[0.25, 0.75]),
    ],
)
@pytest.mark.parametrize("positive", [0, 1])
def test_a_lenient_learner_is_not_made_accurate(learner, positive):
    """The most accurate threshold gives the class 1 to half of these rows, and the learner to most."""
    stock = clone(learner).fit(TRAIN.numbers, TRAIN.y).predict(NEW.numbers).mean()
    model = eh.FairClassifier(
        learner, rules=eh.Parity("selection_rate", "sex", gap=0.08), pos_label=positive
    )
    model.fit(TRAIN.numbers, TRAIN.y, sensitive_features=TRAIN.S)
    assert model.result_.met
    assert model.predict(NEW.numbers).mean() > (stock + 0.5) / 2


def test_a_refitted_learner_keeps_its_own_parameters():
    learner = LogisticRegression(C=0.5, random_state=1)
    model = eh.FairClassifier(learner, rules=eh.Parity("selection_rate", "sex", gap=0.05))
    model.fit(TRAIN.numbers, TRAIN.y, sensitive_features=TRAIN.S)
    assert model.result_.n_fits > 1
    assert model.estimator_.get_params() == learner.get_params()


@pytest.mark.parametrize("wrap", [lambda learner: learner, make_pipeline])
@pytest.mark.parametrize("learner", [booster(), XGBClassifier(n_estimators=10, n_jobs=1)])
def test_a_search_over_a_booster_takes_text_and_gaps(learner, wrap):
    name = "max_depth" if wrap(learner) is learner else f"{wrap(learner).steps[0][0]}__max_depth"
    search = GridSearchCV(wrap(learner), {name: [1, 3]}, cv=2, scoring="roc_auc")
    model = eh.FairClassifier(search, pos_label="yes").fit(TRAIN.X, WORDS)
    coded = [
        X.astype({"trade": pd.CategoricalDtype(["care", "it", "law"])}) for X in (TRAIN.X, NEW.X)
    ]
    if isinstance(learner, XGBClassifier):
        search.estimator = wrap(clone(learner).set_params(enable_categorical=True))
    expected = search.fit(coded[0], TRAIN.y).predict_proba(coded[1])
    np.testing.assert_allclose(model.predict_proba(NEW.X), expected, atol=1e-5)


@pytest.mark.parametrize(("positive", "weight"), [("yes", 30), ("no", 0.03)])
def test_a_scorer_that_names_no_class_of_y_scores_the_positive_one(positive, weight):
    grid = {"class_weight": [{"no": 1, "yes": 30}, {"no": 1, "yes": 0.03}]}
    search = GridSearchCV(LogisticRegression(), grid, cv=2, scoring="recall")
    model = eh.FairClassifier(search, pos_label=positive).fit(TRAIN.numbers, WORDS)
    assert model.estimator_.class_weight == {0: 1, 1: weight}


@pytest.mark.filterwarnings("ignore:Scoring failed", "ignore:One or more of the test scores")
def test_a_search_that_scores_nothing_is_refused():
    scorer = make_scorer(f1_score, pos_label="approved")
    search = GridSearchCV(LogisticRegression(), {"C": [1e-6, 1]}, cv=2, scoring=scorer)
    with pytest.raises(ValueError, match="failed for every candidate"):
        eh.FairClassifier(search).fit(TRAIN.numbers, WORDS)


def test_a_frozen_member_with_other_labels_is_refused():
    learner = CalibratedClassifierCV(
        FrozenEstimator(LogisticRegression().fit(TRAIN.numbers, WORDS))
    )
    with pytest.raises(ValueError, match="freeze it as a whole"):
        eh.FairClassifier(learner).fit(TRAIN.numbers, WORDS)


def test_a_frozen_model_of_codes_is_not_read_in_reverse():
    def fitted(codes):
        champion = FrozenEstimator(LogisticRegression().fit(TRAIN.numbers, codes))
        return eh.FairClassifier(champion, pos_label="no").fit(TRAIN.numbers, WORDS)

    assert fitted(WORDS == "no").score(TRAIN.numbers, WORDS) > 0.7
    with pytest.raises(ValueError, match="labels that the model was trained on"):
        fitted(WORDS == "yes")
