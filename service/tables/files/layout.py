"""Where the table is in a grid of text: below titles, under its names, above totals and footers."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import polars as pl

from service.errors import InvalidError
from service.limits import Limits
from service.tables.files.footer import is_remark, is_total
from service.tables.files.header import (
    commonest,
    counts_rows,
    first_of_table,
    is_header,
    is_units,
    typed_columns,
)
from service.tables.files.lines import Line, Lines
from service.tables.files.source import SetAside, Source, column_names

HEAD_ROWS = 200
_TAIL_ROWS = 30

_FILLER = " \t\u00a0,;|"


@dataclass
class Layout:
    names: list[str]
    header: list[str] | None
    """As written, so that its repeats are known."""
    first_line: int
    typed: list[int]
    """The positions of the columns that hold numbers or dates."""
    notes: list[str]

    @classmethod
    def of(cls, head: list[Line], header_row: int | None, limits: Limits) -> "Layout":
        """Judge by the first lines of the grid."""
        head = [Line(number, [cell.strip(_FILLER) for cell in cells]) for number, cells in head]
        lines = [line for line in head if any(line.cells)]
        if not lines:
            raise InvalidError("The file is empty.")
        typed = typed_columns(lines)
        if header_row is None:
            start = first_of_table(lines, typed)
            has_header = is_header(lines[start:], typed)
        else:
            start = next((at for at, line in enumerate(lines) if line.number >= header_row), -1)
            if header_row and (start < 0 or lines[start].number != header_row):
                raise InvalidError(f"header_row is {header_row}, but that line holds no names.")
            has_header = header_row > 0
        aside, first, body = SetAside(), lines[start], lines[start + has_header :]
        aside.add("Set aside as a title", [line.number for line in lines[:start]])
        first_line = body[0].number if body else first.number + 1
        if has_header and len(body) > 1 and is_units(body[0].cells, typed):
            aside.add("Set aside as units", [body[0].number])
            first_line, body = body[1].number, body[1:]

        width = max(len(first.cells), commonest(len(line.cells) for line in body or lines))
        given = first.cells if has_header else []
        if len(given) == width - 1 and all(line.cells[-1] for line in body) and counts_rows(body):
            given = ["", *given]  # R names every column but the row numbers.
        if has_header and any(any(line.cells[len(given) :]) for line in body):
            width = len(given)  # Cells past the names are a separator astray, not a column.
        given = given + [""] * (width - len(given))
        names, notes = column_names(given, limits)
        if not has_header:
            notes.append(
                f"Line {first.number} holds values, so the columns are named column_1, column_2,"
                f" …; header_row={first.number} takes it for the names."
            )
        return cls(names, given if has_header else None, first_line, typed, aside.notes() + notes)

    def source(self, read: Callable[[Collection[str], SetAside], Iterator[Lines]]) -> Source:
        """The table in the lines that `read` gives, from `first_line` on."""

        def batches(floats: Collection[str], aside: SetAside) -> Iterator[pl.DataFrame]:
            held = None
            for lines in read(floats, aside):
                lines = self._without_filler(lines, aside)
                if held and lines.rows.height <= _TAIL_ROWS < held.rows.height:
                    # What may be a footer has to be judged beside some rows.
                    rows = pl.concat(
                        [held.rows.tail(_TAIL_ROWS), lines.rows], how="vertical_relaxed"
                    )
                    lines = Lines(rows, held.numbers.tail(_TAIL_ROWS).append(lines.numbers))
                    yield held.rows.head(-_TAIL_ROWS)
                elif held and lines.rows.height:
                    yield held.rows
                held = lines if lines.rows.height else held
            if held:
                yield self._without_footer(held, aside)

        return Source(self.names, batches, self.notes, self._unnamed())

    def _unnamed(self) -> set[str]:
        if self.header is None:
            return set()
        return {name for name, given in zip(self.names, self.header, strict=True) if not given}

    def _without_filler(self, lines: Lines, aside: SetAside) -> Lines:
        rows = lines.rows
        for name in self._unnamed():
            if rows[name].dtype == pl.String:
                blank = rows[name].str.strip_chars(_FILLER) == ""
                rows = rows.with_columns(rows[name].set(blank.fill_null(False), None))
        lines = Lines(rows, lines.numbers)
        empty = _rows_like(rows, [""] * rows.width)
        lines = lines.without(empty, "Set aside as empty", aside)
        if self.header and (self.typed or rows.width > 1):
            repeats = _rows_like(lines.rows, self.header)
            lines = lines.without(repeats, "Set aside as a repeat of the header", aside)
        return lines

    def _without_footer(self, lines: Lines, aside: SetAside) -> pl.DataFrame:
        rows, numbers = lines
        for _ in range(min(_TAIL_ROWS, rows.height - 1)):
            cells = ["" if cell is None else str(cell).strip() for cell in rows.row(-1)]
            above = rows.head(-1)
            if is_total(cells, above, self.typed):
                aside.add("Set aside as totals", [numbers[above.height]])
            elif is_remark(cells, above, self.typed):
                aside.add("Set aside as a footer", [numbers[above.height]])
            else:
                break
            rows = above
        return rows


def _rows_like(rows: pl.DataFrame, wanted: list[str]) -> pl.Series:
    """A mask. A column that came as floats settles it at once for nearly every batch."""
    mask = pl.repeat(True, rows.height, eager=True)
    pairs = sorted(zip(rows, wanted, strict=True), key=lambda pair: pair[0].dtype == pl.String)
    for cells, text in pairs:
        if cells.dtype == pl.String:
            mask &= (
                cells.str.strip_chars(_FILLER * bool(text) + " \t\u00a0\ufeff").fill_null("")
                == text
            )
        else:
            mask &= cells.is_null() & (not text)
        if not mask.any():
            break
    return mask
