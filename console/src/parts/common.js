// Draws the small parts that every page uses: cards, buttons, badges, notices, tables and pagers.

/** @import { Child, Props } from "../dom.js" */
/** @import { IconName } from "./icons.js" */
/** @typedef {"neutral" | "accent" | "good" | "warning" | "bad"} Tone */

import { h, svg } from "../dom.js";
import { capitalised, inLocalTime, number } from "../format.js";
import { icon } from "./icons.js";

/** @param {Child} title @param {Child} subtitle @param {...Child} tools */
export function pageHeader(title, subtitle, ...tools) {
  return h("header", { class: "page-header" },
    h("div", {}, h("h1", {}, title), h("p", { class: "subtitle" }, subtitle)),
    h("div", { class: "tools" }, tools));
}

/** @param {{ title: string, about?: Child, tools?: Child }} heading @param {...Child} body */
export function card({ title, about, tools }, ...body) {
  return h("section", { class: "card", "aria-label": title, "data-key": title },
    h("header", {},
      h("div", {}, h("h2", {}, title), about && h("p", { class: "muted" }, about)),
      h("div", { class: "tools" }, tools)),
    body);
}

/** @param {...Child} cards */
export const stack = (...cards) => h("div", { class: "stack" }, cards);

/** @param {Child} label @param {() => void} onclick @param {Props} [props] */
export const button = (label, onclick, props = {}) => h("button", { type: "button", class: "button", onclick, ...props }, label);

/** @param {Child} text @param {Tone} [tone] */
export const badge = (text, tone = "neutral") => h("span", { class: `badge ${tone}` }, text);

/** @param {Child} text */
export const muted = (text) => h("span", { class: "muted" }, text);

/** @param {Child} text */
export const code = (text) => h("code", {}, text);

/** Puts a line of small print under the main text, if there is any. @param {Child} main @param {Child} detail */
export const withDetail = (main, detail) => [main, detail && h("div", { class: "detail" }, detail)];

/**
 * Shows a sentence of the API's. Its names in backticks become code, and its times in UTC become local.
 * @param {string} text
 */
export const apiWords = (text) =>
  text.split(/`([^`]+)`/).map((piece, index) => (index % 2 ? code(piece) : inLocalTime(piece)));

/** Does the same as `apiWords`, and begins with a capital letter. @param {string} text */
export const apiText = (text) => apiWords(capitalised(text));

/** @param {"neutral" | "warning" | "bad"} tone @param {Child} text */
export function notice(tone, text) {
  return h("div", { class: `notice ${tone}`, role: tone === "bad" && "alert" },
    icon(tone === "neutral" ? "info" : "warning"), h("p", {}, text));
}

/** @param {IconName} symbol @param {string} title @param {Child} [text] @param {Child} [action] */
export function emptyState(symbol, title, text, action) {
  return h("div", { class: "empty" }, icon(symbol), h("strong", {}, title), text && h("p", {}, text), action);
}

/** @param {string} text */
export const emptyLine = (text) => h("p", { class: "empty-line" }, text);

/**
 * Draws a bar. Screen readers skip it, so the figure must stand beside it as text.
 * @param {number} share It runs from 0 to 1.
 * @param {Tone} tone
 */
export function bar(share, tone) {
  const width = `${share > 0 ? Math.min(100, Math.max(1.5, 100 * share)) : 0}%`;
  return svg("svg", { class: `bar ${tone}`, "aria-hidden": "true" }, svg("rect", { width, height: "100%", rx: 3 }));
}

/**
 * @template Row
 * @typedef {{ title: string, cell: (row: Row) => Child, kind?: "figure" | "actions" | "tight" }} Column
 */

/**
 * Draws a table, and leaves out the columns that are false.
 * @template Row
 * @param {Row[]} rows
 * @param {(row: Row) => unknown} identify It keeps a row's focus with it when the order changes.
 * @param {(Column<Row> | false)[]} wanted
 */
export function table(rows, identify, wanted) {
  const columns = wanted.filter((column) => column !== false);
  const headings = columns.map(({ title, kind }) =>
    h("th", { scope: "col", class: kind }, h("span", { class: kind === "actions" && "visually-hidden" }, title)));
  const lines = rows.map((row) =>
    h("tr", { "data-key": JSON.stringify(identify(row)) },
      columns.map(({ title, kind, cell }) => h("td", { class: kind, "data-title": title }, h("div", {}, cell(row))))));
  return h("table", {}, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, lines));
}

/**
 * Draws a list's footer, with buttons that turn its pages.
 * @param {string} summary @param {Record<string, (() => void) | false>} steps
 *   Each label has its handler, or false if there is no such page.
 */
export function pager(summary, steps) {
  // A disabled button would drop the focus on the last page.
  const buttons = Object.entries(steps).map(([label, go]) =>
    button(label, go || (() => {}), { "aria-disabled": !go && "true" }));
  return h("footer", { class: "pager" },
    h("span", { class: "muted", role: "status" }, summary),
    Object.values(steps).some(Boolean) && h("div", { class: "tools" }, buttons));
}

/**
 * Draws a pager for a list that is read by skipping rows.
 * @param {{ skip: number, shown: number, size: number, total: number }} range @param {(skip: number) => void} turnTo
 */
export function rangePager({ skip, shown, size, total }, turnTo) {
  return total > shown && pager(`${number(skip + 1)}–${number(skip + shown)} of ${number(total)}`, {
    Previous: skip > 0 && (() => turnTo(Math.max(0, skip - size))),
    Next: skip + shown < total && (() => turnTo(skip + size)),
  });
}

/** Draws the placeholder for a page that is loading. */
export function skeleton() {
  return h("div", { class: "skeleton", role: "status", "aria-label": "Loading" }, h("div"), h("div"), h("div"));
}
