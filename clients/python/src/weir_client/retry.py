"""Repeats a call that was refused or got no answer, with exponential backoff."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable

from .errors import RefusedError, UnavailableError
from .messages import Decision

FIRST_BACKOFF = 0.01
MAX_BACKOFF = 2.0


async def retry(patience: float, attempt: Callable[[], Awaitable[Decision]]) -> Decision:
    """Makes attempts until one is allowed, or until no other could be within `patience`."""
    give_up_at = time.monotonic() + patience
    backoff = FIRST_BACKOFF
    while True:
        try:
            return await attempt()
        except (RefusedError, UnavailableError) as error:
            wait = _least_wait(error.decision) if isinstance(error, RefusedError) else 0
            time_left = give_up_at - time.monotonic()
            if wait is None or wait >= time_left:
                raise
        # The jitter keeps callers that were refused together from coming back together.
        await asyncio.sleep(min(time_left, wait + random.uniform(backoff / 2, backoff)))
        backoff = min(MAX_BACKOFF, backoff * 2)


def _least_wait(refusal: Decision) -> float | None:
    """Returns how long the call is sure to be refused, or None if waiting will not help.

    `concurrent` limits do not count, since a lease may be released long before their retry time.
    """
    if refusal.retry_after is None:
        return None
    timed = (limit for limit in refusal.limits if not limit.shadow and limit.kind != "CONCURRENT")
    return max((limit.retry_after or 0 for limit in timed), default=0)
