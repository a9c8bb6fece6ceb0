// One agent: its state and what can be done about it, above its tabs.

import { el, redrawing } from "../lib/dom.js";
import { openSignedIn } from "../lib/session.js";
import { actionButton } from "../parts/dialogs.js";
import { currentFailure, healthBadge } from "../parts/failures.js";
import { operator } from "../parts/progress.js";
import { empty, notice, outsideLink } from "../parts/widgets.js";
import { TABS } from "../tabs/index.js";

export function agentPage(name, context) {
  const { fleet, me, signal, tab } = context;
  const operate = operator(name, fleet);
  const [summary, actions] = [el("div", { class: "summary" }), el("div", { class: "actions" })];
  const [about, missing] = [el("div", { class: "stack" }), el("div")];
  const showSummary = redrawing(summary, (agent) => [el("span", { class: "muted" }, agent.version), healthBadge(agent)]);
  const showActions = redrawing(actions, ({ atRest, stopped, version, etag, has_pages, isPublic }) => {
    const act = (path, doing, done) => () => operate({ path, doing, done, etag });
    const question = `Stop ${name} ${version}? It takes no calls until it is started again.`;
    return [
      // A link carries no token, so a private agent's API page needs a signed-in visit.
      isPublic ? outsideLink(`agents/${name}/docs`, "Its API") : actionButton("Its API", () => openSignedIn({ agent: name, docs: true })),
      has_pages && actionButton("Open its page", () => openSignedIn({ agent: name })),
      me.admin && atRest
        ? actionButton("Start", act("/start", "Starting", "Started"))
        : !stopped && actionButton("Restart", act("/restart", "Restarting", "Restarted")),
      me.admin && !stopped && actionButton("Stop", act("/stop", "Stopping", "Stopped"), question),
    ];
  });
  const showAbout = redrawing(about, (agent) => [
    agent.description && el("p", { class: "muted" }, agent.description),
    agent.last_error && currentFailure(agent),
    agent.warnings.map((warning) => notice("warning", "Warning", warning)),
  ]);
  const showMissing = redrawing(missing, (text) => text && empty(text));

  const tabs = TABS.filter(({ forAdmins }) => me.admin || !forAdmins);
  const current = tabs.find(({ key }) => key === tab) ?? tabs[0];
  const links = tabs.map(({ key, label }) =>
    el("a", { href: `#/agents/${name}${key && `/${key}`}`, "aria-current": key === current.key && "page" }, label));
  const view = current.make(name, { ...context, operate });
  const content = el("div", { class: "stack" }, about, el("nav", { class: "tabs", "aria-label": "Agent's tabs" }, links), view.node);

  fleet.readWhole(name, signal);
  fleet.watch(signal, () => {
    const listed = fleet.agents.get(name);
    const agent = listed?.digest && listed; // Only a whole status has one.
    const unknown = me.admin ? "No agent has this name." : "No agent that you manage has this name.";
    content.hidden = summary.hidden = actions.hidden = !agent;
    showMissing(agent ? "" : fleet.loaded && !listed ? unknown : "Loading…");
    if (!agent) return;
    const { state, crashing, restarts, version, etag, has_pages, description, failure, last_error, warnings } = agent;
    showSummary({ state, crashing, restarts, version });
    const isPublic = me.open_mode || agent.permissions.anonymous;
    showActions({ atRest: ["stopped", "failed"].includes(state), stopped: state === "stopped", version, etag, has_pages, isPublic });
    showAbout({ description, failure, last_error, warnings });
    tabs.forEach(({ offered }, index) => (links[index].hidden = Boolean(offered && !offered(agent))));
    view.update(agent);
  });
  return [el("div", { class: "heading" }, el("h1", {}, name), summary, actions), missing, content];
}
