"""A dataset and a model, described for a person."""

import os
from typing import TYPE_CHECKING

from service.cli.terminal import command, say, show_table

if TYPE_CHECKING:
    from service.client.answers import Dataset, Model

_PARTS = ("test", "baseline", "validation", "train")
_COLUMN_FACTS = ("name", "type", "missing", "distinct", "min", "max")
_LONGEST_EXAMPLE = 1000


def dataset_lines(dataset: "Dataset") -> list[str]:
    size = f"{dataset['rows']:,} rows, {len(dataset['columns']):,} columns"
    return [f"Dataset {dataset['ref']}: {size}", *(f"Note: {note}" for note in dataset["notes"])]


def show_dataset(dataset: "Dataset") -> None:
    say(*dataset_lines(dataset), "")
    rows = ([column[fact] for fact in _COLUMN_FACTS] for column in dataset["columns"])
    show_table(["column", *_COLUMN_FACTS[1:]], rows)


def show_model(model: "Model") -> None:
    """What it is, its metrics beside the baseline, and its warnings."""
    target = f" of {model['target']!r}" if model["target"] else ""
    aliases = f" ({', '.join(model['aliases'])})" if model["aliases"] else ""
    say(f"Model {model['ref']}{aliases}: {model['algorithm']}, for {model['task']}{target}")
    if reason := model["summary"].get("reason"):
        say(reason)
    parts = {part: metrics for part in _PARTS if (metrics := model["metrics"].get(part))}
    names = {
        name: None
        for metrics in parts.values()
        for name, value in metrics.items()
        if isinstance(value, int | float)
    }
    if names:
        say("")
        rows = ([name, *(metrics.get(name) for metrics in parts.values())] for name in names)
        show_table(["metric", *parts], rows)
    if model["warnings"]:
        say("", *(f"Warning: {warning}" for warning in model["warnings"]))


def show_next_steps(model: "Model", url: str, file: object = None) -> None:
    ref = model["name"] if "live" in model["aliases"] else model["ref"]
    steps = []
    if model["task"] == "recommendation":
        steps.append(command("fitserve", "recommend", ref, "USER"))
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
    if len(curl) <= _LONGEST_EXAMPLE:
        steps.append(curl)
    say("", "Next:", *steps)
