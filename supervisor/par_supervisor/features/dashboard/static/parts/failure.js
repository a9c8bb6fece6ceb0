// An agent's failure: its error, and the traceback that the agent's log has for it.

import { get } from "../lib/api.js";
import { el } from "../lib/dom.js";
import { pause } from "../lib/streams.js";
import { textBlock } from "./output.js";
import { failure } from "./widgets.js";

// The log comes by another way than the error, so it may be a moment behind.
const DELAYS = [0, 500, 2000, 5000];
const PACKAGE_FOLDER = /File "[^"\n]*\/[0-9a-f]{64}\/code\//g;

export function agentFailure(error, agent, requestId, signal) {
  const details = error.details != null && error.code !== "invalid_input" &&
    el("details", {}, el("summary", {}, "The error's details"), textBlock(error.details));
  const node = el("div", { class: "stack" }, failure(error), details);
  if (error.code === "handler_error") {
    findTraceback(agent, requestId, signal).then((view) => {
      node.append(view);
      view.querySelector("pre")?.scrollTo(0, 1e9); // The agent's own frames are the last.
    }, () => {}); // The error itself is on show, and the page says if the supervisor is out of reach.
  }
  return node;
}

async function findTraceback(agent, requestId, signal) {
  for (const delay of DELAYS) {
    await pause(delay, signal);
    const { traceback } = await get(`v1/agents/${agent}/traceback?request=${requestId}`, signal);
    if (traceback) return el("details", { class: "traceback", open: true }, el("summary", {}, "Traceback"), textBlock(traceback.replace(PACKAGE_FOLDER, 'File "')));
  }
  return el("p", { class: "muted" }, "The agent's log has no traceback for it. It may be too old, or in the log of an agent that it called.");
}

/** The page chooses a call's id, so that it can link to the call while that is still under way. */
export function newRequestId() {
  return [...crypto.getRandomValues(new Uint8Array(12))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

export function timelineLink(requestId) {
  return el("a", { href: `#/requests/${requestId}` }, "Timeline");
}
