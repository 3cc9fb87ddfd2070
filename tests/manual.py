"""Reads the code blocks of the docs, and runs their commands against a test's own server."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from tests.servers import PATIENCE, ROOT, environment

_ADDRESS = re.compile(r"(?:localhost|127\.0\.0\.1):8000")
_CLIENT_COMMAND = re.compile(r"fitserve (train|predict|recommend|diagnose|demo|models|datasets)\b")
# Installing and starting the service, which the test has done in its own way.
_SETUP = re.compile(
    r"^(make|git|cd|docker|pip|source|export|(\.venv/bin/)?fitserve serve)\b.*\n", re.MULTILINE
)
_PRELUDE = """
set -euo pipefail
curl() { command curl --silent --show-error --fail-with-body --noproxy '*' "$@" && echo; }
"""


def blocks(page, language):
    text = (ROOT / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def commands(page):
    """All shell blocks of a recipe, and those of another page that use a running service."""
    return [
        block
        for block in blocks(page, "sh")
        if "recipes/" in page or _ADDRESS.search(block) or _CLIENT_COMMAND.search(block)
    ]


def run_commands(page, server, folder):
    """Run a page's commands in one shell, and give the JSON objects that they printed."""
    script = _SETUP.sub("", "".join(commands(page))).replace(".venv/bin/", "")
    lines = _run(["bash"], _PRELUDE + script, server, folder).splitlines()
    return [json.loads(line) for line in lines if line.startswith('{"')]


def run_python(page, server, folder):
    _run([sys.executable], "".join(blocks(page, "python")), server, folder)


def _run(interpreter, program, server, folder):
    (folder / "examples").symlink_to(ROOT / "examples")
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
