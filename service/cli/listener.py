"""The server's socket, and the uvicorn processes that answer on it."""

import os
import signal
import socket
import tempfile
import threading
from functools import partial
from multiprocessing import parent_process
from pathlib import Path
from typing import Any

import uvicorn
from uvicorn.supervisors import Multiprocess

from service.api.auth.authenticator import is_loopback
from service.cli.connections import GatheringProtocol
from service.errors import ConflictError, ForbiddenError
from service.settings import Settings
from service.store.store import Store

_LONGEST_DRAIN_SECONDS = 25


def bind(store: Store, host: str, port: int) -> socket.socket:
    if not (is_loopback(host) or store.settings.api_key or store.keys.all()):
        raise ForbiddenError(
            f"Anyone who can reach {host} could use the service: set FITSERVE_API_KEY first."
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        detail = f"Cannot listen on {host}:{port}: {error.strerror}. Try another --port or --host."
        raise ConflictError(detail) from error


def answer(settings: Settings, listening: socket.socket, processes: int) -> None:
    """Serve until SIGTERM or SIGINT, then finish the requests in hand."""
    host, port, *_ = listening.getsockname()
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    print(
        f"fitserve is at {url} (Swagger UI: {url}/docs), with its files in {settings.home}",
        flush=True,
    )
    with tempfile.TemporaryDirectory(prefix="fitserve-tallies-") as tallies:
        config = uvicorn.Config(
            partial(_create_service, settings, Path(tallies)),
            factory=True,
            interface="asgi3",
            workers=processes,
            loop="uvloop",
            http=GatheringProtocol,
            ws="none",
            lifespan="on",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            # Longer than load balancers keep an idle connection, or they reuse one as it closes.
            timeout_keep_alive=75,
            timeout_lame_duck=settings.drain_seconds,
            timeout_graceful_shutdown=_LONGEST_DRAIN_SECONDS,
            timeout_worker_healthcheck=60,
        )
        if processes > 1:
            Multiprocess(config, [listening]).run()
        else:
            uvicorn.Server(config).run([listening])


def _create_service(settings: Settings, tallies: Path) -> Any:
    """The routes are imported only by the processes that answer."""
    from service.api.app import create_service

    if parent_process():
        threading.Thread(target=_stop_with_parent, daemon=True).start()
    return create_service(settings, tallies)


def _stop_with_parent() -> None:
    """An orphan would keep the port from the server's next start."""
    if parent := parent_process():
        parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
