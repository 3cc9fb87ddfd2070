"""The OpenAPI document: FastAPI's own, with our errors, keys and examples added."""

from typing import Any

from fastapi import FastAPI

from service.api.http import problems
from service.api.http.checked_route import checked_routes
from service.api.openapi import examples

SUMMARY = "A table goes in, a prediction API comes out."
INTRODUCTION = """
Upload a table with `POST /datasets`, train on it with `POST /train`, and ask with `POST /predict`.

With no table at hand, run `POST /samples`. Then pick a task among the examples of `POST /train`,
and the example of the same name in `POST /predict`.

Datasets and models have a name and immutable, numbered versions, such as `churn:3`. A bare dataset
name means its newest version, and a bare model name the version that its alias `live` points to.
"""
TAGS = {
    "Datasets": "Upload a table, and see how it was understood.",
    "Training": "Fit a model in the background.",
    "Jobs": "Follow background work, or cancel it.",
    "Models": "Compare versions, promote one, or roll back.",
    "Predictions": "Ask a model.",
    "Recommendations": "Ask a recommender.",
    "Feedback": "Tell a model what happened.",
    "Protocols": "Ask a model as the clients of KServe, Triton, MLServer and MLflow do.",
    "Operations": "Probes and metrics.",
}
_PROBLEM = {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}


def _error_content(path: str) -> dict[str, Any]:
    if not (form := problems.protocol_error_fields(path)):
        return _PROBLEM
    properties = {field: {"type": "string", "description": "What went wrong."} for field in form}
    schema = {"type": "object", "required": list(form), "properties": properties}
    return {"application/json": {"schema": schema}}


def complete(app: FastAPI, document: dict[str, Any]) -> dict[str, Any]:
    components = document["components"]
    for unused in ("HTTPValidationError", "ValidationError"):
        del components["schemas"][unused]
    components["schemas"]["Problem"] = problems.Problem.model_json_schema()
    components["securitySchemes"] = {
        "key": {"type": "http", "scheme": "bearer", "description": "Needed once any key exists."}
    }
    examples.add_examples(document)
    examples.add_parameter_schemas(document)
    for route in checked_routes(app):
        if not route.include_in_schema:
            continue
        method, scope = min(route.methods or ["GET"]), route.permission.scope
        operation = document["paths"][route.path_format][method.lower()]
        content = _error_content(route.path)
        responses = operation["responses"]
        responses.pop("422", None)
        responses["4XX"] = {"description": "The request cannot be met.", "content": content}
        responses["5XX"] = {"description": "The service cannot meet it now.", "content": content}
        if scope != "open":
            operation["security"] = [{"key": [] if scope == "any" else [scope]}, {}]
    return document
