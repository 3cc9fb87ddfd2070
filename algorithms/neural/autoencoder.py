"""The autoencoder: a network that learns to rebuild each row from a few numbers, its code."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from algorithms.arrays import Array, Floats, Matrix
from algorithms.estimator import Explanation, Traits
from algorithms.features import Features
from algorithms.neural.estimator import NeuralEstimator
from algorithms.neural.losses import Loss, squared_error
from algorithms.neural.mlp import Activation, Widths, hidden_layers
from algorithms.neural.scaling import SharedScale
from algorithms.neural.stack import LayerSpec, LayerStack
from algorithms.parameters import param
from algorithms.roles import Detector, Projector
from algorithms.rows import Rows
from algorithms.stored import learned


class _BaseAutoencoder(NeuralEstimator, tag="autoencoding"):
    """The base of autoencoders, whose loss is half the squared reconstruction error."""

    components: int | None = param(
        None, "The length of a code; by default a third of the features, up to 32.", ge=1, le=65_536
    )
    hidden: Widths | None = param(
        None,
        "The units in each layer between a row and its code, which the decoder mirrors; by "
        "default one layer, sized by the features.",
    )
    activation: Activation = param("relu", "The function after each hidden layer.")
    noise: float = param(
        0.0,
        "Denoising: learn to rebuild rows from copies with this much Gaussian noise, in standard "
        "deviations of a typical feature.",
        ge=0,
        le=10,
    )

    scale_: SharedScale = learned()

    def summary(self, features: Features) -> dict[str, Any]:
        return {"components": self._code_length, **super().summary(features)}

    def clone_for_refit(self) -> Self:
        return super().clone_for_refit().clone(components=self._code_length)

    @property
    def _code_length(self) -> int:
        return self.network_.inference_layers[self._encoder_depth - 1].width

    def _build(self, rows: Rows) -> tuple[LayerStack, Loss]:
        self.scale_ = SharedScale.fit(rows, centre_each_column=True)
        width = self.n_features_in_
        components = self.components or min(max(width // 3, 1), 32)
        hidden = self.hidden
        if hidden is None:
            hidden = (max(min(4 * width, 256), 2 * components, 32),)
        layers: list[LayerSpec] = [
            *([{"type": "noise", "deviation": self.noise}] if self.noise else []),
            *hidden_layers(hidden, self.activation),
            {"type": "dense", "units": components},
            *hidden_layers(hidden[::-1], self.activation),
            {"type": "dense", "units": width},
        ]
        return LayerStack(layers, (width,)), squared_error

    def _examples(self, X: Floats, y: Array) -> tuple[Floats, Array]:
        scaled = self.scale_.apply(X)
        return scaled, scaled

    def _default_l2(self) -> float:
        # The loss is a sum over the features, so the penalty must grow with their number.
        return max(1.0, self.n_features_in_ / 8)

    @cached_property
    def _encoder_depth(self) -> int:
        return len(self.network_.inference_layers) // 2


class Autoencoder(_BaseAutoencoder, Projector, tag="autoencoder"):
    """Compresses each row to a short code by a neural network, following curves that PCA cannot."""

    @property
    def traits(self) -> Traits:
        # Standardising would magnify columns that rarely vary, such as an image's border.
        return replace(super().traits, scale="range")

    def project(self, X: Matrix) -> Floats:
        return self.network_.outputs(self.scale_.apply(X), slice(self._encoder_depth))

    def reconstruct(self, codes: Floats) -> Floats:
        codes = np.ascontiguousarray(codes, np.float32)
        return self.scale_.invert(self.network_.outputs(codes, slice(self._encoder_depth, None)))


class AutoencoderDetector(_BaseAutoencoder, Detector, tag="autoencoder_detector"):
    """Flags the rows that a neural network cannot rebuild from a short code.

    A row's score is its squared reconstruction error, and each feature's part is its reason.
    """

    activation: Activation = param(
        "tanh", "The function after each hidden layer. A bounded one cannot rebuild far rows."
    )

    def scores(self, X: Matrix) -> Floats:
        scores: Floats = self._squared_errors(X).sum(axis=1)
        return scores

    def explain(self, X: Matrix) -> Explanation:
        return Explanation(np.zeros(1), self._squared_errors(X)[:, :, None], "score")

    def _squared_errors(self, X: Matrix) -> Floats:
        scaled = self.scale_.apply(X)
        squares: Floats = np.square(self.network_.outputs(scaled) - scaled, dtype=float)
        return squares
