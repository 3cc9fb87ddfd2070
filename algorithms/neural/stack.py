"""Layers built from their descriptions and connected in order, over one flat vector of weights."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from algorithms.arrays import Floats
from algorithms.errors import ParameterError, suggestion
from algorithms.neural.augmentation import Augmentation
from algorithms.neural.layers import (
    Dense,
    Dropout,
    Layer,
    Noise,
    Rectifiable,
    ReLU,
    Shape,
    Sigmoid,
    Tanh,
)
from algorithms.neural.normalisation import BatchNorm, LocalResponseNorm
from algorithms.neural.windows import Convolution, Maxout, MaxPool
from algorithms.parameters import validated
from algorithms.stored import read_only

Description = dict[str, Any]
"""A layer's `type` and options, such as `{"type": "dense", "units": 64}`."""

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
"""The types that may stand anywhere. An `augmentation` has no derivative, so is not among them."""


def build_layer(description: Description, types: Mapping[str, type[Layer]] = LAYERS) -> Layer:
    """The layer that an untrusted description stands for, or a `ParameterError`."""
    options = dict(description)
    if not isinstance(kind := options.pop("type", None), str) or kind not in types:
        raise ParameterError(f"There is no layer `type` {kind!r:.60}{suggestion(kind, LAYERS)}")
    return types[kind](**validated(types[kind], options))


class Stack:
    """The form of a network. Building one allocates nothing, so its size can be judged first."""

    def __init__(self, descriptions: Sequence[Description], source: Shape) -> None:
        self.descriptions, self.source = list(descriptions), source
        self.layers: list[Layer] = []
        for description in descriptions:
            layer = build_layer(description, LAYERS | {"augmentation": Augmentation})
            try:
                layer.connect(source)
            except ParameterError as error:
                raise ParameterError(f"The layer {description} does not fit: {error}") from None
            last = self.layers[-1] if self.layers else None
            if isinstance(layer, ReLU) and isinstance(last, Rectifiable):
                last.rectified = True
            else:
                self.layers.append(layer)
            source = layer.shape

        shapes = [shape for layer in self.layers for shape in layer.parameter_shapes()]
        self.size = sum(map(math.prod, shapes))
        self.decayed = sum(math.prod(shape) for shape in shapes if len(shape) == 2)
        """The matrices come first in the flat vector, and end here."""
        self.multiplications = sum(layer.multiplications() for layer in self.layers)
        self.activations = math.prod(self.source) + sum(layer.width for layer in self.layers)

    def split(self, flat: Floats) -> list[list[Floats]]:
        """Each layer's parameters, as views of `flat`."""
        ends = {2: 0, 1: self.decayed}

        def view(shape: Shape) -> Floats:
            start = ends[len(shape)]
            ends[len(shape)] += math.prod(shape)
            return flat[start : ends[len(shape)]].reshape(shape)

        return [[view(shape) for shape in layer.parameter_shapes()] for layer in self.layers]

    def read(self, weights: Floats) -> list[list[Floats]]:
        """`split`, read-only like a loaded model's weights: kernels then compile only once."""
        return self.split(read_only(weights))

    def initial_weights(self, rng: np.random.Generator) -> Floats:
        weights = np.zeros(self.size, np.float32)
        for layer, parameters in zip(self.layers, self.split(weights), strict=True):
            layer.initialise(parameters, rng)
        return weights
