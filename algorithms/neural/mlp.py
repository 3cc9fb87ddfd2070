"""The multilayer perceptron: dense layers with an activation between them."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy.special import expit

from algorithms.arrays import Array, Floats, Matrix
from algorithms.base import Progress
from algorithms.class_weights import ClassWeight, class_weight_param, weighted
from algorithms.neural.estimator import NeuralEstimator
from algorithms.neural.losses import (
    Loss,
    class_probabilities,
    sigmoid_cross_entropy,
    softmax_cross_entropy,
    squared_error,
)
from algorithms.neural.stack import LayerSpec, LayerStack
from algorithms.numerics.moments import ColumnMoments
from algorithms.parameters import param
from algorithms.roles import Classifier, Labeller, Regressor
from algorithms.rows import Rows
from algorithms.stored import learned

Activation = Literal["relu", "tanh", "sigmoid", "maxout"]
Widths = Annotated[tuple[Annotated[int, Field(ge=1, le=65_536)], ...], Field(max_length=32)]


def hidden_layers(
    widths: Sequence[int],
    activation: Activation,
    *,
    pieces: int = 2,
    batch_norm: bool = False,
    dropout: float = 0.0,
) -> list[LayerSpec]:
    """List dense layers with their activations, giving each of `widths` outputs in turn."""
    layers: list[LayerSpec] = []
    maxout = activation == "maxout"
    for width in widths:
        layers.append({"type": "dense", "units": width * pieces if maxout else width})
        if batch_norm:
            layers.append({"type": "batch_norm"})
        layers.append({"type": "maxout", "pieces": pieces} if maxout else {"type": activation})
        if dropout:
            layers.append({"type": "dropout", "rate": dropout})
    return layers


class BaseMLP(NeuralEstimator, tag="perceptron"):
    """The parameters and the layers that all multilayer perceptrons share."""

    hidden: Widths = param(
        (128, 128),
        "The number of units in each hidden layer.",
        search=((32,), (128, 128), (256, 256)),
    )
    activation: Activation = param("relu", "The function after each hidden layer.")
    pieces: int = param(2, "For maxout, how many linear pieces a unit has.", ge=2, le=16)
    dropout: float = param(0.0, "The share of hidden units dropped in each step.", ge=0, le=0.95)
    batch_norm: bool = param(False, "Standardise each hidden layer over the batch.")

    def _stack(self, outputs: int) -> LayerStack:
        return LayerStack(self._dense_layers(outputs), (self.n_features_in_,))

    def _dense_layers(self, outputs: int) -> list[LayerSpec]:
        layers = hidden_layers(
            self.hidden,
            self.activation,
            pieces=self.pieces,
            batch_norm=self.batch_norm,
            dropout=self.dropout,
        )
        return [*layers, {"type": "dense", "units": outputs}]


class MLPClassifier(BaseMLP, Classifier, tag="mlp_classifier"):
    """A neural network of dense layers, for curved boundaries among many rows.

    Its loss is the cross-entropy of a softmax over the classes.
    """

    class_weight: ClassWeight = class_weight_param()

    def probabilities(self, X: Matrix) -> Floats:
        return class_probabilities(self.network_.outputs(X))

    def _fit(self, rows: Rows, progress: Progress) -> None:
        super()._fit(weighted(rows, self.class_weight, self.classes_), progress)

    def _build(self, rows: Rows) -> tuple[LayerStack, Loss]:
        return self._stack(len(self.classes_)), softmax_cross_entropy


class MLPLabeller(BaseMLP, Labeller, tag="mlp_labeller"):
    """A neural network of dense layers that all the labels share.

    Its loss is the cross-entropy of one sigmoid a label.
    """

    def probabilities(self, X: Matrix) -> Floats:
        probabilities: Floats = expit(self.network_.outputs(X), dtype=float)
        return probabilities

    def _build(self, rows: Rows) -> tuple[LayerStack, Loss]:
        return self._stack(len(self.classes_)), sigmoid_cross_entropy


class MLPRegressor(BaseMLP, Regressor, tag="mlp_regressor"):
    """A neural network of dense layers, for smooth curved relations among many rows.

    Its loss is half the squared error of the standardised target.
    """

    target_mean_: float = learned()
    target_deviation_: float = learned()

    def values(self, X: Matrix) -> Floats:
        standardised: Floats = self.network_.outputs(X)[:, 0].astype(float)
        return standardised * self.target_deviation_ + self.target_mean_

    def _build(self, rows: Rows) -> tuple[LayerStack, Loss]:
        moments = rows.total(lambda block: ColumnMoments.of(block.y[:, None], block.weight))
        self.target_mean_ = moments.mean.item()
        self.target_deviation_ = moments.variance.item() ** 0.5
        return self._stack(1), squared_error

    def _examples(self, X: Floats, y: Array) -> tuple[Floats, Array]:
        standardised = (y - self.target_mean_) / (self.target_deviation_ or 1)
        return X, standardised.astype(np.float32).reshape(-1, 1)
