// Repeats a call that was refused or got no answer, with exponential backoff.

import type { TimerOptions } from "node:timers";
import { setTimeout as sleep } from "node:timers/promises";

import { MAX_TIMER_MS } from "./connection.js";
import { RefusedError, UnavailableError } from "./errors.js";
import type { Decision } from "./messages.js";

const FIRST_BACKOFF_MS = 10;
const MAX_BACKOFF_MS = 2000;

/** Makes attempts until one is allowed, or until no other could be allowed within `patienceMs`. */
export async function retry(
  patienceMs: number,
  attempt: () => Promise<Decision>,
  timer: TimerOptions,
): Promise<Decision> {
  const giveUpAt = performance.now() + patienceMs;
  timer.signal?.throwIfAborted();
  for (let backoff = FIRST_BACKOFF_MS; ; backoff = Math.min(MAX_BACKOFF_MS, backoff * 2)) {
    try {
      return await attempt();
    } catch (error) {
      const wait = leastWait(error);
      const timeLeft = giveUpAt - performance.now();
      if (!(wait < timeLeft)) throw error;
      // The jitter keeps callers that were refused together from coming back together.
      const jitter = (backoff * (1 + Math.random())) / 2;
      await sleep(Math.min(timeLeft, wait + jitter, MAX_TIMER_MS), undefined, timer);
    }
  }
}

/**
 * Returns how long the call is sure to fail, which is Infinity if waiting will not help.
 *
 * `concurrent` limits do not count, since a lease may be released long before their retry time.
 */
function leastWait(error: unknown): number {
  if (error instanceof UnavailableError) return 0;
  if (!(error instanceof RefusedError) || error.decision.retryAfterMs === undefined) return Infinity;
  const timed = error.decision.limits.filter((limit) => !limit.shadow && limit.kind !== "CONCURRENT");
  return Math.max(0, ...timed.map((limit) => limit.retryAfterMs ?? 0));
}
