"""Reads from an ONNX graph what it takes and gives: columns, categories, scores and classes."""

from collections import defaultdict
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from algorithms.arrays import Array
from service.errors import InvalidError
from service.tasks.onnx_model import GraphInput
from service.wording import listed

_KEEPS_STRINGS = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast", "Where")
_PICKS_COLUMNS = ("Gather", "ArrayFeatureExtractor")
_LOOKS_UP = ("OneHotEncoder", "LabelEncoder", "CategoryMapper", "Equal", "Shape")


def read_inputs(graph: onnx.GraphProto, columns: list[str]) -> tuple[list[GraphInput], list[str]]:
    """Return the graph's inputs, and the names of all their columns."""
    inputs: list[GraphInput] = []
    names: list[str] = []
    fed = _fed(graph)
    if columns and len(fed) > 1:
        raise InvalidError("The ONNX model's inputs are its columns: leave out `columns`.")
    for value in fed:
        shape = _shape(value)
        if not value.type.HasField("tensor_type") or len(shape) > 2:
            raise InvalidError(
                f"The ONNX input {value.name!r} is no column or matrix of a table: it needs the "
                "shape [rows] or [rows, columns]."
            )
        width = 1 if len(shape) == 1 else shape[1] if shape else 0
        own = columns or [value.name]
        if width != len(own) and (width or (not columns and len(fed) == 1)):
            raise InvalidError(
                f"The ONNX input {value.name!r} has {width or 'several'} columns, and `columns` "
                f"names {len(columns)}: give a model with one matrix input the names of them all, "
                "in order, as in `columns=a,b,c`."
            )
        positions = list(range(len(names), len(names) + len(own)))
        inputs.append(GraphInput(value.name, _dtype(value).name, positions, len(shape) == 1))
        names += own
    if not names or not all(names) or len(set(names)) < len(names):
        raise InvalidError("The ONNX model needs at least one column, each with its own name.")
    return inputs, names


def takes_batches(graph: onnx.GraphProto) -> bool:
    """Say whether the graph takes any number of rows. If not, it takes one."""
    sizes = {shape[0] for shape in map(_shape, _fed(graph)) if shape}
    if (most := max(sizes, default=0)) > 1:
        raise InvalidError(
            f"The ONNX model takes exactly {most} rows: export it with a dynamic first axis."
        )
    return 1 not in sizes


def read_levels(graph: onnx.GraphProto, inputs: list[GraphInput]) -> dict[int, list[str]]:
    """Follow each column of strings through the graph, to the categories that it is matched to."""
    carried = {one.name: one.columns for one in inputs if one.dtype == "object"}
    levels: dict[int, list[str]] = {at: [] for columns in carried.values() for at in columns}
    constants = _constants(graph)
    for node in graph.node:
        if not (columns := [at for name in node.input for at in carried.get(name, ())]):
            continue
        attributes = _attributes(node)
        if node.op_type in _PICKS_COLUMNS and node.input[1] in constants:
            picks_rows = node.op_type == "Gather" and attributes.get("axis", 0) == 0
            picked = np.take(columns, constants[node.input[1]].ravel(), mode="wrap").tolist()
            carried[node.output[0]] = columns if picks_rows else picked
        elif node.op_type == "Concat" or node.op_type in _KEEPS_STRINGS:
            if attributes.get("to", onnx.TensorProto.STRING) != onnx.TensorProto.STRING:
                raise InvalidError("The ONNX model casts strings to numbers: give it numbers.")
            carried[node.output[0]] = list(dict.fromkeys(columns))
        elif node.op_type in _LOOKS_UP:
            known = [attributes.get(key, ()) for key in ("cats_strings", "keys_strings")]
            known += [attributes.get("keys_tensor", ())]
            known += [constants[name].ravel() for name in node.input if name in constants]
            for at in columns:
                levels[at] += [word for words in known for word in words if word]
        else:
            raise InvalidError(
                f"The ONNX model passes strings to {node.op_type[:80]!r}, but they can only be "
                "categories that it looks up, not free text."
            )
    return {at: list(dict.fromkeys(words)) for at, words in levels.items()}


def expose_scores(graph: onnx.GraphProto) -> tuple[str, bool]:
    """Name the output of predictions or probabilities, and say if the graph gives labels too.

    Converters end a classifier with a ZipMap, which makes a dictionary for each row. It is removed.
    """
    for node in [node for node in graph.node if node.op_type == "ZipMap"]:
        for value in [value for value in graph.output if value.name == node.output[0]]:
            value.CopyFrom(
                helper.make_tensor_value_info(node.input[0], onnx.TensorProto.FLOAT, None)
            )
            graph.node.remove(node)
    tensors = [value for value in graph.output if value.type.HasField("tensor_type")]
    scores = [value.name for value in tensors if _dtype(value).kind == "f"]
    if "probabilities" in scores:
        return "probabilities", True
    if len(scores) != 1:
        raise InvalidError(
            "The ONNX model needs one output of predictions or probabilities, but has "
            f"{listed(scores) if scores else 'none'}."
        )
    return scores[0], len(tensors) > 1


def read_classes(graph: onnx.GraphProto) -> list[Any]:
    """Return the classes that the graph names, in the order of its probabilities."""
    constants = _constants(graph)
    makers: dict[str, str] = defaultdict(str)
    makers |= {name: node.op_type for node in graph.node for name in node.output}
    for node in reversed(graph.node):
        if node.op_type == "ZipMap" or node.op_type.endswith("Classifier"):
            for key, labels in _attributes(node).items():
                if key.startswith("classlabels_") and len(labels):
                    return list(labels)
        picks = node.op_type in _PICKS_COLUMNS and node.input[0] in constants
        if picks and makers[node.input[1]] == "ArgMax":
            return list(constants[node.input[0]].ravel().tolist())
    return []


def _fed(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """List the inputs that a caller must give. Older files also list their weights as inputs."""
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def _shape(value: onnx.ValueInfoProto) -> list[int]:
    """Return a tensor's shape, with 0 for a size that may vary."""
    return [max(axis.dim_value, 0) for axis in value.type.tensor_type.shape.dim]


def _dtype(value: onnx.ValueInfoProto) -> np.dtype[Any]:
    return np.dtype(helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))


def _constants(graph: onnx.GraphProto) -> dict[str, Array]:
    found = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant":
            found[node.output[0]] = np.asarray(*_attributes(node).values())
    return found


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, onnx.TensorProto):
            return numpy_helper.to_array(value)
        if isinstance(value, list) and value and isinstance(value[0], bytes):
            return [word.decode() for word in value]
        return value

    return {one.name: plain(helper.get_attribute_value(one)) for one in node.attribute}
