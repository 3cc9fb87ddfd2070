"""A model as one safetensors file: its arrays, and one JSON key that says how they fit together."""

import json
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from algorithms import catalogue
from algorithms.arrays import Array
from algorithms.errors import DamagedModelError
from algorithms.stored import flatten, restore
from service.tasks.model import Model
from service.tasks.model_upgrade import upgrade
from service.tasks.registry import TASK_NAMES, task_class

FORMAT = 2
_KEY = "fitserve"
# A smaller model is read whole: a mapping costs a file descriptor, and saves it nothing.
_MIN_MAPPED_BYTES = 1 << 20
_KINDS = {"F": "f", "I": "i", "U": "u"}


def save(model: Model, path: Path) -> None:
    write_arrays(to_arrays(model), model.task, path)


def load(path: Path) -> Model:
    """Open a model without copying its arrays, so that processes share its memory."""
    try:
        return from_arrays(*read_arrays(path))
    except DamagedModelError:
        raise
    except (SafetensorError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise DamagedModelError(f"It cannot be read: {error}.") from error


def to_arrays(model: Model) -> dict[str, Array]:
    tree, arrays = flatten(model)
    # The tree goes among the arrays because the header has a size limit.
    return arrays | {"tree": np.frombuffer(json.dumps(tree).encode(), np.uint8)}


def from_arrays(version: int, arrays: dict[str, Array]) -> Model:
    """Build the model that the arrays of a file of this format describe."""
    import_model_classes()
    tree = json.loads(arrays["tree"].tobytes())
    if version < FORMAT:
        tree, arrays = upgrade(tree, arrays)
    if not isinstance(model := restore(tree, arrays), Model):
        raise DamagedModelError("It holds no model.")
    return model


def write_arrays(arrays: dict[str, Array], task: str, path: Path) -> None:
    save_file(arrays, path, metadata={_KEY: json.dumps({"format": FORMAT, "task": task})})


def read_arrays(path: Path) -> tuple[int, dict[str, Array]]:
    """Return a file's format and its arrays."""
    with safe_open(path, "numpy") as file:
        version = json.loads(file.metadata()[_KEY])["format"]
    if version > FORMAT:
        raise DamagedModelError(
            f"It has format {version}, from a newer release of fitserve: upgrade to open it."
        )
    return version, _read_only_arrays(path)


@cache
def import_model_classes() -> None:
    """Import every class that a model file may name."""
    for name, task in catalogue.entries():
        catalogue.lookup(name, task)
    for task in TASK_NAMES:
        task_class(task)
    import_module("service.tasks.onnx_model")


def _read_only_arrays(path: Path) -> dict[str, Array]:
    """Views of the arrays by their offsets, which `safe_open` has checked but would copy from."""
    mapped = path.stat().st_size >= _MIN_MAPPED_BYTES
    content = np.asarray(np.memmap(path, mode="r")) if mapped else np.fromfile(path, np.uint8)
    content.flags.writeable = False
    start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    header = json.loads(content[8:start].tobytes())
    del header["__metadata__"]

    def view(dtype: str, shape: list[int], data_offsets: Any) -> Array:
        code = "?" if dtype == "BOOL" else f"<{_KINDS[dtype[0]]}{int(dtype[1:]) // 8}"
        return content[start:][slice(*data_offsets)].view(code).reshape(shape)

    return {name: view(**entry) for name, entry in header.items()}
