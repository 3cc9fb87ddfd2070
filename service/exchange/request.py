"""What a caller may say about a file to import."""

from typing import Literal

from pydantic import Field

from service.tasks.request import Body

Format = Literal["fitserve", "onnx"]
ONNX_FIELDS = ("columns", "target", "task", "classes", "positive")


class ModelImportRequest(Body):
    """The query of `POST /models/import`."""

    name: str
    """The model's name. A known name gets its next version."""
    promote: Literal["safe", "true", "false"] = "safe"
    """Whether it goes live. `safe` first compares it with the live version."""
    dataset: str | None = None
    """Labelled rows that it was not trained on, to measure it and to compare it on."""
    columns: str | None = Field(None, max_length=60_000)
    """For ONNX with one matrix input, the names of its columns in order, such as `a,b,c`."""
    target: str | None = Field(None, min_length=1, max_length=1000)
    """For ONNX, the column that it predicts. Default: that of the name's other versions."""
    task: Literal["classification", "regression"] | None = None
    """For ONNX, the task, if the graph's outputs leave it open."""
    classes: str | None = Field(None, max_length=60_000)
    """For ONNX, the classes in the order of the graph's probabilities, such as `no,yes`."""
    positive: str | None = None
    """For ONNX, the class that precision and recall speak of."""
