"""Reads CSV and other delimited text, block by block.

Polars reads a block whose every line has the right number of cells. It can neither name a ragged
line nor survive a stray quote, so any other block goes through Python's slower reader.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import polars as pl

from algorithms.arrays import Array
from service.errors import InvalidError, TooLargeError
from service.limits import Limits
from service.tables.files.layout import HEAD_ROWS, Layout
from service.tables.files.lines import Line, Lines, is_value
from service.tables.files.source import NAMED_LINES, SetAside, Source, check_width
from service.tables.files.spaced import Splitter, find_splitter, split_at
from service.tables.inheritance import Inheritance

# The allocator reuses blocks of under 4 MB, and would take each larger one from the system anew.
BLOCK_BYTES = 7 * 2**19
# Each column of a block has a fixed cost, so a table that is wider than this gets larger blocks.
_NARROW_COLUMNS = 100
LONGEST_LINE = 64 * 2**20
_HEAD_BYTES = 2**20
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}
_ONE_COLUMN = "\x1f"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*')
_COMMA_NUMBER = re.compile(r"\s*[+-]?[\d.]+(,\d+)?\s*")
_EMPTY_LINES = re.compile(rb"\s*\n")
_SPACES_ONLY = re.compile(rb"(?m)^[ \t]+$")
_QUOTE, _NEWLINE = b'"\n'


def read_delimited(path: Path, scratch: Path, inherited: Inheritance, limits: Limits) -> Source:
    """Open the table in a UTF-8 file whose lines end in LF or CRLF."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.cell_length + 1))
    head = _head(path, inherited)
    hint = _EXCEL_HINT.fullmatch(head.get(1, ""))
    stated = hint[1] if hint and hint[1].isascii() and hint[1] not in '"\0' else None
    if stated:
        head[1] = "\n"
    texts = [text for text in head.values() if text.strip()]
    check_width(min((max(map(text.count, _SEPARATORS)) for text in texts), default=0) // 10, limits)
    guessed = inherited.given.delimiter or stated or _separator(texts)

    def fits(delimiter: str) -> bool:
        """Whether an inherited delimiter is needed here, or gives the earlier names."""
        named = (inherited.has_names(list(map(str.strip, t.split(delimiter)))) for t in texts[:20])
        cuts = 2 * sum(delimiter in text for text in texts) > len(texts)
        return guessed in (delimiter, _ONE_COLUMN) or (cuts and any(named))

    given = inherited.option("delimiter", fits)
    separator = given or guessed
    split = split_at(separator) if separator == " " or len(separator) > 1 else None
    if not given and not stated and (spaced := _by_spaces(texts, guessed)):
        split, separator = spaced, " "
    note = f"Cells are separated by {_SEPARATORS.get(separator, separator.strip() or 'spaces')}."
    if split:
        path, separator = _with_tabs(path, scratch / "tabbed", split), "\t"
        head = _head(path, inherited)
    grid = list(_records(iter(head.values()), separator, list(head).__getitem__, limits))
    labelled = _quotes_labels(list(head.values()), separator)
    layout = Layout.of(grid, inherited, limits, _prose(head, separator), labelled)
    source = layout.source(_Reader(path, separator, layout, limits).read)
    source.separator = "\t" if separator == _ONE_COLUMN else separator
    if separator == _ONE_COLUMN:
        source.notes.insert(0, "Found no separator, so there is one column; delimiter names one.")
    elif not given and separator != ",":
        source.notes.insert(0, note)
    return source


def _head(path: Path, inherited: Inheritance) -> dict[int, str]:
    """Read the first lines, by number. Of a run of empty lines, only the first is kept.

    `inherited` has the upload's options and the earlier version's, which may name a header row.
    """
    head: dict[int, str] = {}
    size = number = 0
    with path.open("rb") as file:
        for text in _lines(file):
            head[number := number + 1] = text
            while text.isspace() and (run := _EMPTY_LINES.match(file.peek())):
                number += file.read(run.end()).count(b"\n")
            size += len(text)
            is_enough = size > _HEAD_BYTES and len(head) > 20
            if (
                is_enough
                or size > LONGEST_LINE
                or len(head) >= HEAD_ROWS + inherited.lines_above_header()
            ):
                break
    return head


def _by_spaces(texts: list[str], guessed: str) -> Splitter | None:
    """Find columns that spaces set off, where the guessed separator explains little or nothing."""
    if guessed == _ONE_COLUMN:
        return find_splitter(texts, 1)
    # Tabs may stand for some of the spaces, and commas may be decimal marks.
    if guessed == "\t" and max(text.count("\t") for text in texts) < 2:
        return find_splitter(texts, 4) if "  " in texts[-1] else None
    is_decimal = guessed == "," and not any(re.search(r"\D,|,\D", text) for text in texts)
    return find_splitter(texts, 1) if is_decimal and "," not in texts[0] else None


def _with_tabs(path: Path, target: Path, split: Splitter) -> Path:
    """Copy the file line for line, with tabs between its cells."""
    with path.open("rb") as file, target.open("w", encoding="utf-8") as copy:
        copy.writelines("\t".join(split(text)).rstrip("\n") + "\n" for text in _lines(file))
    return target


def _prose(head: dict[int, str], separator: str) -> set[int]:
    """Number the lines with a space after every separator, if the rows are not written so."""
    spaced = {
        number
        for number, text in head.items()
        if 0 < text.count(separator) == text.count(f"{separator} ")
    }
    return spaced if 2 * len(spaced) < len(head) else set()


def _quotes_labels(texts: list[str], separator: str) -> bool:
    """Whether the first row starts with a number in quotes, and has other numbers without."""
    first, *rest = "".join(texts[1:2]).strip().split(separator)
    is_label = re.fullmatch(r'"\d+"', first) is not None
    return is_label and (any(map(is_value, rest)) or not any(is_value(c.strip('"')) for c in rest))


def _separator(head: list[str]) -> str:
    """Choose the separator that cuts the most lines into equal numbers of cells."""
    if len({text.count("::") for text in head}) == 1 and "::" in head[0] and len(head) > 1:
        return "::"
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
    """Replace CRLF by LF and other CRs by spaces, and drop NULs, so that both readers agree."""
    for odd, plain in ((b"\r\n", b"\n"), (b"\r", b" "), (b"\0", b"")):
        if odd[0] in data:
            data = data.replace(odd, plain)
    return data


def _records(
    lines: Iterator[str], separator: str, number_of: Callable[[int], int], limits: Limits
) -> Iterator[Line]:
    """Parse lines into records. `number_of` gives the file's number for a position in `lines`."""
    parser, start = _parser(lines, separator), 0
    try:
        for cells in parser:
            yield Line(number_of(start), cells)
            start = parser.line_num
    except csv.Error:
        raise TooLargeError(
            f"A cell on line {number_of(start)} is past the limit of {limits.cell_length:,}"
            " characters, or opens a quote that is never closed."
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
            size = BLOCK_BYTES * (2 if len(self.layout.names) > _NARROW_COLUMNS else 1)
            while block := _block(file, size):
                lines, count = self._read_sound(block, floats, number, aside) or self._read_ragged(
                    block, file, number, aside
                )
                yield lines
                number += count

    def _read_sound(
        self, block: bytes, floats: Collection[str], first: int, aside: SetAside
    ) -> tuple[Lines, int] | None:
        """Return the rows and the number of lines of a block, unless a line is ragged."""
        width, empty = len(self.layout.names), np.empty(0, bool)
        if (ends := _record_ends(block, self.separator, width)) is None:
            block, empty = _without_empty_lines(block)
            if not empty.any() or (ends := _record_ends(block, self.separator, width)) is None:
                return None
        rows = self._read_regular(block, floats)
        if rows is None or rows.height != len(ends):
            return None
        starts = np.append(0, ends)[:-1]
        if len(empty):
            start = int(empty.argmax())
            named = np.flatnonzero(empty[start : start + NAMED_LINES]) + start + first
            aside.add("Set aside as empty", named.tolist(), int(empty.sum()))
            starts = np.flatnonzero(~empty)[starts]
        return Lines(rows, pl.Series(starts + first)), len(empty) or int(ends[-1])

    def _read_regular(self, block: bytes, floats: Collection[str]) -> pl.DataFrame | None:
        schema = {name: pl.Float64 if name in floats else pl.String for name in self.layout.names}
        if not block:
            return pl.DataFrame(schema=schema)
        try:
            return pl.read_csv(block, has_header=False, separator=self.separator, schema=schema)
        except (pl.exceptions.PolarsError, OSError):
            return self._read_regular(block, ()) if floats else None

    def _read_ragged(
        self, block: bytes, file: BinaryIO, first: int, aside: SetAside
    ) -> tuple[Lines, int]:
        """Return a block's rows and its number of lines. Its last record may go on in `file`."""
        texts = io.StringIO(block.decode(), newline="\n").readlines()
        count, taken = len(texts), []

        def feed() -> Iterator[str]:
            for text in chain(texts, _lines(file)):
                taken.append(text)
                yield text

        records = []
        for record in _records(feed(), self.separator, first.__add__, self.limits):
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
        """Refuse a record of several lines whose quotes are unsound, since it swallowed rows."""
        try:
            list(_parser((re.sub('" +', '"', text) for text in texts), self.separator, True))
        except csv.Error:
            raise InvalidError(
                f"Line {number} opens a quote that is never closed: close it or remove it."
            ) from None

    def _evened(self, records: list[Line], aside: SetAside) -> list[Line]:
        """Keep the records that have, or can safely be given, one cell for each column."""
        width = len(self.layout.names)
        aside.add("Set aside as empty", [number for number, cells in records if not any(cells)])
        records = [line for line in records if any(line.cells)]
        long = [number for number, cells in records if "".join(cells[width:]).strip(" ,;\t")]
        overlong = set(long)
        # Sentences under the table have commas too, but no values.
        rows = [
            number
            for number, cells in records
            if number in overlong and (not self.layout.typed or any(map(is_value, cells)))
        ]
        if len(rows) > max(2, len(records) / 5) or len(rows) == len(records) > 1:
            raise InvalidError(
                f"Line {rows[0]} and many more have more cells than the {width} of the header:"
                " quote the cells that hold the separator, or set delimiter, header_row or"
                " row_labels."
            )
        aside.add(f"Set aside for having more than {width} cells", long)
        records = [line for line in records if line.number not in overlong]

        # Some programs leave out empty last cells, but then in many lines. A rare one was cut off.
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


def _block(file: BinaryIO, size: int) -> bytes:
    """Read about `size` bytes of whole lines, which are whole records unless a quote is stray."""
    # Finding the end first saves copying the block to add its last line.
    start = file.tell()
    file.seek(size, io.SEEK_CUR)
    size += len(_line(file))
    file.seek(start)
    parts = [file.read(size)]
    quotes = sum(part.count(b'"') for part in parts if b'"' in part)
    while quotes % 2 and file.tell() < start + 2 * size and (line := _line(file)):
        parts.append(line)
        quotes += line.count(b'"')
    block = _plain(b"".join(parts))
    return block if block.endswith(b"\n") or not block else block + b"\n"


def _without_empty_lines(block: bytes) -> tuple[bytes, Array]:
    """Remove the empty lines outside quotes, and mark which of the block's lines they were."""
    if _QUOTE not in block:
        block = _SPACES_ONLY.sub(b"", block) if b" \n" in block or b"\t\n" in block else block
    data = np.frombuffer(block, np.uint8)
    is_end = data == _NEWLINE
    # Before the first byte, the roll puts the block's last, which is a newline.
    is_empty = is_end & np.roll(is_end, 1)
    if _QUOTE in block:
        is_empty &= ~np.logical_xor.accumulate(data == _QUOTE)
    return data[~is_empty].tobytes(), is_empty[is_end]


def _record_ends(block: bytes, separator: str, width: int) -> Any:
    """Count the lines up to the end of each record, or give None unless all are `width` wide."""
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
