"""The routes, and the guard that stands in front of them."""

from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from service import logs
from service.api.backend import Backend
from service.api.http.middleware import Middleware
from service.api.openapi import description
from service.api.pages import routes as pages
from service.api.protocols import mlflow, open_inference
from service.api.routes import (
    algorithms,
    datasets,
    feedback,
    jobs,
    labelling,
    learning,
    models,
    operations,
    predictions,
    queries,
    recommendations,
    samples,
    training,
)
from service.settings import Settings

ROUTERS = [
    samples.router,
    datasets.router,
    training.router,
    algorithms.router,
    jobs.router,
    models.router,
    predictions.router,
    queries.router,
    labelling.router,
    recommendations.router,
    feedback.router,
    learning.router,
    open_inference.router,
    mlflow.router,
    operations.router,
    pages.router,
]


def create_app() -> FastAPI:
    """The routes alone. They are served only behind the guard."""
    app = FastAPIOffline(
        title="fitserve",
        version=version("fitserve"),
        summary=description.SUMMARY,
        description=description.INTRODUCTION,
        openapi_tags=[{"name": tag, "description": text} for tag, text in description.TAGS.items()],
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
        redirect_slashes=False,
        redoc_url=None,
        static_url="/docs/assets",
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
    )
    for router in ROUTERS:
        app.include_router(router)
    generate = app.openapi

    @cache
    def document() -> dict[str, Any]:
        return description.complete(app, generate())

    app.openapi = document  # type: ignore[method-assign]
    return app


def create_service(settings: Settings, metrics_folder: Path) -> ASGIApp:
    """One API process. `metrics_folder` is a folder that it shares with the server's others."""
    logs.configure(settings.log_level)
    guard = Middleware(create_app(), Backend(settings, metrics_folder))
    if not settings.cors_origins:
        return guard
    return CORSMiddleware(
        guard,
        allow_origins=settings.cors_origins,
        allow_methods=["*"],
        allow_headers=["*"],
        expose_headers=["location", "retry-after", "x-request-id"],
    )
