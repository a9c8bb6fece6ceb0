// Shows slow work in a corner, whichever page is on show.

import { change, request } from "../lib/api.js";
import { el, setText } from "../lib/dom.js";
import { lineBatches } from "../lib/streams.js";

const LINGER = 4000;
const OUR_LINE = /^\S+Z \[par\] (.*)/;

export function progressArea() {
  return el("section", { class: "activities", "aria-label": "Progress", "aria-live": "polite" });
}

/** Runs `work(say, signal)`. `say(text)` shows its latest step, and the signal aborts at its end. */
export async function withProgress(doing, done, work) {
  const [title, clock, step] = [el("strong", {}, doing), el("span", { class: "muted", "aria-hidden": "true" }), el("small")];
  const node = el("div", { class: "activity" }, title, clock, el("progress", { "aria-label": doing }), step);
  document.querySelector(".activities").append(node);
  const [began, ended] = [Date.now(), new AbortController()];
  const timer = setInterval(() => setText(clock, `${Math.round((Date.now() - began) / 1000)} s`), 1000);
  try {
    const result = await work((text) => setText(step, text), ended.signal);
    node.replaceChildren(el("strong", { class: "done" }, done));
    setTimeout(() => node.remove(), LINGER);
    return result;
  } catch (error) {
    node.remove();
    throw error;
  } finally {
    clearInterval(timer);
    ended.abort();
  }
}

/** Gives a function that changes this agent, provided that it is still as `etag` says. */
export function operator(name, fleet) {
  return ({ doing, done, etag, method = "POST", path = "", body }) =>
    withProgress(`${doing} ${name}…`, `${done} ${name}.`, async (say, signal) => {
      // Its log has each step: installing, starting, draining.
      const log = await request(`v1/agents/${name}/logs?lines=0&follow=true`, { signal });
      followSteps(log, say).catch(() => {}); // It ends by being aborted.
      return change(method, `v1/agents/${name}${path}`, body, etag).finally(() => fleet.refresh());
    });
}

async function followSteps(log, say) {
  for await (const lines of lineBatches(log)) {
    const ours = lines.findLast((line) => OUR_LINE.test(line));
    if (ours) say(OUR_LINE.exec(ours)[1].slice(0, 200));
  }
}
