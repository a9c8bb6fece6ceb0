// A request's entries as bars on one time axis. Each opens to show its details.

import { el, keyedList, redrawing, setChildren, setText } from "../lib/dom.js";
import { cost, count, duration } from "../lib/format.js";
import { callerName } from "./callers.js";
import { promptOf } from "./prompt.js";
import { callName, statusBadge } from "./request-table.js";
import { button, facts, failure } from "./widgets.js";

const DEEPEST_INDENT = 8;
const moment = new Intl.DateTimeFormat(undefined, { hour: "numeric", minute: "2-digit", second: "2-digit", fractionalSecondDigits: 3 });

export const tokens = (usage) => `${count(usage.input_tokens)} in, ${count(usage.output_tokens)} out`;

/** In milliseconds. `Date.parse` drops the microseconds. */
const startOf = ({ started_at }) => Date.parse(started_at) + Number(started_at.match(/\.\d{3}(\d+)/)?.[1] ?? 0) / 1000;
const keyOf = ({ kind, agent, name, started_at, model_call }) => [kind, agent, name, started_at, model_call].join(" ");

/** When the first entry began and how long they all took, in milliseconds. */
export function extent(entries) {
  const start = Math.min(...entries.map(startOf));
  const end = Math.max(...entries.map((entry) => startOf(entry) - start + entry.duration_ms));
  return { start, length: Math.max(end, 0.1) };
}

export function timeline(signal) {
  const [axis, list] = [el("div", { class: "ruler", "aria-hidden": "true" }), el("ol")];
  const showAxis = redrawing(axis, ([offset, length]) =>
    [0, 0.5, 1].map((share) => el("small", {}, duration((offset + share * length) / 1000))));
  const showRows = keyedList(list, keyOf, () => row(zoom, signal));
  let [entries, zoomed] = [[], null];

  /** Fits the axis to one entry, or back to all. A long wait would leave the others too thin to see. */
  function zoom(entry) {
    zoomed = zoomed === keyOf(entry) ? null : keyOf(entry);
    update(entries);
  }
  function update(all) {
    entries = all;
    const chosen = all.find((entry) => keyOf(entry) === zoomed);
    const whole = extent(chosen ? [chosen] : all);
    showAxis([whole.start - extent(all).start, whole.length]);
    showRows(all.map((entry) => ({ ...entry, whole, zoomed: entry === chosen })));
  }
  return { node: el("div", { class: "timeline" }, axis, list), update };
}

function row(zoom, signal) {
  const [label, outcome, bar] = [el("span", { class: "what" }), el("span", { class: "outcome" }), el("span")];
  const [about, prompt, error] = [el("div"), el("div", { class: "stack" }), el("span", { class: "trouble cause" })];
  const summary = el("summary", {}, label, el("span", { class: "track" }, bar), outcome, error);
  const zoomer = button("", () => zoom(entry));
  const details = el("details", { ontoggle: () => details.open && fill() }, summary, el("div", { class: "stack" }, about, zoomer, prompt));
  const showLabel = redrawing(label, ([kind, name, usage]) =>
    [el("small", {}, kind), " ", el("strong", {}, name), usage && el("small", {}, ` ${usage}`)]);
  const showOutcome = redrawing(outcome, ([took, ending]) => [took, " ", statusBadge(ending)]);
  const showError = redrawing(error, (text) => text);
  const showAbout = redrawing(about, describe);
  let [entry, promptAsked] = [null, false];

  function fill() {
    const { whole, zoomed, duration_ms, ...fixed } = entry;
    showAbout(fixed);
    if (!entry.has_prompt || promptAsked) return;
    promptAsked = true;
    promptOf(entry, signal).catch(failure).then((nodes) => setChildren(prompt, nodes));
  }
  function update(now) {
    entry = now;
    const { kind, name, usage, status, state, failed, whole } = entry;
    const spent = usage && [tokens(usage), usage.cost != null && `cost ${cost(usage.cost)}`].filter(Boolean).join(", ");
    showLabel([["run", "a2a"].includes(entry.route) ? "attempt" : kind, kind === "call" || kind === "run" ? callName(entry) : name, spent]);
    showOutcome([duration(entry.duration_ms / 1000), { status, state: kind === "step" && state === "succeeded" ? "finished" : state, failed }]);
    showError(entry.error?.split("\n")[0] ?? "");
    summary.style.setProperty("--depth", Math.min(entry.depth, DEEPEST_INDENT));
    const [left, right] = [0, entry.duration_ms].map((ms) => (100 * (startOf(entry) - whole.start + ms)) / whole.length);
    bar.className = failed ? "bad" : { model: "teal", step: "good", wait: "warning", run: "quiet" }[kind] ?? "busy";
    bar.style.left = `${Math.min(99.5, Math.max(0, left))}%`;
    bar.style.width = `${Math.min(100, right) - Math.max(0, left)}%`;
    bar.hidden = right < 0 || left > 100;
    setText(zoomer, entry.zoomed ? "Zoom out" : "Zoom in on this");
    if (details.open) fill();
  }
  return { node: el("li", {}, details), update };
}

function describe({ kind, agent, request_id, started_at, route, caller, principal, usage, error, has_prompt }) {
  return facts([
    ["Agent", el("a", { href: `#/agents/${agent}` }, agent)],
    ["Started", moment.format(new Date(started_at))],
    ["run", "step", "wait"].includes(kind) && ["Run", el("a", { href: `#/runs/${request_id}` }, request_id)],
    caller ? ["Called by", caller] : route && ["Route", route],
    principal && ["Caller", callerName(principal)],
    usage && ["Tokens", tokens(usage)],
    usage && ["Cost", usage.cost == null ? "No price is set for this model." : cost(usage.cost)],
    error && ["Error", el("pre", { class: "trouble" }, error)],
    kind === "model" && !has_prompt && ["Prompt", el("span", {},
      "Not recorded. The gateway keeps prompts after: ", el("code", {}, `par-supervisor config set ${agent} record_prompts=true`))],
  ]);
}
