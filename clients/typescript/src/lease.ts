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

interface LeaseRequest {
  attributes: Attributes;
  lease: string;
  status?: number;
}

/** A place under `concurrent` limits. It is renewed until it is released, as `await using` does by itself. */
export class Lease implements AsyncDisposable {
  /** The decision that granted the lease. */
  readonly decision: Decision;
  readonly #leases: Leases;
  readonly #request: LeaseRequest;
  readonly #lost = new AbortController();
  #timer?: NodeJS.Timeout;
  #renewal?: Promise<void>;
  #release?: Promise<void>;

  constructor(leases: Leases, request: LeaseRequest, decision: Decision) {
    this.decision = decision;
    this.#leases = leases;
    this.#request = request;
    if (decision.expectsRelease || decision.failedOpen) {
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

  /** Releases the lease, and reports the work's HTTP status to limits with `count`. */
  releaseInBackground(status = 0): void {
    if (this.#release) return;
    clearTimeout(this.#timer);
    // The release waits for a renewal in flight, which could otherwise take the place again.
    this.#release = Promise.resolve(this.#renewal)
      .then(() => this.#leases.release({ ...this.#request, status }, this.decision.failedOpen))
      .finally(() => this.#leases.held.delete(this));
    // The connection has logged any error, and `release` throws it.
    this.#release.catch(() => undefined);
  }

  /** Releases the lease, and waits for Weir's answer. After an error, the client tries on. */
  async release(status = 0): Promise<void> {
    this.releaseInBackground(status);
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
    const renewal = await this.#leases.connection.send("renew", this.#request, readDecision).catch(() => undefined);
    if (renewal?.allowed) {
      this.#renewAfter(renewal.leaseMs / 3, sentAt + renewal.leaseMs);
    } else if (!renewal && performance.now() < endsAt) {
      this.#renewAfter(Math.min(waitMs, RETRY_RENEWAL_MS), endsAt);
    } else {
      this.#lost.abort(new Error("the lease is lost"));
    }
  }
}

/** The leases of one connection, from their acquisition until Weir confirms their release. */
export class Leases {
  readonly held = new Set<Lease>();
  readonly #closed = new AbortController();
  #waitingReleases = 0;
  #lastTurn: Promise<unknown> = Promise.resolve();

  constructor(readonly connection: Connection) {}

  async acquire(call: Call, patienceMs: number, signal?: AbortSignal): Promise<Lease> {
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

  /** While Weir is away, releases take turns, so that they add little to its load. */
  async release(request: LeaseRequest, isWeirAway: boolean): Promise<void> {
    const send = () => this.connection.send("release", request, readDecision);
    try {
      if (!isWeirAway) return void (await send());
    } catch (error) {
      if (!(error instanceof UnavailableError)) throw error;
    }
    if (this.#waitingReleases >= MAX_WAITING_RELEASES) {
      throw new UnavailableError("too many releases are waiting for it");
    }
    this.#waitingReleases += 1;
    // A release that waits does not keep the process from ending.
    const takeTurn = () => retry(RELEASE_PATIENCE_MS, send, { signal: this.#closed.signal, ref: false });
    this.#lastTurn = this.#lastTurn.then(takeTurn, takeTurn).finally(() => (this.#waitingReleases -= 1));
    await this.#lastTurn;
  }

  /** Releases every lease, and gives up on those that Weir does not confirm in time. */
  async close(): Promise<void> {
    await Promise.allSettled([...this.held].map((lease) => lease.release()));
    this.#closed.abort();
  }
}
