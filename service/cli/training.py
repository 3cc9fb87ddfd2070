"""The commands that make a model and judge it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import typer

from service.cli import cards
from service.cli.arguments import AsJson, ModelRef, Reading, connect, json_object, json_pairs, pairs
from service.cli.terminal import (
    command,
    print_lines,
    print_note,
    progress_bar,
    show_json,
    show_table,
)
from service.errors import InvalidError

if TYPE_CHECKING:
    from fitserve.schemas import Model

commands = typer.Typer()

HELD_BACK_STATUS = 3
"""The exit status when a version was trained, but the service kept it from going live."""
Promote = Annotated[
    str | None,
    typer.Option(metavar="safe|true|false", help="Whether it goes live. Default: if that is safe."),
]
OtherFields = Annotated[str, typer.Option(metavar="JSON", help="Any other fields of POST /train.")]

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
            exists=True, dir_okay=False, help="CSV, a workbook, Parquet, JSON or a zip of images."
        ),
    ] = None,
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="The column to predict. Repeat it for multi-label."),
    ] = None,
    algorithm: Annotated[
        str | None, typer.Option(help="Default: auto, which tries several and combines the best.")
    ] = None,
    task: Annotated[
        str | None, typer.Option(help="Such as anomaly or clustering. Default: inferred.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The model's name. Default: the file's stem.")
    ] = None,
    dataset: Annotated[
        str | None, typer.Option(help="An uploaded dataset to train on, in place of a file.")
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Leave it out. May be repeated.")
    ] = None,
    param: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="A parameter, such as trees=300."),
    ] = None,
    weight: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="How much each row counts.")
    ] = None,
    monotone: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN=1", help="Predictions only rise with it, or with -1 fall."),
    ] = None,
    metric: Annotated[
        str | None, typer.Option(help="What to fit for and judge by, such as mape.")
    ] = None,
    horizon: Annotated[
        int | None, typer.Option(metavar="STEPS", help="Forecast the target this far ahead.")
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="ROLE=COLUMN", help="A column's role, such as series=shop."),
    ] = None,
    feature: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="An input; for a forecast, one known in advance."),
    ] = None,
    promote: Promote = None,
    request: OtherFields = "{}",
    read: Reading = None,
    as_json: AsJson = False,
) -> None:
    """Upload a table, train a model on it and show how well it does.

    The exit status is 3 if the new version is held back from going live.
    """
    fields: dict[str, Any] = {
        "dataset": dataset,
        "target": target[0] if target and len(target) == 1 else target,
        "algorithm": algorithm,
        "task": task,
        "name": name,
        "ignore": ignore,
        "params": json_pairs(param, "--param"),
        "weight": weight,
        "monotone": json_pairs(monotone, "--monotone"),
        "metric": metric,
        "horizon": horizon,
        "columns": pairs(column, "--column"),
        "features": feature,
    }
    body = json_object(request, "--request") | {key: one for key, one in fields.items() if one}
    body |= _promote_field(promote)
    if bool(file) == ("dataset" in body) and (file or "params" not in body):
        raise InvalidError("Give a file or else --dataset, as in `fitserve train churn.csv`.")
    with connect() as client:
        if file:
            with progress_bar("Uploading"):
                uploaded = client.upload(file, **pairs(read, "--read"))
            body["dataset"] = uploaded["ref"]
            for line in cards.dataset_lines(uploaded):
                print_note(line)
        with progress_bar("Training") as watch:
            job = client.run("/train", body, watch)
        model = client.model(str(job["model"]))
    report_version(model, client.url, file, as_json)


@commands.command()
def retrain(
    name: Annotated[str, typer.Argument(help="The model's name.")],
    dataset: Annotated[
        str | None, typer.Option(help="Default: the newest version of the model's dataset.")
    ] = None,
    promote: Promote = None,
    request: OtherFields = "{}",
    as_json: AsJson = False,
) -> None:
    """Repeat the live version's training on the newest data and the feedback.

    The exit status is 3 if the new version is held back from going live.
    """
    body = json_object(request, "--request") | _promote_field(promote)
    if dataset:
        body["dataset"] = dataset
    with connect() as client, progress_bar("Training") as watch:
        job = client.run(f"/models/{quote(name, safe='')}/retrain", body, watch)
        model = client.model(str(job["model"]))
    report_version(model, client.url, None, as_json)


def _promote_field(promote: str | None) -> dict[str, Any]:
    return json_pairs([f"promote={promote}"] if promote else None, "--promote")


def report_version(model: "Model", url: str, file: Path | None, as_json: bool) -> None:
    """Show a new version, and exit with `HELD_BACK_STATUS` if the service held it back."""
    from fitserve.schemas import was_held_back

    if as_json:
        show_json(model)
    else:
        cards.show_model(model)
        cards.show_promotion(model)
        cards.show_next_steps(model, url, file)
    if was_held_back(model):
        print_note(f"{model['ref']} is not live. {model['promotion']}")
        raise typer.Exit(HELD_BACK_STATUS)


@commands.command()
def evaluate(
    models: Annotated[
        list[str], typer.Argument(metavar="MODEL...", help="Several are measured on the same rows.")
    ],
    dataset: Annotated[str, typer.Option(help="An uploaded dataset that has the target.")],
    all_rows: Annotated[
        bool, typer.Option("--all-rows", help="Measure the rows that were trained on, too.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Measure models on a dataset's rows."""
    fields: dict[str, Any] = {"rows": "all"} if all_rows else {}
    with connect() as client, progress_bar("Evaluating") as watch:
        result = client.evaluate(models, dataset, watch=watch, **fields)
    if as_json:
        return show_json(result)
    print_lines(f"Measured on {result['rows']:,} rows of {dataset}.")
    cards.show_metrics({one["model"]: one["metrics"] or {} for one in result["models"]})
    return cards.show_warnings(result["warnings"])


@commands.command()
def diagnose(model: ModelRef, as_json: AsJson = False) -> None:
    """Tell high bias from high variance, and measure the remedies."""
    with connect() as client, progress_bar("Diagnosing") as watch:
        found = client.diagnose(model, watch=watch)
    if as_json:
        return show_json(found)
    metric, remedies = found["metric"], found["remedies"]
    print_lines(f"{model} has {_VERDICTS[found['verdict']]}.", "")
    curve = ([at["rows"], at["train"], at["validation"]] for at in found["learning_curve"])
    show_table(["rows", f"train {metric}", f"validation {metric}"], curve)
    print_lines("")
    show_table(["gain", "remedy"], ([remedy["gain"], remedy["advice"]] for remedy in remedies))
    useful = [remedy for remedy in remedies if remedy["request"] and remedy["gain"] > 0]
    if useful and found["verdict"] != "good_fit":
        print_lines("", "Next:", command("fitserve", "train", "--request", useful[0]["request"]))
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
    return print_lines(
        "", f"Next, try the examples of POST /train at {client.url}/docs, or:", first
    )
