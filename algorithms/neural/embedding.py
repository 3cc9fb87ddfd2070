"""Learned embeddings of a table's columns, as the first layer of a network.

Each level of a category has a vector. A number's vector is a piecewise linear function of its rank
among the training values, plus a multiple of the value itself (after Gorishniy, Rubachev and
Babenko, 2022). The function is a sum over grids of several resolutions, so that coarse shapes,
which many rows inform, are learned before fine ones.
"""

import math
from functools import cached_property
from typing import Self

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel
from algorithms.errors import DamagedModelError, ParameterError
from algorithms.neural.layers import Layer, Shape, TrainingWorkspace, Workspace
from algorithms.numerics.robust import robust_scales
from algorithms.parameters import param
from algorithms.rows import Rows
from algorithms.stored import Stored, read_only

_QUANTILES = 65
_SAMPLED_ROWS = 20_000
# Scaled values are squeezed smoothly to within this many deviations (Holzmüller and others, 2024).
SOFT_CLIP = 4.0
# A column's part of the table starts with the vector of a missing cell. A number's goes on with the
# vector that its value multiplies, and then its grids; a category's goes on with its levels.
_MISSING, _SLOPE, _FIRST_GRID = 0, 1, 2


class RankScaler(Stored, tag="rank_scaler"):
    """Turns each raw cell into the two inputs that `Embedding` takes: a value and a position.

    A number gives its robustly scaled value, and its rank from 0 to 1. A category's position is its
    code. A missing cell's position is -1.
    """

    quantiles: Floats
    """For each column, evenly spaced quantiles of its values. Those of a category are NaN."""
    centres: Floats
    spreads: Floats

    @classmethod
    def fit(cls, rows: Rows) -> Self:
        X = rows.sample(_SAMPLED_ROWS, seed=0).X
        X = np.where(np.isnan(X).all(axis=0), 0, X)
        quantiles = np.nanquantile(X, np.linspace(0, 1, _QUANTILES), axis=0).T.copy()
        quantiles[list(rows.features.levels)] = np.nan
        centres, spreads = robust_scales(X)
        return cls(quantiles=quantiles, centres=centres, spreads=spreads)

    def apply(self, X: Floats) -> Floats:
        inputs = np.empty((len(X), 2 * len(self.centres)), np.float32)
        _scale_and_rank(X, *self._arrays, inputs)
        return inputs

    def verify(self) -> None:
        count = len(self.centres)
        if self.quantiles.shape != (count, _QUANTILES) or self.spreads.shape != (count,):
            raise DamagedModelError("Its quantiles do not match its columns.")

    @cached_property
    def _arrays(self) -> tuple[Floats, Floats, Floats]:
        return read_only(self.quantiles), read_only(self.centres), read_only(self.spreads)


class Embedding(Layer):
    """Maps each column's value and position, from a `RankScaler`, to a learned vector."""

    levels: tuple[int, ...] = param((), "Each category's number of levels, and 0 for a number.")
    grids: tuple[int, ...] = param((), "The number of pieces in each grid over a number's ranks.")
    size: int = param(8, "The length of each column's vector.", ge=1, le=256)

    def parameter_shapes(self) -> list[Shape]:
        return [(int(self._layout[0][-1]), self.size)]

    def initialise(self, parameters: list[Floats], rng: np.random.Generator) -> None:
        """Numbers start linear, and the levels of a large category start alike."""
        table, starts = parameters[0], self._layout[0]
        for start, levels in zip(starts, self.levels, strict=False):
            if levels <= 2 * self.size:
                count = levels or 1
                table[start + 1 : start + 1 + count] = rng.normal(0, 0.3, (count, self.size))

    def multiplications(self) -> int:
        return self.width * (1 + 2 * len(self.grids))

    def forward(self, x: Floats, workspace: Workspace) -> Floats:
        y = workspace.buffer("y", (len(x), self.width), x.dtype)
        _embed(x, *self._layout, workspace.parameters[0], y)
        return y

    def backward(self, x: Floats, y: Floats, dy: Floats, workspace: TrainingWorkspace) -> Floats:
        _embedding_gradient(x, *self._layout, dy, workspace.gradients[0])
        return x

    def _output_shape(self) -> Shape:
        is_valid = min(self.levels, default=-1) >= 0 and min(self.grids, default=1) >= 1
        if not is_valid or self.input_shape != (2 * len(self.levels),):
            raise ParameterError("it needs a value and a position for each column.")
        return (len(self.levels) * self.size,)

    @cached_property
    def _layout(self) -> tuple[Ints, Ints, Ints]:
        """Where each column's part of the table starts, and `levels` and `grids` as arrays."""
        of_number = _FIRST_GRID + sum(self.grids) + len(self.grids)
        starts = np.cumsum([0, *(levels + 1 if levels else of_number for levels in self.levels)])
        return starts, np.array(self.levels, np.int64), np.array(self.grids, np.int64)


