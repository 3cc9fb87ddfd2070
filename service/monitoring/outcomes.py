"""Joins outcomes to logged predictions by id, and takes them back.

An outcome becomes a row of the feedback log, with the inputs that were logged. It is also scored
against each version that answered its id, in the window in which that version answered.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy import Connection

from service.errors import NotFoundError, UnavailableError
from service.feedback import intake
from service.feedback.rows import RowReader
from service.monitoring.performance import Scored, Scorer
from service.monitoring.profiling import stored_profile
from service.store import idempotency, log_erasures, outcomes, owners
from service.store.feedback import FeedbackLog, Span
from service.store.idempotency import IdempotencyRecord
from service.store.monitoring import Stream, lock
from service.store.outcomes import Outcome
from service.store.prediction_log import LoggedRow, PredictionLog
from service.store.store import Store
from service.tables.schema import match_names
from service.tasks.model import Model

Id = str | int
_ATTEMPTS = 3
# Taking away a loss this many times the rest leaves mostly rounding error, so the rest is summed.
_CANCELLATION = 1e6


class Joined(NamedTuple):
    first: int | None
    last: int
    """The last position in the feedback log."""
    unknown: list[Id]


def find_predictions(log: PredictionLog, ids: Sequence[Id]) -> dict[str, list[LoggedRow]]:
    """Return, for each id that is in the log, each version's latest answer, oldest first."""
    latest = defaultdict[str, dict[int, LoggedRow]](dict)
    for row in sorted(log.find(map(str, ids)), key=lambda row: row.time):
        latest[row.key].pop(row.version, None)
        latest[row.key][row.version] = row
    return {key: list(rows.values()) for key, rows in latest.items()}


def join(
    store: Store,
    ref: str,
    model: Model,
    sent: Sequence[tuple[Id, dict[str, Any]]],
    record: IdempotencyRecord | None,
    limited_to: Collection[str],
    *,
    allow_unknown: bool,
) -> Joined | None:
    """Store each id's outcome. Unless `allow_unknown`, an unknown id stores none and gives None."""
    version = store.models.get(ref)
    name, feedback = version.name, FeedbackLog(store, version.name)
    log = PredictionLog(store, name, limited_to)
    inputs = {column.name for column in model.inputs}
    targets = [column for column in model.training_inputs if column.name not in inputs]
    parsers = intake.class_parser(version, model)
    truths = RowReader(targets, (), parsers).read([row for _, row in sent])
    store.database.require_room()
    for _ in range(_ATTEMPTS):
        erasures = log.erasures()
        found = find_predictions(log, [id for id, _ in sent])
        unknown = [id for id, _ in sent if str(id) not in found]
        if unknown and not allow_unknown:
            return None
        # Of several outcomes for one id, the last counts.
        known = {str(id): at for at, (id, _) in enumerate(sent) if str(id) in found}
        given = [{column: cells[at] for column, cells in truths.items()} for at in known.values()]
        whole = [
            _whole_row(model, found[key], sent[at][1]) | truth
            for (key, at), truth in zip(known.items(), given, strict=True)
        ]
        rows, users = intake.read_rows(store, version, model, whole) if whole else ([], None)
        scorers = _scorers(store, name, {row.version for key in known for row in found[key]})
        scores = [_score(found[k], t, scorers) for k, t in zip(known, given, strict=True)]
        with feedback.writing() as connection:
            if done := idempotency.recall(connection, record):
                return Joined(*done)
            lock(connection, name)
            if log_erasures.count(connection, name) != erasures:
                continue  # The rows that were found may have been erased since.
            _take_back(store, connection, feedback, outcomes.remove(connection, name, list(known)))
            sources = {source for key in known if (source := found[key][-1].dataset)}
            owners.record_feedback(connection, name, sources)
            span = feedback.insert_rows(connection, rows, users)
            start_of, first = store.monitoring.window_of, span.first
            new = [
                Outcome(key, row.version, row.shadow, start_of(row.time), first + at, truth, scored)
                for at, (key, truth, own) in enumerate(zip(known, given, scores, strict=True))
                for row, scored in zip(found[key], own, strict=True)
            ]
            outcomes.add(connection, name, new)
            change_sums(store, connection, name, new, 1)
            joined = Joined(span.first if rows else None, span.last, unknown)
            idempotency.keep(connection, record, list(joined))
            return joined
    raise UnavailableError("Rows of the log are being erased: try again.", retry_after=2)


