// Draws a top list, which ranks clients by limit and endpoint.

/** @import { Context, TopRow } from "../../types.js" */

import { h } from "../dom.js";
import { number } from "../format.js";
import { bar, code, muted, table } from "./common.js";
import { subjectLink } from "./names.js";

/**
 * @param {Context} context @param {TopRow[]} rows @param {"refused" | "shadow" | "near"} list
 * @param {{ showsClient?: boolean }} [options]
 */
export function topTable(context, rows, list, { showsClient = true } = {}) {
  const isShare = list === "near";
  const full = isShare ? 100 : Math.max(...rows.map((row) => row.value));
  const tone = /** @type {const} */ ({ refused: "bad", shadow: "neutral", near: "warning" })[list];
  /** @param {TopRow} row */
  const figure = ({ value }) =>
    h("div", { class: "ranked" }, bar(value / full, tone), h("span", {}, number(value), isShare && "%"));

  return table(rows, ({ client, endpoint, limit }) => [client, endpoint, limit], [
    showsClient && { title: "Client", cell: ({ client }) => subjectLink(context, client) },
    rows.some((row) => row.endpoint) && { title: "Endpoint", cell: ({ endpoint }) => muted(endpoint ?? "—") },
    { title: "Limit", cell: ({ limit }) => code(limit) },
    { title: isShare ? "Peak use" : "Calls", kind: "figure", cell: figure },
  ]);
}
