"""Asks a server through MLServer's codecs and MLflow's client. It runs in their environment."""

import json
import sys

import numpy as np
import pandas as pd
import requests
from mlflow.pyfunc.scoring_server.client import ScoringServerClient
from mlserver.codecs import NumpyRequestCodec, PandasCodec
from mlserver.types import InferenceResponse


def through_mlserver(url, model, codec, payload):
    request = codec.encode_request(payload, use_bytes=False)
    answer = requests.post(f"{url}/v2/models/{model}/infer", data=request.model_dump_json())
    assert answer.ok, answer.text
    return codec.decode_response(InferenceResponse.model_validate_json(answer.text))


def through_mlflow(url, model, payload):
    client = ScoringServerClient("", 0)
    client.url_prefix = f"{url}/models/{model}"
    client.ping()
    return client.invoke(payload).get_predictions("ndarray").tolist()


if __name__ == "__main__":
    url, classifier, rows, plane = sys.argv[1:]
    # MLServer's codec does not know the string type of pandas 3.
    pd.set_option("future.infer_string", False)
    frame, matrix = pd.DataFrame(json.loads(rows)), np.array([[1.0, 2, 3], [4, 0, 0]])
    answers = {
        "mlserver frame": through_mlserver(url, classifier, PandasCodec, frame).to_dict("list"),
        "mlserver array": through_mlserver(url, plane, NumpyRequestCodec, matrix).tolist(),
        "mlflow frame": through_mlflow(url, classifier, frame),
        "mlflow array": through_mlflow(url, plane, matrix),
    }
    print(json.dumps(answers))
