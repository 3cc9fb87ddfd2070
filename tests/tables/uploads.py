"""Taking in a file's bytes, and reading back what was understood."""

from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from service.limits import Limits
from service.tables.cells import FrameCells
from service.tables.export import read_rows
from service.tables.ingest import ingest
from service.tables.matrix.encoder import Encoder
from service.tables.schema import ReadOptions, TableInfo
from service.tables.stored import StoredTable


@dataclass
class Upload:
    table: StoredTable

    @property
    def info(self):
        return self.table.info

    @property
    def path(self):
        (part,) = self.table.parts
        return part.path

    @property
    def rows(self):
        return read_rows(self.table, 0, self.info.rows)

    @property
    def types(self):
        return {column.name: column.type for column in self.info.columns}

    @property
    def notes(self):
        return " ".join(self.info.notes)

    def __getitem__(self, name):
        return [row[name] for row in self.rows]

    def cells(self):
        frame = self.table.scan(self.table.with_written(self.table.names)).collect()
        return FrameCells(frame, self.info.columns)

    def encoder(self, **options):
        return Encoder.fit(self.table.scan().collect(), self.info.columns, **options)


def upload(folder, content, previous=None, limits=None, **options):
    source = content
    if not isinstance(content, Path):
        source = folder / uuid4().hex
        source.write_bytes(content.encode() if isinstance(content, str) else content)
    target = folder / f"{uuid4().hex}.parquet"
    previous = previous and previous.table
    table = ingest(source, target, ReadOptions(**options), Limits(**limits or {}), previous)
    info = TableInfo.model_validate_json(table.info.model_dump_json())
    return Upload(StoredTable(info, table.parts))


def column(*cells, name="x"):
    """A CSV file with these cells beside a column of words."""
    return f"label,{name}\n" + "".join(f'r,"{cell}"\n' for cell in cells)
