"""Turns a column of each type into features, and features into a value again."""

from collections import Counter
from datetime import timedelta
from functools import cached_property
from itertools import islice
from math import ceil, isfinite, log10, nan
from typing import Any, ClassVar, NamedTuple, Self
from zlib import crc32

import numpy as np
import polars as pl

from algorithms.arrays import Floats, Ints, Matrix, Sparse
from algorithms.features import Kind
from algorithms.preprocessing.calendar import PARTS, calendar_parts
from algorithms.preprocessing.sparse_rows import with_counts
from algorithms.stored import Stored
from service.tables.cells import EPOCH, MICROSECONDS_PER_DAY, Cells, FrameCells, Input
from service.tables.images import MAX_REQUEST_PIXELS, ImageEncoding, check_pixels
from service.tables.schema import Column
from service.tables.tokens import ngrams, terms_by_word, tokens
from service.tables.vocabulary import Vocabulary
from service.wording import about, listed

MAX_LEVELS = 50_000
MAX_TOKENS = 50_000
HASHED_TOKENS = 2**16


class ColumnEncoder(Stored, tag="column_encoder"):
    """Turns one input column into its features, and features back into a value."""

    kind: ClassVar[Kind]
    input: Input
    typical: Any

    def names(self) -> list[str]:
        """Name each of the features."""
        return [self.input.name]

    def encode(self, cells: Cells) -> Matrix:
        """Return a matrix of rows by features, or a vector if there is one feature."""
        return cells.numbers(self.input)

    def decode(self, features: Floats) -> list[Any]:
        """Return the nearest value, in the user's terms, for each row of features."""
        raise NotImplementedError

    def describe(self, features: Floats) -> Any:
        """Give one row's features as one short value. Images and texts have none."""
        return None if self.kind in (Kind.PIXEL, Kind.COUNT) else self.decode(features[None])[0]


class NumberEncoder(ColumnEncoder, tag="number_encoder"):
    kind = Kind.NUMBER
    magnitude: float | None = None
    """The power of ten just above the dataset's largest absolute value, if that is known."""

    @classmethod
    def fit(cls, input: Input, column: Column, median: float | None) -> Self:
        if median is not None:
            median = round(median) if column.type == "integer" else float(f"{median:.6g}")
        largest = max(abs(float(end or 0)) for end in (column.min, column.max))
        magnitude = 10.0 ** min(ceil(log10(largest)), 300) if largest else None
        return cls(input=input, typical=median, magnitude=magnitude)

    @property
    def limit(self) -> float:
        """The absolute value past which a number is extreme. Scaling clips only far beyond it."""
        return 1e3 * self.magnitude if self.magnitude else 1e12 * max(abs(self.typical or 0), 1)

    def decode(self, features: Floats) -> list[Any]:
        return [value if isfinite(value) else None for value in features[:, 0].tolist()]


class BooleanEncoder(ColumnEncoder, tag="boolean_encoder"):
    kind = Kind.INDICATOR
    codes: ClassVar[dict[Any, float]] = {True: 1.0, False: 0.0, None: nan}

    def decode(self, features: Floats) -> list[Any]:
        return [value >= 0.5 if isfinite(value) else None for value in features[:, 0].tolist()]


class TimeEncoder(ColumnEncoder, tag="time_encoder"):
    """Encodes a time of day as the seconds since midnight."""

    kind = Kind.NUMBER

    @classmethod
    def fit(cls, input: Input, typical: float | None) -> Self:
        return cls(input=input, typical=None if typical is None else cls._written(typical / 1e9))

    def decode(self, features: Floats) -> list[Any]:
        return list(map(self._written, features[:, 0].tolist()))

    @staticmethod
    def _written(seconds: float) -> str | None:
        if not isfinite(seconds):
            return None
        return (EPOCH + timedelta(seconds=round(seconds) % 86_400)).time().isoformat()


