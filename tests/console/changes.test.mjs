// Each change does what its dialog says, and its answer says what holds afterwards.

import assert from "node:assert/strict";

import { ACME, EXPORT, expectStatus, scenario } from "./scenario.mjs";
import { shows } from "./tab.mjs";

const date = "2027-03-10T12:00:00Z";

scenario("an override or a block may last any time, and a shorter block leaves a longer one", async (weir, { rows, toast, dialog, button, submit, visit, act }) => {
  await visit("client?name=acme");
  await act("Override hour", { "New size": "9", Duration: "2h" });
  await shows(toast, "For acme, hour is 9/hour until Mar 10, 14:00, then 5/hour.");
  await act("Block", { Duration: "10 minutes" });
  await shows(toast, "acme is blocked until Mar 10, 12:10.");
  await shows(rows("Blocks"), /^acme All endpoints In (10 min|9 min \d+ s) Mar 10, 12:10/);

  await button("Block").click();
  await submit({ Duration: "1s", Reason: "again" });
  await shows(dialog.locator("p"), "acme is blocked until Mar 10, 12:10.", /^A longer block is in force, and stays/);
}, { date });

scenario("ending the block of all endpoints leaves the tier's other blocks", async (weir, { rows, toast, follow, act }) => {
  await weir.api("POST block", { tier: "free", endpoint: "export" });
  await weir.api("POST block", { tier: "free", for: "1h" });
  await follow("Exceptions");
  await act("Unblock tier:free on all endpoints");
  await shows(toast, "Tier free is blocked on export with no end.");
  await shows(rows("Blocks"), /^tier free export Never/);
  assert.deepEqual([await weir.passes(ACME, 1), await weir.passes({ ...ACME, ...EXPORT }, 1)], [1, 0]);
});

scenario("a tenant that exists is not added again", async (weir, tab) => {
  await weir.api("PATCH tenants/globex", { tier: "pro" });
  await tab.follow("Tenants");
  await tab.button("Add tenant").click();
  for (const name of ["globex", "acme"]) {
    await tab.submit({ Name: name, Tier: "free", Reason: "ticket 7" });
    await shows(tab.dialog.getByRole("alert"), `Tenant ${name} exists already`);
    await expectStatus(tab, 409);
  }
  assert.equal((await weir.api("GET clients/globex")).tier.value, "pro");
});

scenario("a block of a mistyped name gets a warning", async (weir, { dialog, button, submit, follow }) => {
  await follow("Exceptions");
  await button("Block a client").click();
  await submit({ Client: "acmee", Reason: "abuse" });
  await shows(dialog.getByRole("alert"), "Neither the policy nor the directory lists acmee; check its spelling and letter case.");
  await button("Close").click();
  await dialog.waitFor({ state: "detached" });
});

scenario("a lasting override under a temporary one is told as what holds now and later", async (weir, { rows, toast, visit, act }) => {
  await weir.api("PUT tenants/acme/overrides/hour", { value: 20, for: "1h" });
  await visit("client?name=acme");
  await act("Override hour", { "New size": "8", Duration: "" });
  await shows(toast, "For acme, hour is 20/hour until Mar 10, 13:00, then 8/hour.");
  await shows(rows("Overrides"), /^hour 8\/hour After the temporary one Never/, /^hour 20\/hour In /);

  await act("Edit tier", { Tier: "pro" });
  await shows(toast, /^acme is in tier pro\. Its override of hour to 8\/hour has ended.* to 20\/hour has ended/);
}, { date });

scenario("what cannot be done has no button: removing the policy's tenant, or cancelling a save", async (weir, { page, dialog, toast, button, submit, visit }) => {
  await visit("client?name=acme");
  await button("Block").waitFor();
  assert.equal(await button("Remove tenant").count(), 0);

  let letThrough;
  const held = new Promise((resolve) => (letThrough = resolve));
  await page.route("**/api/block*", async (route) => route.continue(await held));
  await button("Block").click();
  await submit({ Reason: "abuse" });
  await shows(dialog.getByRole("button"), "Saving…");
  for (let times = 0; times < 3; times++) await page.keyboard.press("Escape");
  assert.ok(await dialog.isVisible());
  letThrough();
  await shows(toast, /^acme is blocked until/);
  assert.equal(await button("Remove tenant").count(), 0);
});

scenario("a client is found, raised and blocked with the keyboard alone", async (weir, { page, dialog, toast, verdict }) => {
  const { keyboard } = page;
  const focused = () => page.evaluate(() => document.activeElement.ariaLabel ?? document.activeElement.labels?.[0]?.innerText ?? document.activeElement.innerText);
  async function tabTo(name) {
    for (let presses = 0; (await focused()) !== name; presses++) {
      assert.ok(presses < 40, `Tab does not reach ${name}`);
      await keyboard.press("Tab");
    }
  }
  await weir.passes(ACME, 6);
  await shows(page.locator("h1"), "Overview");
  await keyboard.press("/");
  await keyboard.type("acm");
  await page.getByRole("option", { name: "acme" }).waitFor();
  for (const key of ["ArrowDown", "ArrowUp", "Enter"]) await keyboard.press(key);
  await shows(verdict, "acme is being refused: the limit hour is used up.");

  await tabTo("Block");
  await keyboard.press("Enter");
  await dialog.waitFor();
  await keyboard.press("Escape");
  await dialog.waitFor({ state: "detached" });
  assert.equal(await focused(), "Block");

  await tabTo("Raise limit");
  await keyboard.press("Space");
  assert.equal(await focused(), "New size");
  await keyboard.type("9");
  await tabTo("Reason");
  await keyboard.type("ticket 7");
  await keyboard.press("Enter");
  await shows(toast, /^For acme, hour is 9\/hour until/);
  await dialog.waitFor({ state: "detached" });
  assert.ok(await page.evaluate(() => Boolean(document.activeElement.closest("main"))));
  assert.equal(await weir.passes(ACME, 1), 1);
});
