"""Converts between arrays and tensors, in JSON or as binary data.

Binary data is little-endian and row-major, and each `BYTES` element follows its 4-byte length.
"""

from contextlib import suppress
from itertools import chain
from math import prod
from typing import Any, NamedTuple

import numpy as np

from algorithms.arrays import Array
from service.api.answering import to_json
from service.api.http.bodies import parse_json
from service.api.protocols.messages import Tensor
from service.errors import InvalidError

_DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype("?"),
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
}
_DATATYPES = {dtype: datatype for datatype, dtype in _DTYPES.items()}
# MLServer's marks for text and for JSON text.
_TEXT, _JSON_TEXT = "str", "pd_json"


def split_binary(tensors: list[Tensor], binary: memoryview) -> list[memoryview | None]:
    """Return each tensor's part of the binary data, or None for one that is in the JSON."""
    parts: list[memoryview | None] = []
    end = 0
    for tensor in tensors:
        size = tensor.parameters.binary_data_size if tensor.parameters else None
        parts.append(None if size is None else binary[end : (end := end + size)])
    if end != len(binary):
        raise InvalidError(
            f"The tensors' `binary_data_size` add up to {end:,} bytes, but {len(binary):,} follow "
            "the JSON, whose length Inference-Header-Content-Length gives."
        )
    return parts


def read(tensor: Tensor, binary: memoryview | None) -> Array:
    """Return a tensor's elements. Those from JSON are left for the model's rules to read."""
    if not (count := prod(tensor.shape)):
        raise _tensor_error(tensor, "is empty")
    if binary is not None and tensor.datatype != "BYTES":
        return _numbers(tensor, binary, count).reshape(tensor.shape)
    elements = _flattened(tensor) if binary is None else _texts(tensor, binary, count)
    if len(elements) != count:
        raise _tensor_error(tensor, f"needs {count:,} elements, not {len(elements):,}")
    content_type = tensor.parameters and tensor.parameters.content_type
    if tensor.datatype == "BYTES" and content_type == _JSON_TEXT:
        elements = [parse_json(text.encode()) if type(text) is str else text for text in elements]
    return np.fromiter(elements, object, count).reshape(tensor.shape)


def _numbers(tensor: Tensor, binary: memoryview, count: int) -> Array:
    is_brain_float = tensor.datatype == "BF16"
    dtype = _DTYPES["UINT16" if is_brain_float else tensor.datatype]
    if len(binary) != count * dtype.itemsize:
        raise _tensor_error(tensor, f"needs {count * dtype.itemsize:,} bytes, not {len(binary):,}")
    numbers = np.frombuffer(binary, dtype)
    if is_brain_float:
        return (numbers.astype(np.uint32) << 16).view(np.float32)
    # The JSON before it has any length, and NumPy is slow on what is not aligned.
    return numbers if numbers.flags.aligned else np.frombuffer(bytes(binary), dtype)


def _texts(tensor: Tensor, binary: memoryview, count: int) -> list[Any]:
    """Read `BYTES` elements as text. One that is not UTF-8 stays bytes, as an image needs."""
    content, elements, end = bytes(binary), list[Any](), 0
    while end < len(content) and len(elements) < count:
        start = end + 4
        end = start + int.from_bytes(content[end:start], "little")
        elements.append(content[start:end])
        with suppress(UnicodeDecodeError):
            elements[-1] = elements[-1].decode()
    if end != len(content):
        raise _tensor_error(tensor, "has lengths that do not add up to its `binary_data_size`")
    return elements


def _flattened(tensor: Tensor) -> list[Any]:
    if type(elements := tensor.data) is not list:
        raise _tensor_error(tensor, "needs an array as its `data`")
    for width in tensor.shape[1:]:
        if not elements or type(elements[0]) is not list:
            break
        if any(type(part) is not list or len(part) != width for part in elements):
            raise _tensor_error(tensor, "has `data` that is nested in another way")
        elements = list(chain.from_iterable(elements))
    return elements


def _tensor_error(tensor: Tensor, fault: str) -> InvalidError:
    return InvalidError(f"The tensor {tensor.name[:200]!r}, of shape {tensor.shape}, {fault}.")


class Output(NamedTuple):
    """An output in the form of a tensor."""

    datatype: str
    shape: tuple[int, ...]
    elements: Any
    """A numeric array, or a list of texts."""
    content_type: str | None = None

    @classmethod
    def of(cls, entries: Any) -> "Output":
        if not isinstance(entries, np.ndarray):
            kinds = set(map(type, entries))
            if kinds == {str}:
                return cls("BYTES", (len(entries),), entries, _TEXT)
            if kinds == {bool} or kinds == {int}:
                entries = np.array(entries, kinds.pop())
            elif kinds <= {int, float, type(None)}:
                entries = np.array(entries, float)
            else:
                texts = [to_json(entry).decode() for entry in entries]
                return cls("BYTES", (len(texts),), texts, _JSON_TEXT)
        return cls(_DATATYPES[entries.dtype], entries.shape, entries.ravel())

    def write(self, name: str, binary: list[bytes] | None) -> dict[str, Any]:
        """Return the tensor's JSON. If `binary` is given, the elements are appended to that."""
        parameters: dict[str, Any] = {}
        tensor: dict[str, Any] = {"name": name, "datatype": self.datatype, "shape": self.shape}
        if self.content_type:
            parameters["content_type"] = self.content_type
        if binary is None:
            tensor["data"] = self.elements
        else:
            binary.append(self._as_bytes())
            parameters["binary_data_size"] = len(binary[-1])
        return tensor | {"parameters": parameters} if parameters else tensor

    def _as_bytes(self) -> bytes:
        if isinstance(self.elements, np.ndarray):
            return self.elements.tobytes()
        # Labels repeat, so each is encoded once.
        framed = {}
        for text in set(self.elements):
            content = text.encode()
            framed[text] = len(content).to_bytes(4, "little") + content
        return b"".join(map(framed.__getitem__, self.elements))
