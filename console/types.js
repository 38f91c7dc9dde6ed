// The shapes of docs/openapi.yaml, and what a page is given. Only the type checker reads this file.

/**
 * @typedef {"directory" | "policy" | "default"} Source
 * @typedef {{ name: string, has_descriptors: boolean, tiers: string[], endpoints: string[], warnings: string[] }} Domain
 * @typedef {{ name: string, sentence: string }} Rule
 * @typedef {{ kind: "limits" | "tier" | "shared" | "descriptors", tier: string | null, limits: Rule[] }} Section
 * @typedef {{ default_tier: string | null, sections: Section[], omitted: number }} Policy
 * @typedef {{ at: string, allowed: number, limited: number, shadow: number }} Point
 * @typedef {{ step_seconds: number, points: Point[] }} Traffic
 * @typedef {{ client: string, endpoint: string | null, limit: string, value: number }} TopRow
 * @typedef {{ used: number, reset_after_ms: number, exceeded: boolean, retry_after_ms: number | null }} Usage
 * @typedef {Rule & { from: string, shared: boolean, shadow: boolean, size: number, usage: Usage | null }} Limit
 * @typedef {{ key: string, from: Source, revoked: boolean }} Key
 * @typedef {{ subject: string, limit: string, value: string, until: string | null, reason: string }} Override
 * @typedef {{ subject: string, endpoint: string | null, until: string | null, reason: string }} Block
 * @typedef {{ overrides: Override[], blocks: Block[] }} Exceptions
 * @typedef {{ tenant: string, tier: string | null, from: Source }} Tenant
 * @typedef {{ total: number, next: string | null, tenants: Tenant[] }} Tenants
 * @typedef {Record<string, string>} Facts
 * @typedef {Record<string, string | number | null | undefined>} Values
 */

/**
 * @typedef {object} Status
 * @property {string} version
 * @property {string} who
 * @property {boolean} can_change
 * @property {string} store
 * @property {boolean} store_up
 * @property {Domain[]} domains
 */

/**
 * @typedef {object} Client
 * @property {string} client
 * @property {boolean} is_tenant
 * @property {boolean} is_listed
 * @property {{ value: string | null, from: Source }} tier
 * @property {{ value: string | null, from: Source }} timezone
 * @property {{ value: number, from: Source }} cycle_day
 * @property {Key[]} keys
 * @property {Limit[]} limits
 * @property {Override[]} overrides
 * @property {Block[]} blocks
 * @property {TopRow[]} refusals
 * @property {string[]} notes
 */

/**
 * @typedef {object} Change
 * @property {string} at
 * @property {string} who
 * @property {string} action
 * @property {string} subject
 * @property {string} reason
 * @property {Facts} before
 * @property {Facts} after
 */

/**
 * @typedef {object} Context
 * @property {Status} status
 * @property {Domain} domain
 * @property {ReturnType<typeof import("./api.js").domainApi>} api
 * @property {URLSearchParams} query
 * @property {(page: string, query?: Values) => string} link To a page of the same domain.
 * @property {(changes: Values) => void} amend Changes the query in place, which keeps focus and scroll.
 * @property {() => Promise<void>} refresh
 */

/**
 * @typedef {object} Page
 * @property {string} title
 * @property {import("./icons.js").IconName} [icon] A page with one is in the navigation.
 * @property {boolean} [isLive] Refreshes by itself.
 * @property {boolean} [needsClients] Not for a domain in envoyproxy/ratelimit's format.
 * @property {(context: Context) => Promise<import("./dom.js").Child>} render
 */

export {};
