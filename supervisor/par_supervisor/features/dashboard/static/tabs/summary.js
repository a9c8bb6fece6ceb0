// An agent's first tab: its measures, its exports, its log and its runs.

import { el } from "../lib/dom.js";
import { agentFacts } from "../parts/agent-facts.js";
import { callCard } from "../parts/call.js";
import { tiles } from "../parts/charts.js";
import { failuresCard } from "../parts/failures.js";
import { logCard } from "../parts/logs.js";
import { runTable } from "../parts/run-table.js";

export function summaryTab(name, context) {
  const { signal, query } = context;
  const failures = failuresCard(name, signal);
  const [measures, side, call] = [tiles(), agentFacts(context), callCard(name, signal)];
  const runs = runTable(signal, () => ({ agent: name, limit: 5 }));
  const recentRuns = el("section", { class: "card flush", "aria-label": "Recent runs" },
    el("header", {}, el("h2", {}, "Recent runs"), el("a", { href: `#/runs?agent=${name}` }, "All its runs")),
    runs.node);
  return {
    node: el("div", { class: "stack" },
      measures.node,
      el("div", { class: "columns" },
        el("div", { class: "stack" }, call.node, logCard(name, signal, query), failures.node, recentRuns), side.node)),
    update(agent) {
      measures.update(agent.history, agent);
      side.update(agent);
      call.update(agent);
      failures.update(agent);
      runs.refresh();
    },
  };
}
