"""Reads an uploaded Parquet file. A struct gives columns such as address.city."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from service.errors import InvalidError
from service.limits import Limits
from service.tables.files.source import NESTING, SetAside, Source, check_size, column_names
from service.tables.parquet import flat, row_count, slices


def read_parquet(path: Path, limits: Limits) -> Source:
    """Open the table in a Parquet file."""
    with _damage_explained():
        table = pl.scan_parquet(path, glob=False)
        while structs := table.select(pl.selectors.struct()).collect_schema().names():
            table = table.unnest(pl.selectors.by_name(structs), separator=NESTING)
        given = table.collect_schema().names()
        names, notes = column_names(given, limits)
        table = flat(table.rename(dict(zip(given, names, strict=True))))
        # As text with its offset, a time in a named zone keeps its local hour as it does in CSV.
        local = pl.selectors.datetime(time_zone="*") - pl.selectors.datetime(time_zone="UTC")
        table = table.with_columns(local.dt.to_string("%Y-%m-%dT%H:%M:%S%.f%:z"))
        # Runs of equal values take no room in the file, so its own size says nothing.
        check_size(row_count(table) * len(names) * 2, limits.unpacked_bytes)

    def batches(floats: Collection[str], aside: SetAside) -> Iterator[pl.DataFrame]:
        size = 0
        with _damage_explained():
            for batch in slices(table):
                check_size(size := size + int(batch.estimated_size()), limits.unpacked_bytes)
                yield batch

    return Source(names, batches, notes, quoted=names)


@contextmanager
def _damage_explained() -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        raise InvalidError("The Parquet file is damaged or cut short: write it again.") from None
