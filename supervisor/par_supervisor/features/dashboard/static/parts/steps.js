// A run's steps: those that are stored, with their inputs and outputs, then those under way or waiting.

import { el, keyedList, redrawing } from "../lib/dom.js";
import { duration } from "../lib/format.js";
import { valueView } from "./output.js";
import { streamView } from "./results/stream.js";
import { badge, empty } from "./widgets.js";

const KEPT_EVENTS = 500;
const STATE_AFTER = new Map([
  ["step_started", "started"],
  ["step_retrying", "retrying"],
  ["step_finished", "finished"],
  ["item_finished", "finished"],
  ["step_skipped", "skipped"],
]);
const UNDER_WAY = ["started", "retrying"];
// Steps that a workflow stores only to know how far it got.
const BOOKKEEPING = /^\((start|state)\)$| \((items|done)\)$/;
const baseName = (name) => name.replace(/\[\d+\]$|[()]/g, "");

/** Gives {node, add(event), show(run, stored)}. `add` says whether the event was a step's. */
export function stepsView() {
  const [list, stream, nothing] = [el("ol", { class: "steps" }), streamView(), empty("It has reported no steps.")];
  const showRows = keyedList(list, ({ key }) => key, stepRow);
  const [reported, actions] = [new Map(), new Map()];
  stream.node.hidden = true;

  function add(event) {
    if (event?.type === "result") return false; // It is the run's output, which has its own place.
    const state = STATE_AFTER.get(event?.type);
    if (!state || typeof event.step !== "string") {
      [nothing.hidden, stream.node.hidden] = [true, false];
      stream.add(event);
      return false;
    }
    const name = Number.isInteger(event.index) ? `${event.step}[${event.index}]` : event.step;
    if (typeof event.action === "string") actions.set(event.step, event.action);
    reported.set(name, { name, state, error: typeof event.error === "string" ? event.error : null });
    if (reported.size > KEPT_EVENTS) reported.delete(reported.keys().next().value);
    return true;
  }

  function show(run, stored) {
    const isWorkflow = stored[0]?.name === "(start)";
    const rows = stored.filter(({ name }) => !(isWorkflow && BOOKKEEPING.test(name))).map((step) => storedRow(step, isWorkflow));
    const waits = run.waits.map(({ name, kind }) => ({ name, state: "waiting", action: kind }));
    const known = new Set([...rows, ...waits].map(({ name }) => name));
    for (const step of reported.values()) {
      // A run from before steps were stored has only its events.
      if (known.has(step.name) || (isWorkflow && !UNDER_WAY.includes(step.state))) continue;
      // The step that was under way shares the run's end.
      const isCut = UNDER_WAY.includes(step.state) && ["failed", "cancelled", "interrupted"].includes(run.state);
      if (!(isCut && rows.at(-1)?.state === "failed")) rows.push(isCut ? { ...step, state: run.state } : step);
    }
    const seen = new Map(); // Names may repeat.
    showRows([...rows, ...waits].map((row) => {
      seen.set(row.name, (seen.get(row.name) ?? 0) + 1);
      return { action: actions.get(baseName(row.name)), ...row, key: `${seen.get(row.name)} ${row.name}` };
    }));
    nothing.hidden = !stream.node.hidden || list.hasChildNodes();
  }
  return { node: el("div", { class: "stack" }, list, stream.node, nothing), add, show };
}

function storedRow({ name, state, input, output, error, answered_by, started_at, ended_at }, isWorkflow) {
  if (isWorkflow && name.endsWith(" (skipped)")) return { name: name.slice(0, -" (skipped)".length), state: "skipped" };
  return {
    name,
    state: state === "succeeded" ? "finished" : state,
    took: duration((Date.parse(ended_at) - Date.parse(started_at)) / 1000),
    error: error && `${error.type}: ${error.message}`,
    values: [["Input", input], state === "succeeded" && ["Output", output], answered_by && ["Answered by", answered_by]].filter(Boolean),
  };
}

function stepRow() {
  const [summary, body, problem] = [el("summary"), el("div", { class: "stack" }), el("div")];
  const showSummary = redrawing(summary, ({ name, action, took, state }) =>
    [el("strong", {}, name), el("span", { class: "muted" }, action), el("small", {}, took), badge(state)]);
  const showProblem = redrawing(problem, (error) => error && el("pre", { class: "trouble" }, error));
  const showValues = redrawing(body, (values) =>
    values?.map(([title, value]) => el("section", { "aria-label": `Step's ${title.toLowerCase()}` }, el("h3", {}, title), valueView(value)))
      ?? empty("Nothing is stored for it."));
  let latest;
  const showIfOpen = () => details.open && showValues(latest.values ?? null);
  const details = el("details", { ontoggle: showIfOpen }, summary, body);
  return {
    node: el("li", {}, details, problem),
    update(step) {
      const { name, action, took, state, error } = (latest = step);
      showSummary({ name, action, took, state });
      showProblem(error ?? null);
      showIfOpen();
    },
  };
}
