// One run, followed live: its steps, what it waits for, its input and its outcome.

import { post, request } from "../lib/api.js";
import { el, keyedList, redrawing, setChildren } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { events, parseJson, untilHidden } from "../lib/streams.js";
import { callerName } from "../parts/callers.js";
import { ignoreDoubleClicks } from "../parts/clicks.js";
import { actionButton } from "../parts/dialogs.js";
import { agentFailure, timelineLink } from "../parts/failure.js";
import { valueView } from "../parts/output.js";
import { questionView } from "../parts/question.js";
import { stepsView } from "../parts/steps.js";
import { badge, button, card, empty, facts } from "../parts/widgets.js";

const OPEN = ["queued", "running", "paused", "waiting"];
const STEPS_A_PAGE = 200;

export function runPage(id, { fleet, signal, me }) {
  const read = async (path) => parseJson(await (await request(`v1/${path}`, { signal })).text());
  const [summary, missing] = [el("div", { class: "summary" }), el("div")];
  const [outcome, details, input, waits] = [el("div", { class: "stack" }), el("div"), el("div"), el("div", { class: "stack waits" })];
  const steps = stepsView();
  const actions = runActions((action, body) => post(`v1/runs/${id}/${action}`, body).finally(refresh));
  const showSummary = redrawing(summary, badge);
  const showOutcome = redrawing(outcome, (run) => runOutcome(run, signal));
  const showDetails = redrawing(details, runFacts);
  const showWaits = keyedList(waits, (wait) => wait.id, (wait) => ({ node: waitView(wait, refresh), update() {} }));
  const waiting = card("Waiting for", waits);
  const moreSteps = button("More steps", () => {
    pages++;
    refresh();
  }, "plain");
  const content = el("div", { class: "columns", hidden: true },
    el("div", { class: "stack" }, waiting, outcome, card("Steps", el("div", { class: "stack" }, steps.node, moreSteps))),
    el("div", { class: "stack" }, card("Details", details), card("Input", input)));
  let [lastEvent, following, pages, settled] = [0, false, 1, false];

  // From the first each time, since a resume replaces a step that failed.
  async function readSteps() {
    let [stored, next] = [[], 0];
    for (let number = 0; number < pages && next !== null; number++) {
      const page = await read(`runs/${id}/steps?limit=${STEPS_A_PAGE}&after=${next}`);
      [stored, next] = [[...stored, ...page.steps], page.next];
    }
    return { stored, more: next !== null };
  }

  async function load() {
    try {
      const run = await read(`runs/${id}`);
      const [{ stored, more }, { questions }] = await Promise.all([
        readSteps(), run.waits.length ? read(`questions?run=${id}&limit=500`) : { questions: [] },
      ]);
      const { agent, state, error, pause, output } = run;
      showSummary(state);
      // A --manage token may read its agents' runs, and change only its own.
      if (me.admin || me.principal === run.principal) actions.show(run);
      showOutcome({ id, agent, state, error, pause, output });
      showWaits([...questions, ...run.waits.filter(({ kind }) => kind === "sleep")]);
      waiting.hidden = !waits.hasChildNodes();
      steps.show(run, stored);
      moreSteps.hidden = !more;
      showDetails({ ...run, output: null, took: format.runDuration(run) });
      content.hidden = false;
      missing.replaceChildren();
      settled = state === "succeeded";
      if (!following && !document.hidden) follow();
      if (!input.hasChildNodes()) setChildren(input, valueView(await read(`runs/${id}/input`)));
    } catch (error) {
      if (content.hidden) setChildren(missing, empty(error.message));
    }
  }

  // One load at a time, and one more for all that happened meanwhile. A replay brings many events at once.
  let [loading, queued] = [Promise.resolve(), null];
  function refresh() {
    return (queued ??= loading.then(() => {
      queued = null;
      return (loading = load());
    }));
  }

  async function follow() {
    following = true;
    try {
      const reply = await request(`v1/runs/${id}/events?after=${lastEvent}`, { signal: untilHidden(signal) });
      for await (const { event, id: number, data } of events(reply)) {
        lastEvent = number;
        if (event === "state" || steps.add(data)) refresh();
      }
    } catch {
      settled = false; // The next poll follows on from the last event.
    }
    following = false;
  }

  fleet.watch(signal, () => settled || refresh());
  return [el("div", { class: "heading" }, el("h1", {}, "Run ", el("code", {}, id)), summary, actions.node), missing, content];
}

/** In step mode the buttons stay while a step runs, so that the focus and the pointer stay on theirs. */
function runActions(act) {
  const whenPaused = (body) => () => state === "paused" && act("resume", { ...body, pause_id });
  const [next, toEnd] = [actionButton("Next step", whenPaused()), actionButton("Run to the end", whenPaused({ step: false }))];
  const resume = actionButton("Resume", () => act("resume", { pause_id }));
  const cancel = actionButton("Cancel run", () => act("cancel"), "Cancel this run? It can't be resumed afterwards.");
  const buttons = [next, toEnd, resume, cancel];
  for (const node of buttons) node.hidden = true;
  const node = el("div", { class: "actions" }, buttons);
  ignoreDoubleClicks(node);
  let state, pause_id; // With the pause's id, two tabs can't each take a step.
  function show(run) {
    ({ state, pause_id } = run);
    const stepping = run.step && OPEN.includes(state);
    const focused = buttons.find((node) => node === document.activeElement);
    next.hidden = toEnd.hidden = !stepping;
    for (const node of [next, toEnd]) node.classList.toggle("idle", state !== "paused");
    resume.hidden = stepping || !["paused", "interrupted", "failed"].includes(state);
    cancel.hidden = ![...OPEN, "interrupted"].includes(state);
    if (focused?.hidden) node.closest("main").focus({ preventScroll: true });
  }
  return { node, show };
}

function runOutcome({ id, agent, state, error, pause, output }, signal) {
  return [
    error && agentFailure(error, agent, id, signal),
    state === "paused" && card("Paused at", valueView(pause)),
    state === "succeeded" && card("Output", valueView(output)),
  ];
}

function waitView(wait, onAnswered) {
  return wait.kind === "sleep" ? facts([["Sleep", wait.name], ["Until", format.time(wait.until)]]) : questionView(wait, onAnswered);
}

function runFacts(run) {
  const { input_tokens: taken, output_tokens: given, cost } = run.usage;
  return facts([
    ["Agent", [el("a", { href: `#/agents/${run.agent}` }, run.agent), run.version && ` ${run.version}`]],
    ["Export", run.export],
    ["Source", run.source],
    ["Caller", callerName(run.principal)],
    ["Attempt", format.count(run.attempt)],
    ["Created", format.time(run.created_at)],
    ["Took", run.took],
    taken + given > 0 && ["Tokens", `${format.count(taken)} in, ${format.count(given)} out`],
    cost > 0 && ["Cost", format.cost(cost)],
    run.started_at && ["Calls", timelineLink(run.id)],
  ]);
}
