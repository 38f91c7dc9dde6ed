// The console shows amounts of money as money, and adds credits.

import assert from "node:assert/strict";

import { scenario } from "./scenario.mjs";
import { shows } from "./tab.mjs";

const MONEY = `domain: api
meters:
  usd: { symbol: $, by: model, prices: { "large-*": { output: 75/1M }, "*": { output: 15/1M } } }
limits:
  budget: { quota: $5/month, meter: usd, soft: true }
  credits: { balance: usd }
tenants: { acme: }
`;

scenario("an empty balance is credited from its verdict, and usage and prices read as money", async (weir, { card, verdict, visit, act }) => {
  const call = { tenant: "acme", model: "large-1", meter: "output", hits: 100_000 };
  await visit("client?name=acme");
  await shows(verdict, "acme is being refused: the limit credits is used up.");
  await act("Add credit", { Amount: "$10", ID: "invoice-1" });
  await shows(verdict, "acme is not being refused.");

  assert.equal(await weir.passes(call, 2), 1);
  await shows(card("Usage").locator(".meter"), "$7.50 of $10 used $2.50 left", /^\$7\.50 of \$5 used \$2\.50 over · Resets in /);
  await visit("policy");
  await shows(card("Prices").locator("dd"), "$75 for 1M output, when model is large-*", "$15 for 1M output, when model is *");
}, { policy: MONEY });
