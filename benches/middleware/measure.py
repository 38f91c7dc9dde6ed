"""Measures each language's middleware beside that language's usual limiter on Redis.

Run `install` in this folder first. It starts its own servers on loopback, and prints a table.
"""

import argparse
import json
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path

HERE = Path(__file__).resolve().parent
TARGET = HERE.parent.parent / "target"
REDIS_PORT, FIRST_WEIR_PORT, FIRST_APP_PORT = 11379, 11080, 11300
BUSY_CONNECTIONS = 32
REQUESTS_PER_TURN = 20
# Each service has its command, and the name of the limiter that it is compared with.
SERVICES = {
    "FastAPI": ([TARGET / "tools/python/bin/python", "app.py"], "limits"),
    "Express": (["node", "app.mjs"], "rate-limiter-flexible"),
    "net/http": (["./app"], "redis_rate"),
}


def start(servers, command, port):
    """Starts a server that ends with `servers`, and waits until it listens on the port."""
    words = [str(word) for word in command]
    server = subprocess.Popen(words, cwd=TARGET / "middleware", stdout=subprocess.DEVNULL)
    servers.enter_context(server)
    servers.callback(server.kill)
    while server.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.02)
    sys.exit(f"{words[0]} did not start")


def start_weirs(servers, program):
    """Returns the URLs of a Weir on Redis and of one with the embedded store."""
    redis = ["redis-server", "--bind", "127.0.0.1", "--port", REDIS_PORT, "--save", ""]
    start(servers, redis, REDIS_PORT)
    urls = []
    for port, store in enumerate([[f"--redis=127.0.0.1:{REDIS_PORT}"], []], FIRST_WEIR_PORT):
        data = servers.enter_context(tempfile.TemporaryDirectory())
        ports = [f"--http=127.0.0.1:{port}", "--grpc=127.0.0.1:0", "--admin=127.0.0.1:0"]
        files = [f"--policy={HERE / 'policy.yaml'}", f"--data={data}", "--log-level=error"]
        start(servers, [program, "serve", *ports, *files, *store], port)
        urls.append(f"http://127.0.0.1:{port}")
    return urls


def rate(port, seconds):
    """Returns how many requests a second the port answers when it is kept busy."""
    command = ["wrk", "-t1", f"-c{BUSY_CONNECTIONS}", f"-d{seconds}s", "-s", HERE / "keys.lua"]
    printed = subprocess.check_output([*command, f"http://127.0.0.1:{port}/"], text=True)
    figures = json.loads(printed.splitlines()[-1])
    if figures["errors"]:
        sys.exit(f"{figures['errors']} requests to port {port} failed")
    return figures["rate"]


def latencies(ports, requests):
    """Returns each port's p50 and p99 in µs, with one request in flight.

    The ports take turns every few requests, so that the machine's changes of speed hit all alike.
    """
    times = {port: [] for port in ports}
    connections = {port: HTTPConnection("127.0.0.1", port) for port in ports}
    for port in [*ports] * (requests // REQUESTS_PER_TURN):
        for _ in range(REQUESTS_PER_TURN):
            headers = {"X-API-Key": f"key-{random.randint(1, 10_000)}"}
            started = time.perf_counter()
            connections[port].request("GET", "/", headers=headers)
            body = connections[port].getresponse().read()
            times[port].append((time.perf_counter() - started) * 1e6)
            if body != b'"Hello"':
                sys.exit(f"port {port} answered {body}")
    percentiles = [statistics.quantiles(times[port], n=100) for port in ports]
    return [(cuts[49], cuts[98]) for cuts in percentiles]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weir", type=Path, default=TARGET / "release/weir")
    parser.add_argument("--rounds", type=int, default=3, help="busy runs of each limiter")
    parser.add_argument("--seconds", type=int, default=1, help="the length of a busy run")
    parser.add_argument("--requests", type=int, default=1500, help="timed requests of each limiter")
    parser.add_argument("--service", choices=SERVICES, action="append")
    options = parser.parse_args()

    print("| Service | Limiter | Adds at p50, µs | Adds at p99, µs | Requests/s |")
    print("| --- | --- | --- | --- | --- |")
    for service in options.service or SERVICES:
        command, peer = SERVICES[service]
        limiters = ["none", peer, "Weir on Redis", "Weir, embedded"]
        ports = range(FIRST_APP_PORT, FIRST_APP_PORT + len(limiters))
        with ExitStack() as servers:
            urls = start_weirs(servers, options.weir.resolve())
            start(servers, [*command, ports[0], REDIS_PORT, *urls], ports[-1])
            # The busy runs come first, since they also warm the service up.
            rounds = [
                [rate(port, options.seconds) for port in ports] for _ in range(options.rounds)
            ]
            times = latencies(ports, options.requests)
        bare_p50, bare_p99 = times[0]
        for limiter, (p50, p99), rates in zip(limiters, times, zip(*rounds)):
            added = f"{p50 - bare_p50:,.0f} | {p99 - bare_p99:,.0f}"
            median = round(statistics.median(rates), -1)
            print(f"| {service} | {limiter} | {added} | {median:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
