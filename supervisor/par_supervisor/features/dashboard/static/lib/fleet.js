// Polls every agent's status and counters, and keeps the last few minutes of them for the charts.

import { get } from "./api.js";
import { pause } from "./streams.js";

const INTERVAL = 2000;
const KEPT_SECONDS = 300;
const NO_CALLS = { calls: 0, errors: 0, seconds: 0 };

export class Fleet {
  /** By name: part of the status, with `history`, a list of samples. */
  agents = new Map();
  loaded = false;
  /** The samples of all agents together. */
  history = [];
  problem = null;
  #last = null;
  #whole = "";
  #watchers = new Set();
  #wake = new AbortController();

  constructor(session) {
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
      const paths = [`v1/overview?whole=${this.#whole}`, "v1/activity"];
      const [{ agents }, activity] = await Promise.all(paths.map((path) => get(path, signal)));
      this.#record(agents, activity);
      this.loaded = true;
      this.problem = null;
    } catch (error) {
      this.problem = error.status ? error.message : "The supervisor does not answer.";
    }
    for (const watcher of this.#watchers) watcher();
  }

  #record(statuses, { time, agents: counters }) {
    const elapsed = this.#last ? time - this.#last.time : null;
    // Rates over a moment are noise, so an early refresh brings only the states.
    const due = elapsed === null || elapsed < 0 || elapsed >= 1;
    const readings = new Map(statuses.map((status) => [status.name, reading(status, counters)]));
    const total = { ...NO_CALLS, cpu: 0, memory: 0 };
    this.agents = new Map(statuses.map((status) => {
      const history = this.agents.get(status.name)?.history ?? [];
      const used = usedBetween(this.#last?.readings.get(status.name), readings.get(status.name));
      if (due) keep(history, sample(time, elapsed, used));
      for (const key in total) total[key] += used[key];
      return [status.name, { ...status, history }];
    }));
    if (!due) return;
    keep(this.history, sample(time, elapsed, total));
    this.#last = { time, readings };
  }
}

function reading({ name, workers }, counters) {
  return { ...(Object.hasOwn(counters, name) ? counters[name] : NO_CALLS), workers };
}

function usedBetween(before, now) {
  // Counters begin anew when the supervisor restarts.
  const base = before && before.calls <= now.calls ? before : NO_CALLS;
  const used = { cpu: 0, memory: 0 };
  for (const key in NO_CALLS) used[key] = Math.max(0, now[key] - base[key]);
  for (const worker of now.workers) {
    const earlier = before?.workers.find(({ pid }) => pid === worker.pid) ?? worker;
    used.cpu += Math.max(0, worker.cpu_seconds - earlier.cpu_seconds);
    used.memory += worker.memory_bytes;
  }
  return used;
}

function sample(time, elapsed, { calls, errors, seconds, cpu, memory }) {
  if (!(elapsed > 0)) return { time, memory };
  const latency = calls ? seconds / calls : null;
  return { time, memory, latency, calls: calls / elapsed, errors: errors / elapsed, cpu: cpu / elapsed };
}

function keep(history, newest) {
  history.push(newest);
  while (Math.abs(newest.time - history[0].time) > KEPT_SECONDS) history.shift();
}

/** The newest value. Latency has none while nobody calls, so its last one stands. */
export function latest(history, key) {
  return history.findLast((entry) => entry[key] != null)?.[key];
}

/** A limit holds for each worker. */
export function allowance(agent, resource) {
  return agent.limits[resource].value * Math.max(1, agent.workers.length);
}
