"""The update rules of gradient descent, from plain SGD to Adam, each as one pass over θ."""

from typing import Literal, NamedTuple, get_args

import numpy as np

from algorithms.arrays import Floats
from algorithms.compiled import kernel

UpdateRule = Literal["sgd", "momentum", "nesterov", "adagrad", "adadelta", "rmsprop", "adam"]
SGD, MOMENTUM, NESTEROV, ADAGRAD, ADADELTA, RMSPROP, ADAM = range(7)


class OptimizerState(NamedTuple):
    """Everything that `take_step` needs and updates."""

    rule: int
    settings: Floats
    """The first learning rate, its half-life, the momentum and the number of steps so far."""
    first_moment: Floats
    """A running sum or mean of gradients, or for Adadelta of squared updates."""
    second_moment: Floats
    """A running sum or mean of squared gradients."""


class Optimizer:
    """Moves a flat float32 or float64 vector against its gradient, in place.

    Args:
        theta: A vector with the shape and type of those that will be updated.
        rate: The first learning rate. Adadelta sets its own scale, so its usual rate is 1.
        momentum: The share of the last step that is kept. It is also Adam's β1.
        half_life: After t steps, the learning rate is `rate` / (1 + t / `half_life`).
    """

    def __init__(
        self,
        rule: UpdateRule,
        theta: Floats,
        rate: float,
        *,
        momentum: float = 0.9,
        half_life: float | None = None,
    ) -> None:
        self.rate = rate
        settings = np.array([rate, half_life or np.inf, momentum, 0.0])
        moments = np.zeros_like(theta), np.zeros_like(theta)
        self.state = OptimizerState(get_args(UpdateRule).index(rule), settings, *moments)

    def step(self, theta: Floats, gradient: Floats, factor: float = 1.0) -> None:
        """Take one step. A caller with its own schedule multiplies the rate by `factor`."""
        take_step(*self.state, theta, gradient, factor)


@kernel(inline=True)
def _flush(value: float) -> float:
    """Flush a vanishing average to zero, since arithmetic on denormal numbers is very slow."""
    return value if abs(value) > np.float32(1e-30) else value - value


@kernel
def take_step(
    rule: int,
    settings: Floats,
    first: Floats,
    second: Floats,
    theta: Floats,
    gradient: Floats,
    factor: float,
) -> None:
    """Update `theta` by one step. The first four arguments are an `OptimizerState`."""
    real = theta.dtype.type
    current = factor * settings[0] / (1 + settings[3] / settings[1])
    settings[3] += 1
    rate, momentum, epsilon = real(current), real(settings[2]), real(1e-8)
    if rule == SGD:
        for j in range(len(theta)):
            theta[j] -= rate * gradient[j]
    elif rule == MOMENTUM:
        for j in range(len(theta)):
            first[j] = _flush(momentum * first[j] + gradient[j])
            theta[j] -= rate * first[j]
    elif rule == NESTEROV:
        for j in range(len(theta)):
            first[j] = _flush(momentum * first[j] + gradient[j])
            theta[j] -= rate * (gradient[j] + momentum * first[j])
    elif rule == ADAGRAD:
        for j in range(len(theta)):
            second[j] += gradient[j] * gradient[j]
            theta[j] -= rate * gradient[j] / (np.sqrt(second[j]) + epsilon)
    elif rule == ADADELTA:
        decay, fresh, floor = real(0.9), real(0.1), real(1e-6)
        for j in range(len(theta)):
            second[j] = _flush(decay * second[j] + fresh * gradient[j] * gradient[j])
            move = gradient[j] * np.sqrt((first[j] + floor) / (second[j] + floor))
            first[j] = _flush(decay * first[j] + fresh * move * move)
            theta[j] -= rate * move
    elif rule == RMSPROP:
        decay, fresh = real(0.99), real(0.01)
        for j in range(len(theta)):
            second[j] = _flush(decay * second[j] + fresh * gradient[j] * gradient[j])
            theta[j] -= rate * gradient[j] / (np.sqrt(second[j]) + epsilon)
    else:
        decay, fresh, rest = real(0.999), real(0.001), real(1 - settings[2])
        # Both averages start at zero; these factors undo that bias.
        rate = real(current / (1 - settings[2] ** settings[3]))
        bias_correction = real(1 / (1 - 0.999 ** settings[3]))
        for j in range(len(theta)):
            first[j] = _flush(momentum * first[j] + rest * gradient[j])
            second[j] = _flush(decay * second[j] + fresh * gradient[j] * gradient[j])
            theta[j] -= rate * first[j] / (np.sqrt(second[j] * bias_correction) + epsilon)
