"""Fitted models whose score is linear in their inputs, and the names of those inputs."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.linear_model import SGDRegressor
from sklearn.linear_model._base import LinearClassifierMixin, LinearModel
from sklearn.pipeline import Pipeline

from evenhand.data.features import TableEncoder
from evenhand.models.base import MappedModel, Model, ShiftedModel
from evenhand.models.composite import BlendedModel, ExponentialModel, PipedModel
from evenhand.models.learners.estimators import RegressorModel, SklearnModel
from evenhand.models.learners.explaining import unwrapped
from evenhand.models.learners.linear import GENERALIZED, coefficients_of, with_coefficients
from evenhand.models.learners.numeric_losses import loss_of
from evenhand.models.predictor import Predictor
from evenhand.utils.checks import Array


@dataclass(frozen=True)
class LinearForm:
    """The `coefficients`, scores x (inputs + 1), of what the fitted `steps` make of the features.

    They have the intercept last and the stock `learner`'s orientation. The model's scores are `sign`
    times the linear predictor, up to a constant, or with a `sign` of 0 some other function of it.
    """

    steps: list[Any]
    learner: Any
    coefficients: Array
    sign: int

    @property
    def logarithmic(self) -> bool:
        return isinstance(self.learner, GENERALIZED) and loss_of(self.learner).logarithmic

    def mapped(self, factor: float, amount: float | Array) -> "LinearForm | None":
        """The form of `factor` times the scores, plus `amount`."""
        coefficients = factor * self.coefficients
        coefficients[:, -1] += self.sign * amount
        return replace(self, coefficients=coefficients) if self.sign else None

    def table(self, names: list[str] | None) -> tuple[list[str], Array]:
        """The terms and their coefficients, with the intercept first. `names` are the features'."""
        coefficients = np.roll(self.coefficients, 1, axis=1)
        if len(self.steps) == 1 and isinstance(self.steps[0], TableEncoder):
            return _in_raw_units(self.steps[0], coefficients)
        terms: Any = names
        for step in self.steps:
            try:
                terms = step.get_feature_names_out(
                    None if hasattr(step, "feature_names_in_") else terms
                )
            except (AttributeError, ValueError):  # this step cannot name its columns
                terms = None
        terms = getattr(self.learner, "feature_names_in_", terms)
        terms = [f"x{at}" for at in range(coefficients.shape[1] - 1)] if terms is None else terms
        return ["intercept", *map(str, terms)], coefficients


def _in_raw_units(step: TableEncoder, coefficients: Array) -> tuple[list[str], Array]:
    """Undo the standardisation of our own encoder. A missing number then counts as 0, plus its own term."""
    features = list(zip(step.encoder_.names, step.encoder_.categories, strict=True))
    numbers, gaps = [name for name, known in features if known is None], step.missing_columns_
    flags = [f"{name} = {level}" for name, known in features for level in known or ()]
    intercept, slopes, missing, rest = np.split(
        coefficients, np.cumsum([1, len(numbers), len(gaps)]), 1
    )
    slopes = slopes / step.scale_
    at_means = slopes * step.centre_
    parts = (
        intercept - at_means.sum(axis=1, keepdims=True),
        slopes,
        missing + at_means[:, gaps],
        rest,
    )
    return [
        "intercept",
        *numbers,
        *(f"{numbers[at]} is missing" for at in gaps),
        *flags,
    ], np.hstack(parts)


def linear_form(model: Model) -> LinearForm | None:
    """The model's form, with any change of its threshold or scale worked in. None if it is not linear."""
    if isinstance(model, SklearnModel):
        return _of_estimator(model)
    forms = [form for form in map(linear_form, model.parts) if form]
    if not forms or len(forms) < len(model.parts):
        return None
    form = forms[0]
    if isinstance(model, PipedModel):
        return replace(form, steps=[*_each([model.steps]), *form.steps])
    if isinstance(model, ShiftedModel):
        return form.mapped(1.0, model.amount)
    if isinstance(model, MappedModel) and len(model.line.knots) == 2:
        zero, one = model.line.logit(np.array([0.0, 1.0]))
        return form.mapped(one - zero, zero)
    if isinstance(model, BlendedModel) and form.sign:
        each = [one.coefficients for one in forms]
        return replace(form, coefficients=np.tensordot(model.weights, each, 1))
    return replace(form, sign=0) if isinstance(model, ExponentialModel) else None


def _of_estimator(model: SklearnModel) -> LinearForm | None:
    pipelines, learner = unwrapped(model.estimator)
    if frozen := predictor_in(learner):
        form = linear_form(frozen.model)
        return form and replace(form, steps=[*_each(pipelines), *form.steps], sign=0)
    if not isinstance(learner, (LinearModel, LinearClassifierMixin, SGDRegressor, *GENERALIZED)):
        return None
    form = LinearForm(
        _each(pipelines), learner, coefficients_of(learner), 1 - 2 * model.positive_first
    )
    linked = not isinstance(model, RegressorModel) or model.logarithmic == form.logarithmic
    return form if linked else replace(form, sign=0)


def predictor_in(learner: Any) -> Predictor | None:
    """The predictor of a learner that is itself a fitted model of ours."""
    return getattr(getattr(learner, "fitted_", None), "predictor", None)


def _each(pipelines: list[Pipeline]) -> list[Any]:
    return [step for one in pipelines for _, step in one.steps if hasattr(step, "transform")]


def folded(model: Model, factor: float = 1.0, amount: float | Array = 0.0) -> Model:
    """The model of `factor` times the scores plus `amount`: for a linear one, by its own coefficients."""
    if isinstance(model, PipedModel):
        return replace(model, last=folded(model.last, factor, amount))
    if isinstance(model, ShiftedModel):
        return folded(model.model, factor, amount + factor * model.amount)
    form = linear_form(model)
    if not (isinstance(model, SklearnModel) and form and (form := form.mapped(factor, amount))):
        return model.scaled(factor, 0.0).shifted(amount)
    return replace(model, estimator=with_coefficients(model.estimator, form.coefficients))
