"""Commands that look after an installation."""

import json
from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()


@commands.command()
def backup(file: Annotated[Path, typer.Argument(help="The archive to write.")]) -> None:
    """Save the database and its files, as of one moment, while the service runs."""
    from service.cli.installation import read_settings
    from service.store import transfer

    count = transfer.backup(read_settings(), file)
    print(f"Saved the database and {count:,} files to {file}.")


@commands.command()
def restore(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A backup.")],
) -> None:
    """Fill a new installation from a backup."""
    from service.cli.installation import read_settings
    from service.store import transfer

    count = transfer.restore(file, read_settings())
    print(f"Restored the database and {count:,} files.")


@commands.command()
def move() -> None:
    """Copy the default install to FITSERVE_DATABASE_URL and FITSERVE_STORAGE_URL."""
    from service.cli.installation import read_settings
    from service.store import transfer

    count = transfer.move(read_settings())
    print(f"Copied the database and {count:,} files. The old ones are untouched.")


@commands.command()
def openapi() -> None:
    """Print the API's OpenAPI document."""
    from service.api.app import create_app

    print(json.dumps(create_app().openapi(), indent=2, ensure_ascii=False))


@commands.command("compile")
def compile_kernels() -> None:
    """Compile each algorithm now, rather than in its first job. Takes a few minutes."""
    from service.cli.warmup import warm_up

    failed = False
    for name, error in warm_up():
        print(f"{name}: {error or 'ready'}", flush=True)
        failed |= error is not None
    raise typer.Exit(failed)
