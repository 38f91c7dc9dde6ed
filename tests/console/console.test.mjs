// The console as support uses it, in Chromium, on a real Weir with real traffic.

import assert from "node:assert/strict";

import { ACME, EXPORT, PAGES, POLICY, expectStatus, scenario } from "./scenario.mjs";
import { shows } from "./tab.mjs";

scenario("the link signs in, and its token leaves the address", async (weir, { page, button }) => {
  await shows(page.locator(".account"), "local Full access");
  assert.equal(page.url(), `${weir.origin}/#/`);
  await page.reload();
  await shows(page.locator("h1"), "Overview");
  await button("Sign out").click();
  await page.reload();
  await shows(page.locator("h1"), "Sign in");
});

scenario("the overview charts the traffic and lists who is hurting", async (weir, { page, button, card, rows, follow }) => {
  await shows(card("Most refused"), /Nobody was refused/);
  await weir.passes({ ...ACME, ...EXPORT }, 12);
  await weir.passes({ remote_address: "192.0.2.1" }, 3);
  await weir.passes({ tenant: "pilot" }, 4);
  await weir.passes({ tenant: "close" }, 4);

  const [clock, day] = [/since \d\d:\d[05]$/, /since \w+ \d+, \d\d:00$/];
  for (const [window, since] of [["1h", clock], ["24h", day], ["5m", /since \d\d:\d\d:[03]0$/], ["30d", /since \w+ \d+, 00:00$/]]) {
    await button(window).click();
    await shows(page.locator(".subtitle"), since);
    await shows(page.locator(".total"), "23", "15", "8", "3");
    await shows(rows("Most refused"), "acme export hour 7", "192.0.2.1 — hour 1");
    await shows(rows("In shadow"), "pilot trial 3");
  }
  await shows(rows("Near a limit").filter({ hasText: "close" }), "close hour 80%");
  assert.equal(await card("Traffic").locator(".area").count(), 2);
  assert.ok(await card("Refusals").locator(".refused .column").first().isVisible());

  // The calls may lie on both sides of a step's end.
  let refused = 0;
  for (const key of ["End", "ArrowLeft"]) {
    await card("Refusals").locator("time-chart").press(key);
    refused += Number(await page.locator(".read-out strong").first().innerText());
  }
  assert.equal(refused, 8);
  await follow("acme");
  await shows(page.locator("h1"), "acme");
});

scenario("a client's page says why it is refused, and each remedy lets it in", async (weir, { page, card, rows, verdict, act }) => {
  const [meter, bar] = [card("Usage").locator(".meter").first(), card("Usage").locator(".bar rect").first()];
  await weir.passes(ACME, 2);
  await page.getByRole("combobox", { name: "Find a client" }).fill("ac");
  await page.getByRole("option", { name: "acme" }).click();
  await shows(verdict, "acme is not being refused.");
  await shows(meter, /^2 of 5 used Resets in \d/);
  assert.equal(await bar.getAttribute("width"), "40%");

  assert.equal(await weir.passes(ACME, 5), 3);
  await shows(verdict, "acme is being refused: the limit hour is used up.");
  await shows(rows("Refusals in the last hour"), "hour 2");
  await card("Refused calls").getByRole("button", { name: "Show the week" }).click();
  await shows(card("Refused calls").locator("header p"), "The last week");
  await shows(rows("Refused calls"), ...Array(2).fill(/^\d\d:\d\d:\d\d \w+ \d+ hour 5 of 5$/));
  assert.equal(await bar.getAttribute("width"), "100%");

  await act("Raise limit", { "New size": "8", Duration: "4h" });
  await shows(rows("Overrides"), /^hour 8\/hour In (4 h|3 h 5\d min) .* ticket 7 End$/);
  assert.equal(await weir.passes(ACME, 5), 3);
  await act("End override of hour for acme");
  await shows(meter, /^8 of 5 used/);

  await act("Reset usage");
  await shows(meter, "0 of 5 used");
  assert.equal(await weir.passes(ACME, 6), 5);

  await act("Change tier", { Tier: "pro" });
  await shows(verdict, "acme is not being refused now.");
  await shows(meter, /^5 of 50 used/);
  assert.equal(await weir.passes(ACME, 1), 1);
  await act("Reset all");
  await shows(card("Usage").locator(".meter"), "0 of 50 used", "0 of 1,000 used", /^14 of 100,000 used/);
});

