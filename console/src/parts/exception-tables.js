// Draws the tables of blocks and overrides, for a domain or for one client.

/** @import { Column } from "./common.js" */
/** @import { Block, Context, Override } from "../../types.js" */

import { actionButton } from "../actions/dialog.js";
import { endOverride, unblock } from "../actions/limits.js";
import { dayAndClock, groupDigits, timeLeft } from "../format.js";
import { apiText, code, muted, table, withDetail } from "./common.js";
import { allClients, subjectLink, whereText } from "./names.js";

/** @type {Column<Block | Override>[]} */
const END_AND_REASON = [
  { title: "Ends", kind: "tight", cell: ({ until }) => (until ? withDetail(`In ${timeLeft(until)}`, dayAndClock(until)) : "Never") },
  { title: "Reason", cell: ({ reason }) => reason || muted("None given") },
];

/** @param {Block | Override} exception */
const noEffect = ({ no_effect: cause }) => cause && apiText(`no effect, since ${cause}`);

/** @param {Context} context @param {Block[]} blocks */
export function blocksTable(context, blocks) {
  return table(blocks, ({ subject, endpoint }) => [subject, endpoint], [
    { title: "Blocked", cell: ({ subject }) => subjectLink(context, subject) },
    { title: "Endpoint", cell: (block) => withDetail(block.endpoint ?? "All endpoints", noEffect(block)) },
    ...END_AND_REASON,
    context.status.can_change && {
      title: "Actions",
      kind: "actions",
      cell: (block) => actionButton(context, "Unblock", () => unblock(context, block),
        { variant: "quiet", ariaLabel: `Unblock ${block.subject} on ${block.endpoint ?? "all endpoints"}` }),
    },
  ]);
}

/** @param {Context} context @param {Override[]} overrides @param {{ showsTenant: boolean }} options */
export function overridesTable(context, overrides, { showsTenant }) {
  return table(overrides, ({ subject, limit, where, self_service: isSelfService, until }) => [subject, limit, where, isSelfService, until], [
    showsTenant && { title: "Tenant", cell: ({ subject, shared }) => (shared ? allClients() : subjectLink(context, subject)) },
    { title: "Limit", cell: ({ limit, where, self_service: isSelfService }) => withDetail(withDetail(code(limit), where && whereText(where)), isSelfService && "Self-service") },
    { title: "Size", cell: (override) => withDetail(groupDigits(override.value), noEffect(override) || (override.is_covered && "After the temporary one")) },
    ...END_AND_REASON,
    context.status.can_change && {
      title: "Actions",
      kind: "actions",
      // The API ends the override on top first, so one beneath it cannot be ended yet.
      cell: (override) => !override.is_covered && actionButton(context, "End", () => endOverride(context, override),
        { variant: "quiet", ariaLabel: `End override of ${override.limit}${override.where ? ` where ${override.where}` : ""} for ${override.shared ? "all clients" : override.subject}` }),
    },
  ]);
}
