"""Runs the Dockerfile's steps without Docker, and serves from the result.

Each stage is an overlay on this machine's root, which stands in for the base image. Installing and
compiling take several minutes, so the test runs only if FITSERVE_TEST_IMAGE is set.
"""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests import hosts
from tests.servers import ROOT, Server

BASE_PATH = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Stage:
    def __init__(self, folder):
        self.folder, self.files = folder, folder / "files"
        for name in ("files/usr/local/bin", "work", "root"):
            (folder / name).mkdir(parents=True)
        (self.files / "usr/local/bin/python").symlink_to("/usr/bin/python3")
        self.workdir, self.user, self.variables = "/", 0, {"PATH": BASE_PATH}
        self.entrypoint = self.cmd = None

    def launcher(self, user, variables, *mounts):
        """Return the start of a command that runs inside this stage, after `mounts`."""
        script = [
            f"cd {self.folder}",
            "mount -t overlay -o lowerdir=/,upperdir=files,workdir=work overlay root",
            "mount -t proc proc root/proc",
            "mount --rbind /dev root/dev",
            *mounts,
            f'exec chroot --userspec={user}:0 root env -C {self.workdir} "$@"',
        ]
        settings = [f"{name}={value}" for name, value in variables.items()]
        unset = ["-u", "PYTHONPATH", "-u", "NUMBA_CACHE_LOCATOR_CLASSES"]
        return [*hosts.in_own_mounts(*script), *unset, *settings]

    def copy(self, source, target):
        target = self.files / str(Path(self.workdir, target)).lstrip("/")
        if source.is_dir():
            shutil.copytree(source, target, True, shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(source, target)


def build(folder):
    """Carry out each instruction of the Dockerfile, and return its last stage."""
    stages, stage = {}, None
    for line in (ROOT / "Dockerfile").read_text().replace("\\\n", "").splitlines():
        instruction, _, rest = line.partition(" ")
        match instruction, rest.split():
            case "FROM", words:
                stage = stages[words[-1]] = Stage(folder / str(len(stages)))
            case "WORKDIR", [path]:
                (stage.files / path.lstrip("/")).mkdir()
                stage.workdir = path
            case "COPY", [option, source, target] if option.startswith("--from="):
                stage.copy(stages[option.removeprefix("--from=")].files / source[1:], target)
            case "COPY", [*sources, target]:
                for source in sources:
                    assert f"!{source}" in (ROOT / ".dockerignore").read_text().split()
                    stage.copy(ROOT / source, target)
            case "RUN", _:
                launcher = stage.launcher(stage.user, stage.variables)
                subprocess.run([*launcher, "sh", "-c", rest], check=True)
            case "USER", [user]:
                stage.user = int(user)
            case "ENV", _:
                pairs = shlex.split(rest.replace("$PATH", stage.variables["PATH"]))
                stage.variables |= dict(pair.split("=", 1) for pair in pairs)
            case "ENTRYPOINT" | "CMD", _:
                setattr(stage, instruction.lower(), json.loads(rest))
            case _:
                assert instruction in ("", "#", "VOLUME", "EXPOSE"), line
    # An image's layers keep only the whole seconds of a file's time.
    for path in stage.files.rglob("*.py"):
        os.utime(path, (0, int(path.stat().st_mtime)))
    return stage


def compiled_kernels(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*.nbi")}


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.skipif(not os.environ.get("FITSERVE_TEST_IMAGE"), reason="set FITSERVE_TEST_IMAGE")
def test_the_image_serves_read_only_as_another_user_without_compiling(tmp_path):
    with hosts.small_disk(tmp_path, "tmpfs", megabytes=4096) as disk:
        image = build(disk)
        subprocess.run(["cp", "-a", image.files / "data", volume := disk / "volume"], check=True)
        mounts = f"mount --bind {volume} root/data", "mount -o remount,bind,ro root"
        variables = image.variables | {"HOME": "/"}
        launcher = [*image.launcher(hosts.STRANGER, variables, *mounts), *image.entrypoint]
        # Later options win, so the address is the one thing that differs.
        command = [*image.cmd, "--host", "127.0.0.1", "--port", "0"]
        settings = {"home": tmp_path / "unused", "api_key": "key"}
        server = Server(settings, command=command, launcher=launcher)
        try:
            houses = server.upload(ROOT / "examples/houses.csv")
            model = server.train(houses, target="price", algorithm="gradient_boosting")
            assert server.post("/predict", json=model["example"]).json()["predictions"][0] > 0
            for page in ("/", "/docs", "/health/ready"):
                assert server.get(page).status_code == 200
        finally:
            server.stop()
        used = compiled_kernels(volume)
        assert used
        built = compiled_kernels(image.files)
        assert [name for name, index in used.items() if built.get(name) != index] == []
