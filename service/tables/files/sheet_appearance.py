"""Reads what a sheet shows beyond its values: formatted numbers and merged cells.

The workbook reader gives values only, so this comes from each format's own records. Rows and
columns count from 0.
"""

import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

import xlrd

from service.tables.clocks import read_duration
from service.tables.files.number_formats import BUILT_IN, formatter

_FILLED_CELL = re.compile(rb'\sr=["\']([A-Za-z]{1,5})([0-9]{1,10})["\'][^>]{0,200}(?<!/)>')
_MERGE = re.compile(rb'mergeCell\s+ref=["\']([A-Z]{1,3})(\d{1,7}):[A-Z]+(\d{1,7})')
_VALUE = (
    rb"[^>]{0,200}(?<!/)>\s*(?:<(?:\w+:)?f\b[^>]*(?:/>|>[^<]*</[\w:]+>)\s*)?<(?:\w+:)?v>([^<]+)<"
)
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"


@dataclass
class Appearance:
    """How one sheet looks."""

    texts: dict[int, dict[int, str]] = field(default_factory=dict)
    """By column and then by row, the text of each cell whose format matters."""
    merges: list[tuple[int, int, int]] = field(default_factory=list)
    """The column, the first row and the last row of each merged range."""

    def show(self, row: int, column: int, value: float, code: str) -> None:
        """Record the text of a number in the format `code`, if that format matters."""
        if (spell := formatter(code)) and (text := spell(value)):
            self.texts.setdefault(column, {})[row] = text


def xlsx_extents(archive: zipfile.ZipFile) -> Iterator[tuple[int, int]]:
    """Yield the rows and columns that each sheet's filled cells span."""
    for name in archive.namelist():
        rows, letters = 0, {b"A"}
        for cell in _FILLED_CELL.finditer(archive.read(name)) if "sheets/" in name else ():
            letters.add(cell[1])
            rows = max(rows, int(cell[2]))
        yield rows, max(map(_column, letters)) + 1


def xlsx_appearance(path: Path, sheet: str) -> Appearance:
    appearance = Appearance()
    with zipfile.ZipFile(path) as archive:
        xml, codes = archive.read(_sheet_part(archive, sheet)), _style_codes(archive)
    for letters, top, bottom in _MERGE.findall(xml):
        appearance.merges.append((_column(letters), int(top) - 1, int(bottom) - 1))
    if not (styles := [str(at).encode() for at, code in enumerate(codes) if formatter(code)]):
        return appearance
    # Attributes come in any order, so each is sought from the start of the tag.
    cell = (
        rb"<(?:\w+:)?c(?=[^>]{0,200}\ss=.(" + b"|".join(styles) + rb")[\"'])"
        rb"(?=[^>]{0,200}\sr=.([A-Z]{1,3})(\d{1,7}))(?![^>]{0,200}\st=.[^n])"
    )
    for found in re.finditer(cell + _VALUE, xml):
        row, column = int(found[3]) - 1, _column(found[2])
        appearance.show(row, column, float(found[4]), codes[int(found[1])])
    return appearance


def xls_appearances(path: Path) -> dict[str, Appearance]:
    book = xlrd.open_workbook(
        file_contents=path.read_bytes(),
        formatting_info=True,
        ragged_rows=True,
        logfile=io.StringIO(),
    )
    codes = [book.format_map[style.format_key].format_str or "" for style in book.xf_list]
    appearances = {}
    for sheet in book.sheets():
        appearance = appearances[sheet.name] = Appearance()
        appearance.merges = [(left, top, end - 1) for top, end, left, _ in sheet.merged_cells]
        for row in range(sheet.nrows):
            for column, cell in enumerate(sheet.row(row)):
                if cell.ctype in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
                    appearance.show(row, column, cell.value, codes[cell.xf_index])
    return appearances


