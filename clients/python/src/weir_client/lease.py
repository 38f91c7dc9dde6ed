"""Holds leases: acquires them, renews them and releases them."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Self

from .connection import Connection
from .errors import UnavailableError, WeirError
from .messages import Call, Decision, Json, for_retries, random_id, read_decision, write_call
from .retry import retry

# A renewal is tried this soon after an acquisition or a renewal that got no answer.
RETRY_RENEWAL = 0.5
# While Weir is away, so many releases wait for it, each for so long. Other leases end by themselves.
MAX_WAITING_RELEASES = 1000
RELEASE_PATIENCE = 60
# Weir takes no longer duration, and takes 0 for an unknown one.
MAX_DURATION_MS = 2**32 - 1


class AsyncLease:
    """A place under `concurrent` limits. It is renewed until its `async with` block ends."""

    def __init__(
        self, leases: "Leases", request: Json, decision: Decision, *, is_dry_run: bool = False
    ) -> None:
        self.decision = decision
        """The decision that granted the lease."""
        self.lost = asyncio.Event()
        """This is set if a renewal is refused, or if none gets through in time."""
        self._leases = leases
        self._request = request
        self._report: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._task: asyncio.Task[WeirError | None] | None = None
        if not is_dry_run and (decision.expects_release or decision.failed_open):
            self._task = leases.held[self] = asyncio.create_task(self._hold())

    def release_in_background(self, status: int = 0, duration: float | None = None) -> None:
        """Releases the lease, and reports how the work went.

        Args:
            status: The work's HTTP status, for limits with `count` or `adapt`.
            duration: How many seconds the work took, for pools with `adapt`.
        """
        report = {"status": status}
        if duration is not None:
            report["durationMs"] = round(min(max(duration * 1000, 1), MAX_DURATION_MS))
        if not self._report.done():
            self._report.set_result(report)

    async def release(self, status: int = 0, duration: float | None = None) -> None:
        """Releases the lease, and waits for Weir's answer. After an error, the client tries on."""
        self.release_in_background(status, duration)
        if self._task:
            await asyncio.wait([self._task], timeout=self._leases.connection.settings.timeout)
            if not self._task.done() or self._task.cancelled():
                raise UnavailableError("it did not confirm the release in time")
            if error := self._task.result():
                raise error

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with suppress(WeirError):
            await self.release()

    async def _hold(self) -> WeirError | None:
        """The release waits for a renewal in flight, which could otherwise take the place again."""
        try:
            await self._keep_renewing()
            request = self._request | await self._report
            await self._leases.release(request, is_weir_away=self.decision.failed_open)
        except WeirError as error:
            return error
        finally:
            del self._leases.held[self]
        return None

    async def _keep_renewing(self) -> None:
        """Returns when the lease is released or lost, or if no `concurrent` limit applies to it."""
        length, renewed_at = self.decision.lease_length, time.monotonic()
        wait = RETRY_RENEWAL if self.decision.failed_open else length / 3
        while wait and not self.lost.is_set():
            await asyncio.wait([self._report], timeout=wait)
            if self._report.done():
                return
            sent_at = time.monotonic()
            try:
                renewal = await self._leases.connection.send("renew", self._request, read_decision)
            except WeirError:
                wait = min(wait, RETRY_RENEWAL)
                is_lost = 0 < length <= time.monotonic() - renewed_at
            else:
                length, renewed_at, wait = renewal.lease_length, sent_at, renewal.lease_length / 3
                is_lost = not renewal.allowed
            if is_lost:
                self.lost.set()


class ReleaseQueue:
    """Releases that wait while Weir is away. They take turns, to add little to its load."""

    def __init__(self) -> None:
        self._waiting = 0
        self._turn = asyncio.Lock()

    async def send(self, attempt: Callable[[], Awaitable[Decision]]) -> None:
        if self._waiting >= MAX_WAITING_RELEASES:
            raise UnavailableError("too many releases are waiting for it")
        self._waiting += 1
        try:
            async with self._turn:
                await retry(RELEASE_PATIENCE, attempt)
        finally:
            self._waiting -= 1


class Leases:
    """The leases of one connection, from their acquisition until Weir confirms their release."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.held: dict[AsyncLease, asyncio.Task[WeirError | None]] = {}
        # Each call that gets no answer adds a release, and those must not hold up the granted leases.
        self._unanswered, self._granted = ReleaseQueue(), ReleaseQueue()

    async def acquire(self, call: Call, patience: float) -> AsyncLease:
        if call.dry_run:
            check = partial(self.connection.ask, "check", write_call(call))
            return AsyncLease(self, {}, await retry(patience, check), is_dry_run=True)
        # The client makes the ID, so that it can release the lease even if no answer arrives.
        lease = {"attributes": dict(call.attributes), "lease": random_id()}
        request = write_call(for_retries(call, patience)) | lease
        try:
            decision = await retry(patience, partial(self.connection.ask, "acquire", request))
        except (UnavailableError, asyncio.CancelledError):
            AsyncLease(self, lease, Decision(failed_open=True)).release_in_background()
            raise
        return AsyncLease(self, lease, decision)

    async def release(self, request: Json, *, is_weir_away: bool) -> None:
        """Sends a release, which waits in a queue if Weir is away."""
        send = partial(self.connection.send, "release", request, read_decision)
        if is_weir_away:
            return await self._unanswered.send(send)
        try:
            await send()
        except UnavailableError:
            await self._granted.send(send)

    async def close(self) -> None:
        """Releases every lease, and gives up on those that Weir does not confirm in time."""
        await asyncio.gather(*(lease.release() for lease in self.held), return_exceptions=True)
        for task in self.held.values():
            task.cancel()
