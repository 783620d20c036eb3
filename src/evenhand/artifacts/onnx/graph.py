"""An ONNX graph that is written like NumPy."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from evenhand import __version__

OPSETS = {"": 20, "ai.onnx.ml": 5}
"""The first versions that have the operators on strings, and `TreeEnsemble`."""
ML_OPERATORS = ("LabelEncoder", "TreeEnsemble")
IR_VERSION = 10
"""Fixed, since the onnx package's default may be newer than a runtime reads."""
TEXT = np.dtype(object)


class UnexportableError(TypeError):
    """A part of a model that has no form in ONNX."""

    def __init__(self, part: str, remedy: str = "") -> None:
        remedy = remedy or "Serve the model from its archive, or choose another part."
        super().__init__(f"Cannot export {part}. {remedy}")


def _binary(operator: str, gives: Any = None) -> Callable[["Value", Any], "Value"]:
    return lambda left, right: left.apply(operator, right, gives=gives)


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of the graph, rows x columns unless it is said otherwise.

    A number or an array that meets it in an operation takes on its type.
    """

    graph: "Graph"
    name: str
    dtype: np.dtype[Any]

    __array_ufunc__ = None

    def apply(self, operator: str, *others: Any, gives: Any = None, **attributes: Any) -> "Value":
        """The result of an operator with this as its first input. It `gives` this type by default."""
        inputs = [self, *map(self.alike, others)]
        return self.graph.node(operator, inputs, gives or self.dtype, **attributes)

    def alike(self, other: Any) -> "Value":
        return other if isinstance(other, Value) else self.graph.constant(other, self.dtype)

    def astype(self, dtype: Any) -> "Value":
        if self.dtype == dtype:
            return self
        return self.apply("Cast", gives=dtype, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def take(self, positions: Any, axis: int = 1) -> "Value":
        return self.apply("Gather", self.graph.constant(positions, np.int64), axis=axis)

    def reshape(self, *shape: int) -> "Value":
        """A 0 keeps the length of that axis."""
        return self.apply("Reshape", self.graph.constant(shape, np.int64))

    def sum(self) -> "Value":
        """Each row's total, as one column."""
        return self.apply("ReduceSum", self.graph.constant([1], np.int64))

    def max(self) -> "Value":
        return self.apply("ReduceMax", self.graph.constant([1], np.int64))

    def isnan(self) -> "Value":
        return self.apply("IsNaN", gives=bool)

    def equals(self, other: Any) -> "Value":
        return self.apply("Equal", other, gives=bool)

    def entries_of(self, table: Any) -> "Value":
        """The entries of an array at these positions along its first axis."""
        table = self.graph.constant(table)
        return self.graph.node("Gather", [table, self], table.dtype)

    def mapped(self, table: Mapping[Any, int], default: int = -1) -> "Value":
        """Each cell's entry in a table of integers."""
        if not table:
            return self.graph.filled([default], np.int64)
        return self.apply(
            "LabelEncoder",
            gives=np.int64,
            keys_tensor=tensor(list(table), self.dtype),
            values_tensor=tensor(list(table.values()), np.int64),
            default_tensor=tensor([default], np.int64),
        )

    def __rsub__(self, other: Any) -> "Value":
        return self.alike(other) - self

    def __rtruediv__(self, other: Any) -> "Value":
        return self.alike(other) / self

    def __neg__(self) -> "Value":
        return self.apply("Neg")

    def __abs__(self) -> "Value":
        return self.apply("Abs")

    def __invert__(self) -> "Value":
        return self.apply("Not")

    __add__ = __radd__ = _binary("Add")
    __sub__ = _binary("Sub")
    __mul__ = __rmul__ = _binary("Mul")
    __truediv__ = _binary("Div")
    __matmul__ = _binary("MatMul")
    __gt__ = _binary("Greater", gives=bool)
    __ge__ = _binary("GreaterOrEqual", gives=bool)
    __lt__ = _binary("Less", gives=bool)
    __le__ = _binary("LessOrEqual", gives=bool)
    __and__ = _binary("And")
    __or__ = _binary("Or")


def tensor(values: Any, dtype: Any = None, name: str = "") -> onnx.TensorProto:
    return numpy_helper.from_array(np.asarray(values, dtype, order="C"), name)


def where(condition: Value, chosen: Any, otherwise: Any) -> Value:
    like = next((side for side in (chosen, otherwise) if isinstance(side, Value)), None)
    like = like or (chosen := condition.graph.constant(chosen))
    inputs = [condition, like.alike(chosen), like.alike(otherwise)]
    return condition.graph.node("Where", inputs, like.dtype)


def hstack(values: Sequence[Value]) -> Value:
    return values[0].apply("Concat", *values[1:], axis=1) if len(values) > 1 else values[0]


def _declared(name: str, value: Value, shape: Sequence[int]) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(name, kind, ["rows", *shape])


