"""A dataset's page, on which it is trained on, scored, corrected and downloaded."""

from typing import get_args

from fastapi import APIRouter
from fastapi.responses import HTMLResponse

from service.api.auth.permissions import requires
from service.api.common.table_reads import READS_TABLE
from service.api.http.checked_route import CheckedRoute
from service.api.pages.controls import Control, controls, take
from service.api.pages.training_form import first_draft, redrafted, training_form
from service.api.pages.view import PAGE, View, ViewOf
from service.api.routes.datasets import NamedDataset
from service.api.routes.predictions import BatchRequest
from service.api.routes.training import EvaluateRequest
from service.store.datasets import Dataset
from service.store.references import name_of
from service.tables import export
from service.tables.rules import ColumnType
from service.tables.schema import ReadOptions

router = APIRouter(route_class=CheckedRoute)

_SHOWN_ROWS = 5
_MAX_VERSIONS = 30


@router.get("/datasets/{ref}/page", dependencies=READS_TABLE, **PAGE)
@requires("write", "dataset")
def get_dataset_page(
    view: ViewOf, dataset: NamedDataset, like: str | None = None, model: str | None = None
) -> HTMLResponse:
    """`like` is a version whose request fills the form to train, and `model` one to score with."""
    for ref in filter(None, (like, model)):
        view.caller.require_model(ref)
    if like:
        earlier = view.store.models.get(like)
        body = earlier.card.submitted | {"name": earlier.name}
        body.pop("promote", None)  # It was a decision about that version alone.
    else:
        body = first_draft(dataset)
    info = dataset.info
    options = controls(ReadOptions, info.options.model_dump(exclude_defaults=True))
    del options["types"]  # Each column has a control for its type.
    return view.page(
        "dataset.html",
        dataset=dataset,
        rows=export.read_rows(view.store.datasets.open(dataset), 0, _SHOWN_ROWS),
        versions=view.store.datasets.versions(dataset.name, None, _MAX_VERSIONS),
        training=training_form(view, dataset, body),
        scoring=model,
        options=list(options.values()),
        types=get_args(ColumnType),
        **_model_forms(view, dataset, model),
    )


@router.post("/datasets/{ref}/page/training", **PAGE)
@requires("write", "dataset")
def redraw_training_form(
    view: ViewOf, dataset: NamedDataset, body: dict[str, object], task: str | None = None
) -> HTMLResponse:
    """Draw the form again for what has been entered. `task` is the one that it was drawn for."""
    form = training_form(view, dataset, redrafted(view, dataset, body, task))
    return view.page("training.html", dataset=dataset, training=form)


def _model_forms(view: View, dataset: Dataset, chosen: str | None) -> dict[str, list[Control]]:
    """Make the controls with which models score the dataset, or are measured on it."""
    versions = view.store.models.versions(name_of(chosen), None, _MAX_VERSIONS) if chosen else []
    refs = [*(version.ref for version in versions), *view.models]
    names = [column.name for column in dataset.info.columns]
    identifiers = [column.name for column in dataset.info.columns if column.identifier]
    batch = controls(
        BatchRequest,
        {"model": chosen, "keep": identifiers},
        {"model": refs, "keep": names, "id": names},
    )
    del batch["dataset"]
    evaluation = controls(EvaluateRequest, {"models": chosen}, {"models": refs})
    return {
        "batch": take(batch, "model", "name", "keep"),
        "batch_options": list(batch.values()),
        "evaluation": take(evaluation, "models", "rows"),
    }
