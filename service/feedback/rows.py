"""The one reader of feedback rows: it types them for the log, for learning and for training."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from service.errors import InvalidError
from service.tables.cells import Input, RowCells
from service.tables.schema import match_name

RowObjects = list[dict[str, Any]]
Columns = dict[str, list[Any]]


class RowReader(NamedTuple):
    """Reads rows by their columns' rules."""

    required: Sequence[Input]
    """The columns that every row must name, if only with a null."""
    optional: Sequence[Input] = ()
    """The columns that are read if any row names them, with None in the rows that do not."""
    parsers: Mapping[str, Callable[[Any], Any]] = {}
    """By a column's name, a function that reads its cells in place of its rule."""

    def read(self, rows: RowObjects) -> Columns:
        """Return the typed values of each column, or refuse the first cell that is wrong."""
        cells = RowCells(rows)
        columns = {column.name: self._values(cells, column) for column in self.required}
        names = cells.names()
        for column in self.optional:
            if column.name not in columns and match_name(column.name, names):
                given = [[_cell(row, column.name)] for row in rows]
                columns[column.name] = self._values(RowCells(given, [column.name]), column)
        return columns

    def read_fitting(self, rows: RowObjects) -> Columns:
        """Return the typed values of those rows that can be read.

        Logged rows were checked against one version, and another may have other columns or types.
        """
        try:
            return self.read(rows)
        except InvalidError:
            return self.read([row for row in rows if self._fits(row)])

    def _fits(self, row: dict[str, Any]) -> bool:
        try:
            self.read([row])
        except InvalidError:
            return False
        return True

    def _values(self, cells: RowCells, column: Input) -> list[Any]:
        return cells.read(column, self.parsers.get(column.name, column.rule.read))


def as_rows(columns: Columns) -> RowObjects:
    """Turn columns of equal length into rows."""
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def _cell(row: dict[str, Any], name: str) -> Any:
    return row[name] if name in row else row.get(match_name(name, list(row)) or name)
