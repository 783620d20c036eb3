"""A user's own torch module, as torch's exporter traces it. Imported only when a model has one."""

import io
import warnings

import numpy as np
import onnx
import torch

from evenhand.artifacts.onnx.columns import Frame
from evenhand.artifacts.onnx.graph import OPSETS, UnexportableError, Value


def module_scores(module: torch.nn.Module, features: Frame, width: int) -> Value:
    """The module computes in single precision, as it does in the model."""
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
