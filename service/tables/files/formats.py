"""A file's format and encoding, found from its content, never from its name."""

import codecs
import gzip
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import chardet

from service.errors import InvalidError
from service.limits import Limits
from service.tables.files.archive import read_archive
from service.tables.files.delimited import read_delimited
from service.tables.files.parquet_file import read_parquet
from service.tables.files.records import read_records
from service.tables.files.source import Source, check_size
from service.tables.files.workbook import is_workbook, read_workbook
from service.tables.schema import ReadOptions

_CHUNK = 2**20
_ENCODINGS = [
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp{page}" for page in (932, 949, 950, *range(1250, 1257))),
    "gb18030",
]
# A few accents or a £ suit several code pages about equally, and this one is much the commonest.
_PRIOR: dict[str | None, int] = {"cp1252": 2}
_JSON = re.compile(rb'\s*(\{\s*["}]|\[\s*([\[{]|\]\s*$))')
_REMARK = re.compile(rb"\s*((//|```|#).*\n)+")
_CONTROLS = bytes([*range(9), *range(14, 26)])
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel workbook",
    b"%PDF-": "a PDF",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
    b"<!doctype": "a web page",
    b"<html": "a web page",
    b"<?xml": "XML",
}
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_ADVICE = "send CSV, xlsx, Parquet, JSON or a zip of images"


def read_file(path: Path, scratch: Path, options: ReadOptions, limits: Limits) -> Source:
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
                return Source(
                    images.columns, lambda *_: iter([images]), notes, quoted=images.columns
                )
            entry = archive.getinfo(names[0])
            if entry.flag_bits & 1 or entry.compress_type not in _ZIP_METHODS:
                raise InvalidError("The zip has a password or an unusual method: send a plain one.")
            with archive.open(entry) as packed:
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
    head = _head(path)
    if len(head) - len(head.translate(None, _CONTROLS)) > 2 + len(head) / 25:
        raise InvalidError(f"The file is not text in {encoding}: set encoding, or {_ADVICE}.")
    if (remark := _REMARK.match(head)) and _JSON.match(head, remark.end()):
        raise InvalidError("The JSON starts with a comment or a code fence: remove that line.")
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
    """Judged where the file first leaves ASCII."""
    with path.open("rb") as file:
        telling = (chunk for chunk in _chunks(file) if not chunk.isascii() or b"\0" in chunk)
        if not (sample := next(telling, b"") + file.readline(_CHUNK)):
            return "utf-8"
    if b"\0" not in sample:
        sample = b"\n".join(line for line in sample.splitlines() if not line.isascii())
    guesses = chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=_ENCODINGS, compat_names=False
    )
    best = max(guesses, key=lambda guess: guess["confidence"] * _PRIOR.get(guess["encoding"], 1))
    return (best["encoding"] or "utf-8").removesuffix("-sig")


def _recoded(path: Path, encoding: str, target: Path) -> Path:
    """As UTF-8 without a byte-order mark, with LF for every line end."""
    with path.open(encoding=encoding) as text, target.open("w", encoding="utf-8") as file:
        file.write(text.read(1).removeprefix("\ufeff"))
        while chunk := text.read(_CHUNK):
            file.write(chunk)
    return target
