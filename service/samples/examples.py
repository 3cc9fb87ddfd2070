"""The requests that Swagger UI offers. In this order, each runs once the samples are loaded."""

from typing import Any, NamedTuple


class Example(NamedTuple):
    route: str
    """The method and the path, such as `POST /train`."""
    name: str
    summary: str
    body: dict[str, Any] | None
    parameters: dict[str, Any] = {}
    """The values of the parameters in its path and its query."""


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
        {"algorithm": "hmm", "params": {"states": 5}},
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


_CHURN, _SHOP = {"model": "sample-churn"}, {"model": "sample-shop"}
EXAMPLES = [
    *_for_each_task(),
    Example(
        "POST /train",
        "search",
        "Search: the best penalty, by cross-validation",
        {
            "dataset": "sample-churn",
            "algorithm": "logistic_regression",
            "target": "churned",
            "search": {"params": {"l2": [0.1, 1, 10]}},
            "split": {"folds": 5},
        },
    ),
    Example(
        "POST /evaluate",
        "churn",
        "Measure on a dataset; this one has no rows that are new to the model",
        _CHURN | {"dataset": "sample-churn"},
    ),
    Example("POST /diagnose", "churn", "What would improve the churn model", _CHURN),
    Example(
        "PUT /models/{name}/aliases/{alias}",
        "roll_back",
        "Serve the first version",
        {"version": 1},
        {"name": "sample-churn", "alias": "live"},
    ),
    Example(
        "POST /predict/batch",
        "churn",
        "Score every customer",
        _CHURN | {"dataset": "sample-churn", "keep": ["id"]},
    ),
    Example(
        "POST /models/{ref}/sample",
        "visits",
        "Invent three visits",
        {"n": 3, "length": 6, "seed": 1},
        {"ref": "sample-clicks"},
    ),
    Example(
        "POST /models/{ref}/match",
        "parts",
        "Parts that fit a car on one platform",
        {"patterns": [["?part", "fits", "?car"], ["?car", "built_on", "platform1"]], "limit": 5},
        {"ref": "sample-parts"},
    ),
    Example(
        "POST /models/{ref}/query-labels",
        "churn",
        "The closest calls",
        {"dataset": "sample-churn", "n": 5},
        {"ref": "sample-churn"},
    ),
    Example("POST /recommend", "user", "For a known user", _SHOP | {"user": 1, "n": 5}),
    Example(
        "POST /recommend",
        "visitor",
        "For a visitor's basket, in one genre",
        _SHOP | {"history": ["rock-1", "rock-2"], "where": {"genre": "rock"}, "n": 5},
    ),
    Example(
        "POST /recommend",
        "boosted",
        "Without rock, and with recent albums boosted",
        _SHOP
        | {
            "user": 1,
            "where": {"genre": {"not": ["rock"]}},
            "boost": [{"where": {"year": {"gte": 2010}}, "by": 1.5}],
        },
    ),
    Example("POST /similar", "album", "Albums like one", _SHOP | {"item": "jazz-3", "n": 5}),
    Example("POST /recommend/batch", "everyone", "Five albums for each user", _SHOP | {"n": 5}),
    Example(
        "POST /feedback",
        "rating",
        "A user rates an album",
        _SHOP | {"rows": [{"user_id": 1, "item_id": "jazz-3", "rating": 5}]},
    ),
    Example(
        "POST /feedback",
        "outcome",
        "A customer has left",
        _CHURN | {"rows": [_CUSTOMER | {"churned": "yes"}]},
    ),
    Example(
        "POST /feedback",
        "by_id",
        "The outcome of a logged prediction",
        _CHURN | {"rows": [{"churned": "yes"}], "ids": ["customer-17"]},
    ),
    Example("GET /models/{name}/monitor", "week", "The last week", None, {"name": "sample-churn"}),
    Example(
        "GET /models/{name}/predictions",
        "customer",
        "What a customer's row was answered",
        None,
        {"name": "sample-churn", "id": "customer-17"},
    ),
    Example(
        "DELETE /models/{name}/predictions",
        "customer",
        "Erase a customer's logged row",
        None,
        {"name": "sample-churn", "id": ["customer-17"]},
    ),
    Example(
        "PUT /models/{name}/items",
        "sold_out",
        "An album is sold out",
        {"rows": [{"item_id": "rock-7", "available": False}]},
        {"name": "sample-shop"},
    ),
    Example(
        "PUT /models/{name}/schedule",
        "nightly",
        "Retrain every night, if anything is new",
        {"cron": "0 3 * * *", "timezone": "Europe/Paris"},
        {"name": "sample-churn"},
    ),
]
