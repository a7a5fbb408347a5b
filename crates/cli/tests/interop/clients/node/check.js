// Asks sluicegate whether a user may place an order: node check.js PORT USER.
import console from "node:console";
import { argv, env } from "node:process";
import { setTimeout } from "node:timers/promises";
import { createClient } from "redis";

const [port, user] = argv.slice(2);
const gate = await createClient({
  url: `redis://127.0.0.1:${port}`,
  password: env.SLUICEGATE_TOKEN,
  disableOfflineQueue: true, // Fail at once while disconnected.
})
  .on("error", console.error)
  .connect();

const reply = await gate.sendCommand(["SG.CHECK", "1", "api", "order", "user", user]);
const [allowed, remaining, retryAfterMs, waitMs, rule, ticket] = reply;
if (allowed) {
  await setTimeout(waitMs);
  console.log(`allowed, ${remaining} left`);
  if (ticket) await gate.sendCommand(["SG.DONE", ticket, "OK"]);
} else {
  console.log(`denied by ${rule}, retry in ${retryAfterMs} ms`);
}
await gate.close();
