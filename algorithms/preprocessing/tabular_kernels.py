"""The kernels of `TabularPreprocessor`."""

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel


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
        for column in range(X.shape[1]):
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
