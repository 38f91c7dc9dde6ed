// The chart of a tenant's usage by day.

import assert from "node:assert/strict";

import { ACME, scenario } from "./scenario.mjs";
import { shows } from "./tab.mjs";

const POLICY = `domain: api
meters: { usd: { symbol: $, prices: { output: 75/1M } } }
limits: { hour: 5/hour }
tenants: { acme: { timezone: Asia/Tokyo } }
--- { domain: other, history: false, limits: { hour: 5/hour } }
`;

scenario("a tenant's days are charted by its own calendar, and a settlement counts on the day of its estimate", async (weir, { card, verdict, visit }) => {
  assert.equal(await weir.passes(ACME, 7), 5);
  await weir.passes({ ...ACME, lease: "a", spent: "output", hits: 1000 }, 1);
  await weir.setDate("2027-03-10T14:59:00Z");
  await weir.passes({ ...ACME, lease: "b", meter: "output", hits: 40_000 }, 1);
  await weir.setDate("2027-03-10T15:01:00Z");
  await weir.passes({ ...ACME, lease: "b", spent: "output", hits: 19_000 }, 1);
  assert.equal(await weir.passes(ACME, 2), 2);

  await visit("client?name=acme");
  const usage = card("Usage by day");
  const [chart, about, readOut] = ["time-chart", "header p", ".read-out"].map((part) => usage.locator(part));
  await shows(about, "7 requests in 30 days, by the calendar of Asia/Tokyo");
  await chart.press("End");
  await shows(readOut, "Mar 11 Requests 2 Refusals 0");
  await chart.press("ArrowLeft");
  await shows(readOut, "Mar 10 Requests 5 Refusals 2");

  await usage.getByLabel("Show").selectOption("usd");
  await shows(about, "$1.50 in 30 days, by the calendar of Asia/Tokyo");
  await chart.press("End");
  await chart.press("ArrowLeft");
  await shows(readOut, "Mar 10 usd $1.50");

  await weir.passes(ACME, 1, "other");
  await visit("client?name=acme&domain=other");
  await usage.waitFor({ state: "detached" });
  await shows(verdict, "acme is not being refused.");
}, { policy: POLICY, date: "2027-03-10T12:00:00Z", tabOptions: { timezoneId: "America/Los_Angeles" } });
