"""Invented tables, each with a pattern that its task can find. A table yields its header first."""

import csv
import io
import math
from collections.abc import Callable, Iterator
from datetime import date, timedelta
from random import Random

Lines = Iterator[tuple[object, ...]]
_GENRES = ("folk", "jazz", "rock", "soul")
_ALBUMS_PER_GENRE = 25


def churn(rng: Random, ids: range = range(1, 1001)) -> Lines:
    """New customers leave, and so do those who pay more than their plan's list price."""
    yield "id", "plan", "months", "fee", "churned"
    plans = {"basic": (25, 2.2), "plus": (45, 0.6), "premium": (70, -0.6)}
    for number in ids:
        plan = rng.choices(list(plans), [5, 3, 2])[0]
        (price, risk), months = plans[plan], 1 + int(rng.expovariate(1 / 18))
        fee = round(price + rng.gauss(0, 4), 1)
        odds = math.exp(risk - 0.2 * months + 0.25 * (fee - price))
        yield number, plan, months, fee, "yes" if rng.random() < odds / (1 + odds) else "no"


def newcomers(rng: Random) -> Lines:
    """These customers came after those of `churn`, so its models can be measured on them."""
    return churn(Random(rng.random()), range(1001, 1201))


def houses(rng: Random) -> Lines:
    """Each district has its price for a square metre, which falls with age."""
    yield "area", "rooms", "age", "district", "price"
    districts = {"centre": 5200, "harbour": 4100, "suburb": 2900}
    for _ in range(500):
        area, age = round(rng.triangular(30, 220, 80)), rng.randrange(80)
        district, rooms = rng.choice(list(districts)), max(1, round(rng.gauss(area / 28, 1)))
        price = area * districts[district] * (1 - age / 250) * rng.gauss(1, 0.06)
        yield area, rooms, age, district, int(round(price, -2))


def tickets(rng: Random) -> Lines:
    """A message has a sentence for each of its labels."""
    topics = {
        "billing": ("I was charged twice", "the invoice is wrong", "please refund my payment"),
        "bug": ("the app crashes", "the page shows an error", "the export is broken"),
        "urgent": ("we need this today", "our team is blocked", "please answer at once"),
    }
    openings = ("Hello", "Hi there", "Dear support", "Good morning", "A quick question")
    places = ("account", "workspace", "project", "dashboard", "subscription", "report", "store")
    yield "text", *topics
    for _ in range(400):
        labels = [int(rng.random() < 0.35) for _ in topics]
        parts = [rng.choice(openings), f"about {rng.choice(places)} {rng.randrange(1000)}"]
        for applies, sentences in zip(labels, topics.values(), strict=True):
            if applies and rng.random() < 0.95:
                parts.append(rng.choice(sentences))
        yield ", ".join(parts), *labels


def customers(rng: Random) -> Lines:
    """There are three segments: regulars, bargain hunters and rare big spenders."""
    yield "visits", "basket", "items", "discount"
    for _ in range(450):
        visits, basket, discount = rng.choice([(40, 25, 0.1), (18, 45, 0.45), (6, 160, 0.1)])
        spent = basket * rng.gauss(1, 0.12)
        yield (
            max(1, round(rng.gauss(visits, 3))),
            round(spent, 2),
            max(1, round(rng.gauss(spent / 9, 1))),
            round(max(0, rng.gauss(discount, 0.04)), 2),
        )


def servers(rng: Random) -> Lines:
    """Load follows traffic, except on a failing server, where each reading alone looks usual."""
    yield "requests", "cpu", "latency", "failed"
    for _ in range(1000):
        failed, traffic = rng.random() < 0.04, rng.gauss(0, 1)
        if failed:
            traffic = rng.uniform(-2, -0.5)
        load = rng.uniform(0.5, 2) if failed else traffic
        cpu, latency = rng.gauss(45 + 11 * load, 3), rng.gauss(120 + 20 * load, 10)
        yield round(600 + 140 * traffic), round(cpu, 1), round(latency, 1), int(failed)


