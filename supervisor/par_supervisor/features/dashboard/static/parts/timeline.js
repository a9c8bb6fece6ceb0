// A request's entries as bars on one time axis. Each opens to show its details.

import { get } from "../lib/api.js";
import { el, keyedList, redrawing, setChildren } from "../lib/dom.js";
import { cost, count, duration } from "../lib/format.js";
import { callName, statusBadge } from "./request-table.js";
import { facts, failure } from "./widgets.js";

const DEEPEST_INDENT = 8;
const moment = new Intl.DateTimeFormat(undefined, { hour: "numeric", minute: "2-digit", second: "2-digit", fractionalSecondDigits: 3 });

export const tokens = (usage) => `${count(usage.input_tokens)} in, ${count(usage.output_tokens)} out`;

/** When the first entry began and how long they all took, in milliseconds. */
export function extent(entries) {
  const start = Math.min(...entries.map((entry) => Date.parse(entry.started_at)));
  const end = Math.max(...entries.map((entry) => Date.parse(entry.started_at) - start + entry.duration_ms));
  return { start, length: Math.max(end, 0.1) };
}

export function timeline(signal) {
  const [axis, list] = [el("div", { class: "ruler", "aria-hidden": "true" }), el("ol")];
  const showAxis = redrawing(axis, (length) =>
    [0, 0.5, 1].map((share) => el("small", {}, share ? duration((share * length) / 1000) : "0")));
  const keyOf = ({ kind, agent, name, started_at, model_call }) => [kind, agent, name, started_at, model_call].join(" ");
  const showRows = keyedList(list, keyOf, () => row(signal));
  return {
    node: el("div", { class: "timeline" }, axis, list),
    update(entries) {
      const whole = extent(entries);
      showAxis(whole.length);
      showRows(entries.map((entry) => ({ ...entry, whole })));
    },
  };
}

function row(signal) {
  const [label, outcome, bar] = [el("span", { class: "what" }), el("span", { class: "outcome" }), el("span")];
  const [about, prompt, error] = [el("div"), el("div", { class: "stack" }), el("span", { class: "trouble cause" })];
  const summary = el("summary", {}, label, el("span", { class: "track" }, bar), outcome, error);
  const details = el("details", { ontoggle: () => details.open && fill() }, summary, el("div", { class: "stack" }, about, prompt));
  const showLabel = redrawing(label, ([kind, name, usage]) =>
    [el("small", {}, kind), " ", el("strong", {}, name), usage && el("small", {}, ` ${usage}`)]);
  const showOutcome = redrawing(outcome, ([took, ending]) => [took, " ", statusBadge(ending)]);
  const showError = redrawing(error, (text) => text);
  const showAbout = redrawing(about, describe);
  let [entry, promptAsked] = [null, false];

  function fill() {
    const { whole, duration_ms, ...fixed } = entry;
    showAbout(fixed);
    if (!entry.has_prompt || promptAsked) return;
    promptAsked = true;
    promptOf(entry, signal).catch(failure).then((nodes) => setChildren(prompt, nodes));
  }
  function update(now) {
    entry = now;
    const { kind, name, usage, status, state, failed, whole } = entry;
    const spent = usage && [tokens(usage), usage.cost != null && `cost ${cost(usage.cost)}`].filter(Boolean).join(", ");
    showLabel([kind, kind === "call" || kind === "run" ? callName(entry) : name, spent]);
    showOutcome([duration(entry.duration_ms / 1000), { status, state, failed }]);
    showError(entry.error?.split("\n")[0] ?? "");
    summary.style.setProperty("--depth", Math.min(entry.depth, DEEPEST_INDENT));
    bar.className = failed ? "bad" : { model: "teal", step: "good", wait: "warning", run: "quiet" }[kind] ?? "busy";
    bar.style.left = `${Math.min(99.5, (100 * (Date.parse(entry.started_at) - whole.start)) / whole.length)}%`;
    bar.style.width = `${(100 * entry.duration_ms) / whole.length}%`;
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
    principal && ["For", principal],
    usage && ["Tokens", tokens(usage)],
    usage && ["Cost", usage.cost == null ? "No price is set for this model." : cost(usage.cost)],
    error && ["Error", el("pre", { class: "trouble" }, error)],
    kind === "model" && !has_prompt && ["Prompt", el("span", {},
      "Not recorded. The gateway keeps prompts after: ", el("code", {}, `par-supervisor config set ${agent} record_prompts=true`))],
  ]);
}

async function promptOf({ agent, model_call }, signal) {
  const { calls: [call] } = await get(`v1/model-calls?agent=${agent}&before=${model_call + 1}&limit=1`, signal);
  if (call?.id !== model_call) return el("p", { class: "muted" }, "Its prompt is no longer kept.");
  return [["Prompt", call.request], ["Reply", call.reply]].map(([title, value]) => [
    el("strong", {}, title),
    el("pre", { class: "console", tabindex: 0, role: "group", "aria-label": title },
      typeof value === "string" ? value : JSON.stringify(value ?? null, null, 2)),
  ]);
}
