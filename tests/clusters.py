"""A real Ray cluster of one-core nodes, cut off from every network but its own loopback.

Ray asks cloud metadata services where it runs even with usage statistics off, and finds its own
address through a public one. The settings here stop both; the namespace makes sure.
"""

import ctypes
import fcntl
import importlib.util
import os
import secrets
import socket
import struct
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest import mock

import psutil
from platformdirs import user_cache_path

from tests.servers import SOURCES, unavailable

_NEW_NETWORK = 0x40000000
_SET_INTERFACE_FLAGS = 0x8914
_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, on any system this makes Ray take 127.0.0.1 as its address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_health_check_initial_delay_ms": "1000",
    "RAY_health_check_period_ms": "500",
}
# Ray also looks up host names; with no resolver configured, that stays on the loopback.
_MOUNTS = 'mount -t tmpfs none "$0" && mount --bind /dev/null /etc/resolv.conf && exec "$@"'
_LAUNCHER = """
import sys
from ray.cluster_utils import Cluster

cluster = Cluster()
for _ in sys.stdin:
    node = cluster.add_node(num_cpus=1, object_store_memory=300 * 2**20, include_dashboard=False)
    numbers = [one.process.pid for kind in node.all_processes.values() for one in kind]
    print("node", cluster.address, *numbers, flush=True)
"""


@contextmanager
def ray_cluster(nodes=2):
    """Within it, this thread and the processes it starts reach only one another.

    Start a server inside, on SQLite, with `ray_address=cluster.address`. Nodes cannot see into
    `cluster.hidden`, so a home there shows that they need none of a job's files.
    """
    if not importlib.util.find_spec("ray"):
        unavailable("Ray is not installed")
    with ExitStack() as stack:
        stack.enter_context(_own_network())
        # Not one of pytest's folders, whose names are too long for a socket's path.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        own = {"RAY_TMPDIR": str(folder), "RAY_AUTH_TOKEN": secrets.token_hex()}
        stack.enter_context(mock.patch.dict(os.environ, _QUIET | own))
        cluster = Cluster(folder)
        stack.callback(cluster.close)
        for _ in range(nodes):
            cluster.add_node()
        yield cluster


class Cluster:
    """Each of its `nodes` is a list of processes. Jobs join through the first, the head."""

    def __init__(self, folder):
        self._folder = folder
        self.nodes = []
        self.hidden = folder / "hidden"
        self.hidden.mkdir()
        # Ray asks no metadata service when it finds this file in the home folder.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        hide = ["unshare", "--mount", "sh", "-c", _MOUNTS]
        places = {"HOME": folder, "XDG_CACHE_HOME": user_cache_path(), "PYTHONPATH": SOURCES}
        self._launcher = subprocess.Popen(
            [*hide, self.hidden, sys.executable, "-c", _LAUNCHER],
            env=os.environ | places,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def add_node(self):
        print(file=self._launcher.stdin, flush=True)
        said = next(line for line in self._launcher.stdout if line.startswith("node "))
        _, self.address, *numbers = said.split()
        self.nodes.append([psutil.Process(int(number)) for number in numbers])

    def tasks(self, node):
        """The node's processes that are running a task; Ray names them after it."""
        found = []
        for process in _families(node):
            with suppress(psutil.NoSuchProcess):
                found += [process] if "".join(process.cmdline()).startswith("ray::_run") else []
        return found

    def kill(self, node):
        """As a power cut would."""
        self.nodes.remove(node)
        _kill(node)

    def close(self):
        with self._launcher:
            _kill([psutil.Process(self._launcher.pid)])

    def times_joined(self):
        """How many times a job process has joined, by the logs that Ray keeps."""
        return len(list(self._folder.glob("ray/session_latest/logs/python-core-driver-*")))

    def attempts_to_leave(self):
        """How often any process has tried an address off the loopback, by the kernel's count."""
        names, counts = Path("/proc/thread-self/net/snmp").read_text().splitlines()[:2]
        return int(counts.split()[names.split().index("OutNoRoutes")])


def _families(processes):
    found = list(processes)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += process.children(recursive=True)
    return found


def _kill(processes):
    for process in _families(processes):
        with suppress(psutil.NoSuchProcess):
            process.kill()


@contextmanager
def _own_network():
    if sys.platform != "linux":
        unavailable("network namespaces need Linux")
    libc = ctypes.CDLL(None)
    with Path("/proc/thread-self/ns/net").open() as usual:
        if libc.unshare(_NEW_NETWORK):
            unavailable("a network namespace needs root")
        try:
            with socket.socket() as handle:
                fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", 1))
            yield
        finally:
            assert libc.setns(usual.fileno(), _NEW_NETWORK) == 0
