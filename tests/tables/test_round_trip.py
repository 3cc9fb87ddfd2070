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
    "count": lambda dice: dice.randint(-50, 2_000_000),
    "amount": lambda dice: dice.randint(-999, 999_999) + dice.randint(1, 99) / 128,
    "code": lambda dice: f"{dice.randrange(900):05}",
    "word": lambda dice: dice.choice(WORDS),
    "flag": lambda dice: dice.random() < 0.5,
    "day": lambda dice: date(2020, 1, 1) + timedelta(dice.randrange(2000)),
}


def random_table(dice):
    names = ["amount", *dice.sample(sorted(MAKERS.keys() - {"amount"}), dice.randint(1, 5))]
    dice.shuffle(names)
    rows = []
    for at in range(dice.randint(8, 300)):
        row = {name: MAKERS[name](dice) for name in names}
        if at > 3 and dice.random() < 0.2:
            row[dice.choice([name for name in names if name != "amount"])] = None
        rows.append(row)
    if "day" in names:
        dice.choice(rows)["day"] = date(2021, 3, 25)
    return rows


def as_text(rows, dice):
    separator = dice.choice(",;\t|")
    swap = str.maketrans(",.", ".,") if dice.random() < 0.5 else {}
    group, unit = dice.choice(["", ","]), dice.choice(["{}", "{}", "${}", "{} kg"])
    dates = dice.choice(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d %b %Y", "%B %d, %Y"])
    mark, pad = dice.choice(["", "NA", "?", "n/a", "-", " "]), dice.choice(["", "", " "])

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
        if dice.random() < 0.3:
            lines.insert(dice.randint(2, len(lines)), extra)
    lines.insert(0, header)
    padding = [""] * dice.choice([0, len(header) - 1])
    if dice.random() < 0.3:
        lines[:0] = [["Quarterly report", *padding], []]
    if dice.random() < 0.3:
        lines.append(["Source: our own records", *padding])
    if dice.random() < 0.2:
        lines = [[*line, ""] if line else line for line in lines]
    quoting = dice.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    csv.writer(
        file := io.StringIO(), delimiter=separator, quoting=quoting, lineterminator="\n"
    ).writerows(lines)
    text = file.getvalue().replace("\n", dice.choice(["\n", "\r\n", "\r"]))
    content = text.encode(dice.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    return gzip.compress(content) if dice.random() < 0.2 else content


def as_json(rows, dice):
    records = [json.dumps(row, default=str, ensure_ascii=False) for row in rows]
    return dice.choice(["\n".join(records), f"[{','.join(records)}]"])


def as_workbook(rows, dice):
    book = openpyxl.Workbook()
    for line in [["Quarterly report"], []] * dice.randint(0, 1) + [list(rows[0])]:
        book.active.append(line)
    for row in rows:
        book.active.append(list(row.values()))
    book.save(file := io.BytesIO())
    return file.getvalue()


def as_parquet(rows, dice):
    return pd.DataFrame(rows).to_parquet(index=dice.random() < 0.5)


@pytest.mark.parametrize("seed", range(80))
@pytest.mark.usefixtures("small_blocks")
def test_a_table_reads_back_the_same_from_any_form(upload, seed):
    dice = random.Random(seed)
    rows = random_table(dice)
    (write,) = dice.choices([as_text, as_json, as_workbook, as_parquet], [12, 1, 1, 1])
    assert upload(write(rows, dice)).rows == json.loads(json.dumps(rows, default=str))
