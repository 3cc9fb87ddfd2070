"""Converts the encoder and a pipeline's steps."""

import numpy as np

from algorithms.decomposition.pca import PCA
from algorithms.preprocessing.steps import PCAStep, PolynomialFeatures, SelectColumns, Step
from algorithms.preprocessing.tabular import TabularPreprocessor
from service.exchange.onnx_out.graph import Graph, NotConvertibleError, Tensor, side_by_side
from service.tables.matrix.column_encoders import (
    BooleanEncoder,
    CategoryEncoder,
    ColumnEncoder,
    NumberEncoder,
)
from service.tables.matrix.encoder import Encoder


def encode(graph: Graph, encoder: Encoder) -> Tensor:
    """Declare an input for each column, and return the raw matrix."""
    columns = [_encode_column(graph, one) for one in encoder.encoders]
    return side_by_side([columns[at] for at in encoder.order])


def _encode_column(graph: Graph, encoder: ColumnEncoder) -> Tensor:
    input = encoder.input
    if not isinstance(encoder, NumberEncoder | BooleanEncoder | CategoryEncoder):
        kind = input.type if input.type not in ("integer", "number") else "datetime"
        raise NotConvertibleError(
            f"its input {input.name!r} is of type {kind}, and only numbers, booleans and "
            "categories are converted. Train without it, using `ignore`"
        )
    if isinstance(encoder, CategoryEncoder) and input.type != "integer":
        return _codes(graph.input(input.name, object), "keys_strings", encoder.levels or [""])
    cells = graph.input(input.name, np.float64)
    for mark in input.rule.missing_numbers:
        cells = cells.replace(cells.equals(mark), np.nan)
    if not isinstance(encoder, CategoryEncoder):
        return cells
    whole = cells.replace(cells.is_nan(), 0.5).astype(np.int64)
    codes = _codes(whole, "keys_int64s", list(map(int, encoder.levels)) or [0])
    return codes.replace(whole.astype(np.float64).equals(cells).apply("Not"), np.nan)


def _codes(cells: Tensor, attribute: str, levels: list[str] | list[int]) -> Tensor:
    positions = np.arange(len(levels), dtype=float).tolist()
    table = {attribute: levels, "values_floats": positions, "default_float": np.nan}
    return cells.apply("LabelEncoder", to=np.float32, **table).astype(np.float64)


def apply_step(step: Step, X: Tensor) -> Tensor:
    match step:
        case SelectColumns():
            return X.columns(step.positions)
        case PolynomialFeatures():
            return _polynomial(step, X)
        case TabularPreprocessor():
            return _standardise(step, X)
        case PCAStep(projector=PCA() as pca):
            return (X - pca.mean_) @ pca.components_.T
    raise NotConvertibleError(f"its step {step.stored_tag} is not converted")


def _polynomial(step: PolynomialFeatures, X: Tensor) -> Tensor:
    parts, values = [X], X.columns(step.numbers)
    for terms in step.products:
        first, *others = map(values.columns, terms.T)
        for factor in others:
            first *= factor
        parts.append(first)
    if step.roots:
        parts.append(values.apply("Sign") * values.apply("Abs").apply("Sqrt"))
    return side_by_side(parts)


def _standardise(step: TabularPreprocessor, X: Tensor) -> Tensor:
    """Compute the numbers, the flags and the one-hot columns, and then put them in order."""
    first, levels, flag = step.layout.T
    is_number, is_flagged = levels < 0, flag >= 0
    parts, places = [], []
    if is_number.any():
        cells = X.columns(step.cells[is_number])
        offset, inverse_scale, filling, limit = step.numbers[is_number].T
        scaled = ((cells - offset) * inverse_scale).clip(-limit, limit)
        parts.append(scaled.replace(cells.is_nan(), filling))
        places += first[is_number].tolist()
    if is_flagged.any():
        parts.append(X.columns(step.cells[is_flagged]).is_nan().astype(np.float64))
        places += flag[is_flagged].tolist()
    categories = np.column_stack([step.cells, first, levels])[levels > 0].tolist()
    start = step.dense_width
    for at, size in step.wide.items():
        categories.append([at, start, size])
        start += size
    for at, start, size in categories:
        parts.append(X.columns([at]).equals(np.arange(size)).astype(np.float64))
        places += range(start, start + size)
    return side_by_side(parts).columns(np.argsort(places))
