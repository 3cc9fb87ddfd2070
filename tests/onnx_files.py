"""Makes ONNX files for tests, and runs them in ONNX Runtime itself."""

import os
import warnings

import numpy as np
from onnx import TensorProto, helper, numpy_helper

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def run_onnx(content, rows):
    """Give the outputs, by name, of a graph with one input for each column."""
    import onnxruntime

    session, feeds = onnxruntime.InferenceSession(content), {}
    for input in session.get_inputs():
        cells = [[row[input.name]] for row in rows]
        if input.type == "tensor(string)":
            feeds[input.name] = np.array([[cell or ""] for (cell,) in cells], object)
        else:
            feeds[input.name] = np.array(cells, "f8" if "double" in input.type else "f4")
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def from_sklearn(estimator, example, **options):
    with warnings.catch_warnings(action="ignore"):
        from skl2onnx import to_onnx

        return to_onnx(estimator, example, **options).SerializeToString()


def dense_layer(weights, rows="rows", then="Identity", domain=""):
    """Build x·W as PyTorch exports a layer: a Gemm, for a fixed or a varying number of rows."""
    inputs, outputs = np.shape(weights)
    graph = helper.make_graph(
        [
            helper.make_node("Gemm", ["x", "W"], ["h"], transB=1),
            helper.make_node(then, ["h"], ["out"], domain=domain),
        ],
        "layer",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [rows, inputs])],
        [helper.make_tensor_value_info("out", TensorProto.FLOAT, [rows, outputs])],
        [numpy_helper.from_array(np.array(weights, np.float32).T, "W")],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
