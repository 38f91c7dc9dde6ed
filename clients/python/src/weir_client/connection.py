"""Sends one request to Weir, with the client's token and timeout."""

import json
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from ssl import SSLContext
from typing import TypeVar

import aiohttp
from yarl import URL

from .errors import InvalidError, RefusedError, UnavailableError, WeirError
from .messages import Decision, Json, read_decision

MAX_CONNECTIONS = 1024
# Weir keeps an idle connection for twice as long, so it never closes one that is about to be used.
IDLE_SECONDS = 60
# An end client must not be able to overload Weir with huge headers, and pass by failing open.
MAX_REQUEST_BYTES = 256 << 10
SECONDS_BETWEEN_WARNINGS = 10

Answer = TypeVar("Answer")

logger = logging.getLogger("weir_client")


@dataclass(frozen=True)
class Settings:
    """The arguments of a client, once they are known to be valid."""

    url: URL
    domain: str
    timeout: float
    fail_open: bool
    token: str = field(repr=False)
    tls: SSLContext | None

    def __post_init__(self) -> None:
        if self.url.scheme not in ("http", "https") or not self.url.host:
            raise ValueError("write Weir's URL like http://127.0.0.1:8080")
        if self.tls and self.url.scheme != "https":
            raise ValueError("TLS needs a URL that begins with https://")
        if not (self.token.isascii() and self.token.isprintable()):
            raise ValueError("the token is not printable ASCII")
        if not 0 < self.timeout < math.inf:
            raise ValueError("the timeout must be a number of seconds above 0")


class Connection:
    """A pool of connections to Weir. It belongs to the event loop on which it was made."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._warned_at = -math.inf
        self._urls: dict[str, URL] = {}
        headers = {
            "Content-Type": "application/json",
            "Weir-Timeout": f"{math.ceil(settings.timeout * 1000)}ms",
        }
        if settings.token:
            headers["Weir-Token"] = settings.token
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                ssl=settings.tls or True, limit=MAX_CONNECTIONS, keepalive_timeout=IDLE_SECONDS
            ),
            headers=headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            # Left to itself, aiohttp rounds a timeout of five seconds or more up.
            timeout=aiohttp.ClientTimeout(total=settings.timeout, ceil_threshold=math.inf),
        )

    async def ask(self, method: str, request: Json) -> Decision:
        """Sends a request that asks for something. It raises a refusal, and may fail open."""
        try:
            decision = await self.send(method, request, read_decision)
        except UnavailableError:
            if self.settings.fail_open:
                return Decision(failed_open=True)
            raise
        if not decision.allowed:
            raise RefusedError(decision)
        return decision

    async def send(self, method: str, request: Json, read: Callable[[Json], Answer]) -> Answer:
        """Returns Weir's answer as it is. It logs a failure, which may go unseen otherwise."""
        body = json.dumps({"domain": self.settings.domain, **request}).encode()
        try:
            status, text = await self._post(method, body)
            return _read_answer(status, text, read)
        except WeirError as error:
            if time.monotonic() - self._warned_at >= SECONDS_BETWEEN_WARNINGS:
                self._warned_at = time.monotonic()
                logger.warning("%s", error)
            raise

    async def close(self) -> None:
        await self._session.close()

    async def _post(self, method: str, body: bytes) -> tuple[int, str]:
        if len(body) > MAX_REQUEST_BYTES:
            raise InvalidError(f"it has more than {MAX_REQUEST_BYTES} bytes")
        if method not in self._urls:
            self._urls[method] = self.settings.url / "v1" / method
        try:
            post = self._session.post(self._urls[method], data=body, allow_redirects=False)
            async with post as response:
                return response.status, (await response.read()).decode(errors="replace")
        except TimeoutError:
            raise UnavailableError("it did not answer in time") from None
        except (aiohttp.ClientError, OSError) as error:
            # The `repr` of aiohttp's error may hold the request's headers, and so the token.
            raise UnavailableError(str(error)) from None


def _read_answer(status: int, text: str, read: Callable[[Json], Answer]) -> Answer:
    if status in (200, 429):
        try:
            return read(json.loads(text))
        except (ValueError, KeyError, TypeError):
            raise UnavailableError(f"an answer with status {status} is not Weir's") from None
    kind = InvalidError if 400 <= status < 500 and status != 408 else UnavailableError
    raise kind(f"{text[:300].strip()} (status {status})")
