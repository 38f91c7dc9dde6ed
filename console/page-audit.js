/** @import { Page } from "./types.js" */

import { auditTable } from "./audit-table.js";
import { h } from "./dom.js";
import { filterBox } from "./fields.js";
import { emptyState, pageHeader, pager } from "./parts.js";

const PAGE_SIZE = 25;

/** @type {Page} */
export const auditPage = {
  title: "Audit log",
  icon: "clock",
  needsClients: true,
  async render(context) {
    const { api, query, amend } = context;
    const [subject, skip] = [query.get("subject"), Number(query.get("skip")) || 0];
    // One more than is shown tells whether there is an older page.
    const found = await api.audit({ subject, skip, count: PAGE_SIZE + 1 });
    const changes = found.slice(0, PAGE_SIZE);

    return [
      pageHeader("Audit log", "Who changed what, and why"),
      h("section", { class: "card" },
        h("div", { class: "filters" },
          filterBox("A client's whole name, or tier:NAME", subject, (value) => amend({ subject: value, skip: null }))),
        changes.length === 0
          ? emptyState("clock", subject ? "No changes for that name" : "No changes yet", "Every change made here or through the API is recorded.")
          : [
            auditTable(context, changes, { showsSubject: true }),
            pager(`Changes ${skip + 1}–${skip + changes.length}, newest first`, {
              Newer: skip > 0 && (() => amend({ skip: Math.max(0, skip - PAGE_SIZE) })),
              Older: found.length > PAGE_SIZE && (() => amend({ skip: skip + PAGE_SIZE })),
            }),
          ]),
    ];
  },
};
