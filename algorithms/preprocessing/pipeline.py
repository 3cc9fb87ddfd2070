"""An estimator and the preprocessing steps before it, all fitted on the same rows."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Generic, Self

import numpy as np
from typing_extensions import TypeVar

from algorithms import memory
from algorithms.arrays import Array, Floats, Ints, Matrix, Sparse, as_matrix
from algorithms.base import Progress, silent
from algorithms.decomposition.pca import PCA
from algorithms.errors import FitError
from algorithms.estimator import Estimator, Explanation, Scale, Traits
from algorithms.features import Features, Kind
from algorithms.preprocessing.sparse_rows import is_usual
from algorithms.preprocessing.steps import PCAStep, PolynomialFeatures, SelectColumns, Step
from algorithms.preprocessing.tabular import TabularPreprocessor, document_frequencies
from algorithms.roles import Classifier, Detector, Labeller, Regressor
from algorithms.rows import Block, Rows, StreamedRows
from algorithms.selection.features import Method, select
from algorithms.selection.filters import Score
from algorithms.stored import Stored, learned

# An estimator that needs dense input gets only this many of the commonest tokens.
DENSE_TOKENS = 2000
_SELECTION_ROWS = 50_000

Role = TypeVar("Role", bound=Estimator, covariant=True, default=Any)
"""The kind of a pipeline's estimator, as in `Pipeline[Classifier]`."""


class Selection(Stored, tag="selection"):
    """How to select features. `algorithms.selection.features` describes the methods."""

    method: Method = "filter"
    k: int | None = None
    score: Score = "mutual_information"
    columns: list[str] | None = None
    """The input columns that an earlier fit chose. If they are given, nothing is chosen again."""
    tokens: list[str] | None = None
    """The names of the token features that the earlier fit chose."""

    def fixed_to(self, kept: Features) -> Self:
        """Return a selection that keeps the columns and tokens of `kept`, whatever the rows say.

        It goes by name, because a refit's matrix may have other columns and another vocabulary.
        """
        is_token = kept.kinds == Kind.COUNT
        columns = [kept.inputs[at] for at in np.unique(kept.sources[~is_token])]
        tokens = [kept.names[at] for at in np.flatnonzero(is_token)]
        return replace(self, columns=columns, tokens=tokens)

    def fixed_positions(self, features: Features) -> Ints:
        """Find the features that belong to `columns` and `tokens`."""
        columns, tokens = set(self.columns or ()), set(self.tokens or ())
        described = zip(features.names, features.kinds, features.sources, strict=True)
        return np.flatnonzero(
            [
                name in tokens if kind == Kind.COUNT else features.inputs[source] in columns
                for name, kind, source in described
            ]
        )


class Preparation(Stored, tag="preparation"):
    """Optional preprocessing, applied in this order, beyond what the estimator needs anyway."""

    select: Selection | None = None
    polynomial: int = 1
    """The highest degree of the products of numeric features to add."""
    sqrt: bool = False
    """Whether to add the signed square root of each numeric feature."""
    scale: Scale | None = None
    """How to scale numbers. By default, as the estimator prefers."""
    pca: int | float | None = None
    """A number of components or, below 1, the share of the variance to keep."""


