"""The Python client of a running service. It imports httpx and nothing heavier."""

from service.client.client import Client, HeldBackWarning, JobError
from service.client.connection import UnreachableError

__all__ = ["Client", "HeldBackWarning", "JobError", "UnreachableError"]
