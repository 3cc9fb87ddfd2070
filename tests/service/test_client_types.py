"""The client's types, which are written by hand, agree with what the service answers."""

import inspect
import io
import sys
from types import ModuleType
from typing import is_typeddict

import pytest
from pydantic import TypeAdapter

from fitserve import Client, schemas
from tests.servers import ROOT, unique

CHURN = ROOT / "examples/churn.csv"
# The document leaves a job's `result` open, so these types are held to real results.
RESULTS = {"ScoredTable", "Measurement", "Evaluation", "Diagnosis"}
ANSWERS = sorted({name for name, kind in vars(schemas).items() if is_typeddict(kind)} - RESULTS)


@pytest.fixture(scope="module")
def types():
    """The same types, built on the `TypedDict` that Pydantic can read on Python 3.11."""
    source = inspect.getsource(schemas).replace("from typing ", "from typing_extensions ")
    module = sys.modules["client_types"] = ModuleType("client_types")
    exec(source, vars(module))
    yield module
    del sys.modules["client_types"]


def choices(schema, definitions):
    """The alternatives that a schema allows, by their JSON types."""
    if "$ref" in schema:
        return choices(definitions[schema["$ref"].split("/")[-1]], definitions)
    if "anyOf" not in schema:
        return {schema.get("type", "any"): schema}
    found = {}
    for one in schema["anyOf"]:
        for kind, choice in choices(one, definitions).items():
            found[kind] = {"type": kind} if kind in found else choice
    if "number" in found:
        found.pop("integer", None)
    return found


def assert_agree(ours, theirs, our_definitions, their_definitions, where, optional=False):
    """The client may leave a text or an object open, but all that it states must be so."""
    ours, theirs = choices(ours, our_definitions), choices(theirs, their_definitions)
    if optional:  # The service leaves out such a field where the document says null.
        theirs.pop("null", None)
    assert ours.keys() == theirs.keys(), where
    for kind, stated in ours.items():
        declared, definitions = theirs[kind], (our_definitions, their_definitions)
        if "enum" in stated:
            assert set(stated["enum"]) == set(declared["enum"]), where
        if kind == "array":
            assert_agree(stated["items"], declared["items"], *definitions, f"{where}[]")
        if fields := stated.get("properties"):
            assert fields.keys() == declared["properties"].keys(), where
            required = set(stated.get("required", ()))
            assert required >= set(declared.get("required", ())), where
            for name, field in fields.items():
                pair = field, declared["properties"][name]
                assert_agree(*pair, *definitions, f"{where}.{name}", name not in required)


@pytest.fixture(scope="module")
def declared(server):
    return server.get("/openapi.json").json()["components"]["schemas"]


@pytest.mark.parametrize("name", ANSWERS)
def test_a_type_has_the_fields_and_types_that_the_service_declares(types, declared, name):
    stated = TypeAdapter(getattr(types, name)).json_schema()
    assert_agree(stated, declared[name], stated.get("$defs", {}), declared, name)


def test_the_results_of_jobs_are_of_their_types(server, types):
    with Client(server.url) as client:
        dataset = client.upload(CHURN, unique())
        model = client.train(dataset, target="churned", algorithm="logistic_regression")
        results = {
            types.Evaluation: client.evaluate(model, dataset, rows="all"),
            types.Diagnosis: client.diagnose(model),
            types.ScoredTable: client.predict_table(model, CHURN, io.BytesIO()),
        }
    for kind, result in results.items():
        # Validation drops a field that the type lacks, which the comparison then shows.
        assert TypeAdapter(kind).validate_python(result, strict=True) == result
