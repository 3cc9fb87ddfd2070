"""A layer that shows the network a slightly different image each time."""

from typing import ClassVar

import numpy as np

from algorithms.arrays import Floats
from algorithms.neural.image_kernels import warp
from algorithms.neural.layers import Layer, Workspace


class Augmentation(Layer):
    """Random changes, each at most as large as `ConvolutionalNetwork` describes. It comes first."""

    inert: ClassVar[bool] = True

    crop: float = 0.0
    flip: bool = False
    rotation: float = 0.0
    brightness: float = 0.0

    def forward(self, x: Floats, space: Workspace) -> Floats:
        if space.rng is None:
            return x
        # Shifts are whole pixels: a fraction would blur the image, which no real one is.
        down, across = (round(self.crop * side) for side in self.source[:2])
        angle, mirror, rows, columns, light = space.rng.uniform(-1, 1, (5, len(x)))
        changes = (
            angle * np.radians(self.rotation),
            np.copysign(1, mirror if self.flip else abs(mirror)),
            np.round(rows * (down + 0.499)),
            np.round(columns * (across + 0.499)),
            light * self.brightness,
        )
        y = space.buffer("y", x.shape, x.dtype)
        images = len(x), *self.source
        warp(x.reshape(images), np.column_stack(changes), y.reshape(images))
        return y
