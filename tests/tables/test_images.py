"""Zips of images as people make them, and the pixels that they become."""

import base64
import io
import struct
import zipfile
import zlib

import numpy as np
import polars as pl
import pytest
from PIL import ExifTags, Image, ImageOps

from algorithms.stored import flatten, restore
from service.errors import InvalidError, TooLargeError
from service.limits import Limits
from service.tables.cells import Input, RowCells
from service.tables.files.archive import read_archive
from service.tables.images import ImageEncoding
from service.tables.matrix.column_encoders import ImageEncoder
from service.tables.rules import Rule

GREY = np.random.default_rng(0).integers(256, size=(6, 8), dtype=np.uint8)


def saved(image, format="PNG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def plain(size=(8, 6), colour="red", format="PNG"):
    return saved(Image.new("RGB", size, colour), format)


def claiming(side):
    """A small PNG whose header claims to be this large."""
    header = b"IHDR" + struct.pack(">II", side, side) + plain()[24:29]
    return plain()[:12] + header + struct.pack(">I", zlib.crc32(header)) + plain()[33:]


def fitted(*files, size=None):
    return ImageEncoding.fit(pl.Series("image", files, pl.Binary), size)


@pytest.fixture
def read(tmp_path):
    def read(files, limits=None, change=bytes):
        with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            for name in files:
                archive.writestr(name, files[name] if isinstance(files, dict) else plain())
        (path := tmp_path / "images.zip").write_bytes(change(packed.getvalue()))
        return read_archive(path, limits or Limits())

    return read


@pytest.mark.parametrize("around", ["", "pets/", "Downloads/pets 2/", "./", "pets\\", "train/"])
def test_folders_are_labels_whatever_encloses_them(read, around):
    cat, dog = plain(colour="red"), plain(colour="blue", format="JPEG")
    frame, notes = read(
        {
            f"{around}dog/1.JPG": dog,
            f"{around}007/": b"",
            f"{around}007/1.png": cat,
            f"{around}007/.DS_Store": b"\0",
            f"{around}007/Thumbs.db": b"\0",
            f"{around}dog/.ipynb_checkpoints/1.png": cat,
            f"__MACOSX/{around}dog/._1.JPG": b"\0",
        }
    )
    assert frame.to_dict(as_series=False) == {"image": [cat, dog], "label": ["007", "dog"]}
    assert notes == []


def test_train_and_test_folders_become_a_split_column(read):
    frame, _ = read(
        ["all/Train/a/1.png", "all/Train/b/1.png", "all/test/a/1.png", "all/val/b/1.png"]
    )
    pairs = [("a", "train"), ("b", "train"), ("a", "test"), ("b", "validation")]
    assert frame.select("label", "split").rows() == pairs


def test_images_outside_or_deep_inside_class_folders_are_kept_and_named(read):
    frame, notes = read(["cover.png", "all/a/1.png", "all/a/old/1.png", "all/b/1.png"])
    assert frame["label"].to_list() == ["a", "a", "b", None]
    assert "'cover.png'" in notes[0]
    assert "'all/a/old/1.png'" in notes[1]


def test_a_name_from_a_mac_is_spelled_as_its_owner_sees_it(read):
    decomposed = "cafe\u0301".encode()
    frame, _ = read(["XXXXXX/1.png", "thé/1.png"], change=lambda z: z.replace(b"X" * 6, decomposed))
    assert frame["label"].to_list() == ["caf\u00e9", "thé"]


def test_broken_images_are_named_and_the_rest_kept(read):
    photo = saved(Image.fromarray(GREY).resize((200, 200)), "JPEG")
    files = {"a/good.jpg": photo, "a/cut.jpg": photo[:-500], "b/empty.png": b"", "b/a.txt": b"hi"}
    frame, [note] = read(files)
    assert frame["image"].to_list() == [photo]
    assert all(name in note for name in ("a/cut.jpg", "b/empty.png", "b/a.txt"))


def test_an_archive_that_cannot_be_used_says_why(read):
    with pytest.raises(InvalidError, match=r"no whole PNG or JPEG image, only 'a/1.heic'"):
        read({"a/1.heic": b"?"})
    with pytest.raises(InvalidError, match="is damaged"):
        read(["a/1.png"], change=lambda zipped: zipped[:-30])
    with pytest.raises(TooLargeError, match="unpacks to 2,000 bytes"):
        read({"a/1.png": bytes(2000)}, Limits(document_bytes=1000))


@pytest.mark.parametrize("side", [9000, 10_000, 60_000])
def test_an_oversized_image_is_refused_by_its_header(read, side):
    with pytest.raises(TooLargeError, match=r"'a/huge.png' has over 80,000,000 pixels"):
        read({"a/huge.png": claiming(side)})
    with pytest.raises(TooLargeError, match="row 0"):
        fitted(plain()).encode([claiming(side)])


def test_the_common_shape_is_the_usual_one_within_a_bound():
    greys = [plain(size, "grey") for size in [(30, 20), (30, 20), (500, 900)]]
    assert fitted(*greys, None).shape == (20, 30, 1)
    assert fitted(*greys[:2], plain((30, 20), "red")).shape == (20, 30, 3)
    assert fitted(plain((1600, 1200), format="JPEG")).shape == (48, 64, 3)
    assert fitted(plain(), size=(227, 227)).shape == (227, 227, 3)


def test_pixels_run_row_by_row_with_their_channels_together():
    colours = np.dstack([GREY, GREY[::-1], 255 - GREY])
    file = saved(Image.fromarray(colours))
    pixels = fitted(file).encode([file])
    assert pixels.dtype == np.float32
    np.testing.assert_allclose(pixels, colours.reshape(1, -1) / 255, atol=1e-7)


def test_every_way_of_saving_an_image_gives_the_same_pixels():
    image = Image.fromarray(GREY)
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    ink = Image.merge("LA", [Image.new("L", image.size), Image.fromarray(255 - GREY)])
    text = base64.b64encode(saved(image)).decode()
    cells = [
        *(saved(image.convert(mode)) for mode in ("RGB", "RGBA", "P", "LA")),
        saved(Image.fromarray(GREY.astype(np.uint16) * 257)),
        saved(ink),
        saved(Image.fromarray(np.rot90(GREY)), exif=exif),
        saved(Image.fromarray(np.rot90(GREY)), "JPEG", exif=exif, quality=100),
        saved(image.convert("CMYK"), "JPEG", quality=100),
        text,
        f"data:image/png;base64,{text}",
        base64.encodebytes(saved(image)).decode(),
    ]
    pixels = fitted(saved(image)).encode(cells * 10)
    np.testing.assert_allclose(pixels, np.tile(GREY.ravel() / 255, (120, 1)), atol=0.01)


@pytest.mark.parametrize("orientation", range(10))
def test_each_exif_orientation_is_undone_as_pillow_would(orientation):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = orientation
    file = saved(Image.fromarray(GREY), exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
    np.testing.assert_allclose(fitted(file).encode([file])[0], upright.ravel() / 255, atol=1e-7)


def test_a_missing_image_and_the_example_are_plain_and_of_mean_brightness():
    encoding = restore(*flatten(fitted(plain(colour=(51, 51, 51)))))
    np.testing.assert_allclose(encoding.encode([None, encoding.example()]), np.full((2, 48), 0.2))


@pytest.mark.parametrize("cell", ["cat.png", "", "é", "aGVsbG8=", plain()[:45]])
def test_a_cell_that_is_no_image_is_refused_by_its_row(cell):
    with pytest.raises(InvalidError, match="row 1 is not a whole PNG or JPEG file"):
        fitted(plain()).encode([plain(), cell])


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
def test_a_damaged_file_gives_pixels_or_a_clear_error():
    rng, encoding, refused = np.random.default_rng(1), fitted(plain()), 0
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    exif[ExifTags.Base.Make], exif[ExifTags.Base.XResolution] = "A camera", 72.0
    for format in ("PNG", "JPEG", "GIF", "WEBP", "BMP"):
        whole = np.frombuffer(saved(Image.fromarray(GREY), format, exif=exif), np.uint8)
        for _ in range(200):
            damaged = whole.copy()
            damaged[rng.integers(len(whole))] ^= 1 << rng.integers(8)
            try:
                assert np.isfinite(encoding.encode([damaged.tobytes()])).all()
            except (InvalidError, TooLargeError):
                refused += 1
    assert 100 < refused < 900


def test_many_large_images_are_refused_by_their_headers(read):
    with pytest.raises(TooLargeError, match="12,800,000,000 pixels in all"):
        read({f"a/{number}.png": claiming(8000) for number in range(200)})
    input = Input(name="image", type="image", rule=Rule(type="image"))
    coding = ImageEncoder(input=input, typical=None, images=fitted(plain()))
    row = {"image": base64.b64encode(claiming(8000)).decode()}
    with pytest.raises(TooLargeError, match="1,024,000,000 pixels in all"):
        coding.encode(RowCells([row] * 16))
