"""Layers that rescale each channel: by the batch's statistics, or by neighbouring channels."""

import numpy as np

from algorithms.arrays import Floats
from algorithms.neural.dense_kernels import move_towards
from algorithms.neural.image_kernels import (
    channel_moments,
    mix_channels,
    scale_channels,
    sum_channel_slopes,
)
from algorithms.neural.layers import Layer, Rectifiable, Shape, TrainingSpace, Workspace
from algorithms.parameters import param

_MIN_VARIANCE = 1e-5


class BatchNorm(Rectifiable):
    """y = gain · (x − mean) / deviation + bias, for each unit or channel.

    Training uses the mean and variance of the rows at hand. Prediction uses the last two
    parameters, which no gradient moves: `remember` sets them.
    """

    def parameter_shapes(self) -> list[Shape]:
        return [self.source[-1:]] * 4

    def initialise(self, parameters: list[Floats], rng: np.random.Generator) -> None:
        gain, _, _, variance = parameters
        gain[:] = variance[:] = 1

    def forward(self, x: Floats, space: Workspace) -> Floats:
        gain, bias, mean, variance = space.parameters
        if space.training:
            mean, variance = self._batch_moments(space)
            channel_moments(self._by_place(x), mean, variance)
        scale = gain / np.sqrt(variance + _MIN_VARIANCE)
        y = space.buffer("y", x.shape, x.dtype)
        shift = bias - mean * scale
        scale_channels(self._by_place(x), scale, shift, self.rectified, self._by_place(y))
        return y

    def backward(self, x: Floats, y: Floats, dy: Floats, space: TrainingSpace) -> Floats:
        """dx = gain/deviation · (dy − mean(dy) − x̂ · mean(dy · x̂)), for the standardised x̂."""
        (mean, variance), (dgain, dbias, _, _) = self._batch_moments(space), space.gradients
        x, slopes = self._by_place(x), self._by_place(dy)
        sum_channel_slopes(x, mean, self.rectified, self._by_place(y), slopes, dbias, dgain)
        deviation = np.sqrt(variance + _MIN_VARIANCE)
        dgain /= deviation
        scale = space.parameters[0] / deviation
        of_x = scale * dgain / (-len(x) * deviation)
        mix_channels(slopes, scale, x, of_x, scale * dbias / -len(x) - of_x * mean)
        return dy

    def remember(self, space: TrainingSpace, parameters: list[Floats], share: float) -> None:
        """Blend the statistics of the last batch into those kept in `parameters`."""
        for kept, latest in zip(parameters[2:], self._batch_moments(space), strict=True):
            move_towards(kept, latest, share)

    def _batch_moments(self, space: Workspace) -> Floats:
        return space.buffer("moments", (2, self.source[-1]), space.parameters[0].dtype)

    def _by_place(self, x: Floats) -> Floats:
        return x.reshape(-1, self.source[-1])


class LocalResponseNorm(Layer):
    """y = x / (k + alpha · Σ x²)^beta, the sum over neighbouring channels at the same pixel."""

    size: int = param(5, "A sum reaches size // 2 channels to each side.", ge=1, le=64)
    k: float = param(2.0, "The constant under the power.", ge=1e-6, le=1e6)
    alpha: float = param(1e-4, "The weight of the sum.", ge=0, le=1e6)
    beta: float = param(0.75, "The power.", ge=0, le=4)

    def forward(self, x: Floats, space: Workspace) -> Floats:
        base, y = space.buffer("base", x.shape, x.dtype), space.buffer("y", x.shape, x.dtype)
        self._sum_neighbours(np.square(x, out=y), base)
        base *= self.alpha
        base += self.k
        factor = np.power(base, -self.beta, out=space.buffer("factor", x.shape, x.dtype))
        np.multiply(x, factor, out=y)
        return y

    def backward(self, x: Floats, y: Floats, dy: Floats, space: TrainingSpace) -> Floats:
        """dx = dy / base^beta − 2 alpha beta x · Σ (dy · y / base)."""
        base, dx = space.buffer("base", x.shape, x.dtype), space.buffer("dx", x.shape, x.dtype)
        np.divide(y, base, out=base)
        self._sum_neighbours(np.multiply(base, dy, out=base), dx)
        dx *= x
        dx *= -2 * self.alpha * self.beta
        dx += np.multiply(dy, space.buffer("factor", x.shape, x.dtype), out=dy)
        return dx

    def _sum_neighbours(self, values: Floats, sums: Floats) -> None:
        values, sums = values.reshape(-1, self.source[-1]), sums.reshape(-1, self.source[-1])
        sums[...] = values
        for distance in range(1, self.size // 2 + 1):
            sums[:, distance:] += values[:, :-distance]
            sums[:, :-distance] += values[:, distance:]
