"""Describes the objects that routes declare as plain dicts: `params`, metrics and `summary`."""

import json
from typing import Any

from service import glossary
from service.api.routes.algorithms import describe_algorithms

Schemas = dict[str, dict[str, Any]]

_PREFIX = "#/components/schemas/"
# The schema of an object with no declared fields, by the name of the field that holds it.
_EXPLAINED = {
    "summary": "Summary",
    **dict.fromkeys(("metrics", "train", "validation", "test", "baseline"), "Metrics"),
    **dict.fromkeys(("live", "new", "performance", "estimated", "expected"), "Metrics"),
}


def add_parameter_schemas(schemas: Schemas) -> None:
    """Make `params` of `/train` one of the algorithms' schemas, and `algorithm` their names."""
    algorithms, choices = describe_algorithms(), []
    for algorithm in algorithms:
        name = f"{algorithm.name.title().replace('_', '')}Params"
        schema = json.loads(json.dumps(algorithm.params).replace("#/$defs/", _PREFIX))
        schemas.update(schema.pop("$defs", {}))
        about = f"For `{algorithm.name}` ({', '.join(algorithm.tasks)}). {algorithm.description}"
        schemas[name] = schema | {"title": f"{algorithm.name} params", "description": about}
        choices.append({"$ref": _PREFIX + name})
    fields = schemas["TrainRequest"]["properties"]
    fields["algorithm"]["enum"] = [algorithm.name for algorithm in algorithms]
    for name in ("preprocess", "split"):
        del fields[name]["default"]  # Generators of clients refuse an object as a default.
    fields["params"] = {"description": fields["params"]["description"], "anyOf": choices}


def add_glossary(schemas: Schemas) -> None:
    """Add the schemas `Metrics` and `Summary`, and refer to them from the fields that hold one."""
    for schema in schemas.values():
        for name, field in schema.get("properties", {}).items():
            for choice in field.get("anyOf", [field]):
                if name in _EXPLAINED and choice.get("additionalProperties"):
                    del choice["type"], choice["additionalProperties"]
                    choice["$ref"] = _PREFIX + _EXPLAINED[name]
    schemas["Metrics"] = {
        "title": "Metrics",
        "description": "How well a model does. It has those of these metrics that suit its task, "
        "and one is null where the rows leave it undefined.",
        "type": "object",
        "properties": {
            name: {"type": ["number", "null"], "description": str(meaning)}
            for name, meaning in glossary.METRICS.items()
        },
        "examples": [{"accuracy": 0.85, "roc_auc": 0.92, "log_loss": 0.34}],
    }
    schemas["Summary"] = {
        "title": "Summary",
        "description": "What a model learned. It has those of these fields that suit it.",
        "type": "object",
        "properties": {name: {"description": text} for name, text in glossary.SUMMARY.items()},
        "examples": [{"classes": ["no", "yes"], "confusion_matrix": [[95, 13], [17, 75]]}],
    }
