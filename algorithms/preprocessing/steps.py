"""The simple steps of a pipeline: selecting columns, polynomial features and PCA."""

from collections import Counter
from functools import cached_property
from itertools import combinations_with_replacement
from math import comb
from typing import Self

import numpy as np
from scipy import sparse

from algorithms.arrays import Floats, Ints, Matrix, Sparse, dense
from algorithms.errors import FitError
from algorithms.features import Features, Kind
from algorithms.preprocessing.sparse_rows import from_parts, move_columns, parts_of, places_of
from algorithms.roles import Projector
from algorithms.stored import Stored

MAX_TERMS = 20_000


class Step(Stored, tag="step"):
    """A fitted transformation of features. `features` describes its output."""

    features: Features

    def apply(self, X: Matrix) -> Matrix:
        raise NotImplementedError

    def invert(self, X: Floats) -> Floats:
        """Map outputs back to inputs, with NaN for an input that cannot be recovered."""
        raise NotImplementedError

    def attribution(self) -> Sparse | None:
        """Return the share of each output's contribution that goes to each input, or None.

        The matrix is outputs by inputs, and carries an explanation back through this step.
        """
        return None


def attribution_to(origins: Ints, width: int) -> Sparse:
    """Build the `attribution` of outputs that each come from one of `width` inputs."""
    rows = np.arange(len(origins) + 1)
    return sparse.csr_array((np.ones(len(origins)), origins, rows), shape=(len(origins), width))


class SelectColumns(Step, tag="select_columns"):
    """Keeps the features at `positions`."""

    positions: Ints
    width: int
    """The number of input features."""

    @classmethod
    def of(cls, features: Features, positions: Ints) -> Self:
        return cls(features=features.take(positions), positions=positions, width=len(features))

    def apply(self, X: Matrix) -> Matrix:
        if isinstance(X, np.ndarray):
            return X.take(self.positions, axis=1)
        return from_parts(move_columns(*parts_of(X), self._places), len(self.positions))

    def invert(self, X: Floats) -> Floats:
        whole = np.full((len(X), self.width), np.nan)
        whole[:, self.positions] = X
        return whole

    def attribution(self) -> Sparse:
        return attribution_to(self.positions, self.width)

    @cached_property
    def _places(self) -> Ints:
        return places_of(self.positions, self.width)


class PolynomialFeatures(Step, tag="polynomial_features"):
    """Appends products of the number features up to a degree, and their signed square roots."""

    numbers: Ints
    """The positions of the numeric input features."""
    products: list[Ints]
    """For each degree from 2, a matrix with each term's factors, as positions in `numbers`."""
    roots: bool
    width: int

    @classmethod
    def of(cls, features: Features, degree: int, roots: bool) -> Self:
        numbers = np.flatnonzero(features.kinds == Kind.NUMBER)
        if (count := comb(len(numbers) + degree, degree) - 1) > MAX_TERMS:
            raise FitError(
                f"Degree {degree} on {len(numbers)} number columns makes {count:,} features, past "
                f"the limit of {MAX_TERMS:,}: lower `polynomial` or name fewer `features`."
            )
        products = [
            np.array(list(combinations_with_replacement(range(len(numbers)), power)), int)
            for power in range(2, degree + 1)
            if len(numbers)
        ]
        factors = [numbers[term].tolist() for terms in products for term in terms]
        names = [_product_name(term, features.names) for term in factors]
        origins = [{*features.sources[term].tolist()} for term in factors]
        sources = [min(origin) if len(origin) == 1 else -1 for origin in origins]
        if roots:
            names += [f"sqrt({features.names[at]})" for at in numbers]
            sources += features.sources[numbers].tolist()
        grown = features.joined(Features.numbers(names, np.array(sources, int), features.inputs))
        return cls(
            features=grown, numbers=numbers, products=products, roots=roots, width=len(features)
        )

    def apply(self, X: Matrix) -> Matrix:
        values = dense(X[:, self.numbers])
        with np.errstate(over="ignore", invalid="ignore"):
            parts = [X, *(_multiply(values, terms) for terms in self.products)]
        if self.roots:
            parts.append(np.sign(values) * np.sqrt(np.abs(values)))
        if sparse.issparse(X):
            return sparse.hstack([sparse.csr_array(part) for part in parts], "csr")
        return np.ascontiguousarray(np.hstack(parts))

    def invert(self, X: Floats) -> Floats:
        return X[:, : self.width]

    def attribution(self) -> Sparse:
        parts = [attribution_to(np.arange(self.width), self.width)]
        for terms in self.products:
            factors = (attribution_to(self.numbers[factor], self.width) for factor in terms.T)
            parts.append(sum(factors) / terms.shape[1])
        if self.roots:
            parts.append(attribution_to(self.numbers, self.width))
        return sparse.vstack(parts, "csr")


def _multiply(values: Floats, terms: Ints) -> Floats:
    product = values[:, terms[:, 0]]
    for factor in terms.T[1:]:
        product *= values[:, factor]
    return product


def _product_name(term: list[int], names: list[str]) -> str:
    powers = Counter(term).items()
    return "*".join(names[at] if power == 1 else f"{names[at]}^{power}" for at, power in powers)


class PCAStep(Step, tag="pca_step"):
    """Replaces the features by their principal components."""

    projector: Projector

    def apply(self, X: Matrix) -> Matrix:
        return self.projector.transform(X)

    def invert(self, X: Floats) -> Floats:
        return self.projector.inverse_transform(X)
