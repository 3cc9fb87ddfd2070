"""What every page knows of its reader: what their key may open, and whether the page is stale."""

import hashlib
from functools import cached_property
from typing import Annotated, Any

from fastapi import Depends
from fastapi.responses import HTMLResponse

from service.api.auth.visibility import newest_jobs
from service.api.backend import BackendOf, CallerOf
from service.api.pages.rendering import page
from service.store import counters, models
from service.store.jobs import Job
from service.store.references import name_of

_RECENT_JOBS = 8
_MAX_UNFINISHED_JOBS = 50

PAGE: dict[str, Any] = {"response_class": HTMLResponse, "include_in_schema": False}
"""The options of a route that answers with a page, even when it fails."""


class View:
    """One request for a page. Templates have it as `view`."""

    def __init__(self, backend: BackendOf, caller: CallerOf) -> None:
        self.store = store = backend.store
        self.caller = caller.with_datasets(store) if caller.models else caller
        self.writes, self.administers = "write" in caller.scopes, "admin" in caller.scopes
        # These are read before the page's content, so that no change can fall between the two.
        self.jobs = self._listed_jobs() if self.writes else []
        names = store.datasets.names() if self.writes else []
        self.datasets = list(filter(self.caller.may_use_dataset, names))
        with store.database.read() as connection:
            releases = counters.current(connection, "change").get(models.TOPIC)
            uploads = counters.total(connection, "dataset")
        state = releases, uploads, self.datasets, [(job.id, job.status) for job in self.jobs]
        self.stamp = hashlib.sha256(repr(state).encode()).hexdigest()[:16]
        """Changes when a model, an alias, a dataset or the status of a job does."""

    @cached_property
    def models(self) -> list[str]:
        return list(filter(self.caller.may_use_model, self.store.models.names()))

    @cached_property
    def sources(self) -> list[str]:
        return sorted(filter(self.caller.may_use_source, self.store.settings.sources))

    def has_dataset(self, ref: str | None) -> bool:
        """Say whether a link to this dataset would open."""
        return name_of(ref or "") in self.datasets

    def page(self, template: str, **context: Any) -> HTMLResponse:
        return page(self.store.settings.root_path, template, view=self, **context)

    def _listed_jobs(self) -> list[Job]:
        """Return the running jobs, however many came after them, and then the newest."""
        running = newest_jobs(self.store, self.caller, _MAX_UNFINISHED_JOBS, None, "running")
        queued = newest_jobs(self.store, self.caller, _MAX_UNFINISHED_JOBS, None, "queued")
        recent = newest_jobs(self.store, self.caller, _RECENT_JOBS)
        by_number = {job.number: job for job in (*running, *queued, *recent)}
        return sorted(by_number.values(), key=lambda job: (job.status != "running", -job.number))


ViewOf = Annotated[View, Depends(View)]
