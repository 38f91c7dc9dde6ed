"""driver.py PORT sync|asgi|fastapi: see tests/suite/clients/drivers.rs for what a driver does."""

import asyncio
import inspect
import ssl
import sys

import uvicorn
import weir_client
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from weir_client import Call
from weir_client.asgi import RateLimitMiddleware
from weir_client.fastapi import rate_limit

PORT, VARIANT = int(sys.argv[1]), sys.argv[2]
ERRORS = {
    weir_client.RefusedError: "refused",
    weir_client.UnavailableError: "unavailable",
    weir_client.InvalidError: "invalid",
    ValueError: "settings",
}


async def describe(request: Request):
    return verified(request)


def verified(request):
    attributes = {
        name: request.headers[f"verified-{name}"]
        for name in ["tenant", "api_key"]
        if f"verified-{name}" in request.headers
    }
    return Call(attributes, hits=int(request.headers.get("verified-hits", 1)))


def make_app(client):
    if VARIANT == "fastapi":
        app = FastAPI(dependencies=[rate_limit(describe)])
        app.add_middleware(RateLimitMiddleware, client=client, every_request=False)
    else:
        app = FastAPI()
        app.add_middleware(
            RateLimitMiddleware, client=client, describe=lambda scope: verified(Request(scope))
        )

    @app.api_route("/status/{status}", methods=["GET", "OPTIONS"])
    async def answer(status: int):
        return Response("hello", status)

    @app.get("/throw")
    async def throw():
        raise RuntimeError("the handler fails on purpose")

    @app.get("/stream")
    async def stream():
        async def ticks():
            while True:
                yield "tick"
                await asyncio.sleep(0.05)

        return StreamingResponse(ticks())

    @app.get("/wait")
    async def wait(request: Request):
        while (await request.receive())["type"] != "http.disconnect":
            pass
        return Response("", 401)

    return app


async def run(method, *arguments):
    if inspect.iscoroutinefunction(method):
        return await method(*arguments)
    return await asyncio.to_thread(method, *arguments)


def summary(answer):
    fields = ["client", "allowed", "failed_open", "refused_by", "headers", "problem"]
    result = {name: getattr(answer, name, None) for name in fields}
    if getattr(answer, "retry_after", None) is not None:
        result["retry_after_ms"] = round(answer.retry_after * 1000)
    return result | {"used": {limit.name: limit.used for limit in answer.limits}}


class Driver:
    def __init__(self):
        self.client = self.app = self.reserved = None
        self.leases = []

    async def connect(self, settings):
        if self.client:
            await run(self.client.close)
        tls = None
        if files := settings["tls"]:
            tls = ssl.create_default_context(cafile=files["ca"])
            # The tests' certificates lack extensions that Python asks for from version 3.13.
            tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
            tls.load_cert_chain(files["cert"], files["key"])
        self.client = (weir_client.Client if VARIANT == "sync" else weir_client.AsyncClient)(
            settings["url"],
            settings["domain"],
            timeout=settings["timeout_ms"] / 1000,
            fail_open=settings["fail_open"],
            token=settings["token"],
            tls=tls,
        )
        self.app = make_app(self.client)

    async def carry_out(self, step):
        call, patience = Call(**step.get("call", {})), step.get("patience_ms", 0) / 1000
        match step["do"]:
            case "connect":
                await self.connect(step)
            case "check" | "refund" | "usage" as method:
                return await run(getattr(self.client, method), call)
            case "wait":
                return await run(self.client.wait_until_allowed, call, patience)
            case "reserve":
                self.reserved = await run(self.client.reserve, call)
                return self.reserved
            case "settle":
                return await run(self.client.settle, self.reserved, call)
            case "acquire":
                self.leases.append(await run(self.client.acquire, call, patience))
                return self.leases[-1].decision
            case "release":
                duration = None if step["duration_ms"] is None else step["duration_ms"] / 1000
                await run(self.leases.pop().release, step["status"], duration)
            case "drop":
                lease = self.leases.pop()
                await run(lease.__exit__ if VARIANT == "sync" else lease.__aexit__)
            case "lost" if VARIANT == "sync":
                while not self.leases[-1].is_lost:
                    await asyncio.sleep(0.02)
            case "lost":
                await self.leases[-1].lost.wait()
            case unknown:
                raise NotImplementedError(unknown)

    async def __call__(self, scope, receive, send):
        if scope["path"] != "/step":
            return await self.app(scope, receive, send)
        try:
            answer = await self.carry_out(await Request(scope, receive).json())
            result = summary(answer) if answer else {}
        except tuple(ERRORS) as error:
            result = summary(error.decision) if hasattr(error, "decision") else {}
            result |= {"error": ERRORS[type(error)], "message": str(error)}
        await JSONResponse(result)(scope, receive, send)


# By default, uvicorn believes the X-Forwarded-For of a peer on loopback, which the tests are.
uvicorn.run(Driver(), port=PORT, lifespan="off", proxy_headers=False, log_level="warning")
