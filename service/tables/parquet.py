"""Writes and reads Parquet, the format of every stored table, in pieces of bounded size."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source
from pydantic import BaseModel

_GROUP_ROWS = 100_000
_GROUP_CELLS = 8_000_000
_GROUP_TEXT_BYTES = 16 * 2**20
# A row group may hold this many times that much text before the file is laid out again.
_GROUP_TOLERANCE = 2
_SLICE_CELLS = 2_000_000
# The length of texts is averaged over this many consecutive rows.
_WINDOW_ROWS = 256
_SAMPLES = 8
_LAYOUT_KEY = "fitserve"


class ParquetLayout(BaseModel):
    """How large a file's rows are once decoded, so that a reader can size its pieces."""

    rows: int = 0
    group_rows: int = _GROUP_ROWS
    """The number of rows in a row group."""
    text_bytes: dict[str, int] = {}
    """The total size of each column of strings or bytes."""
    peak_bytes: dict[str, int] = {}
    """The average size of a cell in each such column, in the window where it is largest."""

    @property
    def group_bytes(self) -> int:
        """The most text that a row group may hold."""
        return min(self.rows, self.group_rows) * sum(self.peak_bytes.values())

    def add(self, batch: pl.DataFrame) -> None:
        """Count a batch, and lower `group_rows` to what the batch allows."""
        self.rows += batch.height
        texts = batch.select(
            pl.selectors.string().str.len_bytes(), pl.selectors.binary().bin.size()
        )
        if not texts.is_empty():
            starts = np.arange(0, batch.height, _WINDOW_ROWS)
            windows = np.add.reduceat(texts.fill_null(0).to_numpy(), starts, dtype=np.int64)
            totals = windows.sum(axis=0).tolist()
            peaks = (windows.max(axis=0) // min(self.rows, _WINDOW_ROWS)).tolist()
            for name, total, peak in zip(texts.columns, totals, peaks, strict=True):
                self.text_bytes[name] = self.text_bytes.get(name, 0) + total
                self.peak_bytes[name] = max(self.peak_bytes.get(name, 0), peak)
        by_text = _GROUP_TEXT_BYTES // (sum(self.peak_bytes.values()) + 1) + 1
        self.group_rows = min(self.group_rows, _group_rows(batch.width), by_text)


def row_count(table: pl.LazyFrame) -> int:
    return int(table.select(pl.len()).collect(engine="streaming").item())


def flat(table: pl.LazyFrame) -> pl.LazyFrame:
    """Convert each column to numbers, booleans, dates, bytes or text. A list becomes JSON."""
    columns = []
    for at, (name, dtype) in enumerate(table.collect_schema().items()):
        cells = pl.nth(at)
        if dtype.is_nested():
            text = pl.struct(v=cells).struct.json_encode().str.slice(5).str.strip_suffix("}")
            cells = pl.when(cells.is_not_null()).then(text)
        elif dtype == pl.Duration:
            cells = cells.dt.total_microseconds() / 1e6
        elif isinstance(dtype, pl.Decimal):
            cells = cells.cast(pl.Float64 if dtype.scale else pl.Int128)
        elif not (dtype.is_numeric() or dtype.is_temporal() or dtype in (pl.Boolean, pl.Binary)):
            cells = cells.cast(pl.String)
        columns.append(cells.alias(name))
    return table.select(columns)


def compacted(frame: pl.DataFrame) -> pl.DataFrame:
    """Copy a frame's texts. After a filter, they would keep all the others' memory alive too."""
    return frame.with_columns(
        pl.selectors.string().as_expr() + "", pl.selectors.binary().as_expr() + b""
    )


def slices(table: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    """Read a scanned file of unknown layout in pieces, each sized by the rows before it.

    A reader who stops halfway leaves nothing running.
    """
    rows, start = row_count(table), 0
    piece = table.head(_WINDOW_ROWS).collect()
    while start < rows:
        step = min(_measured([piece]).group_rows, _group_rows(piece.width, _SLICE_CELLS))
        yield (piece := table.slice(start, step).collect())
        start += step


def write(table: pl.LazyFrame, target: Path) -> None:
    """Store the result of a query."""
    if not write_batches(iter(table.collect_batches()), target):
        write_batches(iter([table.clear().collect()]), target)


def write_batches(batches: Iterator[pl.DataFrame], target: Path) -> bool:
    """Store batches as they come, in row groups of bounded size. Return whether there were any."""
    if (first := next(batches, None)) is None:
        return False
    layout, runs = _measured([first]), list[Path]()
    with TemporaryDirectory(dir=target.parent) as folder:
        while first is not None:
            runs.append(Path(folder, f"{len(runs)}.parquet"))
            first = _write_run(first, batches, layout, runs[-1])
        if len(runs) > 1:
            _sink(pl.scan_parquet(runs, glob=False), joined := Path(folder, "joined"), layout)
            runs = [joined]
        runs[0].replace(target)
    return True


def read_layout(path: Path) -> ParquetLayout:
    """Return the layout that a file records. For a file of 0.1.0, estimate it from samples."""
    if recorded := pl.read_parquet_metadata(path).get(_LAYOUT_KEY):
        return ParquetLayout.model_validate_json(recorded)
    table = pl.scan_parquet(path, glob=False)
    rows = row_count(table)
    starts = range(0, rows, max(_WINDOW_ROWS, rows // _SAMPLES))
    layout = _measured(table.slice(start, _WINDOW_ROWS).collect() for start in starts)
    text_bytes = {name: size * rows // layout.rows for name, size in layout.text_bytes.items()}
    group_rows = _group_rows(len(table.collect_schema()))
    return ParquetLayout(
        rows=rows, group_rows=group_rows, text_bytes=text_bytes, peak_bytes=layout.peak_bytes
    )


def _write_run(
    first: pl.DataFrame, batches: Iterator[pl.DataFrame], layout: ParquetLayout, target: Path
) -> pl.DataFrame | None:
    """Write batches until one needs much smaller row groups, and return that one.

    Polars fixes the rows of a group before it writes, but long texts may start late in a file.
    """
    if (second := next(batches, None)) is None:
        _sink(first.lazy(), target, layout)
        return None
    group_rows = layout.group_rows
    left_over: list[pl.DataFrame] = []
    errors: list[BaseException] = []

    def feed(*_: object) -> Iterator[pl.DataFrame]:
        yield first
        try:
            for batch in chain([second], batches):
                layout.add(batch)
                if layout.group_rows < group_rows / _GROUP_TOLERANCE:
                    left_over.append(batch)
                    return
                layout.group_rows = group_rows
                yield batch
        except BaseException as error:  # Polars would wrap it in an error of its own.
            errors.append(error)

    _sink(register_io_source(feed, schema=first.schema), target, layout)
    if errors:
        raise errors[0]
    return left_over[0] if left_over else None


def _sink(table: pl.LazyFrame, target: Path, layout: ParquetLayout) -> None:
    table.sink_parquet(
        target,
        compression="zstd",
        compression_level=1,
        row_group_size=layout.group_rows,
        # Nothing filters by them, and they would hold each group's longest texts in the footer.
        statistics=False,
        metadata=lambda _: {_LAYOUT_KEY: layout.model_dump_json()},
    )


def _measured(batches: Iterable[pl.DataFrame]) -> ParquetLayout:
    """Return the layout that these batches would have in one file."""
    layout = ParquetLayout()
    for batch in batches:
        layout.add(batch)
    return layout


def _group_rows(width: int, cells: int = _GROUP_CELLS) -> int:
    return min(_GROUP_ROWS, max(1_000, cells // max(width, 1)))
