"""Turns cells into the matrix that algorithms read. It is fitted in training and kept in the model.

The matrix is raw: NaN for a missing value, a code for a category, counts for a text. Filling,
one-hot columns and scaling depend on the algorithm, and happen behind it.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from functools import cached_property
from itertools import chain, takewhile
from typing import Any, Self

import numpy as np
import polars as pl

from algorithms.arrays import Array, Floats, Ints, Matrix, dense
from algorithms.errors import DamagedModelError
from algorithms.features import Features, Kind
from algorithms.preprocessing.sparse_rows import with_counts
from algorithms.preprocessing.tabular_kernels import any_past
from algorithms.stored import Stored, stored_as
from service.errors import InvalidError
from service.tables.cells import Block, Cells, Input
from service.tables.matrix.column_encoders import (
    BooleanEncoder,
    CategoryEncoder,
    ColumnEncoder,
    DateEncoder,
    DateUse,
    ImageEncoder,
    NumberEncoder,
    TextEncoder,
    TimeEncoder,
)
from service.tables.names import ends_in_id, named_as_code
from service.tables.parquet import row_count
from service.tables.rules import WORDS, folded
from service.tables.schema import Column, match_names
from service.tables.series import MOMENT
from service.wording import about, listed

_TYPICAL_ROWS = 2_000
_BAND_ROWS = 2_048


class Encoder(Stored, tag="encoder"):
    """Turns a table's cells into a matrix of features, with one encoder for each input column."""

    encoders: list[ColumnEncoder] = stored_as("codings")
    """One for each input, in the order of the table's columns."""
    order: list[int]
    """The positions in `encoders`, in the order of the matrix's columns. Texts come last."""

    @classmethod
    def fit(
        cls,
        frame: pl.DataFrame | pl.LazyFrame,
        columns: list[Column],
        hashed: bool = False,
        image_size: tuple[int, int] | None = None,
        dates: Mapping[str, DateUse] = {},
        ngrams: bool = False,
    ) -> Self:
        """Learn the categories, vocabularies and typical values of `columns` in these rows.

        `dates` limits the features of some dates, and names the numbers that are Unix times.
        """
        rows = frame.lazy()
        spellings = Counter(folded(column.name) for column in columns)
        medians = _medians(rows, columns)
        encoders: list[ColumnEncoder] = []
        for column in columns:
            input, median = Input.of(column), medians.get(column.name)
            input.exact_name = spellings[folded(column.name)] > 1
            match "datetime" if column.name in dates else column.type:
                case "datetime":
                    use = dates.get(column.name, DateUse())
                    encoders.append(DateEncoder.fit(input, rows, median, use))
                case "time":
                    encoders.append(TimeEncoder.fit(input, median))
                case "integer" if _holds_codes(column):
                    encoders.append(CategoryEncoder.fit(input, rows))
                case "integer" | "number":
                    encoders.append(NumberEncoder.fit(input, column, median))
                case "boolean":
                    encoders.append(BooleanEncoder(input=input, typical=(median or 0) > 0.5))
                case "category":
                    encoders.append(CategoryEncoder.fit(input, rows))
                case "text":
                    encoders.append(TextEncoder.fit(input, rows, hashed, ngrams))
                case "image":
                    encoders.append(ImageEncoder.fit(input, rows, image_size))
        order = sorted(range(len(encoders)), key=lambda at: _group(encoders[at]))
        return cls(encoders=encoders, order=order)

    def verify(self) -> None:
        if sorted(self.order) != list(range(len(self.encoders))):
            raise DamagedModelError("Its column order does not match its columns.")
        is_text = [self.encoders[at].kind == Kind.COUNT for at in self.order]
        if is_text != sorted(is_text):
            raise DamagedModelError("Its text columns do not come last.")

    @cached_property
    def inputs(self) -> list[Input]:
        return [encoder.input for encoder in self.encoders]

    @cached_property
    def features(self) -> Features:
        """What each column of the matrix means."""
        inputs = [input.name for input in self.inputs]
        names = [name for encoder in self.spans for name in encoder.names()]
        features = Features.numbers(names, np.empty(len(names), np.int64), inputs)
        for source, encoder in enumerate(self.encoders):
            span = self.spans[encoder]
            features.sources[span], features.kinds[span] = source, encoder.kind
            if isinstance(encoder, CategoryEncoder):
                features.levels[span.start] = encoder.levels
            if isinstance(encoder, ImageEncoder) and len(self.encoders) == 1:
                features.image_shape = encoder.images.shape
        return features

    @cached_property
    def texts(self) -> list[tuple[TextEncoder, slice]]:
        """The encoder of each text column, and where its features are in the matrix."""
        return [(one, span) for one, span in self.spans.items() if isinstance(one, TextEncoder)]

    def encode(self, cells: Cells, warn_of_extremes: bool = False) -> Matrix:
        """Return the matrix of rows by features: C-ordered, or CSR if there is a text column."""
        block, in_block, others = self._plan
        cells.unseen = ()
        matrix = cells.block(block) if in_block else None
        if matrix is None or others:
            try:
                parts = [one.encode(cells) for one in in_block] if matrix is None else [matrix]
                parts += [one.encode(cells) for one in others]
            except InvalidError:
                self._refuse_several_absent(cells)
                raise
            matrix = _side_by_side(parts, cells.count)
        if warn_of_extremes and any_past(matrix, self._limits):
            cells.warn(self._extremes_warning(np.abs(matrix) > self._limits))
        cells.encoded = matrix = self._with_texts(matrix, cells) if self.texts else matrix
        return matrix

    def _refuse_several_absent(self, cells: Cells) -> None:
        """Name all the inputs that no row has, so that the caller need not find them one by one."""
        wanted = [input.name for input in self.inputs]
        found = match_names(wanted, cells.names())
        if len(absent := [name for name in wanted if name not in found]) > 1:
            raise InvalidError(
                f"The rows lack the columns {listed(absent, most=50)}; give null for a missing "
                "value."
            )

    def _extremes_warning(self, is_extreme: Array) -> str:
        names = [self.features.names[at] for at in np.flatnonzero(is_extreme.any(axis=0))]
        return about(
            names,
            f"Some values of {listed(names)} are far larger than any in training, and may have "
            "been clipped: do not rely on those rows' answers.",
        )

    @cached_property
    def _limits(self) -> Floats:
        """For each dense feature, the absolute value past which it is extreme."""
        limits = np.full(np.count_nonzero(self.features.kinds != Kind.COUNT), np.inf)
        for encoder, span in self.spans.items():
            if isinstance(encoder, NumberEncoder):
                limits[span] = encoder.limit
        return limits

    def _with_texts(self, matrix: Floats, cells: Cells) -> Matrix:
        columns = [map(text.positions, cells.values(text.input)) for text, _ in self.texts]
        by_row = chain.from_iterable(zip(*columns, strict=True))
        return with_counts(matrix, by_row, self._text_starts, self.texts[-1][1].stop)

    @cached_property
    def _text_starts(self) -> Ints:
        return np.array([span.start for _, span in self.texts])

    @cached_property
    def block(self) -> Block | None:
        """The block that reads all the inputs in one step, if there is one."""
        block, _, others = self._plan
        return None if others or self.texts else block

    def decode(self, matrix: Matrix) -> list[dict[str, Any]]:
        """Return the rows that come nearest to these features, in the user's names and units."""
        names = [input.name for input in self.inputs]
        columns = [
            encoder.decode(dense(matrix[:, self.spans[encoder]])) for encoder in self.encoders
        ]
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]

    def describe(self, name: str, row: Floats) -> Any:
        """Put one input's features, from a whole `row` of them, in a few words or one value."""
        encoder = self.encoders[self.features.inputs.index(name)]
        return encoder.describe(row[self.spans[encoder]])

    def example(self) -> dict[str, Any]:
        """Make a row of each column's typical value."""
        return {encoder.input.name: encoder.typical for encoder in self.encoders}

    def narrowed(self, input_names: Collection[str]) -> tuple[Self, Ints]:
        """Return the encoder of just these inputs, and the positions of its features here."""
        kept = [at for at, input in enumerate(self.inputs) if input.name in input_names]
        positions = np.flatnonzero(np.isin(self.features.sources, kept))
        renumbered = {old: new for new, old in enumerate(kept)}
        order = [renumbered[at] for at in self.order if at in renumbered]
        return type(self)(encoders=[self.encoders[at] for at in kept], order=order), positions

    @cached_property
    def _plan(self) -> tuple[Block, list[ColumnEncoder], list[ColumnEncoder]]:
        """Cut the stored order into the columns read as one block, and other dense ones."""
        ordered = [self.encoders[at] for at in self.order]
        in_block = list(takewhile(lambda encoder: _group(encoder) == 0, ordered))
        others = [encoder for encoder in ordered[len(in_block) :] if encoder.kind != Kind.COUNT]
        codes = {
            at: encoder.codes
            for at, encoder in enumerate(in_block)
            if isinstance(encoder, BooleanEncoder | CategoryEncoder)
        }
        return Block([encoder.input.name for encoder in in_block], codes), in_block, others

    @cached_property
    def spans(self) -> dict[ColumnEncoder, slice]:
        """Where each encoder's features are, in the matrix's order."""
        spans, end = {}, 0
        for encoder in (self.encoders[at] for at in self.order):
            spans[encoder] = slice(end, end := end + len(encoder.names()))
        return spans


