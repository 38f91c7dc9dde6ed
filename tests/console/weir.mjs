// A Weir of the test's own, on free ports of loopback.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";

const ANY_PORT = "127.0.0.1:0";

/** `files` go into its folder, which is also its home. It is stopped when the test ends. */
export async function startWeir(test, files, flags = []) {
  assert.ok(process.env.WEIR, "set WEIR to the binary's path, such as target/debug/weir");
  const folder = await mkdtemp(join(tmpdir(), "weir-console-"));
  const write = (name, text) => writeFile(join(folder, name), text);
  await Promise.all(Object.entries(files).map(([name, text]) => write(name, text)));

  const env = { HOME: folder, WEIR_LOG_FORMAT: "json", WEIR_GRPC: ANY_PORT, WEIR_HTTP: ANY_PORT, WEIR_ADMIN: ANY_PORT };
  const child = spawn(resolve(process.env.WEIR), ["serve", ...flags], { cwd: folder, env, stdio: ["ignore", "ignore", "pipe"] });
  const closed = once(child, "close");
  async function stop() {
    child.kill("SIGKILL");
    await closed;
  }
  test.after(async () => {
    await stop();
    await rm(folder, { recursive: true });
  });

  const serving = await new Promise((found, fail) => {
    const log = [];
    createInterface(child.stderr).on("line", (line) => {
      log.push(line);
      if (line.includes('"message":"serving"')) found(JSON.parse(line));
    });
    closed.then(() => fail(new Error(`Weir stopped:\n${log.join("\n")}`)), fail);
  });

  /** How many of so many calls are allowed. */
  async function passes(attributes, calls, domain = "api") {
    const entries = Object.entries(attributes).map(([key, value]) => ({ key, value }));
    const body = JSON.stringify({ domain, descriptors: [{ entries }] });
    let allowed = 0;
    for (let call = 0; call < calls; call++) {
      const response = await fetch(`http://${serving.http}/json`, { method: "POST", body });
      assert.ok([200, 429].includes(response.status), await response.text());
      allowed += Number(response.ok);
    }
    return allowed;
  }

  const origin = `http://${serving.admin}`;

  /** A call like `PATCH tenants/acme`, with the token of the console's link. */
  async function api(line, body, token = serving.console.split("#token=")[1]) {
    const [method, path] = line.split(" ");
    const headers = { Authorization: `Bearer ${token}` };
    const response = await fetch(`${origin}/api/${path}`, { method, headers, body: JSON.stringify(body) });
    assert.equal(response.status, 200, line);
    return response.json();
  }

  return { origin, link: serving.console, passes, api, write, stop };
}
