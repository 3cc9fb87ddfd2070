"""What a job reports, in the form that the database keeps."""

from typing import Any

import orjson


def plain_json(value: dict[str, Any]) -> dict[str, Any]:
    """`value` with arrays as lists, and null where a number is undefined."""
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
    plain: dict[str, Any] = orjson.loads(orjson.dumps(value, option=options))
    return plain
