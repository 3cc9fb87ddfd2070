"""Builds an ONNX graph from expressions, so that a converter reads like NumPy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from service.errors import InvalidError

# These are the versions of ONNX 1.12, which runtimes have read since 2022.
_IR_VERSION, _OPSETS = 8, {"": 17, "ai.onnx.ml": 3}
_ML_OPERATORS = ("LabelEncoder", "TreeEnsembleRegressor")


class NotConvertibleError(InvalidError):
    """A model has a part that is not written as ONNX."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"This model cannot be exported as ONNX: {reason}.")


class Graph:
    """Collects nodes and constants. Its own names start with `prefix`, which no input's does."""

    def __init__(self, input_names: list[str]) -> None:
        self.proto = onnx.GraphProto(name="fitserve")
        self._prefix = "_"
        while any(name.startswith(self._prefix) for name in input_names):
            self._prefix += "_"

    def input(self, name: str, dtype: type) -> "Tensor":
        self.proto.input.append(_described(name, dtype, ["rows", 1]))
        return Tensor(self, name, dtype)

    def output(self, name: str, value: "Tensor", shape: list[Any]) -> None:
        if any(name == input.name for input in self.proto.input):
            raise NotConvertibleError(f"its input {name!r} has the name of an output")
        self.proto.node.append(helper.make_node("Identity", [value.name], [name]))
        self.proto.output.append(_described(name, value.dtype, ["rows", *shape]))

    def constant(self, value: Any, dtype: type) -> "Tensor":
        name = f"{self._prefix}constant{len(self.proto.initializer)}"
        self.proto.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return Tensor(self, name, dtype)

    def node(self, operator: str, inputs: list["Tensor"], dtype: type, **options: Any) -> "Tensor":
        name = f"{self._prefix}{operator}{len(self.proto.node)}"
        domain = "ai.onnx.ml" if operator in _ML_OPERATORS else ""
        names = [input.name for input in inputs]
        self.proto.node.append(helper.make_node(operator, names, [name], domain=domain, **options))
        return Tensor(self, name, dtype)

    def serialized(self, metadata: dict[str, str]) -> bytes:
        opsets = [helper.make_opsetid(*opset) for opset in _OPSETS.items()]
        model = helper.make_model(
            self.proto, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="fitserve"
        )
        helper.set_model_props(model, metadata)
        return bytes(model.SerializeToString())


@dataclass(frozen=True)
class Tensor:
    """A value in a graph. A number or an array beside it becomes a constant of its type."""

    graph: Graph
    name: str
    dtype: type

    def apply(
        self, operator: str, *others: Any, to: type | None = None, **options: Any
    ) -> "Tensor":
        """Add a node whose first input is this. `to` is its result's type, if that differs."""
        inputs = [self, *map(self._operand, others)]
        return self.graph.node(operator, inputs, to or self.dtype, **options)

    def __add__(self, other: Any) -> "Tensor":
        return self.apply("Add", other)

    def __sub__(self, other: Any) -> "Tensor":
        return self.apply("Sub", other)

    def __mul__(self, other: Any) -> "Tensor":
        return self.apply("Mul", other)

    def __truediv__(self, other: Any) -> "Tensor":
        return self.apply("Div", other)

    def __matmul__(self, other: Any) -> "Tensor":
        return self.apply("MatMul", other)

    def __gt__(self, other: Any) -> "Tensor":
        return self.apply("Greater", other, to=np.bool_)

    def equals(self, other: Any) -> "Tensor":
        return self.apply("Equal", other, to=np.bool_)

    def is_nan(self) -> "Tensor":
        return self.apply("IsNaN", to=np.bool_)

    def astype(self, dtype: type) -> "Tensor":
        if dtype is self.dtype:
            return self
        return self.graph.node("Cast", [self], dtype, to=_element_type(dtype))

    def clip(self, low: Any, high: Any) -> "Tensor":
        return self.apply("Max", low).apply("Min", high)

    def replace(self, condition: "Tensor", value: Any) -> "Tensor":
        """Take `value` where `condition` holds."""
        return self.graph.node("Where", [condition, self._operand(value), self], self.dtype)

    def columns(self, positions: Any) -> "Tensor":
        return self.apply("Gather", self.graph.constant(positions, np.int64), axis=1)

    def reshape(self, *shape: int) -> "Tensor":
        """Reshape, where 0 keeps an axis as it is."""
        return self.apply("Reshape", self.graph.constant(shape, np.int64))

    def row_sums(self) -> "Tensor":
        return self.apply("ReduceSum", self.graph.constant([1], np.int64))

    def look_up(self, table: Any, dtype: type = np.float64) -> "Tensor":
        """Return the entries of `table` at these positions."""
        return self.graph.constant(table, dtype).apply("Gather", self.astype(np.int64))

    def _operand(self, value: Any) -> "Tensor":
        return value if isinstance(value, Tensor) else self.graph.constant(value, self.dtype)


def side_by_side(parts: list[Tensor]) -> Tensor:
    return parts[0].apply("Concat", *parts[1:], axis=1)


def _element_type(dtype: type) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _described(name: str, dtype: type, shape: list[Any]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, _element_type(dtype), shape)
