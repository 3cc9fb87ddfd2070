"""Ready-made lists of layers for images. They leave out the last layer, which scores classes."""

from algorithms.neural.layers import Shape
from algorithms.neural.stack import LayerSpec

_RELU: LayerSpec = {"type": "relu"}
_MAX_FINAL_SIDE = 7


def small_architecture(shape: Shape) -> list[LayerSpec]:
    """List 3 × 3 convolutions that each halve the image until it is small, then a dense layer."""
    layers: list[LayerSpec] = []
    side, filters = max(shape[:2]), 32
    while True:
        layers.append({"type": "convolution", "filters": filters, "size": 3})
        if shrinks := side > _MAX_FINAL_SIDE:
            # Pooling first leaves the next two layers a quarter of the work.
            layers.append({"type": "max_pool", "size": 2})
        layers += [{"type": "batch_norm"}, _RELU]
        if not shrinks:
            break
        side, filters = side // 2, 64
    return [*layers, {"type": "dense", "units": 128}, _RELU, {"type": "dropout", "rate": 0.25}]


_RESPONSE_NORM: LayerSpec = {"type": "local_response_norm"}
_OVERLAPPING_POOL: LayerSpec = {"type": "max_pool", "size": 3, "stride": 2}
_DENSE_BLOCK: list[LayerSpec] = [
    {"type": "dense", "units": 4096},
    _RELU,
    {"type": "dropout", "rate": 0.5},
]

ALEXNET_SIDE = 227
ALEXNET: list[LayerSpec] = [
    {"type": "convolution", "filters": 96, "size": 11, "stride": 4, "padding": 0},
    *(_RELU, _RESPONSE_NORM, _OVERLAPPING_POOL),
    {"type": "convolution", "filters": 256, "size": 5},
    *(_RELU, _RESPONSE_NORM, _OVERLAPPING_POOL),
    {"type": "convolution", "filters": 384, "size": 3},
    _RELU,
    {"type": "convolution", "filters": 384, "size": 3},
    _RELU,
    {"type": "convolution", "filters": 256, "size": 3},
    *(_RELU, _OVERLAPPING_POOL),
    *_DENSE_BLOCK,
    *_DENSE_BLOCK,
]
"""Krizhevsky, Sutskever and Hinton's network (2012), without its division between two GPUs."""
