// One agent in the overview's table.

import { el, redrawing, setText } from "../lib/dom.js";
import { allowance, latest } from "../lib/fleet.js";
import { NOTHING } from "../lib/format.js";
import { MEASURES, bar, sparkline } from "./charts.js";
import { healthBadge } from "./failures.js";

export function agentRow({ name }) {
  const [about, state, version] = [el("small"), el("td", { class: "state" }), el("td", { class: "version" })];
  const showState = redrawing(state, healthBadge);
  const cells = [limitCell("cpu"), limitCell("memory"), ...["calls", "errors", "latency"].map(chartCell)];
  return {
    node: el("tr", {},
      el("th", { scope: "row" }, el("a", { href: `#/agents/${name}` }, name), about),
      state, version, cells.map((cell) => cell.node)),
    update(agent) {
      const trouble = (agent.crashing || ["failed", "backoff"].includes(agent.state)) && agent.failure?.cause;
      setText(about, (trouble || agent.description).split("\n")[0].slice(0, 200));
      about.title = trouble || "";
      about.classList.toggle("trouble", Boolean(trouble));
      setText(version, agent.canary ? `${agent.version} → ${agent.canary.version}` : agent.version);
      showState({ state: agent.state, crashing: agent.crashing, restarts: agent.restarts });
      for (const cell of cells) cell.update(agent);
    },
  };
}

function limitCell(key) {
  const { label, show } = MEASURES[key];
  const [used, limit, meter] = [el("span"), el("span", { class: "muted" }), bar(label)];
  return {
    node: el("td", { class: "limit", "data-label": label }, used, limit, meter.node),
    update(agent) {
      const value = agent.workers.length ? latest(agent.history, key) : null;
      setText(used, value == null ? NOTHING : show(value));
      setText(limit, ` / ${show(allowance(agent, key))}`);
      meter.update(value, allowance(agent, key));
    },
  };
}

function chartCell(key) {
  const { label, show } = MEASURES[key];
  const [text, chart] = [el("span"), sparkline(key)];
  return {
    node: el("td", { class: "trend", "data-label": label }, text, chart.node),
    update({ history }) {
      const value = latest(history, key);
      setText(text, show(value));
      text.classList.toggle("muted", !value);
      chart.update(history);
    },
  };
}
