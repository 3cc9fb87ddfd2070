"""Every task by its name in the API. A line here enrols a task."""

from typing import TYPE_CHECKING, Literal

# Each class is imported when first needed, since it brings its algorithms' kernels with it. A
# table whose columns fit the roles of two tasks is given to the one that comes first.
TASK_CLASSES = {
    "regression": "tabular.regression:Regression",
    "classification": "tabular.classification:Classification",
    "multilabel": "tabular.multilabel:MultiLabelling",
    "clustering": "tabular.clustering:Clustering",
    "projection": "tabular.projection:Projection",
    "anomaly": "tabular.anomaly:AnomalyDetection",
    "link_prediction": "link_prediction.task:LinkPrediction",
    "policy": "policy.task:PolicyTask",
    "recommendation": "recommendation.task:Recommendation",
    "sequence": "sequence.task:SequenceTask",
    "inference": "inference.task:Inference",
    "forecast": "forecast.task:ForecastTask",
}

if TYPE_CHECKING:
    TaskName = str
else:
    TaskName = Literal[*TASK_CLASSES]
