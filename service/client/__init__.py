"""The Python client of a running service. It imports httpx and nothing heavier."""

from service.client.calls import Client, JobError
from service.client.connection import UnreachableError

__all__ = ["Client", "JobError", "UnreachableError"]
