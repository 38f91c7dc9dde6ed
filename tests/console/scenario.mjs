// Runs a test with a Weir and a tab of its own.

import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { after, test } from "node:test";

import { eventually, openTab } from "./tab.mjs";
import { startWeir } from "./weir.mjs";

// The browser driver is installed with the console's other tools.
const { chromium } = createRequire(new URL("../../console/package.json", import.meta.url))("playwright-core");

export const POLICY = `domain: api
endpoints: { export: POST /export }
limits: { trial: { rate: 1/hour, shadow: true, match: { tenant: pilot } } }
default_tier: free
tiers:
  anonymous: { hour: 2/hour }
  free: { hour: 5/hour }
  pro: { hour: 50/hour, monthly: { quota: 1000/month } }
tenants: { acme: { tier: free, keys: [k-acme] } }
shared: { pool: 100000/hour }
deny: { addresses: [203.0.113.7] }
`;
export const ACME = { tenant: "acme" };
export const EXPORT = { method: "POST", path: "/export" };
export const PAGES = { overview: "Overview", tenants: "Tenants", exceptions: "Exceptions", policy: "Policy", audit: "Audit log", health: "Health", "client?name=acme": "acme" };

export const browser = await chromium.launch({ executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium" });
after(() => browser.close());

/**
 * It must leave no error in the browser but those that it takes out. `store` starts a Redis, which
 * `run` gets as `weir.redis`. `front` starts what stands before the admin port, and gives its address.
 */
export function scenario(name, run, { policy = POLICY, files, flags = [], date, store, front, tabOptions } = {}) {
  test(name, async (context) => {
    const redis = await store?.(context);
    const allFiles = { "weir.yaml": policy, ...(typeof files === "function" ? await files(context) : files) };
    const ownFlags = typeof flags === "function" ? await flags(context) : flags;
    const weir = await startWeir(context, { files: allFiles, flags: redis ? [...ownFlags, "--redis", redis.url] : ownFlags, date });
    const address = (await front?.(context, weir.origin)) ?? weir.origin;
    const tab = await openTab(browser, address, tabOptions);
    try {
      await tab.page.goto(weir.token ? `${address}/#token=${weir.token}` : address);
      await run({ ...weir, redis }, tab);
      assert.deepEqual(tab.problems, []);
    } finally {
      await tab.page.context().close();
    }
  });
}

/** The browser logs each answer that is an error. */
export const expectStatus = ({ problems }, status) => eventually(() => assert.match(problems.shift(), RegExp(`status of ${status}`)));

/** Takes out the errors that a page gets while the store is away. */
export function expectOutage({ problems }) {
  problems.push(...problems.splice(0).filter((problem) => !problem.includes("status of 503")));
}
