"""Stores the true values of a forecaster's series, and scores the forecasts that they replace.

A forecast needs no id and no log: its series and its time name it, and each version can say again
what it was forecasting just before the rows came.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from hashlib import blake2b

from algorithms.forecast.backtest import error_terms
from service.errors import InvalidError
from service.feedback import intake
from service.feedback.rows import RowObjects
from service.monitoring.outcomes import change_sums
from service.monitoring.performance import Scored
from service.serving.cache import Served
from service.store import idempotency, outcomes
from service.store.feedback import FeedbackLog, Span
from service.store.idempotency import IdempotencyRecord
from service.store.monitoring import lock
from service.store.outcomes import Outcome
from service.store.store import Store
from service.tables.cells import RowCells
from service.tasks.forecast.model import ForecastModel


def add_actuals(
    store: Store,
    versions: Sequence[Served],
    sent: RowObjects,
    record: IdempotencyRecord | None,
) -> Span:
    """Log rows that the first of an alias's `versions` accepts, and score each version on them.

    Every version is scored on every row. So a canary counts as a shadow does: it is compared with
    the first version row by row, and it is left out of the name's total, which has each row once.
    A later value for the same series and time takes the place of the earlier one's scores.
    """
    main, name = versions[0], versions[0].name
    assert isinstance(main.model, ForecastModel)
    rows, _ = intake.read_rows(store, store.models.get(main.ref), main.model, sent)
    cells = RowCells(rows)
    index, keys, steps, _ = main.model.reader.index.place(cells)
    names = zip((index.ids[key] for key in keys.tolist()), index.labels(keys, steps), strict=True)
    ids = [blake2b(ascii(pair).encode(), digest_size=16).hexdigest() for pair in names]
    scores = {one.resolution.version: dict(_scores(one, cells)) for one in versions}
    served = scores[main.resolution.version]
    for own in (own for own in scores.values() if own is not served):
        for row in own.keys() & served.keys():
            own[row] = own[row]._replace(gap=own[row].loss - served[row].loss)

    store.database.require_room()
    log, window = FeedbackLog(store, name), store.monitoring.window_of(time.time())
    with log.writing() as connection:
        if done := idempotency.recall(connection, record):
            return Span(*done)
        lock(connection, name)
        span = log.insert_rows(connection, rows, None)
        new = {
            (ids[row], version): Outcome(
                ids[row], version, own is not served, window, span.first + row, {}, scored
            )
            for version, own in scores.items()
            for row, scored in own.items()
        }
        earlier = outcomes.remove(connection, name, list({id for id, _ in new}))
        change_sums(store, connection, name, earlier, -1)
        outcomes.add(connection, name, list(new.values()))
        change_sums(store, connection, name, list(new.values()), 1)
        idempotency.keep(connection, record, list(span))
        return span


def _scores(version: Served, cells: RowCells) -> Iterator[tuple[int, Scored]]:
    """Yield the rows that the version had a forecast for. A constant series has no scaled error."""
    assert isinstance(version.model, ForecastModel)
    with suppress(InvalidError):  # A canary or a shadow may have other columns.
        rows, actuals, (values, lower, upper), scales = version.model.check(cells)
        errors, _ = error_terms(actuals, values)
        covered = (lower <= actuals) & (actuals <= upper)
        columns = (one.tolist() for one in (rows, actuals, values, errors, scales, covered))
        for row, actual, value, error, scale, is_covered in zip(*columns, strict=True):
            if scale > error * 1e-70:
                yield row, Scored(actual, value, error / scale, float(is_covered))
