"""Builds sparse rows in one pass.

Each of SciPy's own operations checks and converts its arrays, which for a single row takes far
longer than predicting from it.
"""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from scipy import sparse

from algorithms.arrays import Floats, Ints, Matrix, Sparse, as_matrix
from algorithms.compiled import kernel

Parts = tuple[Floats, Ints, Ints]
"""The `data`, `indices` and `indptr` of a CSR matrix."""
_NO_OFFSETS = np.empty(0, np.int64)


def from_parts(parts: Parts, width: int) -> Sparse:
    """Make a CSR matrix of parts that are known to be valid."""
    if len(parts[2]) != 2:
        return sparse.csr_array(parts, shape=(len(parts[2]) - 1, width))
    row = object.__new__(sparse.csr_array)
    vars(row).update(vars(_empty_row(width)))
    row.data, row.indices, row.indptr = parts
    return row


@lru_cache(256)
def _empty_row(width: int) -> Sparse:
    return sparse.csr_array((1, width))


def is_usual(X: Sparse) -> bool:
    """Say whether `X` is a CSR matrix with 32-bit indices."""
    return isinstance(X, sparse.csr_array) and X.indices.itemsize == X.indptr.itemsize == 4


def parts_of(X: Matrix) -> Parts:
    """Return the parts of any matrix, with float64 values and 32-bit indices."""
    if isinstance(X, np.ndarray):
        X = with_counts(X, (), _NO_OFFSETS, X.shape[1])
    usual: Sparse = X if is_usual(X) and X.dtype == np.float64 else as_matrix(X, keep_sparse=True)
    return usual.data, usual.indices, usual.indptr


def with_counts(dense: Floats, texts: Iterable[list[int]], offsets: Ints, width: int) -> Sparse:
    """Put counts of tokens to the right of dense columns.

    Args:
        texts: For each row, and in it for each text, the positions of its tokens in a vocabulary.
        offsets: For each text of a row, the column at which its vocabulary starts.
    """
    positions: list[int] = []
    ends = [0]
    for tokens in texts:
        positions += sorted(tokens)
        ends.append(len(positions))
    arrays = np.ascontiguousarray(dense, np.float64), np.array(positions, np.int32), np.array(ends)
    return from_parts(_with_counts(*arrays, offsets), width)


@kernel
def _with_counts(dense: Floats, positions: Ints, ends: Ints, offsets: Ints) -> Parts:
    data = np.empty(dense.size + len(positions))
    indices, indptr = np.empty(len(data), np.int32), np.zeros(len(dense) + 1, np.int32)
    end = text = 0
    for row in range(len(dense)):
        for column in range(dense.shape[1]):
            data[end], indices[end] = dense[row, column], column
            end += dense[row, column] != 0
        for offset in offsets:
            for at in range(ends[text], ends[text + 1]):
                if at > ends[text] and positions[at] == positions[at - 1]:
                    data[end - 1] += 1
                else:
                    data[end], indices[end] = 1, offset + positions[at]
                    end += 1
            text += 1
        indptr[row + 1] = end
    return data[:end], indices[:end], indptr


@kernel
def move_columns(data: Floats, indices: Ints, indptr: Ints, places: Ints) -> Parts:
    """Move each column to its entry of `places`, or drop it if that is negative."""
    kept, columns, starts = np.empty_like(data), np.empty_like(indices), np.zeros_like(indptr)
    end = 0
    for row in range(len(indptr) - 1):
        for at in range(indptr[row], indptr[row + 1]):
            if indices[at] < len(places) and places[indices[at]] >= 0:
                kept[end], columns[end] = data[at], places[indices[at]]
                end += 1
        starts[row + 1] = end
    return kept[:end], columns[:end], starts


def places_of(columns: Ints, width: int) -> Ints:
    """For each of `width` columns, give its position among `columns`, or -1."""
    places = np.full(width, -1)
    places[columns] = np.arange(len(columns))
    return places
