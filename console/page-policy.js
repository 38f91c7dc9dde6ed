/** @import { Context, Page, Section } from "./types.js" */

import { h } from "./dom.js";
import { capitalised, counted, grouped } from "./format.js";
import { badge, card, code, emptyLine, emptyState, notice, pageHeader } from "./parts.js";

const HEADINGS = {
  limits: { title: "Every client", about: "Each is counted alone, whatever its tier" },
  shared: { title: "Shared", about: "Counted across all clients" },
  descriptors: { title: "Descriptors", about: "In envoyproxy/ratelimit's format" },
};

/** @type {Page} */
export const policyPage = {
  title: "Policy",
  icon: "document",
  async render(context) {
    const { sections, omitted, default_tier: defaultTier } = await context.api.policy();
    return [
      pageHeader("Policy", "A call must fit every limit that applies to it. To change these, edit the policy file."),
      sections.map((section) => sectionCard(context, section, defaultTier)),
      sections.length === 0 && h("div", { class: "card" }, emptyState("document", "This domain has no limits")),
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
  const rows = limits.map(({ name, sentence }) =>
    h("div", { class: "rule" }, h("dt", {}, code(name)), h("dd", {}, capitalised(grouped(sentence)))));
  return card(heading, rows.length ? h("dl", { class: "rows" }, rows) : emptyLine("This tier adds no limits."));
}
