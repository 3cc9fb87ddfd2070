"""Metrics of predicted numbers."""

import numpy as np

from algorithms.arrays import Floats


def regression_metrics(y: Floats, predicted: Floats) -> dict[str, float | None]:
    """`rmse`, `mae` and `r2`, which a target that never varies leaves undefined."""
    if not len(y):
        return dict.fromkeys(("rmse", "mae", "r2"))
    errors = np.abs(np.subtract(y, predicted, dtype=float))
    squared, variance = float(np.square(errors).mean()), float(np.var(y - y[0]))
    return {
        "rmse": squared**0.5,
        "mae": float(errors.mean()),
        "r2": 1 - squared / variance if variance else None,
    }
