// Asks Weir before each HTTP request reaches an Express app or a fetch-style handler.
//
// A refusal is answered with 429, and a call that Weir rejects as invalid with 500. If Weir gives no decision and the
// client fails closed, the answer is 503.

import type { IncomingMessage, ServerResponse } from "node:http";

import type { Client } from "./client.js";
import { InvalidError, RefusedError, UnavailableError } from "./errors.js";
import type { Lease } from "./lease.js";
import type { Attributes, Call, Decision } from "./messages.js";

/** What the middleware reads of Express's request. */
export interface ExpressRequest extends IncomingMessage {
  ip: string | undefined;
  originalUrl: string;
}

/** The answer to a request that may not go on. */
interface Rejection {
  status: number;
  headers: Record<string, string>;
  body: string;
}

/**
 * Makes Express middleware.
 *
 * `describe` says what the app knows of a request, such as its verified tenant or its cost. Its attributes lie over
 * those that the middleware reads from the request.
 */
export function rateLimit<Incoming extends ExpressRequest>(
  client: Client,
  describe: (request: Incoming) => Call | Promise<Call> = () => ({}),
): (request: Incoming, response: ServerResponse, next: (error?: unknown) => void) => void {
  async function admit(request: Incoming, response: ServerResponse): Promise<boolean> {
    const { ip, method, originalUrl, headers } = request;
    const target = { remote_address: ip, method, path: originalUrl.split("?", 1)[0], host: plainHost(headers.host) };
    const call = withAttributes(await describe(request), target, (name) => headers[name]?.toString());
    const outcome = await client.acquire(call).catch(rejectionOf);
    if (!("decision" in outcome)) {
      response.writeHead(outcome.status, outcome.headers).end(outcome.body);
      return false;
    }

    const end = startTiming(outcome);
    // Until a status is sent, `statusCode` is 200, which would give a failed guess its hit back.
    const release = () => end(response.headersSent ? response.statusCode : 0);
    // A pipelined response that still waits for its socket is never closed if the end client leaves.
    const awaitedSocket = response.socket ? undefined : request.socket;
    if (response.closed || awaitedSocket?.destroyed) {
      // The app never gets this request, so it has no duration.
      outcome.releaseInBackground(response.headersSent ? response.statusCode : 0);
      return false;
    }
    awaitedSocket?.setMaxListeners(0).once("close", release);
    response.once("close", () => {
      awaitedSocket?.off("close", release);
      release();
    });
    for (const [name, value] of Object.entries(outcome.decision.headers)) response.setHeader(name, value);
    return true;
  }
  return (request, response, next) => void admit(request, response).then((isAdmitted) => isAdmitted && next(), next);
}

/**
 * Wraps a handler that takes a `Request` and returns a `Response`.
 *
 * `describe` gets the handler's arguments. A `Request` does not say where it comes from, so `describe` must give a
 * `remote_address` or a `tenant`. Otherwise all requests without a known API key count as one client.
 */
export function withRateLimit<Arguments extends [Request, ...unknown[]]>(
  client: Client,
  handler: (...given: Arguments) => Response | Promise<Response>,
  describe: (...given: NoInfer<Arguments>) => Call | Promise<Call>,
): (...given: Arguments) => Promise<Response> {
  return async (...given) => {
    const [{ url, method, headers }] = given;
    const { pathname: path, host } = new URL(url);
    const header = (name: string) => headers.get(name) ?? undefined;
    const call = withAttributes(await describe(...given), { method, path, host: plainHost(host) }, header);
    const outcome = await client.acquire(call).catch(rejectionOf);
    if (!("decision" in outcome)) return new Response(outcome.body, outcome);

    const end = startTiming(outcome);
    try {
      const response = await handler(...given);
      const body = releasingAtEnd(response, outcome.decision, given[0], () => end(response.status));
      // The headers of the handler's own response may be immutable.
      const copy = new Response(body, response);
      for (const [name, value] of Object.entries(outcome.decision.headers)) copy.headers.set(name, value);
      return copy;
    } catch (error) {
      end();
      throw error;
    }
  };
}

/** Returns a function that releases the lease, and reports the time from now until it is called. */
function startTiming(lease: Lease): (status?: number) => void {
  const admittedAt = performance.now();
  return (status) => lease.releaseInBackground(status, performance.now() - admittedAt);
}

/** Returns the response's body, which releases the lease when it ends, fails or is cancelled. */
function releasingAtEnd(
  { body }: Response,
  { expectsRelease, failedOpen }: Decision,
  request: Request,
  release: () => void,
): ReadableStream | null {
  // A server need not read or cancel the body if the request is a HEAD, or if its client has left.
  if (!body || !(expectsRelease || failedOpen) || request.method === "HEAD" || request.signal.aborted) {
    release();
    return body;
  }
  request.signal.addEventListener("abort", release);
  const { readable, writable } = new TransformStream();
  body.pipeTo(writable).then(release, release);
  return readable;
}

/** Adds the attributes that a gateway would send, apart from those that the call has. */
function withAttributes(call: Call, target: Attributes, header: (name: string) => string | undefined): Call {
  const own = call.attributes ?? {};
  // Weir ignores the letter case of a name, so this gives one attribute two values.
  const keys = "api_key" in own ? {} : { API_KEY: header("x-api-key"), api_key: header("authorization") };
  const cors = { cors_origin: header("origin"), cors_preflight: header("access-control-request-method") };
  return { ...call, attributes: { ...target, ...keys, ...cors, ...own } };
}

/** Reduces the spellings of a host to one, with no port, no final dot and no capital letters. */
function plainHost(host = ""): string {
  return host
    .replace(/:[^:\]]*$/, "")
    .replace(/(?<!\.)\.+$/, "")
    .toLowerCase();
}

function rejectionOf(error: unknown): Rejection {
  if (error instanceof RefusedError) {
    const { headers, problem } = error.decision;
    return { status: 429, headers: { "content-type": "application/problem+json", ...headers }, body: problem };
  }
  const headers = { "content-type": "text/plain; charset=utf-8" };
  if (error instanceof UnavailableError) return { status: 503, headers, body: "Rate limits cannot be checked now.\n" };
  if (error instanceof InvalidError) return { status: 500, headers, body: `${error.message}\n` };
  throw error;
}
