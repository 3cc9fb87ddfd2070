"""The benchmarks run, and their verdicts follow from their figures. Nothing here judges a time."""

import subprocess
import sys

import pytest

from benchmarks.comparison import Comparison, failure
from tests.servers import PATIENCE, ROOT


def test_a_smoke_run_prints_a_row_for_each_piece_of_work():
    command = [sys.executable, "-m", "benchmarks", "--smoke", "--ours", "train.lda"]
    ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=PATIENCE)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    rows = [line.split(" | ") for line in ended.stdout.splitlines()[2:]]
    assert {row[1] for row in rows} == {"fit 1,000 × 50", "predict 10,000", "predict 1"}
    assert float(rows[0][8].removeprefix("accuracy ")) > 0.6


@pytest.mark.parametrize(
    ("theirs", "verdict"),
    [
        ({"s": 2.5, "accuracy": 0.904}, "met"),
        ({"s": 1.5, "accuracy": 0.9}, "MISSED"),
        ({"s": 2.5, "accuracy": 0.91}, "met, but MISSED accuracy"),
        (failure(ImportError("no such module")), "peer failed: ImportError: no such module"),
    ],
)
def test_a_goal_is_met_only_by_speed_at_equal_quality(theirs, verdict):
    ours = {"s": 1.0, "accuracy": 0.9}
    assert Comparison("fit", "s", ours, "peer", theirs, 2, ("accuracy",)).verdict == verdict
