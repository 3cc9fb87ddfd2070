"""Turns the JSON Schemas of the API's requests into the controls of forms."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

from pydantic import BaseModel

Schema = dict[str, Any]
UNSET: Any = ...


@dataclass
class Control:
    """One input of a form."""

    path: tuple[str | int, ...]
    """Where its value goes in the request, such as `("split", "time")`."""
    label: str
    help: str = ""
    value: Any = UNSET
    kind: Literal["text", "json", "list", "cell", "image"] = "text"
    """How typed text is sent: as it is, as JSON if it is JSON, or split at its commas. A `cell`
    is sent as a number or a truth value if JSON would write it so, and otherwise as text."""
    blank: str = ""
    """What it shows while it is empty."""
    choices: Sequence[Any] | None = None
    """The only values that it takes. A `list` takes any number of them."""
    captions: Mapping[str, str] = field(default_factory=dict)
    """What to show in place of some choices, by their JSON."""
    suggestions: Sequence[Any] = ()
    required: bool = False

    @property
    def chosen(self) -> list[Any]:
        """The choices that are selected."""
        if self.value is UNSET or (self.value is None and None not in (self.choices or ())):
            return []
        return self.value if self.kind == "list" and isinstance(self.value, list) else [self.value]

    @property
    def offered(self) -> list[Any]:
        """The choices, with any selected value that is not among them, so that none is lost."""
        choices = self.choices or ()
        return [*choices, *(value for value in self.chosen if value not in choices)]


def controls(
    model: type[BaseModel],
    values: Mapping[str, Any] = {},
    choices: Mapping[str, Sequence[Any]] = {},
    within: tuple[str, ...] = (),
) -> dict[str, Control]:
    """Make a control for each field of a request, by a dotted name such as `split.time`.

    `choices` limits fields, by the same names. `within` is the path of the whole in its request.
    """
    schema = _schema(model)
    found = dict(_fields(schema, schema.get("$defs", {}), values, within))
    for name, offered in choices.items():
        found[name].choices = offered
    return found


def take(found: dict[str, Control], *names: str) -> list[Control]:
    """Remove and return the controls of these fields, and of the fields within them."""
    wanted = [key for name in names for key in found if f"{key}.".startswith(f"{name}.")]
    return [found.pop(key) for key in dict.fromkeys(wanted)]


@cache
def _schema(model: type[BaseModel]) -> Schema:
    return model.model_json_schema()


def _fields(
    schema: Schema, definitions: Schema, values: Mapping[str, Any], within: tuple[str, ...]
) -> Iterator[tuple[str, Control]]:
    for name, rules in schema["properties"].items():
        path, value = (*within, name), values.get(name, UNSET)
        variants = list(_variants(rules, definitions))
        nested = next((variant for variant in variants if "properties" in variant), None)
        inner = value if nested and isinstance(value, dict) else {}
        # A field such as `threshold` is either a plain value or an object, and has both controls.
        if plain := [variant for variant in variants if variant is not nested]:
            control = _control(path, rules, plain, UNSET if inner else value)
            control.required = not within and name in schema.get("required", ())
            yield control.label, control
        for key, part in _fields(nested, definitions, inner, path) if nested else ():
            if rules.get("default") is None:
                part.blank = ""  # Its default holds only once the object is there at all.
            yield key, part


def _variants(rules: Schema, definitions: Schema) -> Iterator[Schema]:
    """Yield each type that a field may have, other than null."""
    if "$ref" in rules:
        yield from _variants(definitions[rules["$ref"].rpartition("/")[2]], definitions)
    elif "anyOf" in rules:
        for variant in rules["anyOf"]:
            yield from _variants(variant, definitions)
    elif rules.get("type") != "null":
        yield rules


def _control(path: tuple[str, ...], rules: Schema, variants: list[Schema], value: Any) -> Control:
    control = Control(path, ".".join(path), rules.get("description", ""), value, "json")
    if (default := rules.get("default")) not in (None, [], {}):
        control.blank = str(default).lower() if isinstance(default, bool) else str(default)
    listed = list(map(_listed_values, variants))
    if all(listed):
        control.choices = [choice for choices in listed for choice in choices]
    elif all(variant.get("type") == "string" for variant in variants):
        control.kind = "text"
    elif all(variant.get("items", {}).get("type") == "string" for variant in variants):
        control.kind = "list"
    else:
        control.suggestions = [choice for choices in listed for choice in choices]
    return control


def _listed_values(variant: Schema) -> list[Any]:
    if variant.get("type") == "boolean":
        return [True, False]
    return [variant["const"]] if "const" in variant else list(variant.get("enum", ()))
