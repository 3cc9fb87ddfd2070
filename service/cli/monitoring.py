"""The commands that show how a model is doing in use, and what it has logged."""

from itertools import islice
from typing import Annotated

import typer

from service.cli.arguments import AsJson, connect
from service.cli.releases import Name
from service.cli.terminal import print_lines, show_json
from service.errors import InvalidError

commands = typer.Typer()


@commands.command()
def monitor(
    name: Name,
    since: Annotated[str | None, typer.Option(help="A date or time. Default: 7 days ago.")] = None,
    until: Annotated[str | None, typer.Option(help="A date or time. Default: now.")] = None,
    every: Annotated[str | None, typer.Option(help="A window's length, such as 6h.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show a model's traffic, drift and performance."""
    with connect() as client:
        report = client.monitor(name, since=since, until=until, every=every)
    if as_json:
        show_json(report)
        return
    print_lines(f"{name} answered {report['rows']:,} rows.")
    for version, own in report["versions"].items():
        drifted = [f"{column} ({own['inputs'][column]['change']})" for column in own["drifted"]]
        print_lines(
            f"{name}:{version}: {own['rows']:,} rows. Drift: {', '.join(drifted) or 'none'}."
        )
        for kind in ("performance", "estimated", "expected"):
            known = {metric: v for metric, v in (own[kind] or {}).items() if v is not None}
            if figures := [f"{metric} {value:.6g}" for metric, value in known.items()]:
                print_lines(f"  {kind}: {', '.join(figures)}")
    for one in report["comparisons"]:
        low, high = one["interval"]
        print_lines(
            f"Version {one['version']} against {one['against']}: {one['verdict']} "
            f"({one['metric']} {low:+.3g} to {high:+.3g})."
        )


@commands.command()
def logged(
    name: Name,
    id: Annotated[str | None, typer.Option(help="Only the answers for this id.")] = None,
    erase: Annotated[bool, typer.Option("--erase", help="Erase that id for good.")] = False,
    limit: Annotated[int, typer.Option(min=1, help="The most rows to show.")] = 20,
) -> None:
    """Show, as JSON, the newest predictions that were asked for with ids."""
    with connect() as client:
        if not erase:
            show_json(list(islice(client.predictions(name, id), limit)))
        elif id is None:
            raise InvalidError("Say what to erase, as in --id order-17 --erase.")
        else:
            print_lines("Erased." if client.erase_predictions(name, [id]) else "No such id.")
