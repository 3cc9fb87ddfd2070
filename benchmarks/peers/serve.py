"""The peers' servers: `python -m benchmarks.peers.serve prepare|PORT SERVER MODEL FOLDER`.

The folder holds the training rows. `prepare` leaves the fitted model beside them, once.
"""

import json
import os
import pickle
import socket
import sys
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.peers import words

HOST = "127.0.0.1"


def boosted(categories, X, y, **params):
    import lightgbm

    rows = lightgbm.Dataset(X, y, categorical_feature=categories)
    return lightgbm.train(params | {"verbose": -1}, rows)


def fitted(model, folder):
    X, y = np.load(folder / "X.npy"), np.load(folder / "y.npy")
    if model in ("lightgbm", "conformal"):
        codes = json.loads((folder / "codes.json").read_text())
        boost = partial(boosted, [at for at, levels in enumerate(codes.values()) if levels])
        if model == "lightgbm":
            return boost(X, y, objective="binary"), codes
        held_out = np.arange(len(y)) % 5 == 0
        booster = boost(X[~held_out], y[~held_out])
        X, errors = X[held_out], np.abs(y - booster.predict(X))[held_out]
        scale = boost(X[::2], errors[::2], objective="poisson", num_leaves=4, num_iterations=40)
        return booster, scale, np.quantile(errors[1::2] / scale.predict(X[1::2]), 0.9), codes
    if model == "words":
        return words.fit(X, y)
    if model == "als":
        from implicit.als import AlternatingLeastSquares

        from benchmarks.peers.adapters import Implicit

        (recommender := Implicit(AlternatingLeastSquares(64, 100, alpha=11))).fit(X, y)
        return recommender
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.linear_model import LogisticRegression

    if model == "logistic":
        return LogisticRegression().fit(X, y)
    return RandomForestClassifier(n_jobs=-1, random_state=0).fit(X, y).set_params(n_jobs=None)


def model_path(model, folder):
    return folder / f"{model}.{Path(sys.prefix).name}"


def prepare(server, model, folder):
    if (path := model_path(model, folder)).exists():
        return
    estimator = fitted(model, folder)
    if server == "mlflow":
        import mlflow.sklearn

        options = {"pyfunc_predict_fn": "predict_proba", "serialization_format": "cloudpickle"}
        mlflow.sklearn.save_model(estimator, path, pip_requirements=[], **options)
    elif server in ("typed", "tuned"):
        from skl2onnx import to_onnx

        row = np.zeros((1, estimator.n_features_in_), np.float32)
        path.write_bytes(to_onnx(estimator, row, options={"zipmap": False}).SerializeToString())
    else:
        path.write_bytes(pickle.dumps(estimator))


def serve(port, server, model, folder):
    os.environ["PEER_MODEL"] = path = str(model_path(model, folder))
    server, _, batching = server.partition("+")
    if server == "mlserver":
        run_mlserver(port, path, bool(batching))
    elif server == "bentoml":
        os.environ |= {"PEER_BATCHING": batching, "BENTOML_HOME": str(Path.cwd())}
        execute("bentoml", "serve", "benchmarks.peers.bento:Model", "--host", HOST, "--port", port)
    elif server == "mlflow":
        # What `mlflow models serve` runs, less its access log.
        os.environ |= {"__pyfunc_model_path__": path}
        run_uvicorn(port, "mlflow.pyfunc.scoring_server.app:app")
    else:
        run_uvicorn(port, f"benchmarks.peers.apps:{server}", "--factory")


def run_uvicorn(port, *app):
    execute("uvicorn", *app, "--host", HOST, "--port", port, "--no-access-log")


def run_mlserver(port, path, batching):
    with socket.create_server((HOST, 0)) as spare:
        grpc_port = spare.getsockname()[1]
    settings = {"host": HOST, "http_port": int(port), "grpc_port": grpc_port, "debug": False}
    settings |= {"parallel_workers": 0, "metrics_endpoint": None, "gzip_enabled": False}
    model = {"name": "model", "implementation": "mlserver_sklearn.SKLearnModel"}
    model |= {"parameters": {"uri": path, "extra": {"predict_fn": "predict_proba"}}}
    if batching:
        model |= {"max_batch_size": 32, "max_batch_time": 0.002}
    Path("settings.json").write_text(json.dumps(settings))
    Path("model-settings.json").write_text(json.dumps(model))
    execute("mlserver", "start", ".")


def execute(program, *arguments):
    os.execv(Path(sys.executable).with_name(program), [program, *arguments])


if __name__ == "__main__":
    action, *details = *sys.argv[1:4], Path(sys.argv[4])
    prepare(*details) if action == "prepare" else serve(action, *details)
