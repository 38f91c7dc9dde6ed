/** @import { Series } from "../parts/chart.js" */
/** @import { Context, Page, Traffic } from "../../types.js" */

import { chart, legend } from "../parts/chart.js";
import { h } from "../dom.js";
import { clock, clockWithSeconds, compact, dayAndClock, duration, number, percent } from "../format.js";
import { faultNotice } from "./health.js";
import { button, card, emptyState, pageHeader, stack } from "../parts/common.js";
import { topTable } from "../parts/top-table.js";

const WINDOWS = new Map([["5m", "5 minutes"], ["1h", "hour"], ["24h", "24 hours"], ["30d", "30 days"]]);
const DEFAULT_WINDOW = "1h";
const SHORT_LIST = 10;
const LONG_LIST = 100;

const LISTS = /** @type {const} */ ({
  refused: { title: "Most refused", about: "Who gets the 429s, by endpoint and limit", none: "Nobody was refused" },
  near: { title: "Near a limit", about: "Reached 80% of a limit or more", none: "Nobody came near a limit" },
  shadow: { title: "In shadow", about: "What shadow limits would refuse", none: "Shadow limits would refuse nobody" },
});

/** @type {Page} */
export const overviewPage = {
  title: "Overview",
  icon: "activity",
  isLive: true,
  async render(context) {
    const asked = context.query.get("window") ?? "";
    const window = WINDOWS.has(asked) ? asked : DEFAULT_WINDOW;
    const [faults, traffic, refused, near, shadow] = await Promise.all([
      faultNotice(context),
      context.api.traffic({ window }),
      listCard(context, window, "refused"),
      listCard(context, window, "near"),
      listCard(context, window, "shadow"),
    ]);
    return [
      pageHeader("Overview", `Decisions on all replicas since ${since(window, traffic)}`, windowSwitch(context, window)),
      faults,
      trafficCards(traffic),
      h("div", { class: "columns" }, refused, stack(near, shadow)),
    ];
  },
};

/** A window reaches a little further back than its name says. @param {string} window @param {Traffic} traffic */
function since(window, { points }) {
  return ({ "5m": clockWithSeconds, "1h": clock }[window] ?? dayAndClock)(points[0].at);
}

/** @param {Context} context @param {string} chosen */
function windowSwitch({ amend }, chosen) {
  const buttons = [...WINDOWS].map(([window, words]) =>
    button(window, () => amend({ window }), { class: null, title: `The last ${words}`, "aria-pressed": String(window === chosen) }));
  return h("div", { class: "switch", role: "group", "aria-label": "Time window" }, buttons);
}

/** @param {Traffic} traffic */
function trafficCards({ points, step_seconds: stepSeconds }) {
  /** @type {Series[]} */
  const [allowed, refused, shadow] = [
    { label: "Allowed", colour: "allowed", values: points.map((point) => point.allowed + point.shadow) },
    { label: "Refused", colour: "refused", values: points.map((point) => point.limited) },
    { label: "In shadow", colour: "shadow", values: points.map((point) => point.shadow) },
  ];
  /** @param {Series} series */
  const total = ({ values }) => values.reduce((sum, value) => sum + value, 0);
  const calls = total(allowed) + total(refused);
  const peak = Math.max(0, ...points.map((_, place) => allowed.values[place] + refused.values[place]));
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

/** @param {Context} context @param {string} window @param {keyof typeof LISTS} list */
async function listCard(context, window, list) {
  const { title, about, none } = LISTS[list];
  const isLong = context.query.get("more") === list;
  const count = isLong ? LONG_LIST : list === "refused" ? SHORT_LIST : SHORT_LIST / 2;
  const rows = await context.api.top({ window, list, count: count + 1 });
  const tools = (isLong || rows.length > count) &&
    button(isLong ? "Show fewer" : "Show more", () => context.amend({ more: isLong ? null : list }), { class: "button quiet" });
  return card({ title, about, tools }, rows.length ? topTable(context, rows.slice(0, count), list) : emptyState("check", none));
}
