"""A stored table in pieces, each small enough for one thread to work on."""

from dataclasses import dataclass
from typing import Self

import polars as pl

from service.tables.stored import StoredTable


@dataclass(frozen=True, eq=False)
class Shards:
    """The shards of a table, wherever they are held. A cluster has its own kind."""

    schema: pl.Schema
    sizes: list[int]
    """The number of rows in each shard."""

    def read(self, shard: int, names: list[str]) -> pl.DataFrame:
        """Read these columns of one shard."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class FileShards(Shards):
    """The shards of a table whose files are on this machine."""

    table: StoredTable
    spans: list[slice]

    @classmethod
    def of(cls, table: StoredTable, names: list[str], max_bytes: float) -> Self:
        spans = table.spans(names, max_bytes)
        schema = pl.Schema({name: table.schema[name] for name in names})
        return cls(schema, [table.count(span) for span in spans], table, spans)

    def read(self, shard: int, names: list[str]) -> pl.DataFrame:
        return self.table.scan_span(self.spans[shard], names).collect()
