"""The kernels of `TabularPreprocessor`."""

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel
from algorithms.preprocessing.sparse_rows import Parts

# A text weighs as much as ten scaled columns, so that one penalty suits both.
_TEXT_NORM = np.sqrt(10)


@kernel
def accumulate_columns(X: Floats, shift: Floats, sums: Floats, bounds: Floats) -> None:
    """Add the values of `X` that are not NaN to each column's statistics.

    The rows of `sums` are the count, and the sum and sum of squares of value − `shift`. The rows of
    `bounds` are the minimum and the maximum.
    """
    for row in range(X.shape[0]):
        for column in range(X.shape[1]):
            value = X[row, column]
            present = value == value
            step = value - shift[column] if present else 0.0
            sums[0, column] += present
            sums[1, column] += step
            sums[2, column] += step * step
            bounds[0, column] = value if value < bounds[0, column] else bounds[0, column]
            bounds[1, column] = value if value > bounds[1, column] else bounds[1, column]


@kernel
def standardise_cells(X: Floats, layout: Ints, numbers: Floats, out: Floats) -> None:
    """Write each cell of `X` to `out`: scaled, imputed or one-hot encoded.

    Args:
        X: The raw rows.
        layout: For each column, its first output, its number of one-hot levels (-1 for a number),
            and the output that flags it as missing (-1 for none).
        numbers: For each column, its offset, its inverse scale, the output for a missing cell, and
            the magnitude at which outputs are clipped.
        out: Rows by outputs, filled with zeros.
    """
    for row in range(X.shape[0]):
        for column in range(min(X.shape[1], len(layout))):
            value, first, levels = X[row, column], layout[column, 0], layout[column, 1]
            if levels >= 0:
                if 0 <= value < levels:
                    out[row, first + int(value)] = 1
                elif layout[column, 2] >= 0:
                    out[row, layout[column, 2]] = 1
            elif value == value:
                scaled = (value - numbers[column, 0]) * numbers[column, 1]
                limit = numbers[column, 3]
                out[row, first] = min(max(scaled, -limit), limit)
            else:
                out[row, first] = numbers[column, 2]
                if layout[column, 2] >= 0:
                    out[row, layout[column, 2]] = 1


@kernel
def standardise_sparse(
    data: Floats, indices: Ints, indptr: Ints, plan: tuple[Ints, Ints, Floats, Ints, Floats]
) -> Parts:
    """Standardise CSR rows, one-hot encode their wide categories, and weight their tokens.

    The `plan` holds:
        places: For each column, its position among the cells, then the wide categories, and then
            the tokens.
        layout, numbers: For the cells, as in `standardise_cells`.
        starts: The first output of each wide category, and then that of the tokens.
        idf: Each token's inverse document frequency. If it is empty, tokens keep their counts.
    """
    places, layout, numbers, starts, idf = plan
    count, cells, first_token = len(indptr) - 1, len(layout), len(layout) + len(starts) - 1
    values = np.empty(len(data) + count * (cells + first_token))
    columns, ends = np.empty(len(values), np.int32), np.zeros(count + 1, np.int32)
    raw, scaled = np.empty((1, first_token)), np.empty((1, starts[0]))
    end = 0
    for row in range(count):
        raw.fill(0)
        scaled.fill(0)
        for at in range(indptr[row], indptr[row + 1]):
            place = places[indices[at]]
            if 0 <= place < first_token:
                raw[0, place] += data[at]
        standardise_cells(raw, layout, numbers, scaled)
        for column in range(starts[0]):
            if scaled[0, column] != 0:
                values[end], columns[end] = scaled[0, column], column
                end += 1
        for wide in range(len(starts) - 1):
            code = raw[0, cells + wide]
            if 0 <= code < starts[wide + 1] - starts[wide]:
                values[end], columns[end] = 1, starts[wide] + int(code)
                end += 1
        text_start, squares = end, 0.0
        for at in range(indptr[row], indptr[row + 1]):
            token = places[indices[at]] - first_token
            if token >= 0:
                values[end] = np.log1p(data[at]) * idf[token] if len(idf) else data[at]
                columns[end] = starts[-1] + token
                squares += values[end] ** 2
                end += 1
        for at in range(text_start, end if len(idf) else 0):
            values[at] = values[at] * _TEXT_NORM / max(np.sqrt(squares), 1e-12)
        ends[row + 1] = end
    return values[:end], columns[:end], ends


@kernel
def any_past(X: Floats, limits: Floats) -> bool:
    """Say whether any absolute value in `X` is past its column's limit."""
    for row in range(X.shape[0]):
        for column in range(min(X.shape[1], len(limits))):
            if abs(X[row, column]) > limits[column]:
                return True
    return False
