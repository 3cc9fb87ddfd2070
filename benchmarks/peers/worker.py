"""Fits an estimator once for each line of its input, and prints the figures as JSON."""

import ctypes
import gc
import json
import os
import re
import sys
import time
import timeit
import traceback
from pathlib import Path

import numpy as np

_WARM_UP_ROWS = 500


def build(expression):
    modules = re.findall(r"([a-z][\w.]*)\.\w+\(", expression)
    return eval(expression, {name.partition(".")[0]: __import__(name) for name in modules})


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def turn(expression, method, X, y, test):
    """Time the fit, the prediction of `test` and that of one row, and measure peak memory."""
    model = build(expression)
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak, VmHWM.
    resident, start = megabytes("VmRSS"), time.perf_counter()
    model.fit(X, y)
    figures = {"fit": time.perf_counter() - start, "MB": megabytes("VmHWM") - resident}
    answer = getattr(model, method)
    start = time.perf_counter()
    answers = answer(test)
    figures["predict"] = time.perf_counter() - start
    if hasattr(model, "n_jobs"):
        model.n_jobs = 1  # Starting threads would cost more than the row.
    figures["row"] = float(np.median(timeit.repeat(lambda: answer(test[:1]), number=1, repeat=9)))
    return figures, answers


def main(expression, method, folder, start):
    # Libraries print to standard output, so the figures go by a copy of it.
    channel = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    X, y, test = (np.load(Path(folder, f"{part}.npy")) for part in ("X", "y", "test"))
    try:
        build(expression)
        if start == "warm":
            turn(expression, method, X[:_WARM_UP_ROWS], y[:_WARM_UP_ROWS], X[:100])
        print("{}", file=channel)
        for _ in sys.stdin:
            figures, answers = turn(expression, method, X, y, test)
            np.save(Path(folder, "answers"), answers)
            print(json.dumps(figures), file=channel)
    except Exception as error:
        traceback.print_exc()
        print(json.dumps({"error": repr(error)}), file=channel)


if __name__ == "__main__":
    main(*sys.argv[1:])
