"""The `fitserve` command. Each command imports what it needs when run, so `--help` is quick."""

import sys
import warnings

import typer

from service.cli import (
    exchange,
    keys,
    listings,
    maintenance,
    monitoring,
    predictions,
    releases,
    server,
    sources,
    training,
)
from service.cli.terminal import print_note, printable
from service.errors import ServiceError

app = typer.Typer(
    help="A table goes in, a prediction API comes out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(server.commands)
app.add_typer(training.commands)
app.add_typer(predictions.commands)
app.add_typer(listings.commands)
app.add_typer(sources.commands)
app.add_typer(releases.commands)
app.add_typer(exchange.commands)
app.add_typer(monitoring.commands)
app.add_typer(keys.commands, name="keys")
app.add_typer(maintenance.commands)


def main() -> None:
    warnings.showwarning = lambda message, *_: print_note(f"Warning: {message}")
    try:
        app(prog_name="fitserve")
    except ServiceError as error:
        sys.exit(printable(f"Error: {error.detail}"))
    except OSError as error:
        sys.exit(printable(f"Error: {error}"))