class CategoryEncoder(ColumnEncoder, tag="category_encoder"):
    """Encodes a word, or an integer that is a code, as its position among the known ones."""

    kind = Kind.CATEGORY
    levels: list[str]
    """The known values as text, with the commonest first."""

    @classmethod
    def fit(cls, input: Input, rows: pl.LazyFrame) -> Self:
        counts = rows.select(level=pl.selectors.by_name(input.name).cast(pl.String)).drop_nulls()
        counts = counts.group_by("level").len().sort("len", "level", descending=[True, False])
        levels = counts.head(MAX_LEVELS).collect(engine="streaming")["level"].to_list()
        encoder = cls(input=input, typical=None, levels=levels)
        encoder.typical = next(iter(encoder._values), None)
        return encoder

    @cached_property
    def _values(self) -> list[Any]:
        return list(map(int, self.levels)) if self.input.type == "integer" else self.levels

    @cached_property
    def codes(self) -> dict[Any, float]:
        return {level: float(code) for code, level in enumerate(self._values)} | {None: nan}

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.levels, exact=self.input.identifier)

    def encode(self, cells: Cells) -> Matrix:
        values, positions = cells.distinct(self.input)
        codes, unseen = [], []
        for value in values:
            code = self.codes.get(value)
            if code is None and (code := self.codes.get(self._vocabulary.respell(value))) is None:
                unseen.append(value)
            codes.append(code)
        if unseen:
            is_unseen = np.array([code is None for code in codes])
            cells.unseen += ((self.input.name, int(is_unseen[positions].sum())),)
            cells.warn(
                about(
                    [self.input.name],
                    f"Column {self.input.name!r} has categories that the model has not seen and"
                    f" takes as missing: {listed(unseen, 3)}.",
                )
            )
        return np.array(codes, np.float64)[positions]

    def decode(self, features: Floats) -> list[Any]:
        codes = np.rint(features[:, 0]).tolist()
        return [self._values[int(code)] if 0 <= code < len(self.levels) else None for code in codes]


class DateUse(NamedTuple):
    """Which features a column of dates may give, beside its weekday and hour."""

    trend: bool = True
    month: bool = True
    microseconds_per_unit: int = 1
    """For a column of numbers that holds Unix times, the length of its unit."""


class DateEncoder(ColumnEncoder, tag="date_encoder"):
    """A date's trend, as days since 1970, and the parts of the calendar that varied in training."""

    kind = Kind.NUMBER
    parts: list[str]
    """Some of `days`, `month`, `weekday` and `hour`, in that order. There may be none."""
    microseconds_per_unit: int

    @classmethod
    def fit(cls, input: Input, rows: pl.LazyFrame, typical: float | None, use: DateUse) -> Self:
        cells, unit = pl.selectors.by_name(input.name).as_expr(), use.microseconds_per_unit
        if input.type != "datetime":
            cells = (cells.cast(pl.Float64) * unit).cast(pl.Int64, strict=False)
        moment = cells.cast(pl.Datetime("us")).dt
        parts = {"month": moment.month()} if use.month else {}
        parts |= {"weekday": moment.weekday(), "hour": moment.hour()}
        varies = rows.select(**{name: part.min() < part.max() for name, part in parts.items()})
        found = varies.collect(engine="streaming").row(0, named=True)
        kept = ["days"] * use.trend + [part for part in parts if found[part]]
        encoder = cls(input=input, typical=None, parts=kept, microseconds_per_unit=unit)
        if typical is not None:
            encoder.typical = encoder._written(typical * unit / MICROSECONDS_PER_DAY)
        return encoder

    def names(self) -> list[str]:
        return [f"{self.input.name} ({part})" for part in self.parts]

    def encode(self, cells: Cells) -> Matrix:
        return calendar_parts(cells.numbers(self.input) * self.microseconds_per_unit, self._wanted)

    @cached_property
    def _wanted(self) -> Ints:
        return np.array([PARTS.index(part) for part in self.parts], int)

    def decode(self, features: Floats) -> list[Any]:
        if "days" not in self.parts:
            return [None] * len(features)
        return list(map(self._written, features[:, 0].tolist()))

    def describe(self, features: Floats) -> Any:
        """Without the trend there is no date, so name the parts, as in `weekday 2, hour 13`."""
        parts = zip(self.parts, features.tolist(), strict=True)
        named = ", ".join(f"{part} {value:.0f}" for part, value in parts if isfinite(value))
        return super().describe(features) or named or None

    def _written(self, days: float) -> str | int | None:
        try:
            if self.input.type != "datetime":
                return round(days * MICROSECONDS_PER_DAY / self.microseconds_per_unit)
            moment = EPOCH + timedelta(seconds=round(days * 86_400))
        except (ValueError, OverflowError):
            return None
        rule = self.input.rule
        return moment.isoformat() + "Z" * rule.zoned if rule.timed else moment.date().isoformat()


