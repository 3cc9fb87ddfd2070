"""Rows of a stored dataset, with their column types."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import polars as pl

from algorithms.arrays import Array, Ints, Matrix
from algorithms.errors import suggestion
from service.errors import InvalidError
from service.tables.cells import FrameCells
from service.tables.encoder import Encoder
from service.tables.schema import Column, match_name


def find_column(columns: Iterable[Column], name: str, source: str) -> Column:
    """The column that the request's field `source` names."""
    named = {column.name: column for column in columns}
    if (match := match_name(name, list(named))) is None:
        hint = suggestion(name, named)
        raise InvalidError(f"`{source}` names {name!r}, which is not a column{hint}")
    return named[match]


@dataclass(frozen=True, eq=False)
class Table:
    """`columns` describes the whole dataset, so its statistics must not be learned from."""

    frame: pl.DataFrame
    columns: list[Column]
    # A search fits many candidates on the same rows, which are encoded only once.
    _made: dict[Hashable, Any] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return self.frame.height

    def take(self, rows: Ints) -> Self:
        """The rows at these positions."""
        if np.array_equal(rows, np.arange(len(self))):
            return self
        return replace(self, frame=self.frame[rows])

    def where(self, mask: Array) -> Self:
        """The rows where `mask` is true."""
        return self if mask.all() else replace(self, frame=self.frame.filter(mask))

    def encoder(
        self, features: list[Column], hashed: bool, image_size: tuple[int, int] | None
    ) -> Encoder:
        """An encoder fitted on these rows."""
        key = (hashed, image_size, *(column.name for column in features))
        if key not in self._made:
            self._made[key] = Encoder.fit(self.frame, features, hashed, image_size)
        encoder: Encoder = self._made[key]
        return encoder

    def encoded(self, encoder: Encoder) -> Matrix:
        """The raw matrix of these rows."""
        if encoder not in self._made:
            self._made[encoder] = encoder.encode(self.cells())
        return self._made[encoder]

    def cells(self) -> FrameCells:
        """These rows as the input of a model."""
        return FrameCells(self.frame, self.columns)
