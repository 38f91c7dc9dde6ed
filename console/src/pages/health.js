// The Health page shows what `weir doctor` finds.

/** @import { Context, Finding, Page, Peer } from "../../types.js" */

import { h } from "../dom.js";
import { counted, duration, number } from "../format.js";
import { apiText, apiWords, badge, card, code, emptyState, muted, notice, pageHeader, table } from "../parts/common.js";

/** @type {Page} */
export const healthPage = {
  title: "Health",
  icon: "heart",
  isLive: true,
  async render({ api }) {
    const { findings, replicas, peers } = await api.doctor();
    return [
      pageHeader("Health", "What keeps limits from holding, on all replicas and in all domains"),
      card({ title: "Findings" },
        findings.length
          ? h("ul", { class: "rows" }, findings.map(findingRow))
          : emptyState("check", "Nothing is amiss", "The policy, the traffic, the exceptions and the store have been checked.")),
      card({ title: "Replicas" },
        table(replicas, ({ name }) => name, [
          { title: "Replica", cell: ({ name }) => name },
          { title: "Version", cell: ({ version }) => version },
          { title: "Policy", cell: ({ policy }) => (policy ? code(policy) : muted("None")) },
        ])),
      peers.length > 0 && peersCard(peers),
    ];
  },
};

/** @param {Peer[]} peers */
function peersCard(peers) {
  /** @param {number} milliseconds */
  const delay = (milliseconds) => (milliseconds < 1000 ? `${number(milliseconds)} ms` : duration(milliseconds));
  return card({ title: "Other regions", about: "The lag is how late a region's charges come here. The backlog is how long ours have waited for it." },
    table(peers, ({ name }) => name, [
      { title: "Region", cell: ({ name }) => name },
      { title: "State", cell: ({ is_heard: isHeard, lag_ms: lag }) => (isHeard ? badge("Heard", "good") : badge(lag === null ? "Never heard" : "Cut off", "bad")) },
      { title: "Lag", cell: ({ lag_ms: lag }) => (lag === null ? muted("Unknown") : delay(lag)) },
      { title: "Backlog", cell: ({ backlog_ms: backlog }) => delay(backlog) },
    ]));
}

/** @param {Finding} finding */
function findingRow({ severity, domain, summary, remedy }) {
  return h("li", { class: "finding" },
    severity === "fault" ? badge("Fault", "bad") : badge("Warning", "warning"),
    h("div", {},
      h("p", {}, domain && muted(`Domain ${domain}: `), apiWords(summary)),
      h("p", { class: "muted" }, apiText(remedy))));
}

/** Tells the reader of another page that there are faults. @param {Context} context */
export async function faultNotice({ api, link, domain, status }) {
  // The other page is of use without this notice, so a failure is ignored.
  const findings = (await api.doctor().catch(() => null))?.findings ?? [];
  // The shell already says so if this replica's policy did not load.
  const [first, ...others] = findings.filter(({ severity, check, domain: affected }) =>
    severity === "fault" && !(check === "policy-not-loaded" && status.policy_problems.length) && (affected ?? domain.name) === domain.name);
  return first && notice("warning", [
    apiWords(first.summary), " ",
    h("a", { class: "more", href: link("health") }, others.length ? `See this and ${counted(others.length, "other fault")}` : "See what to do"),
  ]);
}
