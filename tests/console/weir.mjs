// A Weir of the test's own, on free ports of loopback.

import assert from "node:assert/strict";
import { readFile, rename, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";

import { inFolder, run } from "./servers.mjs";

const ANY_PORT = "127.0.0.1:0";
const CLOCK_FILE = "clock";

export function program() {
  assert.ok(process.env.WEIR, "set WEIR to the binary's path, such as target/debug/weir");
  return resolve(process.env.WEIR);
}

/** The variables under which libfaketime moves a program's date by what a file says. */
async function movableClock(folder) {
  const library = (await run("faketime", ["-m", "-f", "+0", "printenv", "LD_PRELOAD"])).stdout.trim();
  return { LD_PRELOAD: library, FAKETIME_TIMESTAMP_FILE: join(folder, CLOCK_FILE), FAKETIME_NO_CACHE: "1", FAKETIME_DONT_FAKE_MONOTONIC: "1" };
}

/**
 * `files` go into its folder, which is also its home. With a `date`, its clock starts there, and
 * `setDate` moves it. It is stopped when the test ends.
 */
export const startWeir = (test, { files, flags = [], date }) =>
  inFolder(test, async (folder, launch) => {
    async function write(name, text) {
      await writeFile(join(folder, ".new"), text);
      await rename(join(folder, ".new"), join(folder, name));
    }
    const setDate = (to) => write(CLOCK_FILE, Math.ceil((Date.parse(to) - Date.now()) / 1000).toLocaleString("en", { signDisplay: "always", useGrouping: false }));
    for (const [name, text] of Object.entries(files)) await write(name, text);
    if (date) await setDate(date);

    const ports = { WEIR_GRPC: ANY_PORT, WEIR_HTTP: ANY_PORT, WEIR_ADMIN: ANY_PORT };
    const env = { HOME: folder, WEIR_LOG_FORMAT: "json", ...ports, ...(date && (await movableClock(folder))) };
    const { child, closed, stop } = launch(program(), ["serve", ...flags], { env, stdio: ["ignore", "ignore", "pipe"] });
    const serving = await new Promise((found, fail) => {
      const log = [];
      createInterface(child.stderr).on("line", (line) => {
        log.push(line);
        if (line.includes('"message":"serving"')) found(JSON.parse(line));
      });
      closed.then(() => fail(new Error(`Weir stopped:\n${log.join("\n")}`)), fail);
    });

    const origin = `${flags.includes("--tls-cert") ? "https" : "http"}://${serving.admin}`;
    const localToken = serving.console && (await readFile(join(folder, `.local/state/weir/${serving.admin}.token`), "utf8"));

    /** How many of so many calls are allowed. Among the attributes, `hits` is what a call asks for. */
    async function passes({ hits, ...attributes }, calls, domain = "api") {
      const entries = Object.entries(attributes).map(([key, value]) => ({ key, value }));
      const body = JSON.stringify({ domain, descriptors: [{ entries }], hitsAddend: hits });
      let allowed = 0;
      for (let call = 0; call < calls; call++) {
        const response = await fetch(`http://${serving.http}/json`, { method: "POST", body });
        assert.ok([200, 429].includes(response.status), await response.text());
        allowed += Number(response.ok);
      }
      return allowed;
    }

    /** A call like `PATCH tenants/acme`. A body that is text goes as it is. */
    async function api(line, body, token = localToken) {
      const [method, path] = line.split(" ");
      const headers = { Authorization: `Bearer ${token}` };
      const response = await fetch(`${origin}/api/${path}`, { method, headers, body: typeof body === "string" ? body : JSON.stringify(body) });
      const text = await response.text();
      assert.equal(response.status, 200, `${line}: ${text}`);
      return JSON.parse(text.trim().split("\n").at(-1));
    }

    return { origin, token: localToken, passes, api, write, setDate, stop };
  });
