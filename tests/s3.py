"""A real S3 server: SeaweedFS, on loopback."""

import os
import shutil
import subprocess
from contextlib import contextmanager, suppress

import httpx

from tests.servers import eventually, free_port, unavailable

_CREDENTIALS = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "a-secret-for-tests"}


@contextmanager
def s3_server(folder, bucket):
    """Gives the environment variables that reach it."""
    if not (weed := shutil.which("weed")):
        unavailable("SeaweedFS is not installed")
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    options = {
        "dir": folder,
        "ip": "127.0.0.1",
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 64,
        "volume.minFreeSpace": 0,
        "s3.port.iceberg": 0,
    }
    flags = [f"-{name}={value}" for name, value in (options | ports).items()]
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            [weed, "server", "-s3", *flags],
            env=os.environ | _CREDENTIALS,
            cwd=folder,
            stdout=log,
            stderr=log,
        )
    filer, endpoint = (f"http://127.0.0.1:{ports[f'{part}.port']}" for part in ("filer", "s3"))

    def has_bucket():
        assert process.poll() is None, (folder / "log").read_text()
        with suppress(httpx.TransportError), httpx.Client(trust_env=False) as client:
            client.get(endpoint)
            return client.post(f"{filer}/buckets/{bucket}/").is_success

    try:
        eventually(has_bucket)
        yield _CREDENTIALS | {"AWS_ENDPOINT_URL": endpoint}
    finally:
        process.kill()
        process.wait()
