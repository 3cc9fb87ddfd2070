"""The FastAPI application: its routes, middleware and error handlers."""

from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from service import logs
from service.api.backend import Backend
from service.api.http.checked_route import checked_routes
from service.api.http.error_handling import add_error_handlers
from service.api.http.middleware import Middleware
from service.api.openapi import document, swagger
from service.api.pages import routes as pages
from service.api.protocols import mlflow, open_inference
from service.api.routes import (
    algorithms,
    cleanup,
    datasets,
    exchange,
    feedback,
    forecasts,
    grants,
    jobs,
    learning,
    models,
    monitoring,
    operations,
    predictions,
    queries,
    recommendations,
    releases,
    samples,
    schedules,
    sources,
    training,
)
from service.errors import InvalidError
from service.settings import Settings

# Under each tag, Swagger UI lists the routes in this order, in which their examples work.
ROUTERS = [
    samples.router,
    datasets.router,
    sources.router,
    grants.router,
    training.router,
    algorithms.router,
    jobs.router,
    models.router,
    monitoring.router,
    exchange.router,
    releases.router,
    schedules.router,
    cleanup.router,
    predictions.router,
    forecasts.router,
    queries.router,
    recommendations.router,
    feedback.router,
    learning.router,
    open_inference.router,
    mlflow.router,
    operations.router,
    pages.router,
    swagger.router,
]


class Application(FastAPI):
    """FastAPI with our middleware in front of its own, and `add_middleware`'s in front of ours.

    The fast routes therefore pass through all added middleware, but none of FastAPI's.
    """

    def build_middleware_stack(self) -> ASGIApp:
        added, self.user_middleware = self.user_middleware, []
        inner = super().build_middleware_stack()
        self.user_middleware = added
        stack: ASGIApp
        stack = ours = Middleware(inner, self.state.backend, checked_routes(self))
        self.state.answer_at_once = None if added else ours.answer_at_once
        for middleware, args, kwargs in reversed(added):
            stack = middleware(stack, *args, **kwargs)
        return stack

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.handle(scope, receive, send)

    def handle(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        """Start a request. Our server calls this directly, which saves each request an await."""
        scope["app"] = self
        if self.middleware_stack is None:
            self.middleware_stack = self.build_middleware_stack()
        return self.middleware_stack(scope, receive, send)

    def openapi(self) -> dict[str, Any]:
        if not self.openapi_schema:
            self.openapi_schema = document.complete(self, super().openapi())
        return self.openapi_schema


def create_app() -> Application:
    """Build the app without a store, which is enough to describe it."""
    app = Application(
        title="fitserve",
        version=version("fitserve"),
        summary=document.SUMMARY,
        description=document.INTRODUCTION,
        openapi_tags=[{"name": tag, "description": text} for tag, text in document.TAGS.items()],
        openapi_url=None,  # `swagger.router` serves it, with a declared permission.
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
        redirect_slashes=False,
        lifespan=_lifespan,
    )
    for router in ROUTERS:
        app.include_router(router)
    add_error_handlers(app)
    return app


def create_service(settings: Settings, metrics_folder: Path) -> Application:
    """Build the app of one API process. A server's processes share `metrics_folder`."""
    logs.configure(settings.log_level)
    app = create_app()
    for route in checked_routes(app):
        if (root := settings.root_path) and f"{route.path}/".startswith(f"{root}/"):
            raise InvalidError(f"FITSERVE_ROOT_PATH cannot be {root}, as {route.path} is a route.")
    app.state.backend = Backend(settings, metrics_folder)
    if settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.cors_origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["location", "retry-after", "x-request-id"],
        )
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[dict[str, Any]]:
    async with app.state.backend.running():
        yield {"answer_at_once": app.state.answer_at_once}  # For `cli/shortcut.py`.
