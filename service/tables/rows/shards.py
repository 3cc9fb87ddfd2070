"""A stored table in pieces, each small enough for one thread to work on."""

from dataclasses import dataclass

import polars as pl

from algorithms.parallel import chunks


@dataclass(frozen=True, eq=False)
class Shards:
    schema: pl.Schema
    rows: int
    step: int
    """The rows of each shard but the last."""

    @property
    def spans(self) -> list[slice]:
        return chunks(self.rows, self.step)

    def read(self, shard: int, names: list[str]) -> pl.DataFrame:
        """These columns of one shard."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class FileShards(Shards):
    """Of a Parquet file on this machine."""

    scan: pl.LazyFrame
    """One for all shards: each new scan would parse the footer again, which grows with the file."""

    def read(self, shard: int, names: list[str]) -> pl.DataFrame:
        rows = self.scan.slice(shard * self.step, self.step)
        return rows.select(pl.selectors.by_name(names)).collect()
