"""Finds a file's format and encoding from its content, never from its name."""

import codecs
import gzip
import re
import shutil
import zipfile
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
from service.tables.files.workbook import read_workbook
from service.tables.inheritance import Inheritance
from service.wording import listed

_CHUNK = 2**20
_DETECTED_BYTES = 16 * 2**20
_GZIP, _ZIP, _PARQUET, _OFFICE = b"\x1f\x8b", b"PK\x03\x04", b"PAR1\x15", b"\xd0\xcf\x11\xe0"
_JSON = re.compile(rb'\s*(\{\s*["}]|\[\s*([\[{]|\]\s*$))')
_REMARK = re.compile(rb"\s*((//|```|#).*\n)+")
_CONTROLS = bytes([*range(9), *range(14, 26)])
_OTHER_BINARY = {
    rb"\s*%PDF-": "a PDF",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP": "an image",
    rb"BZh[1-9]1AY": "compressed with bzip2",
    rb"\xfd7zXZ": "compressed with xz",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    rb"7z\xbc\xaf|Rar!\x1a|(?s:.{257})ustar[\0 ]": "a 7z, RAR or tar archive",
    rb"SQLite format 3": "an SQLite database",
    rb"ARROW1\0|FEA1\0": "an Arrow or Feather file",
    rb"Obj\x01": "an Avro file",
    rb"ORC[\0-\x08\x11]": "an ORC file",
    rb"\x89HDF|MATLAB \d\.\d MAT": "an HDF5 or MATLAB file",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"\$FL[23]@": "an SPSS file",
    rb"<stata_dta>": "a Stata file",
    rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}": "a SAS file",
    rb"(RD[XA]\d\n)?X\n\0\0\0": "an R data file",
}
_OTHER_TEXT = {
    rb"<(!doctype|html|table|head|body|meta)\b": "a web page",
    rb"<\?xml|<\w+[^<>\n]*>\s*<\w+[^<>\n]*>\s*(<|[^<>\n,;\t]*</)": "XML",
    rb"(%.*\n\s*)*@relation\s": "ARFF",
    rb"(--.*\n\s*|/\*.*\n\s*)*(create|drop) table\s|insert into\s\S+\s*(\(|values)": "SQL",
    rb"\{\\rtf": "a rich text document",
    rb"([-+.\d]+( +\d+:[-+.e\d]+){2,} *\r?\n){2}": "in LIBSVM format",
}
_OTHER_ZIPS = {
    r"xl/workbook\.bin": "a binary Excel workbook (xlsb)",
    r"word/document\.xml": "a Word document",
    r"ppt/presentation\.xml": "a PowerPoint presentation",
    r"Index/Document\.iwa|Index\.zip": "a Numbers, Pages or Keynote document",
    r"mimetype": "an OpenDocument or EPUB file, but no spreadsheet",
    r".*\.npy": "a NumPy archive",
}
_TABLE_NAME = re.compile(r"(?i).*\.([ct]sv|txt|dat|data|jsonl?|xlsx?|ods|parquet)")
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_ENCRYPTED_OR_PATCHED = 0x61
_ADVICE = "send CSV, xlsx, xls, ods, Parquet, JSON or a zip of images"


def read_file(path: Path, scratch: Path, inherited: Inheritance, limits: Limits) -> Source:
    """Open the table in a file. Unpacked and recoded copies go in `scratch`."""
    if _head(path).startswith(_GZIP):
        with gzip.open(path) as packed:
            path = _unpacked(packed, scratch / "gunzipped", limits)
    if _head(path).startswith(_ZIP):
        path = _lone_table(path, scratch / "unzipped", limits) or path
    head = _head(path)
    if head.startswith(_ZIP):
        return _read_zip(path, inherited, limits)
    if head.startswith(_PARQUET):
        return read_parquet(path, limits)
    if head.startswith(_OFFICE):
        return read_workbook(path, "xls", inherited, limits)
    for pattern, form in _OTHER_BINARY.items():
        if re.match(pattern, head):
            raise InvalidError(f"The file is {form}: {_ADVICE}.")
    return _read_text(path, scratch, inherited, limits)


