"""Commands that look after an installation."""

import json
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()

# The exit status of a copy that was made, but without some damaged or missing files.
_INCOMPLETE = 3


@commands.command()
def backup(file: Annotated[Path, typer.Argument(help="The archive to write.")]) -> None:
    """Save the database and its files, as of one moment, while the service runs."""
    from service.cli.installation import read_settings
    from service.store import transfer

    _clean_up_when_stopped()
    report = transfer.backup(read_settings(), file)
    _finish(f"Saved the database and {report.files:,} files to {file}.", report.faults)


@commands.command()
def restore(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A backup.")],
) -> None:
    """Fill a new installation from a backup."""
    from service.cli.installation import read_settings
    from service.store import transfer

    _clean_up_when_stopped()
    report = transfer.restore(file, read_settings())
    _finish(f"Restored the database and {report.files:,} files.", report.faults)


@commands.command()
def move() -> None:
    """Copy the default install to FITSERVE_DATABASE_URL and FITSERVE_STORAGE_URL."""
    from service.cli.installation import read_settings
    from service.store import transfer

    _clean_up_when_stopped()
    report = transfer.move(read_settings())
    summary = f"Copied the database and {report.files:,} files. The old ones are untouched."
    _finish(summary, report.faults)


@commands.command()
def adopt() -> None:
    """Let a database that has moved delete the files from its earlier address.

    Never run this on a copy whose original is still in use: it would delete the original's files.
    """
    from service.cli.installation import opened_store

    with opened_store() as store:
        count = store.blobs.written.adopt()
    print(f"Adopted {count:,} files. The next sweep removes those of deleted versions.")


def _clean_up_when_stopped() -> None:
    """Make SIGTERM and SIGHUP unwind the stack as Ctrl-C does, which removes temporary files."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # `nohup` ignores SIGHUP.
            signal.signal(number, lambda received, _: sys.exit(128 + received))


def _finish(summary: str, faults: list[str]) -> None:
    print(summary)
    if faults:
        print("These files were left out:", *faults, sep="\n", file=sys.stderr)
        raise typer.Exit(_INCOMPLETE)


@commands.command()
def openapi() -> None:
    """Print the API's OpenAPI document."""
    from service.api.app import create_app

    print(json.dumps(create_app().openapi(), indent=2, ensure_ascii=False))


@commands.command("compile")
def compile_kernels() -> None:
    """Compile each algorithm now, rather than in its first job. Takes a few minutes."""
    from service.cli.background_warmup import mark_done
    from service.cli.warmup import warm_up

    failed = False
    for name, error in warm_up():
        print(f"{name}: {error or 'ready'}", flush=True)
        failed |= error is not None
    mark_done()
    raise typer.Exit(failed)
