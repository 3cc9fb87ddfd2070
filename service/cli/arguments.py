"""The options that the commands for a running service share."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from service.errors import InvalidError

if TYPE_CHECKING:
    from fitserve import Client

ModelRef = Annotated[
    str, typer.Argument(metavar="MODEL", help="A name (its live version), name:3 or name@alias.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the service's answer as JSON.")]
Reading = Annotated[
    list[str] | None,
    typer.Option(
        "--read",
        metavar="OPTION=VALUE",
        help="Override a guess about the file, such as day_first=true or types=zip:category.",
    ),
]


def connect() -> "Client":
    from fitserve import Client

    return Client()


def pairs(given: list[str] | None, option: str) -> dict[str, str]:
    """Parse the values of a repeated `NAME=VALUE` option."""
    values: dict[str, str] = {}
    for pair in given or ():
        name, equals, value = pair.partition("=")
        if not equals:
            raise InvalidError(f"Write {option} as NAME=VALUE, not as {pair!r}.")
        if values.setdefault(name, value) != value:
            raise InvalidError(f"{option} gives {name!r} twice: put all its values in one.")
    return values


def json_pairs(given: list[str] | None, option: str) -> dict[str, Any]:
    """Parse as `pairs` does, reading each value as JSON if it is valid JSON."""
    return {name: _json_or_text(text) for name, text in pairs(given, option).items()}


def json_object(text: str, option: str) -> dict[str, Any]:
    if not isinstance(value := _json_or_text(text), dict):
        raise InvalidError(f"""{option} takes a JSON object, such as '{{"seed": 1}}'.""")
    return value


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text
