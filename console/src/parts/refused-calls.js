// Lists a client's refused calls, newest first.

/** @import { Context, RefusedCall, RefusedCalls } from "../../types.js" */

import { h } from "../dom.js";
import { clock, clockWithSeconds, counted, day, fullTime } from "../format.js";
import { apiText, button, card, code, emptyLine, muted, pager, table, withDetail } from "./common.js";
import { nameText } from "./names.js";

const VIEWS = {
  recent: { about: "The last 24 hours", query: { from: "24h", count: 8 }, other: "Show the week" },
  week: { about: "The last week", query: { count: 200 }, other: "Show fewer" },
};

/** @param {Context} context */
const viewOf = ({ query }) => (query.get("refusals") === "week" ? VIEWS.week : VIEWS.recent);

/** Reads the calls that the card shows, or gives null if they cannot be read. @param {Context} context @param {string} name */
export const fetchRefusedCalls = async (context, name) =>
  context.status.store_up ? context.api.refusals(name, viewOf(context).query).catch(() => null) : null;

/** @param {RefusedCall} call */
function when({ at, until }) {
  const time = until ? `${clock(at)}–${clock(until)}` : clockWithSeconds(at);
  return withDetail(h("time", { datetime: at, title: fullTime(at) }, time), day(at));
}

/** @param {RefusedCall} call */
function usage({ until, calls, usage: used, per = {} }) {
  if (until) return withDetail(counted(calls, "call"), "Summed");
  const values = Object.entries(per).map(([name, value]) => h("div", {}, `${name}=`, nameText(value)));
  return withDetail(used?.text ?? muted("—"), values.length > 0 && values);
}

/** @param {Context} context @param {RefusedCalls | null} list */
export function refusedCallsCard(context, list) {
  const view = viewOf(context);
  const toggle = () => context.updateQuery({ refusals: view === VIEWS.week ? null : "week" });
  const heading = { title: "Refused calls", about: view.about, tools: button(view.other, toggle, { class: "button quiet" }) };
  if (!list) return card(heading, emptyLine("Its refused calls cannot be read now."));
  const { refusals, total, notes } = list;
  return card(heading,
    refusals.length === 0
      ? emptyLine("No refused call is listed.")
      : table(refusals, ({ at, limit, endpoint }) => [at, limit, endpoint], [
        { title: "When", kind: "tight", cell: when },
        { title: "Limit", cell: ({ limit, endpoint }) => withDetail(code(limit), endpoint) },
        { title: "Used", cell: usage },
        refusals.some((call) => call.request_id) && { title: "Request", cell: ({ request_id: id }) => id && code(id) },
      ]),
    notes.map((note) => h("p", { class: "empty-line" }, apiText(note))),
    total > refusals.length && pager(`The latest ${refusals.length} of ${counted(total, "row")}`, {}));
}