scenario("blocks are made and ended for a client, an address and a tier", async (weir, { rows, verdict, visit, follow, act }) => {
  await visit("client?name=acme");
  await act("Block", { Endpoint: "export", Duration: "" });
  await shows(verdict, "acme is being refused on export: it is blocked.");
  assert.deepEqual([await weir.passes({ ...ACME, ...EXPORT }, 1), await weir.passes(ACME, 1)], [0, 1]);
  await act("Unblock");
  assert.equal(await weir.passes({ ...ACME, ...EXPORT }, 1), 1);

  await follow("Exceptions");
  await act("Block a tier", { Tier: "free", Duration: "1d" });
  await act("Block a client", { Client: "192.0.2.1" });
  await shows(rows("Blocks"), /^192\.0\.2\.1 All endpoints In /, /^tier free All endpoints In /);
  assert.deepEqual([await weir.passes(ACME, 1), await weir.passes({ remote_address: "192.0.2.1" }, 1)], [0, 0]);
  await act("Unblock tier:free on all endpoints");
  assert.equal(await weir.passes(ACME, 1), 1);

  await visit("client?name=203.0.113.7");
  await shows(verdict, "203.0.113.7 is being refused: it is on the deny list.");
});

scenario("a tenant is added, given settings and a key, and removed", async (weir, { page, card, follow, act }) => {
  await follow("Tenants");
  await act("Add tenant", { Name: "globex", Tier: "pro" });
  await act("Edit time zone", { "Time zone": "asia/tokyo" });
  await act("Edit billing day", { "Day of the month": "15" });
  await shows(card("Settings").locator("li"), "Tier pro Directory Edit", "Time zone Asia/Tokyo Directory Edit", "Billing day 15 Directory Edit");

  await act("Add key", { "API key": "k-globex" });
  assert.equal(await weir.passes({ api_key: "k-globex" }, 6), 6);
  assert.doesNotMatch(await page.content(), /k-globex/);
  await act(await card("API keys").getByRole("button", { name: "Revoke" }).getAttribute("aria-label"));
  assert.equal(await weir.passes({ api_key: "k-globex" }, 6), 2);

  await act("Remove tenant");
  await follow("Tenants");
  await shows(page.locator("tbody tr"), "acme free Policy file");
});

scenario("a mistake is explained in its dialog, which keeps what was typed", async (weir, tab) => {
  await tab.visit("client?name=acme");
  await tab.button("Override hour").click();
  await tab.submit({ "New size": "lots", Reason: "ticket 7" });
  await shows(tab.dialog.getByRole("alert"), /^lots is not a rate/);
  await expectStatus(tab, 400);
  await tab.submit({ "New size": "9" });
  await shows(tab.page.locator(".toast"), /^For acme, hour is 9\/hour until \w+ \d+, \d\d:\d\d, then 5\/hour\.$/);
  assert.deepEqual((await weir.api("GET audit")).map(({ reason }) => reason), ["ticket 7"]);
});

scenario("the tenants and the audit log are paged and filtered", async (weir, { page, button, follow }) => {
  const [rows, pager] = [page.locator("tbody tr"), page.locator(".pager [role=status]")];
  for (let number = 10; number < 40; number++) await weir.api(`PATCH tenants/t${number}`, { tier: "free" });
  await weir.api("PATCH tenants/t39", { tier: "pro", reason: "paid" });

  await follow("Tenants");
  await button("Next").click();
  await shows(pager, "26–31 of 31 tenants");
  await page.getByLabel("Filter by tier").selectOption("pro");
  await shows(rows, "t39 pro Directory");

  await follow("Audit log");
  await shows(rows.first(), /^\w+ \d+, \d\d:\d\d by local t39 Tenant set paid tier was free now pro$/);
  await button("Older").click();
  await shows(pager, "Changes 26–31, newest first");
  await page.getByRole("searchbox").fill("t39");
  await shows(pager, "Changes 1–2, newest first");
});

scenario("the policy reads as sentences, and a tier that it loses is reported", async (weir, { page, card, follow }) => {
  await follow("Policy");
  await shows(card("Tier pro").locator(".rule"), "hour 50 in any hour", "monthly A quota of 1,000 per month");
  await shows(card("Tier free").locator(".badge"), "Default tier");
  await shows(card("Shared").locator(".rule"), "pool 100,000 in any hour, across all clients");

  await weir.api("PATCH tenants/globex", { tier: "pro" });
  await weir.write("weir.yaml", POLICY.replace("pro:", "gold:"));
  await weir.passes(ACME, 1);
  await follow("Overview");
  await shows(page.locator(".notice"), /^1 tenant has tier pro, which the policy no longer has/);
});