def _ods_cells(path: Path) -> Iterator[tuple[str, range, range, ElementTree.Element]]:
    """Yield each filled cell with its sheet, and the rows and columns in which it is repeated."""
    with zipfile.ZipFile(path) as archive, archive.open("content.xml") as content:
        sheet, rows = "", range(0)
        for event, element in ElementTree.iterparse(content, ("start", "end")):
            if event == "start" and element.tag == f"{_TABLE}table":
                sheet, rows = element.get(f"{_TABLE}name", ""), range(0)
            elif event == "end" and element.tag == f"{_TABLE}table-row":
                rows, columns = _next_range(rows, element, "rows"), range(0)
                for cell in element:
                    columns = _next_range(columns, cell, "columns")
                    if len(cell) or f"{_OFFICE}value-type" in cell.attrib:
                        yield sheet, rows, columns, cell
                element.clear()


def ods_extents(path: Path) -> Iterator[tuple[int, int]]:
    """Yield the rows and columns spanned so far. Sheets add up, as the reader holds them all."""
    heights: dict[str, int] = {}
    height = width = 0
    for sheet, rows, columns, _ in _ods_cells(path):
        height += rows.stop - heights.get(sheet, 0)
        heights[sheet], width = rows.stop, max(width, columns.stop)
        yield height, width


def ods_appearance(path: Path, sheet: str) -> Appearance:
    """Read one sheet of an ods file. It stores the text of each cell, so formats need no work."""
    appearance = Appearance()
    for name, rows, columns, cell in _ods_cells(path):
        if name != sheet:
            continue
        if (height := int(cell.get(f"{_TABLE}number-rows-spanned", 1))) > 1:
            appearance.merges.append((columns.start, rows.start, rows.start + height - 1))
        kind = cell.get(f"{_OFFICE}value-type")
        text = "".join("".join(line.itertext()) for line in cell.iterfind("{*}p")).strip()
        is_code = kind == "float" and re.fullmatch(r"0\d[-\d ]*|\d+(-\d+)+", text)
        if kind == "time" and re.fullmatch(r"-?\d+:\d\d", text):
            seconds = read_duration(cell.get(f"{_OFFICE}time-value", ""), False)
            if seconds and abs(seconds - (read_duration(text, True) or 0)) < 1:
                text += ".0"  # It shows minutes and seconds, which a decimal makes plain.
        for column in columns:
            if kind == "percentage":
                for row in rows:
                    appearance.show(row, column, float(cell.get(f"{_OFFICE}value", "")), "0%")
            elif is_code or (kind == "time" and ":" in text):
                appearance.texts.setdefault(column, {}).update(dict.fromkeys(rows, text))
    return appearance


def _next_range(before: range, element: ElementTree.Element, axis: str) -> range:
    repeats = int(element.get(f"{_TABLE}number-{axis}-repeated", 1))
    return range(before.stop, before.stop + max(repeats, 1))


def _column(letters: bytes) -> int:
    """Turn a column's letters into its position: A is 0, and AA is 26."""
    return sum((letter - 64) * int(26**at) for at, letter in enumerate(letters.upper()[::-1])) - 1


def _sheet_part(archive: zipfile.ZipFile, sheet: str) -> str:
    """Find the file of the archive that holds a sheet."""
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    attributes = {element.get("name"): element.attrib for element in sheets}[sheet]
    (key,) = (value for name, value in attributes.items() if name.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = {link.get("Id"): link.get("Target", "") for link in links}[key]
    return "xl/" + target.removeprefix("/").removeprefix("xl/")


def _style_codes(archive: zipfile.ZipFile) -> list[str]:
    """List the number format of each cell style."""
    if "xl/styles.xml" not in archive.namelist():
        return []
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    own = styles.iterfind("{*}numFmts/{*}numFmt")
    codes = BUILT_IN | {int(one.get("numFmtId", 0)): one.get("formatCode", "") for one in own}
    return [codes.get(int(xf.get("numFmtId", 0)), "") for xf in styles.iterfind("{*}cellXfs/{*}xf")]
