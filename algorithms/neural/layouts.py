"""Ready-made lists of layers for images, without the last one that scores the classes."""

from algorithms.neural.layers import Shape
from algorithms.neural.stack import Description

_RELU: Description = {"type": "relu"}
_LONGEST_LAST_SIDE = 7


def small_layout(shape: Shape) -> list[Description]:
    """3 × 3 convolutions, halving the image after each until it is small, then a dense layer."""
    layers: list[Description] = []
    side, filters = max(shape[:2]), 32
    while True:
        layers.append({"type": "convolution", "filters": filters, "size": 3})
        if shrinks := side > _LONGEST_LAST_SIDE:
            # Pooling first leaves the next two layers a quarter of the work.
            layers.append({"type": "max_pool", "size": 2})
        layers += [{"type": "batch_norm"}, _RELU]
        if not shrinks:
            break
        side, filters = side // 2, 64
    return [*layers, {"type": "dense", "units": 128}, _RELU, {"type": "dropout", "rate": 0.25}]


_NORMALISED: Description = {"type": "local_response_norm"}
_OVERLAPPING_POOL: Description = {"type": "max_pool", "size": 3, "stride": 2}
_WIDE: list[Description] = [
    {"type": "dense", "units": 4096},
    _RELU,
    {"type": "dropout", "rate": 0.5},
]

ALEXNET_SIDE = 227
ALEXNET: list[Description] = [
    {"type": "convolution", "filters": 96, "size": 11, "stride": 4, "padding": 0},
    *(_RELU, _NORMALISED, _OVERLAPPING_POOL),
    {"type": "convolution", "filters": 256, "size": 5},
    *(_RELU, _NORMALISED, _OVERLAPPING_POOL),
    {"type": "convolution", "filters": 384, "size": 3},
    _RELU,
    {"type": "convolution", "filters": 384, "size": 3},
    _RELU,
    {"type": "convolution", "filters": 256, "size": 3},
    *(_RELU, _OVERLAPPING_POOL),
    *_WIDE,
    *_WIDE,
]
"""Krizhevsky, Sutskever and Hinton's network (2012), without its division between two GPUs."""
