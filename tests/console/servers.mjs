// The servers that a test starts, on free ports of loopback. Each is stopped when the test ends.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";

import { eventually } from "./tab.mjs";

export const run = promisify(execFile);

/** Calls `start` with a new folder, and stops what it has spawned before the folder is removed. */
export async function inFolder(test, start) {
  const folder = await mkdtemp(join(tmpdir(), "weir-console-"));
  const stops = [];
  test.after(async () => {
    await Promise.all(stops.map((stop) => stop()));
    await rm(folder, { recursive: true });
  });
  return start(folder, (program, words, options) => {
    const child = spawn(program, words, { cwd: folder, stdio: "ignore", ...options });
    const closed = once(child, "close");
    async function stop(signal = "SIGKILL") {
      child.kill(signal);
      await closed;
    }
    stops.push(stop);
    return { child, closed, stop };
  });
}

/** From below the range that the system hands out, so that no connection takes it meanwhile. */
async function freePort() {
  const port = 10_000 + Math.floor(Math.random() * 2_000);
  const server = createServer().listen(port, "127.0.0.1");
  const isFree = await once(server, "listening").then(() => true, () => false);
  if (!isFree) return freePort();
  await new Promise((closed) => server.close(closed));
  return port;
}

/** It keeps its data across `stop` and `start`. */
export const startRedis = (test, settings = []) =>
  inFolder(test, async (_, launch) => {
    const port = String(await freePort());
    const tell = async (line) => (await run("redis-cli", ["-e", "-p", port, ...line.split(" ")])).stdout;
    let server;
    async function start() {
      server = launch("redis-server", ["--bind", "127.0.0.1", "--port", port, "--appendonly", "yes", ...settings]);
      await eventually(() => tell("PING"));
    }
    await start();
    return { port, url: `redis://127.0.0.1:${port}`, tell, start, stop: () => server.stop("SIGTERM") };
  });

/** Three primaries. It is given as the first of them. */
export async function startCluster(test) {
  const nodes = [];
  for (const slots of ["0 5460", "5461 10922", "10923 16383"]) {
    const bus = String(await freePort());
    const node = await startRedis(test, ["--cluster-enabled", "yes", "--cluster-port", bus]);
    await node.tell(`CLUSTER ADDSLOTSRANGE ${slots}`);
    for (const other of nodes) await other.tell(`CLUSTER MEET 127.0.0.1 ${node.port} ${bus}`);
    nodes.push(node);
  }
  for (const node of nodes) {
    await eventually(async () => {
      if (!(await node.tell("CLUSTER INFO")).includes("cluster_state:ok")) throw new Error("the Cluster is not up");
    });
  }
  return nodes[0];
}

/** An nginx that serves `origin` under this path, and nothing else. Returns the address with the path. */
export const startProxy = (test, origin, path) =>
  inFolder(test, async (folder, launch) => {
    const port = await freePort();
    const folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((name) => `${name}_temp_path ${name};`);
    await writeFile(join(folder, "nginx.conf"), `daemon off; master_process off; pid nginx.pid; events {}
      http { access_log off; ${folders.join(" ")} server { listen 127.0.0.1:${port}; location ${path}/ { proxy_pass ${origin}/; } } }`);
    launch("nginx", ["-p", folder, "-c", "nginx.conf", "-e", "error.log"]);
    const address = `http://127.0.0.1:${port}${path}`;
    await eventually(() => fetch(`${address}/`));
    return address;
  });
