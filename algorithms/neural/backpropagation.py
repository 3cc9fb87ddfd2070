"""The cost of a batch and its gradient, by the chain rule from the last layer to the first."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.neural.layers import TrainingSpace
from algorithms.neural.losses import Loss
from algorithms.neural.normalisation import BatchNorm
from algorithms.neural.stack import Stack
from algorithms.optimize.objective import gradient_error
from algorithms.rows import Block

Buffers = list[dict[str, Array]]
"""Each layer's arrays for one pass, by name."""

_CHECKED_ROWS = 4
_CHECKED_WEIGHTS_PER_ARRAY = 6


@dataclass(frozen=True)
class Problem:
    """What a network is to learn."""

    stack: Stack
    loss: Loss
    examples: Callable[[Floats, Array], tuple[Floats, Array]]
    """Makes the network's inputs and the loss's targets from the `X` and `y` of some rows."""


class Backpropagation:
    """One thread's passes through a stack. It follows changes made to `weights` in place.

    Those that share a list of `spares` keep only as many buffers as they use at one time.
    """

    def __init__(
        self,
        stack: Stack,
        weights: Floats,
        rng: np.random.Generator | None,
        spares: list[Buffers] | None = None,
    ) -> None:
        self._spares = [] if spares is None else spares
        self.gradient = np.zeros_like(weights)
        self._stack, self._weights = stack, weights
        self._spaces = [
            TrainingSpace(parameters, gradients, rng)
            for parameters, gradients in zip(
                stack.read(weights), stack.split(self.gradient), strict=True
            )
        ]
        self._steps = list(zip(stack.layers, self._spaces, strict=True))
        self._first = next(at for at, space in enumerate(self._spaces) if space.parameters)
        self._spaces[self._first].needs_input_gradient = False

    def forward(self, x: Floats) -> list[Floats]:
        """The input, and each layer's output."""
        activations = [x]
        for layer, space in self._steps:
            activations.append(x := layer.forward(x, space))
        return activations

    def cost(self, loss: Loss, inputs: Floats, targets: Array, weight: Floats) -> float:
        """The weighted sum of the rows' losses. Its gradient is left in `gradient`."""
        buffers = self._borrow()
        activations = self.forward(inputs)
        scores = activations[-1]
        slopes = self._spaces[-1].buffer("slopes", scores.shape, scores.dtype)
        cost = loss(scores, targets, weight, slopes)
        for at in range(len(self._steps) - 1, self._first - 1, -1):
            layer, space = self._steps[at]
            slopes = layer.backward(activations[at], activations[at + 1], slopes, space)
        self._spares.append(buffers)
        return cost

    def remember_statistics(self, inputs: Floats, share: float) -> None:
        """Blend what batch normalisation finds in these rows into the weights, for prediction."""
        buffers = self._borrow()
        self.forward(inputs)
        kept = self._stack.split(self._weights)
        for (layer, space), parameters in zip(self._steps, kept, strict=True):
            if isinstance(layer, BatchNorm):
                layer.remember(space, parameters, share)
        self._spares.append(buffers)

    def _borrow(self) -> Buffers:
        """Hand the layers the buffers that were used last, and so may still be in cache."""
        try:
            buffers = self._spares.pop()
        except IndexError:
            buffers = [{} for _ in self._spaces]
        for space, arrays in zip(self._spaces, buffers, strict=True):
            space.buffers = arrays
        return buffers


def check_gradient(problem: Problem, block: Block, seed: int) -> float:
    """The `gradient_error` of a new network on a few rows, for some weights of every layer.

    It runs in float64: in float32, rounding would hide a mistake.
    """
    rng, stack = np.random.default_rng(seed), problem.stack
    few = block.take(rng.permutation(len(block.y))[:_CHECKED_ROWS])
    inputs, targets = problem.examples(few.X, few.y)
    # A bias of exactly zero would put a rectifier with no input on its kink.
    weights = stack.initial_weights(rng) + rng.uniform(-0.01, 0.01, stack.size)
    checked: Ints = np.concatenate(
        [
            rng.choice(places.ravel(), min(places.size, _CHECKED_WEIGHTS_PER_ARRAY), replace=False)
            for layer in stack.split(np.arange(stack.size))
            for places in layer
        ]
    )
    passes, noise = Backpropagation(stack, weights, rng), rng.bit_generator.state

    def evaluate(values: Floats) -> tuple[float, Floats]:
        weights[checked], rng.bit_generator.state = values, noise
        cost = passes.cost(problem.loss, inputs.astype(float), targets, np.ones(len(inputs)))
        return cost, passes.gradient[checked]

    return gradient_error(evaluate, weights[checked], step=1e-7)
