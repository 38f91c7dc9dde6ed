// The Audit log page lists who changed what, and why.

/** @import { Page } from "../../types.js" */

import { h } from "../dom.js";
import { auditTable } from "../parts/audit-table.js";
import { button, emptyState, pageHeader, pager } from "../parts/common.js";
import { filterBox } from "../parts/filters.js";
import { subjectText } from "../parts/names.js";

const PAGE_SIZE = 25;

/** @type {Page} */
export const auditPage = {
  title: "Audit log",
  icon: "clock",
  needsClients: true,
  async render(context) {
    const { api, query, updateQuery } = context;
    const subject = query.get("subject");
    const search = query.get("search");
    const skip = Number(query.get("skip")) || 0;
    // Asking for one more entry than is shown tells whether there is an older page.
    const found = await api.audit({ subject, search, skip, count: PAGE_SIZE + 1 });
    const changes = found.slice(0, PAGE_SIZE);

    return [
      pageHeader("Audit log", subject ? h("span", {}, "Only the changes to ", subjectText(subject)) : "Who changed what, and why",
        subject && button("Show everyone's", () => updateQuery({ subject: null, skip: null }))),
      h("section", { class: "card" },
        h("div", { class: "filters" },
          filterBox(context, "Filter by client, tier, author or reason", { skip: null })),
        changes.length === 0
          ? emptyState("clock", subject || search ? "No change matches" : "No changes yet", "Every change made here or through the API is recorded.")
          : [
            auditTable(context, changes, { showsSubject: true }),
            pager(`Changes ${skip + 1}–${skip + changes.length}, newest first`, {
              Newer: skip > 0 && (() => updateQuery({ skip: Math.max(0, skip - PAGE_SIZE) })),
              Older: found.length > PAGE_SIZE && (() => updateQuery({ skip: skip + PAGE_SIZE })),
            }),
          ]),
    ];
  },
};
