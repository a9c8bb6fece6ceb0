// One agent: its health, its exports, its log and its runs.

import { post } from "../lib/api.js";
import { el, redrawing } from "../lib/dom.js";
import { agentFacts } from "../parts/agent-facts.js";
import { callCard } from "../parts/call.js";
import { tiles } from "../parts/charts.js";
import { actionButton } from "../parts/dialogs.js";
import { logCard } from "../parts/logs.js";
import { runTable } from "../parts/run-table.js";
import { badge, empty, notice, outsideLink } from "../parts/widgets.js";

export function agentPage(name, { fleet, signal }) {
  const act = (action) => post(`v1/agents/${name}/${action}`).finally(() => fleet.refresh());
  const [summary, actions] = [el("div", { class: "summary" }), el("div", { class: "actions" })];
  const [about, missing] = [el("div", { class: "stack" }), el("div")];
  const showSummary = redrawing(summary, ([state, version]) => [badge(state), el("span", { class: "muted" }, version)]);
  const showActions = redrawing(actions, (state) => [
    outsideLink(`agents/${name}/docs`, "Its API"),
    state === "stopped" || state === "failed"
      ? actionButton("Start", () => act("start"))
      : actionButton("Restart", () => act("restart")),
    state !== "stopped" &&
      actionButton("Stop", () => act("stop"), `Stop ${name}? It takes no calls until it is started again.`),
  ]);
  const showAbout = redrawing(about, ({ description, last_error, warnings }) => [
    description && el("p", { class: "muted" }, description),
    last_error && notice("bad", "Last failure", last_error),
    warnings.map((warning) => notice("warning", "Warning", warning)),
  ]);
  const showMissing = redrawing(missing, (text) => text && empty(text));

  const [measures, side, call] = [tiles(), agentFacts(act), callCard(name, signal)];
  const runs = runTable(signal, () => ({ agent: name, limit: 5 }));
  const recentRuns = el("section", { class: "card flush", "aria-label": "Recent runs" },
    el("header", {}, el("h2", {}, "Recent runs"), el("a", { href: `#/runs?agent=${name}` }, "All its runs")),
    runs.node);
  const content = el("div", { class: "stack" },
    about,
    measures.node,
    el("div", { class: "columns" },
      el("div", { class: "stack" }, call.node, logCard(name, signal), recentRuns), side.node));

  fleet.readWhole(name, signal);
  fleet.watch(signal, () => {
    const listed = fleet.agents.get(name);
    const agent = listed?.digest && listed; // Only a whole status has one.
    content.hidden = summary.hidden = actions.hidden = !agent;
    showMissing(agent ? "" : fleet.loaded && !listed ? "No agent has this name." : "Loading…");
    if (!agent) return;
    const { state, version, description, last_error, warnings } = agent;
    showSummary([state, version]);
    showActions(state);
    showAbout({ description, last_error, warnings });
    measures.update(agent.history, agent);
    side.update(agent);
    call.update(agent);
    runs.refresh();
  });
  return [el("div", { class: "heading" }, el("h1", {}, name), summary, actions), missing, content];
}
