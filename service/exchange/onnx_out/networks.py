"""Converts the multilayer perceptron and the tabular network, in single precision as they run."""

import numpy as np

from algorithms.arrays import Floats
from algorithms.neural.embedding import SOFT_CLIP, Embedding, RankScaler
from algorithms.neural.layers import Dense, FusesReLU, Layer, ReLU, Sigmoid, Tanh
from algorithms.neural.mlp import BaseMLP
from algorithms.neural.normalisation import MIN_VARIANCE, BatchNorm
from algorithms.neural.windows import Maxout
from service.exchange.onnx_out.graph import NotConvertibleError, Tensor, side_by_side

_ACTIVATIONS: dict[type[Layer], str] = {ReLU: "Relu", Tanh: "Tanh", Sigmoid: "Sigmoid"}


def network_outputs(estimator: BaseMLP, X: Tensor) -> Tensor:
    """Mirror `NeuralNetwork.outputs`."""
    network = estimator.network_
    for layer, weights in zip(
        network.stack.layers, network.stack.read(network.weights), strict=True
    ):
        if isinstance(layer, Embedding):
            X = _embed(vars(estimator)["scaler_"], layer, weights[0], X)
        elif not layer.training_only:
            X = _forward(layer, weights, X.astype(np.float32))
        if isinstance(layer, FusesReLU) and layer.fused_relu:
            X = X.apply("Relu")
    return X.astype(np.float64)


def _forward(layer: Layer, weights: list[Floats], x: Tensor) -> Tensor:
    match layer:
        case Dense():
            return x @ weights[0] + weights[1]
        case BatchNorm():
            return x.apply("BatchNormalization", *weights, epsilon=MIN_VARIANCE)
        case Maxout():
            return x.reshape(0, layer.pieces, layer.width).apply("ReduceMax", axes=[1], keepdims=0)
        case ReLU() | Tanh() | Sigmoid():
            return x.apply(_ACTIVATIONS[type(layer)])
    raise NotConvertibleError(f"its layer {type(layer).__name__} is not converted")


def _embed(scaler: RankScaler, layer: Embedding, table: Floats, X: Tensor) -> Tensor:
    """Mirror `RankScaler` and `Embedding`. A column's vectors start with that of a missing cell."""
    parts, start = [], 0
    for at, levels in enumerate(layer.levels):
        cells = X.columns([at])
        count = levels + 1 if levels else 2 + sum(layer.grids) + len(layer.grids)
        vectors, start = table[start : start + count], start + count
        if levels:
            entries = (cells + 1).replace(cells.is_nan(), 0)
            parts.append(entries.look_up(vectors).reshape(0, layer.size))
            continue
        known = cells.replace(cells.is_nan(), 0)
        value = ((known - scaler.centres[at]) / scaler.spreads[at]).clip(-1e6, 1e6)
        factors = [value / (value * value / SOFT_CLIP**2 + 1).apply("Sqrt")]
        rank = _rank(scaler.quantiles[at], known)
        for grid in layer.grids:
            # Linear interpolation weighs each knot by a triangle that peaks on it.
            distances = (rank * grid - np.arange(grid + 1)).apply("Abs")
            factors.append((distances * -1 + 1).apply("Max", 0))
        parts.append((side_by_side(factors) @ vectors[1:]).replace(cells.is_nan(), vectors[0]))
    return side_by_side(parts)


def _rank(quantiles: Floats, cells: Tensor) -> Tensor:
    """Add up the share of each gap between quantiles that lies below a cell."""
    gaps = np.diff(quantiles)
    shares = ((cells - quantiles[:-1]) / np.where(gaps > 0, gaps, 1)).clip(0, 1)
    return shares.replace(cells > quantiles[1:], 1).row_sums() / len(gaps)
