"""Random tables, written in random forms by other libraries, must read back the same."""

import csv
import gzip
import io
import json
import random
from datetime import date, timedelta

import openpyxl
import pandas as pd
import pytest

WORDS = ["red", "São Paulo", 'a 5" nail', "x, y; z", "two\nlines", "Müller", "a|b"]
MAKERS = {
    "count": lambda rng: rng.randint(-50, 2_000_000),
    "amount": lambda rng: rng.randint(-999, 999_999) + rng.randint(1, 99) / 128,
    "code": lambda rng: f"{rng.randrange(900):05}",
    "word": lambda rng: rng.choice(WORDS),
    "flag": lambda rng: rng.random() < 0.5,
    "day": lambda rng: date(2020, 1, 1) + timedelta(rng.randrange(2000)),
}


def random_table(rng):
    names = ["amount", *rng.sample(sorted(MAKERS.keys() - {"amount"}), rng.randint(1, 5))]
    rng.shuffle(names)
    rows = []
    for at in range(rng.randint(8, 300)):
        row = {name: MAKERS[name](rng) for name in names}
        if at > 3 and rng.random() < 0.2:
            row[rng.choice([name for name in names if name != "amount"])] = None
        rows.append(row)
    if "day" in names:
        rng.choice(rows)["day"] = date(2021, 3, 25)
    return rows


def as_text(rows, rng):
    separator = rng.choice(",;\t|")
    swap = str.maketrans(",.", ".,") if rng.random() < 0.5 else {}
    group, unit = rng.choice(["", ","]), rng.choice(["{}", "{}", "${}", "{} kg"])
    dates = rng.choice(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d %b %Y", "%B %d, %Y"])
    mark, pad = rng.choice(["", "NA", "?", "n/a", "-", " "]), rng.choice(["", "", " "])

    def spelled(name, value):
        if value is None:
            return mark if name in ("count", "day", "flag") else ""
        if name in ("count", "amount"):
            number = format(value, group).translate(swap)
            return unit.format(number) if name == "amount" else number
        return value.strftime(dates) if name == "day" else str(value)

    header = list(rows[0])
    lines = [[pad + spelled(*cell) + pad for cell in row.items()] for row in rows]
    for extra in (header, [], [""] * len(header)):
        if rng.random() < 0.3:
            lines.insert(rng.randint(2, len(lines)), extra)
    lines.insert(0, header)
    padding = [""] * rng.choice([0, len(header) - 1])
    if rng.random() < 0.3:
        lines[:0] = [["Quarterly report", *padding], []]
    if rng.random() < 0.3:
        lines.append(["Source: our own records", *padding])
    if rng.random() < 0.2:
        lines = [[*line, ""] if line else line for line in lines]
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    csv.writer(
        file := io.StringIO(), delimiter=separator, quoting=quoting, lineterminator="\n"
    ).writerows(lines)
    text = file.getvalue().replace("\n", rng.choice(["\n", "\r\n", "\r"]))
    # A code page can only be guessed, so those are tested on their own.
    content = text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-16-le"]))
    return gzip.compress(content) if rng.random() < 0.2 else content


def as_json(rows, rng):
    records = [json.dumps(row, default=str, ensure_ascii=False) for row in rows]
    return rng.choice(["\n".join(records), f"[{','.join(records)}]"])


def as_workbook(rows, rng):
    book = openpyxl.Workbook()
    for line in [["Quarterly report"], []] * rng.randint(0, 1) + [list(rows[0])]:
        book.active.append(line)
    for row in rows:
        book.active.append(list(row.values()))
    book.save(file := io.BytesIO())
    return file.getvalue()


def as_parquet(rows, rng):
    return pd.DataFrame(rows).to_parquet(index=rng.random() < 0.5)


@pytest.mark.parametrize("seed", range(80))
@pytest.mark.usefixtures("small_blocks")
def test_a_table_reads_back_the_same_from_any_form(upload, seed):
    rng = random.Random(seed)
    rows = random_table(rng)
    (write,) = rng.choices([as_text, as_json, as_workbook, as_parquet], [12, 1, 1, 1])
    assert upload(write(rows, rng)).rows == json.loads(json.dumps(rows, default=str))
