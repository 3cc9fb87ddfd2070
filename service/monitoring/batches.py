"""Records the answers of a batch job, which appear with its result or not at all."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from sqlalchemy import Connection

from algorithms.arrays import Floats
from service.monitoring.logged_rows import batch_log_frame
from service.monitoring.profile import Profile, main_output
from service.monitoring.profiling import stored_profile
from service.store import references
from service.store.monitoring import NO_SUMS, Stream, added
from service.store.prediction_log import PredictionLog, Unpublished
from service.store.store import Store
from service.tables.rows.table import Table
from service.tasks.model import Model
from service.tasks.outputs import Outputs
from service.tasks.tabular.feature_model import FeatureModel

# Every row of a batch is counted, but drift is judged on a sample of at most about this many.
_SUMMARISED_ROWS = 20_000


class Observation(NamedTuple):
    rows: int
    summary: Floats
    logged: pl.DataFrame | None


class ShardObserver(NamedTuple):
    """Summarises a shard where it was answered, which may be on another machine."""

    profile: Profile
    version: int
    id_column: str | None
    weight: int
    """How many of the batch's rows each sampled row counts for."""

    def observe(self, model: Model, shard: Table, outputs: Outputs) -> Observation:
        summary, logged = NO_SUMS, None
        if isinstance(model, FeatureModel):
            sample = shard.sample(math.ceil(len(shard) / self.weight))
            encoded, output = model.encoder.encode(cells := sample.cells()), NO_SUMS
            if self.profile.predictions:
                known = outputs if sample is shard else None
                output = np.asarray(main_output(model, encoded, known))
            summary = self.profile.summarise(model, encoded, dict(cells.unseen), output)
        if self.id_column:
            logged = batch_log_frame(
                model, self.version, shard.frame, shard.cells(), self.id_column, outputs
            )
        return Observation(len(shard), self.weight * summary, logged)


class BatchRecorder:
    """Adds up the observations of a job's shards."""

    def __init__(
        self, store: Store, ref: str, dataset: str, rows: int, id_column: str | None
    ) -> None:
        name, version, _ = references.parse(ref)
        assert version
        profile, weight = stored_profile(store, name, version), math.ceil(rows / _SUMMARISED_ROWS)
        self.observer = ShardObserver(profile, version, id_column, max(weight, 1))
        self._store, self._stream = store, Stream(name, version, shadow=False)
        self._log, self._dataset = PredictionLog(store, name), references.name_of(dataset)
        self._rows, self._summary = 0, NO_SUMS
        self._segments: list[dict[str, Any]] = []

    def add(self, observation: Observation) -> None:
        self._rows += observation.rows
        self._summary = added(self._summary, observation.summary)
        if observation.logged is not None:
            rows = observation.logged.with_columns(dataset=pl.lit(self._dataset))
            self._segments += self._log.write_files(rows)

    def finish(self) -> Callable[[Connection], None]:
        """Apply the erasures made during the job, and return what its last transaction calls."""
        return partial(self._publish, self._log.apply_erasures(self._segments))

    def _publish(self, logged: Unpublished, connection: Connection) -> None:
        self._log.publish(connection, logged, self._stream.version)
        monitoring = self._store.monitoring
        monitoring.add_traffic(connection, self._stream, time.time(), self._rows, self._summary)
