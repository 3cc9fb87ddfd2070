"""The requests that Swagger UI offers. Each works after those that the page shows above it."""

from typing import Any, NamedTuple


class Example(NamedTuple):
    """One of the bodies that a route offers."""

    route: str
    """The method and the path, such as `POST /train`."""
    name: str
    summary: str
    body: dict[str, Any]


class _UseCase(NamedTuple):
    """A task's training request, and the rows to predict with the model that it makes."""

    purpose: str
    sample: str
    training: dict[str, Any]
    rows: list[dict[str, Any]]
    options: dict[str, Any] = {}


_CUSTOMER = {"plan": "basic", "months": 3, "fee": 29.9}
_SHOPPER = {"visits": 5, "basket": 170, "items": 19, "discount": 0.1}
_USE_CASES = {
    "classification": _UseCase(
        "which customers will leave",
        "churn",
        {"target": "churned"},
        [_CUSTOMER],
        {"ids": ["customer-17"]},
    ),
    "regression": _UseCase(
        "what a house will sell for",
        "houses",
        {"algorithm": "gradient_boosting", "target": "price", "monotone": {"area": 1}},
        [{"area": 85, "rooms": 3, "age": 20, "district": "harbour"}],
        {"explain": True, "interval": 0.9},
    ),
    "multilabel": _UseCase(
        "the tags of a support ticket",
        "tickets",
        {"algorithm": "logistic_regression", "target": ["billing", "bug", "urgent"]},
        [{"text": "I was charged twice, please answer at once"}],
    ),
    "clustering": _UseCase(
        "segments of customers", "customers", {"algorithm": "kmeans"}, [_SHOPPER]
    ),
    "projection": _UseCase(
        "customers on a map of two axes",
        "customers",
        {"name": "sample-map", "algorithm": "pca", "params": {"components": 2}},
        [_SHOPPER],
        {"reconstruct": True},
    ),
    "anomaly": _UseCase(
        "which servers are failing",
        "servers",
        {"algorithm": "gaussian_anomaly", "target": "failed", "params": {"covariance": "full"}},
        [{"requests": 420, "cpu": 62, "latency": 150}],
    ),
    "recommendation": _UseCase(
        "how much a user will like an album",
        "shop",
        {"algorithm": "implicit_als", "items": "sample-albums"},
        [{"user_id": 1, "item_id": "jazz-3"}],
    ),
    "sequence": _UseCase(
        "how usual a visit is, and its next page",
        "clicks",
        {"algorithm": "hmm", "params": {"states": 8}},
        [{"observations": ["home", "search", "product", "cart"]}],
        {"next": True},
    ),
    "inference": _UseCase(
        "the blanks in an order",
        "orders",
        {"algorithm": "markov_network"},
        [{"country": "US", "currency": None, "carrier": None, "postage": None}],
    ),
    "link_prediction": _UseCase(
        "which cars a part fits",
        "parts",
        {"algorithm": "knowledge_graph"},
        [{"head": "part0", "relation": "fits", "tail": None}],
        {"n": 5},
    ),
    "policy": _UseCase(
        "which offer to show",
        "offers",
        {"algorithm": "contextual_bandit"},
        [{"device": "phone"}],
    ),
    "forecast": _UseCase(
        "each shop's sales in the next four weeks",
        "sales",
        {
            "task": "forecast",
            "target": "units",
            "columns": {"time": "day", "series": "shop"},
            "features": ["offer"],
            "horizon": 28,
        },
        [{"shop": "harbour", "day": "2026-01-03", "offer": 1}],
        {"interval": 0.8},
    ),
}


def _for_each_task() -> list[Example]:
    examples = []
    for task, use in _USE_CASES.items():
        summary = f"{task.replace('_', ' ').capitalize()}: {use.purpose}"
        training = {"dataset": f"sample-{use.sample}", **use.training}
        prediction = {"model": training.get("name", training["dataset"]), "rows": use.rows}
        examples.append(Example("POST /train", task, summary, training))
        examples.append(Example("POST /predict", task, summary, prediction | use.options))
    return examples


def _bodies(route: str, **named: tuple[str, dict[str, Any]]) -> list[Example]:
    """Make a route's examples from the summary and the body that each name has."""
    return [Example(route, name, *example) for name, example in named.items()]


