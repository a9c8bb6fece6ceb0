// Who spent what on models.

import { remember } from "../lib/address.js";
import { el } from "../lib/dom.js";
import { NOTHING, cost, count } from "../lib/format.js";
import { callerName } from "../parts/callers.js";
import { agentChoice, listing, loading } from "../parts/listing.js";
import { choice, empty } from "../parts/widgets.js";

const GROUPS = { agent: "Agent", model: "Model", principal: "Caller", day: "Day" };
const SUMS = [["", "By agent and model"], ["agent", "By agent"], ["model", "By model"], ["principal", "By caller"], ["day", "By day"]];
const SPANS = [["1", "Today"], ["7", "7 days"], ["", "30 days"], ["365", "A year"]];
const COUNTS = { requests: "Requests", input_tokens: "Input", cached_tokens: "Cached", output_tokens: "Output" };

export function usagePage({ fleet, signal, query }) {
  const known = (key, options) => options.find(([value]) => value === query.get(key))?.[0] ?? "";
  const view = { agent: query.get("agent") ?? "", by: known("by", SUMS), days: known("days", SPANS) };
  const groups = () => (view.by ? [view.by] : ["agent", "model"]);
  const cell = (key, value) => (value && key === "principal" ? callerName(value) : value ?? NOTHING);
  const body = el("div");
  const load = loading(body, signal, ({ since, usage }) => {
    if (!usage.length) return empty(`Nothing was spent since ${since} (UTC).`);
    const rows = usage.map((row) => [...groups().map((key) => cell(key, row[key])), ...sums([row])]);
    if (rows.length > 1) rows.push([...groups().map((_, index) => !index && el("strong", {}, "Total")), ...sums(usage)]);
    return [
      listing([...groups().map((key) => GROUPS[key]), ...Object.values(COUNTS), "Cost"], rows, "sums"),
      el("p", { class: "pager muted" }, `Since ${since} (UTC). Cached tokens are part of the input.`),
    ];
  });
  function show(changes) {
    remember(Object.assign(view, changes));
    const wanted = [...groups().map((key) => ["by", key]), ["days", view.days], ["agent", view.agent]];
    load(`v1/usage?${new URLSearchParams(wanted.filter(([, value]) => value))}`);
  }
  const [by, days] = [choice("Sum by", SUMS, () => show({ by: by.value })), choice("Span", SPANS, () => show({ days: days.value }))];
  [by.value, days.value] = [view.by, view.days];
  show();
  return [
    el("div", { class: "heading" }, el("h1", {}, "Usage")),
    el("section", { class: "card flush", "aria-label": "Model spend" },
      el("header", {}, agentChoice(fleet, signal, view.agent, (agent) => show({ agent })), by, days), body),
  ];
}

function sums(rows) {
  const sum = (key) => rows.reduce((total, row) => total + (row[key] ?? 0), 0);
  return [...Object.keys(COUNTS).map((key) => count(sum(key))), cost(rows.some((row) => row.cost != null) ? sum("cost") : null)];
}
