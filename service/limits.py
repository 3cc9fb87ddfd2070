"""The limits on an uploaded table: settings declare them, and reading enforces them."""

from pydantic import BaseModel, Field


class Limits(BaseModel):
    """The size of the largest table that an upload may hold."""

    unpacked_bytes: int = Field(20 * 2**30, gt=0, description="A file's size once decompressed.")
    document_bytes: int = Field(
        512 * 2**20, gt=0, description="The decompressed size of a workbook or a zip of images."
    )
    json_bytes: int = Field(
        48 * 2**20,
        gt=0,
        description="The size of a JSON array, which takes 25 times that to parse.",
    )
    pixels: int = Field(10**10, gt=0, description="Pixels in all the images of a zip.")
    columns: int = Field(20_000, gt=0, description="Columns in a table.")
    cell_length: int = Field(1_000_000, gt=0, description="Characters in a cell.")
    json_depth: int = Field(32, gt=1, description="Levels of nesting in a JSON file.")
