"""What a layer is, and the layers that take any input: dense, activations and noise.

Between layers a batch is a matrix, with each image flattened channels last.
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
    """A layer's parameters while it predicts. It keeps nothing, so threads may share it."""

    training = False
    rng: np.random.Generator | None = None
    """The source of dropout and other noise; without one there is none."""

    def __init__(self, parameters: list[Floats]) -> None:
        self.parameters = parameters

    def buffer(self, name: str, shape: Shape, dtype: DTypeLike) -> Array:
        """An array that was all zeros when it was first asked for."""
        return np.zeros(shape, dtype)


class TrainingSpace(Workspace):
    """One thread's buffers for a layer, which last from `forward` to `backward` and are reused."""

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
    """A function of a batch, and its derivative. Its fields are its options, made by `param`."""

    inert: ClassVar[bool] = False
    """It changes its input only in training."""

    def __init_subclass__(cls) -> None:
        dataclass(cls, kw_only=True, eq=False)

    def connect(self, source: Shape) -> None:
        """Learn the shape of one input, and set that of one output."""
        self.source = source
        self.shape = self._output_shape()
        self.width = math.prod(self.shape)

    def parameter_shapes(self) -> list[Shape]:
        """Matrices among these are subject to weight decay."""
        return []

    def initialise(self, parameters: list[Floats], rng: np.random.Generator) -> None:
        """Give the parameters, which are zeros, their first values."""

    def multiplications(self) -> int:
        """About how many a row costs in `forward`."""
        return self.width

    def forward(self, x: Floats, space: Workspace) -> Floats:
        raise NotImplementedError

    def backward(self, x: Floats, y: Floats, dy: Floats, space: TrainingSpace) -> Floats:
        """Set `space.gradients` and return the cost's gradient by `x`; `dy` may be overwritten."""
        raise NotImplementedError

    def _output_shape(self) -> Shape:
        return self.source


class Rectifiable(Layer):
    """A layer that does the work of a following ReLU while its output is still in cache."""

    rectified = False


class Affine(Rectifiable):
    """A layer whose parameters are a matrix, inputs by outputs, and a bias."""

    def initialise(self, parameters: list[Floats], rng: np.random.Generator) -> None:
        # A variance of 1/inputs keeps the size of the signal; a rectifier needs twice that.
        weights = parameters[0]
        rng.random(dtype=weights.dtype, out=weights)
        weights -= 0.5
        weights *= math.sqrt((24 if self.rectified else 12) / len(weights))

    def multiplications(self) -> int:
        return self.width * self.parameter_shapes()[0][0]


class Dense(Affine):
    """Every unit sees every input: y = x W + b."""

    units: int = param(128, "How many outputs it has.", ge=1, le=2**20)

    def parameter_shapes(self) -> list[Shape]:
        return [(math.prod(self.source), self.units), (self.units,)]

    def forward(self, x: Floats, space: Workspace) -> Floats:
        weights, bias = space.parameters
        y = space.buffer("y", (len(x), self.units), x.dtype)
        affine(x, weights, bias, self.rectified, y)
        return y

    def backward(self, x: Floats, y: Floats, dy: Floats, space: TrainingSpace) -> Floats:
        dweights, dbias = space.gradients
        dx = space.buffer("dx", (len(x) if space.needs_input_gradient else 0, x.shape[1]), x.dtype)
        affine_gradient(x, space.parameters[0], self.rectified, y, dy, dweights, dbias, dx)
        return dx

    def _output_shape(self) -> Shape:
        return (self.units,)


class ReLU(Layer):
    """y = max(x, 0)."""

    def forward(self, x: Floats, space: Workspace) -> Floats:
        y = space.buffer("y", x.shape, x.dtype)
        np.maximum(x, 0, out=y)
        return y

    def backward(self, x: Floats, y: Floats, dy: Floats, space: TrainingSpace) -> Floats:
        dy *= y > 0
        return dy


class Tanh(Layer):
    """y = tanh x."""

    def forward(self, x: Floats, space: Workspace) -> Floats:
        y = space.buffer("y", x.shape, x.dtype)
        np.tanh(x, out=y)
        return y

    def backward(self, x: Floats, y: Floats, dy: Floats, space: TrainingSpace) -> Floats:
        dy *= 1 - y * y
        return dy


class Sigmoid(Layer):
    """y = 1 / (1 + exp(−x))."""

    def forward(self, x: Floats, space: Workspace) -> Floats:
        # By way of tanh, which cannot overflow and which NumPy vectorises.
        y = space.buffer("y", x.shape, x.dtype)
        np.tanh(np.multiply(x, 0.5, out=y), out=y)
        y += 1
        y *= 0.5
        return y

    def backward(self, x: Floats, y: Floats, dy: Floats, space: TrainingSpace) -> Floats:
        dy *= y - y * y
        return dy


class Dropout(Layer):
    """In training, silences inputs at random and scales up the rest to keep the mean."""

    inert: ClassVar[bool] = True

    rate: float = param(0.5, "The share of inputs silenced.", ge=0, le=0.99)

    def forward(self, x: Floats, space: Workspace) -> Floats:
        if space.rng is None:
            return x
        mask, y = space.buffer("mask", x.shape, x.dtype), space.buffer("y", x.shape, x.dtype)
        np.greater_equal(space.rng.random(dtype=x.dtype, out=y), self.rate, out=mask)
        mask *= 1 / (1 - self.rate)
        np.multiply(x, mask, out=y)
        return y

    def backward(self, x: Floats, y: Floats, dy: Floats, space: TrainingSpace) -> Floats:
        dy *= space.buffer("mask", x.shape, x.dtype)
        return dy


class Noise(Layer):
    """In training, adds Gaussian noise."""

    inert: ClassVar[bool] = True

    deviation: float = param(0.1, "The noise's standard deviation.", ge=0, le=100)

    def forward(self, x: Floats, space: Workspace) -> Floats:
        if space.rng is None:
            return x
        y = space.buffer("y", x.shape, x.dtype)
        space.rng.standard_normal(dtype=x.dtype, out=y)
        y *= self.deviation
        y += x
        return y

    def backward(self, x: Floats, y: Floats, dy: Floats, space: TrainingSpace) -> Floats:
        return dy