class Graph:
    """Nodes in the order in which they were added. `inputs` are the names that the inputs will have."""

    def __init__(self, inputs: Sequence[str]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._inputs, self._numbers = list(inputs), count()
        self._prefix = "_" * (1 + max(len(name) - len(name.lstrip("_")) for name in inputs))
        self._scalars: dict[tuple[str, bytes], Value] = {}
        self._guards: list[Value] = []
        self.wide: Value | None = None
        """The rows in which the model gets its small integers as doubles: see `Schema.apply`."""
        self.computes = False
        """Whether a pipeline step does arithmetic, whose precision only example rows can show."""
        self.inexact: str | None = None
        """A step that computes in singles, and whose last bit the graph does not reproduce."""
        self.results: dict[Any, Any] = {}
        """The `Source` of each column that a logarithm gives."""

    def need_exact(self, reader: str) -> None:
        """Refuse a part whose thresholds are values of the training rows, after an `inexact` step."""
        if self.inexact:
            raise UnexportableError(
                f"{reader} after {self.inexact} in single precision, whose rounding decides splits",
                "Convert the features to float64, and fit again.",
            )

    def fresh_name(self) -> str:
        return f"{self._prefix}{next(self._numbers)}"

    def constant(self, values: Any, dtype: Any = None) -> Value:
        array = np.asarray(values, dtype)
        array = array.astype(TEXT) if array.dtype.kind == "U" else array
        value = Value(self, self.fresh_name(), array.dtype)
        if not array.ndim and array.dtype != TEXT:
            shared = self._scalars.setdefault((array.dtype.str, array.tobytes()), value)
            if shared is not value:
                return shared
        self.constants.append(tensor(array, name=value.name))
        return value

    def node(
        self,
        operator: str,
        inputs: Sequence[Value],
        dtype: Any,
        outputs: int = 1,
        **attributes: Any,
    ) -> Value:
        """The first of a new node's outputs."""
        output = Value(self, self.fresh_name(), np.dtype(dtype))
        domain = "ai.onnx.ml" if operator in ML_OPERATORS else None
        names = [value.name for value in inputs]
        results = [output.name, *(self.fresh_name() for _ in range(outputs - 1))]
        self.nodes.append(helper.make_node(operator, names, results, domain=domain, **attributes))
        return output

    def if_any(self, flags: Value, compute: Callable[[], Value], otherwise: Value) -> Value:
        """A column that is computed only in a run where some flag is true."""

        def branch(make: Callable[[], Value]) -> onnx.GraphProto:
            outer, self.nodes = self.nodes, []
            result = make()
            inner, self.nodes = self.nodes, outer
            return helper.make_graph(inner, result.name, [], [_declared(result.name, result, [1])])

        some = flags.astype(np.float32).apply("ReduceSum", keepdims=0) > 0
        unchanged = branch(lambda: otherwise.apply("Identity"))
        return some.apply(
            "If", gives=otherwise.dtype, then_branch=branch(compute), else_branch=unchanged
        )

    def filled(self, row: Any, dtype: Any = np.float64) -> Value:
        """The same row for every row of the inputs."""
        shape = Value(self, self._inputs[0], TEXT).apply("Shape", gives=np.int64)
        return self.constant(np.reshape(row, (1, -1)), dtype).apply("Expand", shape)

    def refuse(self, cells: Value, reason: str) -> None:
        """Make a run fail if any of the `cells` is true.

        ONNX cannot raise an error. So a node reads past the end of a table, and the runtime's message
        gives the node's name, which is the reason.
        """
        self._guards.append(cells.astype(np.int32).max().entries_of([0.0]))
        self.nodes[-1].name = f"{reason} ({len(self._guards)})"

    def guarded(self, value: Value) -> Value:
        """The value, computed only if no row is refused."""
        return sum(self._guards, value)

    def finished(
        self, inputs: Sequence[Value], outputs: Mapping[str, tuple[Value, Sequence[int]]]
    ) -> onnx.ModelProto:
        """The model, without what no output needs. Each output has the shape of one of its rows."""
        ends = [helper.make_node("Identity", [v.name], [name]) for name, (v, _) in outputs.items()]
        needed, kept = set(outputs), []
        for node in reversed(self.nodes + ends):
            if needed.intersection(node.output):
                inner = (part for attribute in node.attribute for part in attribute.g.node)
                needed.update(node.input, *(part.input for part in inner))
                kept.append(node)
        graph = helper.make_graph(
            kept[::-1],
            "evenhand",
            [_declared(value.name, value, [1]) for value in inputs],
            [_declared(name, *output) for name, output in outputs.items()],
            [constant for constant in self.constants if constant.name in needed],
        )
        return helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid(*pair) for pair in OPSETS.items()],
            ir_version=IR_VERSION,
            producer_name="evenhand",
            producer_version=__version__,
        )
