"""Layers that look through a sliding window: convolution, max-pooling and maxout."""

import math
from functools import cached_property

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.errors import ParameterError
from algorithms.neural.dense_kernels import convolve, convolve_gradient
from algorithms.neural.image_kernels import credit_winners, take_largest
from algorithms.neural.layers import Affine, Layer, Shape, TrainingSpace, Workspace
from algorithms.parameters import param

# Patches are copied out 128 KB at a time, so that BLAS finds them in cache; but it needs some
# rows to repay its own packing of the weights.
_PATCH_VALUES = 2**15
_MIN_PATCHES = 192


def image_shape(source: Shape) -> Shape:
    """`source`, if it is a height, a width and channels."""
    if len(source) != 3:
        raise ParameterError("it needs an image, so it cannot follow a dense layer.")
    return source


class Windows:
    """Where each window of a batch begins, once the batch is flattened."""

    def __init__(self, image: Shape, places: Shape, stride: int) -> None:
        _, width, channels = image
        rows, columns = np.indices(places[:2], np.uint64).reshape(2, -1)
        self._in_image = (rows * width + columns) * (stride * channels)
        self._image_size = math.prod(image)
        self._in_batch = self._in_image

    def origins(self, count: int) -> Ints:
        """For a batch of `count` images."""
        known, wanted = self._in_batch, count * len(self._in_image)
        if len(known) < wanted:
            starts = np.arange(count, dtype=np.uint64) * self._image_size
            known = self._in_batch = np.add.outer(starts, self._in_image).ravel()
        origins: Ints = known[:wanted]
        return origins


