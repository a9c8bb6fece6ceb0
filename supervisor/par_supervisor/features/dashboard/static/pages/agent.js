// One agent: its state and what can be done about it, above its tabs.

import { post } from "../lib/api.js";
import { el, redrawing } from "../lib/dom.js";
import { actionButton } from "../parts/dialogs.js";
import { badge, empty, notice, outsideLink } from "../parts/widgets.js";
import { TABS } from "../tabs/index.js";

export function agentPage(name, context) {
  const { fleet, signal, tab } = context;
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

  const current = TABS.find(({ key }) => key === tab) ?? TABS[0];
  const links = TABS.map(({ key, label }) =>
    el("a", { href: `#/agents/${name}${key && `/${key}`}`, "aria-current": key === current.key && "page" }, label));
  const view = current.make(name, { ...context, act });
  const content = el("div", { class: "stack" }, about, el("nav", { class: "tabs", "aria-label": "Agent's tabs" }, links), view.node);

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
    TABS.forEach(({ offered }, index) => (links[index].hidden = Boolean(offered && !offered(agent))));
    view.update(agent);
  });
  return [el("div", { class: "heading" }, el("h1", {}, name), summary, actions), missing, content];
}
