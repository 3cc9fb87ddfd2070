"""The base class of layers, and the layers that take any input: dense, activations and noise.

Between layers a batch is a matrix, in which each image is flattened with its channels last.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, dataclass_transform

import numpy as np
from numpy.typing import DTypeLike

from algorithms.arrays import Array, Floats
from algorithms.neural.dense_kernels import affine, affine_gradient
from algorithms.parameters import param

Shape = tuple[int, ...]


class Workspace:
    """A layer's parameters during prediction. It keeps no buffers, so threads may share it."""

    training = False
    rng: np.random.Generator | None = None
    """The source of dropout and other noise. Without one, layers add no noise."""

    def __init__(self, parameters: list[Floats]) -> None:
        self.parameters = parameters

    def buffer(self, name: str, shape: Shape, dtype: DTypeLike) -> Array:
        """Return the array with this name, which is all zeros the first time it is asked for."""
        return np.zeros(shape, dtype)

    def like(self, name: str, x: Floats) -> Floats:
        """Return the `buffer` with this name, in the shape and type of `x`."""
        return self.buffer(name, x.shape, x.dtype)


class TrainingWorkspace(Workspace):
    """One thread's buffers for a layer. They last from `forward` to `backward`, and are reused."""

    training = True
    needs_input_gradient = True

    def __init__(
        self, parameters: list[Floats], gradients: list[Floats], rng: np.random.Generator | None
    ) -> None:
        super().__init__(parameters)
        self.gradients = gradients
        self.rng = rng
        self.buffers: dict[str, Array] = {}

    def buffer(self, name: str, shape: Shape, dtype: DTypeLike) -> Array:
        held = self.buffers.get(name)
        if held is None or len(held) < shape[0]:
            held = self.buffers[name] = np.zeros(shape, dtype)
        return held[: shape[0]]


@dataclass_transform(kw_only_default=True)
class Layer:
    """A function of a batch, with its derivative. Its fields are its options, made by `param`."""

    training_only: ClassVar[bool] = False
    """Whether the layer changes its input only in training, as dropout does."""

    def __init_subclass__(cls) -> None:
        dataclass(cls, kw_only=True, eq=False)

    def connect(self, input_shape: Shape) -> None:
        """Record the shape of one input, and work out the shape of one output."""
        self.input_shape = input_shape
        self.shape = self._output_shape()
        self.width = math.prod(self.shape)

    def parameter_shapes(self) -> list[Shape]:
        """List the shapes of the parameters. Weight decay applies to the matrices among them."""
        return []

    def initialise(self, parameters: list[Floats], rng: np.random.Generator) -> None:
        """Give the parameters, which start as zeros, their initial values."""

    def multiplications(self) -> int:
        """Estimate how many multiplications `forward` makes for one row."""
        return self.width

    def forward(self, x: Floats, workspace: Workspace) -> Floats:
        raise NotImplementedError

    def backward(self, x: Floats, y: Floats, dy: Floats, workspace: TrainingWorkspace) -> Floats:
        """Set `workspace.gradients`, and return the gradient of `x`. This may overwrite `dy`."""
        raise NotImplementedError

    def _output_shape(self) -> Shape:
        return self.input_shape


class FusesReLU(Layer):
    """A layer that can apply a following ReLU itself, while its output is still in the cache."""

    fused_relu = False


class Affine(FusesReLU):
    """A layer whose parameters are a matrix of inputs by outputs, and a bias."""

    def initialise(self, parameters: list[Floats], rng: np.random.Generator) -> None:
        # A variance of 1/inputs keeps the signal's size (LeCun), and a ReLU needs twice that (He).
        weights = parameters[0]
        rng.random(dtype=weights.dtype, out=weights)
        weights -= 0.5
        weights *= math.sqrt((24 if self.fused_relu else 12) / len(weights))

    def multiplications(self) -> int:
        return self.width * self.parameter_shapes()[0][0]


class Dense(Affine):
    """A fully connected layer, y = x W + b."""

    units: int = param(128, "How many outputs it has.", ge=1, le=2**20)

    def parameter_shapes(self) -> list[Shape]:
        return [(math.prod(self.input_shape), self.units), (self.units,)]

    def forward(self, x: Floats, workspace: Workspace) -> Floats:
        weights, bias = workspace.parameters
        y = workspace.buffer("y", (len(x), self.units), x.dtype)
        affine(x, weights, bias, self.fused_relu, y)
        return y

    def backward(self, x: Floats, y: Floats, dy: Floats, workspace: TrainingWorkspace) -> Floats:
        dweights, dbias = workspace.gradients
        dx = workspace.like("dx", x if workspace.needs_input_gradient else x[:0])
        affine_gradient(x, workspace.parameters[0], self.fused_relu, y, dy, dweights, dbias, dx)
        return dx

    def _output_shape(self) -> Shape:
        return (self.units,)


class ReLU(Layer):
    """y = max(x, 0)."""

    def forward(self, x: Floats, workspace: Workspace) -> Floats:
        y = workspace.like("y", x)
        np.maximum(x, 0, out=y)
        return y

    def backward(self, x: Floats, y: Floats, dy: Floats, workspace: TrainingWorkspace) -> Floats:
        dy *= y > 0
        return dy


class Tanh(Layer):
    """y = tanh x."""

    def forward(self, x: Floats, workspace: Workspace) -> Floats:
        y = workspace.like("y", x)
        np.tanh(x, out=y)
        return y

    def backward(self, x: Floats, y: Floats, dy: Floats, workspace: TrainingWorkspace) -> Floats:
        dy *= 1 - y * y
        return dy


class Sigmoid(Layer):
    """y = 1 / (1 + exp(−x))."""

    def forward(self, x: Floats, workspace: Workspace) -> Floats:
        # This goes by way of tanh, which cannot overflow and which NumPy vectorises.
        y = workspace.like("y", x)
        np.tanh(np.multiply(x, 0.5, out=y), out=y)
        y += 1
        y *= 0.5
        return y

    def backward(self, x: Floats, y: Floats, dy: Floats, workspace: TrainingWorkspace) -> Floats:
        dy *= y - y * y
        return dy


class Dropout(Layer):
    """In training, sets inputs to zero at random, and scales up the rest to keep the mean."""

    training_only: ClassVar[bool] = True

    rate: float = param(0.5, "The share of inputs that are set to zero.", ge=0, le=0.99)

    def forward(self, x: Floats, workspace: Workspace) -> Floats:
        if workspace.rng is None:
            return x
        mask, y = workspace.like("mask", x), workspace.like("y", x)
        np.greater_equal(workspace.rng.random(dtype=x.dtype, out=y), self.rate, out=mask)
        mask *= 1 / (1 - self.rate)
        np.multiply(x, mask, out=y)
        return y

    def backward(self, x: Floats, y: Floats, dy: Floats, workspace: TrainingWorkspace) -> Floats:
        dy *= workspace.like("mask", x)
        return dy


class Noise(Layer):
    """In training, adds Gaussian noise."""

    training_only: ClassVar[bool] = True

    deviation: float = param(0.1, "The noise's standard deviation.", ge=0, le=100)

    def forward(self, x: Floats, workspace: Workspace) -> Floats:
        if workspace.rng is None:
            return x
        y = workspace.like("y", x)
        workspace.rng.standard_normal(dtype=x.dtype, out=y)
        y *= self.deviation
        y += x
        return y

    def backward(self, x: Floats, y: Floats, dy: Floats, workspace: TrainingWorkspace) -> Floats:
        return dy
