"""The Open Inference Protocol through Triton's own client, and MLflow's scoring protocol."""

import gzip
import io
import json
import os
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from tritonclient.http import InferenceServerClient, InferInput, InferRequestedOutput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, triton_to_np_dtype

from tests.servers import PATIENCE, unavailable
from tests.service.every_task import TASKS, rows_for, train_for
from tests.service.lines import train_line

CSV, PARQUET = {"content-type": "text/csv"}, {"content-type": "application/vnd.apache.parquet"}


@pytest.fixture(scope="module")
def model_of(server):
    return cache(lambda task: train_for(server, task)["name"])


@pytest.fixture(scope="module")
def triton(server):
    with InferenceServerClient(server.url.removeprefix("http://"), network_timeout=PATIENCE) as it:
        yield it


@pytest.fixture(scope="module")
def plane(server):
    """y = a + 10 b + 100 c."""
    X = np.random.default_rng(1).uniform(0, 5, (60, 3))
    table = dict(zip("abc", X.T, strict=True)) | {"y": X @ [1, 10, 100]}
    body = {"algorithm": "linear_regression", "target": "y", "params": {"l2": 0}}
    return server.train(server.upload(table), **body)["name"]


def tensor(name, array, binary=True, datatype=None):
    made = InferInput(name, list(array.shape), datatype or np_to_triton_dtype(array.dtype))
    return made.set_data_from_numpy(array, binary_data=binary)


def columns_of(rows):
    return {name: [row[name] for row in rows] for name in rows[0]}


def as_text(cell):
    return json.dumps(cell) if isinstance(cell, list) else cell


def tensors_for(metadata, rows, binary):
    """Built from the model's metadata alone, as a generic client would."""
    tensors = []
    for input in metadata["inputs"]:
        cells = columns_of(rows)[input["name"]]
        if input["datatype"] == "BYTES":
            cells = [as_text(cell) or "" for cell in cells]
        array = np.array(cells, triton_to_np_dtype(input["datatype"]))
        tensors.append(tensor(input["name"], array, binary))
    return tensors


def decoded(result):
    """An inference result in the form of `/predict`'s answer."""
    outputs = {}
    for output in result.get_response()["outputs"]:
        values = result.as_numpy(output["name"]).tolist()
        if output["datatype"] == "BYTES":
            values = [value.decode() if isinstance(value, bytes) else value for value in values]
        if output.get("parameters", {}).get("content_type") == "pd_json":
            values = list(map(json.loads, values))
        outputs[output["name"]] = values
    return outputs


def close(value):
    """Equal to it, with floats to single precision at any depth."""
    if isinstance(value, list):
        return list(map(close, value))
    if isinstance(value, dict):
        return {key: close(inner) for key, inner in value.items()}
    return pytest.approx(value, rel=1e-6) if isinstance(value, float) else value


def batch_predictions(server, model, rows):
    job = server.job(
        "/predict/batch", model=model, dataset=server.upload(json.dumps(rows))["ref"], seed=1
    )
    assert job["status"] == "succeeded", job["error"]
    return server.get(f"/datasets/{job['result']['dataset']}/rows").json()["items"]


def as_batch_row(prediction):
    """How a table holds a prediction, by the manual."""
    if isinstance(prediction, dict):
        return {f"prediction_{key}": value for key, value in prediction.items()}
    if isinstance(prediction, list) and prediction and isinstance(prediction[0], float):
        return {f"prediction_{at}": value for at, value in enumerate(prediction)}
    return {"prediction": prediction}


def from_json_text(cell):
    return json.loads(cell) if isinstance(cell, str) and cell[0] in "[-0123456789" else cell


@pytest.mark.parametrize(
    "task",
    [
        task
        if task in ("classification", "regression")
        else pytest.param(task, marks=pytest.mark.slow)
        for task in TASKS
    ],
)
def test_the_same_rows_get_the_same_answers_by_every_way_in(server, triton, model_of, task):
    model, rows = model_of(task), rows_for(task)
    expected = server.predict(model, rows, seed=1)

    metadata = triton.get_model_metadata(model)
    names = [output["name"] for output in metadata["outputs"]]
    assert names == [
        key for key, value in expected.items() if type(value) is list and key != "warnings"
    ]
    for binary in (True, False):
        result = triton.infer(
            model,
            tensors_for(metadata, rows, binary),
            outputs=[InferRequestedOutput(name, binary) for name in names],
            parameters={"seed": 1},
        )
        assert decoded(result) == close({name: expected[name] for name in names})

    body = {"dataframe_records": rows, "params": {"seed": 1}}
    assert server.post(f"/models/{model}/invocations", json=body).json() == expected

    stored = batch_predictions(server, model, rows)
    for row, prediction in zip(stored, expected["predictions"], strict=True):
        wanted = as_batch_row(prediction)
        assert {name: from_json_text(row[name]) for name in wanted} == close(wanted)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.uint8, np.int64])
