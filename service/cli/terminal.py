"""Terminal output. Text from a file or the service is never read as markup or escape codes."""

import json
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fitserve.async_client import Watcher
    from fitserve.schemas import Job

_UNLIMITED_WIDTH = 100_000


def printable(text: str) -> str:
    """Replace control characters with their JSON escapes."""
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)


def print_lines(*lines: str) -> None:
    print(*map(printable, lines), sep="\n")


def print_note(text: str) -> None:
    """Print to standard error, so that the text stays out of the command's results."""
    print(printable(text), file=sys.stderr)


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def command(*words: Any) -> str:
    """Format an indented line to paste into a shell. A dictionary is written as JSON."""
    spelled = (json.dumps(w, ensure_ascii=False) if isinstance(w, dict) else str(w) for w in words)
    return f"  {shlex.join(spelled)}"


def local_time(moment: str) -> str:
    """Write one of the service's times in this machine's time zone."""
    return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M}"


def show_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    rows = list(rows)
    table = Table(box=None, pad_edge=False)
    for at, heading in enumerate(headings):
        numeric = all(isinstance(row[at], int | float | None) for row in rows)
        table.add_column(Text(heading), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell_text(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH).print(table)


def cell_text(value: Any) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case int():
            return f"{value:,}"
        case float() if 1000 <= abs(value) < 1e15:
            return f"{value:,.0f}"
        case float() if abs(value) >= 1:
            return f"{value:#.4g}"
        case float():
            return f"{value:.1e}" if 0 < abs(value) < 0.0001 else f"{value:.4f}"
        case list():
            return ", ".join(map(cell_text, value))
    return str(value)


@contextmanager
def progress_bar(label: str) -> Iterator["Watcher"]:
    """Show a progress bar on standard error, if that is a terminal, until the block ends."""
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(
        *columns,
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    ) as bar:
        task = bar.add_task(label, total=None)

        def watch(job: "Job") -> None:
            doing = "Waiting for a worker" if job["status"] == "queued" else label
            bar.update(task, description=doing, total=1, completed=job["progress"])

        yield watch
