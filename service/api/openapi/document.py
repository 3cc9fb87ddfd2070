"""The OpenAPI document: FastAPI's own, with our errors, keys, explanations and examples added."""

from typing import Any

from fastapi import FastAPI

from service.api.http.checked_route import checked_routes
from service.api.openapi import errors, examples, schemas

SUMMARY = "A table goes in, a prediction API comes out."
INTRODUCTION = """
Upload a table with `POST /datasets`, train on it with `POST /train`, and ask with `POST /predict`.

**To try it**, open `POST /samples` and press Execute. Then pick a task among the examples of
`POST /train`, and the example of the same name in `POST /predict`. The examples build on one
another, from the top of this page to the bottom. Only the two imports need something of yours: a
database for `/datasets/import`, and an exported file for `/models/import`.

**If the service has API keys**, press Authorize and paste one. The padlocks then close, and every
request carries the key. A service without keys needs none, but answers only on its own machine.

Datasets and models have a name and immutable, numbered versions, such as `churn:3`. A bare dataset
name means its newest version, and a bare model name the version that its alias `live` points to.

Under Schemas, at the bottom, `Metrics` says what each metric means and which way is better, and
`Summary` explains what a model learned. Press "Expand all" beside either to read it whole.
"""
TAGS = {
    "Datasets": "Upload a table, and see how it was understood.",
    "Training": "Fit a model in the background.",
    "Jobs": "Follow background work, or cancel it.",
    "Models": "Compare versions, promote one, or roll back.",
    "Predictions": "Ask a model.",
    "Recommendations": "Ask a recommender.",
    "Feedback": "Tell a model what happened.",
    "Monitoring": "See how a model does in use.",
    "Protocols": "Ask a model as the clients of KServe, Triton, MLServer and MLflow do.",
    "Cleanup": "Delete datasets and models.",
    "Operations": "Check the service's health, and collect its metrics.",
}
_KEY = {
    "type": "http",
    "scheme": "bearer",
    "description": "The value of FITSERVE_API_KEY, or a key from `fitserve keys create`. A "
    "service that has no keys needs none.",
}


def complete(app: FastAPI, document: dict[str, Any]) -> dict[str, Any]:
    """Add to FastAPI's document what it cannot know, and return it."""
    components = document["components"]
    components["securitySchemes"] = {"key": _KEY}
    errors.replace_error_schemas(components)
    schemas.add_parameter_schemas(components["schemas"])
    schemas.add_glossary(components["schemas"])
    for route in checked_routes(app):
        if not route.include_in_schema:
            continue
        method, scope = min(route.methods or ["GET"]), route.permission.scope
        operation = document["paths"][route.path_format][method.lower()]
        errors.add_errors(operation, method, route, components)
        examples.add_examples(operation, f"{method} {route.path_format}")
        for parameter in operation.get("parameters", ()):
            _drop_null(parameter["schema"])
        if scope != "open":
            # Listing the key as optional would make Swagger UI show every padlock as closed.
            operation["security"] = [{"key": [] if scope == "any" else [scope]}]
        if scope not in ("open", "any"):
            operation["description"] += f"\n\nA key needs the scope `{scope}`."
    return document


def _drop_null(schema: dict[str, Any]) -> None:
    """Give an optional parameter its plain type, since a query or a header cannot hold a null."""
    match schema.get("anyOf"):
        case [plain, {"type": "null"}]:
            del schema["anyOf"]
            schema |= plain
