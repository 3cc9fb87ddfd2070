"""Lays a name's feedback log over one version of a forecaster, which moves its origins."""

import threading
from contextlib import suppress
from itertools import islice

from service.errors import InvalidError, UnavailableError
from service.feedback.rows import RowReader
from service.store.feedback import FeedbackLog
from service.tables.cells import ColumnCells
from service.tasks.forecast.model import ForecastModel

_ROWS_PER_BATCH = 50_000


def with_logged_rows(model: ForecastModel, log: FeedbackLog, after: int, end: int) -> ForecastModel:
    """Return the model with those of the log's rows from `after` to `end` that it can read."""
    reader, entries = (
        RowReader(model.training_inputs, model.optional_inputs),
        log.read("row", after, end),
    )
    while rows := [entry.payload for entry in islice(entries, _ROWS_PER_BATCH)]:
        with suppress(InvalidError):  # They were checked against a version of another kind.
            model = model.with_rows(
                *model.reader.read_fitting(ColumnCells(reader.read_fitting(rows)))
            )
    return model


class NewerValues:
    """Keeps a forecaster up to date with the log. It is safe to share between threads."""

    def __init__(self, model: ForecastModel, log: FeedbackLog) -> None:
        self._trained = self._model = model
        self._log, self._lock = log, threading.Lock()
        self._position = model.feedback_end

    def follow(self, end: int) -> tuple[ForecastModel, int]:
        """Return the model with the log up to `end`, and the last entry that it does reflect.

        That is an earlier one while the database is down.
        """
        with self._lock, suppress(UnavailableError):
            model, after = self._model, self._position
            if end > after:
                if any(self._log.read("retraction", after, end)):
                    model, after = self._trained, self._trained.feedback_end
                self._model, self._position = with_logged_rows(model, self._log, after, end), end
        with self._lock:
            return self._model, self._position
