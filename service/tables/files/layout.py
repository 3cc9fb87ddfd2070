"""Finds the table in a grid of text: below titles, under its names, above totals and footers."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from statistics import mode

import polars as pl

from service.errors import InvalidError
from service.limits import Limits
from service.tables.files.footer import is_remark, is_total
from service.tables.files.header import (
    cells_at,
    counts_rows,
    first_of_table,
    has_words_for_values,
    is_header,
    is_marked_as_units,
    is_sequence,
    is_units,
    typed_columns,
    without_prose,
)
from service.tables.files.header_rows import continues_header, header_span, joined_names
from service.tables.files.lines import TOTAL, Line, Lines, is_value, row_text
from service.tables.files.source import SetAside, Source, column_names
from service.tables.files.subtotals import subtotal_rows
from service.tables.inheritance import Inheritance

HEAD_ROWS = 200
_TAIL_ROWS = 100

_FILLER = " \t\u00a0,;|"


@dataclass
class Layout:
    """Where a table's names and rows are in its grid."""

    names: list[str]
    header: list[list[str]]
    """The lines of the header as they are written, so that their repeats can be recognised."""
    unnamed: set[str]
    """The columns that the header leaves blank."""
    first_line: int
    """The number of the line on which the rows start."""
    typed: list[int]
    """The positions of the columns that hold numbers or dates."""
    notes: list[str]

    @classmethod
    def of(
        cls,
        head: list[Line],
        inherited: Inheritance,
        limits: Limits,
        prose: Collection[int] = (),
        quotes_labels: bool = False,
    ) -> "Layout":
        """Work out the layout from the first lines of the grid.

        `prose` holds the numbers of the lines that are punctuated like sentences, unlike the rows.
        `quotes_labels` says that the rows start with a number in quotes, as R writes them.
        """
        head = [Line(number, [cell.strip(_FILLER) for cell in cells]) for number, cells in head]
        if not (lines := [line for line in head if any(line.cells)]):
            raise InvalidError("The file is empty.")
        if not inherited.given.header_row:
            lines = without_prose(lines)
        typed = typed_columns(lines)
        span = _find_header(lines, typed, inherited, prose)
        header = [line.cells for line in lines[span]]
        first, body = lines[span.start], lines[span.stop :]
        aside = SetAside()
        aside.add("Set aside as a title", [line.number for line in lines[: span.start]])
        given = joined_names(header) if header else []
        if len(header) > 1 and given[: len(first.cells)] != first.cells:
            aside.add("Joined into the names", [line.number for line in lines[span]])
        elif header:
            reason = "units" if is_units(header[-1], typed) else "more lines of the header"
            aside.add(f"Set aside as {reason}", [line.number for line in lines[span][1:]])

        width = max(len(given or first.cells), mode(len(line.cells) for line in body or lines))
        is_one_short = (
            header and len(given) == width - 1 and any(any(cells[width - 1 :]) for _, cells in body)
        )
        if is_one_short and (labels := _has_row_labels(body, inherited, quotes_labels)) is not None:
            given = ["", *given] if labels else [*given, ""]
        if header and any(any(line.cells[len(given) :]) for line in body):
            width = len(given)  # Cells past the names come from a stray separator.
        given = given + [""] * (width - len(given))
        names, notes = column_names(given, limits)
        if not header:
            notes.append(
                f"Line {first.number} holds values, so the columns are named column_1, column_2,"
                f" …; header_row={first.number} takes it for the names."
            )
        return cls(
            names,
            [(cells + [""] * width)[:width] for cells in header],
            {name for name, cell in zip(names, given, strict=True) if header and not cell},
            body[0].number if body else lines[-1].number + 1,
            [at for at in typed if at < width],
            aside.notes() + notes,
        )

    def source(self, read: Callable[[Collection[str], SetAside], Iterator[Lines]]) -> Source:
        """Make the table of the lines that `read` gives, from `first_line` on."""

        def batches(floats: Collection[str], aside: SetAside) -> Iterator[pl.DataFrame]:
            # Each batch is held back until the next has come, as the last may end in a footer.
            held, is_whole = None, True
            for lines in read(floats, aside):
                lines = self._without_filler(lines, aside)
                is_whole &= not (held and lines.rows.height)
                if held and 0 < lines.rows.height <= _TAIL_ROWS < held.rows.height:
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
                yield self._without_footer(held, aside, is_whole)

        return Source(self.names, batches, self.notes, self.unnamed)

    def _without_filler(self, lines: Lines, aside: SetAside) -> Lines:
        """Drop the empty rows, the repeats of the header and the subtotals."""
        rows = lines.rows
        for name in self.unnamed:
            if rows[name].dtype == pl.String:
                blank = rows[name].str.strip_chars(_FILLER) == ""
                rows = rows.with_columns(rows[name].set(blank.fill_null(False), None))
        lines = Lines(rows, lines.numbers)
        empty = _rows_like(rows, [""] * rows.width)
        lines = lines.without(empty, "Set aside as empty", aside)
        for cells in self.header if self.typed or rows.width > 1 else ():
            repeats = _rows_like(lines.rows, cells)
            lines = lines.without(repeats, "Set aside as a repeat of the header", aside)
        if subtotals := subtotal_rows(lines.rows, self.typed):
            mask = pl.repeat(False, lines.rows.height, eager=True).scatter(subtotals, True)
            lines = lines.without(mask, "Set aside as totals", aside)
        return lines

    def _without_footer(self, lines: Lines, aside: SetAside, is_whole: bool) -> pl.DataFrame:
        """Cut off totals and remarks. Sums can be checked only if `lines` are the whole table."""
        rows, numbers = lines
        gaps = (numbers.diff() > 1).arg_true().cast(pl.Int64)
        # Empty lines mean nothing in a file that has them between most rows.
        breaks = gaps.tail(_TAIL_ROWS if 2 * len(gaps) < len(numbers) else 0)
        for _ in range(min(_TAIL_ROWS, rows.height - 1)):
            cells = row_text(rows, -1)
            above = rows.head(-1)
            last = above.height
            # This is the first row after the nearest empty line, or 0 if none is near.
            block = max(breaks.filter(breaks.is_between(last - _TAIL_ROWS, last)), default=0)
            if is_total(cells, above, self.typed, trust_label=block == last or not is_whole):
                aside.add("Set aside as totals", [numbers[last]])
            elif is_remark(cells, rows.head(block) if block else above, self.typed, block > 0):
                aside.add("Set aside as a footer", [numbers[last]])
            else:
                if TOTAL.fullmatch(cells[0]):
                    aside.add("Kept as a row, though named like totals", [numbers[last]])
                break
            rows = above
        return rows


