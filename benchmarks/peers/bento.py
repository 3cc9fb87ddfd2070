"""A BentoML service for a scikit-learn model."""

import os
import pickle
from pathlib import Path

import bentoml
import numpy as np


@bentoml.service(workers=1, logging={"access": {"enabled": False}}, metrics={"enabled": False})
class Model:
    def __init__(self):
        self.estimator = pickle.loads(Path(os.environ["PEER_MODEL"]).read_bytes())

    @bentoml.api(batchable=bool(os.environ["PEER_BATCHING"]), max_batch_size=32)
    async def predict(self, rows: np.ndarray) -> np.ndarray:
        return self.estimator.predict_proba(rows)
