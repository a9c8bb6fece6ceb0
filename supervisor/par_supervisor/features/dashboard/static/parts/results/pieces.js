// The pieces that results are shown with: text, tables and files. Each begins short, and can show all.

import { el } from "../../lib/dom.js";
import { bytesOf, saveFile, sizeOf } from "../../lib/files.js";
import { count, plural } from "../../lib/format.js";
import { actionButton } from "../dialogs.js";
import { button } from "../widgets.js";
import { isBinary } from "./kinds.js";

const LONGEST_TEXT = 100_000;
const AT_ONCE = 200;

export function longText(text) {
  if (text.length <= LONGEST_TEXT) return text;
  const more = button(`Show ${count(text.length - LONGEST_TEXT)} more characters`, () => {
    more.closest("[tabindex]")?.focus();
    more.replaceWith(text.slice(LONGEST_TEXT));
  }, "plain");
  return [text.slice(0, LONGEST_TEXT), more];
}

/** With the data of files left out. */
export function jsonText(value, indent) {
  return JSON.stringify(value, (_, inner) => (isBinary(inner) ? { ...inner, base64: "…" } : inner), indent);
}

/** Draws the first items into `parent`. Gives a button that draws more, if there are any. */
export function inPortions(parent, items, draw) {
  let shown = 0;
  const more = button("", next, "plain");
  function next() {
    parent.append(...items.slice(shown, shown + AT_ONCE).map((item, index) => draw(item, shown + index)));
    shown += AT_ONCE;
    more.textContent = `Show more (${count(items.length - shown)} left)`;
    if (shown >= items.length && more === document.activeElement) more.closest("[tabindex]")?.focus();
    more.hidden = shown >= items.length;
  }
  next();
  return !more.hidden && more;
}

const cellText = (value) => (value === undefined ? "" : longText(typeof value === "string" ? value : jsonText(value)));

export function tableRow(cells, label) {
  const style = (value) => (value === null ? "muted" : typeof value === "number" ? "number" : value?.length > 40 ? "long" : null);
  return el("tr", {}, label !== undefined && el("th", { scope: "row" }, cellText(label)),
    cells.map((value) => el("td", { class: style(value) }, cellText(value))));
}

export function tableView({ columns, rows, index, shape }) {
  const [body, labelled] = [el("tbody"), Array.isArray(index)];
  const more = inPortions(body, rows, (cells, number) => tableRow(cells, labelled ? index[number] ?? null : undefined));
  const style = (number) => (typeof rows[0]?.[number] === "number" ? "number" : null);
  const [height, width] = Array.isArray(shape) && shape.every(Number.isInteger) ? shape : [];
  const isPart = height > rows.length || width > columns.length;
  return el("div", { class: "grid", tabindex: 0 },
    el("table", {},
      el("thead", {}, el("tr", {}, labelled && el("td"), columns.map((name, number) => el("th", { scope: "col", class: style(number) }, cellText(name))))),
      body),
    more,
    isPart && el("small", {}, `The agent sent ${count(rows.length)} of ${plural(height, "row")}, and ${count(columns.length)} of ${plural(width ?? columns.length, "column")}.`));
}

export function saveButton(label, name, content) {
  return actionButton(label, () => saveFile(name, bytesOf(content())));
}

export function fileView({ name, content, image }) {
  const save = saveButton("Save", name.split("/").at(-1), () => content);
  save.ariaLabel = `Save ${name}`;
  const data = typeof content === "string" ? `,${encodeURIComponent(image ? content.toWellFormed() : "")}` : `;base64,${content.base64}`;
  const text = !image && typeof content === "string" && el("details", {
    ontoggle: () => text.lastChild.tagName === "PRE" || text.append(el("pre", { class: "console", tabindex: 0 }, longText(content))),
  }, el("summary", {}, "Text"));
  return el("div", { class: "file" },
    el("div", { class: "actions" }, el("code", {}, name), el("small", {}, sizeOf(content)), save),
    image && el("img", { src: `data:${image}${data}`, alt: `${name}, an image from the agent` }),
    text);
}
