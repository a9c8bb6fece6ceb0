// A table of plain rows, and the loading of what it shows.

import { get } from "../lib/api.js";
import { el, redraw, redrawing } from "../lib/dom.js";
import { choice, failure } from "./widgets.js";

/** Each row is a list of cells. On a phone, a cell carries its column's name. */
export function listing(columns, rows, style = "") {
  return el("table", { class: `listing ${style}` },
    el("thead", {}, el("tr", {}, columns.map((name) => (name ? el("th", { scope: "col" }, name) : el("td"))))),
    el("tbody", {}, rows.map((cells) =>
      el("tr", {}, cells.map((cell, index) => el("td", { "data-label": columns[index] || null }, cell))))));
}

/** Gives `load(path)`, which fills the node with `draw(reply)`. Of overlapping loads, the last counts. */
export function loading(node, signal, draw) {
  let latest;
  return async (path) => {
    const mine = (latest = Symbol());
    const content = await get(path, signal).then(draw, failure);
    if (mine === latest && !signal.aborted) redraw(node, content);
  };
}

let fields = 0;

export function field(label, control, help) {
  control.id = `setting-${fields++}`;
  if (help) control.setAttribute("aria-describedby", `${control.id}-help`);
  return el("div", { class: "field" },
    el("label", { for: control.id }, label), control, help && el("small", { id: `${control.id}-help` }, help));
}

export function textInput(attributes) {
  return el("input", { autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });
}

/** A choice of one agent or all. It offers `chosen` even if that agent is gone. */
export function agentChoice(fleet, signal, chosen, onchange) {
  const node = choice("Agent", [], () => onchange((chosen = node.value)));
  const show = redrawing(node, (names) =>
    names.map((name) => el("option", { value: name, selected: name === chosen }, name || "All agents")));
  fleet.watch(signal, () => show([...new Set(["", ...fleet.agents.keys(), chosen])]));
  return node;
}
