// Small charts of recent samples, and bars of use against a limit.

import { el, setText, svg } from "../lib/dom.js";
import { allowance, latest } from "../lib/fleet.js";
import * as format from "../lib/format.js";

const SHORTEST_SPAN = 10;
// `floor` is the lowest that a chart's top may be, so that noise does not look like a peak.
export const MEASURES = {
  calls: { label: "Calls", show: format.rate, floor: 1 },
  errors: { label: "Errors", show: format.rate, floor: 1 },
  latency: { label: "Latency", show: format.duration, floor: 0.005 },
  cpu: { label: "CPU", show: format.cores, floor: 0.25 },
  memory: { label: "Memory", show: format.size, floor: 1 },
};

export function sparkline(key) {
  const [area, line, dot] = ["area", "line", "dot"].map((name) => svg("path", { class: name }));
  const node = svg("svg", { class: `spark ${key}`, viewBox: "0 0 100 30", preserveAspectRatio: "none", role: "img" },
    svg("path", { class: "axis", d: "M0 29H100" }), area, line, dot);
  function update(history) {
    const { label, show, floor } = MEASURES[key];
    const samples = history.filter((sample) => sample[key] != null);
    const peak = Math.max(0, ...samples.map((sample) => sample[key]));
    node.setAttribute("aria-label", `${label}: peak ${show(peak)}`);
    const end = history.at(-1)?.time;
    const span = Math.max(SHORTEST_SPAN, end - history[0]?.time);
    // The line breaks where no supervisor ran, which leaves a sample with no memory.
    const pieces = [[]];
    for (const sample of peak ? history : []) {
      const x = (100 - (100 * (end - sample.time)) / span).toFixed(1);
      if (sample.memory == null) pieces.push([]);
      else if (sample[key] != null) pieces.at(-1).push([x, (29 - (25 * sample[key]) / Math.max(peak, floor)).toFixed(1)]);
    }
    const lines = pieces.filter((points) => points.length);
    line.setAttribute("d", lines.map((points) => `M${points.join("L")}`).join(""));
    dot.setAttribute("d", lines.length ? `M${lines.at(-1).at(-1)}h0` : "");
    area.setAttribute("d", lines.map((points) => `M${points[0][0]},29L${points.join("L")}V29Z`).join(""));
  }
  return { node, update };
}

export function bar(label) {
  const filled = el("span");
  const node = el("span", { class: "bar", role: "meter", "aria-label": label }, filled);
  function update(used, limit) {
    const percent = Math.min(100, (100 * (used ?? 0)) / limit);
    filled.style.width = `${percent}%`;
    node.setAttribute("aria-valuenow", Math.round(percent));
    node.classList.toggle("full", percent >= 90);
  }
  return { node, update };
}

/** The five measures as tiles: `update(history, agent)`, with no agent for the whole fleet. */
export function tiles() {
  const all = Object.entries(MEASURES).map(([key, { label, show }]) => {
    const [value, unit, chart] = [el("strong"), el("small"), sparkline(key)];
    const title = key === "latency" ? "Mean latency" : label;
    return {
      node: el("div", { class: "tile", role: "group", "aria-label": label },
        el("span", {}, title), el("div", {}, value, " ", unit), chart.node),
      update(history, agent) {
        const limit = agent?.limits[key] && allowance(agent, key);
        setText(value, show(latest(history, key)));
        if (key === "cpu") setText(unit, limit ? `of ${format.plural(limit, "core")}` : "cores");
        if (key === "memory") setText(unit, limit ? `of ${show(limit)}` : "");
        chart.update(history);
      },
    };
  });
  return {
    node: el("div", { class: "tiles" }, all.map((tile) => tile.node)),
    update: (history, agent) => all.forEach((tile) => tile.update(history, agent)),
  };
}