def _lone_table(path: Path, target: Path, limits: Limits) -> Path | None:
    """Unpack the table of a zip that holds nothing else."""
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search(r"(^|/)\.|/$", name)]
        if not names or not all(map(_TABLE_NAME.fullmatch, names)):
            return None
        if len(names) > 1:
            raise InvalidError(f"The zip holds several files, {listed(names, 3)}: send one table.")
        entry = archive.getinfo(names[0])
        if entry.flag_bits & _ENCRYPTED_OR_PATCHED or entry.compress_type not in _ZIP_METHODS:
            raise InvalidError("The zip has a password or an unusual method: send a plain one.")
        with archive.open(entry) as packed:
            return _unpacked(packed, target, limits)


def _read_zip(path: Path, inherited: Inheritance, limits: Limits) -> Source:
    """Read a workbook or a zip of images. Other documents are zips too, often with a thumbnail."""
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    if "xl/workbook.xml" in names:
        return read_workbook(path, "xlsx", inherited, limits)
    if "content.xml" in names and b"opendocument.spreadsheet" in _head(path):
        return read_workbook(path, "ods", inherited, limits)
    for pattern, form in _OTHER_ZIPS.items():
        if any(map(re.compile(pattern).fullmatch, names)):
            raise InvalidError(f"The file is {form}: {_ADVICE}.")
    images, notes = read_archive(path, limits)
    return Source(images.columns, lambda *_: iter([images]), notes, quoted=images.columns)


def _read_text(path: Path, scratch: Path, inherited: Inheritance, limits: Limits) -> Source:
    detected = inherited.given.encoding or _encoding(path)
    # Unicode is recognised for certain, so it overrules the encoding of an earlier version.
    chosen = inherited.option("encoding", lambda _: not detected.startswith("utf"))
    encoding = chosen or {"ascii": "utf-8", "utf-8-sig": "utf-8"}.get(detected, detected)
    head = _head(path)
    has_cr_line_ends = b"\r" in head and b"\n" not in head
    if encoding != "utf-8" or head.startswith(codecs.BOM_UTF8) or has_cr_line_ends:
        path = _recoded(path, encoding, scratch / "recoded")
        head = _head(path)
    if len(head) - len(head.translate(None, _CONTROLS)) > 2 + len(head) / 25:
        raise InvalidError(f"The file is not text in {encoding}: set encoding, or {_ADVICE}.")
    for pattern, form in _OTHER_TEXT.items():
        if re.match(pattern, head.lstrip()[:65_536], re.IGNORECASE):
            raise InvalidError(f"The file is {form}: {_ADVICE}.")
    if (remark := _REMARK.match(head)) and _JSON.match(head, remark.end()):
        raise InvalidError("The JSON starts with a comment or a code fence: remove that line.")
    if _JSON.match(head):
        source = read_records(path, scratch, limits)
    else:
        source = read_delimited(path, scratch, inherited, limits)
    if encoding != "utf-8" and not chosen:
        source.notes.insert(0, f"Read as {encoding}; if letters look wrong, set encoding.")
    return source


def _encoding(path: Path) -> str:
    detected = chardet.detect(
        _head(path, _DETECTED_BYTES),
        encoding_era=chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO,
        max_bytes=_DETECTED_BYTES,
        compat_names=False,
    )
    return detected["encoding"] or "ascii"


def _head(path: Path, size: int = _CHUNK) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def _unpacked(packed: IO[bytes] | gzip.GzipFile, target: Path, limits: Limits) -> Path:
    with target.open("wb") as file:
        while chunk := packed.read(_CHUNK):
            check_size(file.tell() + len(chunk), limits.unpacked_bytes)
            file.write(chunk)
    return target


def _recoded(path: Path, encoding: str, target: Path) -> Path:
    """Copy the file as UTF-8 without a byte-order mark, with LF for every line end."""
    with path.open(encoding=encoding) as text, target.open("w", encoding="utf-8") as file:
        file.write(text.read(1).removeprefix("\ufeff"))
        shutil.copyfileobj(text, file, _CHUNK)
    return target
