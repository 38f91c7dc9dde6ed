// The console over TLS, behind a proxy's path prefix, on a Redis Cluster, and in one of several regions.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { join } from "node:path";

import { ACME, scenario } from "./scenario.mjs";
import { inFolder, run, startCluster, startProxy, startRedis } from "./servers.mjs";
import { shows } from "./tab.mjs";

/** Finds a refused client, lets it in, and reads the change in the audit log. */
async function supportAClient(weir, { page, rows, verdict, search, follow, act }) {
  assert.equal(await weir.passes(ACME, 7), 5);
  await shows(rows("Most refused"), "acme hour 2");
  await search.fill("k-acme");
  await search.press("Enter");
  await shows(verdict, "acme is being refused: the limit hour is used up.");
  await act("Change tier", { Tier: "pro" });
  await shows(verdict, "acme is not being refused now.");
  assert.equal(await weir.passes(ACME, 1), 1);
  await follow("Audit log");
  await shows(page.locator("tbody tr"), /acme Tenant set ticket 7/);
  await follow("Health");
  await shows(page.locator(".empty strong"), "Nothing is amiss");
}

const certificate = (test) =>
  inFolder(test, async (folder) => {
    const words = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=weir -keyout key -out cert";
    await run("openssl", words.split(" "), { cwd: folder });
    return { cert: await readFile(join(folder, "cert")), key: await readFile(join(folder, "key")) };
  });

scenario("over TLS", async (weir, tab) => {
  await supportAClient(weir, tab);
  assert.match(tab.page.url(), /^https:/);
}, { files: certificate, flags: ["--tls-cert", "cert", "--tls-key", "key", "--tls-on", "admin"], tabOptions: { ignoreHTTPSErrors: true } });

scenario("behind a path prefix of nginx", async (weir, tab) => {
  await supportAClient(weir, tab);
  assert.match(tab.page.url(), /\/tools\/weir\/#\/health$/);
}, { front: (test, origin) => startProxy(test, origin, "/tools/weir") });

scenario("on a Cluster", async (weir, tab) => {
  await supportAClient(weir, tab);
  await shows(tab.page.getByText("Store:"), "Store: Redis Cluster");
}, { store: startCluster, flags: ["--redis-timeout", "20s"] });

scenario("in a region whose peer is not heard, the figures say what they lack", async (weir, { page, card, rows, visit, follow }) => {
  await shows(page.getByText("Region:"), "Region: eu");
  await shows(page.locator(".alerts"), /^The figures here lack region us, which cannot be heard\./);
  assert.equal(await weir.passes(ACME, 2), 2);
  await visit("client?name=acme");
  await shows(card("Usage by day").locator("header p"), "2 requests in 30 days, by the calendar of UTC, without region us");
  await follow("Health");
  await shows(rows("Other regions"), /^us Never heard Unknown \d/);
}, { store: startRedis, flags: async (test) => ["--redis-timeout", "20s", "--region", "eu", "--peer", `us=${(await startRedis(test)).url}`] });
