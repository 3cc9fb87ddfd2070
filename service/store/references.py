"""Names, and the references that pick one of a name's versions: `churn:3`, `churn@staging`."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from algorithms.errors import suggestion
from service.errors import InvalidError, NotFoundError

LIVE = "live"
_NAME = r"\w[\w.-]{0,127}"
_REFERENCE = re.compile(rf"({_NAME})(?::([0-9]{{1,9}})|@({_NAME}))?")


class Reference(NamedTuple):
    name: str
    version: int | None = None
    alias: str | None = None


def parse(ref: str) -> Reference:
    if not (match := _REFERENCE.fullmatch(ref)):
        raise NotFoundError(
            f"{ref[:200]!r} names nothing: write a name, `name:version` or `name@alias`."
        )
    name, version, alias = match.groups()
    return Reference(name, None if version is None else int(version), alias)


def name_of(ref: str) -> str:
    return ref.partition(":")[0].partition("@")[0]


def check_name(name: str) -> str:
    if not re.fullmatch(_NAME, name):
        raise InvalidError(
            f"{name[:200]!r} cannot be a name: use up to 128 letters, digits, '_', '-' and '.', "
            "starting with a letter or digit."
        )
    return name


def feedback_dataset_name(model: str) -> str:
    """Return the name under which a training stores its dataset together with the feedback."""
    return f"{model[:119]}-feedback"


def name_from(text: str) -> str:
    """Turn a file's stem into a valid name, or into an empty string if nothing is left."""
    return re.sub(r"[^\w.-]+", "-", text).strip(".-")[:128]


class UnknownNameError(NotFoundError):
    """An unknown name. The message suggests other names, so a limited key gets only `fact`."""

    def __init__(self, kind: str, name: str, known: Iterable[str], advice: str) -> None:
        self.name, self.fact = name, f"There is no {kind} named {name!r}"
        super().__init__(f"{self.fact}{suggestion(name, known)} {advice}")


def parse_for_delete(ref: str, everything: bool) -> Reference:
    """Parse a reference to delete: an exact version, or a bare name with `everything`."""
    reference = parse(ref)
    if reference.alias or everything == (reference.version is not None):
        raise InvalidError(
            f"Delete either an exact version, such as '{reference.name}:1', "
            f"or every version, with '{reference.name}?all=true'."
        )
    return reference
