"""The generated tables of the release fixture. Each function gives the same rows for a seed."""

import base64
import csv
import io
import zipfile
from datetime import datetime, timedelta
from random import Random

import openpyxl
from PIL import Image

_WORDS = {
    True: ["refund", "broken", "late", "angry", "wrong", "café"],
    False: ["thanks", "great", "quick", "happy", "fine", "日本"],
}
_OFFSETS = ["-07:00", "+02:00", "+05:30", "Z"]


def orders(count, seed):
    """Rows with an input of every type but images, and a target for every supervised task."""
    rng, rows = Random(seed), []
    for number in range(count):
        a, b, c = (round(rng.gauss(), 3) for _ in range(3))
        colour, member = rng.choice(["red", "green", "blue"]), rng.random() < 0.4
        town, size = rng.randrange(300), round(rng.lognormvariate(0, 0.8), 3)
        placed = datetime(2024, 1, 1) + timedelta(minutes=rng.randrange(500_000))
        signal = a - b + 0.5 * a * c + (colour == "red") + member + town % 2 + placed.hour / 12 - 2
        positive = signal + rng.gauss(0, 0.5) > 0
        label = "yes" if positive else "no"
        words = rng.choices(_WORDS[positive], k=3) + rng.choices(_WORDS[not positive], k=1)
        rows.append(
            {
                "id": 10_000 * seed + number,
                "a": a,
                "b": b if rng.random() < 0.95 else None,
                "c": c,
                "size": size,
                "colour": colour if rng.random() < 0.95 else None,
                "member": member,
                "town": f"town-{town}",
                "code": f"{town % 5:03}",
                "day": placed.date().isoformat(),
                "placed": placed.isoformat(),
                "placed_west": placed.isoformat() + _OFFSETS[0],
                "placed_anywhere": placed.isoformat() + rng.choice(_OFFSETS),
                "note": " ".join(["the order was", *words, f"ref{rng.randrange(60)}"]),
                "amount": round(signal + rng.gauss(0, 0.3), 3),
                "label": label,
                "rare_label": label if rng.random() < 0.3 else None,
                "grade": 1 + (signal > -1) + (signal > 1),
                "failed": int(abs(a) > 1.7),
                "big": int(a > 0),
                "red": int(colour == "red"),
            }
        )
    return rows


def transitions(count, seed):
    """Logged decisions about a machine whose wear is known both as a level and as a measurement."""
    rng, rows = Random(seed), []
    for _ in range(count):
        wear, action = 4 * rng.random(), rng.choice(["run", "service"])
        after = min(3.9, wear + rng.random()) if action == "run" else 0.0
        rows.append(
            {
                "level": int(wear),
                "wear": round(wear, 3),
                "action": action,
                "reward": round(10 - 3 * wear, 2) if action == "run" else -4,
                "next_level": int(after),
                "next_wear": round(after, 3),
            }
        )
    return rows


def readings(seed):
    """Sequences that switch between two regimes, seen as measurements and as words."""
    rng, rows = Random(seed), []
    for sequence in range(30):
        busy = False
        for _ in range(12):
            busy ^= rng.random() < 0.2
            rows.append(
                {
                    "sequence": sequence,
                    "load": round(rng.gauss(3 * busy, 1), 3),
                    "delay": round(rng.gauss(-2 * busy, 1), 3),
                    "said": rng.choice(_WORDS[busy]) + rng.choice(["", "", "ly", "ing", "ed"]),
                    "regime": "busy" if busy else "calm",
                }
            )
    return rows


def as_csv(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def german_export(seed):
    """A file with a title, decimal commas, units, percentages, day-first dates and a sentinel."""
    rng, lines = Random(seed), ["Umsätze", "preis;rabatt;datum;lager;umsatz"]
    for _ in range(120):
        price, discount = rng.uniform(500, 3000), rng.randrange(40)
        written = f"{price:,.2f} €".translate(str.maketrans(",.", ".,"))
        day = f"{rng.randint(1, 12):02}/{rng.randint(1, 12):02}/2024"
        sales = f"{price / 1000 - discount / 20 + rng.gauss(0, 0.1):.2f}".replace(".", ",")
        lines.append(f"{written};{discount}%;{day};{rng.choice([-999, 3, 8, 20])};{sales}")
    return "\n".join(lines).encode("cp1252")


def workbook(seed):
    """A workbook whose second sheet has dates, and cells that are formatted as percentages."""
    rng, book, content = Random(seed), openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Sales of 2024"])
    sheet = book.create_sheet("Sales")
    sheet.append(["discount", "sold", "region", "units"])
    for _ in range(120):
        discount, sold = rng.randrange(40) / 100, datetime(2024, rng.randint(1, 12), 5)
        sheet.append([discount, sold, rng.choice("NS"), round(9 * discount + rng.random(), 2)])
        sheet.cell(sheet.max_row, 1).number_format = "0%"
    book.save(content)
    return content.getvalue()


def _image(rng, shape):
    image = Image.frombytes("RGB", (8, 8), bytes(rng.randrange(4) * 20 for _ in range(192)))
    at, content = rng.randrange(7), io.BytesIO()
    image.paste("orange", (at, 0, at + 2, 8) if shape == "post" else (0, at, 8, at + 2))
    image.save(content, "png")
    return content.getvalue()


def image_zip(seed):
    """Small images of upright and level bars, in one folder for each class."""
    rng, content = Random(seed), io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for shape in ("post", "beam"):
            for number in range(30):
                archive.writestr(f"{shape}/{number}.png", _image(rng, shape))
    return content.getvalue()


def image_rows(seed):
    rng = Random(seed)
    return [{"image": base64.b64encode(_image(rng, shape)).decode()} for shape in ("post", "beam")]
