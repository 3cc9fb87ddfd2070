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
from service.tables.matrix.column_encoders import DateUse
from service.tables.matrix.encoder import Encoder
from service.tables.schema import Column, match_name

Result = TypeVar("Result")


def find_column(columns: Iterable[Column], name: str, source: str) -> Column:
    """Return the column that the request's field `source` names."""
    named = {column.name: column for column in columns}
    if (match := match_name(name, list(named))) is None:
        hint = suggestion(name, named, "see the dataset's `columns`")
        raise InvalidError(f"`{source}` names {name!r}, which is not a column{hint}")
    return named[match]


@dataclass(eq=False, repr=False)
class Table:
    """Rows in memory, and the interface that `StreamedTable` offers for rows that are not.

    `columns` describes the whole dataset, test rows included, so a model must not learn from its
    statistics. Code also runs on a table larger than memory if it uses `frame`, `cells` and
    `encoded` only on the parts that `map`, `total` and `gather` hand to it.
    """

    frame: pl.DataFrame
    columns: list[Column]
    first_row: int = 0
    """The number of the first row in the dataset, which error messages use."""
    # Encoders and matrices are cached, as a search fits many candidates on the same rows.
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return self.frame.height

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": {}}

    def whole(self) -> "Table":
        """Return these rows in memory, or raise with an estimate if they do not fit."""
        return self

    def excerpt(self) -> "Table":
        """Return these rows or, if they are not in memory, a sample that is."""
        return self

    def sample(self, size: int) -> "Table":
        """Return at most `size` rows, one from each equal stretch of the table."""
        if size >= len(self):
            return self
        edges = np.arange(size + 1) * len(self) // size
        return self.take(np.random.default_rng(0).integers(edges[:-1], edges[1:]))

    def take(self, rows: Ints) -> "Table":
        """Return the rows at these positions."""
        if np.array_equal(rows, np.arange(len(self))):
            return self
        return replace(self, frame=self.frame[rows])

    def where(self, mask: Array) -> "Table":
        """Return the rows where `mask` is true."""
        return self if mask.all() else replace(self, frame=self.frame.filter(mask))

    def reading(self, columns: Iterable[Column | Input | str]) -> "Table":
        """Return the same rows, for work that needs only these columns."""
        return self

    def scan(self) -> pl.LazyFrame:
        """Return the rows as a query that Polars can stream."""
        return self.frame.lazy()

    def map(self, function: Callable[["Table"], Result]) -> Iterator[Result]:
        """Apply `function` to each part in turn. Each part is a table in memory."""
        yield function(self)

    def total(self, statistic: Callable[["Table"], Result]) -> Result:
        """Sum `statistic` over the parts, on the cluster if there is one."""
        return statistic(self)

    def gather(self, function: Callable[["Table"], Array]) -> Array:
        """Apply `function` to each part, and join its values for the rows into one array."""
        return function(self)

    def rows(
        self, encode: Callable[["Table"], Block], features: Features, validation: Block | None
    ) -> Rows:
        """Return the encoded parts in the form that an estimator fits on."""
        return Rows(encode(self), features, validation)

    def encoder(
        self,
        features: list[Column],
        hashed: bool,
        image_size: tuple[int, int] | None,
        dates: Mapping[str, DateUse] = {},
        ngrams: bool = False,
    ) -> Encoder:
        """Return an encoder fitted on these rows."""
        key = (hashed, ngrams, image_size, *dates.items(), *(column.name for column in features))
        if key not in self._cache:
            self._cache[key] = Encoder.fit(self.scan(), features, hashed, image_size, dates, ngrams)
        encoder: Encoder = self._cache[key]
        return encoder

    def encoded(self, encoder: Encoder) -> Matrix:
        """Return the raw matrix of these rows."""
        if encoder not in self._cache:
            self._cache[encoder] = encoder.encode(self.cells())
        return self._cache[encoder]

    def cells(self) -> FrameCells:
        """Return these rows as the input of a model."""
        return FrameCells(self.frame, self.columns, self.first_row)