def shop(rng: Random) -> Lines:
    """Each user mostly rates albums of one genre, and rates those higher."""
    yield "user_id", "item_id", "rating", "timestamp"
    for user in range(1, 121):
        favourite, day, rated = _GENRES[user % len(_GENRES)], date(2025, 1, 1), set()
        for _ in range(16):
            genre = favourite if rng.random() < 0.75 else rng.choice(_GENRES)
            album = f"{genre}-{1 + int(_ALBUMS_PER_GENRE * rng.random() ** 1.5)}"
            day += timedelta(rng.randint(1, 20))
            if album not in rated:
                rated.add(album)
                yield user, album, rng.randint(1, 2) + 3 * (genre == favourite), day


def albums(rng: Random) -> Lines:
    """These are the items that the users of `shop` rate."""
    yield "item_id", "genre", "year"
    for genre in _GENRES:
        for number in range(1, _ALBUMS_PER_GENRE + 1):
            yield f"{genre}-{number}", genre, rng.randint(1960, 2024)


def clicks(rng: Random) -> Lines:
    """Visitors search and look at products for a while, and some then pay."""
    yield "session", "page"
    for session in range(1, 201):
        looks = 1 + int(rng.expovariate(0.6))
        pages = ["home", *["search", "product"] * looks, *["cart", "pay"] * (rng.random() < 0.4)]
        yield from ((session, page) for page in pages)


def orders(rng: Random) -> Lines:
    """The country decides the currency, which is sometimes left blank, and sways the carrier."""
    yield "country", "currency", "carrier", "postage"
    for _ in range(500):
        country, currency, by_air = rng.choice([("US", "USD", 0.9), ("DE", "EUR", 0.1)])
        carrier, postage = ("air", 25) if rng.random() < by_air else ("road", 4)
        shown = currency if rng.random() < 0.9 else ""
        yield country, shown, carrier, round(postage + 3 * rng.random(), 2)


def parts(rng: Random) -> Lines:
    """A part fits all cars of one platform, but a tenth of those facts were never recorded."""
    yield "head", "relation", "tail"
    for car in range(15):
        yield f"car{car}", "built_on", f"platform{car % 3}"
        for part in range(car % 3, 45, 3):
            if rng.random() < 0.9:
                yield f"part{part}", "fits", f"car{car}"


def offers(rng: Random) -> Lines:
    """Offers are shown at random. Coupons work on phones, and trials on desktops."""
    yield "device", "action", "reward", "propensity"
    for _ in range(800):
        device, offer = rng.choice(["phone", "desktop"]), rng.choice(["coupon", "trial"])
        suits = (device == "phone") == (offer == "coupon")
        yield device, offer, int(rng.random() < (0.5 if suits else 0.1)), 0.5


def sales(rng: Random) -> Lines:
    """Each shop sells most at weekends, in summer and on offer, and all are slowly growing."""
    yield "day", "shop", "offer", "units"
    for name, size in ("harbour", 80), ("market", 140), ("station", 45):
        for number in range(365):
            day, offer = date(2025, 1, 1) + timedelta(number), rng.random() < 0.1
            seasons = (1 + 0.5 * (day.weekday() >= 5)) * (1 - 0.15 * math.cos(number / 58))
            usual = size * (1 + number / 2000) * seasons * (1 + 0.4 * offer)
            yield day, name, int(offer), round(rng.gauss(usual, math.sqrt(usual)))


TABLES: dict[str, Callable[[Random], Lines]] = {
    table.__name__: table
    for table in (
        *(churn, newcomers, houses, tickets, customers, servers),
        *(shop, albums, clicks, orders, parts, offers, sales),
    )
}


def as_csv(name: str) -> str:
    """Return a sample table as CSV text, which is the same on every call."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(TABLES[name](Random(0)))
    return text.getvalue()
