"""The ids of users or of items, and the numbers that an algorithm knows them by."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from algorithms.arrays import Ints
from algorithms.stored import Stored
from service.tables.cells import Input
from service.tables.rules import SPACES, spelling
from service.tables.series import is_int64

Id = int | str


class Identifiers(Stored, tag="identifiers"):
    """Maps the ids of users, items or entities to indices from 0, which are called numbers here.

    `values[n]` is the id with number `n`. Integer ids are held in an array, and strings in a list.
    """

    input: Input
    values: Any

    @classmethod
    def of(cls, input: Input, cells: pl.Series) -> Self:
        """Number the distinct `cells`, starting with the commonest."""
        counted = cells.rename("id").value_counts().sort("count", "id", descending=[True, False])
        ids = counted["id"]
        return cls(input=input, values=ids.to_list() if input.type != "integer" else ids.to_numpy())

    def __len__(self) -> int:
        return len(self.values)

    def including(self, ids: Iterable[Id]) -> Self:
        """Return a mapping that also has these `ids`. New ones are numbered after the last."""
        new = [value for value in dict.fromkeys(ids) if value not in self._numbers]
        if not new:
            return self
        is_words = isinstance(self.values, list)
        return replace(self, values=self.values + new if is_words else np.append(self.values, new))

    def read(self, cell: Any) -> Id | None:
        """Read a request's cell as an id, so that 7 and "7" name the same one."""
        if type(cell) in (int, str) and cell in self._numbers:
            known: Id = cell
            return known
        if not isinstance(cell, bool):
            with suppress(ValueError):
                value: Id | None = self.input.rule.read(cell)
                if is_int64(value) or isinstance(value, str):
                    return value
        if (word := spelling(cell)) is None and cell is not None and cell == cell:
            raise ValueError(f"{cell!r:.60} is not an id: give a whole number or a text")
        return (word or "").strip(SPACES) or None

    def number(self, id: Id | None) -> int:
        """Return the number of an id, or -1 if it is unknown."""
        return self._numbers.get(id, -1)

    def known(self, cells: Iterable[Any]) -> list[int]:
        """The numbers of those `cells` that are known ids."""
        return [number for cell in cells if (number := self.number(self.read(cell))) >= 0]

    def numbers(self, cells: pl.Series) -> Ints:
        """The number of each of a table's ids. Unknown ones get numbers after the last."""
        cells = cells.cast(pl.String) if isinstance(self.values, list) else cells
        known = pl.Series(self.values, dtype=cells.dtype)
        ids = pl.concat([known, cells.rename("")]).unique(maintain_order=True)
        return cells.replace_strict(ids, pl.int_range(len(ids), eager=True)).to_numpy()

    def ids(self, numbers: Ints) -> list[Id]:
        """The ids of these numbers."""
        values = self.values
        if isinstance(values, list):
            return [values[number] for number in numbers.tolist()]
        found: list[Id] = values[numbers].tolist()
        return found

    @cached_property
    def _numbers(self) -> dict[Id | None, int]:
        values = self.values if isinstance(self.values, list) else self.values.tolist()
        return dict(zip(values, range(len(values)), strict=True))
