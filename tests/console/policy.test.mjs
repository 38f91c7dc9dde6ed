// The policy and the service's health, as the console shows them.

import assert from "node:assert/strict";

import { ACME, PAGES, POLICY, expectOutage, scenario } from "./scenario.mjs";
import { startRedis } from "./servers.mjs";
import { shows } from "./tab.mjs";

scenario("a policy that did not load is told on every page, with its file, line and cause", async (weir, { page, visit }) => {
  const alert = page.locator(".alerts").getByRole("alert");
  await visit("audit");
  await weir.write("weir.yaml", POLICY.replace("5/hour", "5/huor"));
  const expected = "The policy did not load, so an older one is in force. weir.yaml:7: unknown unit huor. Did you mean hour?";
  await shows(alert, expected);
  for (const [route, title] of Object.entries(PAGES)) {
    await visit(route);
    await shows(page.locator("h1"), title);
    await shows(alert, expected);
  }
  await weir.write("weir.yaml", POLICY);
  await shows(alert);
});

scenario("a service that has no policy says why", async (weir, { page }) => {
  await shows(page.getByRole("alert"), /^The policy did not load, so calls fail\. weir\.yaml:2: /);
}, { policy: "domain: api\nlimits: { hour: lots }", flags: ["--start-without-policy"] });

scenario("the policy's page follows the file, and says when nothing is enforced", async (weir, { page, card, follow }) => {
  await follow("Policy");
  await shows(card("Tier free").locator(".rule"), "hour 5 in any hour");
  await weir.write("weir.yaml", `${POLICY.replace("5/hour", "6/hour")}shadow: true`);
  await shows(card("Tier free").locator(".rule"), "hour 6 in any hour");
  await shows(page.locator("main .notice"), "This policy is in shadow, so no limit is enforced. Blocks and the deny list still refuse.");
  assert.doesNotMatch(await page.locator("main").innerText(), /must fit/);
});

scenario("the policy's page tells which limit holds, and shows all that decides a call", async (weir, { card, follow }) => {
  const rules = (name) => card(name).locator(".rule");
  await follow("Policy");
  await shows(rules("Every client"), "minute 10 in any minute It does not hold in these tiers, which have their own: pro.");
  await shows(rules("Tier pro").first(), "minute 100 in any minute It holds in place of the one for every client.");
  await shows(rules("Shared"), "pool 1,000 in any minute, shared fairly by all clients, where a client of pro gets 3 shares");
  await shows(rules("Tenant acme"), "minute 500 in any minute It holds in place of the one of tier pro.", "calendar Its quotas follow Asia/Tokyo time, with months from day 15");
  await shows(rules("Endpoints"), "export POST /v1/Exports, /v1/reports/{id}/**", "rpc Callers name it directly");
  await shows(rules("Never limited"), "addresses 192.0.2.0/28", "tenants monitor", "endpoints rpc");
  await shows(rules("Always refused"), "addresses 203.0.113.7/32");
  await shows(rules("Settings").first(), "calendar Quotas follow Europe/Berlin time");
}, {
  policy: `domain: api
timezone: Europe/Berlin
endpoints: { export: [POST /v1/Exports, "/v1/reports/{id}/**"], rpc: [] }
limits: { minute: 10/min }
default_tier: free
tiers: { free: { daily: { quota: 50/day } }, pro: { minute: 100/min } }
tenants: { acme: { tier: pro, timezone: Asia/Tokyo, cycle_day: 15, limits: { minute: 500/min } } }
shared: { pool: { rate: 1000/min, fair: true, weight: { pro: 3 } } }
allow: { addresses: [192.0.2.0/28], tenants: [monitor], endpoints: [rpc] }
deny: { addresses: [203.0.113.7] }`,
});

scenario("the alarm ends when Redis is back, also on a page that is not live", async (weir, tab) => {
  const alert = tab.page.locator(".alerts").getByRole("alert");
  await tab.follow("Tenants");
  await shows(tab.page.locator("h1"), "Tenants");
  await weir.redis.stop();
  await shows(alert, /^Weir cannot reach its store/);
  await weir.redis.start();
  await shows(alert);
  expectOutage(tab);
}, { store: startRedis });

scenario("a link to a domain or a tier that is gone gets a notice", async (weir, { page, visit, follow }) => {
  for (const [route, title] of [["tenants?tier=gold", "Tenants"], ["client?name=guest&tier=gold", "guest"]]) {
    await visit(route);
    await shows(page.locator("h1"), title);
    await shows(page.locator("main > .notice"), "This link names the tier gold, which the policy does not have.");
  }
  await visit("client?name=acme&domain=old");
  await shows(page.getByRole("alert").locator("p"), "This link names the domain old, which the policy does not have.");
  await follow("Open api");
  await shows(page.locator("h1"), "Overview");
  await visit("tenants?domain=API");
  await shows(page.locator("h1"), "Tenants");
});

scenario("the doctor's findings are shown, each with what to do", async (weir, { page, card, rows, follow, visit }) => {
  const findings = card("Findings").locator(".finding");
  await shows(page.locator("main .notice"), "Weir has decided no call of a gateway or a service since it started. See what to do");
  await follow("See what to do");
  await weir.api("PUT tenants/acme/overrides/budget", { value: 500 });
  await weir.passes({ ...ACME, user: "ann", lease: "1" }, 1);
  await shows(card("Findings").locator(".empty strong"), "Nothing is amiss");

  await weir.write("weir.yaml", "domain: api\nlimits: { jobs: { concurrent: 1 }, each: { rate: 9/hour, per: user }, monthly: { quota: 900/month } }");
  await shows(findings, /^Fault Domain api: 1 override of budget, that of acme, has no effect, since the policy no longer has that limit\. Put the limit back/);
  await weir.passes(ACME, 2);
  await weir.passes(ACME, 1, "apii");
  await shows(findings,
    /^Fault Domain api: Calls lack user, so the limit each counts .*: 2 calls, .* Have the gateway or the caller send user/,
    /^Fault Domain api: Calls lack a lease, so the limit jobs does not count them: 2 calls, .* Send a lease/,
    /^Fault Calls name the domain apii, which no policy has.* Correct the domain/,
    /override of budget/);
  await follow("Overview");
  await shows(page.locator("main .notice"), /^Calls lack user.* See this and 3 other faults$/);
  await visit("client?name=acme");
  await shows(rows("Overrides"), /^budget 500\/month No effect, since the policy no longer has that limit/);
}, { policy: "domain: api\nlimits: { jobs: { concurrent: 1 }, each: { rate: 9/hour, per: user }, budget: { quota: 900/month } }" });
