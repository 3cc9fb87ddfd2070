"""Commands for API keys and their datasets. A running service follows within a second."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from service.store.store import Store

commands = typer.Typer(
    help="Make, list and revoke API keys, and grant datasets and sources to them.",
    no_args_is_help=True,
)
KeyName = Annotated[str, typer.Argument(help="Who or what uses the key.")]
DatasetNames = Annotated[list[str], typer.Argument(help="The names of the datasets.")]
KeyModel = Annotated[str, typer.Option(help="The model that the keys are limited to.")]


@commands.command()
def create(
    name: KeyName,
    scope: Annotated[
        list[str] | None,
        typer.Option(help="predict (the default), feedback, write or admin. May be repeated."),
    ] = None,
    model: Annotated[
        list[str] | None, typer.Option(help="Limit it to this model. May be repeated.")
    ] = None,
    rate: Annotated[float | None, typer.Option(min=0.001, help="Requests a second.")] = None,
    source: Annotated[
        list[str] | None, typer.Option(help="Let it import from this source. May be repeated.")
    ] = None,
) -> None:
    """Print a new key, which is not stored and cannot be shown again."""
    with _opened_store() as store:
        scopes = _split(scope) or ["predict"]
        print(store.keys.create(name, scopes, _split(model), rate, _split(source)))


@commands.command("list")
def list_keys() -> None:
    """Show each key's name and rights."""
    with _opened_store() as store:
        for key in store.keys.all():
            rate = f"{key.rate:g} a second" if key.rate else "usual rate"
            state = "revoked" if key.revoked_at else "active"
            models = ",".join(key.models) or "all models"
            granted = [f"imports from {','.join(key.sources)}"] if key.sources else []
            print(key.name, state, ",".join(key.scopes), models, rate, *granted, sep="\t")


@commands.command()
def revoke(name: KeyName) -> None:
    """Stop a key from working."""
    with _opened_store() as store:
        store.keys.revoke(name)
    print(f"The key {name!r} is revoked.")


@commands.command("sources")
def set_sources(
    name: KeyName,
    sources: Annotated[list[str], typer.Argument(help="All of its sources, or '' for none.")],
) -> None:
    """Say which sources a key may import from, in place of those that it had."""
    with _opened_store() as store:
        store.keys.set_sources(name, granted := list(filter(None, _split(sources))))
    print(f"The key {name!r} may import from {', '.join(granted) or 'no source'}.")


@commands.command()
def grant(datasets: DatasetNames, model: KeyModel) -> None:
    """Let the keys that are limited to a model use these datasets."""
    with _opened_store() as store:
        for name in datasets:
            store.owners.grant(name, model)
            absent = "" if store.datasets.latest([name]) else ", which does not exist yet"
            print(f"The keys of {model!r} may use {name!r}{absent}.")


@commands.command()
def withdraw(datasets: DatasetNames, model: KeyModel) -> None:
    """Close these datasets, and all that jobs made from them, to a model's keys."""
    with _opened_store() as store:
        for name in datasets:
            store.owners.withdraw(name, model)
            print(f"The keys of {model!r} may not use {name!r}.")


@commands.command("datasets")
def list_datasets(model: KeyModel) -> None:
    """Show the datasets that a model's keys may use."""
    with _opened_store() as store:
        for name in sorted(store.owners.usable([model], store.datasets.names())):
            print(name)


def _opened_store() -> AbstractContextManager["Store"]:
    from service.cli.installation import opened_store  # It would slow `--help`.

    return opened_store()


def _split(values: list[str] | None) -> list[str]:
    return [part.strip() for value in values or [] for part in value.split(",")]
