// Shows the service's verdict on a client, with a button for each remedy that it names.

/** @import { Action } from "../actions/dialog.js" */
/** @import { Cause, Client, Context, Remedy } from "../../types.js" */

import { actionButton } from "../actions/dialog.js";
import { addCredit, overrideLimit, resetUsage, unblock } from "../actions/limits.js";
import { addTenant, changeTier } from "../actions/tenants.js";
import { h } from "../dom.js";
import { groupDigits } from "../format.js";
import { apiWords } from "./common.js";
import { icon } from "./icons.js";
import { nameText, subjectLink } from "./names.js";

/** Each state has a tone and an icon. */
const STATE_STYLES = /** @type {const} */ ({
  refused: ["bad", "stop"],
  was_refused: ["warning", "warning"],
  revoked: ["bad", "stop"],
  allowed: ["good", "check"],
  unknown: ["warning", "warning"],
  unseen: ["neutral", "search"],
});

/** @param {Context} context @param {Client} client */
export function verdict(context, client) {
  const { state, headline, detail, causes } = client.verdict;
  const [tone, symbol] = STATE_STYLES[state];
  const similar = client.similar.map(({ tenant }, index) => [index > 0 && " or ", subjectLink(context, tenant)]);

  return h("section", { class: `verdict ${tone}`, "aria-label": "Verdict", "data-key": "verdict" },
    icon(symbol),
    h("div", {},
      h("h2", { "aria-live": "polite" }, nameText(client.client), " ", apiWords(headline)),
      h("p", {}, apiWords(groupDigits(detail))),
      similar.length > 0 && h("p", {}, "Did you mean ", similar, "?"),
      causes.slice(1).map((other) => h("p", {}, "It also ", apiWords(other.headline)))),
    h("div", { class: "tools" },
      causes.length > 0 && remedies(context, client, causes[0]),
      state === "unseen" && actionButton(context, "Add tenant", () => addTenant(context, client.client))));
}

/** @param {Context} context @param {Client} client @param {Cause} cause */
function remedies(context, client, { remedies: names, limit: name, where, block }) {
  const limit = client.preview_tier ? undefined : client.limits.find((other) => other.name === name);
  /** @type {Record<Remedy, [label: string, describe?: (() => Action) | null]>} */
  const actions = {
    reset: ["Reset usage", () => resetUsage(context, client, { name })],
    override: ["Raise limit", limit && (() => overrideLimit(context, client, limit, where))],
    credit: ["Add credit", limit && (() => addCredit(context, client, limit))],
    tier: ["Change tier", () => changeTier(context, client)],
    unblock: ["Unblock", block && (() => unblock(context, block))],
  };
  return names.map((remedy, index) => {
    const [label, describe] = actions[remedy];
    return describe && actionButton(context, label, describe, { variant: index === names.length - 1 ? "primary" : undefined });
  });
}
