// The ways in which a call to Weir can fail.

import type { Decision } from "./messages.js";

/** The reason why a call may not go on. */
export class WeirError extends Error {}

/** A limit refused the call. The decision says which, and when to try again. */
export class RefusedError extends WeirError {
  override readonly name = "RefusedError";

  constructor(readonly decision: Decision) {
    super(decision.detail);
  }
}

/** Weir gave no decision. A client that fails open allows the call instead. */
export class UnavailableError extends WeirError {
  override readonly name = "UnavailableError";

  constructor(cause: string, options?: ErrorOptions) {
    super(`Weir is unavailable: ${cause}`, options);
  }
}

/** The caller made a mistake, such as naming an unknown domain. This never fails open. */
export class InvalidError extends WeirError {
  override readonly name = "InvalidError";

  constructor(cause: string) {
    super(`Weir rejected the call: ${cause}`);
  }
}