def erase(store: Store, name: str, ids: Sequence[Id]) -> int:
    """Delete these ids' logged rows, outcomes and feedback. Return how many of the ids had any."""
    keys, feedback = list(map(str, ids)), FeedbackLog(store, name)
    erased = PredictionLog(store, name).erase(keys)
    with feedback.writing() as connection:
        lock(connection, name)
        removed = outcomes.remove(connection, name, keys)
        _take_back(store, connection, feedback, removed)
    store.database.empty_write_ahead_log()
    return len(erased | {outcome.id for outcome in removed})


def erase_user(store: Store, name: str, user: str) -> int:
    """Do what `erase` does for every id under which a recommender was asked about this user."""
    log = PredictionLog(store, name)
    log.record_erasure("user", [user])
    ids = log.ids_of(user)
    return erase(store, name, ids) if ids else 0


def forget(store: Store, name: str, span: Span) -> None:
    """Take the outcomes whose feedback has been retracted out of the performance."""
    with store.database.write() as connection:
        lock(connection, name)
        change_sums(store, connection, name, outcomes.remove_span(connection, name, span), -1)


def _whole_row(model: Model, logged: list[LoggedRow], sent: dict[str, Any]) -> dict[str, Any]:
    """Return the logged cells, and any others that came with the outcome.

    An input of this version that the row was logged without is missing.
    """
    cells, names = logged[-1].inputs, [column.name for column in model.inputs]
    if not cells.keys() >= set(names):
        spellings = match_names(names, list(cells))
        cells = dict.fromkeys(names) | sent | cells | {n: cells[s] for n, s in spellings.items()}
    return cells | sent | {name: cells[name] for name in names}


def _scorers(store: Store, name: str, versions: set[int]) -> dict[int, Scorer]:
    scorers = {}
    for version in versions:
        with suppress(NotFoundError):
            if scorer := stored_profile(store, name, version).scorer:
                scorers[version] = scorer
    return scorers


def _score(
    logged: list[LoggedRow], truth: dict[str, Any], scorers: dict[int, Scorer]
) -> list[Scored | None]:
    value = next(iter(truth.values()), None)
    scores = [
        scorers[row.version].score(row.answer, value) if row.version in scorers else None
        for row in logged
    ]
    served = [score for row, score in zip(logged, scores, strict=True) if score and not row.shadow]
    return [
        score._replace(gap=score.loss - served[-1].loss)
        if score and row.shadow and served
        else score
        for row, score in zip(logged, scores, strict=True)
    ]


def _take_back(
    store: Store, connection: Connection, feedback: FeedbackLog, removed: list[Outcome]
) -> None:
    feedback.delete_rows(connection, sorted({outcome.position for outcome in removed}))
    change_sums(store, connection, feedback.name, removed, -1)


def change_sums(
    store: Store, connection: Connection, name: str, changed: list[Outcome], sign: int
) -> None:
    """Add outcomes to the sums of their windows or, with a `sign` of -1, take them away."""
    monitoring, by_window = store.monitoring, defaultdict(list)
    for outcome in changed:
        if outcome.scored:
            stream = Stream(name, outcome.version, outcome.shadow)
            by_window[stream, outcome.window].append(outcome.scored)
    for (stream, start), scored in by_window.items():
        profile = monitoring.profile(name, stream.version, connection)
        sums = monitoring.outcome_sums(connection, stream, start)
        if profile is None or (sign < 0 and not len(sums)):
            continue  # The window has expired.
        scorer = Scorer.model_validate(profile["scorer"])
        change = scorer.sums(scored)
        sums = sums + sign * change if len(sums) else change
        if sign < 0 and change[2] >= _CANCELLATION * sums[2]:
            sums = scorer.sums(outcomes.scores_in(connection, stream, start))
        monitoring.set_outcome_sums(connection, stream, start, sums)
