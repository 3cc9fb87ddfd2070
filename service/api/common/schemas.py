"""What the requests and answers of many routes share."""

from typing import Annotated

from fastapi import Path, Query
from pydantic import BaseModel, ConfigDict

FILE = {"type": "string", "format": "binary"}
ModelRef = Annotated[
    str, Path(description="`churn:3`, `churn@staging`, or `churn` for its live version.")
]
ModelName = Annotated[str, Path(description="The model's name, with no version or alias.")]
AllVersions = Annotated[
    bool, Query(alias="all", description="Delete every version; the path then gives a bare name.")
]
VersionNumber = Annotated[str, Path(description="One of its version numbers.")]


class Schema(BaseModel):
    """Part of an answer. Docstrings describe the fields."""

    model_config = ConfigDict(use_attribute_docstrings=True, from_attributes=True)
