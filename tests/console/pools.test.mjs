// Pools that shrink or are overridden.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

import { ACME, scenario } from "./scenario.mjs";
import { eventually, shows } from "./tab.mjs";

const POLICY = `domain: api
shared:
  backend: { rate: 10000/s, adapt: { errors: 5%, floor: 20% } }
  models: { rate: 50/hour, per: [model] }
`;

/** Reports errors until `look` has finished, since a pool with no reports returns to its full size. */
async function whileTheBackendFails(weir, look) {
  let isLooking = true;
  async function fail() {
    for (let lease = 1; isLooking; lease++) {
      await weir.passes({ ...ACME, lease: String(lease) }, 1);
      await weir.passes({ ...ACME, release: String(lease), status: "503" }, 1);
      if (lease % 30 === 0) await sleep(300);
    }
  }
  await Promise.all([fail(), look().finally(() => (isLooking = false))]);
}

scenario("a pool shows that it has shrunk, and its override is made, listed and ended", async (weir, { page, card, rows, refresh, visit, follow, act }) => {
  const pools = card("Pools").getByRole("listitem");
  const perModel = /^models Override 50 in any hour[^.]*$/;
  await shows(pools, /^backend Override 10,000 .* 10,000\/second, its full size 0 used$/, perModel);

  await act("Override backend", { "New size": "5000" });
  await shows(pools, /^backend Overridden .* The policy has 10,000\/second\. 5,000\/second, its full size/, perModel);

  await whileTheBackendFails(weir, async () => {
    await eventually(async () => assert.equal((await weir.api("GET pools"))[0].size, 1000));
    await refresh();
    await shows(pools, /^backend Overridden Shrunk .* 1,000\/second of its full 5,000\/second/, perModel);
    await visit("client?name=acme");
    await shows(card("Usage").getByText("Shrunk"), "Shrunk to 1,000/second");
  });

  await weir.api("PUT pools/models/override", { value: 7, where: "model=large" });
  await follow("Exceptions");
  await shows(rows("Overrides"), /^All clients \(shared\) backend 5,000\/second In /, /^All clients \(shared\) models model=large 7\/hour Never/);
  await act("End override of models where model=large for all clients");
  await act("End override of backend for all clients");
  await shows(card("Overrides").locator(".empty strong"), "No overrides");
  assert.equal((await weir.api("GET pools"))[0].full_size, 10000);
  await follow("Audit log");
  await shows(page.locator("tbody tr").first(), /All clients \(shared\) Override ended ticket 7/);
}, { policy: POLICY });
