// The Client page shows one client's verdict, usage, exceptions, settings and keys.

/** @import { Action } from "../actions/dialog.js" */
/** @import { Change, Client, Context, Key, Page, Source } from "../../types.js" */

import { actionButton } from "../actions/dialog.js";
import { blockClient, resetUsage } from "../actions/limits.js";
import { addKey, changeBillingDay, changeTier, changeTimeZone, removeTenant, revokeKey } from "../actions/tenants.js";
import { h } from "../dom.js";
import { auditTable } from "../parts/audit-table.js";
import { apiText, badge, card, code, emptyLine, notice, pageHeader, stack, withDetail } from "../parts/common.js";
import { dailyUsageCard } from "../parts/daily-usage.js";
import { blocksTable, overridesTable } from "../parts/exception-tables.js";
import { select, withValue } from "../parts/fields.js";
import { tierInRoute } from "../parts/filters.js";
import { SOURCES, nameText, shortKey, tierBadge, whereText } from "../parts/names.js";
import { fetchRefusedCalls, refusedCallsCard } from "../parts/refused-calls.js";
import { topTable } from "../parts/top-table.js";
import { usageCard } from "../parts/usage.js";
import { verdict } from "../parts/verdict.js";
import { currentRoute, updateRouteQuery } from "../route.js";

const RECENT_CHANGES = 8;
/** So many values of a limit are listed, until the user asks for more. */
const FULLEST_VALUES = 10;

/** @type {Page} */
export const clientPage = {
  title: "Client",
  isLive: true,
  needsClients: true,
  async render(context) {
    const { api, query } = context;
    const name = query.get("name");
    if (!name) throw new Error("This address names no client. Find one with the search box.");
    if (context.status.role === "self-service") throw new Error("A self-service token is for programs. The console needs a read or a full one.");
    const { tier, remark } = tierInRoute(context);
    const [client, changes, refusedCalls] = await Promise.all([
      api.client(name, { tier, revoked_key: query.get("revoked"), count: query.get("values") || FULLEST_VALUES }),
      // The rest of the page is of use even while the store, which holds the log, is away.
      context.status.store_up ? api.audit({ subject: name, count: RECENT_CHANGES }).catch(() => null) : null,
      fetchRefusedCalls(context, name),
    ]);
    // The URL may have named the client by an API key, which must not stay there.
    if (client.client !== name && currentRoute().query.get("name") === name) updateRouteQuery({ name: client.client, revoked: client.revoked_key });
    const { blocks, overrides, notes } = client;
    const isUnseen = client.verdict.state === "unseen";
    const dailyUsage = await dailyUsageCard(context, client);

    return [
      pageHeader(nameText(client.client), [kindOf(client), tierBadge(client.tier.value)],
        !isUnseen && client.limits.some((limit) => limit.can_reset) && actionButton(context, "Reset all", () => resetUsage(context, client)),
        actionButton(context, "Block", () => blockClient(context, client), { variant: "danger" }),
        client.is_removable &&
          actionButton(context, "Remove", () => removeTenant(context, client), { variant: "danger", ariaLabel: "Remove tenant" })),
      remark,
      verdict(context, client),
      notes.length > 0 && stack(notes.map((note) => notice("neutral", apiText(note)))),
      h("div", { class: "columns with-aside", "data-key": "details" },
        stack(
          usageCard(context, client, tierPreview(context, client)),
          dailyUsage,
          blocks.length > 0 && card({ title: "Blocks" }, blocksTable(context, blocks)),
          overrides.length > 0 && card({ title: "Overrides" }, overridesTable(context, overrides, { showsTenant: false })),
          refusedCallsCard(context, refusedCalls),
          historyCard(context, client, changes)),
        stack(
          refusalsCard(context, client),
          client.is_tenant && !isUnseen && [settingsCard(context, client), keysCard(context, client)])),
    ];
  },
};

/** Says what kind of client this is, for the page's subtitle. @param {Client} client */
function kindOf({ client, is_tenant: isTenant, is_listed: isListed }) {
  if (isTenant) return isListed ? "Tenant" : "Tenant that is not listed";
  if (client === "anonymous") return "Calls with no tenant, key or address";
  if (client.includes("/") && !client.endsWith("/64")) return "Network, with all clients that call from it";
  return client.startsWith("key:") ? "Unknown API key" : "Anonymous client, by its address";
}

/**
 * Offers a preview of another tier's limits, for a tenant that gets its tier from its calls.
 * @param {Context} context @param {Client} client
 */
function tierPreview({ domain, updateQuery }, { calls_bring_tier: callsBringTier, preview_tier: previewed, tier }) {
  const others = domain.tiers.filter((name) => name !== tier.value);
  return callsBringTier && others.length > 0 &&
    h("label", { class: "inline-field" }, "Preview tier",
      select("preview", [["", "None"], ...others], previewed ?? "", { onchange: withValue((value) => updateQuery({ tier: value })) }));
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
      actionButton(context, "Edit", () => change(context, client), { variant: "quiet", ariaLabel: `Edit ${label.toLowerCase()}` }));
  return card({ title: "Settings" },
    h("ul", { class: "rows" },
      row("Tier", client.tier, changeTier),
      row("Time zone", client.timezone, changeTimeZone),
      row("Billing day", client.cycle_day, changeBillingDay)));
}

/** @param {Key} key */
function attributesOf({ attributes, self_service: isSelfService }) {
  const pairs = Object.entries(attributes).map(([name, value]) => [whereText(`${name}=${value}`), " "]);
  return pairs.length > 0 && [pairs, isSelfService && "(self-service)"];
}

/** @param {Context} context @param {Client} client */
function keysCard(context, client) {
  const rows = client.keys.map((key) =>
    h("li", { class: "key", "data-key": key.key },
      h("div", { title: key.key }, withDetail(withDetail(code(shortKey(key.key)), attributesOf(key)), SOURCES[key.from])),
      key.revoked
        ? badge("Revoked", "bad")
        : actionButton(context, "Revoke", () => revokeKey(context, client, key), { variant: "quiet", ariaLabel: `Revoke ${shortKey(key.key)}` })));
  return card({ title: "API keys", tools: actionButton(context, "Add key", () => addKey(context, client), { variant: "quiet" }) },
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
