"""The built wheels work from another folder, inside a project that has packages of our names."""

import os
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from importlib.metadata import PathDistribution

import pytest

from tests.servers import ROOT, Server
from tests.service.lines import slope_of, train_line

pytestmark = pytest.mark.slow

_PROGRAM = """
import asyncio, importlib.util, sys
import service
from fitserve import AsyncClient, Client, NotFoundError
assert service.OWNER == "the user" and not importlib.util.find_spec("numpy")
with Client(sys.argv[1]) as client:
    print(round(client.predict(sys.argv[2], {"x": 1})["predictions"][0], 2))
try:
    asyncio.run(AsyncClient(sys.argv[1]).model("absent"))
except NotFoundError as error:
    print(error.status)
"""


def run(*command, **options):
    plain = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, env=plain, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """The service's wheel and the client's."""
    folder = tmp_path_factory.mktemp("wheels")
    options = "--no-deps", "--no-build-isolation", "--wheel-dir", folder
    run(sys.executable, "-m", "pip", "wheel", *options, ROOT, ROOT / "client")
    return [next(folder.glob(f"{name}-*.whl")) for name in ("fitserve", "fitserve_client")]


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    for package in ("service", "algorithms", "migrations", "typer", "queue"):
        (folder / package).mkdir()
        (folder / package / "__init__.py").write_text('OWNER = "the user"')
    return folder


def installed(wheel, folder):
    """Install a wheel without its requirements in a new environment, and give its site-packages."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    run(sys.executable, "-m", "pip", "--python", folder, "install", "--no-deps", wheel)
    return next(folder.glob("lib/*/site-packages"))


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist() if "dist-info" not in name}


def test_the_services_wheel_holds_the_clients_and_two_more_packages(wheels):
    service, client = map(contents, wheels)
    assert {name.split("/")[0] for name in service} == {"algorithms", "fitserve", "service"}
    assert client == {name: text for name, text in service.items() if name.startswith("fitserve/")}
    assert "fitserve/py.typed" in client
    own = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    about = PathDistribution(
        zipfile.Path(wheels[1], f"fitserve_client-{own['version']}.dist-info/")
    )
    assert about.requires == [one for one in own["dependencies"] if one.startswith("httpx")]


def test_the_client_needs_only_httpx(wheels, project, server, tmp_path):
    site = installed(wheels[1], tmp_path / "env")
    for package in (
        "httpx",
        "httpcore",
        "h11",
        "anyio",
        "idna",
        "certifi",
        "typing_extensions.py",
    ):
        (site / package).symlink_to(f"{sysconfig.get_path('purelib')}/{package}")
    (project / "queue").rename(project / "jobs")  # No program could use asyncio beside it.
    arguments = "-c", _PROGRAM, server.url, train_line(server, 2)["name"]
    assert run(tmp_path / "env/bin/python", *arguments, cwd=project).split() == ["2.0", "404"]


def test_the_command_and_its_jobs_ignore_the_projects_packages(wheels, project, tmp_path):
    site = installed(wheels[0], tmp_path / "env")
    (site / "requirements.pth").write_text(sysconfig.get_path("purelib"))
    launcher = [
        "sh",
        "-c",
        f'cd {project} && PYTHONPATH=. exec "$@"',
        "sh",
        tmp_path / "env/bin/fitserve",
    ]
    server = Server({"home": tmp_path / "home"}, processes=2, launcher=launcher)
    try:
        assert slope_of(server, train_line(server, 2)["name"]) == 2
    finally:
        server.stop()
