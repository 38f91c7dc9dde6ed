/** @import { Page } from "./types.js" */

import { actionButton } from "./dialog.js";
import { blocksTable, overridesTable } from "./exception-tables.js";
import { blockAnyClient, blockTier } from "./limit-actions.js";
import { card, emptyLine, emptyState, pageHeader } from "./parts.js";

const MAX_ROWS = 500;

/** @param {unknown[]} rows */
const cutOff = (rows) => rows.length === MAX_ROWS && emptyLine(`Only the ${MAX_ROWS} that end soonest are shown.`);

/** @type {Page} */
export const exceptionsPage = {
  title: "Exceptions",
  icon: "sliders",
  isLive: true,
  needsClients: true,
  async render(context) {
    const { blocks, overrides } = await context.api.exceptions({ count: MAX_ROWS });
    return [
      pageHeader("Exceptions", "Blocks and overrides in force, those that end soonest first",
        context.domain.tiers.length > 0 && actionButton(context, "Block a tier", () => blockTier(context)),
        actionButton(context, "Block a client", () => blockAnyClient(context))),
      card({ title: "Blocks", about: "Refused, whatever their limits say" },
        blocks.length ? blocksTable(context, blocks) : emptyState("check", "Nobody is blocked"),
        cutOff(blocks)),
      card({ title: "Overrides", about: "Limits with another size for one tenant" },
        overrides.length
          ? overridesTable(context, overrides, { showsTenant: true })
          : emptyState("sliders", "No overrides", "They are made on a tenant's page."),
        cutOff(overrides)),
    ];
  },
};
