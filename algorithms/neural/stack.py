"""Builds layers from their specifications, and connects them over one flat vector of weights."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from algorithms.arrays import Floats
from algorithms.errors import ParameterError, suggestion
from algorithms.neural.augmentation import Augmentation
from algorithms.neural.embedding import Embedding
from algorithms.neural.layers import (
    Dense,
    Dropout,
    FusesReLU,
    Layer,
    Noise,
    ReLU,
    Shape,
    Sigmoid,
    Tanh,
)
from algorithms.neural.normalisation import BatchNorm, LocalResponseNorm
from algorithms.neural.windows import Convolution, Maxout, MaxPool
from algorithms.parameters import validated
from algorithms.stored import read_only

LayerSpec = dict[str, Any]
"""A layer is specified by its `type` and options, such as `{"type": "dense", "units": 64}`."""

LAYERS: dict[str, type[Layer]] = {
    "dense": Dense,
    "convolution": Convolution,
    "max_pool": MaxPool,
    "relu": ReLU,
    "sigmoid": Sigmoid,
    "tanh": Tanh,
    "maxout": Maxout,
    "dropout": Dropout,
    "noise": Noise,
    "batch_norm": BatchNorm,
    "local_response_norm": LocalResponseNorm,
}
"""The types that a user may list."""
_INTERNAL_LAYERS: dict[str, type[Layer]] = {"augmentation": Augmentation, "embedding": Embedding}


def build_layer(spec: LayerSpec, types: Mapping[str, type[Layer]] = LAYERS) -> Layer:
    """Build the layer that a user's specification describes, or raise a `ParameterError`."""
    options = dict(spec)
    if not isinstance(kind := options.pop("type", None), str) or kind not in types:
        raise ParameterError(f"There is no layer `type` {kind!r:.60}{suggestion(kind, LAYERS)}")
    return types[kind](**validated(types[kind], options))


class LayerStack:
    """A network's architecture, without weights, so that its size can be checked in advance.

    `input_shape` is the shape of one input: its length, or its height, width and channels.
    """

    def __init__(self, specs: Sequence[LayerSpec], input_shape: Shape) -> None:
        self.specs, self.input_shape = list(specs), input_shape
        self.layers: list[Layer] = []
        for spec in specs:
            layer = build_layer(spec, LAYERS | _INTERNAL_LAYERS)
            try:
                layer.connect(input_shape)
            except ParameterError as error:
                raise ParameterError(f"The layer {spec} does not fit: {error}") from None
            last = self.layers[-1] if self.layers else None
            if isinstance(layer, ReLU) and isinstance(last, FusesReLU):
                last.fused_relu = True
            else:
                self.layers.append(layer)
            input_shape = layer.shape

        shapes = [shape for layer in self.layers for shape in layer.parameter_shapes()]
        self.size = sum(map(math.prod, shapes))
        self.decayed_size = sum(math.prod(shape) for shape in shapes if len(shape) == 2)
        """The number of weights in matrices, which come first in the flat vector."""
        self.multiplications = sum(layer.multiplications() for layer in self.layers)
        self.activations = math.prod(self.input_shape) + sum(layer.width for layer in self.layers)

    def split(self, flat: Floats) -> list[list[Floats]]:
        """Return each layer's parameters, as views of `flat`."""
        ends = {2: 0, 1: self.decayed_size}

        def view(shape: Shape) -> Floats:
            start = ends[len(shape)]
            ends[len(shape)] += math.prod(shape)
            return flat[start : ends[len(shape)]].reshape(shape)

        return [[view(shape) for shape in layer.parameter_shapes()] for layer in self.layers]

    def read(self, weights: Floats) -> list[list[Floats]]:
        """Return `split` as read-only views, like a loaded model's, so kernels compile once."""
        return self.split(read_only(weights))

    def initial_weights(self, rng: np.random.Generator) -> Floats:
        weights = np.zeros(self.size, np.float32)
        for layer, parameters in zip(self.layers, self.split(weights), strict=True):
            layer.initialise(parameters, rng)
        return weights
