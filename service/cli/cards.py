"""Prints datasets, models and comparisons for a person to read."""

import os
from typing import TYPE_CHECKING, Any, Final

from service.cli.terminal import command, print_lines, show_table

if TYPE_CHECKING:
    from fitserve.schemas import Dataset, Model

_METRIC_SETS = ("test", "baseline", "validation", "train")
_COLUMN_FACTS: Final = ("name", "type", "missing", "distinct", "min", "max")
_COMPARED_ROWS = {
    "new_rows": "new rows that neither is known to have trained on",
    "live_held_out_rows": "rows that the live version was measured on",
}
_MAX_EXAMPLE_LENGTH = 1000


def dataset_lines(dataset: "Dataset") -> list[str]:
    size = f"{dataset['rows']:,} rows, {len(dataset['columns']):,} columns"
    return [f"Dataset {dataset['ref']}: {size}", *(f"Note: {note}" for note in dataset["notes"])]


def show_dataset(dataset: "Dataset") -> None:
    print_lines(*dataset_lines(dataset), "")
    rows = ([column[fact] for fact in _COLUMN_FACTS] for column in dataset["columns"])
    show_table(["column", *_COLUMN_FACTS[1:]], rows)


def show_model(model: "Model") -> None:
    """Print what the model is, its metrics beside the baseline, and its warnings."""
    target = f" of {model['target']!r}" if model["target"] else ""
    aliases = f" ({', '.join(model['aliases'])})" if model["aliases"] else ""
    print_lines(f"Model {model['ref']}{aliases}: {model['algorithm']}, for {model['task']}{target}")
    if reason := model["summary"].get("reason"):
        print_lines(reason)
    show_metrics(
        {part: metrics for part in _METRIC_SETS if (metrics := model["metrics"].get(part))}
    )
    show_warnings(model["warnings"])


def show_metrics(columns: dict[str, dict[str, Any]]) -> None:
    """Print sets of metrics side by side, under their headings. Only single numbers are shown."""
    names = {
        name: None
        for metrics in columns.values()
        for name, value in metrics.items()
        if isinstance(value, int | float)
    }
    if names:
        print_lines("")
        rows = ([name, *(metrics.get(name) for metrics in columns.values())] for name in names)
        show_table(["metric", *columns], rows)


def show_warnings(warnings: list[str]) -> None:
    if warnings:
        print_lines("", *(f"Warning: {warning}" for warning in warnings))


def show_promotion(model: "Model") -> None:
    """Print the new version's figures beside the live one's, and whether it went live."""
    comparison = model["comparison"] or {}
    for key, which in _COMPARED_ROWS.items():
        if compared := comparison.get(key):
            print_lines("", f"On {compared['rows']:,} {which}:")
            show_metrics({comparison["live"]: compared["live"], model["ref"]: compared["new"]})
    if model["promotion"]:
        print_lines("", model["promotion"])


def show_next_steps(model: "Model", url: str, file: object = None) -> None:
    ref = model["name"] if "live" in model["aliases"] else model["ref"]
    steps = []
    if model["task"] == "recommendation":
        steps.append(command("fitserve", "recommend", ref, "USER"))
    elif model["task"] == "forecast":
        steps.append(command("fitserve", "forecast", ref))
    else:
        # These models are asked about rows of another shape than those that they learn from.
        own_rows = file and model["task"] != "sequence"
        steps.append(command("fitserve", "predict", ref, file if own_rows else "FILE"))
    if model["task"] in ("classification", "multilabel", "regression"):
        steps.append(command("fitserve", "diagnose", ref))
    if "live" not in model["aliases"]:
        steps.append(command("fitserve", "promote", ref))
    body = model["example"] | {"model": ref}
    curl = command("curl", f"{url}/predict", "-H", "content-type: application/json", "-d", body)
    if os.environ.get("FITSERVE_API_KEY"):
        curl += ' -H "authorization: Bearer $FITSERVE_API_KEY"'
    if len(curl) <= _MAX_EXAMPLE_LENGTH:
        steps.append(curl)
    print_lines("", "Next:", *steps)
