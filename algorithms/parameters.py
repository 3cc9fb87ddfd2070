"""A parameter is declared once; its validation, JSON Schema and search range come from that."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field, fields
from functools import cache
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from algorithms.errors import ParameterError, UnknownParameterError, suggestion
from algorithms.foreign_names import our_parameter, our_values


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
    """Build the Pydantic model that validates a class's parameters."""
    hints = get_type_hints(owner, include_extras=True)
    declared: dict[str, Any] = {
        item.name: (hints[item.name], Field(item.default, **item.metadata.get("rules", {})))
        for item in fields(owner)
        if item.init
    }
    config = ConfigDict(extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)
    return create_model(f"{owner.__name__}Params", __config__=config, **declared)


def search_space(owner: type) -> dict[str, tuple[Any, ...]]:
    """Return the values that a hyperparameter search tries when the request gives none."""
    return {
        item.name: item.metadata["search"] for item in fields(owner) if item.metadata.get("search")
    }


def validated(owner: type, params: Mapping[str, Any]) -> dict[str, Any]:
    """Convert `params` to their declared types, or raise `ParameterError` for the first bad one."""
    model = parameter_model(owner)
    refuse_unknown(owner, params)
    _refuse_foreign_values(owner, params)
    try:
        checked = model.model_validate(params)
    except ValidationError as error:
        problem = error.errors()[0]
        reason = problem["msg"].removeprefix("Input ")
        raise ParameterError(
            f"Parameter {problem['loc'][0]!r} {reason}, not {problem['input']!r:.60}."
        ) from None
    return {name: getattr(checked, name) for name in params}


def refuse_unknown(owner: type, names: Iterable[str]) -> None:
    """Refuse a parameter that `owner` lacks, and give ours if it is another library's."""
    known = _parameter_names(owner)
    for name in names:
        if name not in known:
            ours = our_parameter(name, known)
            hint = f": use {ours}." if ours else suggestion(name, known)
            raise UnknownParameterError(f"There is no parameter {name!r}{hint}")


def _refuse_foreign_values(owner: type, params: Mapping[str, Any]) -> None:
    for name, value in params.items():
        for our_value in our_values(name, value):
            if not _accepts(owner, name, value) and _accepts(owner, name, our_value):
                spelled = "null (None in Python)" if our_value is None else repr(our_value)
                raise ParameterError(f"Parameter {name!r} has no value {value!r}: use {spelled}.")


@cache
def _parameter_names(owner: type) -> list[str]:
    return [item.name for item in fields(owner) if item.init]


def _accepts(owner: type, name: str, value: Any) -> bool:
    try:
        parameter_model(owner).model_validate({name: value})
    except ValidationError:
        return False
    return True
