"""The learners that a rule file can name."""

from importlib import import_module
from inspect import signature
from typing import Any

from sklearn.pipeline import Pipeline

from evenhand.data.features import TableEncoder
from evenhand.models.learners.base import NetworkLearner
from evenhand.models.learners.boosters import adapter_of
from evenhand.models.learners.lightgbm_parameters import parameter_names
from evenhand.utils.checks import check_choice, import_extra, nearest

REGRESS = 'To predict a number, put task = "regression" at the top of the rule file.'
LEARNERS = {
    "lightgbm": "lightgbm.LGBMClassifier",
    "xgboost": "xgboost.XGBClassifier",
    "catboost": "catboost.CatBoostClassifier",
    "logistic_regression": "sklearn.linear_model.LogisticRegression",
    "random_forest": "sklearn.ensemble.RandomForestClassifier",
    "extra_trees": "sklearn.ensemble.ExtraTreesClassifier",
    "decision_tree": "sklearn.tree.DecisionTreeClassifier",
    "hist_gradient_boosting": "sklearn.ensemble.HistGradientBoostingClassifier",
    "mlp": "sklearn.neural_network.MLPClassifier",
    "svm": "sklearn.svm.SVC",
    "linear_svm": "sklearn.svm.LinearSVC",
    "nearest_neighbors": "sklearn.neighbors.KNeighborsClassifier",
    "naive_bayes": "sklearn.naive_bayes.GaussianNB",
    "network": "evenhand.torch.Classifier",
}
REGRESSORS = {
    "lightgbm": "lightgbm.LGBMRegressor",
    "xgboost": "xgboost.XGBRegressor",
    "catboost": "catboost.CatBoostRegressor",
    "linear_regression": "sklearn.linear_model.LinearRegression",
    "ridge": "sklearn.linear_model.Ridge",
    "poisson_regression": "sklearn.linear_model.PoissonRegressor",
    "gamma_regression": "sklearn.linear_model.GammaRegressor",
    "tweedie_regression": "sklearn.linear_model.TweedieRegressor",
    "random_forest": "sklearn.ensemble.RandomForestRegressor",
    "extra_trees": "sklearn.ensemble.ExtraTreesRegressor",
    "decision_tree": "sklearn.tree.DecisionTreeRegressor",
    "hist_gradient_boosting": "sklearn.ensemble.HistGradientBoostingRegressor",
    "mlp": "sklearn.neural_network.MLPRegressor",
    "svm": "sklearn.svm.SVR",
    "linear_svm": "sklearn.svm.LinearSVR",
    "nearest_neighbors": "sklearn.neighbors.KNeighborsRegressor",
    "network": LEARNERS["network"],
}
RANKERS = {"lightgbm": "lightgbm.LGBMRanker", "xgboost": "xgboost.XGBRanker"}
TARIFF = {"alpha": 1e-4, "tol": 1e-6, "max_iter": 1000}
"""scikit-learn's alpha of 1 outweighs the mean deviance of rare claims, and makes a tariff flat. Its
tolerance stops before the factors of rare categories have settled."""
DEFAULTS: dict[str, dict[str, Any]] = {
    "logistic_regression": {"max_iter": 1000},
    "poisson_regression": TARIFF,
    "gamma_regression": TARIFF,
    "tweedie_regression": TARIFF | {"power": 1.5},
}
"""The parameters in which a rule file's learners differ from their libraries' defaults."""
XGBOOST_LOSS_KEYS = ("tweedie_variance_power", "quantile_alpha", "huber_slope")
"""Parameters that XGBoost takes without listing them."""


def build_learner(
    name: str, params: dict[str, Any], numbers: bool = False, ranks: bool = False
) -> Any:
    """The classifier, regressor (for `numbers`) or ranker, behind an encoder unless it takes raw tables.

    Class names work as names too.
    """
    own, other = (REGRESSORS, LEARNERS) if numbers else (LEARNERS, REGRESSORS)
    rankers = RANKERS if ranks else {}
    classes = {path.rpartition(".")[2]: short for short, path in (*own.items(), *rankers.items())}
    name, own = classes.get(name, name), own | rankers
    if name.casefold() in other.keys() - own.keys():
        problem = 'classes. Choose another, such as "ridge"' if numbers else f"numbers. {REGRESS}"
        raise ValueError(f"The learner {name!r} predicts {problem.rstrip('.')}.")
    check_choice("learner", name.casefold(), list(own))
    module, _, kind = own[name.casefold()].rpartition(".")
    if module == "evenhand.torch":
        from evenhand.torch import Classifier

        learner: Any = Classifier()
    else:
        extra = module in ("xgboost", "catboost")
        learner = getattr((import_extra if extra else import_module)(module), kind)()
    valid = {*learner.get_params(), *(parameter_names() if module == "lightgbm" else ())}
    valid.update(XGBOOST_LOSS_KEYS if numbers and module == "xgboost" else ())
    valid.update(signature(type(learner)).parameters if module == "catboost" else ())
    for key in params:
        if key not in valid:
            raise ValueError(f"{name} has no parameter {key!r}. {nearest(key, sorted(valid))}")
    learner.set_params(**DEFAULTS.get(name.casefold(), {}) | params)
    if adapter_of(learner) or isinstance(learner, NetworkLearner):
        return learner
    return Pipeline([("encode", TableEncoder()), ("learn", learner)])
