"""The cost of a linear model, as sums over blocks of rows.

J(θ) = mean loss + l2/2m · Σθ² + l1/m · Σ|θ|, where m is the total weight of the rows and the
intercepts go unpenalised. θ holds, for each output, its intercept and then its coefficients.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse, special

from algorithms.arrays import Floats, Matrix, dense
from algorithms.linear.flat_rows import FlatBlock
from algorithms.linear.links import IDENTITY, SOFTMAX
from algorithms.linear.losses import add_gradient, to_residuals
from algorithms.linear.stochastic import run_minibatches
from algorithms.numerics.distances import squared_norms
from algorithms.optimize.objective import Objective
from algorithms.optimize.steps import Optimizer
from algorithms.rows import BLOCK_ROWS, Block, Rows

# With more parameters than this, factoring a matrix of them costs more than it saves.
MAX_HESSIAN_SIZE = 800
# A dense block of this size is still in the cache when its gradient is summed.
_BLOCK_CELLS = 2**19


@dataclass(kw_only=True)
class LinearObjective(Objective):
    """The cost that the solvers minimise for a linear model.

    Attributes:
        sample: Some of `rows`, from which the Hessian and the Lipschitz constant are estimated.
        link: `IDENTITY`, `SIGMOID` or `SOFTMAX`, which also decides the loss.
        outputs: The number of scores for each row.
        lasso, ridge: The strengths l1 and l2 of the two penalties.
    """

    rows: Rows
    sample: Block
    total_weight: float
    link: int
    outputs: int
    lasso: float
    ridge: float

    def __post_init__(self) -> None:
        penalised = np.ones((self.outputs, len(self.rows.features) + 1))
        penalised[:, 0] = 0
        self.size = penalised.size
        self.count = self.rows.count
        self.l1 = penalised.ravel() * self.lasso / self.total_weight if self.lasso else None
        self._l2 = penalised.ravel() * self.ridge / self.total_weight
        # Slicing sparse rows copies them, and each block's gradient is as wide as the matrix.
        dense_rows = min(max(_BLOCK_CELLS // penalised.shape[1], 256), BLOCK_ROWS)
        self._block_rows = 2**16 if sparse.issparse(self.sample.X) else dense_rows

    def on_sample(self) -> Self:
        """Return the same cost over the sample alone."""
        rows = Rows(self.sample, self.rows.features)
        return replace(self, rows=rows, total_weight=self._sample_weight)

    def evaluate(self, theta: Floats) -> tuple[float, Floats]:
        def loss_and_gradient(block: Block) -> tuple[float, Floats]:
            X, y = block.X, block.y.astype(np.float64, copy=False)
            if self.outputs == 1 and isinstance(X, np.ndarray):
                gradient = np.zeros(self.size)
                return add_gradient(self.link, X, y, block.weight, theta, gradient), gradient
            residuals = self._scores(X, theta)
            loss = to_residuals(self.link, y, block.weight, residuals)
            # Unlike `@`, `dot` lets other threads run however small its result.
            parts = np.ones(len(y)).dot(residuals), X.T.dot(residuals).T
            return loss, np.column_stack(parts).ravel()

        loss, gradient = self.rows.total(loss_and_gradient, self._block_rows)
        gradient, shrinkage = gradient / self.total_weight, self._l2 * theta
        return loss / self.total_weight + float(shrinkage @ theta) / 2, gradient + shrinkage

    def hessian(self, theta: Floats) -> Floats:
        return self._hessian(self.rows, self.total_weight, theta)

    def approximate_hessian(self, theta: Floats) -> Floats:
        # A large matrix is worth its cost only if there are several rows for each parameter.
        if self.size <= min(MAX_HESSIAN_SIZE, max(256, self.count / 4)):
            # It takes rows · size² operations, so use as many rows as cost about two epochs.
            wanted = max(1024, 4 * self.size, 30 * self.count / self.size)
            block = self.sample.take(slice(None, None, math.ceil(len(self.sample.y) / wanted)))
            return self._hessian(Rows(block, self.rows.features), block.weight.sum() or 1, theta)

        def diagonal(block: Block) -> Floats:
            hessians = self._loss_hessians(self._scores(block.X, theta)) * block.weight[:, None]
            return np.column_stack([hessians.sum(axis=0), (block.X * block.X).T.dot(hessians).T])

        total = Rows(self.sample, self.rows.features).total(diagonal, self._block_rows)
        return np.asarray(total.ravel() / self._sample_weight + self._l2)

    def lipschitz_constant(self, batch_size: int) -> float:
        """Estimate the Hessian's largest eigenvalue by power iteration on the sample."""
        X, _, weight = self.sample
        share = weight / self._sample_weight
        axis = np.random.default_rng(0).normal(size=X.shape[1] + 1)
        for _ in range(20):
            along = share * (axis[0] + X @ axis[1:]) / (np.linalg.norm(axis) or 1)
            axis = np.append(along.sum(), X.T @ along)
        largest = float(np.linalg.norm(axis))
        if batch_size < self.count:
            # One long or heavy row can make its batch far steeper than the mean.
            lengths = (1 + squared_norms(X)) * share * len(share)
            largest += lengths.max() / batch_size
        max_hessian = {IDENTITY: 1.0, SOFTMAX: 0.5}.get(self.link, 0.25)
        return float(max_hessian * largest + self._l2.max()) or 1.0

    def run_epoch(
        self, theta: Floats, optimizer: Optimizer, batch_size: int, rng: np.random.Generator
    ) -> Floats:
        penalties = (np.empty(0) if self.l1 is None else self.l1, self._l2)
        losses = []
        for X, y, weight in self.rows.blocks(rng):
            losses.append(np.zeros(math.ceil(len(y) / batch_size)))
            share = weight * (self.count / self.total_weight) * (len(losses[-1]) / len(y))
            rows, order = FlatBlock.of(X, y, share), rng.permutation(len(y))
            run_minibatches(
                rows, order, self.link, penalties, optimizer.state, theta, self.outputs, losses[-1]
            )
        return np.concatenate(losses)

    @cached_property
    def _sample_weight(self) -> float:
        return float(self.sample.weight.sum()) or 1.0

    def _scores(self, X: Matrix, theta: Floats) -> Floats:
        weights = theta.reshape(self.outputs, -1)
        scores = np.ascontiguousarray(X @ np.ascontiguousarray(weights[:, 1:].T))
        scores += weights[:, 0]
        return scores

    def _loss_hessians(self, scores: Floats) -> Floats:
        """Return the loss's second derivative by each score."""
        if self.link == IDENTITY:
            return np.ones_like(scores)
        if self.link == SOFTMAX:
            probabilities = special.softmax(scores, axis=1)
            return np.asarray(probabilities * (1 - probabilities))
        return np.asarray(special.expit(scores) * special.expit(-scores))

    def _hessian(self, rows: Rows, total_weight: float, theta: Floats) -> Floats:
        width = self.size // self.outputs

        def second_derivatives(block: Block) -> Floats:
            scores, hessian = self._scores(block.X, theta), np.zeros((self.size, self.size))
            X = np.column_stack([np.ones(len(scores)), dense(block.X)])
            if self.link == SOFTMAX:
                probabilities = special.softmax(scores, axis=1)
                hessians = probabilities * (1 - probabilities)
                X *= np.sqrt(block.weight)[:, None]
                coupled = (probabilities[:, :, None] * X[:, None, :]).reshape(len(X), -1)
                hessian -= coupled.T @ coupled
            else:
                hessians = self._loss_hessians(scores) * block.weight[:, None]
            for k in range(self.outputs):
                own, scaled = slice(k * width, (k + 1) * width), X * np.sqrt(hessians[:, k, None])
                hessian[own, own] = scaled.T.dot(scaled)
            return hessian

        # Each block returns a whole matrix, so blocks grow with it.
        size = max(1024, 2 * self.size)
        return np.asarray(rows.total(second_derivatives, size) / total_weight + np.diag(self._l2))