_CHURN, _SHOP = {"model": "sample-churn"}, {"model": "sample-shop"}
_NEWCOMERS = {"dataset": "sample-newcomers"}
_LOGISTIC = {"dataset": "sample-churn", "algorithm": "logistic_regression", "target": "churned"}
_LEFT = {"rows": [_CUSTOMER | {"churned": "yes"}]}
_LIKED = [{"user_id": 500, "item_id": f"soul-{number}", "rating": 5} for number in (1, 2, 3)]
_SALES = {"model": "sample-sales"}
_OFFERS = [
    {"shop": "harbour", "day": f"2026-01-0{day}", "offer": int(day == 2)} for day in (1, 2, 3)
]
_SOLD = [_OFFERS[0] | {"units": 77}]
_TENSORS = [
    {"name": "plan", "datatype": "BYTES", "shape": [1], "data": [_CUSTOMER["plan"]]},
    {"name": "months", "datatype": "INT64", "shape": [1], "data": [_CUSTOMER["months"]]},
    {"name": "fee", "datatype": "FP64", "shape": [1], "data": [_CUSTOMER["fee"]]},
]
_INFERENCE = "A customer, as one tensor for each column", {"inputs": _TENSORS}

EXAMPLES = [
    *_bodies(
        "POST /datasets/import",
        query=(
            "A query's rows; FITSERVE_SOURCES must name a database `warehouse`",
            {"name": "sample-imported", "source": "warehouse", "query": "SELECT * FROM customers"},
        ),
    ),
    *_for_each_task(),
    *_bodies(
        "POST /train",
        search=(
            "Search: a second churn version with the best penalty, which does not go live",
            _LOGISTIC
            | {"search": {"params": {"l2": [0.1, 1, 10]}}, "split": {"folds": 5}, "promote": False},
        ),
        online=(
            "Online: a model that learns from feedback as it serves",
            _LOGISTIC | {"name": "sample-online", "online": True},
        ),
    ),
    *_bodies(
        "POST /models/{name}/retrain",
        same=("Repeat the live version's training", {}),
        changed=(
            "Repeat it with another algorithm, and leave the live version in place",
            {"algorithm": "decision_tree", "promote": False},
        ),
    ),
    *_bodies(
        "POST /evaluate",
        one=("Measure the churn model on customers that it has not seen", _CHURN | _NEWCOMERS),
        several=(
            "Compare its first version with that of the search example",
            {"models": ["sample-churn:1", "sample-churn:2"]} | _NEWCOMERS,
        ),
    ),
    *_bodies("POST /diagnose", churn=("What would improve the churn model", _CHURN)),
    *_bodies(
        "PUT /models/{name}/schedule",
        nightly=(
            "Retrain every night, if anything is new",
            {"cron": "0 3 * * *", "timezone": "Europe/Paris"},
        ),
    ),
    *_bodies(
        "PUT /models/{name}/aliases/{alias}",
        version=("Serve version 1; with the alias `live`, this rolls back", {"version": 1}),
        canary=(
            "Let version 2 answer a tenth of the requests",
            {"version": 1, "canary": {"version": 2, "share": 0.1}},
        ),
        shadow=("Try version 2 on copies of the requests", {"version": 1, "shadow": 2}),
    ),
    *_bodies(
        "POST /predict/batch",
        churn=("Score every customer", _CHURN | {"dataset": "sample-churn", "keep": ["id"]}),
        explained=(
            "Score every customer, and say why",
            _CHURN | {"dataset": "sample-churn", "keep": ["id"], "explain": True},
        ),
    ),
    *_bodies(
        "POST /forecast",
        forecast=("Four weeks for every shop", _SALES),
        offer=(
            "Three days for one shop, with an offer on the second",
            _SALES | {"series": ["harbour"], "horizon": 3, "rows": _OFFERS},
        ),
        history=(
            "From a day later, for this answer only",
            _SALES | {"series": ["harbour"], "horizon": 3, "history": _SOLD},
        ),
    ),
    *_bodies(
        "POST /models/{ref}/sample",
        visits=("Invent three visits", {"n": 3, "length": 6, "seed": 1}),
    ),
    *_bodies(
        "POST /models/{ref}/match",
        parts=(
            "Parts that fit a car on one platform",
            {
                "patterns": [["?part", "fits", "?car"], ["?car", "built_on", "platform1"]],
                "limit": 5,
            },
        ),
    ),
    *_bodies(
        "POST /models/{ref}/query-labels",
        churn=("The five closest calls among new customers", _NEWCOMERS | {"n": 5}),
    ),
    *_bodies(
        "POST /recommend",
        user=("For user 1, who likes jazz", _SHOP | {"user": 1}),
        newcomer=("For a new user: what is popular, until feedback comes", _SHOP | {"user": 500}),
        visitor=(
            "For a visitor's basket, in one genre",
            _SHOP | {"history": ["rock-1", "rock-2"], "where": {"genre": "rock"}, "n": 25},
        ),
        boosted=(
            "Without rock, and with recent albums boosted",
            _SHOP
            | {
                "user": 1,
                "where": {"genre": {"not": ["rock"]}},
                "boost": [{"where": {"year": {"gte": 2010}}, "by": 1.5}],
            },
        ),
    ),
    *_bodies("POST /similar", album=("Albums like one", _SHOP | {"item": "jazz-3", "n": 5})),
    *_bodies("POST /recommend/batch", everyone=("Five albums for each user", _SHOP | {"n": 5})),
    *_bodies(
        "POST /feedback",
        rating=(
            "User 1 rates an album that /recommend offered, which it then no longer offers",
            _SHOP | {"rows": [{"user_id": 1, "item_id": "jazz-2", "rating": 2}]},
        ),
        newcomer=("A new user likes soul, as /recommend then shows", _SHOP | {"rows": _LIKED}),
        outcome=("A customer has left, which the next training learns from", _CHURN | _LEFT),
        by_id=(
            "The customer of the /predict example has left, which the monitor shows",
            _CHURN | {"rows": [{"churned": "yes"}], "ids": ["customer-17"]},
        ),
        actual=(
            "A day's sales, after which /forecast starts a day later",
            _SALES | {"rows": _SOLD},
        ),
        online=("A row that the online model learns at once", {"model": "sample-online"} | _LEFT),
    ),
    *_bodies(
        "PUT /models/{name}/items",
        sold_out=(
            "An album is sold out, and is no longer recommended",
            {"rows": [{"item_id": "rock-3", "available": False}]},
        ),
    ),
    *_bodies("POST /v2/models/{ref}/infer", columns=_INFERENCE),
    *_bodies("POST /v2/models/{name}/versions/{version}/infer", columns=_INFERENCE),
    *_bodies(
        "POST /models/{ref}/invocations",
        records=("A customer, as an object", {"dataframe_records": [_CUSTOMER]}),
        split=(
            "A customer, as a frame in pandas' split form",
            {"dataframe_split": {"columns": [*_CUSTOMER], "data": [[*_CUSTOMER.values()]]}},
        ),
    ),
]

