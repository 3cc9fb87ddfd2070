"""Mercer kernels: inner products of rows in a space that is never built."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from algorithms.arrays import Floats, Matrix, dense
from algorithms.numerics.distances import Centers, squared_norms
from algorithms.stored import Stored

Similarity = Callable[[Matrix], Floats]


class Kernel(Stored, tag="kernel"):
    """One of the kernels x·z, (γ x·z + coef0)^degree and exp(−γ‖x − z‖²)."""

    name: Literal["linear", "polynomial", "gaussian"]
    gamma: float = 1.0
    degree: int = 1
    coef0: float = 0.0

    def against(self, points: Matrix) -> Similarity:
        """Return a function that gives the kernel values of rows, as rows by `points`."""
        if self.name == "gaussian":
            return partial(Centers(points).gaussian_kernel, gamma=self.gamma)
        return partial(
            self._with_columns, points.T if isinstance(points, np.ndarray) else points.T.tocsr()
        )

    def diagonal(self, X: Matrix) -> Floats:
        """Return each row's kernel value with itself."""
        if self.name == "gaussian":
            return np.ones(X.shape[0])
        return self._of_products(squared_norms(X))

    def _with_columns(self, columns: Matrix, X: Matrix) -> Floats:
        return self._of_products(dense(X @ columns))

    def _of_products(self, products: Floats) -> Floats:
        if self.name == "linear":
            return products
        base = self.gamma * products + self.coef0
        # Repeated multiplication is several times faster than a general power.
        powers = base.copy()
        for _ in range(self.degree - 1):
            powers *= base
        return powers
