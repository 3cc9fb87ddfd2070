"""CSV and its kin, read block by block as text.

Polars reads a block whose every line has the right number of cells. It can neither name a ragged
line nor survive a stray quote, so any other block goes through Python's slower reader.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import polars as pl

from service.errors import InvalidError, TooLargeError
from service.limits import Limits
from service.tables.files.layout import HEAD_ROWS, Layout
from service.tables.files.lines import Line, Lines
from service.tables.files.source import SetAside, Source, check_width
from service.tables.schema import ReadOptions

BLOCK_BYTES = 8 * 2**20
LONGEST_LINE = 64 * 2**20
_HEAD_BYTES = 2**20
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}
_ONE_COLUMN = "\x1f"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*')
_COMMA_NUMBER = re.compile(r"\s*[+-]?[\d.]+(,\d+)?\s*")
_QUOTE, _NEWLINE = b'"\n'


def read_delimited(path: Path, options: ReadOptions, limits: Limits) -> Source:
    """The table in a UTF-8 file whose lines end in LF or CRLF."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.cell_length + 1))
    with path.open("rb") as file:
        head, size = [], 0
        for text in islice(_lines(file), HEAD_ROWS + (options.header_row or 0)):
            head.append(text)
            if (size := size + len(text)) > _HEAD_BYTES and len(head) > 20:
                break
            if size > LONGEST_LINE:
                break
    hint = _EXCEL_HINT.fullmatch(head[0]) if head else None
    if hint and hint[1].isascii():
        head[0] = "\n"
    else:
        hint = None
    check_width(min((max(map(text.count, _SEPARATORS)) for text in head), default=0) // 10, limits)
    separator = options.delimiter or (hint[1] if hint else _separator(head))
    layout = Layout.of(list(_records(iter(head), separator, 1, limits)), options.header_row, limits)
    source = layout.source(_Reader(path, separator, layout, limits).read)
    source.separator = "\t" if separator == _ONE_COLUMN else separator
    if separator == _ONE_COLUMN:
        source.notes.insert(0, "Found no separator, so there is one column; delimiter names one.")
    elif not options.delimiter and separator != ",":
        source.notes.insert(0, f"Cells are separated by {_SEPARATORS.get(separator, separator)}.")
    return source


def _separator(head: list[str]) -> str:
    """The one that cuts the most lines, and into equal numbers of cells. A comma loses a tie."""
    head = [text for text in head if text.strip()]
    scores = {_ONE_COLUMN: 1.0}
    for separator in _SEPARATORS:
        with suppress(csv.Error):
            widths = [len(cells) for cells in _parser(iter(head), separator)]
            if cut := Counter(width for width in widths if width > 1):
                usual = cut.most_common(1)[0][1]
                first_is_cut = widths[0] > 1
                if first_is_cut or usual > max(1, 0.75 * cut.total()):
                    scores[separator] = (cut.total() + usual + first_is_cut) / len(widths)
    if head and "," not in head[0] and all(map(_COMMA_NUMBER.fullmatch, head[1:])):
        return _ONE_COLUMN
    return max(scores, key=scores.__getitem__)


def _parser(lines: Iterator[str], separator: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _line(file: BinaryIO) -> bytes:
    line = file.readline(LONGEST_LINE)
    if len(line) == LONGEST_LINE:
        raise TooLargeError(f"A line is past the limit of {LONGEST_LINE:,} bytes.")
    return line


def _lines(file: BinaryIO) -> Iterator[str]:
    while line := _line(file):
        yield _plain(line).decode()


def _plain(data: bytes) -> bytes:
    """With LF for CRLF, a space for any other CR, and no NUL: both readers then see the same."""
    for odd, plain in ((b"\r\n", b"\n"), (b"\r", b" "), (b"\0", b"")):
        if odd[0] in data:
            data = data.replace(odd, plain)
    return data


def _records(lines: Iterator[str], separator: str, first: int, limits: Limits) -> Iterator[Line]:
    parser, number = _parser(lines, separator), first
    try:
        for cells in parser:
            yield Line(number, cells)
            number = first + parser.line_num
    except csv.Error:
        raise TooLargeError(
            f"A cell on line {number} is past the limit of {limits.cell_length:,} characters, or"
            " opens a quote that is never closed."
        ) from None


@dataclass
class _Reader:
    path: Path
    separator: str
    layout: Layout
    limits: Limits

    def read(self, floats: Collection[str], aside: SetAside) -> Iterator[Lines]:
        with self.path.open("rb") as file:
            number = self.layout.first_line
            for _ in range(number - 1):
                _line(file)
            while block := _block(file):
                ends = _record_ends(block, self.separator, len(self.layout.names))
                rows = None if ends is None else self._read_regular(block, floats)
                if rows is None or rows.height != len(ends):
                    lines, count = self._read_ragged(block, file, number, aside)
                else:
                    starts = pl.Series(np.append(0, ends[:-1]) + number)
                    lines, count = Lines(rows, starts), int(ends[-1])
                yield lines
                number += count

    def _read_regular(self, block: bytes, floats: Collection[str]) -> pl.DataFrame | None:
        schema = {name: pl.Float64 if name in floats else pl.String for name in self.layout.names}
        try:
            return pl.read_csv(block, has_header=False, separator=self.separator, schema=schema)
        except (pl.exceptions.PolarsError, OSError):
            return self._read_regular(block, ()) if floats else None

    def _read_ragged(
        self, block: bytes, file: BinaryIO, first: int, aside: SetAside
    ) -> tuple[Lines, int]:
        """The block's rows and its number of lines. Its last record may go on in `file`."""
        texts = io.StringIO(block.decode(), newline="\n").readlines()
        count, taken = len(texts), []

        def feed() -> Iterator[str]:
            for text in chain(texts, _lines(file)):
                taken.append(text)
                yield text

        records = []
        for record in _records(feed(), self.separator, first, self.limits):
            if len(taken) > record.number - first + 1 or "\n" in "".join(record.cells[-1:]):
                self._check_quotes(taken[record.number - first :], record.number)
            records.append(record)
            if len(taken) >= count:
                break
        kept = self._evened(records, aside)
        names = self.layout.names
        columns = zip(*(line.cells for line in kept), strict=True) if kept else [()] * len(names)
        rows = pl.DataFrame(dict(zip(names, columns, strict=True)), dict.fromkeys(names, pl.String))
        return Lines(rows, pl.Series([line.number for line in kept], dtype=pl.Int64)), len(taken)

    def _check_quotes(self, texts: list[str], number: int) -> None:
        """A record of several lines is sound only if its quotes are: else it swallowed rows."""
        try:
            list(_parser((re.sub('" +', '"', text) for text in texts), self.separator, True))
        except csv.Error:
            raise InvalidError(
                f"Line {number} opens a quote that is never closed: close it or remove it."
            ) from None

    def _evened(self, records: list[Line], aside: SetAside) -> list[Line]:
        """The records that have, or can safely be given, one cell for each column."""
        width = len(self.layout.names)
        aside.add("Set aside as empty", [number for number, cells in records if not any(cells)])
        records = [line for line in records if any(line.cells)]
        long = [number for number, cells in records if "".join(cells[width:]).strip(" ,;\t")]
        if len(long) > max(2, len(records) / 5) or len(long) == len(records) > 1:
            raise InvalidError(
                f"Line {long[0]} and many more have more cells than the {width} of the header:"
                " quote the cells that hold the separator, or set delimiter or header_row."
            )
        aside.add(f"Set aside for having more than {width} cells", long)
        overlong = set(long)
        records = [line for line in records if line.number not in overlong]

        # Writers leave out empty cells at the end, but then habitually. A rare short line is cut.
        short = [line for line in records if len(line.cells) < width]
        needed = 0
        if short:
            whole = [cells for _, cells in records if len(cells) >= width]
            used = [at for at in range(width) if any(cells[at].strip() for cells in whole)]
            habit = sum(len(cells) > 1 for _, cells in short) >= max(3, len(records) / 20)
            needed = min(2, width - 1) if habit or not used else used[-1] + 1
        cut = [number for number, cells in short if len(cells) < needed]
        aside.add(f"Set aside for having fewer than {width} cells", cut)
        padded = [number for number, cells in short if len(cells) >= needed]
        aside.add("Kept, with the absent last cells as missing", padded)
        for _, cells in records:
            if needed <= len(cells) != width:
                cells[:] = cells[:width] + [""] * (width - len(cells))
        return [line for line in records if len(line.cells) == width]


def _block(file: BinaryIO) -> bytes:
    """Whole lines, and whole records unless a quote is astray."""
    # Finding the end first saves copying the block to add its last line.
    start = file.tell()
    file.seek(BLOCK_BYTES, io.SEEK_CUR)
    size = BLOCK_BYTES + len(_line(file))
    file.seek(start)
    parts = [file.read(size)]
    quotes = sum(part.count(b'"') for part in parts if b'"' in part)
    while quotes % 2 and file.tell() < start + 2 * size and (line := _line(file)):
        parts.append(line)
        quotes += line.count(b'"')
    block = _plain(b"".join(parts))
    return block if block.endswith(b"\n") or not block else block + b"\n"


def _record_ends(block: bytes, separator: str, width: int) -> Any:
    """How many lines have ended with each record; None unless all are sound and `width` wide."""
    marks = separator.encode() + b'"\n'
    skeleton = block.translate(None, bytes(set(range(256)) - set(marks)))
    if width == 1 and (b"\n\n" in block or block.startswith(b"\n")):
        return None
    if _QUOTE in skeleton:
        data = np.frombuffer(block, np.uint8)
        quotes = np.flatnonzero(data == _QUOTE)
        # Before the first byte, numpy finds the block's last, which is a newline.
        beside = np.append(data[quotes[::2] - 1], data[quotes[1::2] + 1])
        if len(quotes) % 2 or beside.tobytes().translate(None, marks):
            return None
        data = np.frombuffer(skeleton, np.uint8)
        outside = ~np.logical_xor.accumulate(data == _QUOTE) & (data != _QUOTE)
        ends = np.flatnonzero(outside[data == _NEWLINE]) + 1
        skeleton = data[outside].tobytes()
    else:
        ends = np.arange(1, len(skeleton) // width + 1)
    return ends if skeleton == (marks[:1] * (width - 1) + b"\n") * len(ends) else None
