"""A small model of each task, and rows to ask it about."""

from service.samples.tables import as_csv
from tests.servers import unique

_CUSTOMERS = [
    {"visits": 15, "basket": 45.25, "items": 5, "discount": 0.5},
    {"visits": 2, "basket": None, "items": 1, "discount": 0.0},
]

TASKS = {
    "classification": (
        "churn",
        {"algorithm": "logistic_regression", "target": "churned"},
        [
            {"plan": "premium", "months": 26, "fee": 67.3},
            {"plan": "basic", "months": 2, "fee": None},
            {"plan": None, "months": 1, "fee": 99.5},
        ],
    ),
    "regression": (
        "houses",
        {"algorithm": "linear_regression", "target": "price"},
        [
            {"area": 156, "rooms": 6, "age": 53, "district": "centre"},
            {"area": 94, "rooms": 2, "age": 38, "district": "harbour"},
        ],
    ),
    "multilabel": (
        "tickets",
        {"algorithm": "logistic_regression", "target": ["billing", "bug", "urgent"]},
        [{"text": 'Café: the "invoice" is wrong, we need this today'}, {"text": "Good morning"}],
    ),
    "clustering": ("customers", {"algorithm": "kmeans", "params": {"clusters": 3}}, _CUSTOMERS),
    "anomaly": ("customers", {"algorithm": "gaussian_anomaly"}, _CUSTOMERS),
    "projection": ("customers", {"algorithm": "pca", "params": {"components": 2}}, _CUSTOMERS),
    "recommendation": (
        "shop",
        {"algorithm": "collaborative_filtering"},
        [{"user_id": 1, "item_id": "soul-1"}, {"user_id": 2, "item_id": "jazz-18"}],
    ),
    "sequence": (
        "clicks",
        {"algorithm": "hmm", "params": {"states": 2}},
        [{"observations": ["home", "search", "product"]}, {"observations": ["home", "search"]}],
    ),
    "inference": (
        "orders",
        {"algorithm": "markov_network", "ignore": ["postage"]},
        [
            {"country": "US", "currency": None, "carrier": "air"},
            {"country": None, "currency": "EUR", "carrier": "road"},
        ],
    ),
    "link_prediction": (
        "parts",
        {"algorithm": "knowledge_graph"},
        [
            {"head": "part0", "relation": "fits", "tail": "car0"},
            {"head": "part1", "relation": "fits", "tail": None},
        ],
    ),
    "policy": (
        "offers",
        {"algorithm": "contextual_bandit"},
        [{"device": "phone"}, {"device": "desktop"}],
    ),
}


def train_for(server, task):
    """A model of the task, named like its dataset."""
    table, body, _ = TASKS[task]
    return server.train(server.upload(as_csv(table), unique(table)), **body)


def rows_for(task):
    return TASKS[task][2]
