"""FairRegressor: its losses against the stock learners', its rules by hand, and its refusals."""

import warnings

import numpy as np
import pytest
from helpers import GAP, gap, loans
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.optimize import brentq
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import PoissonRegressor, Ridge
from sklearn.metrics import mean_pinball_loss, mean_tweedie_deviance, r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks
from xgboost import XGBRegressor

import evenhand as eh
from evenhand.models.learners.numeric_losses import Huber, Pinball, PseudoHuber, Squared, Tweedie
from evenhand.solvers import Cutoffs, Reweighting

TRAIN, NEW = loans(4000), loans(20_000, seed=1)
X, WOMAN = TRAIN.numbers, (TRAIN.S.sex == "f").to_numpy()
MEANS = eh.Parity("mean_score", "sex", ratio=0.9)


def mean_of(data):
    return np.exp(data.numbers @ [0.4, -0.2, 0])


RANDOM = np.random.default_rng(0)
COSTS, EXPOSURE = mean_of(TRAIN) * RANDOM.gamma(4, 0.25, 4000), RANDOM.uniform(0.2, 2, 4000)
RATES = RANDOM.poisson(EXPOSURE * mean_of(TRAIN)) / EXPOSURE


def lightgbm(**params):
    return LGBMRegressor(
        **{"n_estimators": 40, "num_leaves": 8, "n_jobs": 1, "verbose": -1} | params
    )


def xgboost(**params):
    return XGBRegressor(n_estimators=20, max_depth=3, n_jobs=1, **params)


def fit(learner, rules=(), y=COSTS, X=X, sample_weight=None, **options):
    model = eh.FairRegressor(learner, rules=rules, **options)
    return model.fit(X, y, sensitive_features=TRAIN.S, sample_weight=sample_weight)


def ratio(predictions, data=NEW):
    means = [predictions[data.S.sex == sex].mean() for sex in "fm"]
    return min(means) / max(means)


def expected_failures(model):
    reason = "the split and the standard errors count rows, not weights"
    kinds = ("dense", "sparse") if model.rules else ()
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in kinds}


