"""The client for code without asyncio. It runs an `AsyncClient` on a thread in the background."""

import asyncio
import atexit
import os
import threading
from collections.abc import Coroutine
from ssl import SSLContext
from typing import Any, Self, TypeVar

from .async_client import AsyncClient
from .lease import AsyncLease
from .messages import Call, Decision, Usage

Result = TypeVar("Result")

# The event loop of each process, by its ID. A forked process lacks its parent's threads.
_loops: dict[int, asyncio.AbstractEventLoop] = {}


class Lease:
    """A place under `concurrent` limits. It is renewed until its `with` block ends."""

    def __init__(self, lease: AsyncLease) -> None:
        self.decision = lease.decision
        """The decision that granted the lease."""
        self._lease = lease

    @property
    def is_lost(self) -> bool:
        """Whether a renewal was refused, or none got through in time."""
        return self._lease.lost.is_set()

    def release(self, status: int = 0, duration: float | None = None) -> None:
        """Releases the lease, and reports the work's HTTP status and how many seconds it took."""
        _run(self._lease.release(status, duration))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _run(self._lease.__aexit__())


class Client:
    """A client for one domain of a Weir service. Threads may share it, and it survives a fork."""

    def __init__(
        self,
        url: str,
        domain: str,
        *,
        timeout: float = 1.0,
        fail_open: bool = False,
        token: str = "",
        tls: SSLContext | None = None,
    ) -> None:
        """Takes the same arguments as `AsyncClient`."""
        self._client = AsyncClient(
            url, domain, timeout=timeout, fail_open=fail_open, token=token, tls=tls
        )

    def check(self, call: Call) -> Decision:
        """Asks whether the call may go on, and charges it if so. It raises `RefusedError` if not."""
        return _run(self._client.check(call))

    def wait_until_allowed(self, call: Call, patience: float) -> Decision:
        """Checks the call until it is allowed, for up to `patience` seconds. It is charged once."""
        return _run(self._client.wait_until_allowed(call, patience))

    def reserve(self, call: Call) -> Decision:
        """Checks the call, and charges its meters as estimates. Pass the decision to `settle`."""
        return _run(self._client.reserve(call))

    def settle(self, reserved: Decision, call: Call) -> Decision:
        """Records the call's meters as what was really used, in place of the estimates."""
        return _run(self._client.settle(reserved, call))

    def refund(self, call: Call) -> Decision:
        """Gives back what the call was charged."""
        return _run(self._client.refund(call))

    def acquire(self, call: Call, patience: float = 0) -> Lease:
        """Checks the call and takes a lease. It waits up to `patience` seconds for a free place."""
        return Lease(_run(self._client.acquire(call, patience)))

    def usage(self, call: Call) -> Usage:
        """Reads all the limits of whoever makes the call, and charges nothing."""
        return _run(self._client.usage(call))

    def close(self) -> None:
        """Releases the leases and closes the connections, as the end of the program also does."""
        _run(self._client.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _run(work: Coroutine[Any, Any, Result]) -> Result:
    future = asyncio.run_coroutine_threadsafe(work, _background_loop())
    try:
        return future.result()
    finally:
        # After an interrupt, this stops the work.
        future.cancel()


def _background_loop() -> asyncio.AbstractEventLoop:
    process = os.getpid()
    if process not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(process, loop) is loop:
            threading.Thread(target=loop.run_forever, name="weir-client", daemon=True).start()
        else:
            loop.close()
    return _loops[process]


@atexit.register
def _close_clients() -> None:
    if loop := _loops.get(os.getpid()):
        _run(loop.shutdown_asyncgens())
