// A run's steps. A workflow's events become one row a step; other events are shown as a stream.

import { el, setChildren } from "../lib/dom.js";
import { streamView } from "./output.js";
import { badge, empty } from "./widgets.js";

const KEPT_STEPS = 500;
const STATE_AFTER = new Map([
  ["step_started", "started"],
  ["step_retrying", "retrying"],
  ["step_finished", "finished"],
  ["item_finished", "finished"],
  ["step_skipped", "skipped"],
]);

export function stepsView() {
  const [list, stream, nothing] = [el("ol", { class: "steps" }), streamView(), empty("It has reported no steps.")];
  const steps = new Map();

  function draw(step) {
    setChildren(step.node,
      el("strong", {}, step.label),
      el("span", { class: "muted" }, step.action),
      badge(step.state),
      step.error && el("pre", { class: "trouble" }, step.error));
  }

  function add(event) {
    if (event?.type === "result") return; // It is the run's output, which has its own place.
    nothing.hidden = true;
    const state = STATE_AFTER.get(event?.type);
    if (!state || typeof event.step !== "string") return stream.add(event);
    const label = Number.isInteger(event.index) ? `${event.step}[${event.index}]` : event.step;
    const step = steps.get(label) ?? { label, node: list.appendChild(el("li")) };
    for (const key of ["action", "error"]) if (typeof event[key] === "string") step[key] = event[key];
    step.state = state;
    steps.set(label, step);
    draw(step);
    if (steps.size > KEPT_STEPS) {
      const [oldest] = steps.values();
      oldest.node.remove();
      steps.delete(oldest.label);
    }
  }

  /** The step that was under way shares the run's end. */
  function endWith(state) {
    for (const step of steps.values()) {
      if (["started", "retrying"].includes(step.state)) draw(Object.assign(step, { state }));
    }
  }
  return { node: el("div", { class: "stack" }, list, stream.node, nothing), add, endWith };
}
