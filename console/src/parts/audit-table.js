// Entries of the audit log, each with what it changed.

/** @import { Change, Context } from "../../types.js" */

import { h } from "../dom.js";
import { capitalised, dayAndClock, fullTime, inLocalTime } from "../format.js";
import { icon } from "./icons.js";
import { subjectLink } from "./names.js";
import { muted, table, withDetail } from "./common.js";

/** @type {Record<string, string>} */
const ACTIONS = {
  "tenant set": "Tenant set",
  "tenant remove": "Tenant removed",
  "key add": "Key added",
  "key revoke": "Key revoked",
  override: "Limit overridden",
  "override end": "Override ended",
  block: "Blocked",
  unblock: "Unblocked",
  reset: "Usage reset",
};

/** @type {Record<string, string>} */
const FACTS = { timezone: "time zone", cycle_day: "billing day" };

/** @param {Change} change */
function differences(change) {
  const [before, after] = [change.before, change.after].map((facts) => new Map(Object.entries(facts)));
  const lines = [...new Set([...before.keys(), ...after.keys()])].map((name) => {
    const [old, now] = [before.get(name), after.get(name)];
    return h("li", {},
      muted(Object.hasOwn(FACTS, name) ? FACTS[name] : name),
      old && h("del", { class: "badge bad" }, h("span", { class: "unseen" }, "was "), inLocalTime(old)),
      old && now && icon("arrow"),
      now && h("ins", { class: "badge good" }, h("span", { class: "unseen" }, "now "), inLocalTime(now)));
  });
  return lines.length ? h("ul", { class: "differences" }, lines) : muted("Only the reason");
}

/** @param {Context} context @param {Change[]} changes @param {{ showsSubject: boolean }} options */
export function auditTable(context, changes, { showsSubject }) {
  return table(changes, ({ at, subject }) => [at, subject], [
    {
      title: "When",
      kind: "tight",
      cell: ({ at, who }) => withDetail(h("time", { datetime: at, title: fullTime(at) }, dayAndClock(at)), `by ${who}`),
    },
    showsSubject && { title: "Subject", cell: ({ subject }) => subjectLink(context, subject) },
    { title: "Action", cell: ({ action, reason }) => withDetail(ACTIONS[action] ?? capitalised(action), reason) },
    { title: "Change", cell: differences },
  ]);
}
