"""Estimates the memory that an answer takes, from when it is computed until it has been sent."""

from typing import Any

import numpy as np

# A number takes up to 21 characters of JSON, which is written in pieces and then joined.
ARRAY_NUMBER_BYTES = 8 + 2 * 21
_OBJECT_BYTES = 32
_LIST_BYTES, _DICT_BYTES, _DICT_ENTRY_BYTES = 64, 120, 30


def answer_bytes(value: Any) -> int:
    """Estimate the bytes of a part of an answer, counting both its objects and its JSON."""
    match value:
        case np.ndarray() | np.generic():
            return ARRAY_NUMBER_BYTES * value.size
        case dict():
            keys = sum(_DICT_ENTRY_BYTES + 2 * len(str(key)) for key in value)
            return _DICT_BYTES + keys + sum(map(answer_bytes, value.values()))
        case list() | tuple():
            return _LIST_BYTES + sum(map(answer_bytes, value))
        case str():
            return _OBJECT_BYTES + 2 * len(value)
    return _OBJECT_BYTES + ARRAY_NUMBER_BYTES
