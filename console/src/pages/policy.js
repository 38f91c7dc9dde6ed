// The Policy page shows the limits that are in force, as sentences.

/** @import { Context, Page, Rule, Section } from "../../types.js" */

import { h } from "../dom.js";
import { counted, groupDigits } from "../format.js";
import { apiText, badge, card, code, emptyLine, emptyState, notice, pageHeader, withDetail } from "../parts/common.js";

const HEADINGS = {
  limits: { title: "Every client", about: "Each is counted alone" },
  shared: { title: "Shared", about: "Counted across all clients" },
  descriptors: { title: "Descriptors", about: "In envoyproxy/ratelimit's format" },
};

/** @type {Page} */
export const policyPage = {
  title: "Policy",
  icon: "document",
  isLive: true,
  async render(context) {
    const { sections, tenants, others, shadow, omitted, default_tier: defaultTier } = await context.api.policy();
    return [
      pageHeader("Policy", `${shadow ? "" : "A call must fit every enforced limit that applies to it. "}To change these, edit the policy file.`),
      shadow && notice("warning", apiText(shadow)),
      sections.map((section) => sectionCard(context, section, defaultTier)),
      sections.length === 0 && h("div", { class: "card" }, emptyState("document", "This domain has no limits")),
      tenants.map(({ title: name, rows }) => {
        const tools = h("a", { class: "button quiet", href: context.link("client", { name }), "aria-label": `Open ${name}` }, "Open");
        return card({ title: `Tenant ${name}`, tools }, sentences(rows));
      }),
      others.map(({ title, rows }) => card({ title }, sentences(rows))),
      omitted > 0 && notice("neutral", `The policy has ${counted(omitted, "more limit")} than this page can show.`),
    ];
  },
};

/** @param {Context} context @param {Section} section @param {string | null} defaultTier */
function sectionCard({ link }, { kind, tier, limits }, defaultTier) {
  const heading = kind !== "tier" ? HEADINGS[kind] : {
    title: `Tier ${tier}`,
    tools: [
      tier === defaultTier && badge("Default tier", "accent"),
      h("a", { class: "button quiet", href: link("tenants", { tier }), "aria-label": `Tenants in tier ${tier}` }, "Tenants"),
    ],
  };
  return card(heading, limits.length ? sentences(limits) : emptyLine("This tier adds no limits."));
}

/** @param {Rule[]} rules */
function sentences(rules) {
  return h("dl", { class: "rows" }, rules.map(({ name, sentence, note }) =>
    h("div", { class: "rule" }, h("dt", {}, code(name)), h("dd", {}, withDetail(apiText(groupDigits(sentence)), note)))));
}