@pytest.mark.parametrize("binary", [True, False])
def test_a_matrix_is_read_in_the_order_of_the_inputs(triton, plane, dtype, binary):
    X = np.random.default_rng(2).integers(0, 5, (1000, 3))
    result = triton.infer(plane, [tensor("input", X.astype(dtype), binary)])
    np.testing.assert_allclose(result.as_numpy("predictions"), X @ [1, 10, 100], atol=1e-3)


def test_brain_floats_are_the_top_half_of_a_float(server, plane):
    matrix = {"name": "m", "shape": [1, 3], "datatype": "BF16"}
    head = json.dumps({"inputs": [matrix | {"parameters": {"binary_data_size": 6}}]}).encode()
    answer = server.post(
        f"/v2/models/{plane}/infer",
        content=head + bytes.fromhex("803f 0040 4040"),
        headers={"inference-header-content-length": str(len(head))},
    )
    assert answer.json()["outputs"][0]["data"] == [pytest.approx(321)]


@pytest.mark.slow
def test_sequences_of_one_length_may_be_a_matrix(server, triton, model_of):
    model, visits = model_of("sequence"), [["home", "search"], ["cart", "pay"]]
    expected = server.predict(model, [{"observations": visit} for visit in visits])
    answer = decoded(triton.infer(model, [tensor("observations", np.array(visits, object))]))
    assert answer["log_likelihoods"] == expected["log_likelihoods"]


@pytest.mark.parametrize("coding", ["gzip", "deflate"])
def test_columns_may_mix_forms_and_be_compressed(triton, plane, coding):
    inputs = [
        tensor("c", np.array([[3], [1]], np.int32)),
        tensor("a", np.array([1.0, 4.0]), binary=False),
        tensor("b", np.array(["2", "0.5"], object)),
    ]
    result = triton.infer(
        plane,
        inputs,
        request_id="mine",
        request_compression_algorithm=coding,
        response_compression_algorithm="gzip",
    )
    assert decoded(result) == {"predictions": close([321.0, 109.0])}
    assert result.get_response()["id"] == "mine"


def test_health_metadata_and_versions(server, triton):
    name = train_line(server, 2)["name"]
    train_line(server, 3, name)
    assert server.get("/v2/health/live").json() == {"live": True}
    assert server.get("/v2/health/ready").json() == {"ready": True}
    assert triton.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    assert [triton.is_model_ready(name, v) for v in ("", "2", "3")] == [True, True, False]
    assert triton.get_model_metadata(name, "1") == {
        "name": name,
        "versions": ["1", "2"],
        "platform": "fitserve",
        "inputs": [{"name": "x", "datatype": "FP64", "shape": [-1]}],
        "outputs": [{"name": "predictions", "datatype": "FP64", "shape": [-1]}],
    }
    for version, slope in (("1", 2), ("2", 3)):
        result = triton.infer(name, [tensor("any", np.ones((1, 1)))], version)
        assert result.get_response()["model_version"] == version
        assert result.as_numpy("predictions") == pytest.approx([slope], abs=0.01)
    with pytest.raises(InferenceServerException, match=r"\[404\] There is no model named 'absent'"):
        triton.infer("absent", [tensor("x", np.ones(1))])


def test_options_and_warnings_travel_as_parameters(server, triton, model_of):
    model, rows = model_of("classification"), [{"plan": "gold", "months": 3, "fee": 20.5}]
    expected = server.predict(model, rows, explain=True)
    inputs = tensors_for(triton.get_model_metadata(model), rows, binary=True)
    result = triton.infer(model, inputs, priority=3, parameters={"explain": True, "trace": "on"})
    assert decoded(result)["contributions"] == expected["contributions"]
    assert result.get_response()["parameters"]["warnings"] == expected["warnings"][0]


@pytest.mark.parametrize(
    ("change", "binary", "cause"),
    [
        ({"shape": [2, 3]}, None, "needs 6 elements, not 3"),
        ({"shape": [3, 1]}, None, "needs 3 cells, not 1"),
        ({"shape": [9, 0], "data": []}, None, "is empty"),
        ({"shape": [2, 3], "data": [[1, 2], [3, 4, 5, 6]]}, None, "nested in another way"),
        ({"data": [1, "two", 3]}, None, "In row 0, column 'b', 'two' is not a finite number"),
        ({"data": None}, None, "needs an array"),
        ({"datatype": "FP31"}, None, "did you mean"),
        ({"name": "a", "shape": [3]}, None, "lack the columns 'b', 'c'"),
        ({"parameters": {"binary_data_size": 12}}, bytes(11), "add up to 12 bytes, but 11"),
        ({"parameters": {"binary_data_size": 8}}, bytes(8), "needs 12 bytes, not 8"),
        ({"parameters": {"binary_data_size": 12}}, bytes(10) + b"\x80\x7f", "inf is not a finite"),
        ({"datatype": "BYTES", "parameters": {"binary_data_size": 5}}, b"\x09\0\0\0a", "lengths"),
    ],
)
def test_a_bad_tensor_is_refused_with_its_cause(server, plane, change, binary, cause):
    matrix = {"name": "m", "shape": [1, 3], "datatype": "FP32", "data": [1, 2, 3]}
    head = json.dumps({"inputs": [matrix | change]}).encode()
    answer = server.post(
        f"/v2/models/{plane}/infer",
        content=head + (binary or b""),
        headers={"inference-header-content-length": str(len(head))},
    )
    assert (answer.status_code, list(answer.json())) == (400, ["error"])
    assert cause in answer.json()["error"]


