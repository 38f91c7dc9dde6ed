// Draws the filters whose values are kept in the route.

/** @import { Context, Values } from "../../types.js" */

import { code, notice } from "./common.js";
import { debounced, input } from "./fields.js";

/**
 * Draws a box that sets the route's `search`. An API key is replaced by its tenant's name, to keep it out of the URL.
 * @param {Context} context @param {string} label @param {Values} reset A new search also makes these changes to the route.
 */
export function filterBox({ api, query, updateQuery }, label, reset) {
  /** @param {string} typed @param {HTMLInputElement} box */
  async function use(typed, box) {
    const found = typed ? await api.search(typed).catch(() => null) : null;
    if (!box.isConnected || box.value.trim() !== typed) return;
    if (found?.is_key && found.client) box.value = found.client;
    updateQuery({ ...reset, search: box.value.trim() });
  }
  return input("filter", { type: "search", value: query.get("search"), placeholder: label, "aria-label": label, oninput: debounced(use) });
}

/** Returns the tier that the route names, or a remark if the policy no longer has it. @param {Context} context */
export function tierInRoute({ domain, query }) {
  const asked = query.get("tier");
  const tier = domain.tiers.find((name) => name.toLowerCase() === asked?.toLowerCase());
  return { tier, remark: asked && !tier && notice("warning", ["This link names the tier ", code(asked), ", which the policy does not have."]) };
}
