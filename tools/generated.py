"""Writes the files that are made from the code: `make generated`."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

from algorithms.catalogue import CATALOGUE
from service.api.app import create_app
from service.samples import tables
from tools.algorithms_page import algorithms_page

ROOT = Path(__file__).parents[1]
_EXAMPLES = ("albums", "churn", "customers", "houses", "servers", "shop", "tickets")


def _openapi() -> str:
    return json.dumps(create_app().openapi(), indent=2, ensure_ascii=False) + "\n"


def _type_stub() -> str:
    """Show type checkers and editors the classes that `algorithms` imports lazily."""
    classes = sorted(pair for tasks in CATALOGUE.values() for pair in tasks.values())
    imports = "".join(f"from {module} import {name} as {name}\n" for module, name in classes)
    header = "# `make generated` writes this file from the catalogue.\n# ruff: noqa\n# fmt: off\n"
    return header + imports


FILES: dict[str, Callable[[], str]] = {
    "openapi/openapi.json": _openapi,
    "algorithms/__init__.pyi": _type_stub,
    "docs/algorithms.md": algorithms_page,
    **{f"examples/{name}.csv": partial(tables.as_csv, name) for name in _EXAMPLES},
}

if __name__ == "__main__":
    for path, content in FILES.items():
        (ROOT / path).write_text(content(), encoding="utf-8")
