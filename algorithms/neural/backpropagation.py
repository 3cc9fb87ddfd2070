"""The cost of a batch and its gradient, by the chain rule from the last layer to the first."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from algorithms.arrays import Array, Floats
from algorithms.neural.layers import TrainingWorkspace
from algorithms.neural.losses import Loss
from algorithms.neural.normalisation import BatchNorm
from algorithms.neural.stack import LayerStack
from algorithms.optimize.objective import gradient_error
from algorithms.rows import Block

Buffers = list[dict[str, Array]]
"""The buffers of one pass are each layer's arrays, by name."""

_CHECKED_ROWS = 4
_CHECKED_WEIGHTS_PER_ARRAY = 6


@dataclass(frozen=True)
class TrainingProblem:
    """The layers to train, their loss, and how rows become examples for them."""

    stack: LayerStack
    loss: Loss
    examples: Callable[[Floats, Array], tuple[Floats, Array]]
    """Turns the `X` and `y` of some rows into the network's inputs and the loss's targets."""


class Backpropagation:
    """Runs one thread's forward and backward passes through a stack of layers.

    Args:
        weights: The layers' flat vector of weights. Changes made to it in place are followed.
        rng: The source of dropout and other noise, or None for no noise.
        buffer_pool: Buffers that are not in use. Instances that share a pool hold only as many
            buffers as they use at one time.
    """

    def __init__(
        self,
        stack: LayerStack,
        weights: Floats,
        rng: np.random.Generator | None,
        buffer_pool: list[Buffers] | None = None,
    ) -> None:
        self._buffer_pool = [] if buffer_pool is None else buffer_pool
        self.gradient = np.zeros_like(weights)
        self._stack, self._weights = stack, weights
        by_layer = zip(stack.read(weights), stack.split(self.gradient), strict=True)
        self._workspaces = [TrainingWorkspace(*arrays, rng) for arrays in by_layer]
        self._steps = list(zip(stack.layers, self._workspaces, strict=True))
        self._first_trainable = next(
            at for at, workspace in enumerate(self._workspaces) if workspace.parameters
        )
        self._workspaces[self._first_trainable].needs_input_gradient = False

    def forward(self, x: Floats) -> list[Floats]:
        """Return the input followed by each layer's output."""
        activations = [x]
        for layer, workspace in self._steps:
            activations.append(x := layer.forward(x, workspace))
        return activations

    def cost(self, loss: Loss, inputs: Floats, targets: Array, weight: Floats) -> float:
        """Return the weighted sum of the rows' losses, and leave its gradient in `gradient`."""
        buffers = self._take_buffers()
        activations = self.forward(inputs)
        scores = activations[-1]
        gradients = self._workspaces[-1].buffer("dy", scores.shape, scores.dtype)
        cost = loss(scores, targets, weight, gradients)
        for at in range(len(self._steps) - 1, self._first_trainable - 1, -1):
            layer, workspace = self._steps[at]
            gradients = layer.backward(activations[at], activations[at + 1], gradients, workspace)
        self._buffer_pool.append(buffers)
        return cost

    def update_statistics(self, inputs: Floats, share: float) -> None:
        """Move batch normalisation's stored statistics towards those of these rows."""
        buffers = self._take_buffers()
        self.forward(inputs)
        kept = self._stack.split(self._weights)
        for (layer, workspace), parameters in zip(self._steps, kept, strict=True):
            if isinstance(layer, BatchNorm):
                layer.update_statistics(workspace, parameters, share)
        self._buffer_pool.append(buffers)

    def _take_buffers(self) -> Buffers:
        """Give the layers the buffers that were used last, which may still be in the cache."""
        try:
            buffers = self._buffer_pool.pop()
        except IndexError:
            buffers = [{} for _ in self._workspaces]
        for workspace, arrays in zip(self._workspaces, buffers, strict=True):
            workspace.buffers = arrays
        return buffers


def check_gradient(problem: TrainingProblem, block: Block, seed: int) -> float:
    """Return the `gradient_error` of a new network on a few rows, for some weights of each layer.

    The check runs in float64, because in float32 rounding would hide a mistake.
    """
    rng, stack = np.random.default_rng(seed), problem.stack
    sample = block.take(rng.permutation(len(block.y))[:_CHECKED_ROWS])
    inputs, targets = problem.examples(sample.X, sample.y)
    # A bias of exactly zero would put a ReLU with no input on its kink, so biases are perturbed.
    weights = stack.initial_weights(rng) + rng.uniform(-0.01, 0.01, stack.size)
    arrays = [array.ravel() for layer in stack.split(np.arange(stack.size)) for array in layer]
    checked = np.concatenate(
        [rng.choice(at, min(len(at), _CHECKED_WEIGHTS_PER_ARRAY), replace=False) for at in arrays]
    )
    inputs, row_weight = inputs.astype(float), np.ones(len(inputs))
    backpropagation, rng_state = Backpropagation(stack, weights, rng), rng.bit_generator.state

    def evaluate(values: Floats) -> tuple[float, Floats]:
        weights[checked], rng.bit_generator.state = values, rng_state
        cost = backpropagation.cost(problem.loss, inputs, targets, row_weight)
        return cost, backpropagation.gradient[checked]

    return gradient_error(evaluate, weights[checked], step=1e-7)
