// A client for Weir, the rate-limit decision service.

export { Client, type WaitOptions } from "./client.js";
export type { ClientOptions } from "./connection.js";
export { InvalidError, RefusedError, UnavailableError, WeirError } from "./errors.js";
export type { Lease } from "./lease.js";
export type { Attributes, Call, Decision, Limit, Usage, WrittenAmounts } from "./messages.js";
export { rateLimit, withRateLimit, type ExpressRequest } from "./middleware.js";
