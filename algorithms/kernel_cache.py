"""Where compiled kernels are kept between runs."""

import hashlib
import os
import re
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

_IMPORT = re.compile(r"^from (algorithms[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_SOURCE_ROOT = Path(__file__).parent.parent


@cache
def cache_folder(module: str) -> Path | None:
    """Find a writable folder for a module's kernels, or None if this machine has none.

    The folder is in the user's cache or, if that cannot be written, among the temporary files.
    """
    name = f"{module}-{_source_hash(module)}"
    # platformdirs raises `RuntimeError` for a user who has no home folder.
    with suppress(OSError, RuntimeError):
        return _writable(_usual_folder() / name)
    with suppress(OSError):
        spare = _private_temporary_folder() / name
        # Numba cannot load from a read-only folder, such as one compiled into a container image.
        with suppress(OSError, RuntimeError):
            _copy_once(_usual_folder() / name, spare)
        return _writable(spare)
    return None


def _usual_folder() -> Path:
    return Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("fitserve") / "kernels")


def _writable(folder: Path) -> Path:
    """Make `folder`, and raise `OSError` unless a file can be written in it."""
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()
    return folder


def _private_temporary_folder() -> Path:
    """Make a folder that no other user can write to, since its files are run as code."""
    folder = Path(tempfile.gettempdir(), f"fitserve-kernels-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if folder.is_symlink() or status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise PermissionError(f"Another user can write to {folder}.")
    return folder


def _copy_once(source: Path, target: Path) -> None:
    """Copy a folder and then rename the copy, so that no process sees half of it."""
    if target.exists() or not source.is_dir():
        return
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        copy = shutil.copytree(source, Path(scratch, "copy"))
        for folder, _, _ in os.walk(copy):
            Path(folder).chmod(0o700)
        copy.rename(target)


def _source_hash(module: str) -> str:
    """Hash a module and all that it imports, because Numba misses edits to other files."""
    reached, waiting = set(), [module]
    while waiting:
        if (name := waiting.pop()) not in reached:
            reached.add(name)
            for origin, names in _IMPORT.findall(_source(name)):
                waiting += [origin, *(f"{origin}.{part}" for part in re.findall(r"\w+", names))]
    return hashlib.sha256("".join(map(_source, sorted(reached))).encode()).hexdigest()[:16]


@cache
def _source(module: str) -> str:
    path = _SOURCE_ROOT.joinpath(*module.split(".")).with_suffix(".py")
    return path.read_text(encoding="utf-8") if path.is_file() else ""
