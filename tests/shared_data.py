"""Public datasets that live outside the repository. Tests that need them skip without them."""

import os
from pathlib import Path

import pytest

FOLDER = Path(os.environ.get("FITSERVE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


def public_file(name):
    path = FOLDER / name
    if not path.exists():
        stop = pytest.fail if os.environ.get("FITSERVE_TEST_REQUIRE_ALL") else pytest.skip
        stop(f"{name} is not in FITSERVE_TEST_DATA")
    return path
