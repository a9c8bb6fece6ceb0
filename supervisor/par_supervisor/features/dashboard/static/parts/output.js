// Shows what an agent returned, whole: as text, fields, tables and files. Nothing is read as HTML.

import { el } from "../lib/dom.js";
import { asTable, filesIn, isBinary, isOnlyFiles, isRecord, isScalar } from "./results/kinds.js";
import { fileView, inPortions, jsonText, longText, saveButton, tableView } from "./results/pieces.js";

const DEEPEST = 4;
const MOST_FIELDS = 60;
const BRIEF = 80;

export function textBlock(value) {
  return el("pre", { class: "console", tabindex: 0 }, longText(typeof value === "string" ? value : jsonText(value, 2)));
}

/** The value, then its files, then its JSON. `files` is for a caller that shows some of them itself. */
export function valueView(value, files = filesIn(value)) {
  const list = el("div", { class: "stack", tabindex: -1 });
  const more = inPortions(list, files, fileView);
  return el("div", { class: "stack value" },
    !isOnlyFiles(value) && el("div", { class: "console", tabindex: 0 }, outline(value)),
    list, more,
    !isScalar(value) && jsonDetails("JSON", "result.json", () => value));
}

/** Draws the JSON each time it is opened, since a stream's grows. */
export function jsonDetails(label, filename, value) {
  const body = el("div", { class: "stack" });
  const save = saveButton("Save JSON", filename, () => JSON.stringify(value(), null, 2));
  const node = el("details", { class: "json", ontoggle: () => node.open && body.replaceChildren(textBlock(value()), save) },
    el("summary", {}, label), body);
  return node;
}

/** An object's fields are listed, so that text with line breaks reads as it was written. */
export function outline(value, depth = 0) {
  if (typeof value === "string" && value) return longText(value);
  if (value === null || value === "" || (!isScalar(value) && !Object.keys(value).length)) {
    return el("span", { class: "muted" }, JSON.stringify(value));
  }
  const table = asTable(value);
  if (table) return tableView(table);
  const json = jsonText(value);
  if (isScalar(value) || (depth > 0 && json.length <= BRIEF && !json.includes("\\"))) return json;
  if (depth >= DEEPEST || isBinary(value) && depth > 0 || (isRecord(value) && Object.keys(value).length > MOST_FIELDS)) {
    return longText(jsonText(value, 2));
  }
  if (isRecord(value)) {
    return el("dl", { class: "outline" }, Object.entries(value).map(([name, inner]) => [
      el("dt", {}, name),
      el("dd", {}, isOnlyFiles(inner, name)
        ? el("span", { class: "muted" }, longText(filesIn(inner, name).map((file) => file.name).join(", ")))
        : outline(inner, depth + 1)),
    ]));
  }
  if (value.every((item) => typeof item !== "string" && isScalar(item))) return longText(json.replaceAll(",", ", "));
  const list = el("ol", { start: 0 });
  return [list, inPortions(list, value, (item) => el("li", {}, outline(item, depth + 1)))];
}
