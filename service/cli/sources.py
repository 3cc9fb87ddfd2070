"""The commands that import a dataset from one of the service's sources."""

from typing import Annotated

import typer

from service.cli import cards
from service.cli.arguments import AsJson, Reading, connect, pairs
from service.cli.terminal import progress_bar, show_json, show_table

commands = typer.Typer()


@commands.command()
def sources() -> None:
    """List the databases and buckets that datasets can be imported from."""
    with connect() as client:
        show_table(["name", "kind"], ([one["name"], one["kind"]] for one in client.sources()))


@commands.command()
def fetch(
    name: Annotated[str, typer.Argument(help="The dataset's name.")],
    source: Annotated[str, typer.Option(help="One of `fitserve sources`.")],
    query: Annotated[str | None, typer.Option(help="For a database: one SELECT.")] = None,
    path: Annotated[str | None, typer.Option(help="For a bucket: the file's path.")] = None,
    reading: Reading = None,
    as_json: AsJson = False,
) -> None:
    """Import a dataset from a database or a bucket."""
    options = pairs(reading, "--read") | {"query": query, "path": path}
    with connect() as client, progress_bar("Importing") as watch:
        dataset = client.import_dataset(name, source, watch=watch, **options)
    (show_json if as_json else cards.show_dataset)(dataset)
