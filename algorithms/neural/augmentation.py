"""Data augmentation: a layer that shows the network a slightly different image each time."""

from typing import ClassVar

import numpy as np

from algorithms.arrays import Floats
from algorithms.neural.image_kernels import warp
from algorithms.neural.layers import Layer, Workspace


class Augmentation(Layer):
    """Shifts, flips, rotates and lightens images at random. It must be the first layer.

    Its options are the parameters of `ConvolutionalNetwork` with the same names.
    """

    training_only: ClassVar[bool] = True

    crop: float = 0.0
    flip: bool = False
    rotation: float = 0.0
    brightness: float = 0.0

    def forward(self, x: Floats, workspace: Workspace) -> Floats:
        if workspace.rng is None:
            return x
        # Shifts are whole pixels, since a fraction would blur the image as no real one is blurred.
        down, across = (round(self.crop * side) for side in self.input_shape[:2])
        angle, mirror, rows, columns, brightness = workspace.rng.uniform(-1, 1, (5, len(x)))
        transforms = (
            angle * np.radians(self.rotation),
            np.copysign(1, mirror if self.flip else abs(mirror)),
            np.round(rows * (down + 0.499)),
            np.round(columns * (across + 0.499)),
            brightness * self.brightness,
        )
        y = workspace.like("y", x)
        images = len(x), *self.input_shape
        warp(x.reshape(images), np.column_stack(transforms), y.reshape(images))
        return y
