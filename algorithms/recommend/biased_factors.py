"""Two ways to fit a matrix factorisation with biases to ratings of mean 0. Both minimise

    J = ½ Σ over rated pairs of (r − x·y − bᵤ − bᵢ)² + λ/2 · Σ(‖x‖² + ‖y‖²) + λ_b/2 · Σb²

where x and y are a user's factors and an item's, and bᵤ and bᵢ are their biases.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from algorithms.arrays import Floats, Ints, Sparse
from algorithms.base import Progress
from algorithms.optimize.objective import Objective
from algorithms.parallel import chunks
from algorithms.recommend.ridge import STEPS_PER_ROUND, DesignMatrix, RidgeProblems

_PAIRS_PER_CHUNK = 1 << 13


class Factors(NamedTuple):
    """A float32 row of factors for each user and each item. Its last column is the bias."""

    users: Floats
    items: Floats

    def predict(self, users: Ints, items: Ints) -> Floats:
        """Return x·y + bᵤ + bᵢ for each pair of a user and an item."""
        values = np.empty(len(users))
        for rows in chunks(len(users), _PAIRS_PER_CHUNK):
            x, y = self.users[users[rows]], self.items[items[rows]]
            values[rows] = np.einsum("ij,ij->i", x[:, :-1], y[:, :-1]) + x[:, -1] + y[:, -1]
        return values


class ALSSolver:
    """Alternating least squares: with one side fixed, each row of the other is a regression."""

    def __init__(self, ratings: Sparse) -> None:
        ones = np.ones(ratings.nnz, np.float32)
        self.by_user = RidgeProblems.of(ratings, ones, ratings.data)
        transposed = ratings.T.tocsr()
        self.by_item = RidgeProblems.of(transposed, ones, transposed.data)

    def run(
        self, factors: Factors, penalties: Floats, rounds: int, progress: Progress
    ) -> list[float]:
        """Improve `factors` in place, and return J after each round."""
        costs = []
        for done in range(1, rounds + 1):
            _update_side(self.by_item, factors.items, factors.users, penalties)
            cost = _update_side(self.by_user, factors.users, factors.items, penalties)
            costs.append((cost + float((factors.items**2 @ penalties).sum())) / 2)
            progress(done / rounds, costs[-1])
        return costs


def _update_side(
    problems: RidgeProblems, solved: Floats, fixed: Floats, penalties: Floats
) -> float:
    """Improve the `solved` side against the `fixed` one. Return 2J, less the latter's penalty."""
    targets = problems.targets - fixed[:, -1].take(problems.columns)
    design = DesignMatrix.with_intercept(fixed[:, :-1], penalties)
    cost = problems._replace(targets=targets).improve(design, solved, STEPS_PER_ROUND + 1)
    return cost + float(np.square(targets).sum(dtype=np.float64))


class RatingObjective(Objective):
    """The cost J and its gradient, for the gradient-based solvers.

    θ holds each row of factors times the square root of its count of ratings plus its penalty. With
    that scaling, one learning rate suits both an item that everyone rated and one that a single
    user did.
    """

    def __init__(self, ratings: Sparse, penalties: Floats) -> None:
        self.ratings, self.penalties = ratings, penalties
        self.pairs = ratings.tocoo().coords
        counts = [
            np.bincount(rows, minlength=size)
            for rows, size in zip(self.pairs, ratings.shape, strict=True)
        ]
        self.scales = np.sqrt(np.concatenate(counts)[:, None] + penalties.astype(np.float64))

    def theta(self, factors: Factors) -> Floats:
        flat: Floats = (np.concatenate(factors) * self.scales).ravel()
        return flat

    def factors(self, theta: Floats) -> Factors:
        return Factors(
            *np.split(theta.reshape(self.scales.shape) / self.scales, self.ratings.shape[:1])
        )

    def evaluate(self, theta: Floats) -> tuple[float, Floats]:
        factors, ratings = self.factors(theta), self.ratings
        errors = factors.predict(*self.pairs) - ratings.data
        matrix = sparse.csr_array((errors, ratings.indices, ratings.indptr), ratings.shape)
        rows = np.concatenate(factors)
        users, items = (np.column_stack([side[:, :-1], np.ones(len(side))]) for side in factors)
        gradient = np.concatenate([matrix @ items, matrix.T @ users]) + rows * self.penalties
        cost = errors @ errors + (rows**2 @ self.penalties).sum()
        return float(cost / 2), (gradient / self.scales).ravel()

    def lipschitz_constant(self, batch_size: int) -> float:
        return 4.0
