// driver.mjs PORT express|fetch: see tests/suite/clients/drivers.rs for what a driver does.

import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { Readable, pipeline } from "node:stream";
import { json } from "node:stream/consumers";
import { setInterval as every } from "node:timers/promises";

import express from "express";
import { Client, InvalidError, RefusedError, UnavailableError, rateLimit, withRateLimit } from "weir-client";

const [port, variant] = process.argv.slice(2);
const ERRORS = { refused: RefusedError, unavailable: UnavailableError, invalid: InvalidError, settings: TypeError };

const ticks = () => Readable.from(every(50, Buffer.from("tick")));

function verified(header, attributes = {}) {
  for (const name of ["tenant", "api_key"]) {
    if (header(`verified-${name}`)) attributes[name] = header(`verified-${name}`);
  }
  return { attributes, hits: Number(header("verified-hits") ?? 1) };
}

function expressApp(weir) {
  return express()
    .use(rateLimit(weir, (request) => verified((name) => request.get(name))))
    .all("/status/:status", (request, response) => response.status(Number(request.params.status)).end("hello"))
    .get("/throw", () => Promise.reject(new Error("the handler fails on purpose")))
    .get("/stream", (_, response) => pipeline(ticks(), response, () => undefined))
    .get("/wait", (_, response) => response.once("close", () => response.sendStatus(401)));
}

async function fetchHandler({ url, signal }) {
  const [, route, status] = new URL(url).pathname.split("/");
  if (route === "throw") throw new Error("the handler fails on purpose");
  if (route === "stream") return new Response(Readable.toWeb(ticks()));
  if (route === "wait" && !signal.aborted) await once(signal, "abort");
  return new Response("hello", { status: Number(status ?? 401) });
}

/** Serves a fetch-style handler on Node's server, and gives it the peer's address as Deno and Bun do. */
function fetchApp(weir) {
  const describe = (request, peer) => verified((name) => request.headers.get(name), { remote_address: peer });
  const handler = withRateLimit(weir, fetchHandler, describe);
  return async ({ url, method, headers, socket }, outgoing) => {
    const left = new AbortController();
    outgoing.once("close", () => outgoing.writableFinished || left.abort());
    const request = new Request(`http://${headers.host}${url}`, { method, headers, signal: left.signal });
    const response = await handler(request, socket.remoteAddress).catch(() => new Response("", { status: 500 }));
    outgoing.writeHead(response.status, [...response.headers].flat());
    // The request is named here because its signal stops working once it has been collected.
    pipeline(Readable.fromWeb(response.body), outgoing, () => request);
  };
}

let client, app, reserved;
const leases = [];

const steps = {
  async connect({ url, domain, token, tls, timeout_ms: timeoutMs, fail_open: failOpen }) {
    await client?.close();
    const files = tls && { ca: readFileSync(tls.ca), cert: readFileSync(tls.cert), key: readFileSync(tls.key) };
    client = new Client(url, domain, { timeoutMs, failOpen, token, tls: files ?? undefined });
    app = variant === "express" ? expressApp(client) : fetchApp(client);
  },
  check: (_, call) => client.check(call),
  wait: (step, call) => client.waitUntilAllowed(call, { patienceMs: step.patience_ms }),
  reserve: async (_, call) => (reserved = await client.reserve(call)),
  settle: (_, call) => client.settle(reserved, call),
  refund: (_, call) => client.refund(call),
  usage: (_, call) => client.usage(call),
  async acquire(step, call) {
    leases.push(await client.acquire(call, { patienceMs: step.patience_ms }));
    return leases.at(-1).decision;
  },
  release: (step) => leases.pop().release(step.status, step.duration_ms ?? undefined),
  drop: () => leases.pop()[Symbol.asyncDispose](),
  async lost() {
    if (!leases.at(-1).lost.aborted) await once(leases.at(-1).lost, "abort");
  },
};

function summary(answer) {
  if (!answer) return {};
  const used = Object.fromEntries(answer.limits.map((limit) => [limit.name, limit.used]));
  const { failedOpen, refusedBy, retryAfterMs } = answer;
  return { ...answer, used, failed_open: failedOpen, refused_by: refusedBy, retry_after_ms: retryAfterMs };
}

async function carryOut(step) {
  const call = { ...step.call, dryRun: step.call?.dry_run, idempotencyKey: step.call?.idempotency_key };
  try {
    return summary(await steps[step.do](step, call));
  } catch (error) {
    const name = Object.keys(ERRORS).find((kind) => error instanceof ERRORS[kind]) ?? "unexpected";
    return { ...summary(error.decision), error: name, message: error.message };
  }
}

createServer(async (request, response) => {
  if (request.url !== "/step") return app(request, response);
  response.end(JSON.stringify(await carryOut(await json(request))));
}).listen(Number(port), "127.0.0.1");
