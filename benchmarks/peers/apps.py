"""Hand-written FastAPI routes, which take and give the same JSON as fitserve."""

import os
import pickle
from math import exp
from operator import itemgetter
from pathlib import Path

import numpy as np
import orjson
from fastapi import FastAPI, Request, Response
from pydantic import BaseModel

from benchmarks.peers.words import probability


def _classifier():
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(os.environ["PEER_MODEL"], options)
    cells = itemgetter(*(f"x{column}" for column in range(session.get_inputs()[0].shape[1])))

    def classify(rows):
        rows = list(map(cells, rows)) if isinstance(rows[0], dict) else rows
        return session.run(None, {"X": np.array(rows, np.float32)})

    return classify


def _json(body):
    content = orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY)
    return Response(content, media_type="application/json")


class Rows(BaseModel):
    rows: list[list[float]] | list[dict[str, float]]


class Prediction(BaseModel):
    predictions: list[int]
    probabilities: list[list[float]]


def typed():
    app, classify = FastAPI(), _classifier()

    @app.post("/predict")
    async def predict(body: Rows) -> Prediction:
        labels, chances = classify(body.rows)
        return Prediction(predictions=labels.tolist(), probabilities=chances.tolist())

    return app


def tuned():
    app, classify = FastAPI(), _classifier()

    @app.post("/predict")
    async def predict(request: Request):
        labels, chances = classify(orjson.loads(await request.body())["rows"])
        return _json({"predictions": labels, "probabilities": chances})

    return app


def _route(answer):
    """Make an app whose one route calls `answer` with the pickled model and the request's rows."""
    app, model = FastAPI(), pickle.loads(Path(os.environ["PEER_MODEL"]).read_bytes())

    @app.post("/predict")
    async def predict(request: Request):
        return _json(answer(model, orjson.loads(await request.body())["rows"]))

    return app


def _coded(rows, codes):
    """Make a matrix of objects, with a dictionary of codes for each category."""
    cells = [
        [levels.get(row[name]) if levels else row[name] for name, levels in codes.items()]
        for row in rows
    ]
    return np.array(cells, float)


def lightgbm():
    def answer(model, rows):
        booster, codes = model
        positive = booster.predict(_coded(rows, codes), num_threads=1)
        return {"predictions": positive > 0.5, "probabilities": positive}

    return _route(answer)


def contributions():
    """One call of LightGBM gives the Shapley values, and their sum gives the probability."""

    def answer(model, rows):
        booster, codes = model
        parts = booster.predict(_coded(rows, codes), pred_contrib=True, num_threads=1).tolist()
        positive = [1 / (1 + exp(-sum(row))) for row in parts]
        return {
            "predictions": [one > 0.5 for one in positive],
            "probabilities": positive,
            "contributions": [dict(zip(codes, row, strict=False)) for row in parts],
            "base": [row[-1] for row in parts],
        }

    return _route(answer)


def conformal():
    """As in fitserve, a small second model scales each row's interval."""

    def answer(model, rows):
        booster, scale, quantile, codes = model
        middle = booster.predict(X := _coded(rows, codes), num_threads=1)
        reach = quantile * scale.predict(X, num_threads=1)
        return {"predictions": middle, "lower": middle - reach, "upper": middle + reach}

    return _route(answer)


def words():
    def answer(model, rows):
        positive = [probability(model, row) for row in rows]
        return {"predictions": [one > 0.5 for one in positive], "probabilities": positive}

    return _route(answer)


def implicit():
    app, fitted = FastAPI(), pickle.loads(Path(os.environ["PEER_MODEL"]).read_bytes())

    @app.post("/recommend")
    async def recommend(request: Request):
        user = orjson.loads(await request.body())["user"]
        items, scores = fitted.model.recommend(user, fitted.seen[user], N=10)
        pairs = zip(items.tolist(), scores.tolist(), strict=True)
        return _json({"recommendations": [{"item": item, "score": at} for item, at in pairs]})

    return app
