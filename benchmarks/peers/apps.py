"""FastAPI in front of ONNX Runtime or implicit. They take and give the same JSON as fitserve."""

import os
import pickle
from operator import itemgetter
from pathlib import Path

import numpy as np
import orjson
from fastapi import FastAPI, Request, Response
from pydantic import BaseModel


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


def lightgbm():
    """A hand-written route for objects, with a dictionary of codes for each category."""
    app, (booster, codes) = FastAPI(), pickle.loads(Path(os.environ["PEER_MODEL"]).read_bytes())

    @app.post("/predict")
    async def predict(request: Request):
        rows = [
            [levels.get(row[name]) if levels else row[name] for name, levels in codes.items()]
            for row in orjson.loads(await request.body())["rows"]
        ]
        positive = booster.predict(np.array(rows, float), num_threads=1)
        return _json({"predictions": positive > 0.5, "probabilities": positive})

    return app


def implicit():
    app, fitted = FastAPI(), pickle.loads(Path(os.environ["PEER_MODEL"]).read_bytes())

    @app.post("/recommend")
    async def recommend(request: Request):
        user = orjson.loads(await request.body())["user"]
        items, scores = fitted.model.recommend(user, fitted.seen[user], N=10)
        pairs = zip(items.tolist(), scores.tolist(), strict=True)
        return _json({"recommendations": [{"item": item, "score": at} for item, at in pairs]})

    return app
