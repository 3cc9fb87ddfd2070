"""Any bytes give a table or a refusal, and any cell a value or a `ValueError`."""

import os
import random
from contextlib import suppress

import pytest

from service.errors import InvalidError, TooLargeError
from tests.tables.test_layout import FORMS, HEADERS
from tests.tables.test_rules import RULES
from tests.tables.test_workbooks import FORMATTED, NAMES
from tests.tables.workbooks import old_workbook, open_workbook, workbook

SEEDS = range(int(os.environ.get("FUZZ_SEEDS", "6")))
CELLS = [
    *(
        "",
        "",
        " ",
        "a",
        "b c",
        "Total",
        "Total a",
        "Response",
        "NA",
        "?",
        "true",
        "#",
        "---",
        "(kg)",
    ),
    *("0", "1", "2", "3", "007", "-1", "1.5", "1,5", "1.234", "1,234", "1e999", "9" * 30, "²", "٣"),
    *("5%", "$(3)", "4-", "5 CR", "5 kg", "2023", "2024", "20240105", "08:15", "42:05", "1h 5m"),
    *("01/02/24", "13/02/2024", "Mar-19", "2024-Q1", "2024-W54", "0001-01-01T00:00+09:00"),
    *("9999-12-31T23:59Z", "2024-01-05T10:00-07:00", "2024-01-05 10:00+99:99", '"', '"a"', '"1"'),
    *("\n", "\r", "\0", "\x1f", "\ufeff", "é", "^a$", "*", "Source: us, and them", "zip", "date"),
]
OPTIONS = [
    *[{}] * 8,
    *({"header_row": row} for row in (0, 1, 3)),
    *({"delimiter": mark} for mark in (" ", "::", ",", "1")),
    *({"types": f"a:{kind}"} for kind in ("time", "number", "datetime", "image")),
    {"decimal": ","},
    {"day_first": True},
    {"missing": "0,a:1"},
    {"row_labels": True},
    {"append": True},
    {"append": True, "key": "a"},
]
SAMPLES = [content for content, _ in FORMS.values()]
SAMPLES += [header + "\nN,1,7,3,9\nS,5,2,8,4\nE,6,6,2,1\n" for header, _ in HEADERS.values()]


def random_grid(rng):
    separator, width = rng.choice([",", ",", ";", "\t", " ", "   ", "::"]), rng.randint(1, 5)
    columns = [rng.sample(CELLS, rng.randint(1, 3)) for _ in range(width)]
    lines = [rng.sample(["a", "b", "c", "zip", "date", "", ""], width)] * rng.randint(0, 2)
    for _ in range(rng.choice([1, 2, 5, 30, 700])):
        is_odd = rng.random() < 0.1
        lines.append(
            rng.choices(CELLS, k=rng.randint(0, 6)) if is_odd else map(rng.choice, columns)
        )
    return "\n".join(map(separator.join, lines)).encode()


def mutated(rng, content):
    content = bytearray(content)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(content) + 1)
        piece = rng.choice([rng.randbytes(1), rng.choice(CELLS).encode(), b",", b"\n"])
        content[at : at + rng.choice([0, 1, len(piece), 9])] = piece
    return bytes(content)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.usefixtures("small_blocks")
def test_any_text_gives_a_table_or_a_refusal(upload, seed):
    rng, previous, read = random.Random(seed), None, 0
    for _ in range(25):
        grid = random_grid(rng)
        content = rng.choice([grid, grid, mutated(rng, rng.choice(SAMPLES).encode())])
        for earlier in (None, previous):
            with suppress(InvalidError, TooLargeError):
                previous = upload(content, earlier, **rng.choice(OPTIONS))
                assert len(previous.rows) == previous.info.rows > 0
                read += 1
    assert read > 5


@pytest.mark.parametrize("seed", SEEDS)
def test_any_workbook_gives_a_table_or_a_refusal(upload, seed):
    rng, read = random.Random(seed), 0
    cells = [None, 1, 2.5, 2024, "a", "b", "Total", "007", *FORMATTED[0]]
    for write in (workbook, old_workbook, open_workbook):
        rows = [rng.choices(cells, k=rng.randint(1, 5)) for _ in range(rng.randint(1, 9))]
        sound = write(data=[NAMES, *FORMATTED])
        for content in (write(data=rows, merges=[(0, 2, 0, 1)]), sound, mutated(rng, sound)):
            with suppress(InvalidError, TooLargeError):
                read += upload(content).info.rows > 0
    assert read >= 3


@pytest.mark.parametrize("seed", SEEDS)
def test_any_cell_gives_a_value_or_says_what_is_wanted(seed):
    rng = random.Random(seed)
    for _ in range(500):
        cell = mutated(rng, rng.choice(CELLS).encode()).decode(errors="replace")
        for rule in RULES:
            try:
                rule.read(cell)
            except ValueError as error:
                assert " is not " in str(error)  # noqa: PT017