def _find_header(
    lines: list[Line], typed: list[int], inherited: Inheritance, prose: Collection[int]
) -> slice:
    """Return the span of the header's lines, or an empty one where the rows start."""
    start = first_of_table(lines, typed)
    while start + 2 < len(lines) and _is_wide_title(lines[start:], typed, prose):
        start += 1
    numbered = {line.number: at for at, line in enumerate(lines)}

    def fits(row: int) -> bool:
        if not row:
            return not has_words_for_values(lines[start].cells, typed)
        return row in numbered and inherited.has_names(lines[numbered[row]].cells)

    if (row := inherited.option("header_row", fits)) is None:
        has_header = is_header(lines[start:], typed)
        return header_span(lines, start, typed) if has_header else slice(start, start)
    if not row:
        return slice(0, 0)
    if row not in numbered:
        raise InvalidError(f"header_row is {row}, but that line holds no names.")
    start = numbered[row]
    has_units = start + 2 < len(lines) and is_units(lines[start + 1].cells, typed)
    return slice(start, start + 1 + has_units)


def _is_wide_title(lines: list[Line], typed: list[int], prose: Collection[int]) -> bool:
    """Whether the first line is a title that holds the separator, and the second has the names."""
    cells, rest = lines[0].cells, [lines[1].cells]
    rest += [line.cells for line in lines[2:] if line.number not in prose] or [lines[2].cells]
    if not all(cells_at(rest[0], typed)) or is_marked_as_units(rest[0]):
        return False
    is_prose, has_names = lines[0].number in prose, has_words_for_values(rest[0], typed)
    if typed and (is_prose or not has_names):
        return has_names
    found = cells_at(cells, typed)
    is_dated = any(map(is_value, cells)) and not is_sequence(found, rest[1:], typed)
    return (is_prose or (bool(typed) and is_dated)) and continues_header([["", ""]], rest, typed)


def _has_row_labels(body: list[Line], inherited: Inheritance, quotes_labels: bool) -> bool | None:
    """Say whether the first cell is the one that the header does not name, if that is known."""
    if (labels := inherited.option("row_labels")) is not None:
        return bool(labels)
    if quotes_labels:
        return True
    if counts_rows(body):
        raise InvalidError(
            f"From line {body[0].number} on, each row has one cell more than the header. Set"
            " row_labels=true if the first cell has no name, as R writes it, or row_labels=false if"
            " the last has none."
        )
    return None


def _rows_like(rows: pl.DataFrame, wanted: list[str]) -> pl.Series:
    """Mark the rows whose cells are `wanted`. A column of floats mostly settles it at once."""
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
