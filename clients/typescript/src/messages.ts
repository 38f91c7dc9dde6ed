// What a program asks of Weir, and what Weir answers.

import { randomUUID } from "node:crypto";

/** Names with their values. One that is empty or undefined counts as missing. */
export type Attributes = Record<string, string | undefined>;

/** A call to ask Weir about: who makes it, and what it costs. */
export interface Call {
  /** These find the call's client and limits. Weir trusts a `tenant`, so verify it first. */
  attributes?: Attributes;
  /** How many requests the call counts as, which is 1 by default. With 0, it only asks whether one would pass. */
  hits?: number;
  /** How much the call uses of each meter, such as `tokens`. */
  meters?: Record<string, number>;
  /** A call that asks for something gets its answer, but is not charged and takes no place. */
  dryRun?: boolean;
  /** The same call with the same key is charged once, however often it is sent. */
  idempotencyKey?: string;
}

/** The state of one limit. */
export interface Limit {
  name: string;
  kind: "SLIDING_WINDOW" | "TOKEN_BUCKET" | "QUOTA" | "PACE" | "CONCURRENT" | "BALANCE";
  /** This is empty for a limit on requests. */
  meter: string;
  description: string;
  size: number;
  used: number;
  remaining: number;
  /** The time until nothing is used. */
  resetAfterMs: number;
  /** The limit has no room for this call. In shadow, that refuses nothing. */
  exceeded: boolean;
  retryAfterMs?: number;
  shadow: boolean;
  shared: boolean;
  /** How far the usage is above the size. Only a soft limit has it. */
  overage?: number;
  /** Only a limit whose meter has a symbol or decimals has it. */
  written?: WrittenAmounts;
}

/** A limit's amounts as people read them, such as `$12.50`. */
export interface WrittenAmounts {
  symbol: string;
  /** With 6, the numbers of the limit are millionths. */
  decimals: number;
  size: string;
  used: string;
  remaining: string;
  overage: string;
}

/** The state of a client's limits. */
export interface Usage {
  client: string;
  tier: string;
  limits: Limit[];
  /** Redis was slow or away, so the replica went by its own share of the limits. */
  degraded: boolean;
}

/** Weir's answer to a call, with every limit that the call met. */
export interface Decision extends Usage {
  allowed: boolean;
  /** Weir gave no decision, and the client has allowed the call by itself. */
  failedOpen: boolean;
  refusedBy: string;
  /** A sentence that explains a refusal. */
  detail: string;
  /** After this long a refused call passes. It is undefined if waiting will not help. */
  retryAfterMs?: number;
  /** How long the call was held for its turn. */
  delayMs: number;
  reservation: string;
  /** The lease ends after this long unless it is renewed. */
  leaseMs: number;
  expectsRelease: boolean;
  /** The HTTP headers for the end client. */
  headers: Record<string, string>;
  /** The body of a 429 for the end client, in application/problem+json. */
  problem: string;
}

/** Gives the call an idempotency key if it may be sent again. */
export function forRetries(call: Call, patienceMs: number): Call {
  return call.idempotencyKey || patienceMs <= 0 ? call : { ...call, idempotencyKey: randomUUID() };
}

/** Amounts go as text. As a number, NaN would become null, and the call would be free. */
export function writeCall({ attributes, hits = 1, meters, dryRun, idempotencyKey }: Call): object {
  const amounts = meters && Object.fromEntries(Object.entries(meters).map(([name, amount]) => [name, `${amount}`]));
  return { attributes, hits: `${hits}`, meters: amounts, dryRun: dryRun || undefined, idempotencyKey };
}

/** Reads an answer, in which 64-bit numbers are text. It throws if the answer is not Weir's. */
export function readUsage(json: unknown): Usage {
  const usage = json as Usage;
  for (const limit of usage.limits) {
    limit.size = Number(limit.size);
    limit.used = Number(limit.used);
    limit.remaining = Number(limit.remaining);
    limit.resetAfterMs = Number(limit.resetAfterMs);
    limit.retryAfterMs &&= Number(limit.retryAfterMs);
    limit.overage &&= Number(limit.overage);
  }
  return usage;
}

export function readDecision(json: unknown): Decision {
  const decision = readUsage(json) as Decision;
  decision.failedOpen = false;
  decision.retryAfterMs &&= Number(decision.retryAfterMs);
  decision.delayMs = Number(decision.delayMs);
  decision.leaseMs = Number(decision.leaseMs);
  return decision;
}

/** Makes the decision that stands in for Weir's when the client fails open. */
export function failedOpen(): Decision {
  return {
    allowed: true,
    failedOpen: true,
    client: "",
    tier: "",
    limits: [],
    degraded: false,
    refusedBy: "",
    detail: "",
    delayMs: 0,
    reservation: "",
    leaseMs: 0,
    expectsRelease: false,
    headers: {},
    problem: "",
  };
}
