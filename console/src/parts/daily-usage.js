// Draws the chart of what a tenant has used on each of the last days.

/** @import { Series } from "./chart.js" */
/** @import { Client, Context, UsageHistory } from "../../types.js" */

import { h } from "../dom.js";
import { amountFormat, regionsNamed } from "../format.js";
import { chart, legend } from "./chart.js";
import { card, emptyLine } from "./common.js";
import { select, withValue } from "./fields.js";

const TITLE = "Usage by day";
const DAY_SECONDS = 86_400;

/**
 * Reads and draws the card. A client that is not a tenant has none, and nor has a domain that keeps no history.
 * @param {Context} context @param {Client} client
 */
export async function dailyUsageCard({ api, domain, status, query, updateQuery }, client) {
  if (!domain.keeps_history || !client.is_tenant) return null;
  const usage = status.store_up ? await api.usage({ tenant: client.client, by: "day", partial: "true" }).catch(() => null) : null;
  if (!usage) return card({ title: TITLE }, emptyLine("Its history cannot be read now."));

  const choices = usage.columns.filter(({ name }) => name !== "refusals");
  const chosen = choices.find(({ name }) => name === query.get("measure")) ?? choices[0];
  const dates = datesOf(usage);
  /** @param {string} column */
  const values = (column) => dates.map((date) => Number(usage.rows.find((row) => row.day === date)?.[column] ?? 0) / 10 ** chosen.decimals);
  /** @type {Series[]} */
  const series = chosen.name === "requests"
    ? [{ label: "Requests", colour: "allowed", values: values("requests") }, { label: "Refusals", colour: "refused", values: values("refusals") }]
    : [{ label: chosen.name, colour: "allowed", values: values(chosen.name) }];

  const format = amountFormat(chosen);
  const total = series[0].values.reduce((sum, value) => sum + value, 0);
  const lacking = usage.missing_regions.length ? `, without ${regionsNamed(usage.missing_regions)}` : "";
  const about = `${format(total)}${chosen.symbol ? "" : ` ${chosen.name}`} in ${dates.length} days, by the calendar of ${usage.timezone}${lacking}`;
  const picker = choices.length > 1 &&
    h("label", { class: "inline-field" }, "Show",
      select("measure", choices.map(({ name }) => name), chosen.name, { onchange: withValue((measure) => updateQuery({ measure })) }));
  // The chart labels times in the browser's zone, so each date goes by its midnight there.
  const times = dates.map((date) => Date.parse(`${date}T00:00`));
  return card({ title: TITLE, about, tools: [series.length > 1 && legend(series), picker] },
    chart(TITLE, { shape: "bars", times, stepSeconds: DAY_SECONDS, series, format }));
}

/** Lists every date that was asked for, also those with no usage. @param {UsageHistory} usage */
function datesOf({ from, to }) {
  const [first, last] = [from, to].map((date) => Date.parse(date) / 1000 / DAY_SECONDS);
  return Array.from({ length: last - first + 1 }, (_, index) => new Date((first + index) * DAY_SECONDS * 1000).toISOString().slice(0, 10));
}
