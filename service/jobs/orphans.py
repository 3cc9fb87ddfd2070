"""Keeps a child process from outliving its parent, even one that is killed."""

import os
import threading


def die_with_parent() -> None:
    """Exit when standard input closes. It must be a pipe that only the parent holds open."""

    def watch() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
