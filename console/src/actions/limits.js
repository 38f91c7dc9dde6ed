// Describes the dialogs that change what a client may do: overrides, credits, resets and blocks.

/** @import { Action } from "./dialog.js" */
/** @import { Child } from "../dom.js" */
/** @import { BlockName, Client, Context, Limit, Override, Pool, Values } from "../../types.js" */

import { h } from "../dom.js";
import { groupDigits } from "../format.js";
import { code } from "../parts/common.js";
import { field, input, select } from "../parts/fields.js";
import { nameText, parseSubject, subjectText, whereText } from "../parts/names.js";

const USUAL_DURATIONS = ["10min", "1h", "2h", "1d", "7d", "30d"];

/** @param {string} value */
const durationField = (value) => [
  field("Duration", input("length", { value, list: "durations", placeholder: "No end" }),
    ["Like ", code("10min"), ", ", code("2h"), " or ", code("7d"), ". Leave it empty for no end."]),
  h("datalist", { id: "durations" }, USUAL_DURATIONS.map((usual) => h("option", { value: usual }))),
];

/** Asks for the values that an override is for, if the limit has `per`. @param {string[]} per @param {string | null} [value] */
const whereField = (per, value) =>
  per.length > 0 && field("Only where", input("where", { value, placeholder: "All values" }),
    ["Like ", code(`${per[0]}=VALUE`), ". The value may hold ", code("*"), "."]);

/**
 * @param {Context} context @param {Client} client @param {Limit} limit
 * @param {string | null} [chosen] The dialog opens with these values. @returns {Action}
 */
export const overrideLimit = ({ api }, { client }, { name, sentence, per, values, written }, chosen) => ({
  title: "Override limit",
  about: [
    "Changes the size of ", code(name), " for ", nameText(client),
    ` alone. It is now: ${groupDigits((chosen && values.find(({ where }) => where === chosen)?.sentence) || sentence)}.`,
  ],
  fields: [
    field("New size", input("value", { required: true }),
      written
        ? ["An amount like ", code(written.size), " keeps the period. Or add a period like ", code("/month"), ", or write ", code("unlimited"), "."]
        : ["A number keeps the period. Or write a rate like ", code("1000/min"), ", or ", code("unlimited"), "."]),
    whereField(per, chosen),
    durationField("1d"),
  ],
  send: ({ value, where, length, reason }) => api.override(client, name, { value, where: where || undefined, for: length || undefined, reason }),
});

/** @param {Context} context @param {Pool} pool @returns {Action} */
export const overridePool = ({ api }, { name, sentence, per, written }) => ({
  title: "Override pool",
  about: ["Changes the size of ", code(name), ` for all clients together. It is now: ${groupDigits(sentence)}.`],
  fields: [
    field("New size", input("value", { required: true }), ["Like ", code(written.in_policy), ", which is its size in the policy."]),
    whereField(per),
    durationField("1h"),
  ],
  send: ({ value, where, length, reason }) => api.overridePool(name, { value, where: where || undefined, for: length || undefined, reason }),
});

/** @param {Context} context @param {Client} client @param {Limit} limit @returns {Action} */
export const addCredit = ({ api }, { client }, { name, written }) => ({
  title: "Add credit",
  about: ["Adds to the balance ", code(name), " of ", nameText(client), "."],
  fields: [
    field("Amount", input("amount", { required: true }), ["Like ", code(`${written?.symbol ?? ""}25`), ". A correction is negative."]),
    field("ID", input("id", { required: true }), "That of its invoice or payment. A credit counts once for its ID."),
  ],
  send: (values) => api.credit(client, name, values),
});

/** @param {Context} context @param {Override} override @returns {Action} */
export const endOverride = ({ api }, { subject, shared, limit, where, self_service: isSelfService, value }) => ({
  title: "End override",
  about: [
    "Ends the override of ", code(limit), where && [" where ", whereText(where)], ` to ${groupDigits(value)} for `, shared ? "all clients" : nameText(subject), ".",
    isSelfService && " The tenant has set it itself.",
  ],
  send: ({ reason }) => (shared
    ? api.endPoolOverride(limit, { where, reason })
    : api.endOverride(subject, limit, { where, self_service: isSelfService ? "true" : null, reason })),
});

/** @param {Context} context @param {Client} client @param {{ name: string }} [limit] @returns {Action} */
export const resetUsage = ({ api }, { client }, limit) => ({
  title: limit ? "Reset limit" : "Reset all limits",
  about: ["Forgets what ", nameText(client), " has used of ", limit ? code(limit.name) : "all its own limits", ". This cannot be undone."],
  send: ({ reason }) => api.reset(client, { limit: limit?.name, reason }),
  done: "Usage reset",
});

/**
 * Describes the dialog for a block. Either `target` says who is blocked, or `chooser` is a field that asks.
 * @param {Context} context @param {"client" | "tier"} kind @param {Child} whose @param {Child} chooser @param {Values} [target] @returns {Action}
 */
const block = ({ api, domain }, kind, whose, chooser, target) => ({
  title: `Block ${kind}`,
  about: ["Refuses the calls of ", whose, ", whatever the limits say."],
  fields: [chooser, field("Endpoint", select("endpoint", [["", "All endpoints"], ...domain.endpoints])), durationField("1h")],
  isDestructive: true,
  send: ({ endpoint, length, ...values }) =>
    api.block({ ...target, ...values, endpoint: endpoint || undefined, for: length || undefined }),
});

/** @param {Context} context @param {Client} client */
export const blockClient = (context, { client }) => block(context, "client", nameText(client), null, { client });

/** @param {Context} context */
export const blockAnyClient = (context) =>
  block(context, "client", "one client",
    field("Client", input("client", { required: true }), ["A tenant or its API key, an IP address or network, ", code("key:HASH"), " or ", code("anonymous"), "."]));

/** @param {Context} context */
export const blockTier = (context) =>
  block(context, "tier", "every client in a tier",
    field("Tier", select("tier", [["", "Choose a tier"], ...context.domain.tiers], "", { required: true })));

/** @param {Context} context @param {BlockName} ended @returns {Action} */
export const unblock = ({ api }, { subject, endpoint }) => ({
  title: "Unblock",
  about: [
    "Ends the block on ", endpoint ? code(endpoint) : "all endpoints", " for ", subjectText(subject), ", and no other.",
    parseSubject(subject).tier && " This holds for all clients in that tier.",
  ],
  send: ({ reason }) => api.unblock({ ...parseSubject(subject), endpoint: endpoint ?? undefined, keep_endpoints: true, reason }),
});