class Pipeline(Generic[Role], Stored, tag="pipeline"):
    """Preprocesses raw rows for an estimator: NaN, category codes and token counts."""

    estimator: Role
    preparation: Preparation = Preparation()

    steps_: list[Step] = learned()
    features_: Features = learned()

    @property
    def features(self) -> Features:
        """The features that the estimator sees."""
        return self.features_

    def fit_rows(
        self, rows: Rows, classes: Array | None = None, progress: Progress = silent
    ) -> Self:
        """Fit each step in turn, and then the estimator on what the steps give."""
        traits, wanted = self.estimator.traits, self.preparation
        self.steps_ = []
        if wanted.select:
            kept = _select_features(rows, classes, wanted.select, self.estimator)
            rows = self._add(SelectColumns.of(rows.features, kept), rows)
        tokens = np.flatnonzero(rows.features.kinds == Kind.COUNT)
        if len(tokens) > DENSE_TOKENS and (wanted.pca or not traits.sparse):
            commonest_first = tokens[np.argsort(-document_frequencies(rows, tokens), kind="stable")]
            kept = np.delete(np.arange(len(rows.features)), commonest_first[DENSE_TOKENS:])
            rows = self._add(SelectColumns.of(rows.features, kept), rows)
        if wanted.polynomial > 1 or wanted.sqrt:
            terms = PolynomialFeatures.of(rows.features, wanted.polynomial, wanted.sqrt)
            rows = self._add(terms, rows)
        if (wanted.pca or not traits.raw) and not rows.features.image_shape:
            supervised = isinstance(self.estimator, Classifier | Regressor | Labeller)
            # Pixel columns must keep their places, so they get no flags between them.
            flag_missing = supervised and not traits.image_size
            flag_unseen = isinstance(self.estimator, Detector)
            scale = wanted.scale or ("standard" if wanted.pca else traits.scale)
            preprocessor = TabularPreprocessor.fit(rows, traits, scale, flag_missing, flag_unseen)
            rows = self._add(preprocessor, rows)
        if not len(rows.features):
            raise FitError("No input column has a value in the training rows.")
        if wanted.pca:
            rows = self._add(_fit_pca(rows, wanted.pca), rows)
        self.features_ = rows.features
        if not traits.sparse:
            _require_dense(rows, traits.dtype)
        self.estimator.fit_rows(_converted(rows, traits), classes, progress)
        return self

    def prepare(self, X: Matrix) -> Matrix:
        """Turn the raw rows `X` into a matrix that suits the estimator's traits."""
        for step in self.steps_:
            X = step.apply(X)
        traits = self._traits
        if (type(X) is np.ndarray or (traits.sparse and is_usual(X))) and X.dtype == traits.dtype:
            return X
        return as_matrix(X, traits.dtype, keep_sparse=traits.sparse)

    def invert(self, X: Floats) -> Floats:
        """Map the estimator's features `X` back to raw rows."""
        for step in reversed(self.steps_):
            X = step.invert(X)
        return X

    def explain(self, X: Matrix) -> Explanation | None:
        """Explain outputs by raw features. A product's contribution goes to its factors."""
        explanation = self.estimator.explain(self.prepare(X))
        for attribution in reversed(self._attributions):
            if explanation is None or attribution is None:
                return None
            parts = explanation.contributions.transpose(1, 0, 2)
            moved = (attribution @ parts.reshape(len(parts), -1)).reshape(-1, *parts.shape[1:])
            explanation = explanation._replace(contributions=moved.transpose(1, 0, 2))
        return explanation

    def clone_for_refit(self) -> Self:
        """Return an unfitted copy that makes no choice again.

        It keeps the selected features, the number of principal components, and whatever the
        estimator's fit chose.
        """
        preparation = self.preparation
        if preparation.select and (selected := self.selection()):
            fixed = preparation.select.fixed_to(selected.features)
            preparation = replace(preparation, select=fixed)
        if preparation.pca:
            preparation = replace(preparation, pca=len(self.features_))
        return type(self)(estimator=self.estimator.clone_for_refit(), preparation=preparation)

    def selection(self) -> SelectColumns | None:
        """Return the step that feature selection made, if there is one."""
        first = self.steps_[0] if self.preparation.select else None
        return first if isinstance(first, SelectColumns) else None

    @cached_property
    def _traits(self) -> Traits:
        return self.estimator.traits

    @cached_property
    def _attributions(self) -> list[Sparse | None]:
        """Each step's attribution, as inputs by outputs, which SciPy multiplies soonest."""
        shares = (step.attribution() for step in self.steps_)
        return [None if one is None else one.T.tocsr() for one in shares]

    def _add(self, step: Step, rows: Rows) -> Rows:
        self.steps_.append(step)
        if not (step.features.kinds == Kind.COUNT).any() and not self.estimator.traits.sparse:
            _require_dense(rows, self.estimator.traits.dtype, len(step.features))
        return rows.map_matrix(step.apply, step.features)


def _converted(rows: Rows, traits: Traits) -> Rows:
    convert = partial(as_matrix, dtype=traits.dtype, keep_sparse=traits.sparse)
    return rows.map_matrix(convert, rows.features)


def _require_dense(rows: Rows, dtype: type, width: int | None = None) -> None:
    if not isinstance(rows, StreamedRows):
        width = width or len(rows.features)
        size = rows.count * width * np.dtype(dtype).itemsize
        purpose = f"A matrix of {rows.count:,} rows by {width:,} features"
        memory.require(size, purpose, "use fewer rows or `features`")


def _select_features(
    rows: Rows, classes: Array | None, how: Selection, estimator: Estimator
) -> Ints:
    """Choose the raw features to keep, judging them in standardised form on a sample."""
    if how.columns is not None:
        return how.fixed_positions(rows.features)
    block = rows.sample(_SELECTION_ROWS, estimator.seed)
    sample = Rows(block, rows.features)
    step = TabularPreprocessor.fit(sample, Traits(sparse=True), "standard", flag_missing=True)
    prepared = Block(as_matrix(step.apply(block.X), keep_sparse=True), block.y, block.weight)
    positions = select(
        prepared, step.features, classes, how.method, how.k, how.score, estimator, estimator.seed
    )
    return np.unique(step.origins[positions])


def _fit_pca(rows: Rows, size: int | float) -> PCAStep:
    pca = PCA(variance=size) if size < 1 else PCA(components=int(size))
    count = len(pca.fit_rows(_converted(rows, pca.traits)).components_)
    names = [f"component {number + 1}" for number in range(count)]
    features = Features.numbers(names, np.full(count, -1), rows.features.inputs)
    return PCAStep(features=features, projector=pca)
