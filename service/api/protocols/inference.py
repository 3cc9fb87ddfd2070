"""Converts an inference request's tensors to cells, and a model's outputs to its response."""

from functools import partial
from math import prod
from typing import Any

import numpy as np

from algorithms.errors import suggestion
from service.api.answering import POOL_PARSE_BYTES, parse_in_pool, respond_with_predictions, to_json
from service.api.http.bodies import parse_json
from service.api.http.fast_routes import FastRequest, FastResponse
from service.api.protocols import tensors
from service.api.protocols.compression import pack, unpack
from service.api.protocols.messages import InferenceRequest, Tensor
from service.api.protocols.tensors import Output
from service.api.protocols.translation import names_by_position, options_among
from service.errors import InvalidError, MalformedError
from service.serving.cache import Served
from service.serving.service import INLINE_BYTES
from service.tables.cells import Cells, ColumnCells, RowCells
from service.tables.schema import match_name
from service.tasks.model import Model
from service.tasks.outputs import Outputs, flat_columns

_JSON_LENGTH = b"inference-header-content-length"
_ABOUT_THE_ANSWER = frozenset({"model", "feedback", "warnings"})


async def respond(call: FastRequest, ref: str) -> FastResponse:
    """Answer an inference request. Only a caller who compresses gets a compressed answer."""
    served, was_packed = await call.model(ref), await unpack(call)
    small = len(call.body) < POOL_PARSE_BYTES or _JSON_LENGTH in call.headers
    request, parts = _parse(call) if small else await parse_in_pool(call, _parse, call)
    parameters = request.parameters or {}
    call.backend.predictions.require_rows(max(tensor.shape[0] for tensor in request.inputs))
    # The work is estimated in bytes of text, and reading a binary number is no more than one.
    size = len(call.body) + sum(
        prod(tensor.shape) - len(part)
        for tensor, part in zip(request.inputs, parts, strict=True)
        if part is not None and tensor.datatype != "BYTES"
    )
    reading = served.model, request.inputs, parts, parameters.get("content_type") == "pd"
    # Numbers take less time to arrange than they took to parse. Texts are read one by one.
    is_slow = size >= INLINE_BYTES and any(tensor.datatype == "BYTES" for tensor in request.inputs)
    cells = await parse_in_pool(call, _cells, *reading) if is_slow else _cells(*reading)
    options, render = options_among(parameters), partial(_response, served, request)
    reply = await respond_with_predictions(call, served, cells, options, render, size)
    return await pack(call, reply) if was_packed else reply


def _parse(call: FastRequest) -> tuple[InferenceRequest, list[memoryview | None]]:
    body, length = call.body, len(call.body)
    if (declared := call.headers.get(_JSON_LENGTH)) is not None:
        if not declared.isdigit() or len(declared) > 18 or int(declared) > length:
            raise MalformedError(
                "Inference-Header-Content-Length must be the number of bytes of JSON that the "
                "body starts with."
            )
        length = int(declared)
    request = InferenceRequest.model_validate(parse_json(body[:length]))
    return request, tensors.split_binary(request.inputs, memoryview(body)[length:])


def _cells(
    model: Model, inputs: list[Tensor], parts: list[memoryview | None], is_frame: bool
) -> Cells:
    """Convert tensors to cells. A single tensor holds all inputs, unless it is a named column."""
    columns: dict[str, Any] = {}
    for tensor, part in zip(inputs, parts, strict=True):
        if tensor.name in columns:
            raise InvalidError(f"Two tensors are named {tensor.name[:200]!r}.")
        array = tensors.read(tensor, part)
        columns[tensor.name] = array[:, 0] if array.shape[1:] == (1,) else array
    if len(inputs) == 1 and not is_frame and (names := [input.name for input in model.inputs]):
        [(name, array)] = columns.items()
        if len(names) == 1:
            return ColumnCells({names[0]: array})
        if array.ndim > 1 or match_name(name, names) is None:
            names = names_by_position(model, array.shape[1] if array.ndim > 1 else 1)
            if array.dtype == np.object_:
                return RowCells(array.tolist(), names)
            return ColumnCells.of_matrix(array, names)
    return ColumnCells(
        {
            name: array.tolist() if array.dtype == np.object_ else array
            for name, array in columns.items()
        }
    )


def split_outputs(
    model: Model, outputs: Outputs, is_frame: bool = False
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split the outputs into those that become tensors and those that become parameters.

    A frame has only columns with one entry a row.
    """
    columns: dict[str, Any] = {}
    parameters: dict[str, Any] = {}
    for name, entries in outputs.items():
        if name == "warning_columns":
            continue  # A parameter cannot be a list, so the warnings become one text.
        if name in _ABOUT_THE_ANSWER:
            parameters[name] = " ".join(entries) if name == "warnings" else entries
        elif is_frame and name not in model.shared_outputs:
            columns.update(flat_columns(model.outputs, outputs, name, prefix=name))
        elif name not in model.shared_outputs or (isinstance(entries, list) and not is_frame):
            columns[name] = entries
        else:
            is_nested = isinstance(entries, list | dict)
            parameters[name] = to_json(entries).decode() if is_nested else entries
    return columns, parameters


def _response(served: Served, request: InferenceRequest, outputs: Outputs) -> FastResponse:
    asked = request.parameters or {}
    codec, all_binary = asked.get("content_type"), asked.get("binary_data_output") is True
    columns, parameters = split_outputs(served.model, outputs, codec == "pd")
    if codec in ("pd", "np"):
        parameters["content_type"] = codec
    if request.outputs:
        wanted = {
            output.name: (output.parameters or {}).get("binary_data", all_binary) is True
            for output in request.outputs
        }
    else:  # MLServer's NumPy decoder refuses more than one output.
        wanted = dict.fromkeys(["predictions"] if codec == "np" else columns, all_binary)
    written, binary = [], list[bytes]()
    for name, is_binary in wanted.items():
        if name not in columns:
            hint = suggestion(name[:200], columns)
            raise InvalidError(f"The answer has no output {name[:200]!r}{hint}")
        output = Output.of(columns[name])
        if codec == "pd":
            output = output._replace(shape=(*output.shape, 1))
        written.append(output.write(name, binary if is_binary else None))
    response = {
        "model_name": served.name,
        "model_version": str(served.resolution.version),
        "parameters": parameters,
        "outputs": written,
    }
    head = to_json(response if request.id is None else response | {"id": request.id})
    if not binary:
        return FastResponse(head)
    headers = (b"content-type", b"application/octet-stream"), (_JSON_LENGTH, b"%d" % len(head))
    return FastResponse(b"".join([head, *binary]), 200, headers)
