"""What a fitted model is, in plain words."""

import re
from typing import Any

from evenhand.models.base import Model
from evenhand.models.composite import BlendedModel, ConstantModel, CorrectedModel, Ensemble
from evenhand.models.learners.base import BoosterModel, NetworkLearner
from evenhand.models.learners.estimators import EncodedModel, SklearnModel
from evenhand.models.learners.explaining import unwrapped
from evenhand.models.learners.lightgbm_model import LightGBMModel
from evenhand.models.predictor import Predictor
from evenhand.models.terms import linear_form, predictor_in

NAMES = {
    "LogisticRegression": "a logistic regression",
    "LinearRegression": "a linear regression",
    "Ridge": "a ridge regression",
    "Lasso": "a lasso regression",
    "ElasticNet": "an elastic-net regression",
    "Poisson": "a Poisson regression",
    "Gamma": "a gamma regression",
    "Tweedie": "a Tweedie regression",
    "RandomForest": "a random forest",
    "ExtraTrees": "a forest of extremely randomised trees",
    "DecisionTree": "a decision tree",
    "GradientBoosting": "a gradient-boosted model",
    "HistGradientBoosting": "a gradient-boosted model",
    "LGBM": "a LightGBM model",
    "XGB": "an XGBoost model",
    "CatBoost": "a CatBoost model",
    "MLP": "a neural network",
    "KNeighbors": "a nearest-neighbour model",
    "GaussianNB": "a naive Bayes model",
    **dict.fromkeys(("SVC", "SVR"), "a support vector machine"),
    **dict.fromkeys(("LinearSVC", "LinearSVR"), "a linear support vector machine"),
}
"""By the name of an estimator's class, less any ending Classifier or Regressor."""


def described(predictor: Predictor) -> str:
    """A phrase such as "a random forest, corrected by 60 trees"."""
    phrase, point = _phrase(predictor.model), predictor.operating_point
    if point is not None and point.calibrated and len(point.calibration.knots) > 2:
        phrase += ", with its probabilities calibrated afterwards"
    return phrase + ", with a cutoff for each group" * (predictor.cutoffs is not None)


def _phrase(model: Model) -> str:
    if isinstance(model, CorrectedModel):
        return f"{_phrase(model.base)}, corrected by {_trees(model.correction)}"
    if isinstance(model, Ensemble):
        members = [_phrase(one) for one in model.models if not isinstance(one, ConstantModel)]
        kind = "an average" if isinstance(model, BlendedModel) else "a random mixture"
        usual = re.sub(r" of [\d,]+ trees?", "", next(iter(members), "a constant"))
        return f"{kind} of {len(model.models):,} fits of {usual}"
    if isinstance(model, BoosterModel):
        return f"{NAMES['LGBM' if isinstance(model, LightGBMModel) else 'XGB']} of {_trees(model)}"
    if isinstance(model, EncodedModel):
        return _phrase(model.last)
    if isinstance(model, SklearnModel):
        form = linear_form(model)
        count = f" with {form.coefficients.size:,} coefficients" if form else ""
        return _name(unwrapped(model.estimator)[1]) + count
    if isinstance(model, ConstantModel):
        return "a constant"
    return _phrase(model.parts[0]) if model.parts else "a neural network"


def _name(learner: Any) -> str:
    if frozen := predictor_in(learner):
        return described(frozen)
    if isinstance(learner, NetworkLearner):
        return "a neural network"
    name = type(learner).__name__
    return NAMES.get(re.sub("(Classifier|Regressor)$", "", name), f"a fitted {name}")


def _trees(model: Model) -> str:
    while not isinstance(model, BoosterModel):
        model = model.parts[0]
    if isinstance(model, LightGBMModel):
        count = model.booster.num_trees()
    else:  # a dump of the trees fails if a category was split as a number
        count = int(re.findall(r'"num_trees":"(\d+)"', model.booster.save_config())[0])
    return f"{count:,} tree{'s' * (count != 1)}"
