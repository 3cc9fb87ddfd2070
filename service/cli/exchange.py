"""The commands that export and import models."""

import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from service.cli.arguments import AsJson, ModelRef, connect, pairs
from service.cli.terminal import print_lines, progress_bar
from service.cli.training import report_version

commands = typer.Typer()


@commands.command("export")
def export_model(
    ref: ModelRef,
    file: Annotated[Path, typer.Argument(help="The file to write. One ending in .onnx is ONNX.")],
    with_rows: Annotated[
        bool, typer.Option("--with-rows", help="Allow a model that holds training rows.")
    ] = False,
) -> None:
    """Save a model as one file, for another installation or for an ONNX runtime."""
    with connect() as client:
        client.export_model(ref, file, with_rows=with_rows)
    print_lines(f"Wrote {ref} to {file}.")


@commands.command("import")
def import_model(
    file: Annotated[Path, typer.Argument(help="An exported model or an ONNX file.")],
    name: Annotated[str, typer.Option(help="A known name gets its next version.")],
    promote: Annotated[str, typer.Option(metavar="safe|true|false", help="Go live?")] = "safe",
    dataset: Annotated[str | None, typer.Option(help="New labelled rows to measure it on.")] = None,
    onnx: Annotated[
        list[str] | None,
        typer.Option(
            metavar="OPTION=VALUE", help="Describe an ONNX file, as in columns=a,b or target=y."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Add a version from a file. The exit status is 3 if it is held back from going live."""
    options: dict[str, Any] = {**pairs(onnx, "--onnx"), "promote": promote, "dataset": dataset}
    with connect() as client:
        # The report says if the version was held back, so the client need not warn of it.
        with progress_bar("Importing") as watch, warnings.catch_warnings(action="ignore"):
            model = client.import_model(file, name, watch=watch, **options)
        report_version(model, client.url, None, as_json)
