"""Chooses the rows and the fits from whose errors a served regressor gets its intervals.

The served model has learned from every row, so the errors are those of earlier fits. The validation
rows teach where errors are large, and the test rows, which no choice has seen, set the width.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

import numpy as np

from algorithms.arrays import Array, Floats
from algorithms.ensembles.conformal import ConformalIntervals, HeldOutErrors
from algorithms.errors import FitError
from service.errors import InvalidError
from service.tables.matrix.encoder import Encoder
from service.tables.rows.table import Table
from service.tasks.data import PreparedData
from service.tasks.splits import TEST, TRAIN, VALIDATION, Split

_MAX_ROWS = 5000
# Past this many rows, the refit's further rows lower its errors too little to be worth another fit.
_MAX_ROWS_TO_REFIT = 20_000
# A few more rows are never trusted to bring errors below this share of what they were.
_MIN_ERROR_RATIO = 0.85


class Predictor(Protocol):
    encoder: Encoder

    def table_values(self, table: Table) -> Floats:
        """Predict a number for each row of a table in memory."""


def fit_intervals(
    data: PreparedData,
    measured: Predictor,
    served: Predictor,
    refit: Callable[[Table], Predictor],
    seed: int,
) -> ConformalIntervals | None:
    """Return the intervals of `served`, or None if no rows were held out.

    Args:
        measured: The fit on the training rows. It is `served` itself if there was no refit.
        refit: Fits the same choices on other rows.
    """
    split, features = data.split, served.encoder.features
    first_rows, second_rows = _held_out_rows(split)

    def errors(model: Predictor, rows: Array) -> HeldOutErrors:
        table = data.table.where(rows).sample(_MAX_ROWS).whole()
        predictions = model.table_values(table)
        sizes = np.abs(data.target.encode(table.cells()) - predictions)
        return HeldOutErrors(table.encoded(served.encoder), predictions, sizes)

    if not (first_rows.any() and second_rows.any()):
        rows = first_rows | second_rows
        return (
            ConformalIntervals.fit([errors(measured, rows)], features, seed) if rows.any() else None
        )
    first, second = errors(measured, first_rows), errors(measured, second_rows)
    if served is not measured and (split.in_time_order or len(data.table) <= _MAX_ROWS_TO_REFIT):
        # A fit that has also learned the first set is more like the served one: it has more rows,
        # and in time order it is as up to date.
        known = split.refit & ~second_rows
        before = second.errors.mean()
        with suppress(FitError, InvalidError):
            second = errors(refit(data.table.where(known)), second_rows)
        if before and not split.in_time_order:
            # Errors are taken to go on falling as the same power of the number of rows.
            ratio = np.clip(second.errors.mean() / before, _MIN_ERROR_RATIO, 1)
            further = math.log(split.refit.sum() / known.sum(), known.sum() / split.count(TRAIN))
            first.errors[:] *= ratio ** (1 + min(further, 1))
            second.errors[:] *= ratio ** min(further, 1)
    return ConformalIntervals.fit([first, second], features, seed)


def _held_out_rows(split: Split) -> tuple[Array, Array]:
    """Return the masks of the validation and the test rows, or of the halves of either.

    Test rows that the user set aside are not used.
    """
    first, second = split.sides == VALIDATION, (split.sides == TEST) & split.refit
    held_out = first | second
    if first.any() != second.any() and split.position is not None:
        first = held_out & (split.position < np.median(split.position[held_out]))
    return first, held_out & ~first
