// The client, with a method for each thing that a program can ask of Weir.

import { Connection, type ClientOptions } from "./connection.js";
import { Leases, type Lease } from "./lease.js";
import { forRetries, readDecision, readUsage, writeCall, type Call, type Decision, type Usage } from "./messages.js";
import { retry } from "./retry.js";

export interface WaitOptions {
  /** For how long to keep trying. */
  patienceMs: number;
  /** This ends the wait between two tries. */
  signal?: AbortSignal;
}

/** A client for one domain of a Weir service. Make one, and share it. */
export class Client {
  readonly #connection: Connection;
  readonly #leases: Leases;

  /**
   * Makes a client for Weir's HTTP port, which is given like `http://127.0.0.1:8080`.
   *
   * It connects on first use, and again after a failure.
   */
  constructor(url: string, domain: string, options: ClientOptions = {}) {
    this.#connection = new Connection(url, domain, options);
    this.#leases = new Leases(this.#connection);
  }

  /** Asks whether the call may go on, and charges it if so. A refusal is a `RefusedError`. */
  check(call: Call): Promise<Decision> {
    return this.#connection.ask("check", writeCall(call));
  }

  /**
   * Checks the call, and checks it again after each refusal's retry time.
   *
   * It throws the refusal at once if that time lies beyond `patienceMs`. However often it asks, the call is charged once.
   */
  waitUntilAllowed(call: Call, { patienceMs, signal }: WaitOptions): Promise<Decision> {
    const repeatable = forRetries(call, patienceMs);
    return retry(patienceMs, () => this.check(repeatable), { signal });
  }

  /** Checks the call, and charges its meters as estimates. Pass the decision to `settle`. */
  reserve(call: Call): Promise<Decision> {
    return this.#connection.ask("reserve", writeCall(call));
  }

  /** Records the call's meters as what was really used, in place of the estimates of `reserved`. */
  settle(reserved: Pick<Decision, "reservation">, call: Call): Promise<Decision> {
    const request = { ...writeCall(call), hits: undefined, reservation: reserved.reservation };
    return this.#connection.send("settle", request, readDecision);
  }

  /** Gives back what the call was charged. */
  refund(call: Call): Promise<Decision> {
    return this.#connection.send("refund", writeCall(call), readDecision);
  }

  /** Checks the call and takes a lease under its `concurrent` limits. It waits up to `patienceMs` for a free place. */
  acquire(call: Call, { patienceMs = 0, signal }: Partial<WaitOptions> = {}): Promise<Lease> {
    return this.#leases.acquire(call, patienceMs, signal);
  }

  /** Reads all the limits of whoever makes the call, and charges nothing. */
  usage({ attributes }: Call): Promise<Usage> {
    return this.#connection.send("usage", { attributes }, readUsage);
  }

  /** Releases the leases that are still held, and closes the connections. */
  async close(): Promise<void> {
    await this.#leases.close();
    await this.#connection.close();
  }
}
