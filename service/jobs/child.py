"""A warm job process: it imports everything once, then runs the jobs that it is sent."""

import os
import pkgutil
import signal
import sys
import threading
from multiprocessing.connection import Connection
from pathlib import Path

from algorithms import memory, parallel
from algorithms.errors import DamagedModelError, FitError
from service import logs
from service.errors import ServiceError, UnavailableError
from service.jobs.cluster import Cluster
from service.jobs.context import JobContext, Kind
from service.jobs.publication import publish
from service.store.blobs import full_disk
from service.store.leases import Lease
from service.store.store import Store

_STAY_JOINED_SECONDS = 60


def main(supervisor: Connection) -> None:
    """Messages to the supervisor are described in `worker_process`."""
    # A signal to the whole service is the supervisor's to act on: it puts the job back.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    settings, kinds_name, budget = supervisor.recv()
    logs.configure(settings.log_level)
    memory.set_budget(budget)
    kinds: dict[str, Kind] = pkgutil.resolve_name(kinds_name)
    store, cluster = Store(settings), Cluster(settings.ray_address)
    supervisor.send(("ready",))
    while True:
        if not supervisor.poll(_STAY_JOINED_SECONDS):
            cluster.leave()
        lease, scratch, sharers = supervisor.recv()
        with parallel.using(threads=max(1, parallel.CORES // sharers)):
            supervisor.send(_attempt(kinds, store, cluster, lease, scratch, supervisor))


def _attempt(
    kinds: dict[str, Kind],
    store: Store,
    cluster: Cluster,
    lease: Lease,
    scratch: Path,
    supervisor: Connection,
) -> tuple[str, ...]:
    context = JobContext(lease, store, scratch, lambda *at: supervisor.send(("progress", *at)))
    try:
        with cluster.sharing():
            outcome = kinds[lease.kind](context)
        supervisor.send(("publishing",))
        publish(store, lease, outcome)
    except UnavailableError:
        return "crashed", "the database or the file storage could not be reached"
    except (ServiceError, FitError, DamagedModelError) as error:
        return "failed", str(error)
    except MemoryError:
        return "failed", "The job ran out of memory: use fewer rows or a smaller model."
    except Exception as error:
        if full := full_disk(error):
            return "failed", full.detail
        logs.failure("job failed", error, job=lease.job)
        return "failed", f"The job met a fault in fitserve: {error!r}."
    return ("done",)


def _die_with_parent() -> None:
    """Standard input is a pipe that only the supervisor holds, so it ends when that does."""
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    try:
        main(Connection(int(sys.argv[1])))
    except (EOFError, ConnectionError, UnavailableError):
        sys.exit(1)  # The supervisor is gone, or will start another when the database is back.
