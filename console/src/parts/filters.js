// Filters that are kept in the address.

/** @import { Context, Values } from "../../types.js" */

import { input, whenTyped } from "./fields.js";
import { code, notice } from "./common.js";

/**
 * A box for the address's `search`. An API key is put there as the name of its tenant.
 * @param {Context} context @param {string} label @param {Values} reset What a new search clears, such as the page.
 */
export function filterBox({ api, query, amend }, label, reset) {
  /** @param {string} typed @param {HTMLInputElement} box */
  async function use(typed, box) {
    const found = typed ? await api.search(typed).catch(() => null) : null;
    if (!box.isConnected || box.value.trim() !== typed) return;
    if (found?.is_key && found.client) box.value = found.client;
    amend({ ...reset, search: box.value.trim() });
  }
  return input("filter", { type: "search", value: query.get("search"), placeholder: label, "aria-label": label, oninput: whenTyped(use) });
}

/** The tier that the address names, or a remark if the policy no longer has it. @param {Context} context */
export function askedTier({ domain, query }) {
  const asked = query.get("tier");
  const tier = domain.tiers.find((name) => name.toLowerCase() === asked?.toLowerCase());
  return { tier, remark: asked && !tier && notice("warning", ["This link names the tier ", code(asked), ", which the policy does not have."]) };
}
