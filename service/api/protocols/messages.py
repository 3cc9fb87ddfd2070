"""The JSON of the Open Inference Protocol."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, SkipValidation

from service.api.common.schemas import Schema

Datatype = Literal[
    "BOOL", "UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16", "INT32", "INT64",
    "FP16", "BF16", "FP32", "FP64", "BYTES",
]  # fmt: skip


class Message(Schema):
    """Part of a protocol's JSON. Unknown fields are ignored, since clients add their own."""

    model_config = ConfigDict(from_attributes=False)


class TensorMetadata(Message):
    """What a tensor holds."""

    name: str
    """A column, or an output as `/predict` names it."""
    datatype: Datatype
    """`BYTES` is text in UTF-8."""
    shape: list[int]
    """Rows come first; -1 stands for any number of them."""


class TensorParameters(Message):
    """How a tensor's elements are written."""

    binary_data_size: int | None = Field(None, ge=0)
    """In place of `data`: how many bytes the tensor has after the JSON."""
    content_type: str | None = None
    """`pd_json` if each element is JSON text."""


class Tensor(TensorMetadata):
    """A column, a matrix of all columns, or an output."""

    shape: list[Annotated[int, Field(ge=0, lt=2**31)]] = Field(min_length=1, max_length=3)
    """Rows come first."""
    data: SkipValidation[list[Any] | None] = None
    """The elements row by row, flat or nested. `null` and `NaN` are missing values."""
    parameters: TensorParameters | None = None
    """How the elements are written."""


class RequestedOutput(Message):
    """An output to send."""

    name: str
    """The output's name in the model's metadata."""
    parameters: dict[str, Any] | None = None
    """With `binary_data`, the output is sent as bytes after the JSON."""


class InferenceRequest(Message):
    """The rows to answer."""

    id: str | None = None
    """Any text, which the answer repeats."""
    parameters: dict[str, Any] | None = None
    """The options of `/predict`, `binary_data_output` and `content_type`. Others are ignored."""
    inputs: list[Tensor] = Field(min_length=1)
    """One tensor for each column, or one matrix in the order of the model's inputs."""
    outputs: list[RequestedOutput] | None = None
    """The outputs to send. Default: all of them."""


class InferenceResponse(Message):
    """The outputs of `/predict`, as tensors."""

    model_name: str
    """The model's bare name."""
    model_version: str
    """The version that answered."""
    id: str | None = None
    """The `id` of the request."""
    parameters: dict[str, str | float | bool]
    """The outputs that are not tensors, such as `threshold` and `warnings`."""
    outputs: list[Tensor]
    """A tensor for each output. An entry that is not one value or a vector is JSON text."""


class ServerMetadata(Message):
    """The server."""

    name: str
    """Always `fitserve`."""
    version: str
    """Its release."""
    extensions: list[str]
    """The protocol's extensions that it speaks."""


class ModelMetadata(Message):
    """A model's tensors."""

    name: str
    """The model's bare name."""
    versions: list[str]
    """All versions of that name."""
    platform: str
    """Always `fitserve`."""
    inputs: list[TensorMetadata]
    """The columns, in the order that a matrix must have."""
    outputs: list[TensorMetadata]
    """What a request without options gets."""


class ServerLive(Message):
    """The process is answering."""

    live: Literal[True]
    """Always true."""


class ServerReady(Message):
    """The process can take requests."""

    ready: Literal[True]
    """Always true: otherwise the answer is an error."""


class ModelReady(ServerReady):
    """The model is loaded."""

    name: str
    """Its bare name."""
