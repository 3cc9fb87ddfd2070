"""Turns image files of any size and colour mode into rows of pixels."""

import base64
import heapq
import io
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Self

import numpy as np
import polars as pl
from PIL import ExifTags, Image

from algorithms import memory
from algorithms.arrays import Floats
from algorithms.parallel import chunks, parallel_map, thread_count
from algorithms.stored import Stored
from service.errors import InvalidError, TooLargeError

FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP")
MAX_PIXELS = 80_000_000
MAX_REQUEST_PIXELS = 1_000_000_000
MAX_SIDE = 64
"""Larger images are shrunk to this many pixels on their longer side, unless a size is given."""

_SAMPLED_IMAGES = 256
_IMAGES_PER_THREAD = 64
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
_BROKEN_IMAGE = (OSError, ValueError, SyntaxError, EOFError, struct.error)


class ImageEncoding(Stored, tag="image_encoding"):
    """Brings images of any size and colour mode to one `shape`: height, width and channels."""

    shape: tuple[int, int, int]
    brightness: float
    """The mean pixel, which stands in for a missing image."""

    @classmethod
    def fit(cls, series: pl.Series, size: tuple[int, int] | None = None) -> Self:
        """Take `size`, or else the median height and width. Use one channel if all are grey."""
        present = series.drop_nulls()
        if present.is_empty():
            return cls(shape=(*(size or (1, 1)), 1), brightness=0.0)
        sample = present.gather_every(-(-len(present) // _SAMPLED_IMAGES)).to_list()
        sizes, swatches = zip(
            *parallel_map(lambda cell: _survey(cell, series.name), sample), strict=True
        )
        if size is None:
            usual = np.median(sizes, axis=0)
            width, height = np.maximum(np.round(usual * min(1, MAX_SIDE / usual.max())), 1)
            size = int(height), int(width)
        pixels = np.stack(swatches)
        channels = 3 if np.ptp(pixels, axis=-1).any() else 1
        return cls(shape=(*size, channels), brightness=float(pixels.mean() / 255))

    def encode(self, cells: Sequence[bytes | str | None]) -> Floats:
        """Make one float32 row of pixels from 0 to 1 for each image file, or its base64."""
        height, width, channels = self.shape
        purpose = f"A matrix of {len(cells):,} images of {width} × {height} pixels"
        memory.require(4 * len(cells) * height * width * channels, purpose, "use fewer images")
        pixels = np.empty((len(cells), height * width * channels), np.float32)

        def fill(rows: slice) -> None:
            for row in range(rows.start, rows.stop):
                if (cell := cells[row]) is None:
                    pixels[row] = 255 * self.brightness
                    continue
                image, _ = decode(cell, f"The image in row {row}", max(height, width))
                image = image.convert("L" if channels == 1 else "RGB")
                image = image.resize((width, height), Image.Resampling.BILINEAR)
                pixels[row] = np.frombuffer(image.tobytes(), np.uint8)
            pixels[rows] /= 255

        parallel_map(fill, chunks(len(cells), _IMAGES_PER_THREAD))
        return pixels

    def example(self) -> str:
        """Make a plain image of the right size, in base64."""
        file = io.BytesIO()
        Image.new("L", self.shape[1::-1], round(255 * self.brightness)).save(file, "PNG")
        return base64.b64encode(file.getvalue()).decode()


def check_pixels(cells: Sequence[bytes | str | None], limit: int) -> None:
    """Refuse too many pixels by the headers alone, since a small file can take long to decode."""
    if len(cells) * MAX_PIXELS <= limit:
        return
    total = sum(image.width * image.height for image in _headers(cells))
    if total > limit:
        raise TooLargeError(
            f"The images have {total:,} pixels in all, past the limit of {limit:,}: "
            "send fewer or smaller ones."
        )


def decoding_bytes(cells: Sequence[bytes | str | None]) -> int:
    """Estimate, from their headers, the most memory that decoding these images takes at once."""
    sizes = []
    for image in _headers(cells):
        image.draft(None, (MAX_SIDE, MAX_SIDE))
        # Pillow holds a colour pixel in four bytes, and each conversion makes a copy.
        per_pixel = 16 if image.has_transparency_data else 5 if image.mode == "L" else 8
        sizes.append(per_pixel * image.width * image.height)
    threads = min(thread_count(), len(chunks(len(cells), _IMAGES_PER_THREAD)))
    return sum(heapq.nlargest(threads, sizes))


def _headers(cells: Sequence[bytes | str | None]) -> Iterator[Image.Image]:
    """Open each image without decoding it. Skip a bad one, which `decode` will refuse by name."""
    for cell in filter(None, cells):
        with suppress(*_BROKEN_IMAGE, *_HUGE_IMAGE):
            yield _opened(cell)


def _opened(cell: bytes | str) -> Image.Image:
    """Open an image, and read only its header."""
    data = base64.urlsafe_b64decode(cell.rpartition(",")[2]) if isinstance(cell, str) else cell
    image = Image.open(io.BytesIO(data), formats=FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    return image


def _survey(cell: bytes | str, column: str) -> tuple[tuple[int, int], Floats]:
    """Return an image's full width and height, and a small copy in colour."""
    image, shrinkage = decode(cell, f"An image in column {column!r}", MAX_SIDE)
    swatch = image.resize((16, 16), Image.Resampling.BOX).convert("RGB")
    return (round(image.width * shrinkage), round(image.height * shrinkage)), np.asarray(swatch)


def decode(cell: bytes | str, subject: str, side: int) -> tuple[Image.Image, float]:
    """Return the image upright and opaque, in grey or RGB, and the factor by which it shrank.

    A JPEG is decoded at up to an eighth of its size, but no smaller than `side`.
    """
    try:
        image = _opened(cell)
        full_width = image.width
        image.draft(None, (side, side))
        shrinkage = full_width / image.width
        image.load()
        turn = None
        with suppress(*_BROKEN_IMAGE, TypeError):  # Damaged EXIF data leaves the pixels sound.
            turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
        return _opaque(image if turn is None else image.transpose(turn)), shrinkage
    except _HUGE_IMAGE:
        raise TooLargeError(f"{subject} has over {MAX_PIXELS:,} pixels: shrink it.") from None
    except _BROKEN_IMAGE:
        form = " in base64" if isinstance(cell, str) else ""
        raise InvalidError(f"{subject} is not a whole PNG or JPEG file{form}.") from None


def _opaque(image: Image.Image) -> Image.Image:
    """Return the image as it looks on a white page, in 8 bits a channel."""
    if image.mode == "I;16":
        # Pillow's own conversion clips at 255 instead of scaling.
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        page = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(page, image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")
