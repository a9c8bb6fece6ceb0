// A table of runs, newest first.

import { get } from "../lib/api.js";
import { el, keyedList, redrawing, setText } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { badge, empty } from "./widgets.js";

const COLUMNS = ["Run", "State", "Source", "Created", "Took", "Tokens"];

/** `filter()` gives the query. `refresh()` resolves to the page that it showed, if it showed one. */
export function runTable(signal, filter) {
  const [body, message] = [el("tbody"), empty("Loading…")];
  const table = el("table", { class: "runs", hidden: true },
    el("thead", {}, el("tr", {}, COLUMNS.map((name) => el("th", { scope: "col" }, name)))), body);
  const showRows = keyedList(body, (run) => run.id, runRow);
  const query = () => String(new URLSearchParams(Object.entries(filter()).filter(([, value]) => value)));

  async function refresh() {
    const asked = query();
    try {
      const page = await get(`v1/runs?${asked}`, signal);
      if (asked !== query()) return null;
      showRows(page.runs);
      setText(message, "No runs. Background calls, schedules, topics and A2A tasks appear here.");
      table.hidden = !page.runs.length;
      message.hidden = !table.hidden;
      return page;
    } catch (error) {
      setText(message, error.message);
      return null;
    }
  }
  return { node: el("div", {}, table, message), refresh };
}

function runRow({ id, agent, export: name, source, created_at }) {
  const cell = (label, text) => el("td", { "data-label": label }, text);
  const [state, took, tokens] = [el("td", { class: "state" }), cell("Took"), cell("Tokens")];
  const showState = redrawing(state, ([name, wait]) => [badge(name), wait && el("small", {}, wait)]);
  return {
    node: el("tr", {},
      el("th", { scope: "row" }, el("a", { href: `#/runs/${id}` }, `${agent}/${name}`), el("small", {}, id)),
      state, cell("Source", source), cell("Created", format.time(created_at)), took, tokens),
    update(run) {
      const spent = run.usage.input_tokens + run.usage.output_tokens;
      showState([run.state, run.waiting_for && `${run.waiting_for.kind} ${run.waiting_for.name}`]);
      setText(took, format.runDuration(run));
      setText(tokens, spent ? format.count(spent) : format.NOTHING);
    },
  };
}
