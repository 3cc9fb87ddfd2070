"""Runs a test command on a Postgres server of its own: `python -m tests.on_postgres make test`."""

import os
import subprocess
import sys
from contextlib import closing

from tests.postgres import Postgres

if __name__ == "__main__":
    with closing(Postgres()) as server:
        environment = os.environ | {"FITSERVE_TEST_POSTGRES": server.url}
        sys.exit(subprocess.call(sys.argv[1:], env=environment))
