// A server that `main.rs` has started, as a scenario uses it behind the dashboard's back.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

export class Server {
  #isLoaded = false;
  /** Shown with every call, if it is set. */
  token;

  constructor({ address, pid, rulesFile }) {
    Object.assign(this, { address, pid, rulesFile, url: `http://${address}/` });
  }

  call(method, path, body) {
    const headers = this.token ? { Authorization: `Bearer ${this.token}` } : {};
    return fetch(this.url + path, { method, headers, body: typeof body === "object" ? JSON.stringify(body) : body });
  }

  async change(method, path, body) {
    const response = await this.call(method, path, body);
    assert.ok(response.ok, await response.text());
  }

  get = async (path) => (await this.call("GET", path)).json();
  check = async (attributes, more) => (await this.call("POST", "v1/check", { attributes, ...more })).json();
  rules = async (set = "default") => (await this.call("GET", `v1/rules?set=${set}`)).text();
  push = (rules, set = "default") => this.change("PUT", `v1/rules?set=${set}`, rules);

  /** Sends up to 100 checks a second until `endLoad`. */
  async load(attributes) {
    this.#isLoaded = true;
    while (this.#isLoaded) {
      await Promise.all(Array.from({ length: 5 }, () => this.check(attributes)));
      await sleep(50);
    }
  }

  endLoad() {
    this.#isLoaded = false;
  }
}
