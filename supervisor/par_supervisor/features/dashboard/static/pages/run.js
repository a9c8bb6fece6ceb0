// One run, followed live: its steps, input and outcome.

import { post, request } from "../lib/api.js";
import { el, redrawing, setChildren } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { events, parseJson } from "../lib/streams.js";
import { actionButton } from "../parts/dialogs.js";
import { textBlock, valueView } from "../parts/output.js";
import { stepsView } from "../parts/steps.js";
import { badge, card, empty, facts, failure } from "../parts/widgets.js";

const OPEN = ["queued", "running", "paused", "waiting"];
const CUT_SHORT = ["failed", "cancelled", "interrupted"];

export function runPage(id, { fleet, signal }) {
  const read = async (path) => parseJson(await (await request(`v1/runs/${id}${path}`, { signal })).text());
  const act = (action, body) => () => post(`v1/runs/${id}/${action}`, body).finally(refresh);
  const [summary, actions] = [el("div", { class: "summary" }), el("div", { class: "actions" })];
  const [outcome, details, input, missing] = [el("div", { class: "stack" }), el("div"), el("div"), el("div")];
  const steps = stepsView();
  const showSummary = redrawing(summary, badge);
  const showActions = redrawing(actions, (run) => runActions(run, act));
  const showOutcome = redrawing(outcome, runOutcome);
  const showDetails = redrawing(details, runFacts);
  const content = el("div", { class: "columns", hidden: true },
    el("div", { class: "stack" }, card("Steps", steps.node), outcome),
    el("div", { class: "stack" }, card("Details", details), card("Input", input)));

  let [lastEvent, following, asked, settled] = [0, false, 0, false];
  async function refresh() {
    const turn = ++asked;
    try {
      const run = await read("");
      if (turn !== asked) return;
      const { state, step, error, pause, output, waits } = run;
      showSummary(state);
      showActions({ state, step });
      showOutcome({ id, state, error, pause, output, waits });
      showDetails({ ...run, output: null, took: format.runDuration(run) });
      content.hidden = false;
      missing.replaceChildren();
      settled = state === "succeeded";
      if (!following) follow();
      if (!input.hasChildNodes()) setChildren(input, textBlock(await read("/input")));
    } catch (error) {
      if (content.hidden) setChildren(missing, empty(error.message));
    }
  }

  async function follow() {
    following = true;
    try {
      const reply = await request(`v1/runs/${id}/events?after=${lastEvent}`, { signal });
      for await (const { event, id: number, data } of events(reply)) {
        lastEvent = number;
        if (event !== "state") steps.add(data);
        else if (CUT_SHORT.includes(data.state)) steps.endWith(data.state);
        if (event === "state" && data.state !== summary.textContent) refreshSoon();
      }
    } catch {
      settled = false; // The next poll follows on from the last event.
    }
    following = false;
  }

  // A replay brings many changes of state at once.
  let timer;
  function refreshSoon() {
    clearTimeout(timer);
    timer = setTimeout(refresh, 50);
  }
  fleet.watch(signal, () => settled || refresh());
  return [el("div", { class: "heading" }, el("h1", {}, "Run ", el("code", {}, id)), summary, actions), missing, content];
}

function runActions({ state, step }, act) {
  const stepping = state === "paused" && step;
  return [
    ["paused", "interrupted", "failed"].includes(state) && actionButton(stepping ? "Next step" : "Resume", act("resume")),
    stepping && actionButton("Run to the end", act("resume", { step: false })),
    [...OPEN, "interrupted"].includes(state) &&
      actionButton("Cancel run", act("cancel"), "Cancel this run? It can't be resumed afterwards."),
  ];
}

function runOutcome({ id, state, error, pause, output, waits }) {
  return [
    error && failure(error),
    state === "paused" && card("Paused at", valueView(pause)),
    state === "waiting" && card("Waiting for", el("div", { class: "stack" }, waits.map((wait) => waitView(id, wait)))),
    state === "succeeded" && card("Output", valueView(output)),
  ];
}

function waitView(run, { id, kind, name, question, schema, by, until }) {
  const asks = kind === "ask";
  return facts([
    [asks ? "Step" : "Sleep", name],
    asks && ["Question", textBlock(question)],
    asks && ["Asked of", by === "approver" ? "An approver" : "The run's caller"],
    asks && Object.keys(schema).length > 0 && ["Answer must fit", textBlock(schema)],
    until && ["Until", format.time(until)],
    asks && ["To answer", el("code", {}, `par-supervisor runs answer ${run} JSON --id ${id}`)],
  ]);
}

function runFacts(run) {
  const { input_tokens: taken, output_tokens: given, cost } = run.usage;
  return facts([
    ["Agent", [el("a", { href: `#/agents/${run.agent}` }, run.agent), run.version && ` ${run.version}`]],
    ["Export", run.export],
    ["Source", run.source],
    ["Caller", run.principal],
    ["Attempt", format.count(run.attempt)],
    ["Created", format.time(run.created_at)],
    ["Took", run.took],
    taken + given > 0 && ["Tokens", `${format.count(taken)} in, ${format.count(given)} out`],
    cost > 0 && ["Cost", format.cost(cost)],
  ]);
}