_USUAL_PARAMETERS = {
    **dict.fromkeys(("ref", "name", "model"), "sample-churn"),
    "version": "1",
    "alias": "staging",
    "keep": 1,
    "wait": 60,
}
_OWN_PARAMETERS: dict[str, dict[str, Any]] = {
    "POST /datasets": {"name": None},  # Users send their own files, under those files' names.
    "GET /datasets/{ref}/rows": {"limit": 5},
    "PUT /datasets/{name}/owners/{model}": {"name": "sample-newcomers"},
    "DELETE /datasets/{name}/owners/{model}": {"name": "sample-newcomers"},
    "POST /models/import": {"name": "sample-copy"},
    "POST /models/{ref}/sample": {"ref": "sample-clicks"},
    "POST /models/{ref}/match": {"ref": "sample-parts"},
    "DELETE /models/{name}/feedback": {"first": 1, "last": 1},
    "PUT /models/{name}/items": {"name": "sample-shop"},
    "DELETE /models/{name}/users/{user}": {"name": "sample-shop", "user": "2"},
    "GET /models/{ref}/learning": {"ref": "sample-online"},
    "GET /models/{name}/predictions": {"id": "customer-17"},
    "DELETE /models/{name}/predictions": {"id": ["customer-17"]},
    "DELETE /datasets/{ref}": {"ref": "sample-shop-recommendations:1"},
    "DELETE /datasets/{name}/versions": {"name": "sample-churn-predictions"},
    "DELETE /models/{ref}": {"ref": "sample-churn:2"},
}


def example_parameters(route: str) -> dict[str, Any]:
    """Return the values to offer for the parameters in a route's path and query, by their names."""
    values = _USUAL_PARAMETERS | _OWN_PARAMETERS.get(route, {})
    return {name: value for name, value in values.items() if value is not None}
