"""A small record shop whose customers each like one genre."""

import numpy as np

from tests.servers import unique

GENRES = ("jazz", "rock", "folk")
ALBUMS = {
    "item_id": [f"{GENRES[number % 3]}-{number}" for number in range(45)],
    "genre": [GENRES[number % 3] + ("|live" if number < 6 else "") for number in range(45)],
    "year": [1990 + number % 5 for number in range(45)],
}


def ratings(users=90):
    """User n rates 5 in the genre n mod 3, and 1 in the others."""
    rng = np.random.default_rng(0)
    pairs = [(user, item) for user in range(users) for item in rng.permutation(45)[:18].tolist()]
    return {
        "user_id": [user for user, _ in pairs],
        "item_id": [ALBUMS["item_id"][item] for _, item in pairs],
        "rating": [5 if user % 3 == item % 3 else 1 for user, item in pairs],
    }


def seen_by(user):
    table = ratings()
    return {item for who, item in zip(*list(table.values())[:2], strict=True) if who == user}


def open_shop(server, algorithm="implicit_als", **request):
    """Train a recommender under a new name."""
    items, name = server.upload(ALBUMS)["ref"], unique("shop")
    dataset = server.upload(ratings(), name)
    return server.train(dataset, algorithm=algorithm, items=items, **request)


def ask(server, model, path="/recommend", **body):
    return server.checked(server.post(path, json={"model": model, **body}), 200)


def items_of(answer):
    return [entry["item"] for entry in answer["recommendations"]]


def genres_of(answer):
    return {item.partition("-")[0] for item in items_of(answer)}
