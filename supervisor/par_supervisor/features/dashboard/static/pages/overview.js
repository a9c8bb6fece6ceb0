// All agents, a page at a time.

import { remember } from "../lib/address.js";
import { el, keyedList, redrawing, setText } from "../lib/dom.js";
import { latest } from "../lib/fleet.js";
import { count, plural } from "../lib/format.js";
import { agentRow } from "../parts/agent-row.js";
import { MEASURES, tiles } from "../parts/charts.js";
import { healthOf } from "../parts/failures.js";
import { button, choice, empty } from "../parts/widgets.js";

const PAGE_SIZE = 50;
// In the order in which they need attention.
const STATES = ["failed", "backoff", "unstable", "installing", "starting", "running", "idle", "stopped"];
const COLUMNS = ["Agent", "State", "Version", "CPU", "Memory", "Calls", "Errors", "Latency"];

export function overviewPage({ fleet, signal, query }) {
  const [state, order] = [query.get("state"), query.get("order")];
  const view = {
    text: query.get("find") ?? "",
    state: STATES.includes(state) ? state : "",
    order: order === "name" || Object.hasOwn(MEASURES, order) ? order : "state",
    page: Math.max(0, Math.trunc(query.get("page") - 1) || 0),
  };
  const [summary, totals, body, nothing] = [el("p", { class: "muted" }), tiles(), el("tbody"), el("div")];
  const showRows = keyedList(body, (agent) => agent.name, agentRow);
  const showNothing = redrawing(nothing, explainEmptiness);
  const change = (changes) => {
    Object.assign(view, { page: 0 }, changes);
    draw();
    remember({ find: view.text, state: view.state, order: view.order !== "state" && view.order, page: view.page && view.page + 1 });
  };
  const range = el("span", { class: "muted" });
  const previous = button("Previous", () => change({ page: view.page - 1 }));
  const next = button("Next", () => change({ page: view.page + 1 }));
  const pager = el("footer", {}, range, previous, next);
  const table = el("table", { class: "agents" },
    el("thead", {}, el("tr", {}, COLUMNS.map((name) => el("th", { scope: "col" }, name)))), body);

  function draw() {
    const all = [...fleet.agents.values()];
    const ranks = new Map(all.filter((agent) => matches(agent, view)).map((agent) => [agent, rank(agent, view)]));
    const matching = [...ranks.keys()].sort((a, b) => ranks.get(a) - ranks.get(b));
    const lastPage = Math.max(0, Math.ceil(matching.length / PAGE_SIZE) - 1);
    if (fleet.loaded) view.page = Math.max(0, Math.min(view.page, lastPage));
    const first = view.page * PAGE_SIZE;
    const shown = matching.slice(first, first + PAGE_SIZE);
    setText(summary, fleet.loaded ? summarise(all) : "");
    totals.update(fleet.history);
    showRows(shown);
    fleet.follow(shown.map((agent) => agent.name));
    showNothing({ loaded: fleet.loaded, deployed: all.length > 0, shown: shown.length > 0 });
    setText(range, `${count(first + 1)}–${count(first + shown.length)} of ${count(matching.length)}`);
    previous.ariaDisabled = view.page === 0 ? "true" : null;
    next.ariaDisabled = view.page === lastPage ? "true" : null;
    table.hidden = !shown.length;
    pager.hidden = !lastPage;
  }
  fleet.watch(signal, draw);
  return [
    el("div", { class: "heading" }, el("h1", {}, "Agents"), summary),
    totals.node,
    el("section", { class: "card flush", "aria-label": "All agents" }, filters(view, change, signal), table, nothing, pager),
  ];
}

function filters(view, change, signal) {
  const search = el("input", {
    type: "search", placeholder: "Find an agent (press /)", "aria-label": "Find an agent", autocomplete: "off",
    value: view.text, oninput: () => change({ text: search.value }),
  });
  const states = choice("State", [["", "All states"], ...STATES.map((state) => [state, state])],
    () => change({ state: states.value }));
  const measures = Object.entries(MEASURES).map(([key, { label }]) => [key, `Sort: ${label}`]);
  const order = choice("Order", [["state", "Sort: State"], ["name", "Sort: Name"], ...measures],
    () => change({ order: order.value }));
  [states.value, order.value] = [view.state, view.order];
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.closest?.("input, dialog")) return;
    event.preventDefault();
    search.focus();
  }, { signal });
  return el("header", {}, search, states, order);
}

function matches(agent, view) {
  const found = `${agent.name} ${agent.description}`.toLowerCase().includes(view.text.trim().toLowerCase());
  return found && (!view.state || healthOf(agent) === view.state);
}

/** Ties stay in the API's order, which is by name. */
function rank(agent, view) {
  if (view.order === "name") return 0;
  return view.order === "state" ? STATES.indexOf(healthOf(agent)) : -(latest(agent.history, view.order) ?? 0);
}

function summarise(agents) {
  const counts = STATES.map((state) => [state, agents.filter((agent) => healthOf(agent) === state).length]);
  const present = counts.filter(([, number]) => number).map(([state, number]) => `${count(number)} ${state}`);
  return [plural(agents.length, "agent"), ...present].join(" · ");
}

function explainEmptiness({ loaded, deployed, shown }) {
  if (shown) return null;
  if (!loaded) return empty("Loading…");
  if (deployed) return empty("No agent matches.");
  return empty("No agents yet. Drop a package on this page, or make one: ",
    el("code", {}, "apkg init my-agent && apkg build my-agent"));
}
