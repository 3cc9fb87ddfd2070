"""A stack of layers with its weights: what is saved, and what answers."""

from functools import cached_property

import numpy as np

from algorithms.arrays import Floats
from algorithms.errors import DamagedModelError, ParameterError
from algorithms.neural.layers import Layer, Shape, Workspace
from algorithms.neural.stack import Description, Stack
from algorithms.parallel import chunks, parallel_map
from algorithms.stored import Stored

# The activations of the rows that a thread takes at once: they should stay in cache.
_VALUES_AT_ONCE = 2**18
# But BLAS fetches and packs the weights again for each piece, which so many uses of each repay.
_USES_PER_WEIGHT = 200


class NeuralNetwork(Stored, tag="neural_network"):
    """Maps rows of `source` shape, flattened, to the last layer's outputs."""

    layers: list[Description]
    source: Shape
    weights: Floats

    @cached_property
    def stack(self) -> Stack:
        return Stack(self.layers, self.source)

    @property
    def acting_layers(self) -> list[Layer]:
        """The layers that change a row in prediction; a ReLU may be part of the one before it."""
        return [layer for layer, _ in self._steps]

    def outputs(self, X: Floats, part: slice = slice(None)) -> Floats:
        """The float32 rows `X` after the `acting_layers`, or after `part` of them."""
        steps = self._steps[part]

        def forward(x: Floats) -> Floats:
            for layer, space in steps:
                x = layer.forward(x, space)
            return x

        if not len(X):
            return np.empty((0, steps[-1][0].width), np.float32)
        if len(X) <= self._rows_at_once:
            return forward(X)
        parts = chunks(len(X), self._rows_at_once)
        return np.concatenate(parallel_map(lambda rows: forward(X[rows]), parts))

    def verify(self) -> None:
        try:
            sound = min(self.source) > 0 and self.weights.shape == (self.stack.size,)
        except ParameterError:
            sound = False
        if not sound or self.weights.dtype != np.float32:
            raise DamagedModelError("Its weights do not match its layers.")

    @cached_property
    def _steps(self) -> list[tuple[Layer, Workspace]]:
        pairs = zip(self.stack.layers, self.stack.read(self.weights), strict=True)
        return [(layer, Workspace(parameters)) for layer, parameters in pairs if not layer.inert]

    @cached_property
    def _rows_at_once(self) -> int:
        stack = self.stack
        repaying = _USES_PER_WEIGHT * stack.size // stack.multiplications
        return max(1, _VALUES_AT_ONCE // stack.activations, repaying)
