"""The Compose file's commands and settings, run as plain processes, and the settings' manual."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from service.limits import Limits
from service.settings import Settings
from tests.servers import FITSERVE, ROOT, Process, Server, unavailable
from tests.service.lines import slope_of, train_line


def compose_services(**secrets):
    if not (compose := shutil.which("docker-compose")):
        unavailable("docker-compose is not installed")
    command = [compose, "--env-file", os.devnull, "config", "--format", "json"]
    described = subprocess.check_output(command, cwd=ROOT, env={"HOME": str(ROOT), **secrets})
    return json.loads(described)["services"]


def test_compose_has_no_default_secret():
    for service in compose_services().values():
        secrets = [v for k, v in service["environment"].items() if "KEY" in k or "PASSWORD" in k]
        assert set(secrets) == {""}


@pytest.mark.slow
def test_the_commands_of_compose_train_and_serve(postgres, tmp_path):
    services = compose_services(FITSERVE_API_KEY="key", POSTGRES_PASSWORD="password")

    def settings(name):
        variables = services[name]["environment"].items()
        own = {k.removeprefix("FITSERVE_").lower(): v for k, v in variables if "FITSERVE_" in k}
        assert own.keys() <= Settings.model_fields.keys()
        return own | {"database_url": postgres.url, "home": tmp_path / "files"}

    with ExitStack() as stack:
        stack.callback(
            Process([*FITSERVE, *services["worker"]["command"]], settings("worker")).stop
        )
        # Later options win: the address is the one thing that differs.
        command = [*services["api"]["command"], "--host", "127.0.0.1", "--port", "0"]
        api = Server(settings("api"), command=command)
        stack.callback(api.stop)
        assert slope_of(api, train_line(api, 2)["name"]) == 2
        assert api.get("/models", headers={"authorization": ""}).status_code == 401


def test_the_manual_lists_every_setting():
    manual = (ROOT / "docs" / "deployment.md").read_text()
    names = Settings.model_fields.keys() - {"limits"} | {f"limits_{n}" for n in Limits.model_fields}
    assert [name for name in names if f"`FITSERVE_{name.upper()}`" not in manual] == []


def test_a_limit_whose_name_has_several_words_is_read_from_the_environment(monkeypatch):
    monkeypatch.setenv("FITSERVE_LIMITS_CELL_LENGTH", "7")
    assert Settings().limits.cell_length == 7
