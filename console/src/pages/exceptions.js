// The Exceptions page lists a domain's blocks and overrides.

/** @import { Context, Page } from "../../types.js" */

import { actionButton } from "../actions/dialog.js";
import { blockAnyClient, blockTier } from "../actions/limits.js";
import { h } from "../dom.js";
import { card, emptyState, pageHeader, rangePager } from "../parts/common.js";
import { blocksTable, overridesTable } from "../parts/exception-tables.js";
import { filterBox } from "../parts/filters.js";

const PAGE_SIZE = 50;

/**
 * Reads one page of a list. The route's parameter of the same name says how many rows are skipped.
 * @template {"blocks" | "overrides"} List
 * @param {Context} context @param {List} list
 */
async function pageOf({ api, query, updateQuery }, list) {
  /** @param {number} first */
  const read = (first) => api.exceptions({ search: query.get("search"), skip: first, count: PAGE_SIZE });
  let skip = Number(query.get(list)) || 0;
  let found = await read(skip);
  // The rows of the last page may all have ended.
  if (skip > 0 && !found[list].length) found = await read((skip = 0));
  const range = { skip, shown: found[list].length, size: PAGE_SIZE, total: found[`total_${list}`] };
  return { rows: found[list], pager: rangePager(range, (first) => updateQuery({ [list]: first || null })) };
}

/** @type {Page} */
export const exceptionsPage = {
  title: "Exceptions",
  icon: "sliders",
  isLive: true,
  needsClients: true,
  async render(context) {
    const [blocks, overrides] = await Promise.all([pageOf(context, "blocks"), pageOf(context, "overrides")]);
    const noMatch = context.query.get("search") ? () => emptyState("search", "None matches") : null;
    return [
      pageHeader("Exceptions", "Blocks and overrides, those that end soonest first",
        context.domain.tiers.length > 0 && actionButton(context, "Block a tier", () => blockTier(context)),
        actionButton(context, "Block a client", () => blockAnyClient(context))),
      h("div", { class: "filters bare" }, filterBox(context, "Filter by client, limit, endpoint or reason", { blocks: null, overrides: null })),
      card({ title: "Blocks", about: "Refused, whatever their limits say" },
        blocks.rows.length ? blocksTable(context, blocks.rows) : (noMatch?.() ?? emptyState("check", "Nobody is blocked")),
        blocks.pager),
      card({ title: "Overrides", about: "Limits with another size for one tenant, and pools with another size for all" },
        overrides.rows.length
          ? overridesTable(context, overrides.rows, { showsTenant: true })
          : (noMatch?.() ?? emptyState("sliders", "No overrides", "They are made on a tenant's page, and for a pool on the overview.")),
        overrides.pager),
    ];
  },
};
