"""Matrix products with their bias and rectifier, alone and over the patches of images.

A patch is `len(offsets)` runs of neighbouring values, each `offsets[run]` past its origin.
Positions are unsigned: Numba's handling of negative ones would keep loops from vectorising.
"""

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel


@kernel
def affine(x: Floats, weights: Floats, bias: Floats, rectified: bool, y: Floats) -> None:
    """y = x W + b, and no less than 0 if `rectified`."""
    np.dot(x, weights, y)
    floor = y.dtype.type(0 if rectified else -np.inf)
    for row in range(len(y)):
        for unit in range(y.shape[1]):
            value = y[row, unit] + bias[unit]
            y[row, unit] = floor if value < floor else value


@kernel
def affine_gradient(
    x: Floats,
    weights: Floats,
    rectified: bool,
    y: Floats,
    dy: Floats,
    dweights: Floats,
    dbias: Floats,
    dx: Floats,
) -> None:
    """Set `dweights`, `dbias` and, unless it has no rows, `dx`, which may be `x` itself."""
    zero = dy.dtype.type(0)
    for unit in range(len(dbias)):
        dbias[unit] = zero
    for row in range(len(dy)):
        if rectified:
            for unit in range(dy.shape[1]):
                slope = dy[row, unit]
                dy[row, unit] = slope if y[row, unit] > zero else zero
        for unit in range(dy.shape[1]):
            dbias[unit] += dy[row, unit]
    np.dot(x.T, dy, dweights)
    if len(dx):
        np.dot(dy, weights.T, dx)


@kernel
def add_scaled(total: Floats, part: Floats, factor: float) -> None:
    """total += factor · part."""
    factor = total.dtype.type(factor)
    for at in range(len(total)):
        total[at] += factor * part[at]


@kernel
def add_decay(gradient: Floats, weights: Floats, decay: float) -> None:
    """gradient += decay · weights, but for pulls so slight that their squares would be denormal."""
    real = gradient.dtype.type
    for at in range(len(gradient)):
        pull = real(decay) * weights[at]
        gradient[at] += pull if abs(pull) > real(1e-15) else real(0)


@kernel
def move_towards(average: Floats, latest: Floats, share: float) -> None:
    """average += share · (latest − average)."""
    share = average.dtype.type(share)
    for at in range(len(average)):
        average[at] += share * (latest[at] - average[at])


@kernel
def _copy_patches(images: Floats, origins: Ints, offsets: Ints, patches: Floats) -> None:
    length = np.uint64(patches.shape[1] // len(offsets))
    for patch in range(len(patches)):
        for run in range(len(offsets)):
            start, column = origins[patch] + offsets[run], np.uint64(run) * length
            for at in range(length):
                patches[patch, column + np.uint64(at)] = images[start + np.uint64(at)]


@kernel
def _add_patches(patches: Floats, origins: Ints, offsets: Ints, images: Floats) -> None:
    length = np.uint64(patches.shape[1] // len(offsets))
    for patch in range(len(patches)):
        for run in range(len(offsets)):
            start, column = origins[patch] + offsets[run], np.uint64(run) * length
            for at in range(length):
                images[start + np.uint64(at)] += patches[patch, column + np.uint64(at)]


@kernel
def convolve(
    images: Floats,
    origins: Ints,
    offsets: Ints,
    patches: Floats,
    weights: Floats,
    bias: Floats,
    rectified: bool,
    y: Floats,
) -> None:
    """`affine` of every patch of the flat `images`, as many at a time as `patches` holds."""
    for start in range(0, len(y), len(patches)):
        stop = min(start + len(patches), len(y))
        some = patches[: stop - start]
        _copy_patches(images, origins[start:stop], offsets, some)
        affine(some, weights, bias, rectified, y[start:stop])


@kernel
def convolve_gradient(
    images: Floats,
    origins: Ints,
    offsets: Ints,
    patches: Floats,
    weights: Floats,
    rectified: bool,
    y: Floats,
    dy: Floats,
    scratch: Floats,
    dweights: Floats,
    dbias: Floats,
    dimages: Floats,
) -> None:
    """Add to the flat `dweights`, to `dbias` and, unless it is empty, to `dimages`.

    `scratch` has one row more than `weights`.
    """
    part, bias_part = scratch[:-1], scratch[-1]
    for start in range(0, len(y), len(patches)):
        stop = min(start + len(patches), len(y))
        some = patches[: stop - start]
        dpatches = some[: len(some) if len(dimages) else 0]
        _copy_patches(images, origins[start:stop], offsets, some)
        affine_gradient(
            some, weights, rectified, y[start:stop], dy[start:stop], part, bias_part, dpatches
        )
        add_scaled(dweights, part.reshape(part.size), 1.0)
        add_scaled(dbias, bias_part, 1.0)
        _add_patches(dpatches, origins[start:stop], offsets, dimages)
