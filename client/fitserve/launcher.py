"""Starts the service's programs so that no module of the user's hides one of theirs.

A project may have a package of its own named `service` or `algorithms`, so the `fitserve` command
and its job processes begin here, under the one name that is surely ours.
"""

import os
import runpy
import sys

_HERE = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))  # noqa: PTH120
# A wheel installs the service beside this package. A checkout has it one folder higher.
_OWN_FOLDERS = (_HERE, _HERE.removesuffix(f"{os.sep}client"))


def command(module: str) -> list[str]:
    """Return the command line that runs a module of the service in a new process."""
    return [sys.executable, "-P", "-m", "fitserve.launcher", module]


def main(module: str = "service.cli") -> None:
    """Move the folders of PYTHONPATH to the end of the search path, and run a module."""
    given = os.environ.get("PYTHONPATH")
    folders = {os.path.realpath(folder) for folder in given.split(os.pathsep)} if given else set()
    foreign = folders.difference(_OWN_FOLDERS)
    sys.path.sort(key=lambda folder: os.path.realpath(folder) in foreign)
    runpy.run_module(module, run_name="__main__")


if __name__ == "__main__":
    main(sys.argv.pop(1))
