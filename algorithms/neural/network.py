"""A trained network: a stack of layers with its weights, which is what is saved and predicts."""

from functools import cached_property

import numpy as np

from algorithms.arrays import Floats
from algorithms.blockwise import in_blocks
from algorithms.errors import DamagedModelError, ParameterError
from algorithms.neural.layers import Layer, Shape, Workspace
from algorithms.neural.stack import LayerSpec, LayerStack
from algorithms.stored import Stored

# A thread takes as many rows as have this many activations, so that those stay in the cache.
_ACTIVATIONS_PER_CHUNK = 2**18
# BLAS packs the weights again for each chunk, which pays off only if each is used this often.
_MIN_USES_PER_WEIGHT = 200


class NeuralNetwork(Stored, tag="neural_network"):
    """Maps flattened inputs of `input_shape` to the outputs of the last layer."""

    layers: list[LayerSpec]
    input_shape: Shape
    weights: Floats

    @cached_property
    def stack(self) -> LayerStack:
        return LayerStack(self.layers, self.input_shape)

    @property
    def inference_layers(self) -> list[Layer]:
        """The layers that run in prediction. A ReLU may be fused into the layer before it."""
        return [layer for layer, _ in self._steps]

    def outputs(self, X: Floats, part: slice = slice(None)) -> Floats:
        """Pass the float32 rows `X` through the `inference_layers`, or through `part` of them."""
        steps = self._steps[part]

        def forward(x: Floats) -> Floats:
            for layer, workspace in steps:
                x = layer.forward(x, workspace)
            return x

        if not len(X):
            return np.empty((0, steps[-1][0].width), np.float32)
        return in_blocks(forward, X, self._rows_per_chunk)

    def verify(self) -> None:
        try:
            is_valid = min(self.input_shape) > 0 and self.weights.shape == (self.stack.size,)
        except ParameterError:
            is_valid = False
        if not is_valid or self.weights.dtype != np.float32:
            raise DamagedModelError("Its weights do not match its layers.")

    @cached_property
    def _steps(self) -> list[tuple[Layer, Workspace]]:
        pairs = zip(self.stack.layers, self.stack.read(self.weights), strict=True)
        return [
            (layer, Workspace(parameters)) for layer, parameters in pairs if not layer.training_only
        ]

    @cached_property
    def _rows_per_chunk(self) -> int:
        stack = self.stack
        min_rows = _MIN_USES_PER_WEIGHT * stack.size // stack.multiplications
        return max(1, _ACTIVATIONS_PER_CHUNK // stack.activations, min_rows)
