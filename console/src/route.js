// Reads and writes the route, which is the URL's fragment in the form #/PAGE?QUERY.

/** @import { Values } from "../types.js" */

/** Writes values as a query string, and leaves out those that are empty. @param {Values} values */
export function queryString(values) {
  const given = Object.entries(values).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/** Returns the URL fragment that opens a page. @param {string} page @param {Values} [query] */
export const routeUrl = (page, query = {}) => `#/${page}${queryString(query)}`;

export function currentRoute() {
  const [, page, query] = /^#\/([^?]*)(.*)$/.exec(location.hash) ?? [];
  return { page: page || "overview", query: new URLSearchParams(query) };
}

/** Changes the current route's query. This adds no entry to the history, and fires no event. @param {Values} changes */
export function updateRouteQuery(changes) {
  const { page, query } = currentRoute();
  history.replaceState(null, "", routeUrl(page, { ...Object.fromEntries(query), ...changes }));
}
