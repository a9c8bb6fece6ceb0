// What every field has: a name, help, and a place for what is wrong with it.
//
// A field is {node, read(), complain(message), children()}. `read` gives JSON text, so that long integers
// stay exact, or undefined for a field that is not to be sent. `children` gives [name, field] pairs.

import { el } from "../../lib/dom.js";
import { prose } from "../widgets.js";

let nextId = 0;

export const TYPED = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };

function notes(target, { description }) {
  const id = `field-${nextId++}`;
  const problem = el("small", { id: `${id}-problem`, class: "problem" });
  const help = description && el("small", { id: `${id}-help` }, prose(String(description)));
  target.id = id;
  target.setAttribute("aria-describedby", `${id}-problem ${id}-help`);
  function complain(message) {
    problem.append(problem.hasChildNodes() ? " " : "", message);
    target.ariaInvalid = "true";
  }
  return { problem, help, complain };
}

const kindOf = (kind, required) => el("small", {}, ` · ${kind}${required ? ", required" : ""}`);

/** A field with one control. */
export function single({ name, schema, required }, control, kind, wide) {
  const { problem, help, complain } = notes(control, schema);
  const node = el("div", { class: wide ? "field wide" : "field" },
    el("div", {}, el("label", { for: control.id }, name), kindOf(kind, required)), control, problem, help);
  node.addEventListener("input", () => clearProblems(node));
  return { node, complain };
}

/** A field that holds others. `title` takes the place of its name. */
export function group({ name, schema, required }, kind, content, title = name) {
  const node = el("fieldset", { "aria-label": name, tabindex: -1 });
  const { problem, help, complain } = notes(node, schema);
  node.append(el("legend", {}, title, kindOf(kind, required)), el("div", { class: "stack" }, help, problem, content));
  return { node, complain };
}

export function clearProblems(node) {
  for (const problem of node.querySelectorAll(".problem")) problem.replaceChildren();
  for (const marked of node.querySelectorAll("[aria-invalid]")) marked.ariaInvalid = null;
}

/** For a change that the browser has no event for, such as a row that was removed. */
export function changed(node) {
  node.dispatchEvent(new Event("change", { bubbles: true }));
}

export function objectText(pairs) {
  const given = pairs.filter(([, json]) => json !== undefined);
  return `{${given.map(([name, json]) => `${JSON.stringify(name)}: ${json}`).join(", ")}}`;
}
