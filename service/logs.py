"""Logs one JSON object on each line of standard error, never with a key or a caller's rows."""

import logging
import traceback
from datetime import UTC, datetime

import orjson


class _JsonLines(logging.Formatter):
    def __init__(self, quote_errors: bool) -> None:
        super().__init__()
        self._quote_errors = quote_errors

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            # An error's own message may quote a cell.
            line["error"] = repr(error) if self._quote_errors else type(error).__name__
            frames = traceback.extract_tb(error.__traceback__)
            line["traceback"] = [f"{at.filename}:{at.lineno} {at.name}" for at in frames]
        return orjson.dumps(line, default=str).decode()


_logger = logging.getLogger("fitserve")
# A command that never calls `configure` reports its errors itself.
_logger.addHandler(logging.NullHandler())


def configure(level: str) -> None:
    """Send our messages of `level` and above, and libraries' warnings, to standard error."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines(quote_errors=level == "debug"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    _logger.setLevel(level.upper())


def info(message: str, **fields: object) -> None:
    _logger.info(message, extra={"fields": fields})


def warning(message: str, **fields: object) -> None:
    _logger.warning(message, extra={"fields": fields})


def failure(message: str, error: BaseException, **fields: object) -> None:
    """Log an unexpected error with its traceback."""
    _logger.error(message, exc_info=error, extra={"fields": fields})
