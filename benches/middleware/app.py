"""app.py FIRST_PORT REDIS_PORT WEIR_URL...: serves FastAPI with each limiter, on ports in a row."""

import asyncio
import sys

import limits
import limits.aio.storage
import limits.aio.strategies
import uvicorn
import uvloop
from fastapi import FastAPI, Response
from weir_client import AsyncClient
from weir_client.asgi import RateLimitMiddleware

FIRST_PORT, REDIS_PORT, *WEIR_URLS = sys.argv[1:]


def with_limits(app):
    url = f"async+redis://127.0.0.1:{REDIS_PORT}"
    storage = limits.aio.storage.RedisStorage(url, implementation="redispy")
    limiter = limits.aio.strategies.FixedWindowRateLimiter(storage)
    rates = limits.parse_many("1000000/minute; 1000000/hour; 1000000/day")

    async def middleware(scope, receive, send):
        key = dict(scope["headers"])[b"x-api-key"].decode()
        for rate in rates:
            if not await limiter.hit(rate, key):
                return await Response(status_code=429)(scope, receive, send)
        await app(scope, receive, send)

    return middleware


async def main():
    app = FastAPI()

    @app.get("/")
    async def hello():
        return "Hello"

    with_weir = [RateLimitMiddleware(app, AsyncClient(url, "api")) for url in WEIR_URLS]
    async with asyncio.TaskGroup() as servers:
        for port, served in enumerate([app, with_limits(app), *with_weir], int(FIRST_PORT)):
            config = uvicorn.Config(served, port=port, lifespan="off", log_level="warning")
            servers.create_task(uvicorn.Server(config).serve())


uvloop.run(main())
