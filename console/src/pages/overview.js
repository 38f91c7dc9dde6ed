// The Overview page shows recent traffic, who is refused or near a limit, and the pools.

/** @import { Series } from "../parts/chart.js" */
/** @import { Context, Page, Traffic } from "../../types.js" */

import { h } from "../dom.js";
import { clock, clockWithSeconds, compact, dayAndClock, duration, number, percent } from "../format.js";
import { chart, legend } from "../parts/chart.js";
import { button, card, emptyState, pageHeader, stack } from "../parts/common.js";
import { poolsCard } from "../parts/pools.js";
import { topTable } from "../parts/top-table.js";
import { faultNotice } from "./health.js";

const WINDOWS = new Map([["5m", "5 minutes"], ["1h", "hour"], ["24h", "24 hours"], ["30d", "30 days"]]);
const DEFAULT_WINDOW = "1h";
const LONG_LIST = 100;

const LISTS = /** @type {const} */ ({
  refused: { title: "Most refused", about: "Who gets the 429s, by endpoint and limit", none: "Nobody was refused", shortCount: 10 },
  near: { title: "Near a limit", about: "Reached 80% of a limit or more", none: "Nobody came near a limit", shortCount: 5 },
  shadow: { title: "In shadow", about: "What shadow limits would refuse", none: "Shadow limits would refuse nobody", shortCount: 5 },
});

/** @type {Page} */
export const overviewPage = {
  title: "Overview",
  icon: "activity",
  isLive: true,
  async render(context) {
    const asked = context.query.get("window") ?? "";
    const window = WINDOWS.has(asked) ? asked : DEFAULT_WINDOW;
    const [faults, traffic, refused, near, shadow, pools] = await Promise.all([
      faultNotice(context),
      context.api.traffic({ window }),
      listCard(context, window, "refused"),
      listCard(context, window, "near"),
      listCard(context, window, "shadow"),
      poolsCard(context),
    ]);
    return [
      pageHeader("Overview", `Decisions on all replicas since ${since(window, traffic)}`, windowSwitch(context, window)),
      faults,
      trafficCards(traffic),
      h("div", { class: "columns" }, stack(refused, pools), stack(near, shadow)),
    ];
  },
};

/**
 * Writes when the traffic starts, which is a little further back than the name of the window says.
 * @param {string} window @param {Traffic} traffic
 */
function since(window, { points }) {
  return ({ "5m": clockWithSeconds, "1h": clock }[window] ?? dayAndClock)(points[0].at);
}

/** @param {Context} context @param {string} chosen */
function windowSwitch({ updateQuery }, chosen) {
  const buttons = [...WINDOWS].map(([window, words]) =>
    button(window, () => updateQuery({ window }), { class: null, title: `The last ${words}`, "aria-pressed": String(window === chosen) }));
  return h("div", { class: "switch", role: "group", "aria-label": "Time window" }, buttons);
}

/** Draws the totals, and the charts of traffic and refusals. @param {Traffic} traffic */
function trafficCards({ points, step_seconds: stepSeconds }) {
  /** @type {Series} */
  const allowed = { label: "Allowed", colour: "allowed", values: points.map((point) => point.allowed + point.shadow) };
  /** @type {Series} */
  const refused = { label: "Refused", colour: "refused", values: points.map((point) => point.limited) };
  /** @type {Series} */
  const shadow = { label: "In shadow", colour: "shadow", values: points.map((point) => point.shadow) };
  /** @param {Series} series */
  const total = ({ values }) => values.reduce((sum, value) => sum + value, 0);
  const calls = total(allowed) + total(refused);
  const peak = Math.max(0, ...points.map((_, index) => allowed.values[index] + refused.values[index]));
  const times = points.map(({ at }) => Date.parse(at));

  /** @param {string} label @param {number} value @param {string} detail */
  const figure = (label, value, detail) =>
    h("div", {}, h("dt", {}, label), h("dd", { class: "total" }, value < 1e9 ? number(value) : compact(value)), h("dd", { class: "detail" }, detail));
  /** @param {string} title @param {"lines" | "bars"} shape @param {Series[]} series */
  const chartCard = (title, shape, series) =>
    card({ title, about: `Calls per ${duration(stepSeconds * 1000)}`, tools: legend(series) }, chart(title, { shape, times, stepSeconds, series }));

  return [
    h("dl", { class: "card totals" },
      figure("Calls", calls, `${number(peak)} in the busiest ${duration(stepSeconds * 1000)}`),
      figure("Allowed", total(allowed), `${percent(total(allowed), calls)} of calls`),
      figure("Refused", total(refused), `${percent(total(refused), calls)} of calls`),
      figure("In shadow", total(shadow), "Allowed, but would be refused")),
    h("div", { class: "columns" }, chartCard("Traffic", "lines", [allowed, refused]), chartCard("Refusals", "bars", [refused, shadow])),
  ];
}

/**
 * Reads and draws one of the top lists.
 * @param {Context} context @param {string} window @param {keyof typeof LISTS} list
 */
async function listCard(context, window, list) {
  const { title, about, none, shortCount } = LISTS[list];
  const isLong = context.query.get("more") === list;
  const count = isLong ? LONG_LIST : shortCount;
  const rows = await context.api.top({ window, list, count: count + 1 });
  const tools = (isLong || rows.length > count) &&
    button(isLong ? "Show fewer" : "Show more", () => context.updateQuery({ more: isLong ? null : list }), { class: "button quiet" });
  return card({ title, about, tools }, rows.length ? topTable(context, rows.slice(0, count), list) : emptyState("check", none));
}
