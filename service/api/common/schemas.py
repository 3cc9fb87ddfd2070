"""The base class of responses, and the parameters and headers that many routes share."""

from typing import Annotated
from urllib.parse import quote

from fastapi import Path
from pydantic import BaseModel, ConfigDict, Field, StrictInt

from service.store.prediction_log import MAX_ID_LENGTH

FILE = {"type": "string", "format": "binary"}
ModelRef = Annotated[
    str, Path(description="`churn:3`, `churn@staging`, or `churn` for its live version.")
]
ModelName = Annotated[str, Path(description="The model's name, with no version or alias.")]
DatasetRef = Annotated[str, Path(description="`churn:3`, or `churn` for its newest version.")]
DatasetName = Annotated[str, Path(description="The dataset's name, with no version.")]
VersionNumber = Annotated[str, Path(description="One of its version numbers.")]
RowKey = Annotated[str, Field(min_length=1, max_length=MAX_ID_LENGTH, pattern=r"^[^\x00]*$")]
RowId = RowKey | Annotated[StrictInt, Field(ge=-(2**63), lt=2**64)]
"""A caller's own id for a row."""


class Schema(BaseModel):
    """A response, or part of one. The docstrings of its fields go into the OpenAPI document."""

    model_config = ConfigDict(use_attribute_docstrings=True, from_attributes=True)


class Deleted(Schema):
    deleted: int
    """How many entries were deleted."""


def attachment_headers(filename: str) -> dict[str, str]:
    """Return the headers that make a browser save the answer under this name."""
    return {"content-disposition": f"attachment; filename*=utf-8''{quote(filename)}"}
