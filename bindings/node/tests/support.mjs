// Servers on loopback that end with their test. Their programs must be on PATH.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";

import { Limiter } from "sluicegate";

export const PATIENCE_MS = 30_000;

export async function eventually(holds) {
  for (const end = Date.now() + PATIENCE_MS; !(await holds()); await setTimeout(20)) {
    assert.ok(Date.now() < end, `never true: ${holds}`);
  }
}

export function folder(t) {
  const path = mkdtempSync(join(tmpdir(), "sluicegate-"));
  t.after(() => rmSync(path, { recursive: true }));
  return path;
}

export function rulesFile(t, text) {
  const path = join(folder(t), "rules.yaml");
  writeFileSync(path, text);
  return path;
}

export function open(t, options) {
  const limiter = new Limiter(options);
  t.after(() => limiter.close());
  return limiter;
}

export async function freePort() {
  const free = createServer().listen(0, "127.0.0.1");
  await once(free, "listening");
  const { port } = free.address();
  await once(free.close(), "close");
  return port;
}

export async function start(t, program, ...words) {
  const port = await freePort();
  const child = spawn(
    program,
    words.map((word) => word.replace(/\bPORT\b/, port)),
    { stdio: "ignore" },
  );
  t.after(() => child.kill("SIGKILL"));
  await eventually(() => {
    const probe = connect(port, "127.0.0.1");
    return once(probe, "connect").then(
      () => probe.destroy(),
      () => false,
    );
  });
  const frozen = async (work) => {
    child.kill("SIGSTOP");
    try {
      return await work();
    } finally {
      child.kill("SIGCONT");
    }
  };
  return { port, address: `127.0.0.1:${port}`, frozen };
}

export async function startRedis(t) {
  const redis = await start(
    t,
    "redis-server",
    "--bind",
    "127.0.0.1",
    "--port",
    "PORT",
    "--save",
    "",
    "--dir",
    folder(t),
  );
  return { ...redis, url: `redis://${redis.address}` };
}
