// The fleet's history.

import { el } from "../lib/dom.js";
import { historyView } from "../parts/history.js";

export function historyPage(context) {
  const view = historyView("", context);
  context.fleet.watch(context.signal, view.update);
  const whose = context.me.admin ? "All agents together" : "The agents that you manage, together";
  return [el("div", { class: "heading" }, el("h1", {}, "History"), el("p", { class: "muted" }, whose)), view.node];
}
