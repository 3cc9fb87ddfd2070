"""The models of the release fixture: for each name, its `/train` body and the rows to ask it."""

from tests.release import tables

NUMBERS = ["a", "b", "c", "size"]
MIXED = [*NUMBERS, "colour", "member"]
DATES = ["a", "day", "placed", "placed_west", "placed_anywhere"]
ORDERS = [
    *tables.orders(4, seed=9),
    dict.fromkeys(tables.orders(1, seed=9)[0]),
    tables.orders(1, seed=8)[0] | {"colour": "mauve", "town": "TOWN-7", "note": "unheard of words"},
    # A time without an offset where training had one, and the other way round.
    tables.orders(1, seed=7)[0]
    | {"placed": "2024-03-01T23:30:00-07:00", "placed_west": "2024-03-01T23:30:00"},
]

_ORDERS = {"dataset": "orders:1", "features": MIXED}
_FACTS = [
    {"head": "part0", "relation": "fits", "tail": "car0"},
    {"head": "part1", "relation": "fits", "tail": None},
    {"head": None, "relation": "built_on", "tail": "platform1"},
]
_PAIRS = [{"user_id": user, "item_id": "soul-1"} for user in (1, 2, 3, 999)]
_PAGES = [{"observations": ["home", "search", None, "cart"]}, {"observations": ["pay", "help"]}]
_FIELDS = [
    {"country": "US", "currency": None, "carrier": None, "postage": None},
    {"country": None, "currency": "EUR", "carrier": "road", "postage": 5.5},
]
_MACHINES = [{"level": level, "wear": level + 0.4} for level in range(4)]

# For each task, the fields of `/train` and the rows to ask about.
_TASKS = {
    "regression": (_ORDERS | {"target": "amount"}, ORDERS),
    "classification": (_ORDERS | {"target": "label"}, ORDERS),
    "multilabel": (_ORDERS | {"target": ["big", "red"]}, ORDERS),
    "clustering": (_ORDERS, ORDERS),
    "projection": (_ORDERS, ORDERS),
    "anomaly": (_ORDERS, ORDERS),
    "recommendation": ({"dataset": "ratings", "items": "albums"}, _PAIRS),
    "sequence": ({"dataset": "clicks"}, _PAGES),
    "inference": ({"dataset": "shipments"}, _FIELDS),
    "link_prediction": ({"dataset": "parts"}, _FACTS),
    "policy": ({"dataset": "machines", "features": ["level"]}, _MACHINES),
}
_NETWORK = {"hidden": [6], "iterations": 8}
_SMALL_PARAMS = {
    "random_forest": {"trees": 4, "max_depth": 5},
    "gradient_boosting": {"iterations": 8, "leaves": 6},
    "isolation_forest": {"trees": 6, "sample_size": 64},
    "bagging": {"bags": 3},
    "mlp": _NETWORK,
    "autoencoder": _NETWORK,
    "rbf_network": {"clusters": 8},
    "cnn": {"iterations": 3, "layers": [{"type": "convolution", "filters": 2}, {"type": "relu"}]},
    "collaborative_filtering": {"factors": 4},
    "implicit_als": {"factors": 4},
    "item_neighbors": {"neighbors": 10},
    "hmm": {"states": 3},
    "knowledge_graph": {"factors": 6, "iterations": 20},
}
_EVERY_LAYER = [
    {"type": "noise"},
    {"type": "convolution", "filters": 4, "size": 3},
    {"type": "batch_norm"},
    {"type": "relu"},
    {"type": "local_response_norm", "size": 3},
    {"type": "max_pool"},
    {"type": "convolution", "filters": 3, "size": 2, "stride": 2, "padding": 0},
    {"type": "tanh"},
    {"type": "dense", "units": 8},
    {"type": "maxout"},
    {"type": "dropout", "rate": 0.2},
    {"type": "sigmoid"},
]


def training(algorithm, task, rows=None, params=None, **fields):
    """The body of a small training, and the rows to ask the model about."""
    usual, usual_rows = _TASKS[task]
    params = _SMALL_PARAMS.get(algorithm, {}) | (params or {})
    body = usual | {"algorithm": algorithm, "task": task, "params": params} | fields
    return {name: value for name, value in body.items() if value != ...}, rows or usual_rows


