"""A file's format and encoding, found from its content, never from its name."""

import codecs
import gzip
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from charset_normalizer import from_bytes

from service.errors import InvalidError
from service.tables.delimited import read_delimited
from service.tables.images import read_archive
from service.tables.parquet import read_parquet
from service.tables.records import read_records
from service.tables.schema import Limits, ReadOptions
from service.tables.source import Source, check_size
from service.tables.workbook import is_workbook, read_workbook

_CHUNK = 2**20
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "cp1252", "cp1250", "cp1251"]
_ENCODINGS += ["gb18030", "cp932", "cp949", "cp950", "cp1253", "cp1254", "cp1255", "cp1256"]
_JSON = re.compile(rb'\s*(\{\s*["}]|\[\s*([\[{]|\]\s*$))')
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel workbook",
    b"%PDF-": "a PDF",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
    b"<!doctype": "a web page",
    b"<html": "a web page",
    b"<?xml": "XML",
}
_ADVICE = "send CSV, xlsx, Parquet, JSON or a zip of images"


def open_table(path: Path, scratch: Path, options: ReadOptions, limits: Limits) -> Source:
    """The table in a file. Unpacked and recoded copies go in `scratch`."""
    if _head(path).startswith(b"\x1f\x8b"):
        with gzip.open(path) as packed:
            path = _unpacked(packed, scratch / "gunzipped", limits)
    if _head(path).startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(path) as archive:
            if is_workbook(archive):
                return read_workbook(path, options, limits)
            names = [name for name in archive.namelist() if not re.search(r"(^|/)\.|/$", name)]
            if len(names) != 1 or not re.search(r"(?i)\.([ct]sv|txt|jsonl?)$", names[0]):
                images, notes = read_archive(path, limits)
                return Source(images.columns, lambda *_: iter([images]), notes, quotes_text=True)
            with archive.open(names[0]) as packed:
                path = _unpacked(packed, scratch / "unzipped", limits)
    head = _head(path)
    if head.startswith(b"PAR1\x15"):
        return read_parquet(path, limits)
    for start, form in _OTHER_FORMATS.items():
        if head.startswith(start) or head.lstrip().lower().startswith(start):
            raise InvalidError(f"The file is {form}: {_ADVICE}.")
    encoding = options.encoding or _encoding(path)
    plain = b"\r" not in head or b"\n" in head
    if encoding != "utf-8" or head.startswith(codecs.BOM_UTF8) or not plain:
        path = _recoded(path, encoding, scratch / "recoded")
    if b"\0" in (head := _head(path)):
        raise InvalidError(f"The file is not text in {encoding}: set encoding, or {_ADVICE}.")
    if _JSON.match(head):
        source = read_records(path, scratch, limits)
    else:
        source = read_delimited(path, options, limits)
    if encoding != "utf-8" and not options.encoding:
        source.notes.insert(0, f"Read as {encoding}; if letters look wrong, set encoding.")
    return source


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_CHUNK)


def _chunks(file: IO[bytes] | gzip.GzipFile) -> Iterable[bytes]:
    return iter(lambda: file.read(_CHUNK), b"")


def _unpacked(packed: IO[bytes] | gzip.GzipFile, target: Path, limits: Limits) -> Path:
    with target.open("wb") as file:
        for chunk in _chunks(packed):
            check_size(file.tell() + len(chunk), limits.unpacked_bytes)
            file.write(chunk)
    return target


def _encoding(path: Path) -> str:
    """Judged where the file first leaves ASCII. Of the plausible ones, the commonest wins."""
    with path.open("rb") as file:
        telling = (chunk for chunk in _chunks(file) if not chunk.isascii() or b"\0" in chunk)
        sample = next(telling, b"")
        if b"\0" not in sample:
            lines = (sample + file.readline(_CHUNK)).splitlines(keepends=True)
            sample = b"".join([line for line in lines if not line.isascii()][:200])
    matches = from_bytes(sample, cp_isolation=_ENCODINGS, preemptive_behaviour=False, threshold=1)
    if not matches:
        raise InvalidError(f"The file is not text: set encoding, or {_ADVICE}.")
    return codecs.lookup(matches.best().encoding).name


def _recoded(path: Path, encoding: str, target: Path) -> Path:
    """As UTF-8 without a byte-order mark, with LF for every line end."""
    with path.open(encoding=encoding) as text, target.open("w", encoding="utf-8") as file:
        file.write(text.read(1).removeprefix("\ufeff"))
        while chunk := text.read(_CHUNK):
            file.write(chunk)
    return target
