"""The routes of the Open Inference Protocol, which KServe, Triton and MLServer speak."""

import asyncio
from typing import Any

from fastapi import APIRouter, Request

from service.api.auth.permissions import requires
from service.api.backend import Backend, BackendOf
from service.api.common.schemas import ModelName, ModelRef, VersionNumber
from service.api.http.checked_route import CheckedRoute
from service.api.http.fast_routes import FastRequest, FastResponse, fast_route
from service.api.protocols.inference import respond, split_outputs
from service.api.protocols.messages import (
    InferenceRequest,
    InferenceResponse,
    ModelMetadata,
    ModelReady,
    ServerLive,
    ServerMetadata,
    ServerReady,
)
from service.api.protocols.tensors import Output
from service.api.routes.operations import check_ready
from service.tables.cells import RowCells

router = APIRouter(tags=["Protocols"], route_class=CheckedRoute)

_DATATYPES = {"integer": "INT64", "number": "FP64", "boolean": "BOOL"}
_INFERS: dict[str, Any] = {
    "body": InferenceRequest,
    "response_model": InferenceResponse,
    "responses": {200: {"content": {"application/octet-stream": {}}}},
}


@router.get("/v2")
@requires("any", "none")
async def describe_v2_server(request: Request) -> ServerMetadata:
    """Show the server's name, release and extensions."""
    app = request.app
    return ServerMetadata(name=app.title, version=app.version, extensions=["binary_tensor_data"])


@router.get("/v2/health/live")
@requires("open", "none")
async def check_v2_live() -> ServerLive:
    """Do what `/health/live` does."""
    return ServerLive(live=True)


@router.get("/v2/health/ready")
@requires("open", "none")
async def check_v2_ready(backend: BackendOf) -> ServerReady:
    """Do what `/health/ready` does."""
    await check_ready(backend)
    return ServerReady(ready=True)


@router.get("/v2/models/{ref}")
@requires("predict", "model")
async def describe_v2_model(ref: ModelRef, backend: BackendOf) -> ModelMetadata:
    """Show the tensors that a model takes and gives."""
    return await asyncio.to_thread(_metadata, backend, ref)


@router.get("/v2/models/{name}/versions/{version}")
@requires("predict", "model")
async def describe_v2_version(
    name: ModelName, version: VersionNumber, backend: BackendOf
) -> ModelMetadata:
    """Show the tensors that a version takes and gives."""
    return await describe_v2_model(f"{name}:{version}", backend)


@router.get("/v2/models/{ref}/ready")
@requires("predict", "model")
async def check_v2_model(ref: ModelRef, backend: BackendOf) -> ModelReady:
    """Load a model, if it is not loaded yet."""
    return ModelReady(name=(await backend.predictions.get(ref)).name, ready=True)


@router.get("/v2/models/{name}/versions/{version}/ready")
@requires("predict", "model")
async def check_v2_version(
    name: ModelName, version: VersionNumber, backend: BackendOf
) -> ModelReady:
    """Load a version, if it is not loaded yet."""
    return await check_v2_model(f"{name}:{version}", backend)


@fast_route(router, "/v2/models/{ref}/infer", **_INFERS)
async def infer(call: FastRequest) -> FastResponse:
    """Answer tensors, in JSON or binary, with a model."""
    return await respond(call, call.params["ref"])


@fast_route(router, "/v2/models/{name}/versions/{version}/infer", **_INFERS)
async def infer_with_version(call: FastRequest) -> FastResponse:
    """Answer tensors, in JSON or binary, with a version."""
    return await respond(call, f"{call.params['name']}:{call.params['version']}")


def _metadata(backend: Backend, ref: str) -> ModelMetadata:
    """Describe a model's tensors. The outputs' types and shapes come from an example answer."""
    served = backend.predictions.cache.load(ref)
    model, outputs = served.model, []
    columns, _ = split_outputs(model, model.predict(RowCells([model.example()])))
    for name, entries in columns.items():
        datatype, shape, *_ = Output.of(entries)
        shape = shape if name in model.shared_outputs else (-1, *shape[1:])
        outputs.append({"name": name, "datatype": datatype, "shape": shape})
    inputs = [
        {"name": input.name, "datatype": _DATATYPES.get(input.type, "BYTES"), "shape": [-1]}
        for input in model.inputs
    ]
    return ModelMetadata(
        name=served.name,
        versions=list(map(str, backend.predictions.cache.registry.versions_of(served.name))),
        platform="fitserve",
        inputs=inputs,
        outputs=outputs,
    )
