"""A worker process. It imports everything once, then runs the jobs that it is sent."""

import pkgutil
import signal
import sys
from multiprocessing.connection import Connection
from pathlib import Path

from algorithms import memory, parallel
from algorithms.errors import DamagedModelError, FitError
from service import logs
from service.errors import ServiceError, UnavailableError
from service.jobs.cluster import Cluster
from service.jobs.context import JobContext, JobFunction, RestartError
from service.jobs.orphans import die_with_parent
from service.jobs.publication import publish
from service.jobs.worker_process import Ending
from service.store.blobs import full_disk
from service.store.leases import Lease
from service.store.store import Store

# An idle process leaves the Ray cluster after this long.
_STAY_JOINED_SECONDS = 60


def main(supervisor: Connection) -> None:
    """Run jobs until the supervisor goes. `worker_process` describes the messages."""
    # When the whole service is signalled, the supervisor stops this process and requeues its job.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    die_with_parent()
    settings, kinds_name, budget = supervisor.recv()
    logs.configure(settings.log_level)
    memory.set_budget(budget)
    kinds: dict[str, JobFunction] = pkgutil.resolve_name(kinds_name)
    store, cluster = Store(settings), Cluster(settings.ray_address)
    supervisor.send(("ready",))
    while True:
        if not supervisor.poll(_STAY_JOINED_SECONDS):
            cluster.leave()
        lease, scratch, running_jobs = supervisor.recv()
        with parallel.using(threads=max(1, parallel.CORES // running_jobs)):
            supervisor.send(_attempt(kinds, store, cluster, lease, scratch, supervisor))


def _attempt(
    kinds: dict[str, JobFunction],
    store: Store,
    cluster: Cluster,
    lease: Lease,
    scratch: Path,
    supervisor: Connection,
) -> Ending:
    context = JobContext(lease, store, scratch, lambda *at: supervisor.send(("progress", *at)))
    try:
        with cluster.sharing():
            outcome = context.guarded(kinds[lease.kind](context))
        supervisor.send(("publishing",))
        publish(store, lease, outcome)
    except RestartError:
        return Ending("released")
    except UnavailableError as error:
        cause = error.detail.partition(":")[0]  # The rest is advice for the caller of a route.
        reason = cause[0].lower() + cause[1:]
        return Ending("crashed", reason)
    except (ServiceError, FitError, DamagedModelError) as error:
        return Ending("failed", str(error))
    except MemoryError:
        return Ending("failed", "The job ran out of memory: use fewer rows or a smaller model.")
    except Exception as error:
        if full := full_disk(error):
            return Ending("failed", full.detail)
        logs.failure("job failed", error, job=lease.job)
        return Ending("failed", f"The job met a fault in fitserve: {error!r}.")
    return Ending("done")


if __name__ == "__main__":
    try:
        main(Connection(int(sys.argv[1])))
    except (EOFError, ConnectionError, UnavailableError):
        sys.exit(1)  # The supervisor is gone, or will start another when the database is back.
