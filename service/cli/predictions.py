"""The commands that get predictions, forecasts and recommendations from a model."""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer

from service.cli.arguments import AsJson, ModelRef, Reading, connect, json_object, json_pairs, pairs
from service.cli.terminal import print_lines, print_note, progress_bar, show_json, show_table
from service.errors import InvalidError

commands = typer.Typer()

_SOURCES = {
    "personal": "From what this user has liked",
    "history": "From the given history",
    "popular": "What is popular, since this is no known user",
}


@commands.command()
def predict(
    model: ModelRef,
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", exists=True, dir_okay=False, help="A table with the model's inputs."
        ),
    ],
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Copy it beside the answers. May be repeated."),
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add each input's contribution.")
    ] = False,
    interval: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Add bounds that hold this share of true values."),
    ] = None,
    top: Annotated[
        int | None,
        typer.Option(metavar="COUNT", help="Give only this many of the likeliest classes."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(dir_okay=False, help="Write to this .csv, .parquet or .json file."),
    ] = None,
    read: Reading = None,
    as_json: AsJson = False,
) -> None:
    """Answer every row of a file, as CSV on standard output."""
    if output:
        _require_writable(output)
    # A terminal would obey escape codes in a cell, so output for one is buffered and cleaned.
    shown = io.BytesIO()
    to = output or (shown if sys.stdout.isatty() else sys.stdout.buffer)
    with connect() as client, progress_bar("Predicting") as watch:
        result = client.predict_table(
            model,
            file,
            to,
            format="json" if as_json else None,
            keep=keep or (),
            reading=pairs(read, "--read"),
            watch=watch,
            explain=explain,
            interval=interval,
            top=top,
        )
    if text := shown.getvalue().decode():
        print_lines(*text.removesuffix("\n").split("\n"))
    for warning in result["warnings"]:
        print_note(f"Warning: {warning}")


def _require_writable(output: Path) -> None:
    """Check the output's path before the job runs, so that its answers are not wasted."""
    if output.suffix.lower() not in ("", ".txt", ".csv", ".parquet", ".json"):
        raise InvalidError(f"--output cannot be {output.suffix}: use .csv, .parquet or .json.")
    if not output.parent.is_dir():
        raise InvalidError(f"There is no folder {output.parent}: make it, or change --output.")


@commands.command()
def forecast(
    model: ModelRef,
    series: Annotated[list[str] | None, typer.Argument(help="Default: all of them.")] = None,
    horizon: Annotated[
        int | None, typer.Option(metavar="STEPS", help="Default: the model's.")
    ] = None,
    interval: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="The share of true values to bound. Default: 0.8."),
    ] = None,
    history: Annotated[
        list[str] | None,
        typer.Option(metavar="JSON", help="A newer row, for this answer only. May be repeated."),
    ] = None,
    row: Annotated[
        list[str] | None,
        typer.Option(metavar="JSON", help="A future step's known columns. May be repeated."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Forecast the next steps of a model's series."""
    with connect() as client:
        answer = client.forecast(
            model,
            series=series or None,
            horizon=horizon,
            interval=interval,
            history=[json_object(text, "--history") for text in history or ()],
            rows=[json_object(text, "--row") for text in row or ()],
        )
    if as_json:
        return show_json(answer)
    for warning in answer["warnings"]:
        print_note(f"Warning: {warning}")
    print_lines(f"By {answer['model']}, with {100 * answer['interval']:g}% intervals:", "")
    rows = (
        [str(one["series"]), str(one["time"]), one["value"], one["lower"], one["upper"]]
        for one in answer["forecasts"]
    )
    first = int(answer["forecasts"][0]["series"] is None)
    headings = ["series", "time", "value", "lower", "upper"]
    return show_table(headings[first:], (cells[first:] for cells in rows))


@commands.command()
def recommend(
    model: ModelRef,
    user: Annotated[str | None, typer.Argument(help="Default: a new visitor.")] = None,
    n: Annotated[int, typer.Option("-n", "--n", help="The most items to give.")] = 10,
    history: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ITEM", help="An item that they have just liked. Repeat it, oldest first."
        ),
    ] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE",
            help="""Only items with this attribute, such as genre=jazz, 'genre=["jazz", "folk"]' """
            """or 'year={"gte": 2010}'. May be repeated for other attributes.""",
        ),
    ] = None,
    boost: Annotated[
        list[str] | None,
        typer.Option(
            metavar="JSON",
            help="""Multiply some scores: '{"where": {"genre": "jazz"}, "by": 1.5}'. """
            "May be repeated.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Rank items for a user."""
    with connect() as client:
        wanted = json_pairs(where, "--where") or None
        boosts = [json_object(text, "--boost") for text in boost or ()] or None
        answer = client.recommend(model, user, n=n, history=history, where=wanted, boost=boosts)
    if as_json:
        return show_json(answer)
    print_lines(f"{_SOURCES[answer['source']]}, by {answer['model']}:", "")
    rows = ([str(one["item"]), one["score"]] for one in answer["recommendations"])
    return show_table(["item", "score"], rows)
