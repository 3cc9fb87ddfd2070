"""Opens, in a job, exactly the model that `/predict` would answer with."""

from typing import NamedTuple

import polars as pl

from algorithms.arrays import Array
from algorithms.errors import DamagedModelError
from service import logs
from service.feedback.newer_values import with_logged_rows
from service.feedback.overlay import Overlay
from service.feedback.rows import RowReader
from service.jobs.context import JobContext
from service.jobs.payloads import PinnedModel
from service.serving.resolution import Registry, Resolution
from service.store import references
from service.store.blobs import DamagedBlobError
from service.store.feedback import FeedbackLog
from service.tables.rows.table import Table
from service.tasks import model_file
from service.tasks.fingerprints import Fingerprints
from service.tasks.forecast.model import ForecastModel
from service.tasks.model import Model
from service.tasks.recommendation.model import RecommendationModel


class OpenedModel(NamedTuple):
    """A model with its checkpoint or overlay in place. Every method of it reflects them."""

    ref: str
    """The exact version."""
    model: Model
    feedback: int | None
    """The last entry of the feedback log that it reflects, if it reflects the log."""

    def identity(self) -> dict[str, str | int]:
        """Return the fields by which a job's result says what answered, as `/predict` does."""
        reflected = {} if self.feedback is None else {"feedback": self.feedback}
        return {"model": self.ref, **reflected}


def open_model(job: JobContext, model: PinnedModel | str) -> OpenedModel:
    """Open a pinned version, or whatever a reference such as `churn` serves at this moment.

    Feedback counts up to now, so an erasure that came while the job was queued is honoured.
    """
    if isinstance(model, str):
        resolution = Registry.read(job.store, references.name_of(model)).resolve(model)
    else:
        exact = references.parse(model.ref)
        resolution = Registry.read(job.store, exact.name).resolve_version(exact, model.aliased)
    try:
        return _open(job, resolution)
    except (DamagedBlobError, DamagedModelError) as error:
        if not resolution.checkpoint:
            raise
        logs.failure("checkpoint not loaded", error, model=resolution.ref)
        return _open(job, resolution.without_checkpoint())


def _open(job: JobContext, resolution: Resolution) -> OpenedModel:
    model = model_file.load(job.store.blobs.verified(resolution.served_file))
    if resolution.has_overlay and isinstance(model, RecommendationModel):
        log, end = FeedbackLog(job.store, resolution.name), resolution.feedback or 0
        job.restart_on_erasure(log, after=end)
        overlay = Overlay(model, log)
        overlay.follow(end)
        model = overlay.whole_model()
    elif resolution.has_overlay and isinstance(model, ForecastModel):
        log = FeedbackLog(job.store, resolution.name)
        model = with_logged_rows(model, log, model.feedback_end, resolution.feedback or 0)
    return OpenedModel(resolution.ref, model, resolution.feedback)


def training_rows(job: JobContext, opened: OpenedModel, table: Table) -> Array:
    """Return the mask of the rows that a model was trained on, or has since learned online."""
    model, version = opened.model, job.store.models.get(opened.ref)
    seen = model.trained_on(table)
    if opened.feedback is None or version.feedback_policy == "overlay":
        return seen
    entries = FeedbackLog(job.store, version.name).read(
        "row", version.card.feedback, opened.feedback
    )
    columns = RowReader(model.training_inputs).read_fitting([entry.payload for entry in entries])
    if (learned := pl.DataFrame(columns, strict=False)).height:
        fingerprints = Fingerprints.of(Table(learned, []), model.training_inputs)
        seen |= fingerprints.same_rows(table, model.training_inputs)
    return seen
