"""A real nginx on loopback, in front of a test's server."""

import shutil
import socket
import subprocess
from contextlib import contextmanager

from tests.servers import eventually, free_port, unavailable

_TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


@contextmanager
def nginx(folder, locations):
    """Run nginx with these `location` blocks, and give its URL."""
    if not (program := shutil.which("nginx") or shutil.which("/usr/sbin/nginx")):
        unavailable("nginx is not installed")
    port = free_port()
    paths = "".join(f"{name}_temp_path {folder / name};" for name in _TEMPORARY)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder / 'pid'}; events {{}}"
        f"http {{ access_log off; {paths} server {{ listen 127.0.0.1:{port}; {locations} }} }}"
    )
    process = subprocess.Popen([program, "-e", folder / "log", "-c", folder / "nginx.conf"])

    def listens():
        assert process.poll() is None, (folder / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        eventually(listens)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.terminate()
        process.wait()