class TextEncoder(ColumnEncoder, tag="text_encoder"):
    """Counts a text's tokens. Without a vocabulary they are hashed, so new words count too."""

    kind = Kind.COUNT
    vocabulary: list[str] | None
    with_ngrams: bool
    """Whether word pairs and character n-grams are tokens too."""

    @classmethod
    def fit(cls, input: Input, rows: pl.LazyFrame, hashed: bool, with_ngrams: bool) -> Self:
        texts = rows.select(pl.selectors.by_name(input.name).cast(pl.String)).drop_nulls()
        holders: Counter[str] = Counter()
        for batch in texts.collect_batches():
            for text in batch.to_series():
                holders.update(set(_terms(text, with_ngrams)))
                if len(holders) > 40 * MAX_TOKENS:
                    holders = Counter({t: holders[t] for t in _commonest(holders, 10 * MAX_TOKENS)})
        vocabulary = _commonest(holders, MAX_TOKENS)
        words = islice((token for token in vocabulary if not {" ", "["} & set(token)), 5)
        return cls(
            input=input,
            typical=" ".join(word for word in words if holders[word] > 1),
            vocabulary=None if hashed else vocabulary or [""],
            with_ngrams=with_ngrams,
        )

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {token: at for at, token in enumerate(self.vocabulary or ())}

    def names(self) -> list[str]:
        vocabulary = self.vocabulary or (f"#{at}" for at in range(HASHED_TOKENS))
        return [f"{self.input.name}: {token}" for token in vocabulary]

    def positions(self, text: str | None) -> list[int]:
        """Split a text into tokens, and return the index of the feature that counts each one."""
        return self._located(_terms(text or "", self.with_ngrams))

    def counts_by_word(self, text: str, max_words: int) -> tuple[list[str], Sparse]:
        """Return a text's first distinct words, and for each the counts that are due to it."""
        terms = dict(islice(terms_by_word(tokens(text), self.with_ngrams).items(), max_words))
        no_columns, width = np.empty((len(terms), 0)), len(self._positions) or HASHED_TOKENS
        positions = map(self._located, terms.values())
        return list(terms), with_counts(no_columns, positions, np.zeros(1, int), width)

    def _located(self, terms: list[str]) -> list[int]:
        if self.vocabulary is None:
            return [crc32(term.encode()) % HASHED_TOKENS for term in terms]
        return [at for at in map(self._positions.get, terms) if at is not None]

    def decode(self, features: Floats) -> list[Any]:
        if (vocabulary := self.vocabulary) is None:
            return [None] * len(features)
        return [" ".join(vocabulary[at] for at in np.flatnonzero(row >= 0.5)) for row in features]


class ImageEncoder(ColumnEncoder, tag="image_encoder"):
    kind = Kind.PIXEL
    images: ImageEncoding

    @classmethod
    def fit(cls, input: Input, rows: pl.LazyFrame, size: tuple[int, int] | None) -> Self:
        files = rows.select(pl.selectors.by_name(input.name)).collect().to_series()
        images = ImageEncoding.fit(files, size)
        return cls(input=input, typical=images.example(), images=images)

    def names(self) -> list[str]:
        return [f"{self.input.name} {list(place)}" for place in np.ndindex(self.images.shape)]

    def encode(self, cells: Cells) -> Matrix:
        files = cells.values(self.input)
        if not isinstance(cells, FrameCells):  # A job has a time limit instead.
            check_pixels(files, MAX_REQUEST_PIXELS)
        return self.images.encode(files)

    def decode(self, features: Floats) -> list[Any]:
        """Return brightnesses from 0 to 1, by height, width and channel."""
        return list(features.clip(0, 1).reshape(-1, *self.images.shape).tolist())


def _terms(text: str, with_ngrams: bool) -> list[str]:
    words = tokens(text)
    return words + ngrams(words) if with_ngrams else words


def _commonest(counts: Counter[str], most: int) -> list[str]:
    return sorted(counts, key=lambda token: (-counts[token], token))[:most]
