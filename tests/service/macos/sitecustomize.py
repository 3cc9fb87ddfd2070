"""Makes every Python process that has this folder on its path behave as on macOS.

It removes what only Linux has, and adds the restrictions of macOS that fitserve could meet.
"""

import errno
import mmap
import os
import select
import socket
import stat
import sys
from collections import namedtuple

import psutil
import uvloop

LINUX_ONLY = {
    os: "sched_getaffinity sched_setaffinity posix_fallocate posix_fadvise fdatasync pipe2 splice "
    "eventfd memfd_create pidfd_open copy_file_range O_TMPFILE O_DIRECT O_NOATIME O_PATH",
    select: "epoll",
    socket: "TCP_CORK TCP_INFO TCP_KEEPIDLE TCP_QUICKACK TCP_USER_TIMEOUT SOCK_NONBLOCK",
    mmap: "MAP_POPULATE MADV_HUGEPAGE",
    psutil.Process: "cpu_affinity rlimit ionice",
}
MAX_SOCKET_PATH_BYTES = 103
Memory = namedtuple("Memory", "rss vms")

for owner, names in LINUX_ONLY.items():
    for name in names.split():
        if hasattr(owner, name):
            delattr(owner, name)

linux_memory_info = psutil.Process.memory_info
psutil.Process.memory_info = lambda process: Memory(*linux_memory_info(process)[:2])


class Loop(uvloop.Loop):
    def add_reader(self, descriptor, *callback):
        if stat.S_ISFIFO(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "libuv does not watch a named pipe on macOS")
        super().add_reader(descriptor, *callback)


uvloop.Loop = Loop


def restrict(event, arguments):
    if event == "open" and str(arguments[0]).startswith(("/proc/", "/sys/")):
        # On macOS, these libraries have other sources for what they read there.
        if not sys._getframe(1).f_globals["__name__"].startswith(("psutil", "threadpoolctl")):
            raise FileNotFoundError(errno.ENOENT, "macOS has no such folder", arguments[0])
    elif event == "socket.bind" and len(arguments[1]) > MAX_SOCKET_PATH_BYTES:
        raise OSError("AF_UNIX path too long")


sys.addaudithook(restrict)
