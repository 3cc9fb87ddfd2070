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
from service.cli.shortcut import ShortcutProtocol
from service.errors import ConflictError, ForbiddenError
from service.settings import Settings
from service.store.store import Store

_LONGEST_DRAIN_SECONDS = 25


def has_keys(store: Store) -> bool:
    return bool(store.settings.api_key or store.keys.all())


def bind(store: Store, host: str, port: int) -> socket.socket:
    """Open the server's socket. Without a key, only this machine may be able to reach it."""
    if not has_keys(store) and (store.settings.root_path or not is_loopback(host)):
        entrance = "the proxy" if is_loopback(host) else host
        raise ForbiddenError(
            f"Anyone who can reach {entrance} could use the service: set FITSERVE_API_KEY first."
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        detail = f"Cannot listen on {host}:{port}: {error.strerror}. Try another --port or --host."
        raise ConflictError(detail) from error


def serve(store: Store, listening: socket.socket, processes: int) -> None:
    """Serve until SIGTERM or SIGINT, then finish the requests in hand."""
    settings = store.settings
    host, port, *_ = listening.getsockname()
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    line = f"fitserve is at {url} (Swagger UI: {url}/docs), with its files in {settings.home}"
    if not has_keys(store):
        line += " (it has no API key: set FITSERVE_API_KEY before you put a proxy in front)"
    print(line, flush=True)
    with store.disk.using_reserve_if_full():
        temporary = tempfile.TemporaryDirectory(prefix="fitserve-metrics-")
    with temporary as metrics_folder:
        config = uvicorn.Config(
            partial(_create_service, settings, Path(metrics_folder)),
            factory=True,
            interface="asgi3",
            workers=processes,
            loop="uvloop",
            http=partial(ShortcutProtocol, stall_seconds=settings.stall_seconds),  # type: ignore[arg-type]
            ws="none",
            lifespan="on",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=settings.keep_alive_seconds,
            timeout_lame_duck=settings.drain_seconds,
            timeout_graceful_shutdown=_LONGEST_DRAIN_SECONDS,
            timeout_worker_healthcheck=60,
        )
        if processes > 1:
            Multiprocess(config, [listening]).run()
        else:
            uvicorn.Server(config).run([listening])


def _create_service(settings: Settings, metrics_folder: Path) -> Any:
    """Import the routes late, so that only the processes that answer pay for it."""
    from service.api.app import create_service

    if parent_process():
        threading.Thread(target=_stop_with_parent, daemon=True).start()
    return create_service(settings, metrics_folder).handle


def _stop_with_parent() -> None:
    """Stop when the parent dies, because an orphan would keep the port from the next server."""
    if parent := parent_process():
        parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
