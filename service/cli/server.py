"""The commands that keep running: the API, and workers."""

import signal
import sys
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from service.settings import Settings

commands = typer.Typer()
_WORKERS = "How many jobs may run at once. Default: 2, or 1 with under 2 GB of memory."


@commands.command()
def serve(
    host: Annotated[str, typer.Option(help="Any but loopback needs an API key.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="0 picks a free one.")] = 8000,
    processes: Annotated[int, typer.Option(min=1, help="How many processes answer.")] = 1,
    workers: Annotated[int | None, typer.Option(min=0, help=_WORKERS)] = None,
) -> None:
    """Run the API, and workers for its jobs."""
    settings, workers = _prepare(workers, processes)

    from service import logs
    from service.cli import listener
    from service.cli.background_warmup import warming_up
    from service.cli.installation import opened_store
    from service.jobs.supervisor import supervising
    from service.webhooks import sending_webhooks

    _exit_on_signals()
    with opened_store(settings) as store, listener.bind(store, host, port) as socket:
        logs.configure(store.settings.log_level)
        store.blobs.check_settings()
        with supervising(store, workers), sending_webhooks(store), warming_up(settings, workers):
            listener.serve(store, socket, processes)


@commands.command()
def worker(workers: Annotated[int | None, typer.Option(min=1, help=_WORKERS)] = None) -> None:
    """Run workers alone, on the same database and storage as an API."""
    settings, workers = _prepare(workers, 0)

    from service import logs
    from service.cli.background_warmup import warming_up
    from service.cli.installation import opened_store
    from service.jobs.supervisor import supervising
    from service.webhooks import sending_webhooks

    _exit_on_signals()
    with opened_store(settings) as store, supervising(store, workers), sending_webhooks(store):
        logs.configure(store.settings.log_level)
        store.blobs.check_settings()
        logs.info("working", workers=workers, home=store.settings.home)
        with warming_up(settings, workers):
            while True:
                signal.pause()


def _prepare(workers: int | None, api_processes: int) -> tuple["Settings", int]:
    """Read the settings and size the service, before anything imports NumPy."""
    from service.cli.host import prepare_host
    from service.cli.installation import read_settings

    settings = read_settings()
    return settings, prepare_host(settings, workers, api_processes)


def _exit_on_signals() -> None:
    """Exit through an exception on a signal, so that running jobs go back in the queue."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(0))
