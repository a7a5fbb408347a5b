// One server has 198 busy rules and a burst of denials on five, and another is watched.

import { setTimeout as sleep } from "node:timers/promises";
import { card, drawn, field, finds, open, sees } from "../steps.js";

const [BURST, ALLOWED] = [120, 9];
const names = (count, start) => Array.from({ length: count }, (_, at) => `${start}-${at}`);
const TIGHT = names(5, "tight");
const RULES = `rules:\n${[
  ...names(193, "wide").map((name) => `  - { name: ${name}, match: { api: steady }, per: [user], limit: 90000/s, scope: node }\n`),
  ...TIGHT.map((name) => `  - { name: ${name}, match: { api: burst }, per: [user], limit: ${ALLOWED}/day }\n`),
].join("")}`;

const sum = (values = []) => values.reduce((sum, value) => sum + value, 0);

export async function play({ servers: [watcher, busy], visit }) {
  await watcher.push(RULES);
  await finds(() => busy.rules(), RULES);
  const page = await visit(watcher);
  await field(page, "Filter rules by name").fill("tight");
  await sees(page.locator("#tiles"), "on 2 nodes");

  for (let sent = 0; sent < BURST; sent++) {
    await busy.check({ api: "burst", user: "u-1" });
    if (sent % 4 === 0) await Promise.all([busy.check({ api: "steady", user: `u-${sent}` }), sleep(100)]);
  }
  for (const name of TIGHT) {
    await sees(card(page, name).locator("tbody tr"), new RegExp(`^u-1${BURST}${BURST - ALLOWED}$`));
    const refused = async () => drawn(card(page, name)).then(({ lines }) => Math.round(sum(lines.refused) - sum(lines.issued)));
    await finds(refused, BURST - ALLOWED);
  }
  await open(page, "Denials");
  await sees(page.locator("#denial-list"), "tight-0");
}