scenario("a read-only token sees every page and no action", async (weir, tab) => {
  const { page, button, visit } = tab;
  async function signIn(token) {
    await page.getByLabel("Admin token").fill(token);
    await button("Sign in").click();
  }
  await weir.passes(ACME, 6);
  await weir.api("POST block", { client: "acme", endpoint: "export" }, "full-secret-of-16");
  await weir.api("PUT tenants/acme/overrides/hour", { value: 4 }, "full-secret-of-16");

  await signIn("wrong");
  await shows(page.getByRole("alert"), "The admin token is missing or wrong");
  await expectStatus(tab, 401);
  await signIn("read-secret-of-16");
  await shows(page.locator(".account"), "viewer Read only");
  for (const [route, title] of Object.entries(PAGES)) {
    await visit(route);
    await shows(page.locator("h1"), title);
    assert.equal(await page.locator("[aria-haspopup=dialog]").count(), 0, route);
  }
  await button("Sign out").click();
  await signIn("full-secret-of-16");
  await button("Reset usage").and(page.locator("[aria-haspopup=dialog]")).waitFor();
}, { files: { tokens: "support full full-secret-of-16\nviewer read read-secret-of-16\n" }, flags: ["--admin-tokens", "tokens"] });

scenario("markup in a name or a reason stays text", async (weir, { page, rows, verdict, follow, act }) => {
  const name = `<img src=x onerror="alert(1)"></a>&amp;#?/%`;
  const reason = "<b>bold</b>";
  async function staysText(...texts) {
    for (const text of texts) await page.getByText(text, { exact: true }).first().waitFor();
    assert.equal(await page.locator("main img, main b").count(), 0);
  }
  await weir.passes({ tenant: name }, 6);
  await shows(rows("Most refused"), `${name} hour 1`);
  await follow(name);
  await shows(verdict, `${name} is being refused: the limit hour is used up.`);
  assert.equal(await page.title(), `${name} · Weir`);
  await act("Change tier", { Tier: "pro" });
  await act("Block", { Reason: reason });
  await staysText(name, reason);
  for (const [title, ...texts] of [["Tenants", name], ["Exceptions", name, reason], ["Audit log", name, reason]]) {
    await follow(title);
    await shows(page.locator("h1"), title);
    await staysText(...texts);
  }
});

scenario("a domain in envoyproxy/ratelimit's format has its overview and policy", async (weir, { page, rows, follow }) => {
  await weir.passes({ user: "u" }, 2, "legacy");
  await page.getByLabel("Domain").selectOption("legacy");
  await shows(page.getByRole("navigation").getByRole("link"), "Overview", "Policy", "Health");
  await shows(rows("Most refused"), /user.* 2$/);
  await follow("Policy");
  await shows(page.locator(".rule"), /0 per hour/);
}, {
  files: { "legacy.yaml": "domain: legacy\ndescriptors: [{ key: user, rate_limit: { unit: hour, requests_per_unit: 0 } }]" },
  flags: ["--policy", "."],
});

scenario("every page fits a phone", async (weir, { page, visit, rows }) => {
  const name = "a-long-name-".repeat(20);
  await weir.passes({ tenant: name, ...EXPORT }, 6);
  await weir.api(`PATCH tenants/${name}`, { tier: "free", reason: name });
  await weir.api("POST block", { client: name, reason: name });
  await rows("Most refused").waitFor();
  for (const [route, title] of Object.entries({ ...PAGES, [`client?name=${name}`]: name })) {
    await visit(route);
    await shows(page.locator("h1"), title);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360, route);
  }
}, { tabOptions: { viewport: { width: 360, height: 740 }, colorScheme: "dark" } });

scenario("when Weir goes away, the page stays and says that it is stale", async (weir, { page, problems }) => {
  await shows(page.locator("h1"), "Overview");
  await weir.stop();
  await shows(page.getByRole("alert"), /^What you see may be out of date\. Weir did not answer/);
  await shows(page.locator("h1"), "Overview");
  await page.close();
  assert.deepEqual(problems.splice(0).filter((problem) => !problem.includes("net::ERR_")), []);
});
