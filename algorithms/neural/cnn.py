"""The convolutional network, which classifies images."""

import math
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field, WithJsonSchema

from algorithms.arrays import Array, Floats, Matrix
from algorithms.base import Progress
from algorithms.class_weights import ClassWeight, class_weight_param, weighted
from algorithms.errors import FitError, ParameterError
from algorithms.estimator import Traits
from algorithms.features import Features
from algorithms.neural.architectures import ALEXNET, ALEXNET_SIDE, small_architecture
from algorithms.neural.estimator import (
    NeuralEstimator,
    averaging_param,
    patience_param,
    schedule_param,
)
from algorithms.neural.layers import Shape
from algorithms.neural.losses import Loss, class_probabilities, softmax_cross_entropy
from algorithms.neural.scaling import SharedScale
from algorithms.neural.stack import LAYERS, LayerSpec, LayerStack, build_layer
from algorithms.neural.training import Schedule
from algorithms.parameters import param, parameter_model
from algorithms.roles import Classifier
from algorithms.rows import Rows
from algorithms.stored import learned

# By default, a training makes about this many forward multiplications: two minutes on two cores.
_MULTIPLICATION_BUDGET = 1.75e12
# With fewer epochs, a network sees each image too seldom to overfit it.
_MIN_EPOCHS_FOR_CROPS = 20
_MAX_LAYERS = 200


def _layer_schema(kind: str, layer: type) -> dict[str, Any]:
    schema = parameter_model(layer).model_json_schema()
    properties = {"type": {"const": kind, "description": "Which layer."}, **schema["properties"]}
    return schema | {"title": kind, "properties": properties, "required": ["type"]}


_PRESETS = {"type": "string", "enum": ["small", "alexnet"]}
_LAYER_LIST = {
    "type": "array",
    "items": {"oneOf": list(map(_layer_schema, LAYERS, LAYERS.values()))},
}
Architecture = Annotated[
    Literal["small", "alexnet"] | Annotated[list[LayerSpec], Field(max_length=_MAX_LAYERS)],
    WithJsonSchema({"anyOf": [_PRESETS, _LAYER_LIST]}),
]
ImageShape = Annotated[
    tuple[Annotated[int, Field(ge=1, le=4096)], ...], Field(min_length=2, max_length=3)
]


class ConvolutionalNetwork(NeuralEstimator, Classifier, tag="convolutional_network"):
    """Classifies images, or rows of pixels, by a neural network of learned filters.

    A dense layer with one unit a class follows the `layers`; its loss is softmax cross-entropy.
    """

    layers: Architecture = param(
        "small",
        "`small` suits images up to about 64 pixels a side; `alexnet` takes 227; or a list such as "
        '[{"type": "convolution", "filters": 16}, {"type": "relu"}, {"type": "max_pool"}].',
    )
    shape: ImageShape | None = param(
        None,
        "Height, width and (if not 1) channels of pixel columns, which run row by row with a "
        "pixel's channels together; by default a grey square. Image files are resized to it.",
    )
    crop: float | None = param(
        None,
        "Train on crops moved by up to this share of a side; by default 0.08 from 20 epochs up.",
        ge=0,
        le=0.5,
    )
    flip: bool = param(False, "Train on mirror images too: for photographs, not for writing.")
    rotation: float = param(0.0, "Train on images turned by up to so many degrees.", ge=0, le=180)
    brightness: float = param(
        0.0,
        "Train on images lightened or darkened by up to this many standard deviations of a pixel.",
        ge=0,
        le=3,
    )
    class_weight: ClassWeight = class_weight_param()
    schedule: Schedule = schedule_param("one_cycle")
    averaging: bool = averaging_param(False)
    patience: int | None = patience_param(None)

    scale_: SharedScale = learned()

    @property
    def traits(self) -> Traits:
        size = (ALEXNET_SIDE, ALEXNET_SIDE) if self.layers == "alexnet" else None
        if self.shape:
            size = self.shape[0], self.shape[1]
        return replace(super().traits, scale="none", image_size=size)

    def check_params(self) -> None:
        if not isinstance(self.layers, str):
            for number, spec in enumerate(self.layers, 1):
                try:
                    build_layer(spec)
                except ParameterError as error:
                    raise ParameterError(f"Layer {number} of `layers`: {error}") from None

    def probabilities(self, X: Matrix) -> Floats:
        return class_probabilities(self.network_.outputs(self.scale_.apply(X)))

    def summary(self, features: Features) -> dict[str, Any]:
        return {"shape": list(self.network_.input_shape), **super().summary(features)}

    def _fit(self, rows: Rows, progress: Progress) -> None:
        super()._fit(weighted(rows, self.class_weight, self.classes_), progress)

    def _build(self, rows: Rows) -> tuple[LayerStack, Loss]:
        shape = rows.features.image_shape or self._shape_of_columns()
        self.scale_ = SharedScale.fit(rows, centre_each_column=False)
        layers = [*self._layer_specs(shape), {"type": "dense", "units": len(self.classes_)}]
        crop = self.crop
        if crop is None:
            epochs = self._config(LayerStack(layers, shape), rows.count).epochs
            crop = 0.08 if epochs >= _MIN_EPOCHS_FOR_CROPS and min(shape[:2]) > 1 else 0.0
        augmentation = {
            "crop": crop,
            "flip": self.flip,
            "rotation": self.rotation,
            "brightness": self.brightness,
        }
        if any(augmentation.values()):
            layers.insert(0, {"type": "augmentation", **augmentation})
        return LayerStack(layers, shape), softmax_cross_entropy

    def _examples(self, X: Floats, y: Array) -> tuple[Floats, Array]:
        return self.scale_.apply(X), y

    def _layer_specs(self, shape: Shape) -> list[LayerSpec]:
        if isinstance(self.layers, str):
            return ALEXNET if self.layers == "alexnet" else small_architecture(shape)
        return self.layers

    def _shape_of_columns(self) -> Shape:
        """Return `shape`, or else a square if the columns make one, or else a single line."""
        count = self.n_features_in_
        if self.shape is None:
            side = math.isqrt(count)
            return (side, side, 1) if side**2 == count else (1, count, 1)
        if (size := math.prod(self.shape)) != count:
            raise FitError(
                f"`shape` {list(self.shape)} makes {size:,} values, but the rows have {count:,}: "
                "correct it, or name just the pixel columns in `features`."
            )
        return (*self.shape, 1)[:3]

    def _default_learning_rate(self) -> float:
        # AlexNet's wide layers have no batch normalisation to steady them.
        return super()._default_learning_rate() / (20 if self.layers == "alexnet" else 1)

    def _default_epochs(self, stack: LayerStack, count: int) -> int:
        return min(max(round(_MULTIPLICATION_BUDGET / (stack.multiplications * count)), 5), 60)

    def _default_batch_size(self, count: int) -> int:
        return 128 if count >= 20_000 else 64 if count >= 2000 else 32
