"""The kernels of dense and convolutional layers, which are matrix products with a bias and ReLU.

`x` is a layer's input and `y` its output. A name that starts with d is the gradient of the cost by
that array: a backward pass is given `dy`, and fills the others. With `fused_relu` a ReLU follows
the layer, and the backward pass first applies its mask to `dy`, in place.

Positions are unsigned, because Numba's handling of negative ones would keep loops from being
vectorised.
"""

from typing import NamedTuple

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel


class Patches(NamedTuple):
    """Where the square patches of a batch of images lie, and room to copy some of them into."""

    images: Floats
    """The padded images, flattened into one vector."""
    origins: Ints
    """Where each patch begins in `images`."""
    offsets: Ints
    """How far past a patch's origin each of its rows of pixels begins."""
    buffer: Floats
    """A matrix with a row for each of the patches that are multiplied at one time."""


class ConvolutionGradients(NamedTuple):
    """The arrays that the backward pass of a convolution adds to."""

    weights: Floats
    """The gradient of the weights, flattened."""
    bias: Floats
    images: Floats
    """The gradient of the flattened images. It is empty if that is not needed."""
    scratch: Floats
    """Room for one chunk's gradient of the weights, with one more row for the bias."""


@kernel
def affine(x: Floats, weights: Floats, bias: Floats, fused_relu: bool, y: Floats) -> None:
    """Set y = x W + b, followed by a ReLU if `fused_relu`."""
    np.dot(x, weights, y)
    minimum = y.dtype.type(0 if fused_relu else -np.inf)
    for row in range(len(y)):
        for unit in range(y.shape[1]):
            value = y[row, unit] + bias[unit]
            y[row, unit] = minimum if value < minimum else value


@kernel(inline=True)
def mask_by_relu(y: Floats, dy: Floats, row: int) -> None:
    """Zero the gradients in one row of `dy` wherever the ReLU's output `y` is zero."""
    zero = dy.dtype.type(0)
    for unit in range(dy.shape[1]):
        gradient = dy[row, unit]
        dy[row, unit] = gradient if y[row, unit] > zero else zero


@kernel
def affine_gradient(
    x: Floats,
    weights: Floats,
    fused_relu: bool,
    y: Floats,
    dy: Floats,
    dweights: Floats,
    dbias: Floats,
    dx: Floats,
) -> None:
    """Run the backward pass of `affine`. `dx` may be `x` itself, or have no rows if unwanted."""
    for unit in range(len(dbias)):
        dbias[unit] = 0
    for row in range(len(dy)):
        if fused_relu:
            mask_by_relu(y, dy, row)
        for unit in range(dy.shape[1]):
            dbias[unit] += dy[row, unit]
    np.dot(x.T, dy, dweights)
    if len(dx):
        np.dot(dy, weights.T, dx)


@kernel
def _add(total: Floats, part: Floats) -> None:
    for at in range(len(total)):
        total[at] += part[at]


@kernel
def add_decay(gradient: Floats, weights: Floats, decay: float) -> None:
    """Add decay · weights to `gradient`, skipping terms whose squares would be denormal."""
    as_dtype = gradient.dtype.type
    for at in range(len(gradient)):
        term = as_dtype(decay) * weights[at]
        gradient[at] += term if abs(term) > as_dtype(1e-15) else as_dtype(0)


@kernel
def move_towards(average: Floats, latest: Floats, share: float) -> None:
    """Add share · (latest − average) to `average`."""
    share = average.dtype.type(share)
    for at in range(len(average)):
        average[at] += share * (latest[at] - average[at])


@kernel
def _copy_patches(images: Floats, origins: Ints, offsets: Ints, patches: Floats) -> None:
    """Copy the patch at each origin into a row of `patches`, as im2col does."""
    length = np.uint64(patches.shape[1] // len(offsets))
    for patch in range(len(patches)):
        for run in range(len(offsets)):
            start, column = origins[patch] + offsets[run], np.uint64(run) * length
            for at in range(length):
                patches[patch, column + np.uint64(at)] = images[start + np.uint64(at)]


@kernel
def _add_patches(patches: Floats, origins: Ints, offsets: Ints, images: Floats) -> None:
    """Add each row of `patches` back to where it lies in `images`, as col2im does."""
    length = np.uint64(patches.shape[1] // len(offsets))
    for patch in range(len(patches)):
        for run in range(len(offsets)):
            start, column = origins[patch] + offsets[run], np.uint64(run) * length
            for at in range(length):
                images[start + np.uint64(at)] += patches[patch, column + np.uint64(at)]


@kernel
def convolve(source: Patches, weights: Floats, bias: Floats, fused_relu: bool, y: Floats) -> None:
    """Apply `affine` to every patch, a chunk at a time. `y` receives a row for each patch."""
    images, origins, offsets, patches = source
    for start in range(0, len(y), len(patches)):
        stop = min(start + len(patches), len(y))
        chunk = patches[: stop - start]
        _copy_patches(images, origins[start:stop], offsets, chunk)
        affine(chunk, weights, bias, fused_relu, y[start:stop])


@kernel
def convolve_gradient(
    source: Patches,
    weights: Floats,
    fused_relu: bool,
    y: Floats,
    dy: Floats,
    gradients: ConvolutionGradients,
) -> None:
    """Run the backward pass of `convolve`."""
    images, origins, offsets, patches = source
    dweights, dbias, dimages, scratch = gradients
    part, bias_part = scratch[:-1], scratch[-1]
    for start in range(0, len(y), len(patches)):
        stop = min(start + len(patches), len(y))
        chunk = patches[: stop - start]
        dpatches = chunk[: len(chunk) if len(dimages) else 0]
        _copy_patches(images, origins[start:stop], offsets, chunk)
        affine_gradient(
            chunk, weights, fused_relu, y[start:stop], dy[start:stop], part, bias_part, dpatches
        )
        _add(dweights, part.reshape(part.size))
        _add(dbias, bias_part)
        _add_patches(dpatches, origins[start:stop], offsets, dimages)
