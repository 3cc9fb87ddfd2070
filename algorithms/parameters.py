"""A parameter is declared once; its validation, JSON Schema and search range come from that."""

from collections.abc import Mapping, Sequence
from dataclasses import field, fields
from functools import cache
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from algorithms.errors import ParameterError, suggestion


def param(
    default: Any,
    description: str,
    *,
    search: Sequence[Any] = (),
    key: str | None = None,
    **bounds: float,
) -> Any:
    """Declare a parameter with an immutable default and Pydantic's bounds (`ge`, `lt`, …).

    `search` holds the values worth trying, from the simplest model to the most flexible.
    `key` is its name in a model file, if that differs from its Python name.
    """
    rules = {"description": description, **bounds}
    return field(default=default, metadata={"rules": rules, "search": tuple(search), "key": key})


@cache
def parameter_model(owner: type) -> type[BaseModel]:
    """The Pydantic model of a class's parameters."""
    hints = get_type_hints(owner, include_extras=True)
    declared: dict[str, Any] = {
        item.name: (hints[item.name], Field(item.default, **item.metadata.get("rules", {})))
        for item in fields(owner)
        if item.init
    }
    config = ConfigDict(extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)
    return create_model(f"{owner.__name__}Params", __config__=config, **declared)


def search_space(owner: type) -> dict[str, tuple[Any, ...]]:
    """The values that a search tries when it is given none."""
    return {
        item.name: item.metadata["search"] for item in fields(owner) if item.metadata.get("search")
    }


def validated(owner: type, params: Mapping[str, Any]) -> dict[str, Any]:
    """`params` in their declared types, or a `ParameterError` that names the first bad one."""
    model = parameter_model(owner)
    try:
        checked = model.model_validate(params)
    except ValidationError as error:
        problem = error.errors()[0]
        name = problem["loc"][0]
        if name not in model.model_fields:
            hint = suggestion(name, model.model_fields)
            raise ParameterError(f"There is no parameter {name!r}{hint}") from None
        reason = problem["msg"].removeprefix("Input ")
        raise ParameterError(
            f"Parameter {name!r} {reason}, not {problem['input']!r:.60}."
        ) from None
    return {name: getattr(checked, name) for name in params}
