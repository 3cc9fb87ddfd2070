"""The commands that make a model and judge it."""

from pathlib import Path
from typing import Annotated, Any

import typer

from service.cli import cards
from service.cli.arguments import AsJson, ModelRef, Reading, connect, json_object, json_pairs, pairs
from service.cli.terminal import command, progress_bar, remark, say, show_json, show_table
from service.errors import InvalidError

commands = typer.Typer()

_VERDICTS = {
    "high_bias": "high bias: it misses patterns even in its training rows",
    "high_variance": "high variance: it fits its training rows much better than new ones",
    "good_fit": "a good fit: nothing that was tried does clearly better",
}


@commands.command()
def train(
    file: Annotated[
        Path | None,
        typer.Argument(
            exists=True, dir_okay=False, help="CSV, xlsx, Parquet, JSON or a zip of images."
        ),
    ] = None,
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="The column to predict. Repeat it for multi-label."),
    ] = None,
    algorithm: Annotated[
        str | None, typer.Option(help="Default: auto, which tries several and keeps the best.")
    ] = None,
    task: Annotated[
        str | None, typer.Option(help="Such as anomaly or clustering. Default: told from the rest.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The model's. Default: the file's stem.")] = None,
    dataset: Annotated[
        str | None, typer.Option(help="An uploaded dataset to train on, in place of a file.")
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Leave it out. May be repeated.")
    ] = None,
    param: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="One of the algorithm's, such as trees=300."),
    ] = None,
    request: Annotated[
        str, typer.Option(metavar="JSON", help="Any other fields of POST /train.")
    ] = "{}",
    read: Reading = None,
    as_json: AsJson = False,
) -> None:
    """Upload a table, train a model on it and show how well it does."""
    fields: dict[str, Any] = {
        "dataset": dataset,
        "target": target[0] if target and len(target) == 1 else target,
        "algorithm": algorithm,
        "task": task,
        "name": name,
        "ignore": ignore,
        "params": json_pairs(param, "--param"),
    }
    body = json_object(request, "--request") | {key: one for key, one in fields.items() if one}
    if bool(file) == ("dataset" in body) and (file or "params" not in body):
        raise InvalidError("Give a file or else --dataset, as in `fitserve train churn.csv`.")
    with connect() as client:
        if file:
            with progress_bar("Uploading"):
                uploaded = client.upload(file, **pairs(read, "--read"))
            body["dataset"] = uploaded["ref"]
            for line in cards.dataset_lines(uploaded):
                remark(line)
        with progress_bar("Training") as watch:
            job = client.run("/train", body, watch)
        model, result = client.model(str(job["model"])), job["result"] or {}
    if as_json:
        return show_json(model)
    cards.show_model(model)
    if not result["promoted"]:
        say("", result["promotion"])
    return cards.show_next_steps(model, client.url, file)


@commands.command()
def diagnose(model: ModelRef, as_json: AsJson = False) -> None:
    """Tell high bias from high variance, and measure the remedies."""
    with connect() as client, progress_bar("Diagnosing") as watch:
        found = client.diagnose(model, watch=watch)
    if as_json:
        return show_json(found)
    metric, remedies = found["metric"], found["remedies"]
    say(f"{model} has {_VERDICTS[found['verdict']]}.", "")
    curve = ([at["rows"], at["train"], at["validation"]] for at in found["learning_curve"])
    show_table(["rows", f"train {metric}", f"validation {metric}"], curve)
    say("")
    show_table(["gain", "remedy"], ([remedy["gain"], remedy["advice"]] for remedy in remedies))
    useful = [remedy for remedy in remedies if remedy["request"] and remedy["gain"] > 0]
    if useful and found["verdict"] != "good_fit":
        say("", "Next:", command("fitserve", "train", "--request", useful[0]["request"]))
    return None


@commands.command()
def demo(as_json: AsJson = False) -> None:
    """Load sample datasets for every task."""
    with connect() as client, progress_bar("Loading"):
        loaded = client.load_samples()
    if as_json:
        return show_json(loaded)
    rows = ([one["name"], one["rows"], [c["name"] for c in one["columns"]]] for one in loaded)
    show_table(["dataset", "rows", "columns"], rows)
    first = command("fitserve", "train", "--dataset", "sample-churn", "--target", "churned")
    return say("", f"Next, try the examples of POST /train at {client.url}/docs, or:", first)
