// Sends one request to Weir, with the client's token and timeout.

import type { SecureContextOptions } from "node:tls";

import { Pool, type Dispatcher } from "undici";

import { InvalidError, RefusedError, UnavailableError, WeirError } from "./errors.js";
import { failedOpen, readDecision, type Decision } from "./messages.js";

const MAX_CONNECTIONS = 1024;
/** Weir keeps an idle connection for twice as long, so it never closes one that is about to be used. */
const IDLE_MS = 60_000;
/** An end client must not be able to overload Weir with huge headers, and pass by failing open. */
const MAX_REQUEST_BYTES = 256 << 10;
const MS_BETWEEN_WARNINGS = 10_000;
/** Node.js fires a longer timer at once. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

export interface ClientOptions {
  /** How long a call waits for Weir, which is one second by default. Weir holds a paced call no longer. */
  timeoutMs?: number;
  /** Whether a call that asks for something is allowed if Weir gives no decision. By default it is not. */
  failOpen?: boolean;
  /** The token of a service that was started with `--caller-token`. */
  token?: string;
  /** The authorities to trust (`ca`) and the certificate to show (`cert` and `key`), for an `https` URL. */
  tls?: SecureContextOptions;
  /** This is told of failures, at most once in ten seconds. It is `console` by default. */
  logger?: { warn(message: string): void };
}

interface HttpAnswer {
  status: number;
  text: string;
}

/** A pool of connections to Weir, with the settings that every request needs. */
export class Connection {
  readonly timeoutMs: number;
  readonly #domain: string;
  readonly #failOpen: boolean;
  readonly #logger: NonNullable<ClientOptions["logger"]>;
  readonly #pool: Pool;
  readonly #path: string;
  readonly #headers: string[];
  #warnedAt = -Infinity;

  constructor(url: string, domain: string, options: ClientOptions) {
    const { timeoutMs = 1000, failOpen = false, tls, logger = console } = options;
    const token = options.token?.trim() ?? "";
    if (!/^https?:\/\//i.test(url)) throw new TypeError("write Weir's URL like http://127.0.0.1:8080");
    const { origin, protocol, pathname } = new URL(url);
    if (tls && protocol !== "https:") throw new TypeError("TLS needs a URL that begins with https://");
    if (/[^ -~]/.test(token)) throw new TypeError("the token is not printable ASCII");
    if (!(timeoutMs > 0 && timeoutMs <= MAX_TIMER_MS)) {
      throw new RangeError(`the timeout must be above 0 ms, and at most ${MAX_TIMER_MS}`);
    }

    this.timeoutMs = Math.ceil(timeoutMs);
    this.#domain = domain;
    this.#failOpen = failOpen;
    this.#logger = logger;
    this.#path = `${pathname.replace(/\/$/, "")}/v1/`;
    this.#headers = ["content-type", "application/json", "weir-timeout", `${this.timeoutMs}ms`];
    if (token) this.#headers.push("weir-token", token);
    this.#pool = new Pool(origin, {
      connections: MAX_CONNECTIONS,
      connect: { ...tls, timeout: this.timeoutMs },
      keepAliveTimeout: IDLE_MS,
      // One timer covers the whole of a call instead.
      headersTimeout: 0,
      bodyTimeout: 0,
    });
  }

  /** Sends a request that asks for something. It throws a refusal, and may fail open. */
  async ask(method: string, request: object): Promise<Decision> {
    const decision = await this.send(method, request, readDecision).catch((error: unknown) => {
      if (error instanceof UnavailableError && this.#failOpen) return failedOpen();
      throw error;
    });
    if (!decision.allowed) throw new RefusedError(decision);
    return decision;
  }

  /** Returns Weir's answer as it is. It logs a failure, which may go unseen otherwise. */
  async send<Answer>(method: string, request: object, read: (json: unknown) => Answer): Promise<Answer> {
    try {
      return readAnswer(await this.#post(method, JSON.stringify({ domain: this.#domain, ...request })), read);
    } catch (error) {
      if (error instanceof WeirError && performance.now() - this.#warnedAt >= MS_BETWEEN_WARNINGS) {
        this.#warnedAt = performance.now();
        this.#logger.warn(error.message);
      }
      throw error;
    }
  }

  close(): Promise<void> {
    return this.#pool.destroy();
  }

  /** This uses `dispatch`, since the streams of `request` and `fetch` would cost more than the rest of the call. */
  #post(method: string, json: string): Promise<HttpAnswer> {
    const body = Buffer.from(json);
    if (body.length > MAX_REQUEST_BYTES) throw new InvalidError(`it has more than ${MAX_REQUEST_BYTES} bytes`);

    return new Promise((resolve, reject) => {
      const chunks: Buffer[] = [];
      let status = 0;
      let started: Dispatcher.DispatchController | undefined;
      let late: Error | undefined;
      const timer = setTimeout(() => {
        late = new UnavailableError("it did not answer in time");
        reject(late);
        started?.abort(late);
      }, this.timeoutMs);

      this.#pool.dispatch(
        { method: "POST", path: this.#path + method, headers: this.#headers, body },
        {
          onRequestStart: (controller) => (late ? controller.abort(late) : (started = controller)),
          onResponseStart: (_, statusCode) => (status = statusCode),
          onResponseData: (_, chunk) => chunks.push(chunk),
          onResponseEnd() {
            clearTimeout(timer);
            resolve({ status, text: Buffer.concat(chunks).toString() });
          },
          onResponseError(_, cause: NodeJS.ErrnoException) {
            clearTimeout(timer);
            reject(new UnavailableError(cause.message || `${cause.code}`, { cause }));
          },
        },
      );
    });
  }
}

function readAnswer<Answer>({ status, text }: HttpAnswer, read: (json: unknown) => Answer): Answer {
  if (status === 200 || status === 429) {
    try {
      return read(JSON.parse(text));
    } catch {
      throw new UnavailableError(`an answer with status ${status} is not Weir's`);
    }
  }
  const cause = `${text.slice(0, 300).trim()} (status ${status})`;
  throw status >= 400 && status < 500 && status !== 408 ? new InvalidError(cause) : new UnavailableError(cause);
}
