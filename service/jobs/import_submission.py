"""Makes the job that imports a dataset, for its route and for schedules."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from service.jobs.payloads import Payload
from service.sources.request import DatasetImportRequest
from service.store.jobs import Submission


class DatasetImportPayload(Payload):
    """Fetch a table from a source. It holds the source's name, and never its address."""

    kind = "import_dataset"

    request: dict[str, Any]
    """The fields that were sent. An option that was left out is inherited, and a null is not."""
    key_models: list[str]
    """The models that the caller's key is limited to."""
    only_if_changed: bool = False
    """Whether to add no version if the rows are those of the newest."""


def import_submission(
    request: DatasetImportRequest,
    key_models: Collection[str],
    model: str | None,
    only_if_changed: bool = False,
) -> Submission:
    """Return the job to queue. It is listed under `model`, whose keys can then follow it."""
    sent = request.model_dump(exclude_unset=True)
    payload = DatasetImportPayload(
        request=sent, key_models=sorted(key_models), only_if_changed=only_if_changed
    )
    return replace(payload.submission(""), model=model)
