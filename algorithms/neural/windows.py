"""The layers that slide a window over their input: convolution, max-pooling and maxout."""

import math
from functools import cached_property

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.errors import ParameterError
from algorithms.neural.dense_kernels import (
    ConvolutionGradients,
    Patches,
    convolve,
    convolve_gradient,
)
from algorithms.neural.image_kernels import max_pool, max_pool_gradient
from algorithms.neural.layers import Affine, Layer, Shape, TrainingWorkspace, Workspace
from algorithms.parameters import param

# Patches are copied 128 KB at a time, so that BLAS finds them in the cache. BLAS also needs a
# minimum number of rows to repay its packing of the weights.
_PATCH_VALUES = 2**15
_MIN_PATCHES = 192


def _image_shape(input_shape: Shape) -> Shape:
    """Return `input_shape`, after checking that it is a height, a width and channels."""
    if len(input_shape) != 3:
        raise ParameterError("it needs an image, so it cannot follow a dense layer.")
    return input_shape


class Windows:
    """Finds where each window begins in a flattened batch of images.

    Args:
        image: The height, width and channels of an image.
        grid: How many windows fit down and across it.
        stride: The step between windows, in pixels.
    """

    def __init__(self, image: Shape, grid: Shape, stride: int) -> None:
        _, width, channels = image
        rows, columns = np.indices(grid[:2], np.uint64).reshape(2, -1)
        self._in_image = (rows * width + columns) * (stride * channels)
        self._image_size = math.prod(image)
        self._in_batch = self._in_image

    def origins(self, count: int) -> Ints:
        """Return where each window begins, for a batch of `count` images."""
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
        return [(self.size**2 * self.input_shape[2], self.filters), (self.filters,)]

    def forward(self, x: Floats, workspace: Workspace) -> Floats:
        weights, bias = workspace.parameters
        padded = workspace.buffer("padded", (len(x), *self._padded_shape), x.dtype)
        self._unpadded(padded)[...] = x.reshape(len(x), *self.input_shape)
        y = workspace.buffer("y", (len(x), self.width), x.dtype)
        patches = self._patches(padded, workspace)
        convolve(patches, weights, bias, self.fused_relu, self._by_pixel(y))
        return y

    def backward(self, x: Floats, y: Floats, dy: Floats, workspace: TrainingWorkspace) -> Floats:
        weights, (dweights, dbias) = workspace.parameters[0], workspace.gradients
        wanted = len(x) if workspace.needs_input_gradient else 0
        padded = workspace.buffer("padded", (len(x), *self._padded_shape), x.dtype)
        dpadded = workspace.buffer("dpadded", (wanted, *self._padded_shape), x.dtype)
        scratch = workspace.buffer("scratch", (len(weights) + 1, self.filters), x.dtype)
        for total in (dweights, dbias, dpadded):
            total.fill(0)
        gradients = ConvolutionGradients(dweights.ravel(), dbias, dpadded.ravel(), scratch)
        patches, y, dy = self._patches(padded, workspace), self._by_pixel(y), self._by_pixel(dy)
        convolve_gradient(patches, weights, self.fused_relu, y, dy, gradients)
        dx = workspace.buffer("dx", (wanted, x.shape[1]), x.dtype)
        dx.reshape(wanted, *self.input_shape)[...] = self._unpadded(dpadded)
        return dx

    def _output_shape(self) -> Shape:
        height, width, channels = _image_shape(self.input_shape)
        self._padding = self.size // 2 if self.padding is None else self.padding
        self._padded_shape = height + 2 * self._padding, width + 2 * self._padding, channels
        if min(self._padded_shape[:2]) < self.size:
            raise ParameterError(f"its size, {self.size}, exceeds its {height} × {width} input.")
        sides = ((side - self.size) // self.stride + 1 for side in self._padded_shape[:2])
        return (*sides, self.filters)

    @cached_property
    def _windows(self) -> tuple[Windows, Ints]:
        """The windows, and how far past a window's origin each of its rows begins."""
        offsets = np.arange(self.size, dtype=np.uint64) * math.prod(self._padded_shape[1:])
        return Windows(self._padded_shape, self.shape, self.stride), offsets

    def _patches(self, padded: Floats, workspace: Workspace) -> Patches:
        windows, offsets = self._windows
        origins, length = windows.origins(len(padded)), len(workspace.parameters[0])
        count = min(len(origins), max(_MIN_PATCHES, _PATCH_VALUES // (length + self.filters)))
        buffer = workspace.buffer("patches", (count, length), padded.dtype)
        return Patches(padded.ravel(), origins, offsets, buffer)

    def _unpadded(self, padded: Floats) -> Floats:
        padding, (height, width, _) = self._padding, self.input_shape
        return padded[:, padding : padding + height, padding : padding + width]

    def _by_pixel(self, y: Floats) -> Floats:
        return y.reshape(-1, self.filters)


class _WindowMaximum(Layer):
    """Takes the largest value of each channel in each window."""

    def forward(self, x: Floats, workspace: Workspace) -> Floats:
        windows, offsets = self._windows
        origins = windows.origins(len(x))
        y = workspace.buffer("y", (len(origins), self.shape[-1]), x.dtype)
        max_pool(x.ravel(), origins, offsets, y, workspace.buffer("argmax", y.shape, np.uint32))
        return y.reshape(len(x), -1)

    def backward(self, x: Floats, y: Floats, dy: Floats, workspace: TrainingWorkspace) -> Floats:
        dy = dy.reshape(-1, self.shape[-1])
        argmax = workspace.buffer("argmax", dy.shape, np.uint32)
        dx = workspace.like("dx", x)
        dx.fill(0)
        max_pool_gradient(dy, self._windows[0].origins(len(x)), argmax, dx.ravel())
        return dx

    @cached_property
    def _windows(self) -> tuple[Windows, Ints]:
        """The windows, and how far past a window's origin each of its members lies."""
        raise NotImplementedError


class MaxPool(_WindowMaximum):
    """The largest value in each square. Squares overlap if `stride` is less than `size`."""

    size: int = param(2, "The side of a square; a smaller image is taken whole.", ge=1, le=64)
    stride: int | None = param(None, "The step between squares; else their size.", ge=1, le=64)

    def _output_shape(self) -> Shape:
        *sides, channels = _image_shape(self.input_shape)
        stride = self.stride or self.size
        return (*(max(side - self.size, 0) // stride + 1 for side in sides), channels)

    @cached_property
    def _windows(self) -> tuple[Windows, Ints]:
        height, width, channels = self.input_shape
        square = min(self.size, height), min(self.size, width)
        rows, columns = np.indices(square, np.uint64).reshape(2, -1)
        windows = Windows(self.input_shape, self.shape, self.stride or self.size)
        return windows, (rows * width + columns) * channels


class Maxout(_WindowMaximum):
    """Cuts the units or channels into equal pieces, and takes their elementwise maximum."""

    pieces: int = param(2, "How many inputs compete for each output.", ge=2, le=64)

    def _output_shape(self) -> Shape:
        *sides, channels = self.input_shape
        if channels % self.pieces:
            raise ParameterError(f"its {channels} inputs do not make {self.pieces} equal pieces.")
        return (*sides, channels // self.pieces)

    @cached_property
    def _windows(self) -> tuple[Windows, Ints]:
        grid = math.prod(self.input_shape[:-1]), 1
        offsets = np.arange(self.pieces, dtype=np.uint64) * self.shape[-1]
        return Windows((*grid, self.input_shape[-1]), grid, 1), offsets
