// A limit with `per` shows its usage by value, and each value can be given its own size.

import assert from "node:assert/strict";

import { scenario } from "./scenario.mjs";
import { shows } from "./tab.mjs";

const PROJECTS = `domain: api
limits: { budget: { quota: 100/month, per: [project] } }
tenants: { acme: {} }
`;

scenario("a project that was last used three weeks ago is listed, and can be capped", async (weir, { page, verdict, visit, act, button, rows, card, refresh }) => {
  const values = page.getByRole("list", { name: "Usage of budget by value" }).getByRole("listitem");
  assert.equal(await weir.passes({ tenant: "acme", project: "<b>old</b>", hits: 60 }, 1), 1);
  await visit("client?name=acme");
  await shows(values, /^project=<b>old<\/b> Override 60 of 100 used/);

  await weir.setDate("2027-03-23T12:00:00Z");
  await act("Add key", { "API key": "k-web", Attributes: "project=web" });
  await shows(card("API keys").getByRole("listitem"), /project=web/);
  assert.equal(await weir.passes({ api_key: "k-web", hits: 20 }, 1), 1);
  await act("Override budget where project=web", { "New size": "20", Duration: "" });
  await shows(values, /^project=web Overridden Used up Override 20 of 20 used/, /60 of 100 used/);
  await shows(verdict, "acme is being refused for some project: the limit budget is used up.");
  await shows(rows("Overrides"), /^budget project=web 20\/month/);
  await act("End override of budget where project=web for acme");
  await shows(values, /60 of 100 used/, /20 of 100 used/);

  for (let number = 0; number < 10; number++) await weir.passes({ tenant: "acme", project: `p${number}` }, 1);
  await refresh();
  await button("Show more values of budget").click();
  await values.nth(11).waitFor();
}, { policy: PROJECTS, date: "2027-03-02T12:00:00Z" });
