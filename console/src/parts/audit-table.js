// Draws entries of the audit log, each with what it changed.

/** @import { Change, Context } from "../../types.js" */

import { h } from "../dom.js";
import { capitalised, dayAndClock, fullTime, inLocalTime } from "../format.js";
import { muted, table, withDetail } from "./common.js";
import { icon } from "./icons.js";
import { allClients, subjectLink } from "./names.js";

/** @type {Record<string, string>} */
const ACTION_LABELS = {
  "tenant set": "Tenant set",
  "tenant remove": "Tenant removed",
  "key add": "Key added",
  "key revoke": "Key revoked",
  override: "Limit overridden",
  "override end": "Override ended",
  block: "Blocked",
  unblock: "Unblocked",
  reset: "Usage reset",
  "policy reload": "Policy reloaded",
};

/** @type {Record<string, string>} */
const FIELD_LABELS = { timezone: "time zone", cycle_day: "billing day" };

/** Lists what an entry changed, each with its value before and after. @param {Change} change */
function differences(change) {
  const before = new Map(Object.entries(change.before));
  const after = new Map(Object.entries(change.after));
  const lines = [...new Set([...before.keys(), ...after.keys()])].map((name) => {
    const [old, now] = [before.get(name), after.get(name)];
    return h("li", {},
      muted(Object.hasOwn(FIELD_LABELS, name) ? FIELD_LABELS[name] : name),
      old && h("del", { class: "badge bad" }, h("span", { class: "visually-hidden" }, "was "), inLocalTime(old)),
      old && now && icon("arrow"),
      now && h("ins", { class: `badge ${change.action.endsWith("failed") ? "bad" : "good"}` }, h("span", { class: "visually-hidden" }, "now "), inLocalTime(now)));
  });
  return lines.length ? h("ul", { class: "differences" }, lines) : muted("Only the reason");
}

/** Shows what an entry is about. An override with no subject is of a shared limit. @param {Context} context @param {Change} change */
function subjectOf(context, { subject, action }) {
  if (action.startsWith("policy")) return muted("Policy");
  return !subject && action.startsWith("override") ? allClients() : subjectLink(context, subject);
}

/** @param {Context} context @param {Change[]} changes @param {{ showsSubject: boolean }} options */
export function auditTable(context, changes, { showsSubject }) {
  return table(changes, ({ at, subject }) => [at, subject], [
    {
      title: "When",
      kind: "tight",
      cell: ({ at, who }) => withDetail(h("time", { datetime: at, title: fullTime(at) }, dayAndClock(at)), `by ${who}`),
    },
    showsSubject && { title: "Subject", cell: (change) => subjectOf(context, change) },
    { title: "Action", cell: ({ action, reason }) => withDetail(ACTION_LABELS[action] ?? capitalised(action), reason) },
    { title: "Change", cell: differences },
  ]);
}
