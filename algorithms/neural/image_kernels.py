"""Pooling, normalising and warping, on arrays whose last axis is the channel."""

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel


@kernel
def take_largest(x: Floats, origins: Ints, offsets: Ints, y: Floats, winners: Ints) -> None:
    """y[p, c] is the largest x[origins[p] + offset + c]; `winners` keeps the first such offset."""
    for place in range(len(y)):
        for channel in range(y.shape[1]):
            y[place, channel] = x[origins[place] + np.uint64(channel)]
            winners[place, channel] = 0
        for window in range(1, len(offsets)):
            start, offset = origins[place] + offsets[window], np.uint32(offsets[window])
            for channel in range(y.shape[1]):
                value, best = x[start + np.uint64(channel)], y[place, channel]
                winner = winners[place, channel]
                winners[place, channel] = offset if value > best else winner
                y[place, channel] = value if value > best else best


@kernel
def credit_winners(dy: Floats, origins: Ints, winners: Ints, dx: Floats) -> None:
    """Add each of `dy` to the value that `take_largest` took."""
    for place in range(len(dy)):
        origin = origins[place]
        for channel in range(dy.shape[1]):
            dx[origin + winners[place, channel] + np.uint64(channel)] += dy[place, channel]


@kernel
def channel_moments(x: Floats, mean: Floats, variance: Floats) -> None:
    """Set the mean and variance of each column."""
    for channel in range(len(mean)):
        mean[channel] = variance[channel] = 0
    for place in range(len(x)):
        for channel in range(x.shape[1]):
            mean[channel] += x[place, channel]
    for channel in range(len(mean)):
        mean[channel] /= len(x)
    for place in range(len(x)):
        for channel in range(x.shape[1]):
            gap = x[place, channel] - mean[channel]
            variance[channel] += gap * gap
    for channel in range(len(mean)):
        variance[channel] /= len(x)


@kernel
def scale_channels(x: Floats, scale: Floats, shift: Floats, rectified: bool, y: Floats) -> None:
    """y = x · scale + shift, and no less than 0 if `rectified`."""
    floor = y.dtype.type(0 if rectified else -np.inf)
    for place in range(len(x)):
        for channel in range(x.shape[1]):
            value = x[place, channel] * scale[channel] + shift[channel]
            y[place, channel] = floor if value < floor else value


@kernel
def sum_channel_slopes(
    x: Floats, mean: Floats, rectified: bool, y: Floats, dy: Floats, plain: Floats, centred: Floats
) -> None:
    """Take `dy` back through the rectifier; set each column's Σ dy and Σ dy · (x − mean)."""
    zero = dy.dtype.type(0)
    for channel in range(len(mean)):
        plain[channel] = centred[channel] = 0
    for place in range(len(x)):
        if rectified:
            for channel in range(x.shape[1]):
                slope = dy[place, channel]
                dy[place, channel] = slope if y[place, channel] > zero else zero
        for channel in range(x.shape[1]):
            slope = dy[place, channel]
            plain[channel] += slope
            centred[channel] += slope * (x[place, channel] - mean[channel])


@kernel
def mix_channels(dy: Floats, of_dy: Floats, x: Floats, of_x: Floats, shift: Floats) -> None:
    """dy = dy · of_dy + x · of_x + shift, each factor one value a column."""
    for place in range(len(x)):
        for channel in range(x.shape[1]):
            rest = x[place, channel] * of_x[channel] + shift[channel]
            dy[place, channel] = dy[place, channel] * of_dy[channel] + rest


@kernel
def warp(images: Floats, changes: Floats, warped: Floats) -> None:
    """Resample each image bilinearly, repeating its edges.

    A row of `changes` holds an angle, a mirror sign, shifts down and across, and a brightness.
    """
    count, height, width, channels = images.shape
    middle_row, middle_column = (height - 1) / 2, (width - 1) / 2
    for image in range(count):
        angle, mirror, down, across, brightness = changes[image]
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
