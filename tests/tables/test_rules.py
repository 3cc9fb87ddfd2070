import random
from datetime import UTC, date, datetime, time

import polars as pl
import pytest

from service.tables.dates import read_date
from service.tables.rules import Rule
from service.tables.series import read_series

RULES = [
    Rule(type="integer"),
    Rule(type="integer", grouped=True, missing=["-200", "x"]),
    Rule(type="number"),
    Rule(type="number", decimal=",", missing=["-200"]),
    Rule(type="number", decimal=",", grouped=True, unit="€"),
    Rule(type="number", grouped=True, unit="$"),
    Rule(type="number", grouped=True, unit="$", negative="DR"),
    Rule(type="number", duration="m:ss"),
    Rule(type="time"),
    Rule(type="category", digits=3),
    Rule(type="datetime", local=True),
    Rule(type="datetime", local=True, utc_offset=-420, last_year=2030),
    Rule(type="boolean"),
    Rule(type="category", missing=["NA", "7"]),
    Rule(type="datetime"),
    Rule(type="datetime", day_first=True, missing=["01/01/1900"]),
    Rule(type="datetime", day_first=False),
]
PIECES = [
    *"0017-+.,.,e_ $€()\u00a0\x1c７٣x",
    "200",
    "234",
    "000",
    "NA",
    "inf",
    "nan",
    "True",
    "e999",
]
PIECES += ["e\u0301", ".0", "9" * 16, ":", ":05", " DR"]
MOMENTS = ["2024-02-28", "01/01/1900", "12/11/2024 23:59", "2024-02-28T23:59:59.5+05:30"]
MOMENTS += ["28.02.2024 10:20:50", "2024-12-31 00:00:00Z", "2024-12-31T10:00+00:00"]


def assert_interpreters_agree(rule, cells):
    expected, refused = [], set()
    for cell in cells:
        try:
            expected.append(rule.read(cell))
        except ValueError:
            expected.append(None)
            refused.add(cell)
    values, found = read_series(rule, cells)
    if values.dtype == pl.Float64:
        expected = [value if value is None else float(value) for value in expected]
    assert [pair for pair in zip(cells, values, expected, strict=True) if pair[1] != pair[2]] == []
    assert set(found) == refused


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.type)
def test_a_column_and_a_request_read_any_cell_alike(rule):
    rng = random.Random(0)
    texts = ["".join(rng.choices(PIECES, k=rng.randint(0, 5))) for _ in range(4000)]
    assert_interpreters_agree(rule, pl.Series([*texts, None]))
    for moment in MOMENTS:
        slips = [
            "".join(rng.choice("0123456789 ") if rng.random() < 0.1 else sign for sign in moment)
            for _ in range(200)
        ]
        assert_interpreters_agree(rule, pl.Series([moment, *slips]))
    for typed in (
        [7, -200, 2**62 + 1, 0, 20240105, None],
        [7.0, 1.5, -200.0, 1e300, float("inf"), float("nan")],
        [True, False, None],
        [date(2024, 1, 5)],
        [datetime(2024, 1, 5, 8)],
        [datetime(2024, 1, 5, 8, tzinfo=UTC)],
        [time(8, 15)],
    ):
        assert_interpreters_agree(rule, pl.Series(typed))


@pytest.mark.parametrize("cell", ["1_000", "1,5", "0x10", "inf", "1e999", 1e999, 10**400, [1], "٣"])
def test_what_only_a_programming_language_takes_for_a_number_is_refused(cell):
    with pytest.raises(ValueError, match="not a finite number"):
        Rule(type="number").read(cell)


def test_indian_grouping_does_not_go_with_a_decimal_comma():
    with pytest.raises(ValueError, match="not a finite number"):
        Rule(type="number", decimal=",", grouped=True).read("12,24,105")


def test_a_date_of_two_readings_needs_the_order_seen_in_training():
    assert Rule(type="datetime", day_first=True).read("01/02/2024") == datetime(2024, 2, 1)
    with pytest.raises(ValueError, match="not a date"):
        Rule(type="datetime").read("01/02/2024")


def test_an_iso_moment_is_read_as_its_other_spellings_are():
    chance = random.Random(0)
    for _ in range(3000):
        year, *parts = (chance.randrange(end) for end in (10_000, 14, 33, 26, 62, 62))
        month, day, hour, minute, second = (f"{part:02}" for part in parts)
        fraction = chance.choice(["", ".5", ".000123"])
        zone = chance.choice(["", "Z", "+00:00", "-03:30", "+23:59", "+24:00", "+01:75"])
        clock = chance.choice(["", f"T{hour}:{minute}:{second}{fraction}{zone}"])
        iso, other = (read_date(f"{year:04}{mark}{month}{mark}{day}{clock}", None) for mark in "-/")
        assert (iso and iso.isoformat()) == (other and other.isoformat())
