"""A FastAPI dependency that asks Weir for one route, after the route's own authentication."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request

from .asgi import SCOPE_KEY
from .messages import Call


async def _plain_call() -> Call:
    return Call()


def rate_limit(describe: Callable[..., Call | Awaitable[Call]] = _plain_call) -> Any:
    """Makes the dependency, for a route's or a router's `dependencies`.

    `describe` is a dependency too, so it may depend on the current user. A dependency never sees
    the response, so the app also needs `RateLimitMiddleware`, usually with `every_request=False`.
    """

    async def admit(request: Request, call: Annotated[Call, Depends(describe)]) -> None:
        if SCOPE_KEY not in request.scope:
            raise RuntimeError(
                "rate_limit() needs "
                "app.add_middleware(RateLimitMiddleware, client=weir, every_request=False)"
            )
        if not await request.scope[SCOPE_KEY].admit(call):
            # This only stops the route. The middleware has answered already.
            raise HTTPException(429)

    return Depends(admit)
