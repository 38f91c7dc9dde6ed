"""What is particular to the Python client. tests/suite/clients/packages.rs starts Weir for it."""

import asyncio
import os
import subprocess
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor

from weir_client import AsyncClient, Call, Client
from weir_client.asgi import RateLimitMiddleware

URL = os.environ["WEIR_URL"]


class PythonClient(unittest.TestCase):
    def setUp(self):
        self.call = Call({"tenant": self.id()})
        self.client = self.enterContext(Client(URL, "api", timeout=20))

    def used(self):
        return {limit.name: limit.used for limit in self.client.usage(self.call).limits}

    def test_threads_and_forked_processes_share_a_client(self):
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(self.client.check, [self.call] * 8))
        if (child := os.fork()) == 0:
            try:
                self.client.check(self.call)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        self.assertEqual(self.used()["hour"], 9)

    def test_an_async_client_works_on_one_event_loop_after_another(self):
        client = AsyncClient(URL, "api", timeout=20)
        with self.assertNoLogs("asyncio"):
            for _ in range(2):
                asyncio.run(client.check(self.call))
        self.assertEqual(self.used()["hour"], 2)

    def test_the_end_of_the_program_releases_its_leases_quietly(self):
        program = (
            f"from weir_client import *; Client({URL!r}, 'api', timeout=20).acquire({self.call})"
        )
        ended = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
        self.assertEqual((ended.stderr, self.used()), (b"", {"hour": 1, "jobs": 0}))

    def test_the_shutdown_of_an_app_releases_its_leases(self):
        async def app(scope, receive, send):
            await send({"type": "lifespan.shutdown.complete"})

        async def send(message):
            self.assertEqual(self.used(), {"hour": 1, "jobs": 0})

        async def serve():
            client = AsyncClient(URL, "api", timeout=20)
            await client.acquire(self.call)
            await RateLimitMiddleware(app, client)({"type": "lifespan"}, None, send)

        asyncio.run(serve())

    def test_a_cancelled_acquisition_leaves_no_lease(self):
        async def cancel():
            async with AsyncClient(URL, "api", timeout=20) as client:
                await client.usage(self.call)
                acquisition = asyncio.create_task(client.acquire(self.call))
                # `used` blocks the loop, so the task is cancelled before it has read its answer.
                while not self.used()["jobs"]:
                    await asyncio.sleep(0)
                self.assertTrue(acquisition.cancel())
                await asyncio.wait([acquisition])

        asyncio.run(cancel())
        self.assertEqual(self.used(), {"hour": 1, "jobs": 0})
