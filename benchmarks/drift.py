"""Measures false alarms and detection on resampled real tables.

Run `python -m benchmarks.drift FOLDER`, where the folder holds the tables below. A reference is
drawn from a table, and so is each window, independently and with replacement.
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl

from algorithms.arrays import Floats
from service.monitoring.distributions import Distribution

_TABLES = ("adult.csv.gz", "california_housing.csv.gz", "diamonds.csv.gz", "concrete.csv")
_REFERENCE_ROWS = (300, 2000, 20_000)
_WINDOW_ROWS = (50, 1000, 1_000_000)
_REFERENCES, _WINDOWS, _DETECTION_ROWS = 8, 8, 1000
_RANDOM = np.random.default_rng(0)


class _Column:
    """A whole column, and the distribution of a reference that was drawn from it."""

    def __init__(self, cells: pl.Series, reference: list[int]) -> None:
        self.is_number = cells.dtype.is_numeric()
        self.missing = cells.is_null().to_numpy()
        if not self.is_number:
            levels = cells[reference].drop_nulls().value_counts(sort=True)[cells.name]
            cells = cells.replace_strict(levels, range(len(levels)), default=None)
        self.values = cells.cast(pl.Float64).to_numpy()
        fit = Distribution.of_numbers if self.is_number else Distribution.of_codes
        self.distribution = fit(self.values[reference])
        # Each row's bin, so that a window of any size is one weighted count.
        edges, last = self.distribution.edges, self.distribution.levels
        bins = np.searchsorted(edges, self.values, "right") if edges else self.values.clip(0, last)
        self.bins = np.where(np.isnan(self.values), ~self.missing, bins + 2).astype(int)

    def counts(self, copies: Floats) -> Floats:
        return np.asarray(np.bincount(self.bins, copies, len(self.distribution.counts)), float)

    def faults(self) -> dict[str, Floats]:
        """Return the counts of a window with each fault."""
        rows = _RANDOM.integers(len(self.values), size=_DETECTION_ROWS)
        values, count = self.values[rows], self.distribution.count
        faults = {"emptied": count(values * np.nan)}
        if self.is_number:
            shift = _RANDOM.choice([-0.5, 0.5]) * np.nanstd(self.values)
            return faults | {"unit": count(values * 1609), "shift": count(values + shift)}
        values[: (tenth := _DETECTION_ROWS // 10)] = np.nan
        unseen = tenth + np.count_nonzero(self.bins[rows[tenth:]] == 1)
        return faults | {"new category": count(values, int(unseen))}


def main(folder: Path) -> None:
    alarms, trials = Counter[str](), Counter[str]()
    for table in (pl.read_csv(folder / name, infer_schema_length=None) for name in _TABLES):
        even = np.full(table.height, 1 / table.height)
        for size in _REFERENCE_ROWS * _REFERENCES:
            reference = _RANDOM.integers(table.height, size=size).tolist()
            columns = [_Column(cells, reference) for cells in table]
            tests = sum(column.distribution.tests for column in columns)
            for rows in _WINDOW_ROWS * _WINDOWS:
                copies = _RANDOM.multinomial(rows, even).astype(float)
                trials[case := f"false alarms, windows of {rows:,} rows"] += 1
                drifts = (one.distribution.compare(one.counts(copies), tests) for one in columns)
                alarms[case] += any(drift.drifted for drift in drifts)
            for column in columns:
                for fault, counts in column.faults().items():
                    trials[case := f"found: {fault}, reference of {size:,} rows"] += 1
                    alarms[case] += column.distribution.compare(counts, tests).drifted
    for case in sorted(trials):
        sys.stdout.write(f"{case}: {alarms[case]} of {trials[case]}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
