"""The base class of responses, and the parameters that many routes share."""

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
    """A response, or part of one. The docstrings of its fields go into the OpenAPI document."""

    model_config = ConfigDict(use_attribute_docstrings=True, from_attributes=True)
