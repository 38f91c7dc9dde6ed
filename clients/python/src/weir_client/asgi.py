"""Middleware that asks Weir before each HTTP request reaches an ASGI app."""

import time
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from .async_client import AsyncClient
from .errors import RefusedError, UnavailableError, WeirError
from .lease import AsyncLease
from .messages import Call

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]

SCOPE_KEY = "weir_client.request"


class RateLimitMiddleware:
    """Asks Weir before each HTTP request, and puts Weir's headers on the response.

    It answers a refusal with 429, and a call that Weir rejects as invalid with 500. If Weir gives
    no decision and the client fails closed, it answers 503.
    """

    def __init__(
        self,
        app: App,
        client: AsyncClient,
        describe: Callable[[Scope], Call] = lambda _: Call(),
        *,
        every_request: bool = True,
    ) -> None:
        """Wraps the app.

        Args:
            describe: Says what the app knows of a request, such as its verified tenant or its cost.
                Its attributes lie over those that the middleware reads from the request.
            every_request: With False, only routes with the FastAPI dependency ask Weir.
        """
        self._app = app
        self._client = client
        self._describe = describe
        self._every_request = every_request

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            request = scope[SCOPE_KEY] = LimitedRequest(self._client, scope, send)
            try:
                if not self._every_request or await request.admit(self._describe(scope)):
                    await self._app(scope, receive, request.send)
            finally:
                request.release()
            return

        async def close_at_shutdown(message: Message) -> None:
            if message["type"] == "lifespan.shutdown.complete":
                await self._client.close()
            await send(message)

        await self._app(scope, receive, close_at_shutdown)


class LimitedRequest:
    """One HTTP request, from Weir's decision to the end of its response."""

    def __init__(self, client: AsyncClient, scope: Scope, send: Send) -> None:
        self._client = client
        self._scope = scope
        self._send = send
        self._leases: list[AsyncLease] = []
        self._status = 0
        self._admitted_at: float | None = None
        self._is_rejected = False

    async def admit(self, call: Call) -> bool:
        """Asks Weir. If the request may not go on, this answers it and returns False."""
        # A route may ask again after the middleware, and no wait for Weir is the app's own time.
        self._admitted_at = None
        try:
            self._leases.append(await self._client.acquire(_with_attributes(call, self._scope)))
            self._admitted_at = time.monotonic()
        except WeirError as error:
            await self._reject(error)
        return not self._is_rejected

    async def send(self, message: Message) -> None:
        """Passes on a part of the app's response, unless the request has been answered already."""
        if self._is_rejected:
            return
        if message["type"] == "http.response.start":
            self._status = message["status"]
            headers: dict[bytes, bytes] = {}
            for lease in self._leases:
                headers |= _encode(lease.decision.headers)
            own = [pair for pair in message.get("headers", ()) if pair[0] not in headers]
            message = {**message, "headers": [*own, *headers.items()]}
        await self._send(message)
        # The app may go on with background tasks after its response.
        if message["type"] == "http.response.body" and not message.get("more_body"):
            self.release()

    def release(self) -> None:
        duration = None if self._admitted_at is None else time.monotonic() - self._admitted_at
        for lease in self._leases:
            lease.release_in_background(self._status, duration)

    async def _reject(self, error: WeirError) -> None:
        headers = {"content-type": "text/plain; charset=utf-8"}
        if isinstance(error, RefusedError):
            self._status, text = 429, error.decision.problem
            headers = {"content-type": "application/problem+json", **error.decision.headers}
        elif isinstance(error, UnavailableError):
            self._status, text = 503, "Rate limits cannot be checked now.\n"
        else:
            self._status, text = 500, f"{error}\n"
        self._is_rejected = True
        body = text.encode()
        pairs = list(_encode({**headers, "content-length": str(len(body))}).items())
        await self._send({"type": "http.response.start", "status": self._status, "headers": pairs})
        await self._send({"type": "http.response.body", "body": body})


def _with_attributes(call: Call, scope: Scope) -> Call:
    """Adds the attributes that a gateway would send, apart from those that the call has."""
    # Of several headers with one name, the app sees the first.
    headers: dict[bytes, bytes] = dict(reversed(list(scope["headers"])))

    def header(name: bytes) -> str:
        return headers.get(name, b"").decode("latin-1")

    raw_path = scope.get("raw_path")
    attributes = {
        "remote_address": scope["client"][0] if scope.get("client") else "",
        "method": scope["method"],
        "path": raw_path.decode(errors="replace") if raw_path else quote(scope["path"]),
        "host": _plain_host(header(b"host")),
        "cors_origin": header(b"origin"),
        "cors_preflight": header(b"access-control-request-method"),
    }
    if "api_key" not in call.attributes:
        # Weir ignores the letter case of a name, so this gives one attribute two values.
        attributes |= {"API_KEY": header(b"x-api-key"), "api_key": header(b"authorization")}
    return replace(call, attributes={**attributes, **call.attributes})


def _plain_host(host: str) -> str:
    """Reduces the spellings of a host to one, with no port, no final dot and no capital letters."""
    name, colon, port = host.rpartition(":")
    return (name if colon and "]" not in port else host).rstrip(".").lower()


def _encode(headers: Mapping[str, str]) -> dict[bytes, bytes]:
    return {name.lower().encode(): value.encode() for name, value in headers.items()}
