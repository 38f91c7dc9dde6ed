// The verdict on a client says what the service would do with its next call.

import assert from "node:assert/strict";

import { ACME, EXPORT, POLICY, expectOutage, scenario } from "./scenario.mjs";
import { startRedis } from "./servers.mjs";
import { shows } from "./tab.mjs";

const AMOUNTS = `domain: api
endpoints: { export: POST /export }
limits:
  daily: { quota: 100/day, cost: { export: 30 } }
  tokens: { quota: 1000/day, meter: tokens }
  each-user: { rate: 2/hour, per: [user], match: { user: "*" } }
deny: { addresses: [203.0.113.7] }
`;

scenario("calls that are too large, or from a denied address, are told with their cause and end", async (weir, { card, verdict, visit, act }) => {
  const detail = card("Verdict").locator("p").first();
  const untilMidnight = "Such a call can pass in 1[12] h.*, at Mar 11, 00:00\\.$";
  assert.equal(await weir.passes({ tenant: "costly", ...EXPORT }, 4), 3);
  await visit("client?name=costly");
  await shows(verdict, "costly is being refused: the limit daily has too little left.");
  await shows(detail, RegExp(`A call asks for 30, with 10 left\\. ${untilMidnight}`));

  assert.equal(await weir.passes({ tenant: "wordy", meter: "tokens", hits: 600 }, 2), 1);
  await visit("client?name=wordy");
  await shows(verdict, "wordy is being refused: the limit tokens has too little left.");
  await shows(detail, RegExp(`A call asks for 600 tokens, with 400 left\\. ${untilMidnight}`));

  await weir.api("PATCH tenants/team", {});
  assert.equal(await weir.passes({ tenant: "team", user: "ann" }, 3), 2);
  await visit("client?name=team");
  await shows(verdict, "team is being refused for some user: the limit each-user is used up.");
  await act("Raise limit", { "New size": "3" });
  await shows(verdict, "team is not being refused now.");
  assert.equal(await weir.passes({ tenant: "team", user: "ann" }, 1), 1);

  assert.equal(await weir.passes({ tenant: "roaming", remote_address: "203.0.113.7" }, 1), 0);
  await visit("client?name=roaming");
  await shows(verdict, "roaming is being refused from 203.0.113.7: that address is on the deny list.");

  await weir.api("POST block", { client: "192.0.2.9" });
  assert.equal(await weir.passes({ tenant: "moved", remote_address: "192.0.2.9" }, 1), 0);
  await visit("client?name=moved");
  await shows(verdict, "moved is being refused from 192.0.2.9: that address is blocked.");
  await act("Unblock");
  await shows(verdict, "moved is not being refused now.");

  await weir.setDate("2027-03-10T12:20:00Z");
  await visit("client?name=roaming");
  await shows(verdict, /^roaming had a call refused from 203\.0\.113\.7 (19|20) min.* ago: that address is on the deny list\.$/);
  assert.match(await card("Verdict").getAttribute("class"), /warning/);
}, { policy: AMOUNTS, date: "2027-03-10T12:00:00Z" });

scenario("a network is shown with its own limits, and can be reset", async (weir, { card, verdict, visit, act }) => {
  for (const host of [1, 2]) await weir.passes({ remote_address: `198.51.100.${host}` }, 1);
  await visit(`client?name=${encodeURIComponent("198.51.100.0/24")}`);
  await shows(verdict, /^198\.51\.100\.0\/24 is being refused.*: the shared limit networks is used up\.$/);
  assert.deepEqual(await card("Usage").locator("h3").allTextContents(), ["networks"]);
  await act("Reset networks");
  await shows(card("Usage").locator(".meter"), /^0 of 1 used/);
}, { policy: "domain: api\nlimits: { own: 9/hour }\nshared: { networks: { rate: 1/hour, per: [remote_address/24] } }" });

scenario("a tier that calls bring counts, and the allow list spares a tenant its tier's block", async (weir, { card, verdict, button, visit }) => {
  assert.equal(await weir.passes({ tenant: "guest", tier: "pro" }, 30), 30);
  await visit("client?name=guest");
  await shows(verdict, "guest is not being refused.");
  await shows(card("Usage").locator(".meter").first(), /^30 of 50 used/);
  await shows(card("Settings").locator("li").first(), "Tier pro Its latest call Edit");

  await weir.api("POST block", { tier: "free" });
  assert.equal(await weir.passes({ tenant: "monitor" }, 9), 9);
  await visit("client?name=monitor");
  await shows(verdict, "monitor is not being refused.");
  assert.deepEqual([await button("Unblock").count(), await card("Blocks").count()], [0, 0]);
  await visit("client?name=acme");
  await shows(verdict, "acme is being refused: tier free is blocked.");
}, { policy: `${POLICY}allow: { tenants: [monitor] }` });

scenario("a cooldown is named, and only a reset is offered", async (weir, { card, verdict, visit, act }) => {
  assert.equal(await weir.passes(ACME, 4), 3);
  await weir.setDate("2027-03-10T12:05:00Z");
  await visit("client?name=acme");
  await shows(verdict, "acme is being refused: the limit tries has put it in a cooldown.");
  await shows(card("Usage").locator(".badge.bad"), "In a cooldown");
  await shows(card("Usage").locator(".meter"), "0 of 3 used");
  await shows(card("Verdict").getByRole("button"), "Reset usage");
  await act("Reset usage");
  assert.equal(await weir.passes(ACME, 1), 1);
}, { policy: "domain: api\nlimits: { tries: { rate: 3/min, cooldown: 1h } }\ntenants: { acme: { keys: [k] } }", date: "2027-03-10T12:00:00Z" });

scenario("without Redis a client cannot be read, and calls made meanwhile are counted later", async (weir, tab) => {
  const { page, card, rows, verdict, visit } = tab;
  assert.equal(await weir.passes(ACME, 7), 5);
  await shows(page.locator(".total"), "7", "5", "2", "0");
  await weir.redis.stop();
  await visit("client?name=acme");
  await shows(verdict, "acme cannot be checked now.");
  await shows(card("Refusals in the last hour").locator(".empty-line"), "Its refusals cannot be read now.");
  await shows(card("Usage").locator(".notice"), "What it has used cannot be read now.");
  await shows(page.locator(".live"));

  assert.equal(await weir.passes(ACME, 4), 0);
  assert.equal(await weir.passes({ tenant: "newcomer" }, 6), 5);
  // The next refresh comes after the replica has tried to report those calls.
  await page.waitForResponse(/api\/clients/);
  await weir.redis.start();
  await visit("overview");
  await shows(page.locator(".total"), "17", "10", "7", "0");
  await shows(rows("Most refused"), "acme hour 6", "newcomer hour 1");
  expectOutage(tab);
}, { store: startRedis });

scenario("a preview of another tier is marked, and changes neither the verdict nor the settings", async (weir, { page, card, verdict, visit }) => {
  await weir.passes({ tenant: "guest" }, 6);
  await visit("client?name=guest");
  await page.getByLabel("Preview tier").selectOption("pro");
  await shows(card("Usage").locator(".notice"), "This is a preview of tier pro. Its calls are not held to it now.");
  await shows(card("Usage").locator(".meter").first(), /^5 of 50 used/);
  await shows(verdict, "guest is being refused: the limit hour is used up.");
  await shows(card("Settings").locator("li").first(), "Tier free Domain default Edit");
  await shows(page.locator(".subtitle .badge"), "free");
});
