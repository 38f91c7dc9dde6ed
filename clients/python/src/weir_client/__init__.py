"""A client for Weir, the rate-limit decision service."""

from .async_client import AsyncClient
from .errors import InvalidError, RefusedError, UnavailableError, WeirError
from .lease import AsyncLease
from .messages import Call, Decision, Limit, Usage, WrittenAmounts
from .sync_client import Client, Lease

__all__ = [
    "AsyncClient",
    "AsyncLease",
    "Call",
    "Client",
    "Decision",
    "InvalidError",
    "Lease",
    "Limit",
    "RefusedError",
    "UnavailableError",
    "Usage",
    "WeirError",
    "WrittenAmounts",
]
