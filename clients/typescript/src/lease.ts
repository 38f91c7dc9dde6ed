// Holds leases: acquires them, renews them and releases them.

import { randomUUID } from "node:crypto";

import { MAX_TIMER_MS, type Connection } from "./connection.js";
import { UnavailableError } from "./errors.js";
import {
  failedOpen,
  forRetries,
  readDecision,
  writeCall,
  type Attributes,
  type Call,
  type Decision,
} from "./messages.js";
import { retry } from "./retry.js";

/** A renewal is tried this soon after an acquisition or a renewal that got no answer. */
const RETRY_RENEWAL_MS = 500;
/** While Weir is away, so many releases wait for it, each for so long. Other leases end by themselves. */
const MAX_WAITING_RELEASES = 1000;
const RELEASE_PATIENCE_MS = 60_000;
/** Weir takes no longer duration, and takes 0 for an unknown one. */
const MAX_DURATION_MS = 2 ** 32 - 1;

interface LeaseRequest {
  attributes: Attributes;
  lease: string;
  status?: number;
  durationMs?: number;
}

/** A place under `concurrent` limits. It is renewed until it is released, as `await using` does by itself. */
export class Lease implements AsyncDisposable {
  /** The decision that granted the lease. */
  readonly decision: Decision;
  readonly #leases: Leases;
  readonly #request?: LeaseRequest;
  readonly #lost = new AbortController();
  #timer?: NodeJS.Timeout;
  #renewal?: Promise<void>;
  #release?: Promise<void>;

  /** A dry run has no `request`, since it holds nothing. */
  constructor(leases: Leases, request: LeaseRequest | undefined, decision: Decision) {
    this.decision = decision;
    this.#leases = leases;
    this.#request = request;
    if (request && (decision.expectsRelease || decision.failedOpen)) {
      leases.held.add(this);
      const waitMs = decision.failedOpen ? RETRY_RENEWAL_MS : decision.leaseMs / 3;
      this.#renewAfter(waitMs, decision.leaseMs ? performance.now() + decision.leaseMs : Infinity);
    } else {
      this.#release = Promise.resolve();
    }
  }

  /** This is aborted if a renewal is refused, or if none gets through in time. */
  get lost(): AbortSignal {
    return this.#lost.signal;
  }

  /** Releases the lease. Limits with `count` get the work's HTTP status, and pools with `adapt` its duration too. */
  releaseInBackground(status = 0, durationMs?: number): void {
    if (this.#release) return;
    clearTimeout(this.#timer);
    const request = { ...this.#request, status, durationMs: writeDuration(durationMs) };
    // The release waits for a renewal in flight, which could otherwise take the place again.
    this.#release = Promise.resolve(this.#renewal)
      .then(() => this.#leases.release(request, this.decision.failedOpen))
      .finally(() => this.#leases.held.delete(this));
    // The connection has logged any error, and `release` throws it.
    this.#release.catch(() => undefined);
  }

  /** Releases the lease, and waits for Weir's answer. After an error, the client tries on. */
  async release(status = 0, durationMs?: number): Promise<void> {
    this.releaseInBackground(status, durationMs);
    let timer: NodeJS.Timeout | undefined;
    const late = new Promise((_, reject) => {
      const giveUp = () => reject(new UnavailableError("it did not confirm the release in time"));
      timer = setTimeout(giveUp, this.#leases.connection.timeoutMs);
    });
    await Promise.race([this.#release, late]).finally(() => clearTimeout(timer));
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.release().catch(() => undefined);
  }

  /** Plans a renewal, unless the lease is released or no `concurrent` limit applies to it. */
  #renewAfter(waitMs: number, endsAt: number): void {
    if (this.#release || !waitMs) return;
    const renew = () => (this.#renewal = this.#renew(waitMs, endsAt));
    this.#timer = setTimeout(renew, Math.min(waitMs, MAX_TIMER_MS)).unref();
  }

  async #renew(waitMs: number, endsAt: number): Promise<void> {
    const sentAt = performance.now();
    const request = { ...this.#request };
    const renewal = await this.#leases.connection.send("renew", request, readDecision).catch(() => undefined);
    if (renewal?.allowed) {
      this.#renewAfter(renewal.leaseMs / 3, sentAt + renewal.leaseMs);
    } else if (!renewal && performance.now() < endsAt) {
      this.#renewAfter(Math.min(waitMs, RETRY_RENEWAL_MS), endsAt);
    } else {
      this.#lost.abort(new Error("the lease is lost"));
    }
  }
}

function writeDuration(durationMs = NaN): number | undefined {
  return Number.isNaN(durationMs) ? undefined : Math.round(Math.min(Math.max(durationMs, 1), MAX_DURATION_MS));
}

/** Releases that wait while Weir is away. They take turns, to add little to its load. */
class ReleaseQueue {
  #waiting = 0;
  #lastTurn: Promise<unknown> = Promise.resolve();

  async send(attempt: () => Promise<Decision>, signal: AbortSignal): Promise<void> {
    if (this.#waiting >= MAX_WAITING_RELEASES) throw new UnavailableError("too many releases are waiting for it");
    this.#waiting += 1;
    // A release that waits does not keep the process from ending.
    const takeTurn = () => retry(RELEASE_PATIENCE_MS, attempt, { signal, ref: false });
    this.#lastTurn = this.#lastTurn.then(takeTurn, takeTurn).finally(() => (this.#waiting -= 1));
    await this.#lastTurn;
  }
}

/** The leases of one connection, from their acquisition until Weir confirms their release. */
export class Leases {
  readonly held = new Set<Lease>();
  readonly #closed = new AbortController();
  // Each call that gets no answer adds a release, and those must not hold up the granted leases.
  readonly #unanswered = new ReleaseQueue();
  readonly #granted = new ReleaseQueue();

  constructor(readonly connection: Connection) {}

  async acquire(call: Call, patienceMs: number, signal?: AbortSignal): Promise<Lease> {
    if (call.dryRun) {
      const check = () => this.connection.ask("check", writeCall(call));
      return new Lease(this, undefined, await retry(patienceMs, check, { signal }));
    }
    // The client makes the ID, so that it can release the lease even if no answer arrives.
    const lease = { attributes: { ...call.attributes }, lease: randomUUID() };
    const request = { ...writeCall(forRetries(call, patienceMs)), ...lease };
    try {
      const decision = await retry(patienceMs, () => this.connection.ask("acquire", request), { signal });
      return new Lease(this, lease, decision);
    } catch (error) {
      if (error instanceof UnavailableError || signal?.aborted) {
        new Lease(this, lease, failedOpen()).releaseInBackground();
      }
      throw error;
    }
  }

  /** Sends a release, which waits in a queue if Weir is away. */
  async release(request: Partial<LeaseRequest>, isWeirAway: boolean): Promise<void> {
    const send = () => this.connection.send("release", request, readDecision);
    if (isWeirAway) return this.#unanswered.send(send, this.#closed.signal);
    try {
      await send();
    } catch (error) {
      if (!(error instanceof UnavailableError)) throw error;
      await this.#granted.send(send, this.#closed.signal);
    }
  }

  /** Releases every lease, and gives up on those that Weir does not confirm in time. */
  async close(): Promise<void> {
    await Promise.allSettled([...this.held].map((lease) => lease.release()));
    this.#closed.abort();
  }
}
