// Declares the shapes of docs/reference/openapi.yaml, and what a page is given. Only the type checker reads this file,
// so it lies outside src/ and is not served.

/**
 * @typedef {"directory" | "policy" | "default" | "calls"} Source
 * @typedef {{ name: string, has_descriptors: boolean, keeps_history: boolean, tiers: string[], endpoints: string[], warnings: string[] }} Domain
 * @typedef {{ from: string, to: string, timezone: string, missing_regions: string[], columns: { name: string, symbol: string, decimals: number }[], rows: Record<string, string | number>[] }} UsageHistory
 * @typedef {{ name: string, sentence: string, note?: string | null }} Rule
 * @typedef {{ kind: "limits" | "tier" | "shared" | "descriptors", tier: string | null, limits: Rule[] }} Section
 * @typedef {{ title: string, rows: Rule[] }} Group
 * @typedef {{ default_tier: string | null, shadow: string | null, sections: Section[], tenants: Group[], others: Group[], omitted: number }} Policy
 * @typedef {{ file: string, line: number | null, cause: string, suggestion: string }} Problem
 * @typedef {{ severity: "fault" | "warning", check: string, domain: string | null, summary: string, remedy: string }} Finding
 * @typedef {{ name: string, is_heard: boolean, lag_ms: number | null, backlog_ms: number }} Peer
 * @typedef {{ findings: Finding[], peers: Peer[], replicas: { name: string, version: string, policy: string | null }[] }} DoctorReport
 * @typedef {{ at: string, allowed: number, limited: number, shadow: number }} Point
 * @typedef {{ step_seconds: number, points: Point[] }} Traffic
 * @typedef {{ client: string, endpoint: string | null, limit: string, value: number }} TopRow
 * @typedef {{ at: string, until?: string, calls: number, limit: string, endpoint?: string, usage?: { text: string }, per?: Facts, request_id?: string }} RefusedCall
 * @typedef {{ refusals: RefusedCall[], total: number, notes: string[] }} RefusedCalls
 * @typedef {{ used: number, overage: number, reset_after_ms: number, exceeded: boolean, shrunk_to: string | null, in_cooldown: boolean, retry_after_ms: number | null }} Usage
 * @typedef {{ symbol: string, decimals: number, size: string, used: string | null, remaining: string | null, overage: string | null }} Written
 * @typedef {{ sentence: string, from: string, size: number | null, written: Written | null, usage: Usage | null }} Size
 * @typedef {Size & { where: string | null }} ValueUsage
 * @typedef {Rule & Size & { shared: boolean, can_reset: boolean, shadow: boolean, soft: boolean, is_balance: boolean, per: string[], values: ValueUsage[], total_values: number }} Limit
 * @typedef {{ key: string, from: Source, revoked: boolean, attributes: Record<string, string>, self_service: boolean }} Key
 * @typedef {{ size: string, full_size: string, in_policy: string, used: string | null }} WrittenPool
 * @typedef {Rule & { per: string[], adapts: boolean, is_overridden: boolean, size: number | null, full_size: number | null, written: WrittenPool }} Pool
 * @typedef {{ subject: string, shared: boolean, limit: string, where: string | null, self_service: boolean, value: string, until: string | null, reason: string, is_covered: boolean, no_effect: string | null }} Override
 * @typedef {{ subject: string, endpoint: string | null, until: string | null, reason: string, no_effect: string | null }} Block
 * @typedef {Pick<Block, "subject" | "endpoint">} BlockName
 * @typedef {{ overrides: Override[], blocks: Block[], total_overrides: number, total_blocks: number }} Exceptions
 * @typedef {{ tenant: string, tier: string | null, from: Source }} Tenant
 * @typedef {{ total: number, next: string | null, tenants: Tenant[] }} Tenants
 * @typedef {{ client: string | null, is_key: boolean, revoked_key: string | null, similar: Tenant[] }} Found
 * @typedef {"reset" | "override" | "credit" | "tier" | "unblock"} Remedy
 * @typedef {{ limit: string, where: string | null, headline: string, detail: string, remedies: Remedy[], block: BlockName | null }} Cause
 * @typedef {{ state: "refused" | "was_refused" | "revoked" | "allowed" | "unseen" | "unknown", headline: string, detail: string, causes: Cause[] }} Verdict
 * @typedef {Change & { holds: string[], warnings: string[] }} ChangeResult
 * @typedef {Record<string, string>} Facts
 * @typedef {Record<string, string | number | boolean | null | undefined>} Values
 */

/**
 * @typedef {object} Status
 * @property {string} version
 * @property {string} now
 * @property {string} who
 * @property {"read" | "full" | "self-service"} role
 * @property {boolean} can_change
 * @property {string} store
 * @property {boolean} store_up
 * @property {string | null} region
 * @property {string[]} missing_regions
 * @property {Problem[]} policy_problems
 * @property {Domain[]} domains
 */

/**
 * @typedef {object} Client
 * @property {string} client
 * @property {boolean} is_tenant
 * @property {boolean} is_listed
 * @property {boolean} is_removable
 * @property {Verdict} verdict
 * @property {string | null} revoked_key
 * @property {Tenant[]} similar
 * @property {boolean} calls_bring_tier
 * @property {string | null} preview_tier
 * @property {{ value: string | null, from: Source }} tier
 * @property {{ value: string | null, from: Source }} timezone
 * @property {{ value: number, from: Source }} cycle_day
 * @property {Key[]} keys
 * @property {Limit[]} limits
 * @property {Override[]} overrides
 * @property {Block[]} blocks
 * @property {TopRow[]} refusals
 * @property {("usage" | "refusals")[]} unreadable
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
 * @property {ReturnType<typeof import("./src/api.js").domainApi>} api
 * @property {URLSearchParams} query
 * @property {(page: string, query?: Values) => string} link It returns the URL of a page of the same domain.
 * @property {(changes: Values) => void} updateQuery It changes the query in place, which keeps focus and scroll.
 * @property {() => Promise<void>} refresh
 */

/**
 * @typedef {object} Page
 * @property {string} title
 * @property {import("./src/parts/icons.js").IconName} [icon] A page with one is in the navigation.
 * @property {boolean} [isLive] Such a page refreshes by itself. Any other does so when the service's status changes.
 * @property {boolean} [needsClients] Such a page is left out for a domain in envoyproxy/ratelimit's format.
 * @property {(context: Context) => Promise<import("./src/dom.js").Child>} render
 */

export {};
