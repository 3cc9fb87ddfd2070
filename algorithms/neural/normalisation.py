"""Layers that rescale each channel: by the batch's statistics, or by neighbouring channels."""

import numpy as np

from algorithms.arrays import Floats
from algorithms.neural.dense_kernels import move_towards
from algorithms.neural.image_kernels import (
    batch_norm_input_gradient,
    batch_norm_sums,
    channel_moments,
    scale_channels,
)
from algorithms.neural.layers import FusesReLU, Layer, Shape, TrainingWorkspace, Workspace
from algorithms.parameters import param

MIN_VARIANCE = 1e-5


class BatchNorm(FusesReLU):
    """y = gain · (x − mean) / deviation + bias, for each unit or channel.

    Training uses the mean and variance of the rows at hand. Prediction uses the last two
    parameters instead, which have no gradient and are set by `update_statistics`.
    """

    def parameter_shapes(self) -> list[Shape]:
        return [self.input_shape[-1:]] * 4

    def initialise(self, parameters: list[Floats], rng: np.random.Generator) -> None:
        gain, _, _, variance = parameters
        gain[:] = variance[:] = 1

    def forward(self, x: Floats, workspace: Workspace) -> Floats:
        gain, bias, mean, variance = workspace.parameters
        if workspace.training:
            mean, variance = self._batch_moments(workspace)
            channel_moments(self._by_pixel(x), mean, variance)
        scale = gain / np.sqrt(variance + MIN_VARIANCE)
        y = workspace.like("y", x)
        shift = bias - mean * scale
        scale_channels(self._by_pixel(x), scale, shift, self.fused_relu, self._by_pixel(y))
        return y

    def backward(self, x: Floats, y: Floats, dy: Floats, workspace: TrainingWorkspace) -> Floats:
        """dx = gain/deviation · (dy − mean(dy) − x̂ · mean(dy · x̂)), for the standardised x̂."""
        (mean, variance), (dgain, dbias, _, _) = self._batch_moments(workspace), workspace.gradients
        x, gradients = self._by_pixel(x), self._by_pixel(dy)
        batch_norm_sums(x, mean, self.fused_relu, self._by_pixel(y), gradients, dbias, dgain)
        deviation = np.sqrt(variance + MIN_VARIANCE)
        dgain /= deviation
        scale = workspace.parameters[0] / deviation
        x_factor = scale * dgain / (-len(x) * deviation)
        shift = scale * dbias / -len(x) - x_factor * mean
        batch_norm_input_gradient(gradients, scale, x, x_factor, shift)
        return dy

    def update_statistics(
        self, workspace: TrainingWorkspace, parameters: list[Floats], share: float
    ) -> None:
        """Move the statistics in `parameters` towards those of the last batch, by `share`."""
        for stored, latest in zip(parameters[2:], self._batch_moments(workspace), strict=True):
            move_towards(stored, latest, share)

    def _batch_moments(self, workspace: Workspace) -> Floats:
        return workspace.buffer("moments", (2, self.input_shape[-1]), workspace.parameters[0].dtype)

    def _by_pixel(self, x: Floats) -> Floats:
        return x.reshape(-1, self.input_shape[-1])


class LocalResponseNorm(Layer):
    """y = x / (k + alpha · Σ x²)^beta, the sum over neighbouring channels at the same pixel."""

    size: int = param(5, "A sum reaches size // 2 channels to each side.", ge=1, le=64)
    k: float = param(2.0, "The constant under the power.", ge=1e-6, le=1e6)
    alpha: float = param(1e-4, "The weight of the sum.", ge=0, le=1e6)
    beta: float = param(0.75, "The power.", ge=0, le=4)

    def forward(self, x: Floats, workspace: Workspace) -> Floats:
        base, y = workspace.like("base", x), workspace.like("y", x)
        self._sum_neighbours(np.square(x, out=y), base)
        base *= self.alpha
        base += self.k
        factor = np.power(base, -self.beta, out=workspace.like("factor", x))
        np.multiply(x, factor, out=y)
        return y

    def backward(self, x: Floats, y: Floats, dy: Floats, workspace: TrainingWorkspace) -> Floats:
        """dx = dy / base^beta − 2 alpha beta x · Σ (dy · y / base)."""
        base, dx = workspace.like("base", x), workspace.like("dx", x)
        np.divide(y, base, out=base)
        self._sum_neighbours(np.multiply(base, dy, out=base), dx)
        dx *= x
        dx *= -2 * self.alpha * self.beta
        dx += np.multiply(dy, workspace.like("factor", x), out=dy)
        return dx

    def _sum_neighbours(self, values: Floats, sums: Floats) -> None:
        channels = self.input_shape[-1]
        values, sums = values.reshape(-1, channels), sums.reshape(-1, channels)
        sums[...] = values
        for distance in range(1, self.size // 2 + 1):
            sums[:, distance:] += values[:, :-distance]
            sums[:, :-distance] += values[:, distance:]
