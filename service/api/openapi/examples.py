"""Adds runnable examples, and each algorithm's parameters, to the OpenAPI document."""

import json
from typing import Any

from service.api.routes.algorithms import describe_algorithms
from service.samples.examples import EXAMPLES

_SCHEMAS = "#/components/schemas/"
_WAIT_SECONDS = 60


def add_examples(document: dict[str, Any]) -> None:
    for example in EXAMPLES:
        method, path = example.route.split()
        operation = document["paths"][path][method.lower()]
        if example.body is not None:
            body = operation["requestBody"]["content"]["application/json"]
            shown = {"summary": example.summary, "value": example.body}
            body.setdefault("examples", {})[example.name] = shown
        values = example.parameters | {"wait": _WAIT_SECONDS}
        for parameter in operation.get("parameters", ()):
            if parameter["name"] in values:
                parameter["example"] = values[parameter["name"]]


def add_parameter_schemas(document: dict[str, Any]) -> None:
    """Make `params` of `/train` one of the algorithms' schemas, and `algorithm` their names."""
    schemas, algorithms, choices = document["components"]["schemas"], describe_algorithms(), []
    for algorithm in algorithms:
        name = f"{algorithm.name.title().replace('_', '')}Params"
        schema = json.loads(json.dumps(algorithm.params).replace("#/$defs/", _SCHEMAS))
        schemas.update(schema.pop("$defs", {}))
        about = f"For `{algorithm.name}` ({', '.join(algorithm.tasks)}). {algorithm.description}"
        schemas[name] = schema | {"title": f"{algorithm.name} params", "description": about}
        choices.append({"$ref": _SCHEMAS + name})
    fields = schemas["TrainRequest"]["properties"]
    fields["algorithm"]["enum"] = [algorithm.name for algorithm in algorithms]
    for name in ("preprocess", "split"):
        del fields[name]["default"]  # Generators of clients refuse an object as a default.
    fields["params"] = {"description": fields["params"]["description"], "anyOf": choices}
