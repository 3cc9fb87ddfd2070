"""Adds the runnable examples of `service/samples/` to the OpenAPI document."""

from typing import Any

from service.samples.examples import EXAMPLES, example_parameters


def add_examples(operation: dict[str, Any], route: str) -> None:
    """Fill in the bodies and the parameters of a route, such as `POST /train`."""
    bodies = {
        example.name: {"summary": example.summary, "value": example.body}
        for example in EXAMPLES
        if example.route == route
    }
    if bodies:
        operation["requestBody"]["content"]["application/json"]["examples"] = bodies
    values = example_parameters(route)
    for parameter in operation.get("parameters", ()):
        if parameter["name"] in values:
            parameter["example"] = values[parameter["name"]]
