"""Measure fitserve beside its peers, and print Markdown tables."""

import argparse
import fnmatch
import signal
import sys
import traceback
from contextlib import closing

from benchmarks import report
from benchmarks.comparison import Comparison, failure
from benchmarks.run import SIZES, Run
from benchmarks.suites import (
    anomalies,
    catalogue,
    cluster,
    default_model,
    forecasts,
    intervals,
    jobs,
    monitoring,
    one_row,
    overload,
    quality,
    ranking,
    recommending,
    scale,
    serving,
    storage,
    tables,
    training,
)

SUITES = (
    serving,
    one_row,
    recommending,
    training,
    jobs,
    storage,
    tables,
    catalogue,
    quality,
    ranking,
    default_model,
    intervals,
    anomalies,
    forecasts,
    scale,
    monitoring,
    overload,
    cluster,
)
CASES = {name: case for suite in SUITES for name, case in suite.CASES.items()}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help="cases, prefixes or globs; by default all but `long`")
    add("--list", action="store_true", help="name the cases")
    add("--report", action="store_true", help="print the latest results, and measure nothing")
    add("--size", choices=SIZES, default="usual", help="1,000 rows, the usual, or ten times that")
    add("--ours", action="store_true", help="skip the peers, and keep no results")
    add("--without", action="append", default=[], metavar="PEER", help="likewise, for one peer")
    add("--smoke", action="store_true", help="only show that cases work: tiny, once, not kept")
    options = parser.parse_args()

    if unknown := [wanted for wanted in options.names if not matching(wanted)]:
        parser.error(f"no case matches {unknown[0]!r}: see --list")
    names = list(dict.fromkeys(name for wanted in options.names for name in matching(wanted)))
    if options.list:
        print("\n".join(names or CASES))
    elif options.report:
        print(report.latest(names or CASES))
    else:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwinding stops the servers.
        size = "small" if options.smoke else options.size
        with closing(Run(size, options.smoke, options.ours, options.without)) as run:
            usual = [name for name in CASES if not name.startswith("long.")]
            sys.exit(measure(run, names or usual))


def matching(wanted):
    """List the cases that match a prefix or a glob. A full name matches that case alone."""
    return [wanted] if wanted in CASES else fnmatch.filter(CASES, f"{wanted}*")


def measure(run, names):
    """Print each case as it ends. The exit status says whether any side failed."""
    failed = False
    print(report.heading(), flush=True)
    for name in names:
        try:
            comparisons = list(CASES[name](run))
        except Exception as error:
            traceback.print_exc()
            comparisons = [Comparison("", "s", failure(error))]
        print(report.lines(name, comparisons), flush=True)
        failed |= any(comparison.error for comparison in comparisons)
        if run.is_whole:
            report.keep(name, run.size, comparisons)
    return int(failed)


if __name__ == "__main__":
    main()
