"""The step rules of gradient descent: explicit state, and one fused pass that updates it."""

from typing import Literal, get_args

import numpy as np

from algorithms.arrays import Floats
from algorithms.compiled import kernel

UpdateRule = Literal["sgd", "momentum", "nesterov", "adagrad", "adadelta", "rmsprop", "adam"]
SGD, MOMENTUM, NESTEROV, ADAGRAD, ADADELTA, RMSPROP, ADAM = range(7)


class Optimizer:
    """Moves a flat float32 or float64 vector against its gradient, in place.

    After t steps the rate is c1 / (t + c2), where c2 is `half_life` and c1 is `rate` · c2.
    `momentum` is also Adam's β1. Adadelta sets its own scale, so its usual rate is 1.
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
        self.rule = get_args(UpdateRule).index(rule)
        self.settings = np.array([rate, half_life or np.inf, momentum, 0.0])
        """The first rate, its half-life, the momentum and the number of steps taken."""
        self.first = np.zeros_like(theta)
        self.second = np.zeros_like(theta)

    def step(self, theta: Floats, gradient: Floats, factor: float = 1.0) -> None:
        """Take one step, its rate multiplied by `factor` for callers with their own schedule."""
        take_step(self.rule, self.settings, self.first, self.second, theta, gradient, factor)


@kernel(inline=True)
def _flushed(value: float) -> float:
    """Zero for a vanishing average: arithmetic on denormal numbers is many times slower."""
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
    """`Stepper.step`, for other kernels. `first` and `second` are the rule's running averages."""
    real = theta.dtype.type
    current = factor * settings[0] / (1 + settings[3] / settings[1])
    settings[3] += 1
    rate, momentum, tiny = real(current), real(settings[2]), real(1e-8)
    if rule == SGD:
        for j in range(len(theta)):
            theta[j] -= rate * gradient[j]
    elif rule == MOMENTUM:
        for j in range(len(theta)):
            first[j] = _flushed(momentum * first[j] + gradient[j])
            theta[j] -= rate * first[j]
    elif rule == NESTEROV:
        for j in range(len(theta)):
            first[j] = _flushed(momentum * first[j] + gradient[j])
            theta[j] -= rate * (gradient[j] + momentum * first[j])
    elif rule == ADAGRAD:
        for j in range(len(theta)):
            second[j] += gradient[j] * gradient[j]
            theta[j] -= rate * gradient[j] / (np.sqrt(second[j]) + tiny)
    elif rule == ADADELTA:
        kept, fresh, floor = real(0.9), real(0.1), real(1e-6)
        for j in range(len(theta)):
            second[j] = _flushed(kept * second[j] + fresh * gradient[j] * gradient[j])
            move = gradient[j] * np.sqrt((first[j] + floor) / (second[j] + floor))
            first[j] = _flushed(kept * first[j] + fresh * move * move)
            theta[j] -= rate * move
    elif rule == RMSPROP:
        kept, fresh = real(0.99), real(0.01)
        for j in range(len(theta)):
            second[j] = _flushed(kept * second[j] + fresh * gradient[j] * gradient[j])
            theta[j] -= rate * gradient[j] / (np.sqrt(second[j]) + tiny)
    else:
        kept, fresh, rest = real(0.999), real(0.001), real(1 - settings[2])
        # Both averages start at zero; these factors undo that bias.
        rate = real(current / (1 - settings[2] ** settings[3]))
        unbias = real(1 / (1 - 0.999 ** settings[3]))
        for j in range(len(theta)):
            first[j] = _flushed(momentum * first[j] + rest * gradient[j])
            second[j] = _flushed(kept * second[j] + fresh * gradient[j] * gradient[j])
            theta[j] -= rate * first[j] / (np.sqrt(second[j] * unbias) + tiny)
