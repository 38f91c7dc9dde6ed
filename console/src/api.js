// Calls the admin API, which docs/reference/openapi.yaml describes.

/** @import { Change, ChangeResult, Client, DoctorReport, Exceptions, Found, Policy, Pool, RefusedCalls, Status, Tenants, TopRow, Traffic, UsageHistory, Values } from "../types.js" */

import { queryString } from "./route.js";
import { token } from "./token.js";

const TIMEOUT_MS = 20_000;

/** The error for a token that Weir does not accept, after which the user must sign in again. */
export class Unauthorized extends Error {}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

function authorization() {
  try {
    return new Headers({ Authorization: `Bearer ${token.get()}` });
  } catch {
    throw new Unauthorized("this token has characters that a browser cannot send");
  }
}

/**
 * Makes one call and returns its JSON. A failure is thrown with a message for the user.
 * @param {string} method @param {string} path @param {Values} [query] @param {Values} [body]
 */
async function request(method, path, query = {}, body) {
  const headers = authorization();
  if (body) headers.set("Content-Type", "application/json");
  const options = { method, headers, body: JSON.stringify(body), signal: AbortSignal.timeout(TIMEOUT_MS) };
  // The URL is relative, so that the console works behind a path prefix.
  const response = await fetch(`api/${path}${queryString(query)}`, options).catch(() => {
    const doubt = method === "GET" || path === "search" ? "" : " The change may still have been made.";
    throw new Error(`Weir did not answer. Check that it is running and that you can reach it.${doubt}`);
  });
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  const message = answer?.error ?? `Weir's answer could not be read (HTTP ${response.status}).`;
  throw [401, 429].includes(response.status) ? new Unauthorized(message) : new Error(message);
}

/**
 * Writes a name as a segment of a path. A browser resolves `.` and `..` even when they are escaped, so those names
 * get the prefix `tenant:`.
 * @param {string} name
 */
const segment = (name) => encodeURIComponent(/^\.\.?$/.test(name) ? `tenant:${name}` : name);

/** @returns {Promise<Status>} */
export const fetchStatus = () => request("GET", "status");

/** Returns a function for each call of the admin API, bound to one domain. @param {string} domain */
export function domainApi(domain) {
  /** @param {string} path @param {Values} [query] */
  const get = (path, query) => request("GET", path, { domain, ...query });
  /** @type {(method: string, path: string, body: Values) => Promise<ChangeResult[]>} */
  const send = (method, path, body) =>
    method === "DELETE" ? request(method, path, { domain, ...body }) : request(method, path, { domain }, body);
  /** @param {string} tenant */
  const tenantPath = (tenant) => `tenants/${segment(tenant)}`;
  /** @param {string} tenant @param {string} limit */
  const overridePath = (tenant, limit) => `${tenantPath(tenant)}/overrides/${encodeURIComponent(limit)}`;
  /** @param {string} limit */
  const poolOverridePath = (limit) => `pools/${encodeURIComponent(limit)}/override`;

  return {
    /** @type {() => Promise<DoctorReport>} */
    doctor: () => request("GET", "doctor"),
    /** The text goes in the body, since it may be an API key. @type {(text: string) => Promise<Found>} */
    search: (text) => request("POST", "search", { domain }, { text }),
    /** @type {() => Promise<Policy>} */
    policy: () => get("policy"),
    /** @type {() => Promise<Pool[]>} */
    pools: () => get("pools"),
    /** @type {(query: Values) => Promise<Traffic>} */
    traffic: (query) => get("traffic", query),
    /** @type {(query: Values) => Promise<TopRow[]>} */
    top: (query) => get("top", query),
    /** @type {(name: string, query?: Values) => Promise<Client>} */
    client: (name, query) => get(`clients/${segment(name)}`, query),
    /** @type {(name: string, query: Values) => Promise<RefusedCalls>} */
    refusals: (name, query) => get(`clients/${segment(name)}/refusals`, query),
    /** @type {(query: Values) => Promise<UsageHistory>} */
    usage: (query) => get("usage", query),
    /** @type {(query: Values) => Promise<Tenants>} */
    tenants: (query) => get("tenants", query),
    /** @type {(query: Values) => Promise<Exceptions>} */
    exceptions: (query) => get("exceptions", query),
    /** @type {(query: Values) => Promise<Change[]>} */
    audit: (query) => get("audit", query),

    /** @param {string} client @param {Values} body */
    reset: (client, body) => send("POST", `clients/${segment(client)}/reset`, body),
    /** @param {Values} body */
    addTenant: (body) => send("POST", "tenants", body),
    /** @param {string} tenant @param {Values} body */
    setTenant: (tenant, body) => send("PATCH", tenantPath(tenant), body),
    /** @param {string} tenant @param {Values} body */
    removeTenant: (tenant, body) => send("DELETE", tenantPath(tenant), body),
    /** @param {string} tenant @param {Values} body */
    addKey: (tenant, body) => send("POST", `${tenantPath(tenant)}/keys`, body),
    /** @param {Values} body */
    revokeKey: (body) => send("POST", "keys/revoke", body),
    /** @param {string} tenant @param {string} limit @param {Values} body */
    override: (tenant, limit, body) => send("PUT", overridePath(tenant, limit), body),
    /** @param {string} tenant @param {string} limit @param {Values} body */
    endOverride: (tenant, limit, body) => send("DELETE", overridePath(tenant, limit), body),
    /** @param {string} limit @param {Values} body */
    overridePool: (limit, body) => send("PUT", poolOverridePath(limit), body),
    /** @param {string} limit @param {Values} body */
    endPoolOverride: (limit, body) => send("DELETE", poolOverridePath(limit), body),
    /** @param {string} tenant @param {string} limit @param {Values} body */
    credit: (tenant, limit, body) => send("POST", `${tenantPath(tenant)}/credits/${encodeURIComponent(limit)}`, body),
    /** @param {Values} body */
    block: (body) => send("POST", "block", body),
    /** @param {Values} body */
    unblock: (body) => send("POST", "unblock", body),
  };
}
