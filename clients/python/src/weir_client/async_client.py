"""The client for asyncio, with a method for each thing that a program can ask of Weir."""

import asyncio
from collections.abc import AsyncGenerator
from functools import partial
from ssl import SSLContext
from typing import Self

from yarl import URL

from .connection import Connection, Settings
from .lease import AsyncLease, Leases
from .messages import Call, Decision, Usage, for_retries, read_decision, read_usage, write_call
from .retry import retry

# This keeps the connections of one event loop open until it is closed.
Lifetime = AsyncGenerator[Leases, None]


class AsyncClient:
    """A client for one domain of a Weir service. Make one, and share it."""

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
        """Makes a client, which connects on first use and again after a failure.

        Args:
            url: Weir's HTTP port, like `http://127.0.0.1:8080`.
            domain: The policy's domain.
            timeout: How many seconds a call waits for Weir, which holds a paced call no longer.
            fail_open: Whether a call that asks for something is allowed if Weir gives no decision.
            token: The token of a service that was started with `--caller-token`.
            tls: The authorities to trust and the certificate to show, for an `https` URL.
        """
        self._settings = Settings(URL(url), domain, timeout, fail_open, token.strip(), tls)
        # Connections work only on their own event loop, and tests often run several loops.
        self._on_loop: dict[asyncio.AbstractEventLoop, tuple[Leases, Lifetime]] = {}

    async def check(self, call: Call) -> Decision:
        """Asks whether the call may go on, and charges it if so. It raises `RefusedError` if not."""
        return await (await self._connection()).ask("check", write_call(call))

    async def wait_until_allowed(self, call: Call, patience: float) -> Decision:
        """Checks the call, and checks it again after each refusal's retry time.

        It raises the refusal at once if that time lies more than `patience` seconds ahead. However
        often it asks, the call is charged once.
        """
        return await retry(patience, partial(self.check, for_retries(call, patience)))

    async def reserve(self, call: Call) -> Decision:
        """Checks the call, and charges its meters as estimates. Pass the decision to `settle`."""
        return await (await self._connection()).ask("reserve", write_call(call))

    async def settle(self, reserved: Decision, call: Call) -> Decision:
        """Records the call's meters as what was really used, in place of the estimates."""
        request = write_call(call) | {"reservation": reserved.reservation}
        del request["hits"]
        return await (await self._connection()).send("settle", request, read_decision)

    async def refund(self, call: Call) -> Decision:
        """Gives back what the call was charged."""
        return await (await self._connection()).send("refund", write_call(call), read_decision)

    async def acquire(self, call: Call, patience: float = 0) -> AsyncLease:
        """Checks the call and takes a lease. It waits up to `patience` seconds for a free place."""
        return await (await self._leases()).acquire(call, patience)

    async def usage(self, call: Call) -> Usage:
        """Reads all the limits of whoever makes the call, and charges nothing."""
        request = {"attributes": dict(call.attributes)}
        return await (await self._connection()).send("usage", request, read_usage)

    async def close(self) -> None:
        """Releases the leases and closes the connections of the running event loop."""
        if opened := self._on_loop.get(asyncio.get_running_loop()):
            await opened[1].aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _connection(self) -> Connection:
        return (await self._leases()).connection

    async def _leases(self) -> Leases:
        loop = asyncio.get_running_loop()
        if loop not in self._on_loop:
            lifetime = self._open(loop)
            self._on_loop[loop] = await anext(lifetime), lifetime
        return self._on_loop[loop][0]

    async def _open(self, loop: asyncio.AbstractEventLoop) -> Lifetime:
        """This is a generator because an event loop closes its generators before it ends."""
        leases = Leases(Connection(self._settings))
        try:
            yield leases
        finally:
            del self._on_loop[loop]
            await leases.close()
            await leases.connection.close()
