"""Fits a server or a worker to the machine that it starts on."""

import os
import tempfile
from pathlib import Path

from algorithms.resources import available_cores, available_memory
from service.errors import ConflictError, UnavailableError
from service.settings import MEGABYTE, PROCESS_BYTES, Settings
from service.store.disk import Disk

# With less memory than this, a second worker would leave each job too little.
_MIN_BYTES_FOR_TWO_WORKERS = 2000 * MEGABYTE
_MIN_JOB_BYTES = 100 * MEGABYTE


def prepare_host(settings: Settings, workers: int | None, api_processes: int) -> int:
    """Get the machine ready, or refuse one that is too small. Return how many workers to run.

    Call this before NumPy is imported, which is when BLAS decides how many threads to start.
    """
    if workers is None:
        workers = 2 if available_memory() >= _MIN_BYTES_FOR_TWO_WORKERS else 1
    _require_memory(workers, api_processes)
    # OpenBLAS counts the host's cores, whatever the CPU quota is.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", str(available_cores()))
    try:
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (disk := Disk(settings.home)).using_reserve_if_full():
            _find_temporary_folder(settings.home / "tmp")
    except OSError as error:
        raise unusable_home(settings, error) from error
    disk.fill_reserve()
    return workers


def unusable_home(settings: Settings, error: OSError) -> UnavailableError:
    return UnavailableError(
        f"{settings.home} cannot be used ({error.strerror}): set FITSERVE_HOME to a folder that "
        "this user may write to."
    )


def _require_memory(workers: int, api_processes: int) -> None:
    # The process that supervises the others is also the API's, if that has only one.
    processes = 1 + workers + (api_processes if api_processes > 1 else 0)
    needed = processes * PROCESS_BYTES + workers * _MIN_JOB_BYTES
    if needed > (memory := available_memory()):
        raise ConflictError(
            f"These processes need {needed / MEGABYTE:,.0f} MB of memory, but only "
            f"{memory / MEGABYTE:,.0f} MB may be used here: raise that limit, or lower --workers "
            "or --processes."
        )


def _find_temporary_folder(fallback: Path) -> None:
    """Keep temporary files in `fallback` if no usual place is writable."""
    fallback.mkdir(exist_ok=True)
    tempfile.TemporaryFile(dir=fallback).close()  # This fails if the home folder is read-only.
    try:
        tempfile.gettempdir()
    except FileNotFoundError:
        os.environ["TMPDIR"] = tempfile.tempdir = str(fallback)
