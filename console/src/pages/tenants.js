// The Tenants page lists the tenants of the policy file and the directory.

/** @import { Page } from "../../types.js" */

import { actionButton } from "../actions/dialog.js";
import { addTenant, revokeAnyKey } from "../actions/tenants.js";
import { h } from "../dom.js";
import { counted } from "../format.js";
import { emptyState, muted, pageHeader, pager, table } from "../parts/common.js";
import { select, withValue } from "../parts/fields.js";
import { filterBox, tierInRoute } from "../parts/filters.js";
import { icon } from "../parts/icons.js";
import { SOURCES, subjectLink, tierBadge } from "../parts/names.js";

const PAGE_SIZE = 25;
/** A cursor is a tenant's name, and no name has a control character. */
const CURSOR_SEPARATOR = "\n";

/** @type {Page} */
export const tenantsPage = {
  title: "Tenants",
  icon: "people",
  needsClients: true,
  async render(context) {
    const { api, query, updateQuery, domain } = context;
    const search = query.get("search");
    const { tier, remark } = tierInRoute(context);
    // The API pages only forwards, so the way back is kept in the route.
    const cursors = query.get("after")?.split(CURSOR_SEPARATOR) ?? [];
    const { tenants, total, next } = await api.tenants({ search, tier, after: cursors.at(-1), count: PAGE_SIZE });
    /** @param {string[]} path */
    const turnTo = (path) => () => updateQuery({ after: path.join(CURSOR_SEPARATOR) });
    const skipped = cursors.length * PAGE_SIZE;
    const range = total > tenants.length ? `${skipped + 1}–${skipped + tenants.length} of ` : "";

    return [
      pageHeader("Tenants", "Those that the policy file or the directory lists",
        actionButton(context, "Revoke a key", () => revokeAnyKey(context)),
        actionButton(context, [icon("plus"), "Add tenant"], () => addTenant(context), { variant: "primary" })),
      remark,
      h("section", { class: "card" },
        h("div", { class: "filters" },
          filterBox(context, "Filter by name", { after: null }),
          select("tier", [["", "All tiers"], ...domain.tiers], tier,
            { "aria-label": "Filter by tier", onchange: withValue((value) => updateQuery({ tier: value, after: null })) })),
        total === 0
          ? emptyState("people", search || tier ? "No tenant matches" : "No tenants yet", "A client that is not listed can still be opened from the search box above.")
          : [
            table(tenants, ({ tenant }) => tenant, [
              { title: "Tenant", cell: ({ tenant }) => subjectLink(context, tenant) },
              { title: "Tier", cell: (row) => tierBadge(row.tier) },
              { title: "Tier comes from", cell: ({ from }) => muted(from === "default" ? "Its calls, or else the default" : SOURCES[from]) },
            ]),
            pager(range + counted(total, "tenant"), {
              Previous: cursors.length > 0 && turnTo(cursors.slice(0, -1)),
              Next: next !== null && turnTo([...cursors, next]),
            }),
          ]),
    ];
  },
};