def _holds_codes(column: Column) -> bool:
    """Whether an integer column's name says that the order of its values means nothing."""
    return not column.identifier and (named_as_code(column.name) or ends_in_id(column.name))


def _group(encoder: ColumnEncoder) -> int:
    """Rank an encoder: 0 if a `Block` can read it, 1 for any other dense one, and 2 for text."""
    if isinstance(encoder, NumberEncoder):
        return 1 if encoder.input.rule.missing_numbers else 0
    if isinstance(encoder, BooleanEncoder | CategoryEncoder):
        return 0
    return 2 if encoder.kind == Kind.COUNT else 1


def _medians(rows: pl.LazyFrame, columns: list[Column]) -> dict[str, Any]:
    """Take the median of each ordered column, in its physical unit, over evenly spread rows."""
    ordered = [column for column in columns if column.type not in (*WORDS, "image")]
    if not ordered:
        return {}
    step = row_count(rows) // _TYPICAL_ROWS + 1
    names = pl.selectors.by_name([column.name for column in ordered])
    medians = {}
    for values in rows.select(names).gather_every(step).collect(engine="streaming"):
        if values.dtype in (pl.Date, pl.Datetime):
            values = values.cast(MOMENT)
        medians[values.name] = values.to_physical().cast(pl.Float64).median()
    return medians


def _side_by_side(parts: list[Matrix], count: int) -> Matrix:
    parts = [part if part.ndim == 2 else part[:, None] for part in parts]
    if len(parts) == 1 and parts[0].flags.writeable:
        return np.ascontiguousarray(parts[0])
    if parts and count <= _BAND_ROWS:
        return np.ascontiguousarray(np.concatenate(parts, axis=1), np.float64)
    matrix = np.empty((count, sum(part.shape[1] for part in parts)))
    # A band of rows stays in the cache while it is written one column at a time.
    for start in range(0, count if parts else 0, _BAND_ROWS):
        band = slice(start, start + _BAND_ROWS)
        np.concatenate([part[band] for part in parts], axis=1, out=matrix[band])
    return matrix
