"""The commands that release a model and look after it: aliases, schedules and pruning."""

from collections.abc import Mapping
from itertools import islice
from typing import Annotated, Any

import typer

from service.cli.arguments import AsJson, connect, json_object
from service.cli.terminal import local_time, print_lines, show_json, show_table
from service.errors import InvalidError

commands = typer.Typer()

Name = Annotated[str, typer.Argument(help="The model's name.")]


@commands.command()
def promote(
    ref: Annotated[str, typer.Argument(help="An exact version, such as churn:2.")],
    alias: Annotated[str, typer.Option(help="The alias to move.")] = "live",
    canary: Annotated[int | None, typer.Option(help="A version to try on some requests.")] = None,
    share: Annotated[float | None, typer.Option(help="The canary's share. Default: 0.1.")] = None,
    shadow: Annotated[int | None, typer.Option(help="A version to ask out of sight.")] = None,
    reason: Annotated[str | None, typer.Option(help="Why, for the history.")] = None,
) -> None:
    """Serve another version of a model, roll back, or try a canary or a shadow."""
    name, _, version = ref.partition(":")
    if not version.isdecimal():
        raise InvalidError(f"Give an exact version, such as {name}:2.")
    if canary is None and share is not None:
        raise InvalidError("--share needs a version to give it to, as in --canary 2.")
    trial: dict[str, Any] = {"shadow": shadow}
    if canary is not None:
        trial["canary"] = {"version": canary, "share": 0.1 if share is None else share}
    with connect() as client:
        model = client.promote(name, int(version), alias, reason=reason, **trial)
    print_lines(
        f"{name}@{alias} is now {name}:{_versions({'version': model['version'], **trial})}."
    )


@commands.command()
def aliases(name: Name, as_json: AsJson = False) -> None:
    """List a model's aliases, with their canaries and shadows."""
    with connect() as client:
        found = list(client.aliases(name))
    if as_json:
        show_json(found)
    else:
        show_table(["alias", "version"], ([one["alias"], _versions(one)] for one in found))


@commands.command()
def history(
    name: Name,
    limit: Annotated[int, typer.Option(min=1, help="The most changes to list.")] = 20,
    as_json: AsJson = False,
) -> None:
    """List the latest changes to a model's aliases."""
    with connect() as client:
        changes = list(islice(client.history(name), limit))
    if as_json:
        show_json(changes)
        return
    rows = (
        [
            local_time(change["created_at"]),
            change["alias"],
            _versions(change["before"]),
            _versions(change["after"]),
            f"job {change['job']}" if change["job"] else change["key"],
            change["reason"],
        ]
        for change in changes
    )
    show_table(["when", "alias", "from", "to", "by", "why"], rows)


@commands.command()
def schedule(
    name: Name,
    cron: Annotated[str | None, typer.Argument(help="Times, such as '0 3 * * *'.")] = None,
    timezone: Annotated[str | None, typer.Option(help="Their time zone. Default: UTC.")] = None,
    imports: Annotated[
        str | None, typer.Option("--import", help="A JSON body for /datasets/import, to run first.")
    ] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Remove the schedule.")] = False,
    as_json: AsJson = False,
) -> None:
    """Set, show or remove the times at which a model is retrained."""
    if (cron and delete) or ((timezone or imports) and not cron):
        raise InvalidError("Give times with an optional --timezone and --import, or just --delete.")
    with connect() as client:
        if delete:
            client.delete_schedule(name)
            return
        if cron:
            body = json_object(imports, "--import") if imports else None
            client.set_schedule(name, cron, timezone or "UTC", imports=body)
        found = client.schedule(name)
    if as_json:
        show_json(found)
        return
    print_lines(
        f"{name} is retrained at '{found['cron']}' ({found['timezone']}).",
        f"Next run, in your time: {local_time(found['next_run_at'])}",
    )
    if run := found["last_run"]:
        print_lines(f"Last run: {local_time(run['at'])}. {run['reason'] or 'Job ' + run['job']}")


@commands.command()
def prune(
    name: Annotated[str, typer.Argument(help="The name of a model, or of a dataset.")],
    keep: Annotated[int, typer.Option(min=1, help="How many of the newest versions to keep.")],
    dataset: Annotated[bool, typer.Option("--dataset", help="The name is a dataset's.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete old versions, except those that an alias or a job needs."""
    with connect() as client:
        pruned = (client.prune_dataset if dataset else client.prune_model)(name, keep)
    if as_json:
        show_json(pruned)
        return
    print_lines(f"Deleted: {', '.join(pruned['deleted']) or 'nothing'}")
    if pruned["needed"]:
        print_lines(f"Kept for an alias or a job: {', '.join(pruned['needed'])}")


def _versions(target: Mapping[str, Any] | None) -> str:
    """Describe what an alias points to, as in `1, canary 2 at 10%, shadow 3`."""
    if not target:
        return ""
    parts = [str(target["version"])]
    if canary := target.get("canary"):
        parts.append(f"canary {canary['version']} at {100 * canary['share']:g}%")
    if target["shadow"]:
        parts.append(f"shadow {target['shadow']}")
    return ", ".join(parts)
