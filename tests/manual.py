"""Reads the code blocks of the docs, and runs their commands against a test's own server."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from tests.servers import PATIENCE, Server, environment

_ADDRESS = re.compile(r"(?:localhost|127\.0\.0\.1):8000")
_GUIDE = re.compile("README|recipes/|command-line")
_CLIENT_COMMAND = re.compile(r"fitserve (train|predict|recommend|diagnose|demo|models|datasets)\b")
# Installing and starting the service, which the test has done in its own way.
_SETUP = re.compile(
    r"^(make|git|cd|docker|pip|source|export|(\.venv/bin/)?fitserve serve)\b.*\n", re.MULTILINE
)
_PRELUDE = """
set -euo pipefail
curl() { command curl --silent --show-error --fail-with-body --noproxy '*' "$@" && echo; }
"""


@contextmanager
def docs_server(folder):
    """The docs use fixed names, so they get a server of their own."""
    server = Server({"home": folder / "home"})
    try:
        yield server
    finally:
        server.stop()


@dataclass(frozen=True)
class Page:
    """A page of the docs: its path from the repository's root, and its Markdown."""

    path: str
    text: str

    def __str__(self):
        return self.path

    @property
    def python(self):
        return "".join(self._blocks("python"))

    @property
    def commands(self):
        """All shell blocks of a recipe, and those of another guide that use a running service."""
        if not _GUIDE.search(self.path):
            return ""
        return "".join(
            block
            for block in self._blocks("sh")
            if "recipes/" in self.path or _ADDRESS.search(block) or _CLIENT_COMMAND.search(block)
        )

    def _blocks(self, language):
        return re.findall(rf"^```{language}\n(.*?)^```", self.text, re.DOTALL | re.MULTILINE)

    def run_commands(self, server, folder, examples):
        """Run the commands in one shell, and check that they start jobs and that those succeed."""
        _bring_pets(folder)
        before = server.get("/jobs?limit=1").json()["items"]
        script = _SETUP.sub("", self.commands).replace(".venv/bin/", "")
        lines = _run(["bash"], _PRELUDE + script, server, folder, examples).splitlines()
        assert server.get("/jobs?limit=1").json()["items"] != before
        answers = [json.loads(line) for line in lines if line.startswith('{"')]
        for job in (answer for answer in answers if "attempt" in answer):
            ended = server.get(f"/jobs/{job['id']}?wait=300").json()
            assert ended["status"] == "succeeded", ended["error"]

    def run_python(self, server, folder, examples):
        # The page on protocols asks the model that the recipe for clusters makes.
        server.train(server.upload(examples / "customers.csv", "customers"), algorithm="kmeans")
        _run([sys.executable], self.python, server, folder, examples)


def _bring_pets(folder):
    """Make the images that the recipe for images expects its reader to have."""
    for pet, shade in {"cat": 20, "dog": 200}.items():
        (folder / "pets" / pet).mkdir(parents=True)
        for number in range(20):
            Image.new("L", (8, 8), shade + number).save(folder / "pets" / pet / f"{number}.png")
    Image.new("L", (8, 8), 30).save(folder / "new.jpg")


def _run(interpreter, program, server, folder, examples):
    (folder / "examples").symlink_to(examples)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [*interpreter, "-c", _ADDRESS.sub(server.url.removeprefix("http://"), program)],
        cwd=folder,
        env=environment({"url": server.url}) | {"PATH": path},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode == 0, f"{done.stdout[-1000:]}\n{done.stderr[-2000:]}"
    return done.stdout
