"""An imported ONNX graph as an estimator, so that it is served and measured like any other."""

import os
from collections.abc import Iterator
from functools import cached_property
from importlib.util import find_spec
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.special import expit, softmax

from algorithms.arrays import Array, Floats, Ints, Matrix
from algorithms.estimator import Estimator, Traits
from algorithms.features import Features
from algorithms.roles import Classifier, Regressor
from algorithms.stored import Stored, learned
from service.errors import InvalidError

_STANDARD_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")


def require_extra() -> None:
    """Refuse to go on unless the libraries for ONNX are installed."""
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise InvalidError(
            "ONNX needs an extra on each of the service's machines: pip install 'fitserve[onnx]'."
        )


class GraphInput(NamedTuple):
    """One input of a graph, and the columns of the encoded rows that fill it."""

    name: str
    dtype: str
    """The NumPy type of its elements, which is `object` for strings."""
    columns: list[int]
    is_vector: bool


class OnnxGraph(Stored, tag="onnx_graph"):
    """Runs a graph on encoded rows, in which a category is a code and a missing value is NaN."""

    content: Array
    """The bytes of the ONNX file."""
    inputs: list[GraphInput]
    levels: dict[int, list[str]]
    """For each column of strings, the string of each code."""
    output: str
    takes_batches: bool
    """False if the graph was exported for exactly one row."""

    def run(self, X: Floats) -> Floats:
        """Return the graph's output, as rows by values."""
        values = self.run_unchecked(X)
        if not np.isfinite(values).all():
            raise InvalidError(
                "The ONNX model gives no finite answer for a row: it may not take missing values."
            )
        return values

    def run_unchecked(self, X: Floats) -> Floats:
        if len(X) > 1 and not self.takes_batches:
            return np.concatenate([self.run_unchecked(row[None]) for row in X])
        feeds = {input[0]: self._tensor(X, *input) for input in self.inputs}
        session = self._session
        try:
            (values,) = session.run([self.output], feeds)
        except Exception as error:  # ONNX Runtime's errors share no narrower class.
            raise InvalidError(f"The ONNX model refuses these rows: {error!s:.400}") from error
        return np.asarray(values, np.float64).reshape(len(X), -1)

    def require_self_contained(self) -> None:
        """Refuse a graph that would read other files, or that needs custom operators."""
        require_extra()
        import onnx

        for part in _messages(onnx.load_from_string(self.content.tobytes())):
            if isinstance(part, onnx.TensorProto) and (part.external_data or part.data_location):
                raise InvalidError(
                    "The ONNX model keeps weights in external files: save it as one file."
                )
            if isinstance(part, onnx.NodeProto) and part.domain not in _STANDARD_DOMAINS:
                raise InvalidError(
                    f"The ONNX model uses the custom operator {part.op_type[:80]!r} of "
                    f"{part.domain[:80]!r}: only those of ai.onnx and ai.onnx.ml can run here."
                )

    def _tensor(
        self, X: Floats, name: str, dtype: str, columns: list[int], is_vector: bool
    ) -> Array:
        cells: Array = X if len(columns) == X.shape[1] else X[:, columns]
        if dtype == "object":
            codes = np.nan_to_num(cells, nan=-1).astype(int).T
            strings = [self._strings[at][own] for at, own in zip(columns, codes, strict=True)]
            cells = np.column_stack(strings)
        elif not dtype.startswith("float") and (cells != np.round(cells)).any():
            raise InvalidError(f"The ONNX input {name!r} takes only whole numbers, none missing.")
        return (cells[:, 0] if is_vector else cells).astype(dtype)

    @cached_property
    def _strings(self) -> dict[int, Array]:
        """Each column's levels, and then the empty string, which the code -1 finds."""
        return {at: np.array([*levels, ""], object) for at, levels in self.levels.items()}

    @cached_property
    def _session(self) -> Any:
        require_extra()
        # The variable must be set before ONNX Runtime starts. The call covers other builds.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        # Requests already run side by side, and each session's own threads would spin.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        # An arena would keep the memory of the largest request for as long as the model is loaded.
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.load_model_format", "ONNX")
        return onnxruntime.InferenceSession(
            self.content.tobytes(), options, providers=["CPUExecutionProvider"]
        )


def _messages(message: Any) -> Iterator[Any]:
    """Yield a protobuf message and all those inside it, such as the graphs of a branch."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _messages(inner)


class _OnnxEstimator(Estimator, tag="onnx_estimator"):
    graph_: OnnxGraph = learned()

    @property
    def traits(self) -> Traits:
        return Traits(raw=True, scale="none", tf_idf=False)

    def summary(self, features: Features) -> dict[str, Any]:
        return {"output": self.graph_.output}


class OnnxRegressor(_OnnxEstimator, Regressor, tag="onnx_regressor"):
    """A graph whose output is the prediction."""

    def values(self, X: Matrix) -> Floats:
        return self.graph_.run(X)[:, 0]


class OnnxClassifier(_OnnxEstimator, Classifier, tag="onnx_classifier"):
    """A graph with an output for each class, or with one for the second of two classes."""

    scale_: Literal["probability", "logit"] = learned()
    order_: Ints = learned()
    """For each of the sorted classes, its position among the graph's."""

    def probabilities(self, X: Matrix) -> Floats:
        values = self.graph_.run(X)
        if self.scale_ == "logit":
            values = expit(values) if values.shape[1] == 1 else softmax(values, axis=1)
        if values.shape[1] == 1:
            values = np.hstack([1 - values, values])
        # A sum in single precision can stray just past 0 or 1.
        return np.minimum(np.maximum(values.take(self.order_, axis=1), 0.0), 1.0)
