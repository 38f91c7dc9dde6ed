// Draws a domain's shared limits, each with its present size against its full size.

/** @import { Context, Pool } from "../../types.js" */

import { actionButton } from "../actions/dialog.js";
import { overridePool } from "../actions/limits.js";
import { h } from "../dom.js";
import { capitalised, groupDigits } from "../format.js";
import { badge, bar, card, code, emptyLine, muted } from "./common.js";

const TITLE = "Pools";

/** Reads and draws the card. A domain with no shared limit has none. @param {Context} context */
export async function poolsCard(context) {
  const { api, domain, status } = context;
  if (domain.has_descriptors) return null;
  const pools = status.store_up ? await api.pools().catch(() => null) : null;
  if (!pools) return card({ title: TITLE }, emptyLine("The shared limits cannot be read now."));
  const about = `The size of each shared limit now${status.region ? `, in region ${status.region}` : ""}`;
  return pools.length > 0 && card({ title: TITLE, about }, h("ul", { class: "rows" }, pools.map((pool) => poolRow(context, pool))));
}

/** @param {Context} context @param {Pool} pool */
function poolRow(context, pool) {
  const { name, sentence, size, full_size: fullSize, is_overridden: isOverridden, written } = pool;
  const share = size !== null && fullSize ? size / fullSize : 1;
  return h("li", { class: "limit", "data-key": name },
    h("div", { class: "limit-heading" },
      h("h3", {}, code(name)),
      isOverridden && badge("Overridden", "accent"),
      share < 1 && badge("Shrunk", "warning"),
      h("div", { class: "tools" },
        actionButton(context, "Override", () => overridePool(context, pool), { variant: "quiet", ariaLabel: `Override ${name}` }))),
    h("p", { class: "muted" }, capitalised(groupDigits(sentence)), isOverridden && `. The policy has ${groupDigits(written.in_policy)}.`),
    // A pool that is unlimited, or has a counter for each value under `per`, has no one size to draw.
    written.used !== null && h("div", { class: "meter" },
      pool.adapts && bar(share, share < 1 ? "warning" : "accent"),
      h("span", {}, h("strong", {}, groupDigits(written.size)), muted(share < 1 ? ` of its full ${groupDigits(written.full_size)}` : ", its full size")),
      muted(`${groupDigits(written.used)} used`)));
}
