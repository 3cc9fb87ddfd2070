"""What is known about a stored table, and what a caller may say about a file."""

import codecs
from collections import defaultdict
from typing import Any, Literal, TypeAlias, cast, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_serializer, field_validator

from algorithms.errors import suggestion
from service.errors import InvalidError
from service.tables.rules import ColumnType, Rule, folded

Value: TypeAlias = bool | int | float | str


class Frequency(BaseModel):
    """How many rows hold a value."""

    value: Value = Field(description="A value of the column.")
    count: int = Field(description="How many rows hold it.")


class Column(BaseModel):
    """A column's type and statistics."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    name: str = Field(description="As in the file's header, unless `notes` says otherwise.")
    type: ColumnType = Field(description="Guessed from all its cells; `types` overrides that.")
    missing: int = Field(0, description="How many rows have no value.")
    distinct: int = Field(
        0, description="How many values differ. In a large table, a high count is an estimate."
    )
    min: Value | None = Field(None, description="The least number, or the earliest date.")
    max: Value | None = Field(None, description="The greatest number, or the latest date.")
    mean: float | None = Field(None, description="The mean of its numbers.")
    std: float | None = Field(None, description="Their standard deviation.")
    commonest: list[Frequency] = Field(
        [], description="Of categories, and of any column with few values."
    )
    identifier: bool = Field(False, description="A row counter or an id: no input by default.")
    sentinel: int | None = Field(None, description="A number that seems to stand for no value.")
    ambiguous: bool = Field(
        False,
        description="Its cells also have another reading, as 1.200 does; a model uses its own.",
    )
    rule: Rule = Field(description="How a cell is read, here and in requests to a model.")

    @field_serializer("name")
    def _let_other_threads_run(self, name: str) -> str:
        """Pydantic holds the GIL until it calls Python, which for a wide table is too long."""
        return name

    @property
    def commonest_values(self) -> list[Value]:
        return [frequency.value for frequency in self.commonest]


class ReadOptions(BaseModel):
    """Overrides for what is otherwise guessed. An empty value clears an inherited one."""

    model_config = ConfigDict(extra="forbid")

    types: str | None = Field(
        None,
        description="Column types, such as `zip:category,age:number`. Choose from integer, number,"
        " boolean, category, text, datetime, time and image.",
    )
    delimiter: str | None = Field(
        None, description="What stands between cells, or `tab` or `space`."
    )
    header_row: int | None = Field(
        None, ge=0, le=1000, description="The line of the column names, from 1; 0 if there is none."
    )
    row_labels: bool | None = Field(
        None,
        description="Where each row has one cell more than the header: whether the first cell is"
        " the one without a name, as R writes it, and not the last.",
    )
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark.")
    day_first: bool | None = Field(None, description="Whether 01/02/2024 is the 1st of February.")
    missing: str | None = Field(
        None,
        description="Cells that stand for no value, such as `-200,unknown`. `age:0` holds for one"
        " column.",
    )
    encoding: str | None = Field(None, description="The text encoding, such as `cp1252`.")
    sheet: str | None = Field(None, description="A workbook's sheet, by name or number from 1.")
    append: bool = Field(False, description="Add these rows to those of the newest version.")
    key: str | None = Field(
        None, description="With `append`, a column: a new row replaces the old one of its value."
    )

    @field_validator("*", mode="before")
    @classmethod
    def _empty_is_none(cls, value: Any, info: ValidationInfo) -> Any:
        return None if value == "" and info.field_name in ReadOptions.model_fields else value

    @field_validator("delimiter")
    @classmethod
    def _known_delimiter(cls, delimiter: str | None) -> str | None:
        names = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "bar": "|", "space": " "}
        if delimiter is None:
            return None
        delimiter = names.get(delimiter, delimiter)
        if len(delimiter) > 3 or not delimiter.isascii() or set(delimiter) & set('"\r\n\0'):
            raise ValueError("give up to three ASCII characters other than a quote, or 'tab'")
        return delimiter

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        if encoding is None:
            return None
        try:
            "a".encode(encoding)
        except (LookupError, ValueError):
            raise ValueError("name a text encoding such as 'utf-8' or 'cp1252'") from None
        return codecs.lookup(encoding).name

    def column_types(self) -> dict[str, ColumnType]:
        """Parse `types` into a type for each column. A name may hold commas and colons."""
        types, name = {}, ""
        for part in self.types.split(",") if self.types else ():
            if ":" not in part:
                name += part + ","
                continue
            rest, _, kind = part.rpartition(":")
            if (kind := folded(kind)) not in (known := get_args(ColumnType)):
                raise InvalidError(f"{kind!r} is not a column type{suggestion(kind, known)}")
            types[(name + rest).strip()], name = cast(ColumnType, kind), ""
        if name.strip(", "):
            raise InvalidError(f"In types, {name[:-1]!r} needs a type, as in zip:category.")
        return types

    def missing_marks(self, names: list[str]) -> dict[str, list[str]]:
        """Parse `missing` into the marks for each column."""
        marks: dict[str, list[str]] = {name: [] for name in names}
        for mark in filter(None, map(str.strip, (self.missing or "").split(","))):
            column, colon, own = mark.rpartition(":")
            if colon and (name := match_name(column, names)):
                marks[name].append(own.strip())
            else:
                for name in names:
                    marks[name].append(mark)
        return marks


class TableInfo(BaseModel):
    """Everything about a stored table but its cells."""

    rows: int
    columns: list[Column]
    notes: list[str] = Field([], description="Every guess made and every line set aside.")
    note_columns: list[list[str]] = Field([], description="The columns that each note concerns.")
    options: ReadOptions = Field(ReadOptions(), description="The overrides that it was read with.")

    def column(self, name: str) -> Column:
        """Find the column that a caller means by `name`."""
        names = [column.name for column in self.columns]
        return self.columns[names.index(require_name(name, names))]


def match_name(name: str, names: list[str]) -> str | None:
    """Return `name`, or else the only one of `names` that differs just in case or spaces."""
    if name in names:
        return name
    wanted = folded(name)
    matches = [other for other in names if folded(other) == wanted]
    return matches[0] if len(matches) == 1 else None


def match_names(wanted: list[str], names: list[str]) -> dict[str, str]:
    """Apply `match_name` to each of `wanted`, in linear time, and return those that match."""
    exact, alike = set(names), defaultdict(list)
    for name in names:
        alike[folded(name)].append(name)
    matches = {name: [name] if name in exact else alike[folded(name)] for name in wanted}
    return {name: found[0] for name, found in matches.items() if len(found) == 1}


def require_name(name: str, names: list[str]) -> str:
    """Apply `match_name`, and refuse a column that is not there."""
    if (match := match_name(name, names)) is None:
        raise InvalidError(
            f"There is no column {name!r}{suggestion(name, names)}", absent_column=name
        )
    return match
