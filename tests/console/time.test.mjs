// What the console shows as time passes. Weir's clock is moved, and the browser's is left as it is.

import assert from "node:assert/strict";

import { ACME, POLICY, scenario } from "./scenario.mjs";
import { shows } from "./tab.mjs";

scenario("a burst leaves the totals and the lists of each window together", async (weir, { page, button, rows, refresh }) => {
  const totals = page.locator(".total");
  await weir.setDate("2027-03-10T12:00:00Z");
  await weir.passes(ACME, 103);
  await weir.api("GET clients/acme");
  for (const [window, step] of [["5m", "10 s"], ["1h", "1 min"], ["24h", "30 min"], ["30d", "12 h"]]) {
    await button(window).click();
    await shows(totals, "103", "5", "98", "0");
    await shows(page.locator(".totals .detail").first(), RegExp(`^(103${window === "5m" ? "|\\d\\d" : ""}) in the busiest ${step}$`));
  }

  for (const [window, lastSeen, gone, [since, thenSince]] of [
    ["5m", "2027-03-10T12:05:12Z", "2027-03-10T12:05:31Z", ["12:00:00", "12:00:30"]],
    ["1h", "2027-03-10T13:04:00Z", "2027-03-10T13:05:01Z", ["12:00", "12:05"]],
    ["24h", "2027-03-11T12:59:00Z", "2027-03-11T13:00:01Z", ["Mar 10, 12:00", "Mar 10, 13:00"]],
    ["30d", "2027-04-09T23:59:00Z", "2027-04-10T00:00:01Z", ["Mar 10, 00:00", "Mar 11, 00:00"]],
  ]) {
    await weir.setDate(lastSeen);
    // A write makes the store drop what has expired.
    await weir.passes(ACME, 1, "other");
    await weir.api("GET clients/acme?domain=other");
    await button(window).click();
    await shows(page.locator(".subtitle"), `Decisions on all replicas since ${since}`);
    await shows(totals, "103", "5", "98", "0");
    await shows(rows("Most refused"), "acme hour 98");

    await weir.setDate(gone);
    await refresh();
    await shows(page.locator(".subtitle"), `Decisions on all replicas since ${thenSince}`);
    await shows(totals, "0", "0", "0", "0");
    await shows(rows("Most refused"));
  }
}, { policy: `${POLICY}---\ndomain: other`, date: "2027-03-10T11:00:00Z" });

scenario("an override runs to its end", async (weir, { card, rows, verdict, visit, refresh }) => {
  await weir.api("PUT tenants/acme/overrides/hour", { value: 8, for: "10min" });
  assert.equal(await weir.passes(ACME, 6), 6);
  await weir.setDate("2027-03-10T12:09:00Z");
  await visit("client?name=acme");
  await shows(rows("Overrides"), /^hour 8\/hour In (1 min( \d+ s)?|\d+ s) Mar 10, 12:10/);
  await shows(verdict, "acme is not being refused.");

  await weir.setDate("2027-03-10T12:11:00Z");
  await refresh();
  await shows(verdict, "acme is being refused: the limit hour is used up.");
  await shows(card("Usage").locator(".meter"), /^6 of 5 used/, /^6 of 100,000 used/);
  assert.equal(await card("Overrides").count(), 0);
  assert.equal(await weir.passes(ACME, 1), 0);
}, { date: "2027-03-10T12:00:00Z" });

scenario("at a tenant's midnight its quota starts afresh, and the charts run on", async (weir, { page, card, verdict, visit, refresh }) => {
  assert.equal(await weir.passes(ACME, 3), 2);
  await visit("client?name=acme");
  await shows(card("Verdict").locator("p"), /The next call can pass in (20 min|19 min \d+ s), at Jan 1, 00:00\.$/);

  await weir.setDate("2027-12-31T15:00:01Z");
  await refresh();
  await shows(verdict, "acme is not being refused now.");
  await shows(card("Usage").locator(".meter"), "0 of 2 used");
  assert.equal(await weir.passes(ACME, 1), 1);

  await weir.setDate("2027-12-31T15:15:00Z");
  await visit("overview");
  await shows(page.locator(".total"), "4", "3", "1", "0");
  await shows(page.locator(".subtitle"), /since 23:15$/);
  const labels = await card("Traffic").locator("text").allTextContents();
  assert.ok(labels.includes("23:40") && labels.includes("00:00"), labels.join());
}, {
  policy: "domain: api\nlimits: { daily: { quota: 2/day } }\ntenants: { acme: { timezone: Asia/Tokyo } }",
  date: "2027-12-31T14:40:00Z",
  tabOptions: { timezoneId: "Asia/Tokyo" },
});
