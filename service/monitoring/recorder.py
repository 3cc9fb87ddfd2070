"""The observer that records every answer, off the request path.

A request only appends to a bounded buffer. One thread empties the buffers every few seconds, into
summaries in the database and files of the prediction log. It also raises alarms and tidies up.
"""

import asyncio
import math
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import numpy as np

from algorithms.arrays import Floats, stack
from service import logs
from service.errors import NotFoundError, StorageFullError, UnavailableError
from service.monitoring import alarms
from service.monitoring.logged_rows import LogRow, log_frame, log_row, log_rows
from service.monitoring.profile import Profile, main_output
from service.monitoring.profiling import stored_profile
from service.serving.cache import Served
from service.settings import MEGABYTE
from service.store.monitoring import NO_SUMS, Stream, added
from service.store.prediction_log import PredictionLog, expire
from service.store.store import Store
from service.tables.cells import Cells
from service.tasks.outputs import Outputs
from service.tasks.tabular.feature_model import FeatureModel

# An entry is a plain tuple, since a named one takes several times as long to make. It starts with
# its bytes, its number of rows, what answered, whether that was a shadow, and the time.
_Entry = tuple[Any, ...]
_ENTRY_BYTES = 600
_DECODED_BYTES_PER_BYTE = 5
_FLUSHES_PER_CHECK = 5
_UPKEEP_SECONDS = 600
_PROFILES_KEPT = 1024
_STOP_SECONDS = 10
# In each period between flushes, a version's requests are summarised until they have cost as much
# as this many rows, where a request's own cost is that of `_ROWS_PER_REQUEST` rows. After that, one
# in every `_SAMPLING_STEP` small requests is. Of a large request, one in so many rows is, and it
# counts for them all, since a table that is sent in order must not be judged by its first rows. The
# step is prime, so that it falls in with no usual pattern of requests.
_SUMMARISED_ROWS = 50_000
_ROWS_PER_REQUEST = 24
_SAMPLING_STEP = 31
# The log's row for a smaller request is written at once, which costs less than keeping its cells.
_LOGGED_AT_ONCE_BYTES = 4096


class _Sampling:
    """Counts the requests to a version. Each field is changed by only one thread."""

    __slots__ = ("cost", "earlier_cost", "served", "skipped", "skipped_at_flush", "turn")

    def __init__(self, served: Served) -> None:
        self.served = served
        self.turn = self.cost = self.skipped = 0
        self.earlier_cost = self.skipped_at_flush = 0


