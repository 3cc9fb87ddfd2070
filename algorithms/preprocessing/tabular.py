"""Imputes and scales numbers, one-hot encodes categories, and weights tokens by TF-IDF."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from algorithms.arrays import Floats, Ints, Matrix, Sparse, as_matrix
from algorithms.errors import DamagedModelError, FitError
from algorithms.estimator import Scale, Traits
from algorithms.features import Features, Kind
from algorithms.numerics.robust import MAX_DEVIATIONS, robust_scales
from algorithms.parallel import chunks, parallel_map
from algorithms.preprocessing.sparse_rows import from_parts, parts_of, places_of
from algorithms.preprocessing.steps import Step, attribution_to
from algorithms.preprocessing.tabular_kernels import (
    accumulate_columns,
    standardise_cells,
    standardise_sparse,
)
from algorithms.rows import BLOCK_ROWS, Block, Rows
from algorithms.stored import read_only

# A category with more levels is one-hot encoded in sparse form or, if the estimator needs dense
# input, keeps only this many of its commonest levels.
DENSE_LEVELS = 100
# Robust scaling clips far sooner, so that a wild value counts only as a large one.
_MAX_ROBUST_DEVIATIONS = 4.0
_ROBUST_SAMPLE_ROWS = 20_000


@dataclass
class _ColumnSums:
    sums: Floats
    bounds: Floats

    def __add__(self, other: "_ColumnSums") -> "_ColumnSums":
        low, high = np.stack([self.bounds, other.bounds], axis=1)
        return _ColumnSums(self.sums + other.sums, np.stack([low.min(axis=0), high.max(axis=0)]))


def _columns(X: Matrix, positions: Ints) -> Floats:
    return as_matrix(X if len(positions) == X.shape[1] else X[:, positions])


def _column_statistics(rows: Rows, cells: Ints) -> tuple[Floats, Floats, Floats, Floats]:
    """Compute the count, mean, standard deviation and range of these columns, ignoring NaN."""
    # Summing about a typical value keeps the deviation accurate beside a huge mean.
    shift = np.nan_to_num(np.fmin.reduce(_columns(rows.sample(64, seed=0).X, cells)))

    def accumulate(block: Block) -> _ColumnSums:
        bounds = np.repeat([[np.inf], [-np.inf]], len(cells), axis=1)
        result = _ColumnSums(np.zeros((3, len(cells))), bounds)
        accumulate_columns(_columns(block.X, cells), shift, result.sums, result.bounds)
        return result

    total = rows.total(accumulate)
    if (overflowing := np.flatnonzero(~np.isfinite(total.sums[2]))).size:
        name = rows.features.names[cells[overflowing[0]]]
        raise FitError(f"The values of {name!r} are too large to scale: use a larger unit.")
    count, (mean, square) = total.sums[0], total.sums[1:] / np.maximum(total.sums[0], 1)
    extent = np.where(count > 0, total.bounds[1] - total.bounds[0], 0)
    return count, shift + mean, np.sqrt(np.maximum(square - mean**2, 0)), extent


def document_frequencies(rows: Rows, tokens: Ints) -> Floats:
    """Count the rows in which each token occurs."""
    counts: Floats = rows.total(lambda block: np.asarray((block.X != 0).sum(axis=0))[tokens])
    return counts


class TabularPreprocessor(Step, tag="tabular_preprocessor"):
    """Makes a raw matrix finite and scaled, for an estimator that cannot take it as it is.

    The dense outputs come first, then the categories with many levels, then the tokens.
    """

    cells: Ints
    """The inputs with dense outputs. `standardise_cells` explains their `layout` and `numbers`."""
    layout: Ints
    numbers: Floats
    dense_width: int
    wide: dict[int, int]
    """The number of levels of each category input that is one-hot in sparse form."""
    tokens: Ints
    idf: Floats | None
    origins: Ints
    """For each output, the position of the input that it came from."""
    dtype: str

    @classmethod
    def fit(
        cls, rows: Rows, traits: Traits, scale: Scale, flag_missing: bool, flag_unseen: bool = False
    ) -> Self:
        """Learn the statistics of the raw training `rows`.

        Args:
            traits: The estimator's traits, which decide the dtype, sparsity and TF-IDF.
            flag_missing: Add an indicator for each number that is missing in some rows.
            flag_unseen: Add an indicator of a missing or unseen level for each dense category.
        """
        source = rows.features
        sizes = {at: len(levels) for at, levels in source.levels.items()}
        wide = {at: size for at, size in sizes.items() if traits.sparse and size > DENSE_LEVELS}
        tokens = np.flatnonzero(source.kinds == Kind.COUNT)
        cells = np.setdiff1d(np.arange(len(source)), [*tokens, *wide]).astype(int)

        count, mean, deviation, extent = _column_statistics(rows, cells)
        scaled = (source.kinds[cells] == Kind.NUMBER) & (scale != "none")
        max_deviations = MAX_DEVIATIONS
        if scale == "robust":
            sample = _columns(rows.sample(_ROBUST_SAMPLE_ROWS, seed=0).X, cells[scaled])
            mean[scaled], deviation[scaled] = robust_scales(sample)
            max_deviations = _MAX_ROBUST_DEVIATIONS
        offset = np.where(scaled, mean, 0)
        unit = np.where(scaled & (extent > 0), extent if scale == "range" else deviation, 1)
        unit[unit == 0] = 1
        limit = np.where(scaled, max_deviations, np.finfo(traits.dtype).max)

        outputs = _Outputs(source)
        layout = np.full((len(cells), 3), -1)
        for slot, at in enumerate(cells.tolist()):
            layout[slot, 0] = len(outputs.origins)
            if at in sizes:
                layout[slot, 1] = min(sizes[at], DENSE_LEVELS)
                outputs.add_levels(at, layout[slot, 1])
            else:
                outputs.add(at, source.names[at], source.kinds[at], offset[slot], unit[slot])
            if flag_unseen if at in sizes else flag_missing and 0 < count[slot] < rows.count:
                layout[slot, 2] = len(outputs.origins)
                outputs.add(at, f"{source.names[at]} is missing", Kind.INDICATOR)
        dense_width = len(outputs.origins)
        for at, size in wide.items():
            outputs.add_levels(at, size)

        idf = None
        if len(tokens) and traits.tf_idf:
            idf = np.log((1 + rows.count) / (1 + document_frequencies(rows, tokens))) + 1
        return cls(
            features=outputs.features().joined(source.take(tokens)),
            cells=cells,
            layout=layout,
            numbers=np.column_stack([offset, 1 / unit, (mean - offset) / unit, limit]),
            dense_width=dense_width,
            wide=wide,
            tokens=tokens,
            idf=idf,
            origins=np.array([*outputs.origins, *tokens], int),
            dtype=np.dtype(traits.dtype).name,
        )

    def apply(self, X: Matrix) -> Matrix:
        if self._all_dense and type(X) is np.ndarray:
            return self._standardise(X)
        if X.shape[1] != self._input_width:
            raise DamagedModelError("Its scaling does not match its features.")
        parts = standardise_sparse(*parts_of(X), self._sparse_plan)
        return from_parts(parts, self.dense_width + sum(self.wide.values()) + len(self.tokens))

    def invert(self, X: Floats) -> Floats:
        values = X * self.features.scales + self.features.offsets
        raw = np.full((len(X), self._input_width), np.nan)
        origins, firsts, sizes = np.unique(self.origins, return_index=True, return_counts=True)
        raw[:, origins] = values[:, firsts]
        categories = np.isin(origins, [*self.cells[self.layout[:, 1] >= 0], *self.wide])
        for at, first, size in np.column_stack([origins, firsts, sizes])[categories]:
            raw[:, at] = values[:, first : first + size].argmax(axis=1)
        return raw

    def attribution(self) -> Sparse:
        return attribution_to(self.origins, self._input_width)

    def verify(self) -> None:
        first, levels, flag = self.layout.T
        last = np.maximum(first + np.where(levels < 0, 1, levels) - 1, flag)
        shaped = len(first) == len(self.cells) and self.numbers.shape == (len(first), 4)
        shaped &= self.idf is None or self.idf.shape == self.tokens.shape
        if not shaped or (first < 0).any() or (last >= self.dense_width).any():
            raise DamagedModelError("Its scaling does not match its features.")

    @cached_property
    def _all_dense(self) -> bool:
        return not self.wide and not len(self.tokens)

    @property
    def _input_width(self) -> int:
        return len(self.cells) + len(self.wide) + len(self.tokens)

    def _standardise(self, X: Floats) -> Floats:
        out = np.zeros((len(X), self.dense_width), self.dtype)
        if len(X) <= BLOCK_ROWS:
            standardise_cells(X, self.layout, self.numbers, out)
        else:
            parallel_map(
                lambda part: standardise_cells(X[part], self.layout, self.numbers, out[part]),
                chunks(len(X), BLOCK_ROWS),
            )
        return out

    @cached_property
    def _sparse_plan(self) -> Any:
        """The `plan` of `standardise_sparse`."""
        order = np.array([*self.cells, *self.wide, *self.tokens], int)
        starts = np.cumsum([self.dense_width, *self.wide.values()])
        idf = np.empty(0) if self.idf is None else self.idf
        plan = places_of(order, len(order)), self.layout, self.numbers, starts, idf
        return tuple(map(read_only, plan))


class _Outputs:
    """Collects the description of the preprocessor's outputs."""

    def __init__(self, source: Features) -> None:
        self.source = source
        self.origins: list[int] = []
        self._names: list[str] = []
        self._numbers: list[tuple[int, float, float]] = []

    def add(self, origin: int, name: str, kind: int, offset: float = 0, scale: float = 1) -> None:
        self.origins.append(origin)
        self._names.append(name)
        self._numbers.append((kind, offset, scale))

    def add_levels(self, origin: int, count: int) -> None:
        for level in self.source.levels[origin][:count]:
            self.add(origin, f"{self.source.names[origin]}={level}", Kind.INDICATOR)

    def features(self) -> Features:
        kinds, offsets, scales = np.array(self._numbers, float).reshape(-1, 3).T.copy()
        return Features(
            names=self._names,
            kinds=kinds.astype(np.int8),
            sources=self.source.sources[np.array(self.origins, int)],
            inputs=self.source.inputs,
            offsets=offsets,
            scales=scales,
            levels={},
        )
