"""Probes and Prometheus metrics."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from typing import Literal

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
    SummaryMetricFamily,
)
from prometheus_client.registry import Collector

from service.api.auth.permissions import requires
from service.api.backend import Backend, BackendOf
from service.api.common.schemas import Schema
from service.api.http.checked_route import CheckedRoute
from service.api.http.request_metrics import BOUNDS, SHADOW
from service.errors import UnavailableError
from service.monitoring.metrics import monitor_metrics

router = APIRouter(tags=["Operations"], route_class=CheckedRoute)


class Liveness(Schema):
    """The process is answering."""

    status: Literal["ok"]
    """Always `ok`."""


class Readiness(Schema):
    """The process can reach its database and its files, and has room on its disk."""

    status: Literal["ok"]
    """Always `ok`: otherwise the answer is a 503 that says what is wrong."""
    workers: int
    """How many jobs can run at once, on all machines. With none, jobs wait in the queue."""


@router.get("/health/live")
@requires("open", "none")
async def check_live() -> Liveness:
    """Check that the process answers. It does so even while the database is down."""
    return Liveness(status="ok")


@router.get("/health/ready")
@requires("open", "none")
async def check_ready(backend: BackendOf) -> Readiness:
    """Check that the process can take any request.

    The answer is 503 while the database or the file storage fails, while the disk is full, and
    while the process is stopping.
    """
    if backend.draining:
        raise UnavailableError("This process is stopping: use another.")
    return Readiness(status="ok", workers=await backend.health.run())


@router.get(
    "/metrics",
    response_class=Response,
    responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}},
)
@requires("any", "installation")
async def get_metrics(backend: BackendOf) -> Response:
    """Give Prometheus the requests of this server's processes, and the jobs of all servers."""
    backend.request_metrics.share()
    text = await asyncio.to_thread(generate_latest, _Figures(backend))
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


class _Figures(Collector):
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def collect(self) -> Iterator[Metric]:
        yield from self._requests()
        free = self._backend.store.disk.free_bytes()
        yield GaugeMetricFamily("fitserve_disk_free_bytes", "Room in the home folder.", free)
        reachable = 0
        with suppress(UnavailableError):
            yield from self._jobs()
            yield from monitor_metrics(self._backend.store)
            reachable = 1
        yield GaugeMetricFamily("fitserve_database_up", "Whether the database answers.", reachable)

    def _requests(self) -> Iterator[Metric]:
        labels = ["method", "route", "status", "model", "version"]
        requests = CounterMetricFamily("fitserve_requests", "Requests answered.", labels=labels)
        latency = HistogramMetricFamily(
            "fitserve_request_seconds", "Time to answer.", labels=labels
        )
        rows = CounterMetricFamily("fitserve_rows", "Rows answered.", labels=labels[3:])
        shadowed = CounterMetricFamily(
            "fitserve_shadow_requests", "Requests for shadows.", labels=[*labels[3:], "outcome"]
        )
        totals = self._backend.request_metrics.of_all_processes()
        for (method, route, status, ref), (total, seconds, *counts) in totals.items():
            model, _, version = ref.partition(":")
            if method == SHADOW:
                shadowed.add_metric([model, version, route], total)
            elif total:
                rows.add_metric([model, version], total)
            if not any(counts):
                continue
            values = [method, route, str(status), model, version]
            buckets = zip([*map(str, BOUNDS), "+Inf"], accumulate(counts), strict=True)
            requests.add_metric(values, sum(counts))
            latency.add_metric(values, list(buckets), seconds)
        yield from (requests, latency, rows, shadowed)

    def _jobs(self) -> Iterator[Metric]:
        store, labels = self._backend.store, ["kind", "status"]
        waited = SummaryMetricFamily(
            "fitserve_job_wait_seconds", "Time that ended jobs spent queued.", labels=labels
        )
        ran = SummaryMetricFamily("fitserve_job_seconds", "Time that they ran.", labels=labels)
        unfinished, ended = store.jobs.totals()
        for total in ended:
            waited.add_metric([total.kind, total.status], total.jobs, total.wait_seconds)
            ran.add_metric([total.kind, total.status], total.jobs, total.run_seconds)
        workers = store.leases.worker_count()
        for status, count in unfinished.items():
            yield GaugeMetricFamily(f"fitserve_jobs_{status}", f"Jobs that are {status}.", count)
        yield GaugeMetricFamily("fitserve_workers", "How many jobs can run at once.", workers)
        yield from (waited, ran)
        if store.settings.webhook_url:
            unsent = store.outbox.count()
            yield GaugeMetricFamily("fitserve_webhooks_waiting", "Events not delivered.", unsent)