class _Buffer:
    """Entries that wait to be written. The event loop adds them, and one thread takes them."""

    def __init__(self, name: str, capacity: float, wake: threading.Event) -> None:
        self.name = name
        self.dropped: Counter[str] = Counter()
        """By model name, the rows that found the buffer full. Only the event loop changes it."""
        self.failed: Counter[str] = Counter()
        """By model name, the rows that could not be written. Only the thread changes it."""
        self.reported: Counter[str] = Counter()
        self._entries: deque[_Entry] = deque()
        self._capacity, self._wake_at, self._wake = capacity, capacity / 4, wake
        # Each side changes only its own total, so no lock is needed.
        self._added = self._removed = 0

    def add(self, entry: _Entry) -> None:
        if (held := self._added - self._removed) >= self._capacity:
            self.dropped[entry[2].name] += entry[1]
            return
        self._added += entry[0]
        self._entries.append(entry)
        if held < self._wake_at <= held + entry[0]:
            self._wake.set()

    def drain(
        self,
        window_seconds: int,
        write: Callable[[list[_Entry]], None],
        more: Iterable[_Entry] = (),
    ) -> None:
        """Write the entries by version and window. In an outage, they wait for the next turn.

        `more` are entries of the writing thread's own, whose size is 0.
        """
        self._entries.extend(more)
        groups = defaultdict(list)
        for _ in range(len(self._entries)):
            entry = self._entries.popleft()
            groups[entry[2].ref, entry[3], entry[4] // window_seconds].append(entry)
        is_down = False
        for entries in groups.values():
            try:
                if not is_down:
                    write(entries)
            except (UnavailableError, StorageFullError):
                is_down = True
            except NotFoundError:
                pass  # The model has been deleted.
            except Exception as error:
                logs.failure("answers not recorded", error, model=entries[0][2].ref)
                self.failed[entries[0][2].name] += sum(entry[1] for entry in entries)
            if is_down:
                self._entries.extend(entries)
            else:
                self._removed += sum([entry[0] for entry in entries])


class Recorder:
    """Records the answers of one API process."""

    def __init__(self, store: Store) -> None:
        self._store, settings = store, store.settings
        self._wake, self._stopping = threading.Event(), threading.Event()
        self._flushing = threading.Lock()
        capacity = settings.monitor_buffer_mb * MEGABYTE
        self._traffic = _Buffer("summaries", capacity, self._wake)
        self._log = _Buffer("log", capacity, self._wake)
        self._sampling: dict[str, _Sampling] = {}
        self._period_end = 0.0
        self._profile = lru_cache(_PROFILES_KEPT)(partial(stored_profile, store))
        self._thread = threading.Thread(target=self._run, name="monitor", daemon=True)

    def observe(self, served: Served, rows: int, cells: Cells | None, answer: Outputs) -> None:
        """Note an answer. This is all that monitoring adds to a request."""
        shadow = "shadow" in answer
        if cells is not None and cells.ids is not None:
            self._note_for_log(served, shadow, cells, answer)
        step = 1
        if not shadow:
            if (sampling := self._sampling.get(served.ref)) is None:
                sampling = self._sampling[served.ref] = _Sampling(served)
            cost, sampling.cost = sampling.cost, sampling.cost + rows + _ROWS_PER_REQUEST
            if cost - sampling.earlier_cost >= _SUMMARISED_ROWS:
                sampling.turn = turn = (sampling.turn + 1) % _SAMPLING_STEP
                if rows >= _SAMPLING_STEP:
                    step = _SAMPLING_STEP
                elif turn:
                    sampling.skipped += rows
                    return
        if cells is None or (encoded := cells.encoded) is None:
            self._traffic.add((_ENTRY_BYTES, rows, served, shadow, time.time(), None))
            return
        output = answer.get("probabilities", None if "top" in answer else answer["predictions"])
        # Unseen categories are counted over all the rows, so such a request is kept whole.
        if (step := 1 if cells.unseen else step) > 1:
            encoded = encoded[turn::step].copy()
            output = None if output is None else output[turn::step].copy()
        size = _ENTRY_BYTES + 8 * (encoded.size + getattr(output, "size", rows))
        self._traffic.add(
            (size, rows, served, shadow, time.time(), encoded, cells.unseen, output, step)
        )

    def _note_for_log(self, served: Served, shadow: bool, cells: Cells, answer: Outputs) -> None:
        now = time.time()
        is_small = cells.count == 1 and cells.sent_bytes < _LOGGED_AT_ONCE_BYTES
        # A recommender's user, and the probabilities behind `top`, take more work to find.
        if is_small and cells.ids and cells.encoded is not None and "top" not in answer:
            row = log_row(served.model, now, cells.ids[0], cells.objects()[0], answer)
            size = _ENTRY_BYTES + len(row[3]) + len(row[4])
            self._log.add((size, 1, served, shadow, now, row))
        else:
            size = _ENTRY_BYTES + _DECODED_BYTES_PER_BYTE * cells.sent_bytes
            size += 8 * getattr(answer.get("probabilities"), "size", 0)
            self._log.add((size, cells.count, served, shadow, now, None, cells, answer))

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Write what is left, unless the store takes too long."""
        self._stopping.set()
        self._wake.set()
        self._thread.join(_STOP_SECONDS)

    def flush(self) -> None:
        """Write what this process has answered so far."""
        seconds = self._store.settings.monitor_window_seconds
        with self._flushing:
            self._log.drain(seconds, self._write_log)
            self._traffic.drain(seconds, self._write_summary, self._skipped_requests())

    async def wait_for_other_processes(self) -> None:
        """Give every process the time to write what it has answered so far."""
        await asyncio.sleep(1.5 * self._store.settings.monitor_flush_seconds)
        await asyncio.to_thread(self.flush)

    def _run(self) -> None:
        seconds = self._store.settings.monitor_flush_seconds
        checked, tidied = time.monotonic(), -math.inf
        while not self._stopping.is_set():
            self._wake.wait(seconds)
            self._wake.clear()
            self.flush()
            with _surviving():
                self._report_losses()
                if (now := time.monotonic()) - checked >= _FLUSHES_PER_CHECK * seconds:
                    checked = now
                    alarms.check_changed(self._store)
                    if now - tidied >= _UPKEEP_SECONDS:
                        tidied = now
                        expire(self._store)
                        self._store.monitoring.expire(self._store.settings.monitor_days)
        self.flush()

    def _skipped_requests(self) -> Iterator[_Entry]:
        """Count the requests that sampling has left out, and forget the versions that are idle."""
        # A full buffer brings a flush forward, but that must not end the sampling early.
        is_new_period = (now := time.monotonic()) >= self._period_end
        if is_new_period:
            self._period_end = now + self._store.settings.monitor_flush_seconds
        for ref, sampling in self._sampling.copy().items():
            cost, skipped = sampling.cost, sampling.skipped
            if rows := skipped - sampling.skipped_at_flush:
                yield 0, rows, sampling.served, False, time.time(), None
            elif is_new_period and cost == sampling.earlier_cost:
                del self._sampling[ref]
            sampling.skipped_at_flush = skipped
            if is_new_period:
                sampling.earlier_cost = cost

    def _write_summary(self, entries: list[_Entry]) -> None:
        _, _, served, shadow, moment, *_ = entries[0]
        version, summary = served.resolution.version, NO_SUMS
        profile = self._profile(served.name, version)
        if isinstance(served.model, FeatureModel):
            for step in (1, _SAMPLING_STEP):
                if seen := [
                    entry for entry in entries if entry[5] is not None and entry[8] == step
                ]:
                    summary = added(summary, step * _summary(profile, served.model, seen))
        rows = sum([entry[1] for entry in entries])
        self._store.database.require_room()
        with self._store.database.write() as connection:
            stream = Stream(served.name, version, shadow)
            self._store.monitoring.add_traffic(connection, stream, moment, rows, summary)

    def _write_log(self, entries: list[_Entry]) -> None:
        _, _, served, shadow, *_ = entries[0]
        rows: list[LogRow] = []
        for entry in entries:
            rows += [entry[5]] if entry[5] else _log_rows(entry[2], entry[4], *entry[6:])
        log, version = PredictionLog(self._store, served.name), served.resolution.version
        log.append(log_frame(version, shadow, rows), version)
        with _surviving():
            log.compact()

    def _report_losses(self) -> None:
        for buffer in (self._traffic, self._log):
            lost = Counter(dict(buffer.dropped)) + Counter(dict(buffer.failed))
            for name, rows in (lost - buffer.reported).items():
                self._store.monitoring.count_dropped(buffer.name, name, rows)
                buffer.reported[name] += rows
                logs.warning("rows not recorded", model=name, rows=rows, buffer=buffer.name)


def _summary(profile: Profile, model: FeatureModel, entries: list[_Entry]) -> Floats:
    unseen: Counter[str] = Counter()
    for counts in [entry[6] for entry in entries if entry[6]]:
        unseen.update(dict(counts))
    outputs = [main_output(model, e[5]) if e[7] is None else e[7] for e in entries]
    output = np.concatenate(outputs) if profile.predictions else NO_SUMS
    return profile.summarise(model, stack([entry[5] for entry in entries]), unseen, output)


def _log_rows(served: Served, moment: float, cells: Cells, answer: Outputs) -> list[LogRow]:
    return log_rows(served.model, moment, cells.ids or (), cells.objects(), cells, answer)


@contextmanager
def _surviving() -> Iterator[None]:
    """Let upkeep fail without harm, since it is tried again."""
    try:
        yield
    except (UnavailableError, StorageFullError):
        pass
    except Exception as error:
        logs.failure("monitor upkeep failed", error)
