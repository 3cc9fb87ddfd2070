"""A multilayer perceptron for tables, whose first layer embeds each column on its own."""

from typing import Annotated

from pydantic import Field

from algorithms.arrays import Floats, Matrix
from algorithms.base import Progress
from algorithms.errors import DamagedModelError
from algorithms.estimator import Traits
from algorithms.neural.embedding import RankScaler
from algorithms.neural.mlp import BaseMLP, MLPClassifier, MLPRegressor
from algorithms.neural.stack import LayerStack
from algorithms.parameters import param
from algorithms.rows import Rows
from algorithms.stored import learned

# The embeddings of all columns together have about this many numbers, unless a size is given.
_EMBEDDED_WIDTH = 160


class _TabularNetwork(BaseMLP, tag="tabular_network"):
    embedding: int | None = param(
        None,
        "The length of each column's learned vector. By default 8, or less for many columns.",
        ge=1,
        le=256,
    )
    grids: Annotated[tuple[Annotated[int, Field(ge=1, le=1024)], ...], Field(max_length=8)] = param(
        (4, 16),
        "The number of pieces in each piecewise linear function of a number's rank. More pieces "
        "follow finer detail, and with none a number stays linear.",
        search=((), (4,), (4, 16), (4, 16, 64)),
    )

    scaler_: RankScaler = learned()
    levels_: tuple[int, ...] = learned()
    """The number of levels of each category, and 0 for each number."""

    @property
    def traits(self) -> Traits:
        return Traits(raw=True, scale="none", tf_idf=False, streams=True)

    def verify(self) -> None:
        if self.network_.input_shape != (2 * len(self.scaler_.centres),):
            raise DamagedModelError("Its network was trained for other columns.")

    def _fit(self, rows: Rows, progress: Progress) -> None:
        features = rows.features
        self.levels_ = tuple(len(features.levels.get(at, ())) for at in range(len(features)))
        self.scaler_ = RankScaler.fit(rows)
        super()._fit(rows.map_matrix(self.scaler_.apply, features), progress)

    def _stack(self, outputs: int) -> LayerStack:
        columns = len(self.levels_)
        size = self.embedding or min(max(_EMBEDDED_WIDTH // columns, 2), 8)
        first = {"type": "embedding", "levels": self.levels_, "grids": self.grids, "size": size}
        return LayerStack([first, *self._dense_layers(outputs)], (2 * columns,))


class TabularNetworkClassifier(_TabularNetwork, MLPClassifier, tag="tabular_network_classifier"):
    """A neural network that learns a vector for each category's level and each number's rank. It
    ignores scale and outliers, often rivals boosting, and averages well with it."""

    def probabilities(self, X: Matrix) -> Floats:
        return super().probabilities(self.scaler_.apply(X))


class TabularNetworkRegressor(_TabularNetwork, MLPRegressor, tag="tabular_network_regressor"):
    """A neural network that learns a vector for each category's level and each number's rank. It
    ignores scale and outliers, often rivals boosting, and averages well with it."""

    def values(self, X: Matrix) -> Floats:
        return super().values(self.scaler_.apply(X))
