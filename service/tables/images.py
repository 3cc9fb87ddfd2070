"""Image files as cells of a table: a zip of class folders in, rows of pixels out."""

import base64
import io
import lzma
import math
import unicodedata
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from PIL import ExifTags, Image

from algorithms import memory
from algorithms.arrays import Floats
from algorithms.parallel import chunks, spread
from algorithms.stored import Stored
from service.errors import InvalidError, TooLargeError
from service.limits import Limits

FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP")
MOST_PIXELS = 80_000_000
MOST_REQUEST_PIXELS = 1_000_000_000
MOST_FILES = 1_000_000
LONGEST_SIDE = 64
"""Larger images are shrunk to this, unless the algorithm asks for a size."""

_SAMPLED_IMAGES = 256
_IMAGES_A_THREAD = 64
_NAMES_IN_A_NOTE = 10
_UTF8_NAME = 0x800
_SYSTEM_NAMES = {"__macosx", "thumbs.db", "desktop.ini"}
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# By EXIF orientation. Pillow's `exif_transpose` also rewrites other tags, and fails on odd ones.
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_HUGE_IMAGE = (Image.DecompressionBombError, Image.DecompressionBombWarning)
_BROKEN_IMAGE = (OSError, ValueError, SyntaxError, EOFError)
# zipfile raises RuntimeError for a password and for a method that it lacks.
_BROKEN_ZIP = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, RuntimeError, *_BROKEN_IMAGE)

Parts = tuple[str, ...]


