"""Reads a zip of images, with one folder a class, as a table of images and labels."""

import lzma
import unicodedata
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import polars as pl

from service.errors import InvalidError, TooLargeError
from service.limits import Limits
from service.tables.images import check_pixels, decode
from service.wording import listed

MAX_FILES = 1_000_000
_UTF8_NAME = 0x800
_SYSTEM_NAMES = {"__macosx", "thumbs.db", "desktop.ini"}
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# zipfile raises RuntimeError for a password and for a method that it lacks.
_BROKEN_ZIP = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    RuntimeError,
    OSError,
    ValueError,
    EOFError,
)

Parts = tuple[str, ...]


def read_archive(source: Path, limits: Limits) -> tuple[pl.DataFrame, list[str]]:
    """Return a zip's images in the order of their paths, labelled by folder, and notes.

    Class folders inside `train`, `validation` and `test` folders also give a `split` column.
    """
    try:
        with zipfile.ZipFile(source) as archive:
            _check_size(archive.infolist(), limits)
            files = [(_parts(entry), entry) for entry in archive.infolist() if not entry.is_dir()]
            files.sort(key=lambda file: file[0])
            contents = [(parts, archive.read(entry)) for parts, entry in files if _wanted(parts)]
    except _BROKEN_ZIP as error:
        reason = "has a password" if "password" in str(error) else "is damaged"
        raise InvalidError(f"The zip archive {reason}: make it again as a plain zip.") from None

    check_pixels([data for _, data in contents], limits.pixels)
    images, broken = [], []
    for parts, data in contents:
        try:
            decode(data, f"The image {'/'.join(parts)!r}", 1)
            images.append((parts, data))
        except InvalidError:
            broken.append(parts)
    if not images:
        found = f", only {_named(broken)}" if broken else ""
        raise InvalidError(
            f"The zip archive holds no whole PNG or JPEG image{found}. A table must be the only"
            " file in its zip."
        )

    paths, cells = zip(*images, strict=True)
    columns, notes = _labels(paths)
    if broken:
        notes.append(f"Set aside as not a whole PNG or JPEG image: {_named(broken)}.")
    frame = pl.DataFrame(columns, dict.fromkeys(columns, pl.String))
    return frame.insert_column(0, pl.Series("image", cells, pl.Binary)), notes


def _check_size(entries: list[zipfile.ZipInfo], limits: Limits) -> None:
    """Refuse a large zip by its directory, since zipfile yields no more than an entry declares."""
    if len(entries) > MAX_FILES:
        raise TooLargeError(f"The zip archive holds over {MAX_FILES:,} files: send fewer.")
    if (size := sum(entry.file_size for entry in entries)) > limits.document_bytes:
        raise TooLargeError(
            f"The zip archive unpacks to {size:,} bytes, past the limit of "
            f"{limits.document_bytes:,}: send fewer or smaller images."
        )


def _parts(entry: zipfile.ZipInfo) -> Parts:
    """Split a file's path into its folders and name, as its owner sees them."""
    name = entry.filename
    if not entry.flag_bits & _UTF8_NAME:
        # macOS writes UTF-8 without saying so.
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    name = unicodedata.normalize("NFC", name).replace("\\", "/")
    return tuple(part for part in name.split("/") if part not in ("", ".", ".."))


def _wanted(parts: Parts) -> bool:
    """Whether a file is neither hidden nor left there by an operating system."""
    hidden = (part.startswith(".") or part.casefold() in _SYSTEM_NAMES for part in parts)
    return bool(parts) and not any(hidden)


def _labels(paths: Sequence[Parts]) -> tuple[dict[str, list[str | None]], list[str]]:
    """Make the `label` column, the `split` column if there is one, and notes."""
    depth = 0
    while len(_folders(paths, depth)) == 1 and _mostly_below(paths, depth + 1):
        depth += 1
    columns: dict[str, list[str | None]] = {"label": []}  # It comes before `split`.
    notes = []
    outer = {folder.casefold() for folder in _folders(paths, depth)}
    if outer <= _SPLITS.keys() and _folders(paths, depth + 1):
        columns["split"] = [_SPLITS[(_folder(path, depth) or "train").casefold()] for path in paths]
        notes.append("The folders around the class folders gave the column 'split'.")
        depth += 1
    columns["label"] = [_folder(path, depth) for path in paths]
    if loose := [path for path in paths if not _folder(path, depth)]:
        notes.append(f"Outside any class folder, so without a label: {_named(loose)}.")
    if nested := [path for path in paths if _folder(path, depth + 1)]:
        notes.append(f"Labelled by the outer of several folders: {_named(nested)}.")
    return columns, notes


def _folder(path: Parts, depth: int) -> str | None:
    return path[depth] if len(path) > depth + 1 else None


def _folders(paths: Sequence[Parts], depth: int) -> set[str]:
    return {folder for path in paths if (folder := _folder(path, depth))}


def _mostly_below(paths: Sequence[Parts], depth: int) -> bool:
    """Whether most files lie in a folder at this depth. The outermost folders have depth 0."""
    return 2 * sum(_folder(path, depth) is not None for path in paths) > len(paths)


def _named(paths: Sequence[Parts]) -> str:
    return listed(["/".join(path) for path in paths], 10)
