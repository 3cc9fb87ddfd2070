"""Estimators with few trees and rounds, for tests of what holds at any size."""

from algorithms import catalogue
from algorithms.parameters import parameter_model

OUTPUTS = {
    "regression": "values",
    "classification": "probabilities",
    "multilabel": "probabilities",
    "clustering": "assign",
    "projection": "project",
    "anomaly": "scores",
}
_SMALL = {"trees": 8, "iterations": 8, "restarts": 2}


def quick(name, task, width):
    owner = catalogue.lookup(name, task)
    params = {key: _SMALL[key] for key in _SMALL.keys() & parameter_model(owner).model_fields}
    if name == "cnn":
        params["shape"] = [1, width, 1]
    return owner.build(params)