class ImageEncoding(Stored):
    """Brings images of any size and colour mode to one `shape`: height, width and channels."""

    shape: tuple[int, int, int]
    brightness: float
    """The mean pixel, which stands in for a missing image."""

    @classmethod
    def fit(cls, series: pl.Series, size: tuple[int, int] | None = None) -> Self:
        """Choose the images' usual height and width, or `size`, and grey if they all are."""
        present = series.drop_nulls()
        if present.is_empty():
            return cls(shape=(*(size or (1, 1)), 1), brightness=0.0)
        sample = present.gather_every(-(-len(present) // _SAMPLED_IMAGES)).to_list()
        sizes, swatches = zip(*spread(lambda cell: _survey(cell, series.name), sample), strict=True)
        if size is None:
            usual = np.median(sizes, axis=0)
            width, height = np.maximum(np.round(usual * min(1, LONGEST_SIDE / usual.max())), 1)
            size = int(height), int(width)
        pixels = np.stack(swatches)
        channels = 3 if np.ptp(pixels, axis=-1).any() else 1
        return cls(shape=(*size, channels), brightness=float(pixels.mean() / 255))

    def encode(self, cells: Sequence[bytes | str | None]) -> Floats:
        """One float32 row of pixels from 0 to 1 for each image file, or its base64."""
        height, width, channels = self.shape
        purpose = f"A matrix of {len(cells):,} images of {width} × {height} pixels"
        memory.require(4 * len(cells) * height * width * channels, purpose, "use fewer images")
        pixels = np.empty((len(cells), height * width * channels), np.float32)

        def fill(rows: slice) -> None:
            for row in range(rows.start, rows.stop):
                if (cell := cells[row]) is None:
                    pixels[row] = 255 * self.brightness
                    continue
                image, _ = _decode(cell, f"The image in row {row}", max(height, width))
                image = image.convert("L" if channels == 1 else "RGB")
                image = image.resize((width, height), Image.Resampling.BILINEAR)
                pixels[row] = np.frombuffer(image.tobytes(), np.uint8)
            pixels[rows] /= 255

        spread(fill, chunks(len(cells), _IMAGES_A_THREAD))
        return pixels

    def example(self) -> str:
        """A plain image of the right size, in base64."""
        file = io.BytesIO()
        Image.new("L", self.shape[1::-1], round(255 * self.brightness)).save(file, "PNG")
        return base64.b64encode(file.getvalue()).decode()


def check_pixels(cells: Sequence[bytes | str | None], limit: int) -> None:
    """Judge by the headers: a few kilobytes can stand for a second of decoding."""
    if len(cells) * MOST_PIXELS <= limit:
        return
    total = 0
    for cell in filter(None, cells):
        # Decoding will name such an image.
        with suppress(*_BROKEN_IMAGE, *_HUGE_IMAGE):
            total += math.prod(_opened(cell).size)
    if total > limit:
        raise TooLargeError(
            f"The images have {total:,} pixels in all, past the limit of {limit:,}: "
            "send fewer or smaller ones."
        )


def _opened(cell: bytes | str) -> Image.Image:
    """The image with only its header read."""
    data = base64.urlsafe_b64decode(cell.rpartition(",")[2]) if isinstance(cell, str) else cell
    image = Image.open(io.BytesIO(data), formats=FORMATS)
    if image.width * image.height > MOST_PIXELS:
        raise Image.DecompressionBombError
    return image


def _survey(cell: bytes | str, column: str) -> tuple[tuple[int, int], Floats]:
    """An image's full width and height, and a small copy in colour."""
    image, shrinkage = _decode(cell, f"An image in column {column!r}", LONGEST_SIDE)
    swatch = image.resize((16, 16), Image.Resampling.BOX).convert("RGB")
    return (round(image.width * shrinkage), round(image.height * shrinkage)), np.asarray(swatch)


def _decode(cell: bytes | str, subject: str, side: int) -> tuple[Image.Image, float]:
    """The image upright and opaque, in grey or RGB, and the factor by which it was shrunk.

    A JPEG is decoded at up to an eighth of its size, but no smaller than `side`.
    """
    try:
        image = _opened(cell)
        full_width = image.width
        image.draft(None, (side, side))
        shrinkage = full_width / image.width
        image.load()
        turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
        return _opaque(image if turn is None else image.transpose(turn)), shrinkage
    except _HUGE_IMAGE:
        raise TooLargeError(f"{subject} has over {MOST_PIXELS:,} pixels: shrink it.") from None
    except _BROKEN_IMAGE:
        form = " in base64" if isinstance(cell, str) else ""
        raise InvalidError(f"{subject} is not a whole PNG or JPEG file{form}.") from None


def _opaque(image: Image.Image) -> Image.Image:
    """The image as it looks on a white page, in 8 bits a channel."""
    if image.mode == "I;16":
        # Pillow's own conversion clips at 255 instead of scaling.
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        page = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(page, image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def read_archive(source: Path, limits: Limits) -> tuple[pl.DataFrame, list[str]]:
    """A zip's images in the order of their paths, labelled by folder, and notes on the reading.

    Class folders inside `train`, `validation` and `test` folders also give a `split` column.
    """
    try:
        with zipfile.ZipFile(source) as archive:
            _check_size(archive.infolist(), limits)
            files = [(_parts(entry), entry) for entry in archive.infolist() if not entry.is_dir()]
            files = sorted(files, key=lambda file: file[0])
            contents = [(parts, archive.read(entry)) for parts, entry in files if _wanted(parts)]
    except _BROKEN_ZIP as error:
        reason = "has a password" if "password" in str(error) else "is damaged"
        raise InvalidError(f"The zip archive {reason}: make it again as a plain zip.") from None

    check_pixels([data for _, data in contents], limits.pixels)
    images, broken = [], []
    for parts, data in contents:
        try:
            _decode(data, f"The image {'/'.join(parts)!r}", 1)
            images.append((parts, data))
        except InvalidError:
            broken.append(parts)
    if not images:
        found = f", only {_listed(broken)}" if broken else ""
        raise InvalidError(f"The zip archive holds no whole PNG or JPEG image{found}.")

    paths, cells = zip(*images, strict=True)
    columns, notes = _labels(paths)
    if broken:
        notes.append(f"Set aside as not a whole PNG or JPEG image: {_listed(broken)}.")
    frame = pl.DataFrame(columns, dict.fromkeys(columns, pl.String))
    return frame.insert_column(0, pl.Series("image", cells, pl.Binary)), notes


def _check_size(entries: list[zipfile.ZipInfo], limits: Limits) -> None:
    """Judge by the directory alone: zipfile never yields more than an entry declares."""
    if len(entries) > MOST_FILES:
        raise TooLargeError(f"The zip archive holds over {MOST_FILES:,} files: send fewer.")
    if (size := sum(entry.file_size for entry in entries)) > limits.document_bytes:
        raise TooLargeError(
            f"The zip archive unpacks to {size:,} bytes, past the limit of "
            f"{limits.document_bytes:,}: send fewer or smaller images."
        )


def _parts(entry: zipfile.ZipInfo) -> Parts:
    """The folders and name of a file, as its owner sees them."""
    name = entry.filename
    if not entry.flag_bits & _UTF8_NAME:
        # macOS writes UTF-8 without saying so.
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    name = unicodedata.normalize("NFC", name).replace("\\", "/")
    return tuple(part for part in name.split("/") if part not in ("", ".", ".."))


def _wanted(parts: Parts) -> bool:
    hidden = (part.startswith(".") or part.casefold() in _SYSTEM_NAMES for part in parts)
    return bool(parts) and not any(hidden)


def _labels(paths: Sequence[Parts]) -> tuple[dict[str, list[str | None]], list[str]]:
    """The `label` column, the `split` column if there is one, and notes."""
    depth = 0
    while len(_folders(paths, depth)) == 1 and _mostly_below(paths, depth + 1):
        depth += 1
    columns: dict[str, list[str | None]] = {"label": []}
    notes = []
    outer = {folder.casefold() for folder in _folders(paths, depth)}
    if outer <= _SPLITS.keys() and _folders(paths, depth + 1):
        columns["split"] = [_SPLITS[(_folder(path, depth) or "train").casefold()] for path in paths]
        notes.append("The folders around the class folders gave the column 'split'.")
        depth += 1
    columns["label"] = [_folder(path, depth) for path in paths]
    if loose := [path for path in paths if not _folder(path, depth)]:
        notes.append(f"Outside any class folder, so without a label: {_listed(loose)}.")
    if nested := [path for path in paths if _folder(path, depth + 1)]:
        notes.append(f"Labelled by the outer of several folders: {_listed(nested)}.")
    return columns, notes


def _folder(path: Parts, depth: int) -> str | None:
    return path[depth] if len(path) > depth + 1 else None


def _folders(paths: Sequence[Parts], depth: int) -> set[str]:
    return {folder for path in paths if (folder := _folder(path, depth))}


def _mostly_below(paths: Sequence[Parts], depth: int) -> bool:
    return 2 * sum(_folder(path, depth) is not None for path in paths) > len(paths)


def _listed(paths: Sequence[Parts]) -> str:
    names = ", ".join(repr("/".join(path)) for path in paths[:_NAMES_IN_A_NOTE])
    rest = len(paths) - _NAMES_IN_A_NOTE
    return f"{names} and {rest:,} more" if rest > 0 else names
