"""A FastAPI service that asks Weir before each request.

weir serve --policy config/policy.yaml
WEIR_URL=http://127.0.0.1:8080 uvicorn --app-dir clients/python/examples fastapi_service:app
curl -i 127.0.0.1:8000
"""

import os

from fastapi import FastAPI
from weir_client import AsyncClient
from weir_client.asgi import RateLimitMiddleware

app = FastAPI()
weir = AsyncClient(os.environ["WEIR_URL"], "api", fail_open=True)
app.add_middleware(RateLimitMiddleware, client=weir)


@app.get("/")
async def hello() -> str:
    return "Hello"