@kernel
def _scale_and_rank(
    X: Floats, quantiles: Floats, centres: Floats, spreads: Floats, inputs: Floats
) -> None:
    last = quantiles.shape[1] - 1
    for row in range(len(X)):
        for column in range(min(X.shape[1], len(centres))):
            cell, value = X[row, column], 0.0
            if math.isnan(cell):
                position = -1.0
            elif math.isnan(quantiles[column, 0]):
                position = cell
            else:
                value = min(max((cell - centres[column]) / spreads[column], -1e6), 1e6)
                value /= math.sqrt(1 + (value / SOFT_CLIP) ** 2)
                low, high = 0, last
                while high - low > 1:
                    middle = (low + high) // 2
                    is_above = quantiles[column, middle] < cell
                    low, high = (middle, high) if is_above else (low, middle)
                below, above = quantiles[column, low], quantiles[column, high]
                if below < cell <= above:
                    position = (low + (cell - below) / (above - below)) / last
                else:
                    position = 1.0 if cell > above else 0.0
            inputs[row, 2 * column], inputs[row, 2 * column + 1] = value, position


@kernel(inline=True)
def _find_terms(
    value: float, position: float, levels: int, grids: Ints, entries: Ints, factors: Floats
) -> int:
    """List the vectors of its column that a cell adds up, and their factors. Return how many."""
    if levels or not 0 <= position <= 1:
        entries[0], factors[0] = 1 + int(position) if 0 <= position < levels else _MISSING, 1
        return 1
    entries[0], factors[0] = _SLOPE, value
    first = _FIRST_GRID
    for grid in range(len(grids)):
        place = position * grids[grid]
        piece = min(int(place), grids[grid] - 1)
        entries[2 * grid + 1], factors[2 * grid + 1] = first + piece, piece + 1 - place
        entries[2 * grid + 2], factors[2 * grid + 2] = first + piece + 1, place - piece
        first += grids[grid] + 1
    return 1 + 2 * len(grids)


@kernel
def _embed(x: Floats, starts: Ints, levels: Ints, grids: Ints, table: Floats, y: Floats) -> None:
    entries, factors = np.empty(1 + 2 * len(grids), np.int64), np.empty(1 + 2 * len(grids), y.dtype)
    size = table.shape[1]
    for row in range(len(x)):
        for column in range(len(levels)):
            value, position = x[row, 2 * column], x[row, 2 * column + 1]
            count = _find_terms(value, position, levels[column], grids, entries, factors)
            for at in range(size):
                total = y.dtype.type(0)
                for term in range(count):
                    total += factors[term] * table[np.uint64(starts[column] + entries[term]), at]
                y[row, np.uint64(column * size + at)] = total


@kernel
def _embedding_gradient(
    x: Floats, starts: Ints, levels: Ints, grids: Ints, dy: Floats, dtable: Floats
) -> None:
    entries, factors = np.empty(1 + 2 * len(grids), np.int64), np.empty(1 + 2 * len(grids), x.dtype)
    size = dtable.shape[1]
    for entry in range(len(dtable)):
        for at in range(size):
            dtable[entry, at] = 0
    for row in range(len(x)):
        for column in range(len(levels)):
            value, position = x[row, 2 * column], x[row, 2 * column + 1]
            count = _find_terms(value, position, levels[column], grids, entries, factors)
            for term in range(count):
                target, factor = np.uint64(starts[column] + entries[term]), factors[term]
                for at in range(size):
                    dtable[target, at] += factor * dy[row, np.uint64(column * size + at)]
