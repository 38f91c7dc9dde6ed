// The page that `weir replay --html` writes.

import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";

import { browser } from "./scenario.mjs";
import { inFolder, run } from "./servers.mjs";
import { shows } from "./tab.mjs";
import { program } from "./weir.mjs";

const NOON = Date.parse("2027-03-10T12:00:00Z");
const DAY = 86_400_000;

const calls = (fields, count, start = NOON) =>
  Array.from({ length: count }, (_, call) => `${JSON.stringify({ ts: start + call * 100, ...fields })}\n`).join("");

/** Runs a command among these files, and opens its report on a phone. */
const openReport = (context, line, files = {}) =>
  inFolder(context, async (folder) => {
    for (const [name, text] of Object.entries(files)) await writeFile(join(folder, name), text);
    await run(program(), [...line, "--html", "report.html"], { cwd: folder });
    const page = await browser.newPage({ viewport: { width: 390, height: 800 } });
    context.after(() => page.close());
    await page.goto(pathToFileURL(join(folder, "report.html")).href);
    return { page, card: (title) => page.locator(".card", { has: page.getByRole("heading", { name: title, exact: true }) }) };
  });

const peaksOf = (page, limit) => page.locator(".peaks figure", { hasText: RegExp(`^${limit} `) }).locator("li:not(.scale)");

test("a client's peak is the most that it asked of one counter in one period", async (context) => {
  const users = Array.from({ length: 20 }, (_, user) => calls({ tenant: "team", user: `u${user}` }, 12));
  const { page } = await openReport(context, ["replay", "log", "--field", "user=user"], {
    "weir.yaml": `domain: api
limits: { daily: { quota: 100/day, match: { tenant: solo } }, each: { rate: 10/min, per: [user], match: { tenant: team } } }`,
    log: [calls({ tenant: "solo" }, 150), calls({ tenant: "solo" }, 150, NOON + DAY - 60_000), ...users].join(""),
  });
  await shows(peaksOf(page, "daily"), "solo 150");
  await shows(peaksOf(page, "each"), "team 12");
});

test("a peak counts the calls that another limit refused", async (context) => {
  const { page } = await openReport(context, ["suggest", join(import.meta.dirname, "../../examples/access.log.gz"), "--tenant-field", "user"]);
  await shows(peaksOf(page, "daily").filter({ hasText: "scraper" }), "scraper 600");
});

test("a limit that refuses calls is not also one that the log cannot exercise", async (context) => {
  const { card } = await openReport(context, ["replay", "log"], {
    "weir.yaml": "domain: api\nlimits: { daily: { quota: 5/day }, monthly: { quota: 999/month } }",
    log: calls({ tenant: "solo" }, 9),
  });
  await shows(card("By limit").locator(".refusals:is(td)"), "4");
  await shows(card("Limits that this log cannot exercise").locator("td.subject"), "monthly");
});

test("on a phone every figure is in view, and a list that is cut says how much", async (context) => {
  const { page, card } = await openReport(context, ["replay", "log", "--against", "old.yaml"], {
    "weir.yaml": "domain: api\nlimits: { minute: 5/min }",
    "old.yaml": "domain: api\nlimits: { minute: 50/min }",
    log: Array.from({ length: 16 }, (_, number) => calls({ tenant: `a-customer-with-a-long-name-${number}` }, 9)).join(""),
  });
  for (const title of ["Newly refused", "Worst hit"]) await shows(card(title).locator(".footnote"), "And 6 more. --top 16 lists them all.");
  const edges = await page.locator("td, .total, .peaks b").evaluateAll((cells) => cells.map((cell) => cell.getBoundingClientRect().right));
  assert.ok(edges.length > 100 && Math.max(...edges) <= 390, `a figure ends at ${Math.max(...edges)}`);
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 390);
});
