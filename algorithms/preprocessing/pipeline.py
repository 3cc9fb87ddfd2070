"""An estimator behind the steps that give it the features it needs, fitted on the same rows."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Literal, Self

import numpy as np

from algorithms import memory
from algorithms.arrays import Array, Floats, Ints, Matrix, as_matrix
from algorithms.base import Progress, silent
from algorithms.decomposition.pca import PCA
from algorithms.errors import FitError
from algorithms.estimator import Estimator, Explanation, Scale, Traits
from algorithms.features import Features, Kind
from algorithms.preprocessing.steps import Keep, Rotation, Step, Terms
from algorithms.preprocessing.tabular import TabularPreprocessor, document_counts
from algorithms.roles import Classifier, Detector, Labeller, Regressor
from algorithms.rows import Block, Rows, StreamedRows
from algorithms.selection.features import select
from algorithms.stored import Stored, learned

# How many of the commonest tokens an estimator without sparse input gets.
DENSE_TOKENS = 2000
_SELECTION_ROWS = 50_000


class Selection(Stored, tag="selection"):
    """How to choose features: see `algorithms.selection.features`."""

    method: Literal["filter", "forward", "l1"] = "filter"
    k: int | None = None
    score: Literal["mutual_information", "correlation", "chi2"] = "mutual_information"


class Preparation(Stored, tag="preparation"):
    """What to do to the features, in this order, beyond what the estimator needs anyway."""

    select: Selection | None = None
    polynomial: int = 1
    sqrt: bool = False
    scale: Scale | None = None
    pca: int | float | None = None
    """A number of components or, below 1, the share of the variance to keep."""


class Pipeline(Stored, tag="pipeline"):
    """Takes raw rows: NaN for missing values, category codes and token counts."""

    estimator: Any
    preparation: Preparation = Preparation()

    steps_: list[Step] = learned()
    features_: Features = learned()

    @property
    def features(self) -> Features:
        """What the estimator sees."""
        return self.features_

    def fit_rows(
        self, rows: Rows, classes: Array | None = None, progress: Progress = silent
    ) -> Self:
        traits, wanted = self.estimator.traits, self.preparation
        self.steps_ = []
        if wanted.select:
            kept = _selected(rows, classes, wanted.select, self.estimator)
            rows = self._add(Keep.of(rows.features, kept), rows)
        tokens = np.flatnonzero(rows.features.kinds == Kind.COUNT)
        if len(tokens) > DENSE_TOKENS and (wanted.pca or not traits.sparse):
            rare = tokens[np.argsort(-document_counts(rows, tokens), kind="stable")[DENSE_TOKENS:]]
            kept = np.delete(np.arange(len(rows.features)), rare)
            rows = self._add(Keep.of(rows.features, kept), rows)
        if wanted.polynomial > 1 or wanted.sqrt:
            rows = self._add(Terms.of(rows.features, wanted.polynomial, wanted.sqrt), rows)
        if (wanted.pca or not traits.raw) and not rows.features.image_shape:
            supervised = isinstance(self.estimator, Classifier | Regressor | Labeller)
            # Pixel columns must keep their places, so they get no flags between them.
            flagged = supervised and not traits.image_size
            watchful = isinstance(self.estimator, Detector)
            scale = wanted.scale or ("standard" if wanted.pca else traits.scale)
            rows = self._add(TabularPreprocessor.fit(rows, traits, scale, flagged, watchful), rows)
        if not len(rows.features):
            raise FitError("No input column has a value in the training rows.")
        if wanted.pca:
            rows = self._add(_rotation(rows, wanted.pca), rows)
        self.features_ = rows.features
        if not traits.sparse:
            _require_dense(rows, traits.dtype)
        self.estimator.fit_rows(
            _through(_conversion(traits), rows, rows.features), classes, progress
        )
        return self

    def prepare(self, X: Matrix) -> Matrix:
        """The estimator's trusted matrix for the raw rows `X`."""
        for step in self.steps_:
            X = step.apply(X)
        if type(X) is np.ndarray and X.dtype == self._traits.dtype:
            return X
        return _conversion(self._traits)(X)

    def invert(self, X: Floats) -> Floats:
        """The raw rows that the estimator's features `X` stand for."""
        for step in reversed(self.steps_):
            X = step.invert(X)
        return X

    def explain(self, X: Matrix) -> Explanation | None:
        """The estimator's explanation in raw features. A product's part goes to its factors."""
        explanation: Explanation | None = self.estimator.explain(self.prepare(X))
        for shares in reversed(self._shares):
            if explanation is None or shares is None:
                return None
            parts = [part @ shares for part in np.moveaxis(explanation.contributions, 2, 0)]
            explanation = explanation._replace(contributions=np.stack(parts, axis=2))
        return explanation

    def clone_for_refit(self) -> Self:
        """An unfitted copy that keeps what the estimator's fit chose."""
        return type(self)(estimator=self.estimator.clone_for_refit(), preparation=self.preparation)

    def selection(self) -> Keep | None:
        """The step that dropped raw features by selection, if any."""
        first = self.steps_[0] if self.preparation.select else None
        return first if isinstance(first, Keep) else None

    @cached_property
    def _traits(self) -> Traits:
        traits: Traits = self.estimator.traits
        return traits

    @cached_property
    def _shares(self) -> list[Matrix | None]:
        return [step.shares() for step in self.steps_]

    def _add(self, step: Step, rows: Rows) -> Rows:
        self.steps_.append(step)
        if not (step.features.kinds == Kind.COUNT).any() and not self.estimator.traits.sparse:
            _require_dense(rows, self.estimator.traits.dtype, len(step.features))
        return _through(step.apply, rows, step.features)


def _through(change: Callable[[Matrix], Matrix], rows: Rows, features: Features) -> Rows:
    return rows.map(lambda block: block._replace(X=change(block.X)), features)


def _conversion(traits: Traits) -> Callable[[Matrix], Matrix]:
    return partial(as_matrix, dtype=traits.dtype, keep_sparse=traits.sparse)


def _require_dense(rows: Rows, dtype: type, width: int | None = None) -> None:
    if not isinstance(rows, StreamedRows):
        width = width or len(rows.features)
        size = rows.count * width * np.dtype(dtype).itemsize
        purpose = f"A matrix of {rows.count:,} rows by {width:,} features"
        memory.require(size, purpose, "use fewer rows or `features`")


def _selected(rows: Rows, classes: Array | None, how: Selection, estimator: Estimator) -> Ints:
    """The raw features that selection keeps, judged in standardised form on a sample."""
    block = rows.sample(_SELECTION_ROWS, estimator.seed)
    step = TabularPreprocessor.fit(
        Rows(block, rows.features), Traits(sparse=True), "standard", True
    )
    prepared = Block(as_matrix(step.apply(block.X), keep_sparse=True), block.y, block.weight)
    positions = select(
        prepared, step.features, classes, how.method, how.k, how.score, estimator, estimator.seed
    )
    return np.unique(step.origins[positions])


def _rotation(rows: Rows, size: int | float) -> Rotation:
    pca = PCA(variance=size) if size < 1 else PCA(components=int(size))
    pca.fit_rows(_through(_conversion(pca.traits), rows, rows.features))
    count = pca.transform(rows.sample(1, seed=0).X).shape[1]
    names = [f"component {number + 1}" for number in range(count)]
    features = Features.numbers(names, np.full(count, -1), rows.features.inputs)
    return Rotation(features=features, projector=pca)
