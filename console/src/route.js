// Addresses of the form #/PAGE?QUERY.

/** @import { Values } from "../types.js" */

/** Leaves out what is empty. @param {Values} values */
export function queryString(values) {
  const given = Object.entries(values).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/** @param {string} page @param {Values} [query] */
export const address = (page, query = {}) => `#/${page}${queryString(query)}`;

export function currentRoute() {
  const [, page, query] = /^#\/([^?]*)(.*)$/.exec(location.hash) ?? [];
  return { page: page || "overview", query: new URLSearchParams(query) };
}

/** Adds no entry to the history, and fires no event. @param {Values} changes */
export function amendRoute(changes) {
  const { page, query } = currentRoute();
  history.replaceState(null, "", address(page, { ...Object.fromEntries(query), ...changes }));
}
