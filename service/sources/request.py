"""What a caller may ask of a source. A request names a source, and never gives an address."""

from typing import Literal

from pydantic import ConfigDict, Field

from algorithms.errors import suggestion
from service.errors import InvalidError
from service.settings import Settings
from service.store.references import check_name
from service.tables.schema import ReadOptions

SourceKind = Literal["sql", "storage"]


def kind_of(url: str) -> SourceKind:
    return "storage" if url.startswith("s3://") else "sql"


class DatasetImportRequest(ReadOptions):
    """A table to fetch from a source, with the options of an upload."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    name: str
    """The dataset's name. A known name gets its next version."""
    source: str
    """One of the names in `GET /sources`."""
    query: str | None = Field(None, max_length=1_000_000, pattern=r"^[^\x00]*$")
    """For a database: one `SELECT` statement."""
    path: str | None = Field(None, max_length=1024, pattern=r"^[^\x00-\x1f\x7f]*$")
    """For a bucket: the file's path below the source's prefix, such as `2025/sales.parquet`."""

    def read_options(self) -> ReadOptions:
        """Return the options of an upload. Those that were left out stay unset, to be inherited."""
        sent = self.model_fields_set & ReadOptions.model_fields.keys()
        return ReadOptions(**self.model_dump(include=sent))

    def checked_url(self, settings: Settings) -> str:
        """Return the source's secret address, or refuse a request that cannot work."""
        check_name(self.name)
        self.column_types()
        if self.source not in (known := settings.sources):
            advice = ": the operator names sources in FITSERVE_SOURCES."
            advice = suggestion(self.source, known) if known else advice
            raise InvalidError(f"There is no source named {self.source[:200]!r}{advice}")
        url = known[self.source].get_secret_value()
        if kind_of(url) == "sql":
            if self.path is not None or not (self.query or "").strip():
                raise InvalidError(f"{self.source!r} is a database: give `query`, and no `path`.")
        elif self.query is not None or not self.path:
            raise InvalidError(f"{self.source!r} is a bucket: give `path`, and no `query`.")
        elif {"", ".", ".."} & set(self.path.split("/")):
            raise InvalidError(
                "`path` names one file below the source's prefix, as in '2025/sales.parquet'."
            )
        return url