@pytest.mark.filterwarnings("ignore::evenhand.UnmetRulesWarning", "ignore::evenhand.ModelWarning")
@parametrize_with_checks(
    [
        eh.FairRegressor(lightgbm(n_estimators=15, min_child_samples=2)),
        eh.FairRegressor(Ridge(), rules=eh.Bound("mean_residual", at_least=-0.5, at_most=0.5)),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "loss",
    [Squared(3, 2), Huber(), PseudoHuber(turn=2), Tweedie(1), Tweedie(1.3), Tweedie(2)],
    ids=repr,
)
def test_a_gradient_is_the_slope_of_its_loss(loss):
    scores, step = np.linspace(-2, 2, 50), 1e-6
    above, below = (loss.losses(COSTS[:50], scores + shift) for shift in (step, -step))
    np.testing.assert_allclose(
        loss.derivatives(COSTS[:50], scores)[0], (above - below) / (2 * step), atol=1e-6
    )


def test_losses_are_scikit_learns():
    mean = mean_of(TRAIN)
    for power in (1, 1.5, 2):
        found = 2 * Tweedie(power).losses(COSTS, np.log(mean)).mean()
        assert found == pytest.approx(mean_tweedie_deviance(COSTS, mean, power=power))
    loss = Pinball(level=0.8)
    assert loss.losses(COSTS, mean).mean() == pytest.approx(
        mean_pinball_loss(COSTS, mean, alpha=0.8)
    )
    assert loss.constant(COSTS, np.mean) == pytest.approx(np.quantile(COSTS, 0.8), rel=1e-3)


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_a_quantile_model_covers_its_level_under_a_rule(level):
    model = fit(lightgbm(objective="quantile", alpha=level), MEANS, y=1e4 * COSTS)
    predictions = model.predict(NEW.numbers)
    costs = 1e4 * mean_of(NEW) * np.random.default_rng(1).gamma(4, 0.25, 20_000)
    assert np.mean(costs < predictions) == pytest.approx(level, abs=0.05)
    assert ratio(predictions) > 0.9 - 0.04


@pytest.mark.parametrize(
    "learner",
    [
        lightgbm(objective="poisson"),
        xgboost(objective="reg:tweedie"),
        PoissonRegressor(alpha=0),
        HistGradientBoostingRegressor(loss="poisson", max_iter=30, max_leaf_nodes=8),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_claim_rates_are_priced_under_a_ratio(learner, tmp_path):
    """Means of 1,600 and 2,400 rates that vary by half of their size give a ratio to within 0.05."""
    model = fit(learner, MEANS, RATES, sample_weight=EXPOSURE)
    prices = model.predict(NEW.numbers)
    assert model.result_.met
    assert prices.min() > 0
    assert ratio(prices) > 0.9 - 0.05 > ratio(mean_of(NEW))
    assert prices.mean() == pytest.approx(mean_of(NEW).mean(), rel=0.08)
    assert np.corrcoef(prices, mean_of(NEW))[0, 1] > 0.75
    eh.save(model, tmp_path / "model")
    np.testing.assert_array_equal(eh.load(tmp_path / "model").predict(NEW.numbers), prices)


@pytest.mark.parametrize("learner", [lightgbm(), Ridge()], ids=["boosting", "coefficients"])
def test_the_unit_of_the_labels_does_not_matter(learner):
    rules = [MEANS, eh.Parity("selection_rate", "sex", gap=0.1, top=(0.1, 0.9))]
    one, other = (
        fit(learner, rules, unit * COSTS, holdout=0.5).predict(X) / unit for unit in (1, 2**16)
    )
    np.testing.assert_allclose(one, other, rtol=1e-3, atol=1e-3)


def test_a_bound_on_group_loss_is_met_at_the_cost_of_the_best_weights():
    y = np.where(WOMAN, -2, 2) * X[:, 1] + RANDOM.normal(size=4000)

    def errors(weight):
        return (Ridge().fit(X, y, np.where(WOMAN, weight, 1)).predict(X) - y) ** 2

    best = errors(brentq(lambda weight: errors(weight)[WOMAN].mean() - 5.3, 1, 9))
    model = fit(Ridge(), eh.Bound("mean_squared_error", "sex", at_most=5.3), y, holdout=0, margin=0)
    found = (model.predict(X) - y) ** 2
    assert max(found[WOMAN].mean(), found[~WOMAN].mean()) <= 5.3 < errors(1)[WOMAN].mean()
    assert found.mean() <= 1.01 * best.mean()
    np.testing.assert_array_equal(model.estimator_.predict(X), model.predict(X))


@pytest.mark.parametrize(
    "learner", [lightgbm(objective="poisson"), xgboost(objective="count:poisson")]
)
def test_the_floor_shrinks_a_model_that_fits_noise_inside_its_booster(learner):
    rule = eh.Parity("mean_score", "sex", gap=1e-4)
    learner.set_params(learning_rate=0.5)
    with pytest.warns(eh.ModelWarning, match="nearly constant"):
        model = fit(learner, rule, np.random.default_rng(0).permutation(RATES), holdout=0.5)
    assert (model.result_.met, model.result_.fallback) == (True, "shrunk")
    stock = model.booster_
    own = stock.predict(X) if isinstance(learner, LGBMRegressor) else stock.inplace_predict(X)
    np.testing.assert_allclose(own, model.predict(X), rtol=1e-5)
    assert r2_score(RATES, model.predict(X)) > -0.02
    assert gap(model.predict(NEW.numbers), NEW.S.sex) < 0.01


def test_a_frozen_regressor_that_keeps_the_rules_is_unchanged():
    champion = PoissonRegressor().fit(X, RATES)
    model = fit(FrozenEstimator(champion), eh.Parity("mean_score", "sex", ratio=0.3), RATES)
    np.testing.assert_allclose(model.predict(X), champion.predict(X), rtol=1e-12)


def test_pipelines_and_searches_see_the_numbers():
    search = GridSearchCV(lightgbm(objective="tweedie"), {"tweedie_variance_power": [1.2]}, cv=2)
    encoded = make_pipeline(TargetEncoder(target_type="continuous"), search)
    y = COSTS / 10 + 0.4 * (TRAIN.X.trade == "law")  # all lost if labels were rounded down
    model = fit(encoded, (), y, TRAIN.X[["trade"]])
    expected = y.groupby(TRAIN.X.trade).transform("mean")
    np.testing.assert_allclose(model.predict(TRAIN.X[["trade"]]), expected, rtol=0.1)


def test_constant_folds_do_not_meet_a_rule_on_ranks():
    rule = eh.Parity("selection_rate", "sex", gap=0.5, top=(0.1, 0.9))
    with (
        pytest.warns(eh.UnmetRulesWarning),
        warnings.catch_warnings(action="ignore", category=eh.ModelWarning),
    ):
        assert not fit(xgboost(), rule, X=0 * X, cv=4).result_.met


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rules": GAP}, "a regressor makes none. Give the rule top"),
        (
            {"rules": eh.Parity("recall", "sex", gap=0.1, top=0.5)},
            "compares decisions with classes",
        ),
        ({"rules": MEANS, "solver": Reweighting()}, "Reweighting solver cannot keep"),
        ({"solver": Cutoffs()}, "Cutoffs solver cannot predict numbers"),
        ({"learner": LGBMClassifier()}, "no regressor"),
        ({"y": np.r_[np.inf, COSTS[1:]]}, "infinite"),
        ({"y": TRAIN.S.region}, "use FairClassifier"),
        (
            {"learner": lightgbm(objective="poisson"), "y": COSTS - 1},
            "poisson loss needs labels of at least 0",
        ),
        (
            {"learner": xgboost(objective="reg:gamma"), "y": RATES},
            "give the learner a tweedie loss",
        ),
        ({"learner": GridSearchCV(lightgbm(), {"objective": ["gamma"]}, cv=2)}, "another link"),
    ],
)
def test_what_cannot_work_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        fit(**{"learner": Ridge()} | arguments)


@pytest.mark.filterwarnings("ignore::evenhand.ProxyWarning")
def test_the_rules_are_not_blamed_if_the_plain_model_is_as_poor():
    """A linear model of 300 useless features does worse than the mean, with or without a rule."""
    random = np.random.default_rng(0)
    useless = np.c_[random.normal(size=(4000, 300)), WOMAN + random.normal(size=4000)]
    y, rule = random.normal(size=4000) + 0.3 * WOMAN, eh.Parity("mean_score", "sex", gap=0.02)
    with pytest.warns(eh.ModelWarning, match="neither this model nor the plain one") as said:
        model = fit(Ridge(), rule, y, useless)
    assert model.result_.plain.totals.r2 < 0
    assert not any("loosen it" in str(one.message) for one in said)


def test_the_plain_model_of_a_network_predicts_numbers():
    counts, network = np.round(10 * COSTS), eh.torch.Classifier(steps=100, learning_rate=0.1)
    plain = fit(network, MEANS, counts, baseline=True, holdout=0).result_.plain.totals
    best = np.sqrt(np.mean((Ridge(0).fit(X, counts).predict(X) - counts) ** 2))
    assert plain.rmse == pytest.approx(best, rel=0.01)


@pytest.mark.parametrize("options", [{"cv": 2}, {"solver": eh.solvers.Correction()}, {}])
def test_a_network_is_never_fitted_to_numbers_as_if_they_were_classes(options):
    network = eh.torch.Classifier(steps=5)
    learner = network if options else GridSearchCV(network, {"steps": [5]})
    with pytest.raises(ValueError, match="Only the Gradient solver"):
        fit(learner, MEANS, np.round(COSTS), **options)


@pytest.mark.filterwarnings("ignore::evenhand.UnmetRulesWarning")
@pytest.mark.parametrize("make", [lightgbm, xgboost])
def test_a_rule_that_cannot_be_met_leaves_no_undertrained_model(make):
    """The women's labels are noisier, so the first trees come nearest to equal errors."""
    y = 2 * X[:, 0] + np.random.default_rng(1).normal(size=4000) * np.where(WOMAN, 3, 1)
    model = fit(make(), eh.Parity("mean_squared_error", "sex", ratio=0.95), y)
    models, truth = (model, make().fit(X, y)), 2 * NEW.numbers[:, 0]
    found, stock = (r2_score(truth, one.predict(NEW.numbers)) for one in models)
    assert not model.result_.met and found >= stock - 0.1


def test_errors_are_not_evened_out_by_ceasing_to_predict():
    """One group is noisier. Shrinking closes the gap in errors, but only by raising the other's."""
    random = np.random.default_rng(0)
    noisy, x = random.random(3000) < 0.4, random.normal(size=3000)
    signal = x * np.where(noisy, 0.6, 1.3)
    y = signal + random.normal(size=3000) * np.where(noisy, 1.2, 0.5)
    model = eh.FairRegressor(lightgbm(), rules=eh.Parity("mean_squared_error", "noisy", gap=0.1))
    with pytest.warns(eh.UnmetRulesWarning):
        model.fit(np.c_[x, noisy], y, sensitive_features={"noisy": noisy})
    assert model.result_.audit.totals.r2 > 2 / 3 * r2_score(y, signal)
