"""Until images.py imports it from schema."""

from service.tables.schema import Limits as Limits