class Convolution(Affine):
    """One dense layer, applied to every square patch of the image."""

    filters: int = param(32, "How many channels it makes.", ge=1, le=4096)
    size: int = param(3, "The side of a patch, in pixels.", ge=1, le=64)
    stride: int = param(1, "The step between patches.", ge=1, le=64)
    padding: int | None = param(None, "Zeros around the image; else size // 2.", ge=0, le=64)

    def parameter_shapes(self) -> list[Shape]:
        return [(self.size**2 * self.source[2], self.filters), (self.filters,)]

    def forward(self, x: Floats, space: Workspace) -> Floats:
        weights, bias = space.parameters
        padded = space.buffer("padded", (len(x), *self._padded_shape), x.dtype)
        self._inside(padded)[...] = x.reshape(len(x), *self.source)
        y = space.buffer("y", (len(x), self.width), x.dtype)
        convolve(*self._patches(padded, space), weights, bias, self.rectified, self._by_place(y))
        return y

    def backward(self, x: Floats, y: Floats, dy: Floats, space: TrainingSpace) -> Floats:
        weights, (dweights, dbias) = space.parameters[0], space.gradients
        wanted = len(x) if space.needs_input_gradient else 0
        padded = space.buffer("padded", (len(x), *self._padded_shape), x.dtype)
        dpadded = space.buffer("dpadded", (wanted, *self._padded_shape), x.dtype)
        scratch = space.buffer("scratch", (len(weights) + 1, self.filters), x.dtype)
        for total in (dweights, dbias, dpadded):
            total.fill(0)
        convolve_gradient(
            *self._patches(padded, space),
            weights,
            self.rectified,
            self._by_place(y),
            self._by_place(dy),
            scratch,
            dweights.ravel(),
            dbias,
            dpadded.ravel(),
        )
        dx = space.buffer("dx", (wanted, x.shape[1]), x.dtype)
        dx.reshape(wanted, *self.source)[...] = self._inside(dpadded)
        return dx

    def _output_shape(self) -> Shape:
        height, width, channels = image_shape(self.source)
        self._margin = self.size // 2 if self.padding is None else self.padding
        self._padded_shape = height + 2 * self._margin, width + 2 * self._margin, channels
        if min(self._padded_shape[:2]) < self.size:
            raise ParameterError(f"its size, {self.size}, exceeds its {height} × {width} input.")
        sides = ((side - self.size) // self.stride + 1 for side in self._padded_shape[:2])
        return (*sides, self.filters)

    @cached_property
    def _windows(self) -> tuple[Windows, Ints]:
        """Also where each row of a patch begins."""
        offsets = np.arange(self.size, dtype=np.uint64) * math.prod(self._padded_shape[1:])
        return Windows(self._padded_shape, self.shape, self.stride), offsets

    def _patches(self, padded: Floats, space: Workspace) -> tuple[Floats, Ints, Ints, Floats]:
        """The flat images, where their patches lie, and room for some of those."""
        windows, offsets = self._windows
        origins, length = windows.origins(len(padded)), len(space.parameters[0])
        count = min(len(origins), max(_MIN_PATCHES, _PATCH_VALUES // (length + self.filters)))
        room = space.buffer("patches", (count, length), padded.dtype)
        return padded.ravel(), origins, offsets, room

    def _inside(self, padded: Floats) -> Floats:
        margin, (height, width, _) = self._margin, self.source
        return padded[:, margin : margin + height, margin : margin + width]

    def _by_place(self, y: Floats) -> Floats:
        return y.reshape(-1, self.filters)


class _Largest(Layer):
    """Takes the largest value of each channel in each window."""

    def forward(self, x: Floats, space: Workspace) -> Floats:
        windows, offsets = self._windows
        origins = windows.origins(len(x))
        y = space.buffer("y", (len(origins), self.shape[-1]), x.dtype)
        take_largest(x.ravel(), origins, offsets, y, space.buffer("winners", y.shape, np.uint32))
        return y.reshape(len(x), -1)

    def backward(self, x: Floats, y: Floats, dy: Floats, space: TrainingSpace) -> Floats:
        dy = dy.reshape(-1, self.shape[-1])
        winners, dx = (
            space.buffer("winners", dy.shape, np.uint32),
            space.buffer("dx", x.shape, x.dtype),
        )
        dx.fill(0)
        credit_winners(dy, self._windows[0].origins(len(x)), winners, dx.ravel())
        return dx

    @cached_property
    def _windows(self) -> tuple[Windows, Ints]:
        return self._locate()

    def _locate(self) -> tuple[Windows, Ints]:
        """The windows, and how far each of a window's members lies from its first."""
        raise NotImplementedError


class MaxPool(_Largest):
    """The largest value in each square. Squares overlap if `stride` is less than `size`."""

    size: int = param(2, "The side of a square; a smaller image is taken whole.", ge=1, le=64)
    stride: int | None = param(None, "The step between squares; else their size.", ge=1, le=64)

    def _output_shape(self) -> Shape:
        *sides, channels = image_shape(self.source)
        stride = self.stride or self.size
        return (*(max(side - self.size, 0) // stride + 1 for side in sides), channels)

    def _locate(self) -> tuple[Windows, Ints]:
        height, width, channels = self.source
        square = min(self.size, height), min(self.size, width)
        rows, columns = np.indices(square, np.uint64).reshape(2, -1)
        windows = Windows(self.source, self.shape, self.stride or self.size)
        return windows, (rows * width + columns) * channels


class Maxout(_Largest):
    """Cuts the units or channels into equal pieces, and takes their elementwise maximum."""

    pieces: int = param(2, "How many inputs compete for each output.", ge=2, le=64)

    def _output_shape(self) -> Shape:
        *sides, channels = self.source
        if channels % self.pieces:
            raise ParameterError(f"its {channels} inputs do not make {self.pieces} equal pieces.")
        return (*sides, channels // self.pieces)

    def _locate(self) -> tuple[Windows, Ints]:
        places = math.prod(self.source[:-1]), 1
        offsets = np.arange(self.pieces, dtype=np.uint64) * self.shape[-1]
        return Windows((*places, self.source[-1]), places, 1), offsets
