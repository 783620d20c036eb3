"""The learners that a rule file can name."""

from importlib import import_module
from typing import Any

from sklearn.pipeline import Pipeline

from evenhand.inputs.encoding import TableEncoder
from evenhand.learners import lightgbm
from evenhand.learners.base import NetworkLearner
from evenhand.learners.boosters import adapter_of
from evenhand.utils.checks import check_choice, import_extra, nearest

LEARNERS = {
    "lightgbm": "lightgbm.LGBMClassifier",
    "xgboost": "xgboost.XGBClassifier",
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


def build_learner(name: str, params: dict[str, Any]) -> Any:
    """The learner, behind an encoder unless it takes raw tables. Class names work as names too."""
    name = {path.rpartition(".")[2]: short for short, path in LEARNERS.items()}.get(name, name)
    check_choice("learner", name.casefold(), list(LEARNERS))
    module, _, kind = LEARNERS[name.casefold()].rpartition(".")
    if module == "evenhand.torch":
        from evenhand.torch import Classifier

        learner: Any = Classifier()
    else:
        learner = getattr((import_extra if module == "xgboost" else import_module)(module), kind)()
    valid = {*learner.get_params(), *(lightgbm.parameter_names() if module == "lightgbm" else ())}
    for key in params:
        if key not in valid:
            raise ValueError(f"{name} has no parameter {key!r}. {nearest(key, sorted(valid))}")
    learner.set_params(**params)
    if adapter_of(learner) or isinstance(learner, NetworkLearner):
        return learner
    return Pipeline([("encode", TableEncoder()), ("learn", learner)])
