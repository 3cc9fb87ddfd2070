"""The forms of "Try it", which ask a model about one row, one user or the future."""

from dataclasses import replace
from typing import Any, NamedTuple

from service.api.pages.controls import Control, controls, take
from service.api.routes.forecasts import ForecastRequest
from service.api.routes.recommendations import RecommendRequest
from service.store.cards import ModelCard
from service.tables.cells import Input
from service.tables.rules import NUMERIC
from service.tasks.model import Model, Options

# More categories than this are suggested while one types, and not listed.
_MAX_CHOICES = 30
_MAX_SUGGESTIONS = 1000
_SCORE_NOTE = "This is a rating if the algorithm predicts ratings, and otherwise a ranking score."


class Trial(NamedTuple):
    verb: str
    path: str
    inputs: list[Control]
    options: list[Control]
    note: str = ""


def trials(model: Model, card: ModelCard, may_quote_data: bool) -> list[Trial]:
    """Make a form for each route that the model answers, filled in with its example."""
    inputs, example = {input.name: input for input in model.inputs}, card.example["rows"][0]
    known = _categories(model) if may_quote_data else {}
    cells = {
        name: _cell(name, value, inputs.get(name), known.get(name, []))
        for name, value in example.items()
    }
    options = take(controls(Options), *sorted(model.options))
    predict = Trial("Predict", "/predict", list(cells.values()), options)
    if model.task == "recommendation":
        return [_recommending(cells[card.columns["user"]]), predict._replace(note=_SCORE_NOTE)]
    if model.task == "forecast":
        return [_forecasting(cells.get(card.columns.get("series", ""))), predict]
    return [predict]


def _recommending(user: Control) -> Trial:
    found = controls(RecommendRequest)
    take(found, "model", "user", "users")
    asked = [replace(user, path=("user",), blank="a new visitor"), *take(found, "n")]
    return Trial("Recommend", "/recommend", asked, list(found.values()))


def _forecasting(series: Control | None) -> Trial:
    """`series` is the control of the column of series, if the model has one."""
    found = controls(ForecastRequest)
    take(found, "model", "series")
    asked = take(found, "horizon", "interval")
    if series:
        asked.insert(0, replace(series, path=("series", 0), blank="all"))
    return Trial("Forecast", "/forecast", asked, list(found.values()))


def _cell(name: str, value: Any, input: Input | None, categories: list[Any]) -> Control:
    """Make the control of one input, in which a value is written as in the training file."""
    control = Control(("rows", 0, name), name, input.type if input else "JSON", value)
    control.blank = "missing"
    if input is None or isinstance(value, list | dict):
        control.kind = "json"
    elif input.type == "image":
        control.kind = "image"
    elif input.type == "boolean":
        control.choices = [True, False]
    elif input.type in NUMERIC and input.rule.decimal == ".":
        control.kind = "cell"
    elif input.type in NUMERIC:
        # Here 7.115 is seven thousand, which it would not be as a JSON number.
        control.value = None if value is None else str(value).replace(".", ",")
        control.help += ", written as 1.234,5" if input.rule.grouped else ", written as 1234,5"
    if 0 < len(categories) <= _MAX_CHOICES:
        control.choices, control.value = sorted(categories), value
    else:
        control.suggestions = categories[:_MAX_SUGGESTIONS]
    return control


def _categories(model: Model) -> dict[str, list[Any]]:
    """Return the values that the model knows of each input that has categories."""
    # These bring their algorithms with them, which would slow the server's start.
    from service.tables.matrix.column_encoders import CategoryEncoder
    from service.tasks.forecast.model import ForecastModel
    from service.tasks.inference.model import InferenceModel
    from service.tasks.policy.model import PolicyModel
    from service.tasks.tabular.feature_model import FeatureModel

    match model:
        case InferenceModel():
            listed = (one for one in model.variables if one.edges is None)
            return {one.input.name: one.values for one in listed}
        case ForecastModel():
            index, known = model.reader.index, model.reader.known
            series = {index.series.name: list(index.ids)} if index.series else {}
            return series | {one.input.name: list(one.levels or ()) for one in known}
        case FeatureModel():
            encoder = model.encoder
        case PolicyModel():
            encoder = model.reader.encoder
        case _:
            return {}
    coded = (one for one in encoder.encoders if isinstance(one, CategoryEncoder))
    return {one.input.name: [code for code in one.codes if code is not None] for one in coded}
