"""What each kind of job is asked to do: the typed form of the JSON that the queue stores.

A job may wait in the queue through an upgrade. A new field therefore needs a default that means
what earlier releases did. Any other change raises `VERSION`, and converts in `upgraded`.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, model_validator

from service.errors import ConflictError
from service.exchange.request import ModelImportRequest
from service.store import references
from service.store.blobs import Blob
from service.store.datasets import Dataset
from service.store.jobs import Submission
from service.store.models import ModelVersion
from service.tasks.model import Options
from service.tasks.recommendation.boosts import Boost
from service.tasks.request import TrainRequest

VERSION = 2
"""The version of the payloads. Those of release 0.1.0 state none, and are version 1."""


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class PinnedModel(_Record):
    """A reference as it was resolved when the job was accepted. The job keeps that version."""

    ref: str
    """The exact version, such as `churn:3`."""
    aliased: bool = False
    """Whether it was asked for by an alias, and so answers with its feedback."""

    @classmethod
    def of(cls, asked: str, version: ModelVersion) -> Self:
        """Pin the `version` that the reference `asked` led to."""
        return cls(ref=version.ref, aliased=references.parse(asked).version is None)

    @model_validator(mode="before")
    @classmethod
    def _from_exact_reference(cls, value: object) -> object:
        return {"ref": value} if isinstance(value, str) else value


class Payload(_Record):
    """The input of one kind of job. Its references are exact, so it means the same later."""

    kind: ClassVar[str]

    @classmethod
    def read(cls, stored: dict[str, Any]) -> Self:
        """Read a payload that this release or an earlier one queued."""
        fields = dict(stored)
        if (version := fields.pop("version", 1)) > VERSION:
            raise ConflictError("A newer release of fitserve queued this job: upgrade the workers.")
        return cls.model_validate(cls.upgraded(fields, version))

    @classmethod
    def upgraded(cls, fields: dict[str, Any], version: int) -> dict[str, Any]:
        """Convert the fields of a payload of that version to those of today."""
        return fields

    def submission(
        self,
        model: str,
        datasets: Sequence[Dataset] = (),
        models: Sequence[ModelVersion] = (),
        **others: Any,
    ) -> Submission:
        """Return the job to queue. The arguments are the fields of `Submission`."""
        stored = self.model_dump(mode="json") | {"version": VERSION}
        return Submission(self.kind, stored, model, datasets, models, **others)


class TrainPayload(Payload):
    """Train a new version."""

    kind = "train"

    train: TrainRequest
    feedback_end: int
    """The end of the name's feedback log when the job was accepted."""
    submitted: dict[str, Any] = {}
    """The request as the user sent it."""
    warnings: list[str] = []
    """What planning guessed."""
    warning_columns: list[list[str]] = []


class ImportModelPayload(Payload):
    """Check an uploaded model file, and add it as a version."""

    kind = "import_model"

    file: Blob
    options: ModelImportRequest


class EvaluatePayload(Payload):
    """Measure a model on a dataset."""

    kind = "evaluate"

    model: PinnedModel
    dataset: str
    others: list[PinnedModel] = []
    """Further versions to measure on the same rows."""
    all_rows: bool = False


class DiagnosePayload(Payload):
    """Diagnose a version by training its request again in several ways."""

    kind = "diagnose"

    model: str
    train: TrainRequest


class BatchPayload(Payload):
    """Answer every row of a dataset."""

    kind = "batch"

    model: PinnedModel
    dataset: str
    keep: list[str]
    name: str
    """The name of the dataset of answers."""
    options: Options
    id: str | None = None
    """The column of the ids under which the rows are logged."""


class RecommendPayload(Payload):
    """Rank items for every user."""

    kind = "recommend"

    model: PinnedModel
    name: str
    """The name of the dataset of recommendations."""
    n: int
    exclude: list[Any] | None
    candidates: list[Any] | None
    where: dict[str, Any] | None
    include_seen: bool
    boost: list[Boost] | None = None

    @classmethod
    def upgraded(cls, fields: dict[str, Any], version: int) -> dict[str, Any]:
        if version == 1:
            aliased = fields.pop("feedback_end") is not None
            fields["model"] = {"ref": fields["model"], "aliased": aliased}
        return fields


class LearnPayload(Payload):
    """Apply new feedback to the versions of a name that learn online."""

    kind = "learn"

    name: str
