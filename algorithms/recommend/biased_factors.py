"""Two ways to minimise the cost of a factorisation with biases, on ratings of mean 0:

    J = ½ Σ over rated pairs of (r − x·y − bᵤ − bᵢ)² + λ/2 · Σ(‖x‖² + ‖y‖²) + λ_b/2 · Σb²

Each side is a float32 matrix whose last column is the bias.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from algorithms.arrays import Floats, Ints, Matrix
from algorithms.base import Progress
from algorithms.optimize.objective import Objective
from algorithms.parallel import chunks
from algorithms.recommend.ridge import STEPS_PER_ROUND, Design, Regressions

_PAIRS_AT_ONCE = 1 << 13


class Sides(NamedTuple):
    """The users' rows and the items'."""

    users: Floats
    items: Floats

    def predict(self, users: Ints, items: Ints) -> Floats:
        """x·y + bᵤ + bᵢ of each pair."""
        values = np.empty(len(users))
        for rows in chunks(len(users), _PAIRS_AT_ONCE):
            x, y = self.users[users[rows]], self.items[items[rows]]
            values[rows] = np.einsum("ij,ij->i", x[:, :-1], y[:, :-1]) + x[:, -1] + y[:, -1]
        return values


class Alternation:
    """Alternating least squares: with one side fixed, each row of the other is a regression."""

    def __init__(self, ratings: Matrix) -> None:
        ones = np.ones(ratings.nnz, np.float32)
        self.by_user = Regressions.of(ratings, ones, ratings.data)
        transposed = ratings.T.tocsr()
        self.by_item = Regressions.of(transposed, ones, transposed.data)

    def run(self, sides: Sides, penalties: Floats, rounds: int, progress: Progress) -> list[float]:
        """Improve `sides` in place, and return J after each round."""
        costs = []
        for done in range(1, rounds + 1):
            _improve(self.by_item, sides.items, sides.users, penalties)
            cost = _improve(self.by_user, sides.users, sides.items, penalties)
            costs.append((cost + float((sides.items**2 @ penalties).sum())) / 2)
            progress(done / rounds, costs[-1])
        return costs


def _improve(rows: Regressions, solved: Floats, fixed: Floats, penalties: Floats) -> float:
    """Half a round. Returns 2J, less the fixed side's penalty."""
    targets = rows.targets - fixed[:, -1].take(rows.columns)
    design = Design.with_intercept(fixed[:, :-1], penalties)
    cost = rows._replace(targets=targets).improve(design, solved, STEPS_PER_ROUND + 1)
    return cost + float(np.square(targets).sum(dtype=np.float64))


class Gradient(Objective):
    """J for gradient methods.

    θ holds each row times the root of its count of ratings plus its penalty, so that one learning
    rate suits the film that everyone rated and the one that a single user did.
    """

    def __init__(self, ratings: Matrix, penalties: Floats) -> None:
        self.ratings, self.penalties = ratings, penalties
        self.pairs = ratings.tocoo().coords
        counts = [
            np.bincount(*side) for side in zip(self.pairs, (None, None), ratings.shape, strict=True)
        ]
        self.scales = np.sqrt(np.concatenate(counts)[:, None] + penalties.astype(np.float64))

    def theta(self, sides: Sides) -> Floats:
        flat: Floats = (np.concatenate(sides) * self.scales).ravel()
        return flat

    def sides(self, theta: Floats) -> Sides:
        return Sides(
            *np.split(theta.reshape(self.scales.shape) / self.scales, self.ratings.shape[:1])
        )

    def evaluate(self, theta: Floats) -> tuple[float, Floats]:
        sides, ratings = self.sides(theta), self.ratings
        errors = sides.predict(*self.pairs) - ratings.data
        matrix = sparse.csr_array((errors, ratings.indices, ratings.indptr), ratings.shape)
        rows = np.concatenate(sides)
        users, items = (np.column_stack([side[:, :-1], np.ones(len(side))]) for side in sides)
        gradient = np.concatenate([matrix @ items, matrix.T @ users]) + rows * self.penalties
        cost = errors @ errors + (rows**2 @ self.penalties).sum()
        return float(cost / 2), (gradient / self.scales).ravel()

    def steepness(self, batch_size: int) -> float:
        return 4.0
