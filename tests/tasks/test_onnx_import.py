"""A damaged ONNX file is refused or answers, and never crashes its reader."""

import random
from collections import Counter

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from service.errors import InvalidError
from service.exchange.exported_file import refusing
from service.exchange.onnx_in import from_onnx
from service.exchange.request import ModelImportRequest
from service.tables.cells import RowCells
from tests.onnx_files import dense_layer, from_sklearn


def test_an_onnx_file_with_a_changed_byte_is_refused_or_answers():
    X = np.random.default_rng(0).normal(size=(40, 2)).astype(np.float32)
    forest = RandomForestClassifier(2, max_depth=2, random_state=0).fit(X, X[:, 0] > 0)
    files = [from_sklearn(forest, X[:1]), dense_layer([[1], [2]]).SerializeToString()]
    rng, outcomes, request = (
        random.Random(0),
        Counter(),
        ModelImportRequest(name="m", columns="a,b"),
    )
    for _ in range(300):
        content = bytearray(rng.choice(files))
        content[rng.randrange(len(content))] = rng.randrange(256)
        try:
            with refusing("It cannot be used"):
                model = from_onnx(bytes(content), request, None)
            assert len(model.predict(RowCells([{"a": 1, "b": -1}] * 2))["predictions"]) == 2
            outcomes["answered"] += 1
        except InvalidError:
            outcomes["refused"] += 1
    assert min(outcomes["refused"], outcomes["answered"]) > 30
