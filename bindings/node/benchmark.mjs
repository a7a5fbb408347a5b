// Times checks beside rate-limiter-flexible: node benchmark.mjs REDIS_URL.
import Redis from "ioredis";
import { RateLimiterMemory, RateLimiterRedis } from "rate-limiter-flexible";
import { Limiter } from "sluicegate";

const TURNS = 7;
const TURN_MS = 500;
const WARM_UP_MS = 1500;
const BATCH = 50;
// No run reaches it.
const PER_SECOND = 100_000_000;

/** Checks a second, with `callers` batches in flight. */
async function rate(check, batches, callers, milliseconds = TURN_MS) {
  let made = 0;
  const started = performance.now();
  const call = async () => {
    while (performance.now() - started < milliseconds) await check(batches[made++ % batches.length]);
  };
  await Promise.all(Array.from({ length: callers }, call));
  return (made * BATCH * 1000) / (performance.now() - started);
}

async function compare(name, { store, keys, callers }) {
  const rulesText = `rules: [{name: merchant, per: [merchant], limit: ${PER_SECOND}/s, on_failure: deny}]`;
  const limiter = new Limiter({ rulesText, store, storeTimeout: 1000 });
  const storeClient = store && new Redis(store, { enableAutoPipelining: callers > 1 });
  const settings = { points: PER_SECOND, duration: 1, storeClient };
  const other = store ? new RateLimiterRedis(settings) : new RateLimiterMemory(settings);
  const ours = async (batch) => {
    for (const merchant of batch) {
      if (!(await limiter.check({ merchant })).allowed) throw new Error("a check was denied");
    }
  };
  const peer = async (batch) => {
    for (const merchant of batch) await other.consume(merchant);
  };

  const batches = Array.from({ length: Math.ceil(keys / BATCH) }, (_, batch) =>
    Array.from({ length: BATCH }, (_, index) => `m${(batch * BATCH + index) % keys}`),
  );
  for (const side of [peer, ours]) await rate(side, batches, callers, WARM_UP_MS);
  const turns = [];
  for (let turn = 0; turn < TURNS; turn++) {
    turns.push([await rate(ours, batches, callers), await rate(peer, batches, callers)]);
  }
  await Promise.all([limiter.close(), storeClient?.quit()]);

  const sorted = (figure) => turns.map(figure).sort((a, b) => a - b);
  const rates = [0, 1].map((side) => Math.round(sorted((turn) => turn[side])[TURNS >> 1]).toLocaleString("en"));
  const ratios = sorted(([ourRate, peerRate]) => ourRate / peerRate).map((ratio) => ratio.toFixed(2));
  console.log(`| ${name} | ${rates.join(" | ")} | ${ratios[TURNS >> 1]}x (${ratios[0]} to ${ratios.at(-1)}) |`);
}

const store = process.argv[2];
console.log("| Node, checks a second | sluicegate | rate-limiter-flexible | Ratio (range) |\n|---|---|---|---|");
await compare("Memory, one key", { keys: 1, callers: 1 });
await compare("Memory, 10,000 keys", { keys: 10_000, callers: 1 });
await compare("Redis, one hot key, 1 in flight", { store, keys: 1, callers: 1 });
await compare("Redis, one hot key, 64 in flight", { store, keys: 1, callers: 64 });
await compare("Redis, 10,000 keys, 64 in flight", { store, keys: 10_000, callers: 64 });
