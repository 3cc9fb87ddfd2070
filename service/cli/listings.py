"""The commands that show what a service holds."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Annotated, Any

import typer

from service.cli import cards
from service.cli.arguments import AsJson, connect
from service.cli.terminal import local_time, print_lines, show_json, show_table
from service.errors import InvalidError

commands = typer.Typer()

_FIRST_STEP = "try `fitserve train FILE --target COLUMN`, or `fitserve demo`"


@commands.command()
def datasets(
    ref: Annotated[str | None, typer.Argument(help="Show this one's columns.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the datasets, or show how one was understood."""
    with connect() as client:
        if ref is None:
            _show_list("datasets", client.datasets(), ["ref", "rows"], as_json)
        else:
            (show_json if as_json else cards.show_dataset)(client.dataset(ref))


@commands.command()
def models(
    ref: Annotated[str | None, typer.Argument(help="Show this one's metrics.")] = None,
    versions: Annotated[
        bool, typer.Option("--versions", help="List all versions of the name.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """List the models, or show one."""
    with connect() as client:
        if ref and not versions:
            (show_json if as_json else cards.show_model)(client.model(ref))
        elif versions and not ref:
            raise InvalidError("Say whose versions, as in `fitserve models churn --versions`.")
        else:
            found = client.versions(ref) if ref else client.models()
            fields = ["ref", "aliases", "task", "target", "algorithm", "dataset"]
            _show_list("models", found, fields, as_json)


@commands.command()
def jobs(
    id: Annotated[str | None, typer.Argument(help="Show only this one.")] = None,
    cancel: Annotated[bool, typer.Option("--cancel", help="Stop that job.")] = False,
    status: Annotated[str | None, typer.Option(help="Only those in this state.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most jobs to list.")] = 20,
    as_json: AsJson = False,
) -> None:
    """List the latest jobs, or show or cancel one."""
    if cancel and not id:
        raise InvalidError("Say which job to cancel, as in `fitserve jobs ID --cancel`.")
    with connect() as client:
        job = (client.cancel if cancel else client.job)(id) if id else None
        found = [job] if job else list(islice(client.jobs(status), limit))
    if as_json:
        show_json(job or found)
    else:
        shown = ({**one, "progress": f"{one['progress']:.0%}"} for one in found)
        kind = f"{status} jobs" if status else "jobs"
        _show_list(kind, shown, ["id", "kind", "status", "progress", "model", "error"], False)


def _show_list(
    kind: str, entries: Iterable[Mapping[str, Any]], fields: Sequence[str], as_json: bool
) -> None:
    entries = list(entries)
    if as_json:
        show_json(entries)
    elif entries:
        rows = ([*map(entry.get, fields), local_time(entry["created_at"])] for entry in entries)
        show_table([*fields, "created"], rows)
    else:
        print_lines(f"There are no {kind}: {_FIRST_STEP}.")
