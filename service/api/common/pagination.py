"""Cursor pagination for every route that lists things."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Generic, TypeVar

from fastapi import Depends, Query

from service.api.common.schemas import Schema
from service.errors import InvalidError

Item = TypeVar("Item")

BAD_CURSOR = "`cursor` must be the `next` of the page before."


class Page(Schema, Generic[Item]):
    """Part of a list."""

    items: list[Item]
    """This page's entries."""
    next: str | None
    """The `cursor` of the next page, or null on the last."""


@dataclass
class Pagination:
    """The `limit` and `cursor` that a request asks for."""

    limit: int
    cursor: str | None

    @property
    def number(self) -> int | None:
        """Return the cursor as a number, for a list that is ordered by one."""
        if self.cursor is None:
            return None
        if not (self.cursor.isdecimal() and len(self.cursor) <= 10 and int(self.cursor) < 2**31):
            raise InvalidError(BAD_CURSOR)
        return int(self.cursor)

    def cut(
        self, found: Sequence[Item], key: Callable[[Item], object]
    ) -> tuple[list[Item], str | None]:
        """Return a page and its `next`. `found` must hold an extra entry if there are more."""
        items = list(found[: self.limit])
        return items, str(key(items[-1])) if len(found) > self.limit else None

    def names(self, ordered: list[str]) -> tuple[list[str], str | None]:
        """Return the page of these sorted names that follows the cursor, and its `next`."""
        return self.cut([name for name in ordered if name > (self.cursor or "")], str)


async def _pagination(
    limit: Annotated[int, Query(ge=1, le=10_000, description="The most entries to give.")] = 100,
    cursor: Annotated[str | None, Query(description="The `next` of the page before.")] = None,
) -> Pagination:
    return Pagination(limit, cursor or None)


PaginationOf = Annotated[Pagination, Depends(_pagination)]
