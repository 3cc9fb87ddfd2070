"""The kernels of pooling, batch normalisation and augmentation.

Channels are the last axis, and arguments are named as in `dense_kernels`.
"""

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel
from algorithms.neural.dense_kernels import mask_by_relu


@kernel
def max_pool(x: Floats, origins: Ints, offsets: Ints, y: Floats, argmax: Ints) -> None:
    """Take the largest value of each channel in each window.

    Args:
        x: The images, flattened into one vector.
        origins: Where each window begins in `x`.
        offsets: How far past its origin each of a window's pixels lies. The first is 0.
        y: Receives the largest values, as windows by channels.
        argmax: Receives the offset of each of those, or of the first among equals.
    """
    for pixel in range(len(y)):
        for channel in range(y.shape[1]):
            y[pixel, channel] = x[origins[pixel] + np.uint64(channel)]
            argmax[pixel, channel] = 0
        for window in range(1, len(offsets)):
            start, offset = origins[pixel] + offsets[window], np.uint32(offsets[window])
            for channel in range(y.shape[1]):
                value, best = x[start + np.uint64(channel)], y[pixel, channel]
                best_offset = argmax[pixel, channel]
                argmax[pixel, channel] = offset if value > best else best_offset
                y[pixel, channel] = value if value > best else best


@kernel
def max_pool_gradient(dy: Floats, origins: Ints, argmax: Ints, dx: Floats) -> None:
    """Add each value of `dy` to `dx` at the position that `max_pool` took it from."""
    for pixel in range(len(dy)):
        origin = origins[pixel]
        for channel in range(dy.shape[1]):
            dx[origin + argmax[pixel, channel] + np.uint64(channel)] += dy[pixel, channel]


@kernel
def channel_moments(x: Floats, mean: Floats, variance: Floats) -> None:
    """Fill `mean` and `variance` with those of each column of `x`."""
    for channel in range(len(mean)):
        mean[channel] = variance[channel] = 0
    for pixel in range(len(x)):
        for channel in range(x.shape[1]):
            mean[channel] += x[pixel, channel]
    for channel in range(len(mean)):
        mean[channel] /= len(x)
    for pixel in range(len(x)):
        for channel in range(x.shape[1]):
            deviation = x[pixel, channel] - mean[channel]
            variance[channel] += deviation * deviation
    for channel in range(len(mean)):
        variance[channel] /= len(x)


@kernel
def scale_channels(x: Floats, scale: Floats, shift: Floats, fused_relu: bool, y: Floats) -> None:
    """Set y = x · scale + shift for each column, followed by a ReLU if `fused_relu`."""
    minimum = y.dtype.type(0 if fused_relu else -np.inf)
    for pixel in range(len(x)):
        for channel in range(x.shape[1]):
            value = x[pixel, channel] * scale[channel] + shift[channel]
            y[pixel, channel] = minimum if value < minimum else value


@kernel
def batch_norm_sums(
    x: Floats,
    mean: Floats,
    fused_relu: bool,
    y: Floats,
    dy: Floats,
    dy_sum: Floats,
    dy_x_sum: Floats,
) -> None:
    """Set `dy_sum` to each channel's Σ dy, and `dy_x_sum` to its Σ dy · (x − mean)."""
    for channel in range(len(mean)):
        dy_sum[channel] = dy_x_sum[channel] = 0
    for pixel in range(len(x)):
        if fused_relu:
            mask_by_relu(y, dy, pixel)
        for channel in range(x.shape[1]):
            gradient = dy[pixel, channel]
            dy_sum[channel] += gradient
            dy_x_sum[channel] += gradient * (x[pixel, channel] - mean[channel])


@kernel
def batch_norm_input_gradient(
    dy: Floats, dy_factor: Floats, x: Floats, x_factor: Floats, shift: Floats
) -> None:
    """Set dy = dy · dy_factor + x · x_factor + shift, where each factor has a value a column."""
    for pixel in range(len(x)):
        for channel in range(x.shape[1]):
            rest = x[pixel, channel] * x_factor[channel] + shift[channel]
            dy[pixel, channel] = dy[pixel, channel] * dy_factor[channel] + rest


@kernel
def warp(images: Floats, transforms: Floats, warped: Floats) -> None:
    """Resample each image into `warped` by bilinear interpolation, repeating its edges.

    An image's row of `transforms` holds an angle in radians, a sign that is -1 to mirror it, its
    shifts down and across, and a brightness to add.
    """
    count, height, width, channels = images.shape
    middle_row, middle_column = (height - 1) / 2, (width - 1) / 2
    for image in range(count):
        angle, mirror, down, across, brightness = transforms[image]
        cos, sin = np.cos(angle), np.sin(angle)
        for row in range(height):
            for column in range(width):
                v, u = row - middle_row, mirror * (column - middle_column)
                y = min(max(cos * v - sin * u + middle_row + down, 0.0), height - 1.0)
                x = min(max(sin * v + cos * u + middle_column + across, 0.0), width - 1.0)
                top, left = int(y), int(x)
                bottom, right = min(top + 1, height - 1), min(left + 1, width - 1)
                for channel in range(channels):
                    upper = images[image, top, left, channel]
                    lower = images[image, bottom, left, channel]
                    upper += (x - left) * (images[image, top, right, channel] - upper)
                    lower += (x - left) * (images[image, bottom, right, channel] - lower)
                    value = upper + (y - top) * (lower - upper)
                    warped[image, row, column, channel] = value + brightness
