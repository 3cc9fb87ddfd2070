"""Runs every algorithm once on a throwaway service, which compiles and caches its kernels."""

import base64
import io
import os
import random
import subprocess
import tempfile
from collections.abc import Iterator
from typing import Any

import httpx
from PIL import Image

from fitserve import launcher

_OPTIONS = ("explain", "reconstruct", "posteriors", "next")
_COLUMNS = {"features": ["a", "b", "kind"]}
_REQUESTS: dict[str, dict[str, Any]] = {
    "regression": _COLUMNS | {"target": "amount"},
    "classification": _COLUMNS | {"target": "label"},
    "clustering": _COLUMNS,
    "projection": _COLUMNS,
    "anomaly": _COLUMNS,
    "recommendation": {},
    "sequence": {"columns": {"sequence": "user", "observation": "kind"}},
    "inference": {"features": ["kind", "label"]},
    "link_prediction": {"columns": {"head": "user", "relation": "kind", "tail": "item"}},
    "policy": {"columns": {"action": "kind", "reward": "rating"}},
}
_SPECIAL: dict[str, dict[str, Any]] = {
    "cnn": {"features": ["image"]},
    "lda": {"target": "label"},
    "content_based": {"items": "items"},
    "contextual_bandit": {"features": ["a", "b"]},
    "q_learning": {
        "columns": {"action": "kind", "reward": "rating", "state": "user", "next_state": "friend"}
    },
}


def warm_up() -> Iterator[tuple[str, str | None]]:
    """Yield the name of each algorithm and task once it has run, with its error if it had one."""
    command = [*launcher.command("service.cli"), "serve", "--port=0", "--workers=1"]
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("FITSERVE_")}
    with tempfile.TemporaryDirectory() as home:
        settings = inherited | {"FITSERVE_HOME": home, "FITSERVE_LOG_LEVEL": "error"}
        with subprocess.Popen(command, env=settings, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                url = next(word for word in server.stdout.readline().split() if "://" in word)
                with httpx.Client(base_url=url, timeout=None, trust_env=False) as client:
                    yield from _train_all(client)
            finally:
                server.terminate()


def usual_request(algorithm: str, task: str) -> dict[str, Any]:
    """Return a `/train` body without its `dataset`, which must have the columns of `_rows`."""
    body = {"algorithm": algorithm, "task": task} | _REQUESTS[task] | _SPECIAL.get(algorithm, {})
    if (algorithm, task) == ("averaging", "classification"):
        body["params"] = {"smoothing": 0.001}  # Calibration, which `auto` uses, has a kernel.
    return body


def _train_all(client: httpx.Client) -> Iterator[tuple[str, str | None]]:
    items = [{"item": f"i{number}", "genre": "xyz"[number % 3]} for number in range(30)]
    client.post("/datasets?name=items", json=items).raise_for_status()
    client.post("/datasets?name=table&types=image:image", json=_rows()).raise_for_status()
    for algorithm in client.get("/algorithms").raise_for_status().json()["items"]:
        for task in (task for task in algorithm["tasks"] if task in _REQUESTS):
            name = f"{algorithm['name']}-{task}"
            body = usual_request(algorithm["name"], task) | {"dataset": "table", "name": name}
            job = client.post("/train?wait=3600", json=body).json()
            yield name, job.get("error") or job.get("detail") or _predict(client, name)


def _predict(client: httpx.Client, name: str) -> str | None:
    """Predict with each option, since some have their own kernels. Return any server error."""
    example = client.get(f"/models/{name}").raise_for_status().json()["example"]
    answers = [client.post("/predict", json=example | {option: True}) for option in _OPTIONS]
    answers.append(client.post(f"/models/{name}/sample", json={}))
    return next((answer.json()["detail"] for answer in answers if answer.is_server_error), None)


def _rows() -> list[dict[str, Any]]:
    rng, rows = random.Random(0), []
    for _ in range(300):
        a, b, picture = rng.gauss(), rng.gauss(), io.BytesIO()
        Image.frombytes("L", (8, 8), rng.randbytes(64)).save(picture, "png")
        row = {
            "a": a,
            "b": b,
            "kind": rng.choice("pqr"),
            "amount": a + 2 * b + rng.gauss(),
            "label": "yes" if a + b + rng.gauss() > 0 else "no",
            "user": f"u{rng.randrange(20)}",
            "friend": f"u{rng.randrange(20)}",
            "item": f"i{rng.randrange(30)}",
            "rating": rng.randint(1, 5),
            "image": base64.b64encode(picture.getvalue()).decode(),
        }
        rows.append(row)
    return rows