def _classifier(algorithm="logistic_regression", **fields):
    return training(algorithm, "classification", **fields)


def _regressor(algorithm="linear_regression", **fields):
    return training(algorithm, "regression", **fields)


def catalogue_trainings(algorithms):
    """One training for each pair of an algorithm and a task that `GET /algorithms` lists."""
    needs = {
        "lda-projection": {"target": "grade"},
        "self_training-classification": {"target": "rare_label"},
        "label_spreading-classification": {"target": "rare_label"},
        "cnn-classification": {"features": NUMBERS},
        "cnn-multilabel": {"features": NUMBERS},
    }
    return {
        (name := f"{entry['name']}-{task}"): training(entry["name"], task, **needs.get(name, {}))
        for entry in algorithms
        if entry["name"] != "auto"
        for task in entry["tasks"]
    }


_IMAGES = {"dataset": "bars", "features": ..., "rows": tables.image_rows(seed=2)}
_MANY_TOWNS = {"dataset": "many-orders", "features": ["a", "town", "code"]}
_TEXT = {"features": ["a", "colour", "note"]}

# Trainings that store something which the catalogue's defaults do not. `...` leaves a field out.
VARIANTS = {
    "auto-classification": _classifier("auto"),
    "auto-regression": _regressor("auto", features=["a", "b", "colour"]),
    "auto-recommendation": training("auto", "recommendation"),
    "searched": _classifier(search={"params": {"l2": [0.1, 10]}}, split={"folds": 3}),
    "weighted-average": _classifier(
        "averaging", params={"members": ["naive_bayes", "lda", "svm"], "weights": [1, 2, 3]}
    ),
    "bagged-linear": _regressor("bagging", params={"base": "linear_regression"}),
    "select-filter": _regressor(preprocess={"select": {"k": 3}}),
    "select-default": _regressor(preprocess={"select": {}}),
    "select-forward": _classifier(preprocess={"select": {"method": "forward", "k": 2}}),
    "select-l1": _classifier(preprocess={"select": {"method": "l1"}}),
    "select-words": _classifier(preprocess={"select": {"k": 6, "score": "chi2"}}, **_TEXT),
    "pca-step": _classifier(preprocess={"pca": 3}),
    "polynomial": _regressor(preprocess={"polynomial": 3}),
    "sqrt": _regressor(preprocess={"sqrt": True, "scale": "range"}),
    "every-step": _classifier(
        preprocess={"polynomial": 2, "sqrt": True, "pca": 0.95, "select": {"k": 4}}
    ),
    "steps-before-trees": _regressor("random_forest", preprocess={"polynomial": 2, "pca": 4}),
    "unscaled": training("kmeans", "clustering", preprocess={"scale": "none"}, split=None),
    "threshold-fixed": _classifier(threshold=0.9, positive="no"),
    "threshold-recall": _classifier("gradient_boosting", threshold={"recall": 0.95}),
    "threshold-f1": training("gaussian_anomaly", "anomaly", target="failed", threshold="f1"),
    "threshold-share": training("isolation_forest", "anomaly", threshold={"share": 0.4}),
    "full-covariance": training("gaussian_anomaly", "anomaly", params={"covariance": "full"}),
    "chained": training("logistic_regression", "multilabel", chain=True),
    "boolean-target": _classifier(target="member", features=["a", "b", "amount"]),
    "softmax": _classifier(target="grade"),
    "one-vs-all": _classifier(target="grade", params={"multiclass": "one_vs_all"}),
    "three-class-boosting": _classifier("gradient_boosting", target="grade"),
    "three-class-svm": _classifier("svm", target="grade", params={"kernel": "polynomial"}),
    "linear-svm": _classifier("svm", params={"kernel": "linear"}),
    "landmark-svm": _classifier("svm", params={"kernel": "gaussian", "landmarks": 12}),
    "lda-threshold": _classifier("lda", params={"rule": "threshold"}),
    "id3": _classifier("decision_tree", params={"method": "id3", "max_depth": 3}),
    "c45": _classifier("decision_tree", params={"method": "c45", "pruning": "reduced_error"}),
    "lasso": _regressor(params={"l1": 20}),
    "adam": _regressor(params={"solver": "adam", "iterations": 20}, refit=False),
    "deep-mlp": _classifier(
        "mlp",
        target="grade",
        params={"hidden": [6, 4], "activation": "maxout", "batch_norm": True, "dropout": 0.1},
    ),
    "dates": _regressor(features=DATES),
    "dates-boosting": _regressor("gradient_boosting", features=DATES, split={"time": "placed"}),
    "dates-anomaly": training("gaussian_anomaly", "anomaly", features=DATES),
    "dates-projection": training("pca", "projection", features=["a", "placed_west", "note"]),
    "text": _classifier(**_TEXT),
    "text-bayes": _classifier("naive_bayes", **_TEXT),
    "text-forest": _classifier("random_forest", **_TEXT),
    "text-mlp": _classifier("mlp", **_TEXT),
    "towns": _classifier(**_MANY_TOWNS),
    "towns-boosting": _regressor("gradient_boosting", **_MANY_TOWNS),
    "towns-forest": _classifier("random_forest", target="grade", **_MANY_TOWNS),
    "towns-grouped": _classifier("decision_tree", split={"group": "town"}, **_MANY_TOWNS),
    "images": _classifier("cnn", params={"layers": _EVERY_LAYER, "flip": True}, **_IMAGES),
    "images-linear": _classifier(**_IMAGES),
    "german": _regressor(
        dataset="german",
        target="umsatz",
        features=...,
        rows=[
            {"preis": "1.234,50 €", "rabatt": "12%", "datum": "01/02/2024", "lager": -999},
            {"preis": 1234.5, "rabatt": 12, "datum": "2024-02-01", "lager": "8"},
        ],
    ),
    "workbook": _regressor(
        dataset="workbook",
        target="units",
        features=...,
        rows=[{"discount": 0.12, "sold": "2024-05-05", "region": "N"}],
    ),
    "gaussian-hmm": training(
        "hmm",
        "sequence",
        dataset="readings",
        columns={"observation": "load"},
        features=["delay"],
        params={"states": 2, "covariance": "full"},
        rows=[{"observations": [[0.1, 0.2], [3.2, -2.0], None, [2.5, -1.0]]}],
    ),
    "tagger": training(
        "hmm",
        "sequence",
        dataset="readings",
        columns={"observation": "said", "state": "regime"},
        params={"states": None},
        rows=[{"observations": ["thanks", "Broken", "unheardly", "late"]}],
    ),
    "given-hmm": training(
        "hmm",
        "sequence",
        dataset=...,
        params={
            "states": None,
            "initial": [0.9, 0.1],
            "transitions": [[0.95, 0.05], [0.2, 0.8]],
            "emissions": [[0.98, 0.02], [0.3, 0.7]],
            "symbols": ["ok", "timeout"],
        },
        rows=[{"observations": ["ok", "timeout", "timeout"]}],
    ),
    "loopy-network": training(
        "markov_network",
        "inference",
        params={
            "method": "loopy",
            "cliques": [["country", "carrier"], ["carrier", "currency"], ["currency", "country"]],
        },
    ),
    "given-network": training(
        "markov_network",
        "inference",
        dataset=...,
        params={"factors": [{"variables": ["down", "slow"], "table": [[9, 1], [0.1, 0.9]]}]},
        rows=[{"down": None, "slow": 1}],
    ),
    "transe": training("knowledge_graph", "link_prediction", params={"method": "transe"}),
    "fitted-q": training(
        "q_learning", "policy", features=["wear"], params={"trees": 2, "iterations": 5}
    ),
    "linucb": training(
        "contextual_bandit", "policy", features=["wear"], params={"method": "linucb"}
    ),
    "clicks-only": training("implicit_als", "recommendation", dataset="views", items=...),
    "content-clicks": training("content_based", "recommendation", dataset="views"),
}
