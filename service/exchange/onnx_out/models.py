"""Converts a classification or regression model, and each kind of estimator inside it."""

import json
from typing import Any

import numpy as np

from algorithms.ensembles.averaging import AveragingClassifier, AveragingRegressor
from algorithms.ensembles.bagging import BaggingClassifier, BaggingRegressor
from algorithms.ensembles.boosting import GradientBoostingClassifier, GradientBoostingRegressor
from algorithms.estimator import Estimator
from algorithms.linear.links import SIGMOID
from algorithms.linear.logistic import LogisticRegression
from algorithms.linear.regression import LinearRegression
from algorithms.neural.mlp import MLPClassifier, MLPRegressor
from algorithms.preprocessing.pipeline import Pipeline
from algorithms.trees.model import TreeModel
from service.exchange.onnx_in import METADATA_KEY
from service.exchange.onnx_out.graph import Graph, NotConvertibleError, Tensor, side_by_side
from service.exchange.onnx_out.networks import network_outputs
from service.exchange.onnx_out.preprocessing import apply_step, encode
from service.exchange.onnx_out.trees import ensemble_outputs
from service.tasks.model import Model
from service.tasks.onnx_model import OnnxClassifier, OnnxRegressor
from service.tasks.tabular.classification import ClassificationModel
from service.tasks.tabular.regression import RegressionModel

_LABEL_DTYPES: dict[type, type] = {bool: np.bool_, int: np.int64, float: np.float64, str: object}
_LOG_LINKS = ("poisson", "gamma", "tweedie", "squared_log")


def to_onnx(model: Model) -> bytes:
    """Return an ONNX file that answers as `model` does, or raise `NotConvertibleError`."""
    if not isinstance(model, ClassificationModel | RegressionModel):
        raise NotConvertibleError(
            f"its task is {model.task}, and only classification and regression are converted"
        )
    if isinstance(imported := model.pipeline.estimator, OnnxClassifier | OnnxRegressor):
        return imported.graph_.content.tobytes()
    graph = Graph([input.name for input in model.inputs])
    outputs = _outputs(model.pipeline, encode(graph, model.encoder))
    stated: dict[str, Any] = {"target": model.target.inputs[0].name}
    if isinstance(model, RegressionModel):
        values = outputs.clip(model.target.lowest, model.target.highest)
        graph.output("predictions", values.reshape(-1), [])
    else:
        classes = model.target.classes
        labels = _decide(model, outputs).look_up(classes, _LABEL_DTYPES[type(classes[0])])
        graph.output("predictions", labels, [])
        graph.output("probabilities", outputs, [len(classes)])
        stated |= {"classes": classes, "positive": model.target.positive_label}
        priors = None if model.priors is None else model.priors.tolist()
        stated |= {"threshold": model.threshold, "priors": priors}
    return graph.serialized({METADATA_KEY: json.dumps(stated)})


def _decide(model: ClassificationModel, probabilities: Tensor) -> Tensor:
    """Mirror `ClassificationModel.decide`."""
    if model.priors is not None:
        probabilities /= model.priors
    if model.threshold is None or (positive := model.target.positive) is None:
        return probabilities.apply("ArgMax", to=np.int64, axis=1, keepdims=0)
    is_positive = probabilities.columns(positive) > model.threshold
    return is_positive.look_up([1 - positive, positive], np.int64)


def _outputs(model: Pipeline | Estimator, X: Tensor) -> Tensor:
    """Return rows by classes of probabilities, or one column of predictions."""
    match model:
        case Pipeline():
            for step in model.steps_:
                X = apply_step(step, X)
            return _outputs(model.estimator, X)
        case LinearRegression():
            return X @ model.coef_[:, None] + model.intercept_
        case LogisticRegression():
            scores = X @ model.coef_.T + model.intercept_
            if model.link_ == SIGMOID and len(model.coef_) > 1:
                softplus = ((scores.apply("Abs") * -1).apply("Exp") + 1).apply("Log")
                scores = scores.apply("Min", 0) - softplus
            return _probabilities(scores, len(model.coef_), len(model.classes_))
        case GradientBoostingClassifier():
            scores = ensemble_outputs(model.ensemble_, X)
            return _probabilities(scores, len(model.ensemble_.base), len(model.classes_))
        case GradientBoostingRegressor() if model.loss in _LOG_LINKS:
            means = ensemble_outputs(model.ensemble_, X).apply("Exp")
            return means - 1 if model.loss == "squared_log" else means
        case TreeModel():
            return ensemble_outputs(model.ensemble_, X)
        case MLPClassifier():
            return network_outputs(model, X).apply("Softmax", axis=1)
        case MLPRegressor():
            return network_outputs(model, X) * model.target_deviation_ + model.target_mean_
        case BaggingClassifier() | BaggingRegressor():
            return _mean(model.members_, [1 / model.bags] * model.bags, X)
        case AveragingRegressor():
            return _mean(model.members_, model.shares_.tolist(), X)
        case AveragingClassifier():
            mean = _mean(model.members_, model.shares_.tolist(), X)
            powers, share = mean.apply("Pow", 1 / model.temperature), model.smoothing
            return powers / powers.row_sums() * (1 - share) + share / len(model.classes_)
    raise NotConvertibleError(
        f"it uses a {model.stored_tag}, and only linear and logistic regression, trees, forests, "
        "boosting, mlp, tabular_network and their ensembles are converted"
    )


def _probabilities(scores: Tensor, width: int, classes: int) -> Tensor:
    """Take the softmax. A lone score is the log odds of the second of two classes."""
    if width < classes:
        scores = side_by_side([scores * 0, scores])
    return scores.apply("Softmax", axis=1)


def _mean(members: list[Any], shares: list[float], X: Tensor) -> Tensor:
    first, *others = (_outputs(one, X) * share for one, share in zip(members, shares, strict=True))
    return sum(others, first)
