// The audit trail: who changed what, and when.

import { remember } from "../lib/address.js";
import { el } from "../lib/dom.js";
import { NOTHING, time } from "../lib/format.js";
import { agentChoice, listing, loading } from "../parts/listing.js";
import { button, empty } from "../parts/widgets.js";

export function auditPage({ fleet, signal, query }) {
  const view = { agent: query.get("agent") ?? "", before: query.get("before") ?? "" };
  const show = (changes) => {
    remember(Object.assign(view, changes));
    load(`v1/audit?${new URLSearchParams([["limit", 50], ...Object.entries(view).filter(([, value]) => value)])}`);
  };
  const body = el("div");
  const load = loading(body, signal, ({ events, next }) => [
    events.length ? listing(["Time", "Who", "Action", "Agent", "Details"], events.map(row)) : empty("Nothing has been changed."),
    (next || view.before) && el("div", { class: "pager" },
      view.before && button("Newest", () => show({ before: "" })), next && button("Older", () => show({ before: next }))),
  ]);
  show();
  const agents = agentChoice(fleet, signal, view.agent, (agent) => show({ agent, before: "" }));
  return [
    el("div", { class: "heading" }, el("h1", {}, "Audit trail")),
    el("section", { class: "card flush", "aria-label": "Events" }, el("header", {}, agents, button("Refresh", () => show())), body),
  ];
}

function row({ time: at, principal, label, action, agent, details, error }) {
  const shown = (value) => (typeof value === "string" ? value.replace(/^sha256:(.{12}).*/, "$1") : JSON.stringify(value));
  return [
    time(at),
    label ?? principal,
    el("span", {}, el("strong", {}, action), error && el("span", { class: "trouble" }, ` failed: ${error}`)),
    agent ?? NOTHING,
    el("code", {}, Object.entries(details).map(([key, value]) => `${key}=${shown(value)}`).join("  ") || NOTHING),
  ];
}
