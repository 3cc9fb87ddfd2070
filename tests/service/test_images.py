"""Images and neural networks through a real server."""

import base64
import io
import zipfile

import numpy as np
import polars as pl
import pytest
from PIL import Image, ImageDraw

from tests.servers import unique
from tests.shared_data import public_file

SHAPES = ["cross", "disc"]


def drawing(shape, seed):
    """A dark shape somewhere on a light page, in one of several sizes, modes and formats."""
    rng = np.random.default_rng(seed)
    image = Image.new("RGB", (64, 64), tuple(rng.integers(200, 256, 3)))
    (left, top), ink = rng.integers(2, 26, 2).tolist(), tuple(rng.integers(0, 90, 3))
    right, bottom, pen = left + 36, top + 36, ImageDraw.Draw(image)
    if shape == "disc":
        pen.ellipse([left, top, right, bottom], ink)
    else:
        pen.line([left, top, right, bottom], ink, 6)
        pen.line([left, bottom, right, top], ink, 6)
    size = [(14, 14), (16, 16), (40, 30)][seed % 3]
    mode, format = [("RGB", "JPEG"), ("RGBA", "PNG"), ("L", "PNG"), ("P", "PNG")][seed % 4]
    image.resize(size).convert(mode).save(file := io.BytesIO(), format)
    return file.getvalue()


def row(file):
    return {"image": base64.b64encode(file).decode()}


@pytest.fixture(scope="module")
def drawings(server):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for seed in range(100):
            shape = SHAPES[seed % 5 % 2]
            archive.writestr(f"drawings/{shape}/{seed}.png", drawing(shape, seed))
        archive.writestr("drawings/disc/cut.png", drawing("disc", 1)[:60])
        archive.writestr("__MACOSX/drawings/disc/._1.png", b"\0")
    return server.upload(packed.getvalue())


@pytest.fixture(scope="module")
def model(server, drawings):
    return server.train(drawings, algorithm="cnn", target="label", params={"iterations": 20})


def test_a_zip_of_class_folders_is_a_dataset_that_names_its_broken_image(drawings):
    assert drawings["rows"] == 100
    columns = [(column["name"], column["type"]) for column in drawings["columns"]]
    assert columns == [("image", "image"), ("label", "category")]
    assert any("drawings/disc/cut.png" in note for note in drawings["notes"])


def test_new_images_are_classified_from_base64(server, model):
    truth = SHAPES * 20
    answer = server.predict(
        model, [row(drawing(shape, 500 + at)) for at, shape in enumerate(truth)]
    )
    assert answer["classes"] == SHAPES
    assert np.mean(np.array(answer["predictions"]) == truth) >= 0.95
    assert model["summary"]["shape"] == [16, 16, 3]
    assert len(model["summary"]["cost_curve"]) == 20
    assert server.post("/predict", json=model["example"]).status_code == 200


@pytest.mark.parametrize("bad", [row(b"not an image"), {"image": "cat.png"}, {"image": 7}])
def test_a_bad_image_in_a_request_is_named_by_its_row(server, model, bad):
    body = {"model": model["ref"], "rows": [row(drawing("disc", 0)), bad]}
    assert "row 1" in server.checked(server.post("/predict", json=body), 422)["detail"].lower()


def test_image_files_are_resized_to_the_shape_that_is_asked_for(server, drawings):
    layers = [{"type": "convolution", "filters": 2, "stride": 4}, {"type": "tanh"}]
    params = {"shape": [80, 72], "layers": layers, "iterations": 1, "flip": True}
    model = server.train(drawings, name=unique(), algorithm="cnn", target="label", params=params)
    assert model["summary"]["shape"] == [80, 72, 3]


def test_pixel_columns_with_a_constant_border_train_by_their_shape(server):
    rng, upright = np.random.default_rng(0), np.arange(120) % 2
    images = rng.integers(0, 60, (120, 8, 10))
    for image, turned, place in zip(images, upright, rng.integers(1, 7, 120), strict=True):
        (image.T if turned else image)[place] = 255
    images[:, 0] = 0
    pixels = pl.DataFrame(images.reshape(120, -1), [f"pixel{at}" for at in range(80)])
    dataset = server.upload(pixels[:100].with_columns(upright=upright[:100]))
    params = {"shape": [8, 10], "iterations": 15}
    model = server.train(dataset, algorithm="cnn", target="upright", params=params)
    assert server.predict(model, pixels[100:].to_dicts())["predictions"] == upright[100:].tolist()


def test_a_mistyped_layer_is_refused_at_once(server, drawings):
    params = {"layers": [{"type": "convolution", "filter": 8}]}
    body = {"dataset": drawings["ref"], "algorithm": "cnn", "target": "label", "params": params}
    assert (
        "did you mean 'filters'" in server.checked(server.post("/train", json=body), 422)["detail"]
    )


def test_a_network_too_large_for_the_job_fails_with_the_estimate(server, drawings):
    params = {"layers": [{"type": "dense", "units": 1_000_000}] * 2}
    body = {"name": unique(), "algorithm": "cnn", "target": "label", "params": params}
    job = server.job("/train", dataset=drawings["ref"], **body)
    assert job["status"] == "failed"
    assert "MB, but the job may use" in job["error"]


@pytest.mark.slow
def test_the_default_autoencoder_rebuilds_digits_better_than_pca(server):
    digits = pl.read_csv(public_file("mnist_5k.csv.gz")).drop("label")
    digits = digits.sample(fraction=1, shuffle=True, seed=0)
    dataset, fresh = server.upload(digits[:2000]), digits[-200:]
    errors = {}
    for algorithm in ("autoencoder", "pca"):
        model = server.train(dataset, algorithm=algorithm, params={"components": 16})
        rebuilt = server.predict(model, fresh.to_dicts(), reconstruct=True)["reconstructions"]
        rebuilt = pl.DataFrame(rebuilt)
        errors[algorithm] = np.mean((rebuilt.to_numpy() - fresh[rebuilt.columns].to_numpy()) ** 2)
    assert errors["autoencoder"] < 0.9 * errors["pca"], errors
