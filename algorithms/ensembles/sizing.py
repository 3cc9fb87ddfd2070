"""What choosing an ensemble's members needs to know of a fitted one, besides its predictions."""

import math

from algorithms.estimator import Estimator
from algorithms.features import Kind
from algorithms.preprocessing.pipeline import Pipeline

# Rough times in microseconds. They are fixed, so that no choice depends on the machine or its load.
_CALL = 1.2
_CALLS_PER_SPARSE_STEP = 80
_TREE_STEP = 0.002
_LEAF_VALUE = 0.0005
_PARAMETER = 0.00006


def row_microseconds(pipeline: Pipeline) -> float:
    """Estimate the time that a fitted pipeline takes for one row, from its size."""
    estimator, has_text = pipeline.estimator, Kind.COUNT in pipeline.features.kinds
    calls = 1 + len(pipeline.steps_) * (_CALLS_PER_SPARSE_STEP if has_text else 1)
    if trees := getattr(estimator, "ensemble_", None):
        depth = 1 + math.log2(trees.leaf_count / len(trees.roots))
        per_tree = _TREE_STEP * depth + _LEAF_VALUE * trees.values.shape[1]
        return float(_CALL * calls + len(trees.roots) * per_tree)
    if network := getattr(estimator, "network_", None):
        calls += len(network.inference_layers)
        return float(_CALL * calls + _PARAMETER * network.stack.multiplications)
    return _CALL * calls + _PARAMETER * float(estimator.parameter_count() or 0)


def stopping_params(estimator: Estimator) -> dict[str, int]:
    """Return the parameters that make another fit end where this one stopped."""
    given, settled = estimator.get_params(), estimator.clone_for_refit().get_params()
    return {
        name: settled[name]
        for name in ("iterations", "stop_after")
        if settled.get(name) != given.get(name)
    }
