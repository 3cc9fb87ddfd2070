"""Checks what callers send as feedback against a model, and writes it to the name's log."""

from collections.abc import Callable
from typing import Any, NamedTuple

from service.errors import InvalidError, NotFoundError
from service.feedback.rows import RowObjects, RowReader, as_rows
from service.store.feedback import FeedbackLog, Span
from service.store.idempotency import IdempotencyRecord
from service.store.models import ModelVersion
from service.store.store import Store
from service.tables.cells import Input, RowCells
from service.tables.vocabulary import Vocabulary
from service.tasks.model import Model
from service.tasks.recommendation.model import RecommendationModel
from service.tasks.tabular.feature_model import FeatureModel
from service.wording import listed


class Erasure(NamedTuple):
    deleted: int
    """How many of the user's rows were deleted from the log."""
    position: int


def add_rows(
    store: Store, ref: str, model: Model, rows: RowObjects, idempotency: IdempotencyRecord | None
) -> Span:
    """Check rows against the columns that the version `ref` was trained on, and log all or none."""
    version = store.models.get(ref)
    typed, users = read_rows(store, version, model, rows)
    return FeedbackLog(store, version.name).add_rows(typed, users, idempotency)


def read_rows(
    store: Store, version: ModelVersion, model: Model, rows: RowObjects
) -> tuple[RowObjects, list[str] | None]:
    """Return the rows as the log keeps them and, for a recommender, the user of each."""
    # A later training may need a column that this one left out, such as a date to split by.
    optional, users = [*model.optional_inputs, *_dataset_columns(store, version)], None
    if isinstance(model, RecommendationModel):
        columns = RowReader(model.training_inputs, optional, model.parsers()).read(rows)
        model.fill_times(columns, len(rows))
        users = list(map(str, columns[model.columns.user.name]))
    else:
        parsers = class_parser(version, model) | _weight_parser(model)
        columns = RowReader(model.training_inputs, optional, parsers).read(rows)
        model.check_feedback(RowCells(rows))
    return as_rows(columns), users


def change_items(log: FeedbackLog, model: RecommendationModel, rows: RowObjects) -> Span:
    """Check and log new items, and changes to known ones."""
    changes = [model.catalogue.read_change(row, number) for number, row in enumerate(rows)]
    return log.change_items(changes)


def read_user(model: RecommendationModel, cell: str) -> Any:
    """Read the id of a user that a path gives."""
    try:
        return model.read_user(cell)
    except ValueError as error:
        raise InvalidError(f"In the path, {error}.") from None


def erase_user(log: FeedbackLog, model: RecommendationModel, user: Any, logged: int) -> Erasure:
    """Delete a user's rows from the log, and keep the user out of answers and trainings.

    An id that neither the model nor the log knows is reported, since it may be misspelled. Its
    erasure is recorded all the same, because a dataset that is still to be trained on may hold it.
    `logged` is the number of the user's ids that the prediction log held.
    """
    erasure = Erasure(*log.erase(str(user)))
    if not erasure.deleted and not logged and model.users.number(user) < 0:
        raise NotFoundError(
            f"The user {user!r} is unknown to {log.name!r}, so nothing was deleted: check the id, "
            "whose letter case counts. Later trainings will leave out this exact id."
        )
    return erasure


def class_parser(version: ModelVersion, model: Model) -> dict[str, Callable[[Any], Any]]:
    """Return, for a classifier's target, a parser that refuses a label which is not a class."""
    classes = version.card.classes
    targets = [column for column in model.training_inputs if column.name == version.target]
    if not classes or len(classes) < 2 or not targets:  # Feedback may bring the second class.
        return {}
    known, vocabulary = set(classes), Vocabulary(classes)

    def read(cell: Any) -> Any:
        label = targets[0].rule.read(cell)
        if label is not None and vocabulary.respell(label) not in known:
            raise ValueError(
                f"{label!r:.60} is not one of the classes {listed(classes)}: correct it or, to add "
                "a class, append its rows to the dataset and train again"
            )
        return label

    return {targets[0].name: read}


def _weight_parser(model: Model) -> dict[str, Callable[[Any], Any]]:
    """Return, for a model that was trained with weights, a parser that refuses a negative one."""
    weights = model.target.weights if isinstance(model, FeatureModel) else None
    return {weights.input.name: weights.read_cell} if weights else {}


def _dataset_columns(store: Store, version: ModelVersion) -> list[Input]:
    """Return the columns of the version's dataset, if it still exists, but for its images."""
    try:
        columns = store.datasets.get(version.card.dataset or "").info.columns
    except NotFoundError:
        return []
    return [Input.of(column) for column in columns if column.type != "image"]
