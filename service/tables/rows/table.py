"""Rows of a stored dataset, with their column types."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import polars as pl

from algorithms.arrays import Array, Ints, Matrix
from algorithms.errors import suggestion
from algorithms.features import Features
from algorithms.rows import Block, Rows
from service.errors import InvalidError
from service.tables.cells import FrameCells, Input
from service.tables.matrix.codings import DateUse
from service.tables.matrix.encoder import Encoder
from service.tables.schema import Column, match_name

Result = TypeVar("Result")


def find_column(columns: Iterable[Column], name: str, source: str) -> Column:
    """The column that the request's field `source` names."""
    named = {column.name: column for column in columns}
    if (match := match_name(name, list(named))) is None:
        hint = suggestion(name, named, "see the dataset's `columns`")
        raise InvalidError(f"`{source}` names {name!r}, which is not a column{hint}")
    return named[match]


@dataclass(eq=False, repr=False)
class Table:
    """`columns` describes the whole dataset, so its statistics must not be learned from.

    Code that keeps off `frame`, `cells` and `encoded`, but for the parts that `map` and its like
    hand it, also runs on a table that is larger than memory.
    """

    frame: pl.DataFrame
    columns: list[Column]
    first_row: int = 0
    """Where these rows start in the dataset, for messages."""
    # A search fits many candidates on the same rows, which are encoded only once.
    _made: dict[Hashable, Any] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return self.frame.height

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_made": {}}

    def whole(self) -> "Table":
        """These rows in memory, or a refusal with the estimate."""
        return self

    def excerpt(self) -> "Table":
        """These rows or, if they are not in memory, a sample that is."""
        return self

    def sample(self, size: int) -> "Table":
        """At most `size` rows, one from each stretch of the table."""
        if size >= len(self):
            return self
        edges = np.arange(size + 1) * len(self) // size
        return self.take(np.random.default_rng(0).integers(edges[:-1], edges[1:]))

    def take(self, rows: Ints) -> "Table":
        """The rows at these positions."""
        if np.array_equal(rows, np.arange(len(self))):
            return self
        return replace(self, frame=self.frame[rows])

    def where(self, mask: Array) -> "Table":
        """The rows where `mask` is true."""
        return self if mask.all() else replace(self, frame=self.frame.filter(mask))

    def reading(self, columns: Iterable[Column | Input | str]) -> "Table":
        """The same rows, for work that needs only these columns."""
        return self

    def scan(self) -> pl.LazyFrame:
        """For queries that Polars can stream."""
        return self.frame.lazy()

    def map(self, function: Callable[["Table"], Result]) -> Iterator[Result]:
        """`function` of each part in turn. A part is in memory."""
        yield function(self)

    def total(self, statistic: Callable[["Table"], Result]) -> Result:
        """The sum of `statistic` over the parts, which a cluster may compute."""
        return statistic(self)

    def gather(self, function: Callable[["Table"], Array]) -> Array:
        """What `function` gives for each row of each part, in one array."""
        return function(self)

    def rows(
        self, encode: Callable[["Table"], Block], features: Features, validation: Block | None
    ) -> Rows:
        """The parts as an estimator takes them."""
        return Rows(encode(self), features, validation)

    def encoder(
        self,
        features: list[Column],
        hashed: bool,
        image_size: tuple[int, int] | None,
        dates: Mapping[str, DateUse] = {},
    ) -> Encoder:
        """An encoder fitted on these rows."""
        key = (hashed, image_size, *dates.items(), *(column.name for column in features))
        if key not in self._made:
            self._made[key] = Encoder.fit(self.scan(), features, hashed, image_size, dates)
        encoder: Encoder = self._made[key]
        return encoder

    def encoded(self, encoder: Encoder) -> Matrix:
        """The raw matrix of these rows."""
        if encoder not in self._made:
            self._made[encoder] = encoder.encode(self.cells())
        return self._made[encoder]

    def cells(self) -> FrameCells:
        """These rows as the input of a model."""
        return FrameCells(self.frame, self.columns, self.first_row)
