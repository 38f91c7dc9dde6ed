// Draws a client's limits, and how much of each it has used.

/** @import { Client, Context, Limit, Usage, ValueUsage } from "../../types.js" */

import { actionButton } from "../actions/dialog.js";
import { addCredit, overrideLimit, resetUsage } from "../actions/limits.js";
import { h } from "../dom.js";
import { capitalised, duration, groupDigits, number } from "../format.js";
import { badge, bar, button, card, code, emptyLine, muted, notice } from "./common.js";
import { whereText } from "./names.js";

const NEAR_SHARE = 0.8;
/** Each press of "Show more" lists this many times as many values. */
const MORE_VALUES = 5;

/** @param {Context} context @param {Client} client @param {import("../dom.js").Child} tools */
export function usageCard(context, client, tools) {
  const rows = client.limits.map((limit) => limitRow(context, client, limit));
  const remark = client.preview_tier
    ? notice("neutral", ["This is a preview of tier ", code(client.preview_tier), ". Its calls are not held to it now."])
    : client.unreadable.includes("usage") && notice("warning", "What it has used cannot be read now.");
  return card({ title: "Usage", tools },
    remark && h("div", { class: "remark" }, remark),
    rows.length ? h("ul", { class: "rows" }, rows) : emptyLine("No limit applies to this client."));
}

/** Returns a badge that says where a limit comes from. @param {string} from */
function originBadge(from) {
  if (from === "override") return badge("Overridden", "accent");
  if (from === "self-service") return badge("Self-service", "accent");
  if (from === "shared") return badge("Shared");
  if (from === "limits") return badge("Every client");
  return badge(from.startsWith("tenant ") ? "Its own" : capitalised(from));
}

/** @param {Context} context @param {Client} client @param {Limit} limit */
function limitRow(context, client, limit) {
  const { name, sentence, from, shared, shadow, soft, usage } = limit;
  return h("li", { class: "limit", "data-key": `${shared} ${name}` },
    h("div", { class: "limit-heading" },
      h("h3", {}, code(name)),
      originBadge(from),
      shadow && badge("In shadow"),
      soft && badge("Soft"),
      shrunkBadge(usage),
      usedUpBadge(client, limit, usage),
      limit.is_balance && client.is_tenant && isReal(client) && h("div", { class: "tools" },
        actionButton(context, "Add credit", () => addCredit(context, client, limit), { variant: "quiet", ariaLabel: `Add credit to ${name}` })),
      canChange(client, limit) && h("div", { class: "tools" },
        client.is_tenant && actionButton(context, "Override", () => overrideLimit(context, client, limit), { variant: "quiet", ariaLabel: `Override ${name}` }),
        actionButton(context, "Reset", () => resetUsage(context, client, limit), { variant: "quiet", ariaLabel: `Reset ${name}` }))),
    h("p", { class: "muted" }, capitalised(groupDigits(sentence))),
    usage && usageBar(limit, usage),
    limit.values.length > 0 && valueList(context, client, limit));
}

/** Says whether the page shows a client as it is, and not a preview or an unknown name. @param {Client} client */
const isReal = (client) => !client.preview_tier && client.verdict.state !== "unseen";

/** @param {Client} client @param {Limit} limit */
const canChange = (client, limit) => limit.can_reset && isReal(client);

/** @param {Client} client @param {Limit} limit @param {Usage | null} usage */
const usedUpBadge = (client, { shadow }, usage) =>
  usage?.exceeded && !shadow && badge(usage.in_cooldown ? "In a cooldown" : "Used up", client.preview_tier ? "neutral" : "bad");

/** @param {Usage | null} usage */
const shrunkBadge = (usage) => usage?.shrunk_to && badge(`Shrunk to ${groupDigits(usage.shrunk_to)}`, "warning");

/** Lists the fullest values of a limit that has `per`. @param {Context} context @param {Client} client @param {Limit} limit */
function valueList(context, client, limit) {
  const { name, values, total_values: total } = limit;
  const showMore = () => context.updateQuery({ values: values.length * MORE_VALUES });
  return [
    h("ul", { class: "values", "aria-label": `Usage of ${name} by value` }, values.map((value) => valueRow(context, client, limit, value))),
    total > values.length && h("p", { class: "more-values" },
      muted(`The fullest ${number(values.length)} of ${number(total)}`),
      button("Show more", showMore, { class: "button quiet", "aria-label": `Show more values of ${name}` })),
  ];
}

/** @param {Context} context @param {Client} client @param {Limit} limit @param {ValueUsage} value */
function valueRow(context, client, limit, value) {
  const { where, from, size, usage } = value;
  return h("li", { "data-key": where },
    h("div", { class: "limit-heading" },
      where ? whereText(where) : muted(`Calls with no ${limit.per.join(" or ")}`),
      from !== limit.from && originBadge(from),
      shrunkBadge(usage),
      usedUpBadge(client, limit, usage),
      where && client.is_tenant && canChange(client, limit) && h("div", { class: "tools" },
        actionButton(context, "Override", () => overrideLimit(context, client, limit, where), { variant: "quiet", ariaLabel: `Override ${limit.name} where ${where}` }))),
    usage ? usageBar({ ...limit, ...value }, usage) : muted(size === null ? "Unlimited, and not counted" : "No call has lately brought it"));
}

/** Draws how much of a limit is used, and when it resets or what is left. @param {Limit} limit @param {Usage} usage */
function usageBar({ size, shadow, soft, is_balance: isBalance, written }, { used, overage, exceeded, reset_after_ms: resetAfter }) {
  const share = size ? used / size : 1;
  const tone = shadow ? "neutral" : exceeded ? "bad" : share > NEAR_SHARE ? "warning" : "accent";
  const rest = [
    (soft || isBalance) && overage > 0 ? `${written?.overage ?? number(overage)} over` : isBalance && `${written?.remaining ?? number((size ?? 0) - used)} left`,
    used > 0 && resetAfter > 0 && `Resets in ${duration(resetAfter)}`,
  ];
  return h("div", { class: "meter" },
    bar(share, tone),
    h("span", {}, h("strong", {}, written?.used ?? number(used)), muted(` of ${written?.size ?? number(size ?? 0)} used`)),
    muted(rest.filter(Boolean).join(" · ")));
}
