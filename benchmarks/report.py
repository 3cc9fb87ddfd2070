"""Formats results as Markdown tables, and stores the latest result of each case."""

import json
from dataclasses import asdict
from itertools import compress
from pathlib import Path

from benchmarks.comparison import AMOUNTS, Comparison
from benchmarks.run import SIZES

RESULTS = Path(__file__).parent / "results"
_COLUMNS = ("Case", "Work", "Ours", "Peer", "Theirs", "Ratio", "Goal", "Verdict")
_HEADING = [(*_COLUMNS, "Quality, ours / theirs", "Peak MB", "Also"), ("---",) * 11]
_INTRODUCTION = """# Benchmark results

Written by `python -m benchmarks --report`. [Benchmarks](benchmarks.md) has the machine and the
method. A ratio above 1, or a difference above 0, is in fitserve's favour."""


def heading():
    return _markdown(_HEADING)


def lines(name, comparisons):
    return _markdown([name, *_cells(comparison)] for comparison in comparisons)


def keep(name, size, comparisons):
    (RESULTS / size).mkdir(parents=True, exist_ok=True)
    records = [asdict(comparison) for comparison in comparisons]
    (RESULTS / size / f"{name}.json").write_text(json.dumps(records, indent=1))


def latest(names):
    """Format a table for each group of cases at each size, then list those never run."""
    tables, unmeasured = {}, dict.fromkeys(names)
    for size in sorted(SIZES, key=lambda size: size != "usual"):
        for name in sorted(names, key=lambda name: name.startswith("long.")):
            if (path := RESULTS / size / f"{name}.json").exists():
                kept = [Comparison(**record) for record in json.loads(path.read_text())]
                title = f"`{name.partition('.')[0]}`, {size} size"
                short = name.partition(".")[2]
                tables.setdefault(title, []).extend([short, *_cells(line)] for line in kept)
                unmeasured.pop(name, None)
    parts = [_INTRODUCTION, *(f"## {title}\n\n{_table(rows)}" for title, rows in tables.items())]
    if unmeasured:
        parts.append(f"Not measured: {', '.join(unmeasured)}.")
    return "\n\n".join(parts)


def _table(rows):
    """Format a table, leaving out the columns that are empty in every row."""
    filled = [any(column) for column in zip(*rows, strict=True)]
    return _markdown(compress(row, filled) for row in [*_HEADING, *rows])


def _markdown(rows):
    return "\n".join(f"| {' | '.join(cell.replace('|', '/') for cell in row)} |" for row in rows)


def _cells(line):
    others = [unit for unit in line.ours if unit not in (line.unit, "error")]
    scores = [unit for unit in others if unit not in AMOUNTS or unit == "RMSE"]
    rest = [unit for unit in others if unit not in (*scores, "MB")]
    return [
        line.work,
        _headline(line.ours, line.unit),
        line.peer,
        _headline(line.theirs, line.unit),
        _advantage(line.advantage(), line.unit),
        _advantage(line.goal, line.unit),
        line.verdict,
        "; ".join(f"{unit} {_pair(line, unit)}" for unit in scores),
        _pair(line, "MB") if "MB" in others else "",
        "; ".join(f"{_pair(line, unit)} {unit}" for unit in rest),
    ]


def _headline(figures, unit):
    return f"{_number(figures[unit], unit)} {unit}" if unit in figures else ""


def _pair(line, unit):
    return " / ".join(
        _number(side[unit], unit) for side in (line.ours, line.theirs) if unit in side
    )


def _advantage(value, unit):
    if value is None:
        return ""
    return f"{_number(value, 's')}x" if unit in AMOUNTS else f"{value:+.3f}"


def _number(value, unit):
    if value >= 100 or unit == "MB":
        return f"{value:,.0f}"
    return f"{value:.3g}" if unit in AMOUNTS and unit != "RMSE" else f"{value:.3f}"
