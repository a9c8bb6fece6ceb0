// Polls every agent's status, and reads the last five minutes of the supervisor's history for the small charts.

import { get } from "./api.js";
import { pause } from "./streams.js";

const INTERVAL = 2000;
const MOST_FOLLOWED = 50;
const NO_RATES = { time: 0, agents: {} };
const NOTHING_USED = { calls: 0, errors: 0, cpu_cores: 0 };

export class Fleet {
  /** By name: part of the status, with `history`, a list of samples. Only a followed agent has more than one. */
  agents = new Map();
  loaded = false;
  /** The samples of all agents together. */
  history = [];
  problem = null;
  /** When the supervisor's newest reading began, or 0. */
  sampledAt = 0;
  #statuses = [];
  #rates = {};
  #total = [];
  #trends = new Map();
  #trendsOf = "";
  #readingTrends = false;
  #followed = [];
  #session;
  #whole = "";
  #watchers = new Set();
  #wake = new AbortController();

  constructor(session) {
    this.#session = session;
    document.addEventListener("visibilitychange", () => this.refresh(), { signal: session });
    this.#poll(session);
  }

  /** Calls the watcher now and after each poll, until the signal aborts. */
  watch(signal, watcher) {
    this.#watchers.add(watcher);
    signal.addEventListener("abort", () => this.#watchers.delete(watcher));
    watcher();
  }

  /** Has polls bring all of this agent's status, until the signal aborts. */
  readWhole(name, signal) {
    this.#whole = name;
    signal.addEventListener("abort", () => (this.#whole = ""));
    this.refresh();
  }

  /** Names the agents whose small charts are on the page. */
  follow(names) {
    this.#followed = names.slice(0, MOST_FOLLOWED);
    this.#readTrends();
  }

  refresh() {
    this.#wake.abort();
  }

  async #poll(session) {
    while (!session.aborted) {
      const began = performance.now();
      this.#wake = new AbortController();
      if (!document.hidden) await this.#read(session);
      // A busy supervisor is asked less often.
      const wait = Math.min(5 * INTERVAL, Math.max(INTERVAL, 10 * (performance.now() - began)));
      await pause(wait, this.#wake.signal);
    }
  }

  async #read(session) {
    const signal = AbortSignal.any([session, AbortSignal.timeout(15_000)]);
    try {
      const [{ agents }, rates] = await Promise.all([
        get(`v1/overview?whole=${this.#whole}`, signal),
        get("v1/history/latest", signal).catch(() => NO_RATES), // The supervisor may keep no history.
      ]);
      [this.#statuses, this.#rates, this.sampledAt] = [agents, rates.agents, rates.time];
      this.loaded = true;
      this.problem = null;
    } catch (error) {
      this.problem = error.status ? error.message : "The supervisor does not answer.";
    }
    this.#publish();
    this.#readTrends();
  }

  /** Only if the supervisor has a newer reading, or other agents are shown. */
  async #readTrends() {
    const wanted = () => {
      const names = (this.#whole ? [this.#whole] : this.#followed).filter((name) => this.agents.has(name));
      return `${this.sampledAt} ${names.sort().map((name) => `&agent=${name}`).join("")}`;
    };
    if (this.#readingTrends || !this.sampledAt || wanted() === this.#trendsOf) return;
    [this.#readingTrends, this.#trendsOf] = [true, wanted()];
    const path = `v1/history?period=5m${this.#trendsOf.split(" ")[1]}`;
    const found = await get(path, AbortSignal.any([this.#session, AbortSignal.timeout(15_000)])).catch(() => null);
    this.#readingTrends = false;
    if (!found) return;
    this.#total = samples(found, found.total);
    this.#trends = new Map(Object.entries(found.agents).map(([name, series]) => [name, samples(found, series)]));
    this.#publish();
  }

  /** Memory comes with each status, so it is newer than the last reading. */
  #publish() {
    let total = 0;
    this.agents = new Map(this.#statuses.map((status) => {
      const memory = status.workers.reduce((sum, worker) => sum + worker.memory_bytes, 0);
      const rates = Object.hasOwn(this.#rates, status.name) ? this.#rates[status.name] : this.sampledAt ? NOTHING_USED : {};
      const { calls, errors, latency_mean: latency, cpu_cores: cpu } = rates;
      const earlier = (this.#trends.get(status.name) ?? []).filter(({ time }) => time < this.sampledAt);
      total += memory;
      return [status.name, { ...status, history: [...earlier, { time: this.sampledAt, calls, errors, latency, cpu, memory }] }];
    }));
    this.history = [...this.#total.slice(0, -1), { time: this.sampledAt, ...this.#total.at(-1), memory: total }];
    for (const watcher of this.#watchers) watcher();
  }
}

function samples({ times, covered }, series) {
  return times.map((time, at) => (covered[at] ? {
    time,
    calls: series.calls[at] / covered[at],
    errors: series.errors[at] / covered[at],
    latency: series.latency_mean[at],
    cpu: series.cpu_cores[at],
    memory: series.memory_bytes[at],
  } : { time }));
}

/** The newest value. Latency has none while nobody calls, so its last one stands. */
export function latest(history, key) {
  return history.findLast((entry) => entry[key] != null)?.[key];
}

/** A limit holds for each worker. */
export function allowance(agent, resource) {
  return agent.limits[resource].value * Math.max(1, agent.workers.length);
}
