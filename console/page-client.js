/** @import { Action } from "./dialog.js" */
/** @import { Change, Client, Context, Page, Source } from "./types.js" */

import { auditTable } from "./audit-table.js";
import { actionButton } from "./dialog.js";
import { h } from "./dom.js";
import { blocksTable, overridesTable } from "./exception-tables.js";
import { select, withValue } from "./fields.js";
import { askedTier } from "./filters.js";
import { blockClient, resetUsage } from "./limit-actions.js";
import { SOURCES, nameText, shortKey, tierBadge } from "./names.js";
import { apiText, badge, card, code, emptyLine, notice, pageHeader, stack, withDetail } from "./parts.js";
import { amendRoute, currentRoute } from "./route.js";
import { addKey, changeBillingDay, changeTier, changeTimeZone, removeTenant, revokeKey } from "./tenant-actions.js";
import { topTable } from "./top-table.js";
import { usageCard } from "./usage.js";
import { verdict } from "./verdict.js";

const RECENT_CHANGES = 8;

/** @type {Page} */
export const clientPage = {
  title: "Client",
  isLive: true,
  needsClients: true,
  async render(context) {
    const { api, query } = context;
    const name = query.get("name");
    if (!name) throw new Error("This address names no client. Find one with the search box.");
    const { tier, remark } = askedTier(context);
    const [client, changes] = await Promise.all([
      api.client(name, { tier, revoked_key: query.get("revoked") }),
      // The rest of the page is of use even while the store, which holds the log, is away.
      context.status.store_up ? api.audit({ subject: name, count: RECENT_CHANGES }).catch(() => null) : null,
    ]);
    // The address may have named the client by an API key, which must not stay there.
    if (client.client !== name && currentRoute().query.get("name") === name) amendRoute({ name: client.client, revoked: client.revoked_key });
    const { blocks, overrides, notes } = client;
    const isUnseen = client.verdict.state === "unseen";

    return [
      pageHeader(nameText(client.client), [kindOf(client), tierBadge(client.tier.value)],
        !isUnseen && client.limits.some((limit) => !limit.shared) && actionButton(context, "Reset all", () => resetUsage(context, client)),
        actionButton(context, "Block", () => blockClient(context, client), { look: "danger" }),
        client.is_removable &&
          actionButton(context, "Remove", () => removeTenant(context, client), { look: "danger", spoken: "Remove tenant" })),
      remark,
      verdict(context, client),
      notes.length > 0 && stack(notes.map((note) => notice("neutral", apiText(note)))),
      h("div", { class: "columns with-aside", "data-key": "details" },
        stack(
          usageCard(context, client, tierPreview(context, client)),
          blocks.length > 0 && card({ title: "Blocks" }, blocksTable(context, blocks)),
          overrides.length > 0 && card({ title: "Overrides" }, overridesTable(context, overrides, { showsTenant: false })),
          historyCard(context, client, changes)),
        stack(
          refusalsCard(context, client),
          client.is_tenant && !isUnseen && [settingsCard(context, client), keysCard(context, client)])),
    ];
  },
};

/** @param {Client} client */
function kindOf({ client, is_tenant: isTenant, is_listed: isListed }) {
  if (isTenant) return isListed ? "Tenant" : "Tenant that is not listed";
  if (client === "anonymous") return "Calls with no tenant, key or address";
  return client.startsWith("key:") ? "Unknown API key" : "Anonymous client, by its address";
}

/** A tenant with no tier of its own gets the one that its calls bring. @param {Context} context @param {Client} client */
function tierPreview({ domain, amend }, { calls_bring_tier: callsBringTier, preview_tier: previewed, tier }) {
  const others = domain.tiers.filter((name) => name !== tier.value);
  return callsBringTier && others.length > 0 &&
    h("label", { class: "inline-field" }, "Preview tier",
      select("preview", [["", "None"], ...others], previewed ?? "", { onchange: withValue((value) => amend({ tier: value })) }));
}

/** @param {Context} context @param {Client} client */
function refusalsCard(context, { refusals, unreadable }) {
  const none = unreadable.includes("refusals") ? "Its refusals cannot be read now." : "None of its calls were refused.";
  return card({ title: "Refusals in the last hour" },
    refusals.length ? topTable(context, refusals, "refused", { showsClient: false }) : emptyLine(none));
}

/** @param {Context} context @param {Client} client */
function settingsCard(context, client) {
  /**
   * @param {string} label @param {{ value: string | number | null, from: Source }} setting
   * @param {(context: Context, client: Client) => Action} change
   */
  const row = (label, { value, from }, change) =>
    h("li", { class: "setting" },
      h("span", { class: "muted" }, label),
      h("div", {}, withDetail(String(value ?? "None"), SOURCES[from])),
      actionButton(context, "Edit", () => change(context, client), { look: "quiet", spoken: `Edit ${label.toLowerCase()}` }));
  return card({ title: "Settings" },
    h("ul", { class: "rows" },
      row("Tier", client.tier, changeTier),
      row("Time zone", client.timezone, changeTimeZone),
      row("Billing day", client.cycle_day, changeBillingDay)));
}

/** @param {Context} context @param {Client} client */
function keysCard(context, client) {
  const rows = client.keys.map((key) =>
    h("li", { class: "key", "data-key": key.key },
      h("div", { title: key.key }, withDetail(code(shortKey(key.key)), SOURCES[key.from])),
      key.revoked
        ? badge("Revoked", "bad")
        : actionButton(context, "Revoke", () => revokeKey(context, client, key), { look: "quiet", spoken: `Revoke ${shortKey(key.key)}` })));
  return card({ title: "API keys", tools: actionButton(context, "Add key", () => addKey(context, client), { look: "quiet" }) },
    rows.length ? h("ul", { class: "rows" }, rows) : emptyLine("It has no keys."));
}

/** @param {Context} context @param {Client} client @param {Change[] | null} changes */
function historyCard(context, { client }, changes) {
  const tools = changes?.length === RECENT_CHANGES &&
    h("a", { class: "button quiet", href: context.link("audit", { subject: client }) }, "Show all");
  return card({ title: "Changes", tools },
    changes?.length
      ? auditTable(context, changes, { showsSubject: false })
      : emptyLine(changes ? "Nobody has changed anything for this client." : "The audit log cannot be read now."));
}