@pytest.mark.parametrize("path", ["/v2/models/{}/infer", "/models/{}/invocations"])
def test_a_compressed_body_is_held_to_the_size_limit(server, plane, path):
    def status(content, coding="gzip"):
        headers = {"content-encoding": coding}
        return server.post(path.format(plane), content=content, headers=headers).status_code

    assert status(gzip.compress(bytes(40 * 2**20), 1)) == 413
    assert status(gzip.compress(b"{}")[:-3]) == 400
    assert status(b"{}", "br") == 415


@pytest.mark.parametrize(
    "body",
    [
        {"dataframe_split": {"columns": list("cba"), "data": [[3, 2, 1]], "index": [7]}},
        {"dataframe_split": {"columns": [0, 1, 2], "data": [[1, 2, 3]]}},
        {"dataframe_split": {"data": [[1, 2, 3]]}},
        {"dataframe_records": [{"c": 3, "b": 2, "a": 1}], "params": {"theirs": 1}},
        {"instances": [[1, 2, 3]]},
        {"inputs": {"a": [1], "b": [2], "c": [3]}},
        {"inputs": {"a": 1, "b": 2, "c": 3}},
    ],
)
def test_every_json_form_of_an_invocation_is_read(server, plane, body):
    answer = server.post(f"/models/{plane}/invocations", json=body)
    assert answer.json() == {"predictions": [pytest.approx(321)]}


def test_files_are_read_by_the_models_rules(server):
    table = {"code": ["NA", "007", "7", "EU"] * 20, "y": [1.5, 10.5, 100.5, 1000.5] * 20}
    model = server.train(server.upload(table), algorithm="linear_regression", target="y")["name"]
    for codes, prices in ((["NA", "EU"], [1.5, 1000.5]), (["007", "7"], [10.5, 100.5])):
        frame, parquet = pl.DataFrame({"code": codes}), io.BytesIO()
        frame.write_parquet(parquet)
        for content, headers in ((frame.write_csv() + "\n", CSV), (parquet.getvalue(), PARQUET)):
            answer = server.post(f"/models/{model}/invocations", content=content, headers=headers)
            assert answer.json() == {"predictions": pytest.approx(prices, abs=1)}


@pytest.mark.parametrize(
    ("request_", "status", "cause"),
    [
        ({"json": {}}, 400, "exactly one of"),
        ({"json": {"inputs": [[1, 2, 3]], "instances": [[1, 2, 3]]}}, 400, "exactly one of"),
        ({"json": {"inputs": []}}, 400, "no rows"),
        ({"json": {"inputs": [[1, 2]]}}, 400, "'a', 'b', 'c'"),
        ({"json": {"inputs": {"a": [1], "b": [2, 2], "c": [3]}}}, 400, "'b' has 2 cells"),
        ({"content": "a,b,c\n1,2,3\n1,x,3\n", "headers": CSV}, 400, "In row 1, column 'b'"),
        ({"content": "a,b,c\n1,2,3\n,,\n4,5,6\n", "headers": CSV}, 400, "as empty: line 3"),
        ({"content": b"PAR1\x15 cut short", "headers": PARQUET}, 400, "Parquet"),
        ({"content": "<a/>", "headers": {"content-type": "text/xml"}}, 415, "text/csv"),
    ],
)
def test_a_bad_invocation_is_refused_in_mlflows_form(server, plane, request_, status, cause):
    answer = server.post(f"/models/{plane}/invocations", **request_)
    assert (answer.status_code, answer.json()["error_code"]) == (status, "BAD_REQUEST")
    assert cause in answer.json()["message"]


def test_ping_says_whether_the_model_is_there(server, plane):
    assert server.get(f"/models/{plane}/ping").status_code == 200
    assert server.get("/models/absent/ping").json()["error_code"] == "RESOURCE_DOES_NOT_EXIST"


@pytest.mark.slow
def test_mlservers_codecs_and_mlflows_client_read_the_answers(server, model_of, plane):
    if not (python := os.environ.get("FITSERVE_TEST_CLIENTS")):
        unavailable("FITSERVE_TEST_CLIENTS names no Python with MLServer and MLflow")
    model, rows = model_of("classification"), rows_for("classification")[:2]
    script = Path(__file__).with_name("foreign_clients.py")
    run = subprocess.run(
        [python, "-I", script, server.url, model, json.dumps(rows), plane],
        env={"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "1"},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert run.returncode == 0, run.stderr
    expected = server.predict(model, rows)
    no, yes = map(list, zip(*expected["probabilities"], strict=True))
    labels = expected["predictions"]
    assert json.loads(run.stdout) == {
        "mlserver frame": {"predictions": labels, "probabilities_no": no, "probabilities_yes": yes},
        "mlserver array": close([321.0, 4.0]),
        "mlflow frame": labels,
        "mlflow array": close([321.0, 4.0]),
    }
