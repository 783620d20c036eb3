"""Each kind of fitted model as a graph: the counterpart of its `scores`."""

import io
import sys
import warnings
from functools import reduce, singledispatch
from operator import add
from typing import Any

import numpy as np
import onnx
from scipy.special import logit as log_odds

from evenhand.artifacts.onnx import lightgbm, xgboost
from evenhand.artifacts.onnx.columns import Frame
from evenhand.artifacts.onnx.encoders import encoded, table_encoded
from evenhand.artifacts.onnx.functions import (
    ACTIVATIONS,
    Methods,
    beyond,
    broken_line,
    clip,
    exp,
    log,
    logit,
    maximum,
    minimum,
    softmax,
)
from evenhand.artifacts.onnx.graph import OPSETS, UnexportableError, Value, hstack, where
from evenhand.artifacts.onnx.learners import methods
from evenhand.artifacts.onnx.steps import transformed
from evenhand.models.base import MappedModel, Model, ShiftedModel
from evenhand.models.composite import (
    SURE,
    BlendedModel,
    ConstantModel,
    CorrectedModel,
    ExponentialModel,
    NudgedModel,
    PipedModel,
)
from evenhand.models.layers import LayeredModel
from evenhand.models.learners.base import BoosterModel, NetworkLearner
from evenhand.models.learners.estimators import (
    ClassesModel,
    EncodedModel,
    RegressorModel,
    SklearnModel,
)
from evenhand.models.learners.lightgbm_model import LightGBMModel
from evenhand.models.mixtures import MixtureModel


@singledispatch
def scores(model: Model, features: Frame) -> Value:
    """Rows x 1, or rows x classes."""
    loop = sys.modules.get("evenhand.torch.loop")  # whoever holds its model has imported it
    if loop and isinstance(model, loop.ModuleModel):
        inputs = table_encoded(model.encoder, features) if model.encoder else features
        return _traced(model.module, inputs, model.width)
    raise UnexportableError(f"a {type(model).__name__}")


@scores.register
def _mixture(model: MixtureModel, features: Frame) -> Value:
    raise UnexportableError(
        "a mixture, which draws a member by a hash of each row",
        'Fit with a solver whose iterate is not "mixture".',
    )


@scores.register
def _booster(model: BoosterModel, features: Frame) -> Value:
    features = encoded(model.encoder, features)
    if isinstance(model, LightGBMModel):
        return lightgbm.margins(model.booster, features)
    return xgboost.margins(model.booster, features, vars(model)["missing"]).astype(np.float64)


@scores.register
def _layers(model: LayeredModel, features: Frame) -> Value:
    values = (table_encoded(model.encoder, features) if model.encoder else features).numbers()
    for layer in model.layers:
        if isinstance(layer, str):
            values = ACTIVATIONS[layer.lower()](values)
        else:
            values = values @ layer[0].T + layer[1]
    return values


@scores.register
def _constant(model: ConstantModel, features: Frame) -> Value:
    return features.graph.filled([log_odds(1 - SURE if model.decision else SURE)])


@scores.register
def _shifted(model: ShiftedModel, features: Frame) -> Value:
    return beyond(scores(model.model, features), -np.asarray(model.amount))


@scores.register
def _mapped(model: MappedModel, features: Frame) -> Value:
    return broken_line(scores(model.model, features), model.line.knots, model.line.logits)


@scores.register
def _exponential(model: ExponentialModel, features: Frame) -> Value:
    return exp(scores(model.model, features))


@scores.register
def _blended(model: BlendedModel, features: Frame) -> Value:
    parts = zip(model.models, model.weights, strict=True)
    return reduce(add, (scores(part, features) * weight for part, weight in parts))


@scores.register
def _piped(model: PipedModel, features: Frame) -> Value:
    return scores(model.last, transformed(model.steps, features))


@scores.register
def _encoded(model: EncodedModel, features: Frame) -> Value:
    return scores(model.last, encoded(model.encoder, features))


