"""Finds the column that plays each role of a task, such as `user`, `item` or `reward`."""

import re
from dataclasses import dataclass

from algorithms.errors import suggestion
from service.errors import InvalidError
from service.tables.rows.table import find_column
from service.tables.schema import Column
from service.tasks.request import TrainRequest


@dataclass(frozen=True)
class Role:
    """A part that a column plays, such as `user`."""

    aliases: tuple[str, ...] = ()
    """Other names that mean it, in lower case with no separators. `…id` is always tried too."""
    required: bool = True
    is_target: bool = False
    """Whether the request's `target` may name its column."""


def plain_name(name: str) -> str:
    """Normalise a column's name, so that user_id, userId and User ID are equal."""
    return re.sub(r"[\W_]", "", name.casefold())


def _named_like(name: str, role: Role, columns: list[Column]) -> Column | None:
    plain = {plain_name(column.name): column for column in reversed(columns)}
    stems = (name.replace("_", ""), *role.aliases)
    spellings = (stem + ending for stem in stems for ending in ("", "id"))
    return next((plain[spelling] for spelling in spellings if spelling in plain), None)


def plays_roles(roles: dict[str, Role], columns: list[Column]) -> bool:
    """Whether there are required roles, and a column named like each."""
    required = {name: role for name, role in roles.items() if role.required}
    return bool(required) and all(_named_like(*role, columns) for role in required.items())


def assign_roles(
    roles: dict[str, Role], request: TrainRequest, columns: list[Column]
) -> dict[str, Column]:
    """Each role's column: the one that the request names, or else one named like the role."""
    for name in request.columns.keys() - roles.keys():
        raise InvalidError(f"This task has no role {name!r} in `columns`{suggestion(name, roles)}")
    if not columns:
        return {}
    named = dict(request.columns)
    for name, role in roles.items():
        if role.is_target and isinstance(request.target, str):
            named.setdefault(name, request.target)
    assigned = {role: find_column(columns, name, f"columns.{role}") for role, name in named.items()}
    if len({column.name for column in assigned.values()}) < len(assigned):
        raise InvalidError("`columns` gives one column two roles.")
    for name, role in roles.items():
        taken = {column.name for column in assigned.values()} | set(request.ignore)
        free = [column for column in columns if column.name not in taken]
        if name not in assigned and (column := _named_like(name, role, free)):
            assigned[name] = column
        elif name not in assigned and role.required:
            raise InvalidError(
                f"No column is named like the role {name!r}: "
                f'say which it is with "columns": {{"{name}": "…"}}.'
            )
    return assigned
