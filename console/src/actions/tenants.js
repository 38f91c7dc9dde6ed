// Describes the dialogs that change a tenant's settings and keys in the directory.

/** @import { Action } from "./dialog.js" */
/** @import { Client, Context, Key } from "../../types.js" */

import { h } from "../dom.js";
import { code } from "../parts/common.js";
import { field, input, select } from "../parts/fields.js";
import { nameText, shortKey } from "../parts/names.js";

const FOLLOW_POLICY = "Leave it empty to follow the policy.";

/** @param {Context} context @param {string | null} [chosen] */
const tierField = ({ domain }, chosen) =>
  field("Tier", select("tier", [...domain.tiers, ["", "As the policy says"]], chosen ?? ""));

/** @param {Context} context @param {string} [name] @returns {Action} */
export const addTenant = (context, name) => ({
  title: "Add tenant",
  about: "Lists a new tenant in the directory.",
  fields: [
    field("Name", input("tenant", { value: name, required: true, pattern: ".*\\S.*" }), "Exactly as its calls give it. Letter case matters."),
    tierField(context),
  ],
  async send({ tenant, tier, reason }) {
    const answers = await context.api.addTenant({ tenant, tier: tier || undefined, reason });
    location.hash = context.link("client", { name: answers[0].subject });
    return answers;
  },
  done: "Tenant added",
});

/** @param {Context} context @param {Client} client @returns {Action} */
export const changeTier = (context, { client, tier }) => ({
  title: "Change tier",
  about: ["What ", nameText(client), " has used carries over. An override that raised a limit ends if the new tier gives more."],
  fields: tierField(context, tier.value),
  send: (values) => context.api.setTenant(client, { tier: values.tier || null, reason: values.reason }),
  done: "Tier changed",
});

/** @param {Context} context @param {Client} client @returns {Action} */
export const changeTimeZone = ({ api }, { client, timezone }) => ({
  title: "Change time zone",
  about: ["The quotas of ", nameText(client), " start afresh by this clock, once their current period ends."],
  fields: [
    field("Time zone", input("zone", { value: timezone.value, list: "zones", placeholder: "Europe/Berlin" }), FOLLOW_POLICY),
    h("datalist", { id: "zones" }, Intl.supportedValuesOf("timeZone").map((value) => h("option", { value }))),
  ],
  send: ({ zone, reason }) => api.setTenant(client, { timezone: zone || null, reason }),
  done: "Time zone changed",
});

/** @param {Context} context @param {Client} client @returns {Action} */
export const changeBillingDay = ({ api }, { client, cycle_day }) => ({
  title: "Change billing day",
  about: ["The monthly quotas of ", nameText(client), " begin on this day, once their current period ends."],
  fields: field("Day of the month", input("day", { type: "number", min: 1, max: 31, value: cycle_day.value }),
    `31 means the last day of any month. ${FOLLOW_POLICY}`),
  send: ({ day, reason }) => api.setTenant(client, { cycle_day: day ? Number(day) : null, reason }),
  done: "Billing day changed",
});

/** @param {Context} context @param {Client} client @returns {Action} */
export const addKey = ({ api }, { client }) => ({
  title: "Add key",
  about: ["Calls with this API key will count as those of ", nameText(client), "."],
  fields: [
    field("API key", input("key", { required: true }), ["The key, or ", code("sha256:"), " and its hash. Only the hash is kept."]),
    field("Attributes", input("attributes", { placeholder: "None" }), ["Like ", code("project=web"), ". They are added to each call with this key."]),
  ],
  send: ({ key, attributes, reason }) => api.addKey(client, { key, attributes: attributes || undefined, reason }),
});

/** @param {Context} context @param {Client} client @param {Key} key @returns {Action} */
export const revokeKey = ({ api }, { client }, { key }) => ({
  title: "Revoke key",
  about: ["Calls with ", code(shortKey(key)), " will no longer count as those of ", nameText(client), "."],
  isDestructive: true,
  send: ({ reason }) => api.revokeKey({ key, reason }),
});

/** @param {Context} context @returns {Action} */
export const revokeAnyKey = ({ api }) => ({
  title: "Revoke key",
  about: "Calls with this API key will no longer count as those of its tenant.",
  fields: field("API key", input("key", { required: true }), ["The key, or ", code("sha256:"), " and its hash."]),
  isDestructive: true,
  send: (values) => api.revokeKey(values),
});

/** @param {Context} context @param {Client} client @returns {Action} */
export const removeTenant = ({ api }, { client }) => ({
  title: "Remove tenant",
  about: ["Removes the settings, keys and overrides of ", nameText(client), " from the directory. Blocks, revocations and what the policy file says of it stay."],
  isDestructive: true,
  send: (values) => api.removeTenant(client, values),
});
