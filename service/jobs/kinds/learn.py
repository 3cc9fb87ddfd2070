"""The job that makes a new checkpoint for each aliased version of a name that learns online."""

from contextlib import suppress

from sqlalchemy import Connection

from algorithms.errors import DamagedModelError
from service.errors import NotFoundError
from service.feedback.online import OnlineLearner
from service.jobs.context import JobContext, JobOutcome
from service.jobs.payloads import LearnPayload
from service.jobs.publication import store_file
from service.serving.resolution import Registry, Resolution
from service.store import checkpoints
from service.store.blobs import DamagedBlobError
from service.store.checkpoints import Checkpoint
from service.store.feedback import FeedbackLog
from service.tasks import model_file


def learn(job: JobContext, payload: LearnPayload) -> JobOutcome:
    """Bring the name's online learners up to the end of its log."""
    registry, log = Registry.read(job.store, payload.name), FeedbackLog(job.store, payload.name)
    end, made = registry.log_ends.get(payload.name, 0), {}
    for version in registry.online_learners():
        with suppress(NotFoundError):  # It was deleted meanwhile.
            if end > (version.feedback or job.store.models.get(version.ref).card.feedback):
                made[version.ref] = version, _next_checkpoint(job, log, version, end)

    def write(connection: Connection) -> None:
        for version, checkpoint in made.values():
            checkpoints.keep(connection, (version.name, version.version), checkpoint)

    return JobOutcome({"feedback": end, "models": list(made)}, write=write)


def _next_checkpoint(
    job: JobContext, log: FeedbackLog, version: Resolution, end: int
) -> Checkpoint:
    learner, last = _resume(job, log, version, end), version.checkpoint
    learner.learn(log.read("row", learner.model.feedback_end, end))
    learner.model.feedback_end = end
    model_file.save(learner.model, path := job.scratch / "checkpoint.safetensors")
    model_file.load(path).warm()
    # Each file is kept for one more round, since a process may be just about to load it.
    job.store.blobs.discard(last.state["superseded"] if last else [])
    superseded = [last.blob.key] if last else []
    state = {"rows": learner.rows, "metrics": learner.metrics, "superseded": superseded}
    return Checkpoint(end, store_file(job.store, path, "models"), state)


def _resume(job: JobContext, log: FeedbackLog, version: Resolution, end: int) -> OnlineLearner:
    """Go on from the last checkpoint or, if it cannot be used, from the trained version.

    Learning cannot be undone, so a checkpoint is of no use once rows have been taken back.
    """
    last = version.checkpoint
    if last and not any(log.read("retraction", last.position, end)):
        with suppress(DamagedBlobError, DamagedModelError):
            model = model_file.load(job.store.blobs.verified(last.blob))
            return OnlineLearner(model, last.state["rows"], dict(last.state["metrics"]))
    return OnlineLearner(model_file.load(job.store.blobs.verified(version.file)))
