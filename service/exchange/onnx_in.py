"""Makes a classification or regression model of an ONNX file."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from algorithms.arrays import Floats
from algorithms.preprocessing.pipeline import Pipeline
from service.errors import InvalidError
from service.exchange import onnx_signature
from service.exchange.request import ModelImportRequest
from service.store.models import ModelVersion
from service.tables.cells import Input
from service.tables.matrix.column_encoders import (
    BooleanEncoder,
    CategoryEncoder,
    ColumnEncoder,
    NumberEncoder,
)
from service.tables.matrix.encoder import Encoder
from service.tables.rules import ColumnType, Rule, folded
from service.tables.schema import Column
from service.tasks.onnx_model import OnnxClassifier, OnnxGraph, OnnxRegressor
from service.tasks.tabular.classification import ClassificationModel
from service.tasks.tabular.feature_model import FeatureModel
from service.tasks.tabular.regression import RegressionModel
from service.tasks.targets import ClassTarget, NumberTarget
from service.tasks.yes_or_no import YES

METADATA_KEY = "fitserve"
"""Under this key, a graph that fitserve wrote has its target, its classes and how it decides."""
_PROBE_ROWS = 24
_LABEL_TYPES: dict[type, ColumnType] = {bool: "boolean", int: "integer", float: "number"}


def from_onnx(
    content: bytes,
    request: ModelImportRequest,
    live: ModelVersion | None,
    columns: Sequence[Column] = (),
) -> FeatureModel:
    """Build the model. What neither the file nor the request says is taken from `live`.

    `columns` describe real rows, if there are any. They put the commonest categories first.
    """
    try:
        proto = onnx.load_from_string(content)
    except DecodeError:
        proto = onnx.ModelProto()
    if not proto.graph.node:
        raise InvalidError("This file is neither an exported model nor a whole ONNX file.")
    stated = json.loads(
        {one.key: one.value for one in proto.metadata_props}.get(METADATA_KEY, "{}")
    )
    classes = _typed(_split(request.classes)) or stated.get("classes")
    inputs, names = onnx_signature.read_inputs(proto.graph, _split(request.columns))
    graph = OnnxGraph(
        content=np.frombuffer(content, np.uint8),
        inputs=inputs,
        levels={},
        output="",
        takes_batches=onnx_signature.takes_batches(proto.graph),
    )
    graph.require_self_contained()
    classes = classes or onnx_signature.read_classes(proto.graph)
    commonest = {column.name: column.commonest_values for column in columns}
    for at, levels in onnx_signature.read_levels(proto.graph, inputs).items():
        first = [word for word in map(str, commonest.get(names[at], ())) if word in levels]
        graph.levels[at] = list(dict.fromkeys([*first, *levels]))
    graph.output, gives_labels = onnx_signature.expose_scores(proto.graph)
    graph.content = np.frombuffer(proto.SerializeToString(), np.uint8)

    encoder, scores = _encoder(graph, names), _probe(graph, len(names))
    target = str(request.target or stated.get("target") or (live and live.target) or "target")
    if folded(target) in map(folded, names):
        raise InvalidError(f"{target!r} is an input of the ONNX model: name another `target`.")
    width, are_probabilities = scores.shape[1], _are_probabilities(scores)
    classifies = classes or gives_labels or (width > 1 and are_probabilities)
    task = request.task or ("classification" if classifies else live and live.task)
    if task != "classification":
        if width > 1 or classes:
            raise InvalidError(
                f"The ONNX model gives {width} numbers a row, and a regressor gives one. If they "
                "are the logits of classes, add `task=classification`."
            )
        number = NumberTarget(inputs=[_input(target, "number")])
        pipeline = _pipeline(OnnxRegressor(), graph, encoder)
        return RegressionModel(encoder=encoder, pipeline=pipeline, target=number)

    if gives_labels and not are_probabilities:
        raise InvalidError(
            "The ONNX classifier gives scores that are not probabilities: export one that has "
            "`predict_proba`."
        )
    classes = classes or list(range(max(width, 2)))
    if not len(set(classes)) == len(classes) == max(width, 2):
        raise InvalidError(f"The ONNX model has {max(width, 2)} classes: give each in `classes`.")
    classifier, ordered = OnnxClassifier(), sorted(classes)
    classifier.classes_ = np.arange(len(classes))
    classifier.order_ = np.array([classes.index(label) for label in ordered])
    classifier.scale_ = "probability" if are_probabilities else "logit"
    usual = stated.get("positive", live.card.positive if live else None)
    return ClassificationModel(
        encoder=encoder,
        pipeline=_pipeline(classifier, graph, encoder),
        target=_class_target(target, ordered, request.positive, usual),
        threshold=None if request.positive else stated.get("threshold"),
        priors=np.array(stated["priors"], float) if stated.get("priors") else None,
    )


def _split(text: str | None) -> list[str]:
    return [part.strip() for part in text.split(",")] if text else []


def _typed(labels: list[str]) -> list[Any]:
    """Give labels from a query the type that a column of them would have."""
    if {label.lower() for label in labels} == {"true", "false"}:
        return [label.lower() == "true" for label in labels]
    is_whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", label) for label in labels)
    return list(map(int, labels)) if is_whole else labels


def _input(name: str, type: ColumnType) -> Input:
    return Input(name=name, type=type, rule=Rule(type=type))


def _encoder(graph: OnnxGraph, names: list[str]) -> Encoder:
    encoders: list[ColumnEncoder] = []
    for _, dtype, columns, _ in graph.inputs:
        for at in columns:
            if dtype == "object":
                levels, input = graph.levels[at], _input(names[at], "category")
                typical = next(iter(levels), None)
                encoders.append(CategoryEncoder(input=input, typical=typical, levels=levels))
            elif dtype == "bool":
                encoders.append(BooleanEncoder(input=_input(names[at], "boolean"), typical=False))
            else:
                input = _input(names[at], "number" if dtype.startswith("float") else "integer")
                encoders.append(NumberEncoder(input=input, typical=1))
    return Encoder(encoders=encoders, order=list(range(len(encoders))))


def _probe(graph: OnnxGraph, width: int) -> Floats:
    """Run the graph on made-up rows of several sizes, to see what kind of numbers it gives."""
    sizes = np.logspace(0, 3, _PROBE_ROWS)[:, None]
    X = np.round(np.random.default_rng(0).normal(size=(_PROBE_ROWS, width)) * sizes)
    X[0] = 1
    X[:, list(graph.levels)] = [0 if levels else np.nan for levels in graph.levels.values()]
    scores = [graph.run(X[:1])]
    for row in X[1:]:
        with suppress(InvalidError):  # A graph may refuse a number that stands for a category.
            scores.append(graph.run(row[None]))
    return np.concatenate(scores)


def _are_probabilities(scores: Floats) -> bool:
    add_up = scores.shape[1] == 1 or np.allclose(scores.sum(axis=1), 1, atol=1e-3)
    return bool(add_up and (np.abs(scores - 0.5) < 0.5001).all())


def _pipeline(
    estimator: OnnxClassifier | OnnxRegressor, graph: OnnxGraph, encoder: Encoder
) -> Pipeline:
    estimator.graph_, estimator.n_features_in_ = graph, len(encoder.features)
    pipeline = Pipeline(estimator=estimator)
    pipeline.steps_, pipeline.features_ = [], encoder.features
    return pipeline


def _class_target(name: str, classes: list[Any], wanted: str | None, usual: Any) -> ClassTarget:
    """The positive class is `wanted`, `usual`, a yes, or else the second of two."""
    input = _input(name, _LABEL_TYPES.get(type(classes[0]), "category"))
    column = Column(name=name, type=input.type, rule=input.rule)
    positive = ClassTarget.find_positive(column, wanted, classes)
    if positive is None and usual in classes:
        positive = classes.index(usual)
    if positive is None and len(classes) == 2:
        positive = int(str(classes[0]).casefold() not in YES)
    return ClassTarget(inputs=[input], classes=classes, positive=positive)
