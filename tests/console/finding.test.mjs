// Finding a customer by a name, a part of one, or an API key.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";

import { ACME, scenario } from "./scenario.mjs";
import { shows } from "./tab.mjs";

const HASH = `sha256:${createHash("sha256").update("k-acme").digest("hex")}`;

scenario("a pasted key leads to its tenant, stands nowhere, and can be revoked", async (weir, { page, search, verdict, toast, visit, follow, act }) => {
  const seen = [];
  page.on("request", (request) => seen.push(request.url()));
  page.on("framenavigated", () => seen.push(page.url()));
  await weir.passes(ACME, 6);
  for (const pasted of ["k-acme", " Bearer k-acme ", HASH]) {
    await follow("Overview");
    await shows(page.locator("h1"), "Overview");
    await search.fill(pasted);
    await search.press("Enter");
    await shows(verdict, "acme is being refused: the limit hour is used up.");
    assert.equal(await page.title(), "acme · Weir");
  }
  await follow("Tenants");
  await page.getByRole("searchbox").fill("k-acme");
  await page.waitForURL(/search=acme$/);
  await search.fill("k-of-nobody");
  await search.press("Enter");
  await shows(page.getByRole("listbox").getByRole("status"), "No client has this name or key.");
  await search.press("Enter");
  await act("Revoke a key", { "API key": "k-acme" });
  await shows(toast, /^Calls with this key no longer count as those of acme\./);
  assert.equal(await weir.passes({ api_key: "k-acme" }, 3), 2);
  await search.fill("k-acme");
  await shows(page.getByRole("listbox").locator("li"), "acme Has revoked this key");
  await search.press("Enter");
  await shows(verdict, "acme no longer has this key: it is revoked.");
  assert.deepEqual(seen.filter((url) => /k-acme|k-of-nobody|sha256/.test(url)), []);

  await visit("client?name=k-acme");
  await page.waitForURL(/name=acme&revoked=\w{12}$/);
  await page.reload();
  await shows(verdict, "acme no longer has this key: it is revoked.");
  assert.doesNotMatch(await page.content(), /k-acme/);
});

scenario("a name in another case or in part leads to its tenant, and an unknown one is not green", async (weir, { page, search, card, verdict, button, visit }) => {
  await weir.api("PATCH tenants/globex", { tier: "pro" });
  await search.fill("Acme");
  await search.press("Enter");
  await shows(page.locator("h1"), "acme");
  for (const typed of ["glob", "glbex"]) {
    await search.fill(typed);
    await shows(page.getByRole("listbox").locator("li"), "Did you mean one of these?", "globex pro", `${typed} Open as an unlisted tenant`);
  }
  await search.press("Enter");
  await shows(page.locator("h1"), "globex");

  await visit("client?name=Acme");
  await shows(verdict, "Acme is not a tenant that Weir knows.");
  await shows(card("Verdict").getByRole("link"), "acme");
  assert.match(await card("Verdict").getAttribute("class"), /neutral/);
  assert.equal(await button("Edit tier").count(), 0);

  await weir.passes({ tenant: "ACME" }, 1);
  await search.fill("ACME");
  await search.press("Enter");
  await shows(verdict, "ACME is not being refused.");
});

scenario("filters pass over accents, and search all of the audit log and the exceptions", async (weir, { page, button, card, rows, follow }) => {
  const [filter, lines] = [page.getByRole("searchbox"), page.locator("tbody tr")];
  await weir.api(`PATCH tenants/${encodeURIComponent("Café Müller")}`, { tier: "pro", reason: "invoice 1042" });
  await weir.api("POST block", { tier: "free", endpoint: "export" });
  await weir.api("POST import", `tenant,limits\n${Array.from({ length: 800 }, (_, number) => `t${1000 + number},hour=9`).join("\n")}`);

  await follow("Tenants");
  await filter.fill("muller");
  await shows(lines, "Café Müller pro Directory");

  await follow("Audit log");
  await shows(page.locator("h1"), "Audit log");
  for (const [typed, line] of [["tier free", /tier free Blocked/], ["INVOICE local", /Café Müller Tenant set invoice 1042/]]) {
    await filter.fill(typed);
    await shows(lines, line);
  }
  await filter.fill("local");
  await shows(page.locator(".pager [role=status]"), "Changes 1–25, newest first");

  await follow("Exceptions");
  for (let first = 1; first < 751; first += 50) {
    await shows(card("Overrides").getByRole("status"), `${first}–${first + 49} of 800`);
    await button("Next").click();
  }
  await shows(rows("Overrides").last(), /^t1799 hour 9\/hour Never/);
  await filter.fill("t1650");
  await shows(rows("Overrides"), /^t1650 hour/);
});