@scores.register
def _corrected(model: CorrectedModel, features: Frame) -> Value:
    return scores(model.base, features) + scores(model.correction, features)


@scores.register
def _nudged(model: NudgedModel, features: Frame) -> Value:
    nudged = softmax(scores(model.base, features)) + scores(model.correction, features)
    classes = nudged.apply("Shape", gives=np.int64, start=1).astype(np.float64)
    return log(maximum(nudged - (nudged.sum() - 1) / classes, SURE))


@scores.register
def _regressor(model: RegressorModel, features: Frame) -> Value:
    predicted = methods(model.estimator, features).predicted
    return log(maximum(predicted, 1e-300)) if model.logarithmic else predicted


@scores.register
def _two_classes(model: SklearnModel, features: Frame) -> Value:
    estimator, found = model.estimator, methods(model.estimator, features)
    has_margins = hasattr(estimator, "decision_function")
    own = found.margins if has_margins else None
    if hasattr(estimator, "predict_proba") and not (has_margins and hasattr(estimator, "coef_")):
        own = logit(clip(_proba(estimator, found).take([1]), SURE, 1 - SURE))
    thresholded = hasattr(estimator, "best_threshold_") or hasattr(estimator, "threshold")
    if own is None or model.cut is not None or thresholded:
        own = features.graph.filled([1.0]) if own is None else own - (model.cut or 0)
        own = where(found.predicted.equals(1), maximum(own, SURE), minimum(own, -SURE))
    return where(own.equals(0), SURE, -own) if model.positive_first else own


@scores.register
def _several_classes(model: ClassesModel, features: Frame) -> Value:
    estimator, found, own = model.estimator, methods(model.estimator, features), None
    known = list(getattr(estimator, "classes_", range(model.width)))
    if hasattr(estimator, "predict_proba"):
        own = log(maximum(_proba(estimator, found), SURE))
    elif len(known) > 2 and getattr(estimator, "decision_function_shape", None) != "ovo":
        own = found.margins
    chosen = found.predicted.equals(np.arange(len(known)))
    if own is None:
        own = chosen.astype(np.float64)
    elif model.frozen:
        others = where(chosen, -np.inf, own).max()
        own = where(chosen & (own <= others), others + SURE, own)
    if model.frozen or len(known) == model.width:
        return own
    absent = np.log(SURE) - (-own).max()
    places = [known.index(k) if k in known else len(known) for k in range(model.width)]
    return hstack([own, absent]).take(places)


def _proba(estimator: object, found: Methods) -> Value:
    if found.proba is None:
        raise UnexportableError(f"the probabilities of {type(estimator).__name__}")
    return found.proba


@methods.register
def _network(estimator: NetworkLearner, features: Frame) -> Methods:
    return Methods.of_margins(scores(estimator.model_, features), len(vars(estimator)["classes_"]))


def _traced(module: Any, features: Frame, width: int) -> Value:
    """A user's own torch module, through torch's exporter. It computes in singles, as in the model."""
    import torch

    file, graph = io.BytesIO(), features.graph
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                module,
                (torch.zeros(3, len(features)),),
                file,  # type: ignore[arg-type]
                dynamo=False,  # the other exporter needs more packages
                opset_version=OPSETS[""],
                input_names=["features"],
                dynamic_axes={"features": {0: "rows"}},
            )
    except (RuntimeError, TypeError) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise UnexportableError(f"the module {type(module).__name__}: {reason}") from error
    traced = onnx.compose.add_prefix_graph(
        onnx.load_from_string(file.getvalue()).graph, f"{graph.fresh_name()}/"
    )
    rows = features.numbers().astype(np.float32)
    for given in traced.input:
        graph.nodes.append(onnx.helper.make_node("Identity", [rows.name], [given.name]))
    graph.nodes += traced.node
    graph.constants += traced.initializer
    return Value(graph, traced.output[0].name, rows.dtype).reshape(-1, width).astype(np.float64)
