// Says in a sentence whether a client is being refused and why, and offers what would end it.

/** @import { Child } from "./dom.js" */
/** @import { Block, Client, Context, Limit } from "./types.js" */
/** @typedef {{ tone: "good" | "warning" | "bad", headline: Child, detail?: Child, remedies?: Child }} Finding */

import { actionButton } from "./dialog.js";
import { h } from "./dom.js";
import { counted, duration, grouped, timeLeft } from "./format.js";
import { icon } from "./icons.js";
import { overrideLimit, resetUsage, unblock } from "./limit-actions.js";
import { nameText, parseSubject, subjectText } from "./names.js";
import { code } from "./parts.js";
import { changeTier } from "./tenant-actions.js";

const ICONS = /** @type {const} */ ({ good: "check", warning: "warning", bad: "stop" });
/** What a refusal names in place of a limit. */
const OTHER_CAUSES = new Map([["block", "a block"], ["deny", "the deny list"]]);

/** @param {Context} context @param {Client} client */
export function verdict(context, client) {
  const [first, ...others] = [
    denied(client),
    ...client.blocks.filter((block) => !block.endpoint).map((block) => blocked(context, block)),
    ...client.limits.filter(refuses).sort(byLongestWait).map((limit) => usedUp(context, client, limit)),
    ...client.blocks.filter((block) => block.endpoint).map((block) => blocked(context, block)),
  ].filter((finding) => finding !== false);
  const { tone, headline, detail, remedies } = first ?? notRefusedNow(context, client);

  return h("section", { class: `verdict ${tone}`, "aria-label": "Verdict", "data-key": "verdict" },
    icon(ICONS[tone]),
    h("div", {},
      h("h2", { "aria-live": "polite" }, nameText(client.client), " ", headline),
      h("p", {}, detail),
      others.map((other) => h("p", {}, "It also ", other.headline))),
    h("div", { class: "tools" }, remedies));
}

/** @param {Limit} limit */
export const refuses = ({ usage, shadow }) => Boolean(usage?.exceeded) && !shadow;

/** @param {Limit} one @param {Limit} other */
function byLongestWait(one, other) {
  const [first, second] = [one, other].map(({ usage }) => usage?.retry_after_ms ?? Number.MAX_SAFE_INTEGER);
  return second - first;
}

/** The API tells of the deny list only in a note. @param {Client} client @returns {Finding | false} */
const denied = ({ notes }) => notes.some((note) => /\bdeny\b.* list/i.test(note)) && {
  tone: "bad",
  headline: "is being refused: it is on the deny list.",
  detail: "Only a change to the policy file ends this.",
};

/** @param {Context} context @param {Block} block @returns {Finding} */
function blocked(context, block) {
  const { subject, endpoint, until, reason } = block;
  return {
    tone: "bad",
    headline: ["is being refused", endpoint && [" on ", code(endpoint)], ": ", parseSubject(subject).tier ? subjectText(subject) : "it", " is blocked."],
    detail: [until ? `The block ends in ${timeLeft(until)}.` : "The block has no end.", reason && [" Reason: ", h("bdi", {}, reason)]],
    remedies: actionButton(context, "Unblock", () => unblock(context, block), { look: "primary" }),
  };
}

/** @param {Context} context @param {Client} client @param {Limit} limit @returns {Finding} */
function usedUp(context, client, limit) {
  const wait = limit.usage?.retry_after_ms ?? null;
  return {
    tone: "bad",
    headline: ["is being refused: the ", limit.shared && "shared ", "limit ", code(limit.name), " is used up."],
    detail: [`It allows ${grouped(limit.sentence)}. `, wait === null ? "Waiting will not help." : `The next call can pass in ${duration(wait)}.`],
    remedies: limit.shared ? null : [
      actionButton(context, "Reset usage", () => resetUsage(context, client, limit)),
      client.is_tenant && actionButton(context, "Raise limit", () => overrideLimit(context, client, limit)),
      client.is_tenant && context.domain.tiers.length > 0 &&
        actionButton(context, "Change tier", () => changeTier(context, client), { look: "primary" }),
    ],
  };
}

/** @param {Context} context @param {Client} client @returns {Finding} */
function notRefusedNow({ status }, { refusals, limits }) {
  if (!status.store_up) {
    return { tone: "warning", headline: "cannot be checked now.", detail: "Its usage is not known while the store is away." };
  }
  if (!refusals.length) {
    return { tone: "good", headline: "is not being refused.", detail: "None of its calls were refused in the last hour." };
  }
  /** @param {string} [name] */
  const refusedBy = (name) => refusals.reduce((sum, row) => sum + (!name || row.limit === name ? row.value : 0), 0);
  const [cause] = refusals.map((row) => row.limit).sort((one, other) => refusedBy(other) - refusedBy(one));
  const history = [
    `It had ${counted(refusedBy(), "call")} refused in the last hour, ${refusedBy(cause) < refusedBy() ? "most often " : ""}by `,
    OTHER_CAUSES.get(cause) ?? code(cause),
    ".",
  ];
  // A pool or a limit with `per` has no usage to read, so it may be refusing still.
  const unread = limits.find((limit) => !limit.usage && !limit.shadow && refusedBy(limit.name) > 0);
  if (!unread) return { tone: "good", headline: "is not being refused now.", detail: history };
  return {
    tone: "warning",
    headline: ["may still be refused by the ", unread.shared && "shared ", "limit ", code(unread.name), "."],
    detail: [history, " That limit has no single count to show for this client."],
  };
}
